/* The inputs that make up each participant's fMRI data. */
#ifndef KD_DATA_FMRI_SOURCES_H
#define KD_DATA_FMRI_SOURCES_H

#include "core/options.h"

// clang-format off
#define KD_FMRI_OPTIONS \
    KD_REPEATED_OPTION(DATA, "responses", "FILE", "a further participant's; may be repeated"), \
    KD_REPEATED_OPTION(DATA, "trials", "FILE", "the table of trials; once, or once for each participant"), \
    KD_REPEATED_OPTION(DATA, "voxels", "FILE", "the table of voxels, with their ROIs and ceilings; likewise"), \
    KD_REPEATED_OPTION(PATH, "mask", "FILE", "a NIfTI, CIFTI or GIFTI mask; likewise"), \
    KD_REPEATED_OPTION(SELECTOR, "roi", "NAMES", "keep only these ROIs, or add an image as NAME=FILE; may be repeated"), \
    KD_CHOICE_OPTION("trial-axis", "first|last", "the axis of the responses that has the trials, if both could"), \
    KD_OPTION(TEXT, "image-column", "NAME", "the column of images (default: stimulus, image, category...)"), \
    KD_OPTION(TEXT, "fold-by", "COLUMN", "the column of folds (default: session, fold, set or run)"), \
    KD_OPTION(TEXT, "centre-by", "COLUMN", "the column whose offsets are removed, or none (default: session and run)"), \
    KD_NUMBER_OPTION("min-ceiling", "keep the voxels whose noise ceiling is above this, in percent (default 5)")
// clang-format on

typedef enum kd_trial_axis { KD_FIRST_AXIS, KD_LAST_AXIS, KD_ANY_AXIS } kd_trial_axis;

/* The values of KD_FMRI_OPTIONS, and of "folds". */
typedef struct kd_fmri_options {
    kd_input_list responses;             /* one per participant, or THINGS-fMRI's directory */
    kd_input_list trials, voxels, masks; /* one per participant, one for all, or none */
    kd_input_list rois;                  /* only their names are set: lists of ROIs to keep, or NAME=FILE */
    const char *image_column, *fold_column, *centring_column;
    size_t random_fold_count; /* 0 if it was not given */
    double min_ceiling;       /* in percent */
    kd_trial_axis trial_axis;
    bool pools_rois; /* the evaluation has no score for each ROI, so ROI images select voxels as names of ROIs do */
} kd_fmri_options;

/* The responses are `data`, followed by those of the option. The lists belong to `arena`. */
kd_status kd_parse_fmri_options(kd_fmri_options *out, kd_arena *arena, kd_input_list data, kd_option_list options,
                                kd_error *error);

typedef struct kd_fmri_sources {
    const char *participant; /* a unique name */
    size_t index, participant_count;
    kd_input responses;
    const kd_input *trials, *voxels, *mask; /* each may be NULL */
    const kd_input *rival_trials;           /* a second sidecar that could be the table of trials, or NULL */
    bool has_things_layout;
} kd_fmri_sources;

/* Returns whether `responses` is a NIfTI, CIFTI or GIFTI file, or a directory. */
bool kd_holds_brain_images(const kd_input *responses);

/* Lists each participant's inputs, as given or as found in the directory of the responses. The list belongs to `arena`,
 * and has at least one element, whose participant_count is its length. */
kd_status kd_list_fmri_sources(kd_fmri_sources **out, kd_arena *arena, const kd_fmri_options *options, kd_error *error);

/* Lists the tables and external GIFTI data of every participant, for a descriptor's `list_implicit_inputs`. */
kd_status kd_list_fmri_inputs(kd_input_list *out, kd_arena *arena, kd_input_list data, kd_option_list options,
                              kd_error *error);

/* Selects a participant's element of `inputs`, or NULL if it is empty. If its length is neither 1 nor the number of
 * participants, the message continues a sentence that the caller starts with kd_error_prepend(). */
kd_status kd_select_participant_input(const kd_input **out, kd_input_list inputs, const kd_fmri_sources *sources,
                                      kd_error *error);

#endif
