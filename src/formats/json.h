/* Small additions to jansson. */
#ifndef KD_FORMATS_JSON_H
#define KD_FORMATS_JSON_H

#include "core/error.h"

#include <jansson.h>

/* Returns a JSON number, or null if `value` is not finite. */
json_t *kd_json_from_number(double value);
json_t *kd_json_from_count(size_t value);

/* Returns the value of `number`, or NaN if it is not a JSON number. */
double kd_json_to_number(json_t *number);

/* Returns a JSON string. If `text` is not valid UTF-8, its non-ASCII bytes become question marks. */
json_t *kd_json_from_text(const char *text);

/* Appends `item` to `array`, and takes ownership of both. Returns the array, or NULL if either is NULL or when out of
 * memory. */
json_t *kd_json_append(json_t *array, json_t *item);

/* Returns the string under `key`, or an empty one. */
const char *kd_get_json_string(json_t *object, const char *key);

/* Serialises `value` with jansson's `flags`. The caller frees the result. Returns NULL if `value` is NULL or when out
 * of memory. */
char *kd_json_serialize(json_t *value, size_t flags);

/* Takes ownership of `value`, and sets *out to its indented text, which the caller frees. A NULL `value` is reported as
 * out of memory. */
kd_status kd_json_dump(char **out, json_t *value, kd_error *error);

/* Collective. Copies the root rank's *value, which may be NULL, to the other ranks, where *value must be NULL on entry.
 */
kd_status kd_broadcast_json(json_t **value, kd_team *communicator, kd_error *error);

/* Writes `value`, which it borrows, to `path` atomically. */
kd_status kd_json_save(json_t *value, const char *path, kd_error *error);

/* Sets *out to the JSON object in the file at `path`. The caller releases it. */
kd_status kd_json_load(json_t **out, const char *path, kd_error *error);

#endif
