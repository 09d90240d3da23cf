/* A view of an array in its stored representation, and conversions from it. */
#ifndef KD_FORMATS_ARRAY_H
#define KD_FORMATS_ARRAY_H

#include "core/ids.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "file formats are written in the host's byte order");

enum { KD_MAX_RANK = 4 };

typedef enum kd_kind {
    KD_FLOAT,
    KD_BFLOAT,
    KD_SIGNED,
    KD_UNSIGNED,
    KD_CHARACTERS,
    KD_CODE_POINTS /* UTF-32 */
} kd_kind;

typedef struct kd_shape {
    size_t rank, dimensions[KD_MAX_RANK];
} kd_shape;

typedef struct kd_array {
    kd_kind kind;
    size_t item_size; /* in bytes */
    bool is_big_endian, is_column_major;
    kd_shape shape;
    const char *data; /* need not be aligned */
} kd_array;

/* Returns the product of the dimensions, or SIZE_MAX on overflow. */
size_t kd_shape_count_elements(kd_shape shape);

/* Returns the number of dimensions that exceed 1. */
size_t kd_shape_count_long_axes(kd_shape shape);

typedef struct kd_shape_text {
    char text[KD_MAX_RANK * 24];
} kd_shape_text;

/* Formats `shape` for a message, as in "[3, 4]". */
kd_shape_text kd_shape_format(kd_shape shape);

/* Returns the element at `index`, in storage order, of a numeric array. */
double kd_array_get_element(const kd_array *array, size_t index);

static inline bool kd_array_is_text(const kd_array *array) {
    return array->kind >= KD_CHARACTERS;
}

/* Returns the index, in storage order, of an element of a matrix. */
static inline size_t kd_array_get_cell_index(const kd_array *matrix, size_t row, size_t column) {
    const size_t *dimensions = matrix->shape.dimensions;
    return matrix->is_column_major ? column * dimensions[0] + row : row * dimensions[1] + column;
}

static inline double kd_array_get_cell(const kd_array *matrix, size_t row, size_t column) {
    return kd_array_get_element(matrix, kd_array_get_cell_index(matrix, row, column));
}

/* Returns the element at `index` as UTF-8. The result may point into `buffer`, which needs item_size +
 * KD_NUMBER_TEXT_SIZE bytes. */
enum { KD_NUMBER_TEXT_SIZE = 32 };
kd_string_view kd_array_get_text(char *buffer, const kd_array *array, size_t index);

/* Sets *out to the elements as trimmed text, or to NULL if one is empty, has a line break or repeats another. */
kd_status kd_array_to_names(kd_ids **out, const kd_array *array, kd_error *error);

/* Some rows and columns of a matrix. NULL selects all of them. */
typedef struct kd_selection {
    const uint32_t *rows;    /* [row_count], ascending */
    const uint32_t *columns; /* [width]. KD_NONE leaves that column of the output unchanged */
    size_t row_count, width;
} kd_selection;

/* Returns the selection of the rows (axis 0) or the columns (axis 1) at `indices`. */
kd_selection kd_select_slices(kd_shape shape, int axis, const uint32_t *indices, size_t index_count);

/* Converts the selected part of a numeric matrix to out: [selection->row_count, selection->width]. */
void kd_array_gather(float *out, const kd_array *matrix, const kd_selection *selection);

/* Converts a numeric array to float32, and writes it to `out` in row-major order. */
void kd_array_to_floats(float *out, const kd_array *array);

#endif
