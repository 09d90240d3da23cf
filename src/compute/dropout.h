/* The dropout masks of attention. Every backend uses these functions, so a seed gives the same masks on all. */
#ifndef KD_COMPUTE_DROPOUT_H
#define KD_COMPUTE_DROPOUT_H

#include "compute/ops.h"
#include "core/random.h"

KD_HOST_DEVICE static inline uint32_t kd_derive_dropout_key(const kd_attention *attention, size_t episode,
                                                            size_t head) {
    return (uint32_t)kd_derive_key(kd_derive_key(attention->key, attention->first_episode + episode), head);
}

/* A weight is dropped if its 31 random bits are below this. */
KD_HOST_DEVICE static inline int32_t kd_get_dropout_threshold(const kd_attention *attention) {
    return (int32_t)(attention->dropout * 0x1p31F);
}

/* Hashes x = head key + (key position << 16) + query position to those bits. x is a uint32_t or a vector of them. */
#define KD_DROPOUT_HASH(x) ((x) ^= (x) >> 16, (x) *= 0x7feb352dU, (x) ^= (x) >> 15, (x) *= 0x846ca68bU, (x) >>= 1)

/* Returns the factor of one attention weight: 0 if it is dropped, and 1 / (1 - dropout) otherwise. */
KD_HOST_DEVICE static inline float kd_get_dropout_factor(const kd_attention *attention, uint32_t head_key, size_t query,
                                                         size_t key) {
    uint32_t bits = head_key + (uint32_t)(key << 16) + (uint32_t)query;
    KD_DROPOUT_HASH(bits);
    return (int32_t)bits < kd_get_dropout_threshold(attention) ? 0 : 1 / (1 - attention->dropout);
}

#endif
