/* The Hilbert-Schmidt independence criterion with linear kernels, from which CKA is computed. */
#ifndef KD_STATS_HSIC_H
#define KD_STATS_HSIC_H

#include "core/memory.h"

/* The number of times that each row is drawn in each sample. */
typedef struct kd_resamples {
    size_t sample_count, row_count;
    uint8_t *counts; /* [sample_count, row_count]; each sample sums to row_count */
} kd_resamples;

/* Returns the original sample, followed by `resample_count` bootstrap resamples drawn with `key`. `arena` owns the
 * counts, which are NULL when out of memory. */
kd_resamples kd_resamples_draw(kd_arena *arena, size_t resample_count, size_t row_count, uint64_t key);

/* Computes the HSIC of each sample, up to a factor that depends only on row_count.
 *
 * out: [sample_count].
 * x_values, y_values: centred, [row_count, x_width] and [row_count, y_width]. They may be the same pointer.
 * is_unbiased: excludes each pair of a row with itself or with a copy of itself. */
kd_status kd_compute_hsic(double *out, const double *x_values, size_t x_width, const double *y_values, size_t y_width,
                          const kd_resamples *resamples, bool is_unbiased, kd_error *error);

#endif
