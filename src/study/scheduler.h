/* Running a study's steps. Rank 0 assigns them, and each rank runs one at a time on a worker thread. */
#ifndef KD_STUDY_SCHEDULER_H
#define KD_STUDY_SCHEDULER_H

#include "study/cache.h"
#include "study/keys.h"

/* Collective. On success, rank 0 has set `record` and `is_cached` in every step. */
kd_status kd_scheduler_run(kd_step *steps, kd_cache *cache, const kd_reader *reader, const kd_context *context);

#endif
