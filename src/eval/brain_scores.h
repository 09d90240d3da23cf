/* One participant's encoding scores by ROI. */
#ifndef KD_EVAL_BRAIN_SCORES_H
#define KD_EVAL_BRAIN_SCORES_H

#include "eval/encoding.h"

/* The first ROI stands for all voxels, and the others are those of the participant's data. */
typedef struct kd_participant_scores {
    const char *name;
    size_t roi_count;
    uint32_t *rois; /* each one's index among the ROIs of all participants */

    /* [roi_count, representations, fold_count]; NaN for an ROI without a score. The default protocol pools the folds
     * into one. */
    double *scores;
    size_t fold_count;

    /* Only in the default protocol. */
    size_t image_count;
    uint32_t *images;  /* each one's index among the images of all participants */
    float *influences; /* [roi_count, representations, image_count]: how much each image raises a score */
} kd_participant_scores;

/* The kept voxels in groups: all of them, and then each ROI's hemispheres that have any. */
typedef struct kd_voxel_groups {
    kd_memberships memberships;
    size_t *roi_starts;         /* of each ROI's groups, and their end */
    double *ceiling_influences; /* [groups, images] if the ceilings are estimated in the default protocol, or NULL */
} kd_voxel_groups;

/* The arrays belong to the arena of `data`. */
kd_status kd_group_voxels(kd_voxel_groups *out, kd_fmri_data *data, kd_error *error);

/* Fits one representation, and sets its part of the scores and influences in `participant`.
 *
 * r2: receives [voxels]; NaN for a voxel that the paper's protocol cannot score. */
kd_status kd_score_rois(const kd_participant_scores *participant, double *r2, const kd_voxel_groups *groups,
                        const kd_encoding_fit *fit, kd_error *error);

#endif
