#include "stats/row_set.h"

#include "core/random.h"
#include "stats/linear.h"

#include <assert.h>
#include <float.h>
#include <math.h>

uint32_t *kd_sample_rows(kd_arena *arena, kd_row_set set, size_t count) {
    assert(count <= set.count);
    uint32_t *rows = KD_NEW(arena, uint32_t, count);
    for (size_t i = 0; rows && i < count; i++)
        rows[i] = kd_row_set_get_index(set, kd_permute_index(0, i, set.count));
    return rows;
}

double kd_compute_squared_norm(const float *row, size_t width) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t c = 0; c < width; c++)
        sum += (double)row[c] * row[c];
    return sum;
}

double kd_compute_total_variance(double *mean, kd_row_set set) {
    size_t width = set.features->width;
    double squares = 0, weight = 1 / (double)set.count;
    memset(mean, 0, width * sizeof *mean);
    for (size_t i = 0; i < set.count; i++) {
        const float *row = kd_row_set_get(set, i);
        squares += weight * kd_compute_squared_norm(row, width);
        for (size_t c = 0; c < width; c++)
            mean[c] += weight * row[c];
    }
    return fmax(squares - kd_compute_dot(mean, mean, width), 0);
}

kd_status kd_fit_principal_axes(kd_principal_axes *out, kd_arena *arena, kd_row_set set, kd_error *error) {
    assert(set.rows && set.count >= 2);
    size_t width = set.features->width;
    *out = (kd_principal_axes){KD_NEW(arena, double, width), KD_NEW(arena, double, width),
                               KD_NEW(arena, double, kd_multiply_saturating(width, width))};
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    KD_CHECK(kd_compute_covariance(out->mean, out->axes, set.features, set.rows, set.count, error));
    return kd_decompose_symmetric(out->variances, out->axes, width, error);
}

kd_status kd_whiten_rows(double *out, kd_row_set set, const kd_principal_axes *axes, size_t axis_count,
                         kd_error *error) {
    constexpr size_t BLOCK_HEIGHT = 512;
    constexpr double MIN_RELATIVE_VARIANCE = 1e-12;
    size_t width = set.features->width;
    double *centred = kd_alloc(BLOCK_HEIGHT * width, sizeof *centred);
    KD_CHECK(KD_ALLOCATED(centred, error));
    for (size_t first = 0; first < set.count; first += BLOCK_HEIGHT) {
        size_t row_count = kd_min(BLOCK_HEIGHT, set.count - first);
        for (size_t i = 0; i < row_count; i++)
            for (size_t c = 0; c < width; c++)
                centred[i * width + c] = kd_row_set_get(set, first + i)[c] - axes->mean[c];
        kd_multiply_doubles(out + first * axis_count, centred, false, axes->axes, true, row_count, axis_count, width);
    }
    double *scales = centred, min_variance = fmax(MIN_RELATIVE_VARIANCE * axes->variances[0], DBL_MIN);
    for (size_t axis = 0; axis < axis_count; axis++)
        scales[axis] = 1 / sqrt(fmax(axes->variances[axis], min_variance));
    for (size_t i = 0; i < set.count; i++)
        for (size_t axis = 0; axis < axis_count; axis++)
            out[i * axis_count + axis] *= scales[axis];
    free(centred);
    return KD_OK;
}
