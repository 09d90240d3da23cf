/* Collective operations over ranks. A NULL communicator is a single process, for which they need no communication.
 *
 * Each collective begins with kd_synchronize_status(). A rank that fails elsewhere returns up to the
 * kd_synchronize_status() at the end of its job. That call pairs with the other ranks' next collective, which then
 * fails too. */
#ifndef KD_CORE_COMMUNICATOR_H
#define KD_CORE_COMMUNICATOR_H

#include "core/error.h"

#include <kindred/team.h>

static inline size_t kd_get_rank(const kd_team *communicator) {
    return communicator ? communicator->rank : 0;
}

static inline size_t kd_get_rank_count(const kd_team *communicator) {
    return communicator ? communicator->size : 1;
}

static inline bool kd_is_root_rank(const kd_team *communicator) {
    return kd_get_rank(communicator) == 0;
}

/* This rank's contiguous range of `item_count` items. No shard is larger than rank 0's. */
typedef struct kd_shard {
    size_t start, count;
} kd_shard;

kd_shard kd_get_shard(const kd_team *communicator, size_t item_count);

/* Collective. Returns KD_OK if `status` is KD_OK on every rank; otherwise the status of the lowest failing rank, with
 * its message in `error`. Any other failure takes precedence over KD_CANCELLED. */
kd_status kd_synchronize_status(kd_team *communicator, kd_status status, kd_error *error);

kd_status kd_allreduce_doubles(kd_team *communicator, double *values, size_t count, kd_error *error);
kd_status kd_allreduce_floats(kd_team *communicator, float *values, size_t count, kd_error *error);

/* Copies rank 0's `bytes` to every rank. */
kd_status kd_broadcast_bytes(kd_team *communicator, void *bytes, size_t size, kd_error *error);

/* Sets `*stride` to the maximum `size` over the ranks. On rank 0, `*gathered` receives each rank's bytes, zero-padded
 * to that stride, and the caller frees it. It is NULL on the other ranks, and if the stride is 0. */
kd_status kd_gather_bytes(char **gathered, size_t *stride, kd_team *communicator, const void *local_bytes, size_t size,
                          kd_error *error);

/* Fails on every rank if any rank's `hash` is not rank 0's, with the message that `plural_noun` differ. */
kd_status kd_check_ranks_match(kd_team *communicator, uint64_t hash, const char *plural_noun, kd_error *error);

#endif
