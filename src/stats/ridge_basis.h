/* The part of a ridge regression's fold that all targets share.
 *
 * Let X be the training rows scaled by the square roots of their observation counts, and M the matrix that removes the
 * blocks' means from them. With X^T M X = V diag(lambda) V^T, the basis is U = M X V diag(lambda)^(-1/2). A penalty
 * alpha keeps the fraction lambda / (lambda + alpha) of each coordinate of y, and a row's leave-one-out error is its
 * residual divided by 1 - leverage. The leverage includes that of the intercepts: otherwise a wide model would recover
 * a row that is left out from the others of its block, which sum to its negative. */
#ifndef KD_STATS_RIDGE_BASIS_H
#define KD_STATS_RIDGE_BASIS_H

#include "stats/ridge.h"

/* A float32 or float64 array. Exactly one pointer is set. */
typedef struct kd_mixed_array {
    double *doubles;
    float *floats;
} kd_mixed_array;

static inline double kd_get_mixed(kd_mixed_array array, size_t i) {
    return array.floats ? array.floats[i] : array.doubles[i];
}

static inline void kd_set_mixed(kd_mixed_array array, size_t i, double value) {
    if (array.floats)
        array.floats[i] = (float)value;
    else
        array.doubles[i] = value;
}

/* Allocates in the precision of `ridge`. */
static inline kd_mixed_array kd_allocate_mixed(kd_arena *arena, const kd_ridge *ridge, size_t value_count) {
    return ridge->uses_approximation ? (kd_mixed_array){nullptr, KD_NEW(arena, float, value_count)}
                                     : (kd_mixed_array){KD_NEW(arena, double, value_count), nullptr};
}

typedef struct kd_ridge_basis {
    size_t test_start, test_count, row_count, rank; /* row_count is that of the training rows */
    bool is_interpolating;   /* whether U spans the centred rows, so that only shrinkage causes residuals */
    double *block_sizes;     /* [block_count], in training observations */
    double *inverse_roots;   /* [row_count]: 1 / the square root of each observation count */
    kd_mixed_array vectors;  /* U: [row_count, rank] */
    kd_mixed_array duals;    /* [row_count, rank], which give the coordinates of y. U itself if no row spans blocks */
    kd_mixed_array test;     /* [test_count, rank]: the test rows minus their blocks' means */
    kd_mixed_array raw_test; /* the same without centring, if the basis is for predictions */
    double *shrinkage;       /* [alpha_count, rank]: alpha / (lambda + alpha) */
    double *weights;         /* [alpha_count, row_count]: 1 / (1 - leverage)^2 */
    float *residual_scales;  /* [alpha_count, row_count]: the factors that correct residuals for their leverage */
    double *residual_dof;    /* [alpha_count]: the residual degrees of freedom per row, the mean of 1 - leverage */
} kd_ridge_basis;

/* Returns the index among all rows of training row `i`. */
static inline size_t kd_get_source_row(const kd_ridge_basis *basis, size_t i) {
    return i < basis->test_start ? i : i + basis->test_count;
}

/* Decomposes the rows outside [test_start, test_end). The arrays belong to `arena`. With `is_for_predictions`, the test
 * rows are centred by the means of all observations, and otherwise by those of the training observations. */
kd_status kd_ridge_basis_new(kd_ridge_basis *basis, kd_arena *arena, const kd_ridge *ridge, size_t test_start,
                             size_t test_end, bool is_for_predictions, kd_error *error);

#endif
