#include "formats/settings.h"

enum { MAX_COUNT = 1 << 16 };

void kd_settings_reject(kd_settings *settings, const char *key, json_t *value) {
    char text[200] = "";
    if (value)
        json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(8));
    if (settings->status == KD_OK)
        settings->status =
            KD_FAIL(settings->error, KD_ERROR_INPUT, "%s: Kindred does not support the setting \"%.100s\": %s",
                    settings->path, key, value ? text : "it is missing");
}

static json_t *get_non_null(json_t *object, const char *key) {
    return json_is_null(json_object_get(object, key)) ? nullptr : json_object_get(object, key);
}

size_t kd_settings_get_count(kd_settings *settings, json_t *object, const char *key, size_t default_value) {
    json_t *value = get_non_null(object, key);
    json_t *first = json_array_get(value, 0);
    bool is_equal_pair = json_array_size(value) == 2 && json_equal(first, json_array_get(value, 1));
    json_int_t count = json_integer_value(is_equal_pair ? first : value);
    if (value && count > 0 && count <= MAX_COUNT)
        return (size_t)count;
    if (value)
        kd_settings_reject(settings, key, value);
    return default_value;
}

double kd_settings_get_number(kd_settings *settings, json_t *object, const char *key, double default_value) {
    json_t *value = get_non_null(object, key);
    if (json_number_value(value) > 0)
        return json_number_value(value);
    if (value)
        kd_settings_reject(settings, key, value);
    return default_value;
}

bool kd_settings_get_flag(kd_settings *settings, json_t *object, const char *key, bool default_value) {
    json_t *value = get_non_null(object, key);
    if (value && !json_is_boolean(value))
        kd_settings_reject(settings, key, value);
    return value ? json_is_true(value) : default_value;
}

int kd_settings_get_choice(kd_settings *settings, json_t *object, const char *key, const char *choices,
                           int default_value) {
    json_t *value = get_non_null(object, key);
    int index = json_is_string(value) ? kd_find_choice(choices, kd_view_string(json_string_value(value))) : -1;
    if (value && index < 0)
        kd_settings_reject(settings, key, value);
    return index < 0 ? default_value : index;
}

void kd_settings_get_channels(double out[3], kd_settings *settings, json_t *object, const char *key) {
    json_t *value = get_non_null(object, key);
    if (json_is_number(value))
        out[0] = out[1] = out[2] = json_number_value(value);
    else if (value && json_unpack(value, "[FFF!]", &out[0], &out[1], &out[2]) != 0)
        kd_settings_reject(settings, key, value);
}

void kd_settings_reject_unknown(kd_settings *settings, json_t *object, const char *keys) {
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        if (!json_is_null(value) && !json_is_false(value) && kd_find_choice(keys, kd_view_string(key)) < 0)
            kd_settings_reject(settings, key, value);
    }
}
