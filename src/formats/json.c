#include "formats/json.h"

#include "core/communicator.h"
#include "formats/file.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistr.h>

json_t *kd_json_from_number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *kd_json_from_count(size_t value) {
    return json_integer((json_int_t)value);
}

double kd_json_to_number(json_t *number) {
    return json_is_number(number) ? json_number_value(number) : NAN;
}

json_t *kd_json_from_text(const char *text) {
    json_t *string = json_string(text);
    char *ascii = u8_check((const uint8_t *)text, strlen(text)) ? strdup(text) : nullptr;
    if (!ascii)
        return string;
    for (char *cursor = ascii; *cursor; cursor++)
        if ((unsigned char)*cursor > 127)
            *cursor = '?';
    string = json_string(ascii);
    free(ascii);
    return string;
}

json_t *kd_json_append(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return nullptr;
}

/* json_dumps() ignores some allocation failures, and then returns corrupt text. */
const char *kd_get_json_string(json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

char *kd_json_serialize(json_t *value, size_t flags) {
    size_t size = value ? json_dumpb(value, nullptr, 0, flags) : 0;
    char *text = size ? kd_alloc(size + 1, 1) : nullptr;
    if (text && json_dumpb(value, text, size, flags) == size)
        return text;
    free(text);
    return nullptr;
}

kd_status kd_json_dump(char **out, json_t *value, kd_error *error) {
    char *text = kd_json_serialize(value, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    json_decref(value);
    KD_CHECK(KD_ALLOCATED(text, error));
    *out = text;
    return KD_OK;
}

kd_status kd_broadcast_json(json_t **value, kd_team *communicator, kd_error *error) {
    kd_status status;
    char *text = communicator ? kd_json_serialize(*value, 0) : nullptr;
    size_t size = text ? strlen(text) : 0;
    KD_TRY(KD_ALLOCATED(text || !communicator || !*value, error));
    KD_TRY(kd_broadcast_bytes(communicator, &size, sizeof size, error));
    if (size == 0)
        goto done;
    if (!text)
        text = kd_alloc(size, 1);
    KD_TRY(KD_ALLOCATED(text, error));
    KD_TRY(kd_broadcast_bytes(communicator, text, size, error));
    if (!*value)
        *value = json_loadb(text, size, 0, nullptr);
    KD_TRY(KD_ALLOCATED(*value, error));
done:
    free(text);
    return status;
}

kd_status kd_json_save(json_t *value, const char *path, kd_error *error) {
    kd_status status;
    kd_output output = {};
    char *text = nullptr;
    KD_TRY(kd_json_dump(&text, json_incref(value), error));
    KD_TRY(kd_output_open(&output, path, error));
    kd_output_print(&output, "%s\n", text);
    KD_TRY(kd_output_commit(&output, error));
done:
    kd_output_release(&output);
    free(text);
    return status;
}

kd_status kd_json_load(json_t **out, const char *path, kd_error *error) {
    enum { MAX_FILE_SIZE = 16 << 20 };
    kd_status status;
    kd_string_view contents = {}, text;
    json_error_t parse_error;
    KD_TRY(kd_file_map(&contents, path, error));
    if (contents.length > MAX_FILE_SIZE)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: exceeds the limit of %d bytes for a JSON file", path, MAX_FILE_SIZE);
    KD_TRY(kd_decode_text(&text, contents, path, error));
    json_t *value = json_loadb(text.start, text.length, 0, &parse_error);
    if (!json_is_object(value)) {
        status = KD_FAIL(error, KD_ERROR_INPUT, "%s, line %d: %s", path, value ? 1 : parse_error.line,
                         value ? "not a JSON object" : parse_error.text);
        json_decref(value);
        goto done;
    }
    *out = value;
done:
    kd_file_unmap(contents);
    return status;
}
