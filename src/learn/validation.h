/* Validation on fixed episodes of held-out images, and early stopping. */
#ifndef KD_LEARN_VALIDATION_H
#define KD_LEARN_VALIDATION_H

#include "learn/learner.h"

typedef struct kd_validation {
    double accuracy;
    double outcome_r2;  /* over the trials whose outcomes count; NaN if those are all one value */
    size_t trial_count; /* 0 without episodes */
    double accuracy_by_trial[KD_MAX_TRIALS];
} kd_validation;

/* Collective. Runs the forward `pass` over `episode_count` episodes, sharded across ranks. `batch` and `predictions`
 * are scratch memory. */
kd_status kd_validate_learner(kd_validation *out, kd_learner *learner, const kd_pass *pass, const kd_task_set *tasks,
                              uint64_t key, size_t episode_count, kd_batch *batch, float *predictions, kd_error *error);

/* The paper's early stopping: from step 1,000, once accuracy is at least 0.6, ten consecutive validations without an
 * improvement above 0.001 stop the run. The initial state is all zeros. */
typedef struct kd_stopping {
    size_t best_step; /* 0 for none */
    double best_score;
    double reference_score;   /* the score at the last improvement */
    size_t stale_check_count; /* qualifying validations since then */
} kd_stopping;

/* Records a check after `step`, which becomes best_step if its score is the best. */
void kd_stopping_record(kd_stopping *stopping, size_t step, double score, double accuracy);
bool kd_stopping_is_due(const kd_stopping *stopping);

#endif
