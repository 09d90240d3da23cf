/* Combining the estimates of one quantity from several seeds. */
#ifndef KD_STATS_SEEDS_H
#define KD_STATS_SEEDS_H

#include "stats/tests.h"

enum { KD_MAX_SEEDS = 32 };

typedef struct kd_seed_estimates {
    size_t seed_count;
    double values[KD_MAX_SEEDS], evidence[KD_MAX_SEEDS], p_values[KD_MAX_SEEDS]; /* the last two are sorted */
    double lower_margin_sum, upper_margin_sum; /* the sums of value - low and of high - value */
} kd_seed_estimates;

/* Adds one seed's `estimate`, unless it is NaN or there are already KD_MAX_SEEDS. `evidence` is an associated
 * statistic, such as a PXP, or NaN. */
void kd_seed_estimates_add(kd_seed_estimates *estimates, kd_estimate estimate, double evidence);

/* Returns the mean over seeds, or NaN if there are none. `p` is the median evidence. The seeds share their data, so the
 * mean width of their intervals gives the sampling error. The standard error over seeds is added to that, with
 * Welch-Satterthwaite degrees of freedom. */
kd_estimate kd_seed_estimates_average(const kd_seed_estimates *estimates);

/* Returns the p-value of the mean over seeds: the seeds' median p-value, or if it is larger, the one that corresponds
 * to the interval of kd_seed_estimates_average(). */
double kd_seed_estimates_test(const kd_seed_estimates *estimates);

#endif
