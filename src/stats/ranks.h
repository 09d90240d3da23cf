/* Ranks, for Spearman's correlation. */
#ifndef KD_STATS_RANKS_H
#define KD_STATS_RANKS_H

#include "core/memory.h"

/* Replaces the finite values: [value_count], where value_count > 0, by their ranks minus the mean rank. Ties get their
 * average rank. Returns false when out of memory. */
bool kd_compute_centred_ranks(double *values, size_t value_count);

#endif
