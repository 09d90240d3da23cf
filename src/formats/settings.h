/* Strict accessors for the JSON configs of other programs. */
#ifndef KD_FORMATS_SETTINGS_H
#define KD_FORMATS_SETTINGS_H

#include "core/string_view.h"
#include "formats/json.h"

/* Records the first unsupported setting, so that a sequence of accesses needs one check of `status`. */
typedef struct kd_settings {
    const char *path;
    kd_status status;
    kd_error *error;
} kd_settings;

/* Records that `value` is unsupported for `key`. A NULL `value` reports a missing key. */
void kd_settings_reject(kd_settings *settings, const char *key, json_t *value);

/* Each returns `default_value` if `key` is absent from `object` or null. A count is 1 to 65,536, or a pair of equal
 * counts. A number is positive. A choice is an index into `choices`, which are separated by '|'. */
size_t kd_settings_get_count(kd_settings *settings, json_t *object, const char *key, size_t default_value);
double kd_settings_get_number(kd_settings *settings, json_t *object, const char *key, double default_value);
bool kd_settings_get_flag(kd_settings *settings, json_t *object, const char *key, bool default_value);
int kd_settings_get_choice(kd_settings *settings, json_t *object, const char *key, const char *choices,
                           int default_value);

/* Reads one number for all three channels, or a list of three. Leaves `out` unchanged if `key` is absent or null. */
void kd_settings_get_channels(double out[3], kd_settings *settings, json_t *object, const char *key);

/* Rejects every key of `object` that is not in `keys`, which are separated by '|', unless its value is null or false.
 */
void kd_settings_reject_unknown(kd_settings *settings, json_t *object, const char *keys);

#endif
