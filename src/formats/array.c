#include "formats/array.h"

#include "core/half.h"

#include <stdio.h>
#include <unistr.h>

size_t kd_shape_count_elements(kd_shape shape) {
    size_t element_count = 1;
    for (size_t i = 0; i < shape.rank; i++)
        element_count = kd_multiply_saturating(element_count, shape.dimensions[i]);
    return element_count;
}

size_t kd_shape_count_long_axes(kd_shape shape) {
    size_t axis_count = 0;
    for (size_t i = 0; i < shape.rank; i++)
        axis_count += shape.dimensions[i] > 1;
    return axis_count;
}

kd_shape_text kd_shape_format(kd_shape shape) {
    kd_shape_text out = {"["};
    size_t length = 1;
    for (size_t i = 0; i < shape.rank; i++)
        length +=
            (size_t)snprintf(out.text + length, sizeof out.text - length, i ? ", %zu" : "%zu", shape.dimensions[i]);
    out.text[length] = ']';
    return out;
}

/* When inlined with a constant item `size`, this compiles to one load and one conversion. */
[[gnu::always_inline]] static inline double load_element(const kd_array *array, size_t index, size_t size) {
    uint64_t bits = 0;
    unsigned unused_bit_count = 64 - 8 * (unsigned)size;
    memcpy(&bits, array->data + index * size, size);
    if (array->is_big_endian)
        bits = __builtin_bswap64(bits) >> unused_bit_count;
    if (array->kind == KD_UNSIGNED)
        return (double)bits;
    if (array->kind == KD_SIGNED)
        return (double)((int64_t)(bits << unused_bit_count) >> unused_bit_count);
    if (size == 2)
        return array->kind == KD_BFLOAT ? kd_from_bf16((uint16_t)bits) : kd_from_f16((uint16_t)bits);
    if (size == 4)
        return kd_float_from_bits((uint32_t)bits);
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

double kd_array_get_element(const kd_array *array, size_t index) {
    return load_element(array, index, array->item_size);
}

kd_string_view kd_array_get_text(char *buffer, const kd_array *array, size_t index) {
    const char *item = array->data + index * array->item_size;
    if (array->kind == KD_CHARACTERS)
        return (kd_string_view){item, strnlen(item, array->item_size)};
    if (array->kind == KD_SIGNED && array->item_size == sizeof(long long) && !array->is_big_endian) {
        long long integer; /* a double would round it */
        memcpy(&integer, item, sizeof integer);
        return (kd_string_view){buffer, (size_t)snprintf(buffer, KD_NUMBER_TEXT_SIZE, "%lld", integer)};
    }
    if (array->kind != KD_CODE_POINTS)
        return (kd_string_view){
            buffer, (size_t)snprintf(buffer, KD_NUMBER_TEXT_SIZE, "%.17g", kd_array_get_element(array, index))};
    size_t length = 0;
    kd_array code_points = {KD_UNSIGNED, 4, array->is_big_endian, .data = item};
    for (size_t i = 0; i < array->item_size / 4 && load_element(&code_points, i, 4) != 0; i++) {
        int byte_count = u8_uctomb((uint8_t *)buffer + length, (ucs4_t)load_element(&code_points, i, 4), 4);
        if (byte_count < 0)
            return (kd_string_view){buffer, 0};
        length += (size_t)byte_count;
    }
    return (kd_string_view){buffer, length};
}

kd_status kd_array_to_names(kd_ids **out, const kd_array *array, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    [[gnu::cleanup(kd_ids_release)]] kd_ids *names = kd_ids_new();
    size_t name_count = kd_shape_count_elements(array->shape);
    char *buffer = KD_NEW(&arena, char, name_count ? array->item_size + KD_NUMBER_TEXT_SIZE : 0);
    *out = nullptr;
    KD_CHECK(KD_ALLOCATED(names && buffer, error));
    for (size_t i = 0; i < name_count; i++) {
        kd_string_view name = kd_trim_string(kd_array_get_text(buffer, array, i));
        uint32_t index = kd_ids_add(names, name);
        KD_CHECK(KD_ALLOCATED(index != KD_NONE, error));
        if (index != i || name.length == 0 || strpbrk(kd_ids_get(names, i), "\r\n"))
            return KD_OK;
    }
    *out = names;
    names = nullptr;
    return KD_OK;
}

kd_selection kd_select_slices(kd_shape shape, int axis, const uint32_t *indices, size_t index_count) {
    return axis == 0 ? (kd_selection){indices, nullptr, index_count, shape.dimensions[1]}
                     : (kd_selection){nullptr, indices, shape.dimensions[0], index_count};
}

void kd_array_gather(float *out, const kd_array *matrix, const kd_selection *selection) {
    bool is_native = matrix->kind == KD_FLOAT && matrix->item_size == sizeof *out && !matrix->is_big_endian;
#pragma omp parallel for schedule(static) if (selection->row_count * selection->width > 1 << 20)
    for (size_t row = 0; row < selection->row_count; row++)
        for (size_t i = 0; i < selection->width; i++) {
            size_t column = selection->columns ? selection->columns[i] : i;
            if (column == KD_NONE)
                continue;
            size_t index = kd_array_get_cell_index(matrix, selection->rows ? selection->rows[row] : row, column);
            if (is_native)
                memcpy(&out[row * selection->width + i], matrix->data + index * sizeof *out, sizeof *out);
            else
                out[row * selection->width + i] = (float)kd_array_get_element(matrix, index);
        }
}

[[gnu::always_inline]] static inline void convert_sized(float *out, kd_array array, size_t size) {
    enum { TILE_HEIGHT = 64 };
    size_t element_count = kd_shape_count_elements(array.shape);
    size_t row_count = array.shape.dimensions[0];
    size_t column_count = array.shape.dimensions[1];
    if (!array.is_column_major || array.shape.rank < 2) {
        for (size_t i = 0; i < element_count; i++)
            out[i] = (float)load_element(&array, i, size);
        return;
    }
    if (array.shape.rank > 2) {
        for (size_t i = 0; i < element_count; i++) {
            size_t output_index = 0;
            for (size_t axis = 0, quotient = i; axis < array.shape.rank; quotient /= array.shape.dimensions[axis++])
                output_index = output_index * array.shape.dimensions[axis] + quotient % array.shape.dimensions[axis];
            out[output_index] = (float)load_element(&array, i, size);
        }
        return;
    }
    for (size_t first = 0; first < row_count; first += TILE_HEIGHT)
        for (size_t column = 0; column < column_count; column++)
            for (size_t row = first; row < kd_min(first + TILE_HEIGHT, row_count); row++)
                out[row * column_count + column] = (float)load_element(&array, column * row_count + row, size);
}

static void convert_array(float *out, const kd_array *array) {
    switch (array->item_size) {
    case 1:
        convert_sized(out, *array, 1);
        break;
    case 2:
        convert_sized(out, *array, 2);
        break;
    case 4:
        convert_sized(out, *array, 4);
        break;
    default:
        convert_sized(out, *array, 8);
    }
}

void kd_array_to_floats(float *out, const kd_array *array) {
    enum { BLOCK_SIZE = 1 << 19 };
    size_t element_count = kd_shape_count_elements(array->shape);
    if (array->is_column_major) {
        convert_array(out, array);
        return;
    }
#pragma omp parallel for schedule(static) if (element_count > 4 * (size_t)BLOCK_SIZE)
    for (size_t first = 0; first < element_count; first += BLOCK_SIZE) {
        kd_array block = *array;
        block.shape = (kd_shape){1, {kd_min(BLOCK_SIZE, element_count - first)}};
        block.data += first * array->item_size;
        if (block.kind == KD_FLOAT && block.item_size == sizeof *out && !block.is_big_endian)
            memcpy(out + first, block.data, block.shape.dimensions[0] * sizeof *out);
        else
            convert_array(out + first, &block);
    }
}
