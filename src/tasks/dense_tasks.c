#include "tasks/dense_tasks.h"

#include <math.h>

/* Returns the element of `values` that has `rank` in ascending order, by quickselect. It reorders `values`. */
static float select_by_rank(float *values, size_t value_count, size_t rank) {
    for (ptrdiff_t low = 0, high = (ptrdiff_t)value_count - 1, k = (ptrdiff_t)rank; low < high;) {
        float pivot = values[k];
        ptrdiff_t i = low, j = high;
        while (i <= j) {
            while (values[i] < pivot)
                i++;
            while (values[j] > pivot)
                j--;
            if (i <= j) {
                float swapped = values[i];
                values[i++] = values[j];
                values[j--] = swapped;
            }
        }
        low = j < k ? i : low;
        high = k < i ? j : high;
    }
    return values[rank];
}

static kd_status find_thresholds(float *thresholds, float *deviation, const kd_features *features, const uint32_t *rows,
                                 size_t row_count, kd_error *error) {
    float *column = kd_alloc(row_count, sizeof *column);
    KD_CHECK(KD_ALLOCATED(column, error));
    double sum = 0, squares = 0, total = (double)row_count * (double)features->width;
    for (size_t c = 0; c < features->width; c++) {
        for (size_t i = 0; i < row_count; i++)
            column[i] = kd_features_get_row(features, rows[i])[c];
        thresholds[c] = select_by_rank(column, row_count, (row_count - 1) / 2);
        for (size_t i = 0; i < row_count; i++) {
            sum += (double)column[i] - thresholds[c];
            squares += pow((double)column[i] - thresholds[c], 2);
        }
    }
    *deviation = (float)sqrt(fmax(squares / total - pow(sum / total, 2), 1e-60));
    free(column);
    return KD_OK;
}

kd_status kd_create_dense_tasks(kd_tasks **out, float *thresholds, float *deviation, const kd_features *features,
                                const uint32_t *rows, size_t row_count, kd_error *error) {
    kd_status status;
    kd_tasks *tasks = nullptr;
    size_t entry_count = 0, width = features->width;
    KD_TRY(find_thresholds(thresholds, deviation, features, rows, row_count, error));
    for (size_t row = 0; row < features->row_count; row++)
        for (size_t c = 0; c < width; c++)
            entry_count += kd_features_get_row(features, row)[c] > thresholds[c];
    KD_TRY(kd_tasks_allocate(&tasks, features->ids, features->name, error));
    kd_sparse *matrix = &tasks->matrix;
    KD_TRY(kd_sparse_new(matrix, &tasks->arena, features->row_count, width, entry_count, error));
    for (size_t row = 0, entry = 0; row < features->row_count; matrix->starts[++row] = entry)
        for (uint32_t c = 0; c < width; c++)
            if (kd_features_get_row(features, row)[c] > thresholds[c]) {
                matrix->indices[entry] = c;
                matrix->values[entry++] = kd_features_get_row(features, row)[c] - thresholds[c];
            }
    *out = tasks;
    tasks = nullptr;
done:
    kd_tasks_free(tasks);
    return status;
}
