/* Counter-based random numbers. Every draw is a function of a key and a position, so none depends on threads, on
 * what was drawn before, or on where a run was resumed. */
#ifndef KD_CORE_RANDOM_H
#define KD_CORE_RANDOM_H

#include "core/host_device.h"

#include <stddef.h>
#include <stdint.h>

/* What a seed is used for. The values enter the keys, so new purposes go last. */
typedef enum kd_purpose {
    KD_FOR_SAE_WEIGHTS,
    KD_FOR_SAE_ORDER,
    KD_FOR_HOLD_OUT,
    KD_FOR_WEIGHTS,
    KD_FOR_ROTATION,
    KD_FOR_EPISODES,
    KD_FOR_VALIDATION,
    KD_FOR_DROPOUT,
    KD_FOR_FOLDS,
    KD_FOR_SIMULATION,
    KD_FOR_RESAMPLES,
    KD_FOR_CONTROLS
} kd_purpose;

/* The finaliser of SplitMix64. */
KD_HOST_DEVICE static inline uint64_t kd_mix_bits(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31);
}

/* Derives an independent key for each `part` of `key`, such as a seed's purposes, a run's steps or a step's episodes.
 */
KD_HOST_DEVICE static inline uint64_t kd_derive_key(uint64_t key, uint64_t part) {
    return kd_mix_bits(kd_mix_bits(key) + (part + 1) * 0x9e3779b97f4a7c15U);
}

typedef struct kd_random {
    uint64_t key, draw_count;
} kd_random;

static inline uint64_t kd_random_bits(kd_random *random) {
    return kd_derive_key(random->key, random->draw_count++);
}

/* Uniform in (0, 1). */
static inline double kd_random_uniform(kd_random *random) {
    return ((double)(kd_random_bits(random) >> 12) + 0.5) * 0x1p-52;
}

/* Uniform in 0 .. count - 1. */
static inline size_t kd_random_below(kd_random *random, size_t count) {
    return (size_t)(kd_random_bits(random) % count);
}

double kd_random_normal(kd_random *random);

/* Returns element `position` of the random permutation of 0 .. count - 1 that `key` selects, in expected constant time.
 */
uint32_t kd_permute_index(uint64_t key, size_t position, size_t count);

#endif
