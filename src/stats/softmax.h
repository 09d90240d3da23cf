/* A softmax choice model with one free parameter, its temperature, fitted to one participant as in the paper. */
#ifndef KD_STATS_SOFTMAX_H
#define KD_STATS_SOFTMAX_H

#include <math.h>
#include <stddef.h>

#define KD_LOG_TEMPERATURE_BOUND 4.6

static constexpr double KD_MIN_PROBABILITY = 1e-15;

/* Clips `nll` so that its probability is in [KD_MIN_PROBABILITY, 1 - KD_MIN_PROBABILITY]. */
static inline double kd_clip_nll(double nll) {
    if (nll < KD_MIN_PROBABILITY)
        return KD_MIN_PROBABILITY;
    return nll > 15 * M_LN10 ? 15 * M_LN10 : nll;
}

/* Returns the maximum-likelihood temperature for all trials, with |log temperature| <= KD_LOG_TEMPERATURE_BOUND.
 *
 * nll:        [trial_count]; receives each trial's clipped NLL.
 * gaps:       [trial_count, alternative_count]; each rejected option's logit minus the chosen option's.
 * fold_count: the trials form this many contiguous folds, and each is scored with a fit to the others. A single fold is
 * scored in sample. */
double kd_softmax_fit(double *nll, const double *gaps, size_t trial_count, size_t alternative_count, size_t fold_count);

#endif
