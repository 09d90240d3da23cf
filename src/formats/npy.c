#include "formats/npy.h"

#include <stdio.h>

enum { MAX_HEADER_LENGTH = KD_NPY_PREFIX_SIZE - 12 };

/* The header is a Python dict literal. Returns the start of the value under `key`, or an empty string. */
static const char *find_value(const char *header, const char *key) {
    const char *cursor = strstr(header, key);
    cursor = cursor ? strchr(cursor, ':') : nullptr;
    return cursor ? cursor + 1 + strspn(cursor + 1, " ") : "";
}

static bool parse_count(size_t *out, const char **cursor) {
    char *end;
    if (**cursor < '0' || **cursor > '9')
        return false;
    *out = (size_t)strtoull(*cursor, &end, 10);
    *cursor = end;
    return true;
}

bool kd_npy_parse_type(kd_array *array, const char *cursor) {
    if ((*cursor != '\'' && *cursor != '"') || !cursor[1] || !strchr("<>|=", cursor[1]) || !cursor[2])
        return false;
    array->is_big_endian = cursor[1] == '>';
    char type_code = cursor[2];
    cursor += 3;
    size_t size;
    if (!parse_count(&size, &cursor))
        return false;
    array->item_size = type_code == 'U' ? kd_multiply_saturating(size, 4) : size;
    if (type_code == 'S' || type_code == 'U') {
        array->kind = type_code == 'S' ? KD_CHARACTERS : KD_CODE_POINTS;
        return size > 0;
    }
    kd_kind integer_kind = type_code == 'i' ? KD_SIGNED : KD_UNSIGNED;
    array->kind = type_code == 'f' ? KD_FLOAT : integer_kind;
    return strchr("fiub", type_code) && ((size == 1 && type_code != 'f') || size == 2 || size == 4 || size == 8);
}

static bool parse_shape(kd_shape *shape, const char *cursor) {
    if (*cursor++ != '(')
        return false;
    for (cursor += strspn(cursor, " "); *cursor != ')'; cursor += strspn(cursor, "L, ")) {
        if (shape->rank == KD_MAX_RANK || !parse_count(&shape->dimensions[shape->rank], &cursor))
            return false;
        shape->rank++;
    }
    return true;
}

/* Copies the header, and returns the offset of the data. That exceeds bytes.length if the header is truncated. */
static size_t copy_header(char header[MAX_HEADER_LENGTH + 1], kd_string_view bytes) {
    /* Two bytes of version follow the magic, then the header's length in two bytes, or in four from version 2. */
    size_t start = bytes.length > 6 && bytes.start[6] == 1 ? 10 : 12;
    size_t length = 0;
    if (bytes.length >= start)
        memcpy(&length, bytes.start + 8, start - 8);
    if (bytes.length >= start + length)
        memcpy(header, bytes.start + start, kd_min(length, MAX_HEADER_LENGTH));
    return start + length;
}

kd_string_view kd_npy_get_pickle(kd_string_view bytes) {
    char header[MAX_HEADER_LENGTH + 1] = {};
    size_t offset = copy_header(header, bytes);
    bool has_objects = kd_starts_with(kd_view_string(find_value(header, "descr")), "'|O'");
    return has_objects ? (kd_string_view){bytes.start + offset, bytes.length - offset} : (kd_string_view){};
}

kd_status kd_npy_describe(kd_array *out, kd_string_view bytes, const char *name, kd_error *error) {
    if (!kd_starts_with(bytes, KD_NPY_MAGIC))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: not a .npy file; write one with numpy.save()", name);
    char header[MAX_HEADER_LENGTH + 1] = {};
    size_t offset = copy_header(header, bytes);
    if (bytes.length < offset)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the file is truncated, inside its header", name);
    const char *type = find_value(header, "descr");
    const char *order = find_value(header, "fortran_order");
    kd_array array = {.is_column_major = *order == 'T', .data = bytes.start + offset};
    if (*type && !kd_npy_parse_type(&array, type))
        return KD_FAIL(
            error, KD_ERROR_INPUT,
            "%s: the array's type, %.*s, is not a plain numeric one; save numbers as float32, and ids as str", name,
            (int)kd_min(strcspn(type, ","), 40), type);
    if (!*type || (*order != 'T' && *order != 'F') || !parse_shape(&array.shape, find_value(header, "shape")))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the .npy header is corrupt, or has more than %d dimensions", name,
                       KD_MAX_RANK);

    *out = array;
    return KD_OK;
}

kd_status kd_npy_parse(kd_array *out, kd_string_view bytes, const char *name, kd_error *error) {
    kd_array array;
    KD_CHECK(kd_npy_describe(&array, bytes, name, error));
    size_t expected_size = kd_multiply_saturating(kd_shape_count_elements(array.shape), array.item_size);
    size_t actual_size = bytes.length - (size_t)(array.data - bytes.start);
    if (actual_size != expected_size)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the file %s: shape %s takes %zu bytes of data, and it has %zu", name,
                       actual_size < expected_size ? "is truncated" : "holds more than one array",
                       kd_shape_format(array.shape).text, expected_size, actual_size);
    *out = array;
    return KD_OK;
}

kd_npy_header kd_npy_make_header(const kd_array *array) {
    static const char type_codes[] = {[KD_FLOAT] = 'f', [KD_SIGNED] = 'i', [KD_UNSIGNED] = 'u', [KD_CHARACTERS] = 'S'};
    kd_npy_header header = {KD_NPY_MAGIC "\x01"};
    size_t length = sizeof header.bytes - 10;
    kd_shape_text shape = kd_shape_format(array->shape);
    char *text = header.bytes + 10;
    int text_length = snprintf(text, length, "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (%.*s%s), }",
                               array->kind == KD_CHARACTERS ? '|' : '<', type_codes[array->kind], array->item_size,
                               (int)strlen(shape.text) - 2, shape.text + 1, array->shape.rank == 1 ? "," : "");
    memset(text + text_length, ' ', length - (size_t)text_length);
    text[length - 1] = '\n';
    header.bytes[8] = (char)length;
    return header;
}
