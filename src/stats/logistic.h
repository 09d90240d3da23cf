/* L2-regularised logistic regression with an unpenalised intercept, computed in the dual form. */
#ifndef KD_STATS_LOGISTIC_H
#define KD_STATS_LOGISTIC_H

#include "core/memory.h"

typedef enum kd_penalty_criterion { KD_BY_ACCURACY, KD_BY_LOG_LOSS } kd_penalty_criterion;

/* Sets logits[t] from a fit to the points before t, or to 0 until both labels have occurred. The objective is |w|^2 / 2
 * + C * summed log loss. C is selected once, on all points, from ten values between 1e-4 and 1e4, by `criterion` over
 * five stratified folds.
 *
 * influences: NULL, or a zeroed, packed lower triangle that receives, at t (t - 1) / 2 + s for each s < t, the
 * approximate change in logits[t] when point s is added to the others. gram:       [point_count, point_count]. labels:
 * [point_count] are 0 or 1. */
kd_status kd_predict_online_logistic(double *logits, float *influences, const double *gram, const double *labels,
                                     size_t point_count, kd_penalty_criterion criterion, kd_error *error);

#endif
