#include "eval/cosines.h"

#include "core/context.h"
#include "stats/linear.h"

#include <kindred/similarity.h>
#include <math.h>
#include <omp.h>

/* A matrix product finds a similarity about this many times as fast as a dot product of scattered rows. */
static constexpr size_t PRODUCT_SPEEDUP = 8;

static constexpr size_t MAX_RDM_ROW_COUNT = 50000;

static double compute_dot(const float *first, const float *second, size_t width) {
    double sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(8)
    for (size_t column = 0; column < width; column++)
        sum += (double)first[column] * second[column];
    return sum;
}

static kd_status set_zero_row_error(const kd_features *features, size_t row, kd_error *error) {
    if (features->ids)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the row of image \"%.200s\" is all zeros, so it has no cosine similarity", features->name,
                       kd_ids_get(features->ids, row));
    return KD_FAIL(error, KD_ERROR_INPUT, "%s: row %zu (counting from 0) is all zeros, so it has no cosine similarity",
                   features->name, row);
}

kd_status kd_compute_query_cosines(double *out, const kd_features *features, size_t query, kd_error *error) {
    const float *query_values = kd_features_get_row(features, query);
    size_t width = features->width;
    double query_squares = compute_dot(query_values, query_values, width);
#pragma omp parallel for schedule(static)
    for (size_t row = 0; row < features->row_count; row++) {
        const float *values = kd_features_get_row(features, row);
        out[row] = compute_dot(query_values, values, width) / sqrt(query_squares * compute_dot(values, values, width));
    }
    for (size_t row = 0; row < features->row_count; row++)
        if (isnan(out[row]))
            return set_zero_row_error(features, query_squares == 0 ? query : row, error);
    return KD_OK;
}

kd_status kd_normalise_row(double *out, const kd_features *features, size_t row, kd_error *error) {
    const float *values = kd_features_get_row(features, row);
    double scale = 1 / sqrt(compute_dot(values, values, features->width));
    for (size_t column = 0; column < features->width; column++)
        out[column] = values[column] * scale;
    return isinf(scale) ? set_zero_row_error(features, row, error) : KD_OK;
}

/* Sets out: [row_count, width] to the listed rows at length 1. It skips KD_NONE. */
static kd_status normalise_rows(double *out, const kd_features *features, const uint32_t *rows, size_t row_count,
                                kd_error *error) {
    size_t first_zero_row = row_count;
#pragma omp parallel for schedule(static) reduction(min : first_zero_row) if (row_count > 64)
    for (size_t i = 0; i < row_count; i++)
        if (rows[i] != KD_NONE && kd_normalise_row(out + i * features->width, features, rows[i], nullptr) != KD_OK)
            first_zero_row = kd_min(first_zero_row, i);
    return first_zero_row < row_count ? set_zero_row_error(features, rows[first_zero_row], error) : KD_OK;
}

kd_status kd_cosines_new(kd_cosines *out, kd_arena *arena, const kd_features *features, const uint32_t *rows,
                         size_t row_count, size_t lookup_count, kd_error *error) {
    size_t width = features->width;
    bool stores_matrix = row_count * row_count / PRODUCT_SPEEDUP < lookup_count;
    *out = (kd_cosines){row_count, width, KD_NEW(arena, double, kd_multiply_saturating(row_count, width)),
                        stores_matrix ? KD_NEW(arena, double, kd_multiply_saturating(row_count, row_count)) : nullptr};
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    KD_CHECK(normalise_rows(out->unit_rows, features, rows, row_count, error));
    if (stores_matrix)
        kd_multiply_doubles(out->matrix, out->unit_rows, false, out->unit_rows, true, row_count, row_count, width);
    return KD_OK;
}

double kd_compute_cosine(const kd_cosines *cosines, size_t first, size_t second) {
    size_t width = cosines->width;
    return kd_compute_dot(cosines->unit_rows + first * width, cosines->unit_rows + second * width, width);
}

/* Computes rows first .. end - 1 of the RDM up to the diagonal, and mirrors them. Fails when out of memory. */
static bool fill_rdm_band(kd_features *rdm, float *products, const float *unit_rows, size_t width, size_t first,
                          size_t end) {
    if (!kd_multiply_floats(products, unit_rows + first * width, unit_rows, true, end - first, end, width))
        return false;
    for (size_t row = first; row < end; row++)
        for (size_t column = 0; column < row; column++) {
            float distance = 1 - products[(row - first) * end + column];
            kd_features_get_row(rdm, row)[column] = distance > 0 ? distance : 0;
        }
    for (size_t column = 0; column < end; column++)
        for (size_t row = kd_max(first, column + 1); row < end; row++)
            kd_features_get_row(rdm, column)[row] = kd_features_get_row(rdm, row)[column];
    return true;
}

kd_status kd_features_rdm(kd_features **out, const kd_features *features, const kd_context *context, kd_error *error) {
    constexpr size_t BAND_SIZE = 64;
    size_t row_count = features->row_count, width = features->width, failure_count = 0;
    if (row_count > MAX_RDM_ROW_COUNT)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: %zu images are past the limit of %zu for a dissimilarity matrix",
                       features->name, row_count, MAX_RDM_ROW_COUNT);
    kd_status status;
    kd_arena arena = {};
    kd_features *rdm = nullptr;
    int previous_thread_count = kd_threads_apply(context);
    float *unit_rows = KD_NEW(&arena, float, row_count *width);
    float *products = KD_NEW(&arena, float, (size_t)omp_get_max_threads() * BAND_SIZE * row_count);
    KD_TRY(KD_ARENA_STATUS(&arena, error));
    for (size_t row = 0; row < row_count; row++) {
        const float *values = kd_features_get_row(features, row);
        double scale = 1 / sqrt(compute_dot(values, values, width));
        if (isinf(scale))
            KD_TRY(set_zero_row_error(features, row, error));
        for (size_t column = 0; column < width; column++)
            unit_rows[row * width + column] = (float)(values[column] * scale);
    }
    KD_TRY(kd_features_allocate(&rdm, row_count, row_count, features->ids, features->name, error));
#pragma omp parallel for schedule(dynamic) reduction(+ : failure_count)
    for (size_t first = 0; first < row_count; first += BAND_SIZE)
        failure_count += !fill_rdm_band(rdm, products + (size_t)omp_get_thread_num() * BAND_SIZE * row_count, unit_rows,
                                        width, first, kd_min(first + BAND_SIZE, row_count));
    KD_TRY(KD_ALLOCATED(failure_count == 0, error));
    *out = rdm;
    rdm = nullptr;
done:
    kd_features_free(rdm);
    kd_arena_free(&arena);
    kd_threads_restore(previous_thread_count);
    return status;
}
