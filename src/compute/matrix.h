/* Views of memory that a device owns. Code outside src/compute slices them, but never dereferences their data. */
#ifndef KD_COMPUTE_MATRIX_H
#define KD_COMPUTE_MATRIX_H

#include <stddef.h>

typedef enum kd_type {
    KD_F32,
    KD_BF16,
    KD_WORD, /* 32 bits whose meaning depends on the operation */
    KD_INT8, /* quantised weights */
    KD_BYTE  /* quantised activations */
} kd_type;

/* A row-major matrix. A vector has one row, and a list of indices has one column. */
typedef struct kd_matrix {
    void *data;
    size_t row_count, column_count;
    size_t stride; /* elements from one row to the next */
    kd_type type;
} kd_matrix;

static inline size_t kd_get_type_size(kd_type type) {
    if (type == KD_INT8 || type == KD_BYTE)
        return 1;
    return type == KD_BF16 ? 2 : 4;
}

/* Returns the name of `type`, as --precision spells it. */
static inline const char *kd_get_type_name(kd_type type) {
    static const char *const names[] = {"f32", "bf16", "uint32", "int8", "uint8"};
    return names[type];
}

/* Returns a view of `row_count` rows, starting at row `first`. */
static inline kd_matrix kd_slice_rows(kd_matrix matrix, size_t first, size_t row_count) {
    return (kd_matrix){(char *)matrix.data + first * matrix.stride * kd_get_type_size(matrix.type), row_count,
                       matrix.column_count, matrix.stride, matrix.type};
}

/* Returns a view of `column_count` columns, starting at column `first`. */
static inline kd_matrix kd_slice_columns(kd_matrix matrix, size_t first, size_t column_count) {
    return (kd_matrix){(char *)matrix.data + first * kd_get_type_size(matrix.type), matrix.row_count, column_count,
                       matrix.stride, matrix.type};
}

/* Returns a contiguous [row_count, column_count] view of `vector`, starting at element `offset`. */
static inline kd_matrix kd_view_matrix(kd_matrix vector, size_t offset, size_t row_count, size_t column_count) {
    return (kd_matrix){kd_slice_columns(vector, offset, 0).data, row_count, column_count, column_count, vector.type};
}

/* Returns a read-only view in which each of `row_count` rows is `vector`. */
static inline kd_matrix kd_repeat_row(kd_matrix vector, size_t row_count) {
    return (kd_matrix){vector.data, row_count, vector.column_count, 0, vector.type};
}

/* Returns a contiguous matrix as one vector. */
static inline kd_matrix kd_flatten_matrix(kd_matrix matrix) {
    return kd_view_matrix(matrix, 0, 1, matrix.row_count * matrix.column_count);
}

#endif
