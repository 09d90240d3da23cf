/* Ridge regression with an intercept for each block of observations, and a penalty for each target chosen by
 * leave-one-out error. */
#ifndef KD_STATS_RIDGE_H
#define KD_STATS_RIDGE_H

#include "core/memory.h"
#include "stats/memberships.h"

/* A row stands for the observations with the same x, which are left out together. They may be in different blocks. */
typedef struct kd_ridge {
    size_t row_count, width, target_count, block_count;
    const double *x;          /* [rows, width], with a mean of 0 over the observations */
    const size_t *row_starts; /* of each row's observations, and their end */
    const uint32_t *blocks;   /* [observations] */
    const float *y;           /* [targets, observations]; with several blocks, its mean in each must be 0 */
    const double *alphas;     /* ascending */
    size_t alpha_count;
    bool uses_approximation; /* use float32, and score only the penalties that generalised cross-validation suggests */
    const kd_context *context;
    kd_progress progress; /* reported with the number of finished targets added to `done` */
} kd_ridge;

/* Set either `errors`, or the three members after it. */
typedef struct kd_ridge_output {
    uint32_t *alpha_indices; /* [targets]: receives the index of each target's penalty */

    /* [targets]: receives the squared error on the test rows. Needs one block, and one observation per row. */
    double *errors;

    /* [targets, rows]: the test rows receive their predictions, without intercepts. Needs a y with means of 0. */
    float *predictions;

    /* [groups, rows]: each training row gains the derivative, with respect to its weight in the fit, of minus the
     * squared test error of the group's targets. The penalties are held fixed, and the row's residual is corrected
     * for its leverage. */
    double *influences;
    const kd_memberships *memberships; /* of the targets */
} kd_ridge_output;

/* Fits all rows outside [test_start, test_end), and tests on those inside. */
kd_status kd_ridge_fit_fold(const kd_ridge_output *out, const kd_ridge *ridge, size_t test_start, size_t test_end,
                            kd_error *error);

#endif
