/* Bayesian ridge regression as scikit-learn defines it, computed in the dual form. */
#ifndef KD_STATS_BAYESIAN_RIDGE_H
#define KD_STATS_BAYESIAN_RIDGE_H

#include "core/memory.h"

/* Sets differences[t] to the predicted value of pair t's second point minus that of its first, from a fit to the
 * preceding pairs. differences[0] is 0.
 *
 * influences: NULL, or a packed lower triangle that receives, at t (t - 1) / 2 + s for each s < t, the approximate
 * change in differences[t] when pair s is added to the others. points: [2 * pair_count, width] and values: [2 *
 * pair_count] are overwritten. */
kd_status kd_predict_online_bayesian_ridge(double *differences, float *influences, double *points, double *values,
                                           size_t pair_count, size_t width, kd_error *error);

#endif
