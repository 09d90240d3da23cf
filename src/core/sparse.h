/* Sparse matrices, compressed by row. */
#ifndef KD_CORE_SPARSE_H
#define KD_CORE_SPARSE_H

#include "core/ids.h"

/* Row r has the entries starts[r] .. starts[r + 1] - 1. The arrays belong to the arena they came from. */
typedef struct kd_sparse {
    size_t row_count, column_count;
    size_t *starts;
    uint32_t *indices;
    float *values;
} kd_sparse;

static inline size_t kd_sparse_count_row_entries(const kd_sparse *matrix, size_t row) {
    return matrix->starts[row + 1] - matrix->starts[row];
}

/* Creates an empty matrix with capacity for `entry_count` entries. */
kd_status kd_sparse_new(kd_sparse *out, kd_arena *arena, size_t row_count, size_t column_count, size_t entry_count,
                        kd_error *error);

/* Transposes the matrix whose row i is row `rows[i]` of `matrix`, or row i if `rows` is NULL. The indices in each row
 * of the result are ascending. */
kd_status kd_sparse_transpose(kd_sparse *out, kd_arena *arena, const kd_sparse *matrix, const uint32_t *rows,
                              size_t row_count, kd_error *error);

#endif
