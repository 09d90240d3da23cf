/* One participant's fMRI data. */
#ifndef KD_DATA_FMRI_DATA_H
#define KD_DATA_FMRI_DATA_H

#include "core/result.h"
#include "data/fmri_sources.h"
#include "data/stimuli.h"
#include "formats/brain_image.h"

/* Voxels, by their index among the stored ones. */
typedef struct kd_voxel_list {
    uint32_t *voxels;
    size_t voxel_count;
} kd_voxel_list;

typedef struct kd_roi {
    const char *name;
    kd_voxel_list hemispheres[2]; /* the second is empty unless the ROI came as a left and a right part */
} kd_roi;

/* A categorical column of the table of trials. */
typedef struct kd_trial_labels {
    const char *column;
    uint32_t *codes; /* of each trial; NULL if there is no such column */
    size_t count;
} kd_trial_labels;

typedef struct kd_fmri_data {
    kd_arena arena;
    const kd_fmri_sources *sources;

    kd_stimuli stimuli;
    size_t trial_count, fold_count;
    uint32_t *trial_images; /* KD_NONE where a trial is left out */
    uint32_t *trial_folds;
    const char *fold_column; /* NULL if the table gives no folds */

    /* Runs are nested in sessions. In a table that has only runs, those are the sessions. */
    kd_trial_labels sessions, runs;

    /* The sets of trials that share an offset. Loading makes one block, which fmri_sessions.h divides. */
    size_t block_count;
    uint32_t *trial_blocks;
    double *block_sizes;    /* in trials that are not left out */
    const char *centred_by; /* the columns that define the blocks, or NULL */

    size_t stored_voxel_count, voxel_count; /* in the responses as given, and kept */
    uint32_t *stored_indices;               /* of each kept voxel, ascending */
    uint32_t *kept_indices;                 /* of each stored voxel, or KD_NONE */
    double *ceilings;                       /* of each stored voxel, as a fraction; or NULL */
    const char *ceiling_source;             /* for a note */
    bool has_estimated_ceilings;
    kd_roi *rois;
    size_t roi_count;
    float *responses; /* [voxel_count, trial_count] */

    kd_brain_image space;   /* the responses' image, else the mask or an ROI image; its path is NULL without any */
    const kd_nifti *grid;   /* of `space`, if that is a volume; or NULL */
    uint32_t *grid_indices; /* each stored voxel's location in `space`, or NULL */
} kd_fmri_data;

static inline bool kd_follows_paper(const kd_fmri_data *data) {
    return data->stimuli.eval->protocol == KD_PROTOCOL_PAPER;
}

static inline float *kd_get_voxel_responses(const kd_fmri_data *data, size_t voxel) {
    return data->responses + voxel * data->trial_count;
}

static inline void kd_count_constant_voxels(kd_result *result, size_t voxel_count) {
    kd_result_count_exclusion(result, "constant_voxels", voxel_count,
                              "voxels that are constant, overall or in a part of the trials");
}

static inline void kd_count_blank_trials(kd_result *result, size_t trial_count) {
    kd_result_count_exclusion(result, "blank_trials", trial_count, "trials without an image or without any response");
}

/* Loads one participant, and counts the exclusions in `result`. Free the data whether or not this succeeds. */
kd_status kd_fmri_data_load(kd_fmri_data *data, const kd_fmri_sources *sources, const kd_fmri_options *options,
                            const kd_eval *eval, kd_result *result, const kd_context *context, kd_error *error);
void kd_fmri_data_free(kd_fmri_data *data);

/* Keeps only the trials in trials: [trial_count], in that order. */
kd_status kd_fmri_select_trials(kd_fmri_data *data, const uint32_t *trials, size_t trial_count, kd_error *error);

/* Renumbers the voxels whose kept_indices are not KD_NONE, and moves their responses together. */
void kd_fmri_compact_voxels(kd_fmri_data *data);

/* Excludes the voxels whose ceiling is at most `min_percent`. Fails if no voxel is left. */
kd_status kd_fmri_drop_low_ceilings(kd_fmri_data *data, double min_percent, kd_result *result, kd_error *error);

#endif
