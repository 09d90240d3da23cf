/* One participant's encoding models: how well each representation predicts each voxel on held-out images. */
#ifndef KD_EVAL_ENCODING_H
#define KD_EVAL_ENCODING_H

#include "data/fmri_data.h"
#include "stats/memberships.h"

/* The trials as rows of a regression, sorted by fold. A row is an image with all its trials, or under the paper's
 * protocol one trial. The arrays belong to the arena of `data`. */
typedef struct kd_encoding {
    kd_fmri_data *data;
    size_t row_count, fold_count, moved_image_count;
    size_t *fold_starts; /* of each fold's rows, and their end */
    size_t *row_starts;  /* of each row's trials, and their end */
    uint32_t *images;    /* of each row */
} kd_encoding;

/* Defines the folds, and sorts the trials of `data` by row. `random_fold_count` is used if the data has no folds; 0
 * selects 10. */
kd_status kd_encoding_new(kd_encoding *encoding, kd_fmri_data *data, size_t random_fold_count, uint64_t seed,
                          kd_error *error);

/* Counts of the fits, and of those that selected the lowest or the highest penalty. */
typedef struct kd_penalty_search {
    size_t fit_count, lowest_count, highest_count;
    bool took_shortcut;
} kd_penalty_search;

/* The fit of one representation. */
typedef struct kd_encoding_fit {
    const kd_encoding *encoding;
    size_t representation_index;
    const kd_brain_options *options;
    kd_penalty_search *search; /* is added to */
    const kd_context *context;
    kd_progress progress;
} kd_encoding_fit;

/* The paper's score. r2 receives [folds, voxels], relative to each test fold's mean; NaN where a voxel is constant in
 * the fold. */
kd_status kd_compute_fold_r2(double *r2, const kd_encoding_fit *fit, kd_error *error);

/* The default score, over the trials of all folds and within blocks. The responses must be standardised.
 *
 * r2:          receives [voxels].
 * influences:  receives [groups, rows]: how much each row raises the sum of a group's R2, as test and as training data.
 *              A group's influences sum to 0.
 * memberships: of the voxels. */
kd_status kd_compute_pooled_r2(double *r2, double *influences, const kd_memberships *memberships,
                               const kd_encoding_fit *fit, kd_error *error);

#endif
