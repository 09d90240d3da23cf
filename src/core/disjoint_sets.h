/* Disjoint sets of the indices 0 .. count - 1. `parents` has an element for each, which starts as its own index. */
#ifndef KD_CORE_DISJOINT_SETS_H
#define KD_CORE_DISJOINT_SETS_H

#include <stdint.h>

/* Returns the lowest index in the set of `index`. */
static inline uint32_t kd_find_set(uint32_t *parents, uint32_t index) {
    for (; parents[index] != index; index = parents[index])
        parents[index] = parents[parents[index]];
    return index;
}

/* Merges the sets of `first` and `second`. Returns false if they were one set already. */
static inline bool kd_merge_sets(uint32_t *parents, uint32_t first, uint32_t second) {
    first = kd_find_set(parents, first);
    second = kd_find_set(parents, second);
    parents[first > second ? first : second] = first > second ? second : first;
    return first != second;
}

#endif
