/* Intervals for the mean of statistics that are not themselves means, from their linear approximations. */
#ifndef KD_STATS_INFLUENCES_H
#define KD_STATS_INFLUENCES_H

#include "core/result.h"

/* One block's statistic, such as a participant's score, and how much each of its distinct items raises it. */
typedef struct kd_linearised {
    double value;
    size_t item_count;
    const uint32_t *items;            /* [item_count], numbered across the blocks */
    const float *influences;          /* [item_count], with a sum of 0 */
    const float *baseline_influences; /* are subtracted from them, unless NULL */
} kd_linearised;

/* Estimates the unweighted mean of blocks: [block_count > 0], with an interval that allows for other items and, if
 * there are several blocks, for other blocks. */
kd_status kd_estimate_linearised_mean(kd_estimate *out, const kd_linearised *blocks, size_t block_count,
                                      kd_error *error);

#endif
