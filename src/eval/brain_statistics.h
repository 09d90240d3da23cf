/* From encoding scores by participant and ROI to intervals and tests. */
#ifndef KD_EVAL_BRAIN_STATISTICS_H
#define KD_EVAL_BRAIN_STATISTICS_H

#include "eval/brain_scores.h"

typedef struct kd_brain_scores {
    kd_ids *rois;   /* of all participants. The first is empty, and stands for all the voxels */
    kd_ids *images; /* the keys of all participants' images */
    kd_participant_scores *participants;
    size_t participant_count;
} kd_brain_scores;

/* Adds the scores with their intervals, and the comparisons with their tests, to the result. */
kd_status kd_add_brain_statistics(kd_result *result, const kd_brain_scores *scores, const kd_eval *eval, uint64_t seed,
                                  kd_error *error);

#endif
