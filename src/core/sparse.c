#include "core/sparse.h"

kd_status kd_sparse_new(kd_sparse *out, kd_arena *arena, size_t row_count, size_t column_count, size_t entry_count,
                        kd_error *error) {
    *out = (kd_sparse){.row_count = row_count, .column_count = column_count};
    out->starts = KD_NEW(arena, size_t, row_count + 2); /* kd_sparse_transpose() needs the extra element */
    out->indices = KD_NEW(arena, uint32_t, entry_count);
    out->values = KD_NEW(arena, float, entry_count);
    return KD_ARENA_STATUS(arena, error);
}

kd_status kd_sparse_transpose(kd_sparse *out, kd_arena *arena, const kd_sparse *matrix, const uint32_t *rows,
                              size_t row_count, kd_error *error) {
    size_t entry_count = 0;
    for (size_t i = 0; i < row_count; i++)
        entry_count += kd_sparse_count_row_entries(matrix, rows ? rows[i] : i);
    KD_CHECK(kd_sparse_new(out, arena, matrix->column_count, row_count, entry_count, error));

    /* A counting sort. Column c's cursor is starts[c + 1], which therefore ends at the start of column c + 1. */
    size_t *cursor = out->starts + 1;
    for (size_t i = 0; i < row_count; i++) {
        size_t row = rows ? rows[i] : i;
        for (size_t entry = matrix->starts[row]; entry < matrix->starts[row + 1]; entry++)
            cursor[matrix->indices[entry] + 1]++;
    }
    for (size_t column = 0; column < matrix->column_count; column++)
        cursor[column + 1] += cursor[column];
    for (uint32_t i = 0; i < row_count; i++) {
        size_t row = rows ? rows[i] : i;
        for (size_t entry = matrix->starts[row]; entry < matrix->starts[row + 1]; entry++) {
            size_t position = cursor[matrix->indices[entry]]++;
            out->indices[position] = i;
            out->values[position] = matrix->values[entry];
        }
    }
    return KD_OK;
}
