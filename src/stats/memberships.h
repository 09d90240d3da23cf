/* Overlapping groups of members, such as regions of voxels, and sums over each group. */
#ifndef KD_STATS_MEMBERSHIPS_H
#define KD_STATS_MEMBERSHIPS_H

#include <stddef.h>
#include <stdint.h>

typedef struct kd_memberships {
    size_t group_count;
    const size_t *starts; /* member m is in groups[starts[m]] .. groups[starts[m + 1] - 1] */
    const uint32_t *groups;
} kd_memberships;

/* Adds values: [value_count] to the row of sums: [group_count, stride] of each group that `member` is in. */
static inline void kd_add_to_groups(double *sums, size_t stride, const kd_memberships *memberships, size_t member,
                                    const double *values, size_t value_count) {
    for (size_t i = memberships->starts[member]; i < memberships->starts[member + 1]; i++) {
        double *row = sums + memberships->groups[i] * stride;
#pragma omp simd
        for (size_t j = 0; j < value_count; j++)
            row[j] += values[j];
    }
}

#endif
