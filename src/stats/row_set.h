/* A selection of the rows of a matrix, and its moments. */
#ifndef KD_STATS_ROW_SET_H
#define KD_STATS_ROW_SET_H

#include "core/features.h"

typedef struct kd_row_set {
    const kd_features *features;
    const uint32_t *rows; /* [count], or NULL for the first `count` rows */
    size_t count;
} kd_row_set;

static inline uint32_t kd_row_set_get_index(kd_row_set set, size_t position) {
    return set.rows ? set.rows[position] : (uint32_t)position;
}

static inline const float *kd_row_set_get(kd_row_set set, size_t position) {
    return kd_features_get_row(set.features, kd_row_set_get_index(set, position));
}

/* Returns the indices of `count` <= set.count rows in a fixed pseudo-random order, or NULL when out of memory. */
uint32_t *kd_sample_rows(kd_arena *arena, kd_row_set set, size_t count);

/* Returns the squared Euclidean norm of row: [width]. */
double kd_compute_squared_norm(const float *row, size_t width);

/* Computes mean: [width], and returns the mean squared distance of the rows from it. */
double kd_compute_total_variance(double *mean, kd_row_set set);

typedef struct kd_principal_axes {
    double *mean, *variances; /* [width]; the variances descend */
    double *axes;             /* [width, width], one per row */
} kd_principal_axes;

/* Fits a set that lists at least two rows. The arrays belong to `arena`. */
kd_status kd_fit_principal_axes(kd_principal_axes *out, kd_arena *arena, kd_row_set set, kd_error *error);

/* Computes out: [set.count, axis_count], the coordinates on the leading axes in standard deviations. */
kd_status kd_whiten_rows(double *out, kd_row_set set, const kd_principal_axes *axes, size_t axis_count,
                         kd_error *error);

#endif
