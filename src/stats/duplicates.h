/* Finding near-duplicate rows in time that is nearly linear in their number. */
#ifndef KD_STATS_DUPLICATES_H
#define KD_STATS_DUPLICATES_H

#include "stats/row_set.h"

typedef struct kd_duplicate_search {
    /* Two rows are linked if their squared distance is at most this fraction of that of an average pair. */
    double threshold;

    /* [set.count]. Receives, for each position in the set, the first position that links connect it to. */
    uint32_t *representatives;
} kd_duplicate_search;

/* Runs searches: [search_count], whose thresholds ascend, in one pass. It compares only rows with similar hashes, so it
 * may miss a pair whose distance is near a threshold. The result does not depend on the number of threads. */
kd_status kd_find_duplicates(const kd_duplicate_search *searches, size_t search_count, kd_row_set set, kd_error *error);

#endif
