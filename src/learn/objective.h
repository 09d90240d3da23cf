/* The loss of a batch, and its gradients. */
#ifndef KD_LEARN_OBJECTIVE_H
#define KD_LEARN_OBJECTIVE_H

#include "learn/learner.h"

typedef struct kd_loss {
    double label;   /* the mean cross-entropy */
    double outcome; /* the mean squared error, over the trials whose outcomes count */
    double total;
    double exchange_seconds; /* spent in the all-reduce of the losses and gradients */
} kd_loss;

/* With has_outcome_loss, total = exp(-a) label + exp(-b) outcome / 2 + (a + b) / 2, where a and b are the learned
 * log variances. Without it, total = label. */
typedef struct kd_objective {
    kd_device *device;
    kd_block log_variance_block; /* the position of a and b among the parameters */
    float log_variances[2];
    bool has_outcome_loss;
    double label_count, outcome_count; /* the denominators of the two means */
} kd_objective;

/* Sets pass->label_weight and pass->outcome_weight for a batch with these counts, summed over all ranks. */
kd_objective kd_objective_begin(kd_pass *pass, kd_device *device, const kd_layout *layout, size_t label_count,
                                size_t outcome_count, bool has_outcome_loss);

/* Collective. Computes the loss from this rank's sums after the pass. Sums pass->gradients over all ranks, and fills
 * in the gradients of a and b. */
kd_status kd_objective_end(kd_loss *out, const kd_objective *objective, const kd_pass *pass, double label_sum,
                           double outcome_sum, kd_error *error);

/* The same pair for a meta-learner: kd_episodes_begin() also starts its pass, and kd_episodes_end() waits for it. */
kd_status kd_episodes_begin(kd_objective *out, kd_learner *learner, const kd_batch *batch, kd_pass *pass,
                            bool has_outcome_loss, kd_error *error);
kd_status kd_episodes_end(kd_loss *out, float *predictions, const kd_objective *objective, const kd_learner *learner,
                          const kd_batch *batch, const kd_pass *pass, kd_error *error);

#endif
