/* Numbering distinct values by their hashes. */
#ifndef KD_CORE_NUMBERING_H
#define KD_CORE_NUMBERING_H

#include "core/memory.h"

#include <stdint.h>

/* Sets numbers: [count] to the index of each of hashes: [count] among the distinct ones, in order of appearance. It
 * overwrites `hashes`. With 64 bits, a collision is unlikely even among a billion values. */
kd_status kd_number_hashes(uint32_t *numbers, size_t *distinct_count, uint64_t *hashes, size_t count, kd_error *error);

#endif
