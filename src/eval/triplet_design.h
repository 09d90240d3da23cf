/* What evaluations of choices among three images share: selecting and ordering the trials, and scoring them. */
#ifndef KD_EVAL_TRIPLET_DESIGN_H
#define KD_EVAL_TRIPLET_DESIGN_H

#include "data/triplets.h"
#include "eval/choice_fit.h"
#include "eval/cosines.h"

#define KD_FOLDS_OPTION KD_COUNT_OPTION("folds", "folds for the temperatures; 1 fits them in sample (default 5)")

/* Similarities that differ by no more than this are tied: rounding can separate equal ones, as of duplicate images. */
static constexpr double KD_SIMILARITY_TIE = 1e-12;

typedef struct kd_triplet_design {
    kd_arena arena;
    kd_triplets triplets;
    kd_design design;
    size_t fold_count;
    kd_protocol protocol;
    bool fits_position_biases;
    kd_clusters distinct_triplets; /* the trials, with an item for each combination of anchor and options */

    /* Per scored trial. Each participant's trials are in random order, so that folds can follow their index. */
    uint32_t (*images)[3];     /* the anchor, if any; then the chosen image, and the next options in cyclic order */
    uint8_t *chosen_positions; /* among the options on the screen */
} kd_triplet_design;

/* A descriptor's `check`, for KD_FOLDS_OPTION. */
kd_status kd_check_folds_option(kd_option_list options, kd_error *error);

/* Sets each trial's `correct`, and gaps: [trials, options - 1] to each rejected option's logit minus the chosen one's.
 */
typedef void kd_gap_function(double *gaps, double *correct, const kd_triplet_design *design, const kd_cosines *cosines);

/* A descriptor's `run`, for trials in `layout` whose logits `compute_gaps` defines. */
kd_status kd_run_triplet_evaluation(kd_result *result, const kd_triplet_layout *layout, kd_gap_function *compute_gaps,
                                    const kd_eval_arguments *arguments, const kd_context *context, kd_error *error);

#endif
