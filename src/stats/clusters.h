/* Intervals for a mean over observations that are not independent. */
#ifndef KD_STATS_CLUSTERS_H
#define KD_STATS_CLUSTERS_H

#include "stats/tests.h"

enum { KD_MAX_ITEM_SIZE = 3 };

/* Two crossed groupings of the observations, such as who answered and what was asked. Two observations are dependent if
 * they share a block, an item or an element of their items. */
typedef struct kd_clusters {
    size_t block_count;
    const size_t *starts; /* block b is observations starts[b] .. starts[b + 1] - 1 */
    size_t item_count;    /* 0 if there is only the first grouping */
    const uint32_t *item; /* of each observation */

    /* Set by kd_clusters_set_elements(), where an item is a set of elements. Otherwise they are 0. */
    size_t item_size, element_count, pair_count;
    const uint32_t *elements; /* [observations, item_size] */
    const uint32_t *pairs;    /* [observations, 3] if item_size is 3: each pair of the item's elements */

    /* Selects the textbook variance of Cameron, Gelbach and Miller (2011), which assumes many clusters of equal size.
     */
    bool is_unadjusted;
} kd_clusters;

static inline size_t kd_count_observations(const kd_clusters *clusters) {
    return clusters->starts[clusters->block_count];
}

/* Sets the items to the distinct sets among elements: [observations, item_size], whose values are below
 * `element_count`. `elements` must outlive the clusters, whose other new arrays belong to `arena`. */
kd_status kd_clusters_set_elements(kd_clusters *clusters, kd_arena *arena, const uint32_t *elements, size_t item_size,
                                   size_t element_count, kd_error *error);

/* Sets `out` to the clusters of the observations in `indices`, which ascend. Its arrays belong to `arena`. */
kd_status kd_clusters_select(kd_clusters *out, kd_arena *arena, const kd_clusters *clusters, const size_t *indices,
                             size_t index_count, kd_error *error);

/* Estimates the mean of `values`, minus `baseline` unless that is NULL, with a 95% interval that generalises over both
 * groupings. Observation i is element indices[i], or element i if `indices` is NULL.
 *
 * The variance is the sum of the residuals' products over all dependent pairs of observations, corrected for the
 * estimated mean, and has Satterthwaite's degrees of freedom. A grouping under which all observations are dependent is
 * left out, and if both are, the interval is NaN. */
kd_status kd_estimate_clustered_mean(kd_estimate *out, const double *values, const double *baseline,
                                     const size_t *indices, const kd_clusters *clusters, kd_error *error);

/* Returns whether some observations are independent under the second grouping, so that intervals generalise over it. */
kd_status kd_has_independent_items(bool *out, const kd_clusters *clusters, kd_error *error);

#endif
