/* From each trial's NLL to scores, intervals and comparisons. Every evaluation of choices ends here. */
#ifndef KD_EVAL_CHOICE_FIT_H
#define KD_EVAL_CHOICE_FIT_H

#include "eval/evaluation.h"
#include "stats/clusters.h"

static constexpr size_t KD_TEMPERATURE_FOLD_COUNT = 5;

/* McFadden's R2 and accuracy, for a descriptor's `metrics`. */
extern const kd_metric *const kd_choice_metrics[];

typedef struct kd_trial_scores {
    double *nll, *correct;
} kd_trial_scores;

/* What one representation predicted. */
typedef struct kd_predictions {
    double *nll, *correct; /* per trial; `correct` is 0, 1, or a tie's share */
    double *temperature;   /* per participant */

    /* Per observation of kd_design.learning_clusters, if those exist: values with the same means as `nll` and
     * `correct`, whose deviations include a trial's influence as training data. */
    kd_trial_scores contributions;
} kd_predictions;

/* The trials that every representation is scored on. */
typedef struct kd_design {
    kd_clusters clusters;                 /* participants, and stimuli if the intervals are to allow for them */
    const kd_clusters *learning_clusters; /* optional: of all trials that a learner receives, scored or not */
    const char *const *participant_ids;
    size_t option_count; /* in each trial; 0 where only NLLs are known */

    const kd_ids *groups;          /* to report by, or NULL */
    const uint32_t *group_indices; /* of each trial */
} kd_design;

typedef kd_status kd_predict_function(const kd_predictions *out, size_t representation_index, void *state,
                                      kd_error *error);

/* Scores and compares all the result's representations. `state` is passed to `predict`. */
kd_status kd_score_choices(kd_result *result, const kd_design *design, kd_predict_function *predict, void *state,
                           const kd_eval *eval, const kd_context *context, kd_error *error);

/* Adds the note that says how the temperatures were fitted. */
void kd_describe_temperatures(kd_result *result, kd_protocol protocol, size_t fold_count, bool has_position_biases);

/* Converts a mean NLL to McFadden's R2. */
kd_estimate kd_convert_nll_to_r2(kd_estimate nll, size_t option_count);

#endif
