/* The cache of step results. Each step's directory is named by its cache key, and holds its outputs and its record. */
#ifndef KD_STUDY_CACHE_H
#define KD_STUDY_CACHE_H

#include "study/hash_index.h"
#include "study/step.h"

typedef struct kd_cache {
    kd_arena *arena;
    kd_hash_index index;
} kd_cache;

/* Sets step->directory, and step->record if the result is cached. Sets neither while a dependency is unfinished. An
 * entry that has changed since it was stored is removed, with a warning. */
kd_status kd_cache_look_up(kd_cache *cache, kd_step *step, kd_error *error);

/* Marks `step` as finished and saves `record`, which the step owns even on failure. Fails, and removes the step's
 * directory, if an input has changed since the look-up. */
kd_status kd_cache_store(kd_cache *cache, kd_step *step, json_t *record, kd_error *error);

/* Fails if the outputs of the finished `step` have changed. */
kd_status kd_cache_verify(kd_cache *cache, const kd_step *step, kd_error *error);

#endif
