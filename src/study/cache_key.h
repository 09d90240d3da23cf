/* The cache key of a step: a hash of its job, its settings and the contents of its inputs. */
#ifndef KD_STUDY_CACHE_KEY_H
#define KD_STUDY_CACHE_KEY_H

#include "study/hash_index.h"
#include "study/step.h"

/* Requires that the step's dependencies have finished.
 *
 * stamps: an object that receives a value for each input, which differs after any change to that input. */
kd_status kd_compute_cache_key(kd_hash *key, json_t *stamps, kd_hash_index *index, const kd_step *step,
                               kd_error *error);

#endif
