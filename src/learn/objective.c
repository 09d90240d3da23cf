#include "learn/objective.h"

#include "compute/collectives.h"

#include <math.h>
#include <omp.h>

/* Returns the label and outcome losses, summed over the trials of `batch`. */
static kd_loss sum_losses(const float *predictions, const kd_batch *batch) {
    size_t trial_count = batch->episode_count * batch->trial_count;
    double label = 0, outcome = 0, product = 1;
    for (size_t t = 0; t < trial_count; t++) {
        const kd_trial *trial = &batch->sequence[t];
        float negative_margin = predictions[2 * t] * (1 - 2 * trial->label),
              residual = predictions[2 * t + 1] - trial->outcome;
        outcome += (batch->all_outcomes ? 1 : (double)trial->label) * residual * residual;
        /* log(1 + exp(negative_margin)), with one logarithm for a product of many factors in (1, 2] */
        label += (negative_margin + fabsf(negative_margin)) / 2;
        product *= 1 + (double)expf(-fabsf(negative_margin));
        if (t % 512 == 511 || t + 1 == trial_count) {
            label += log(product);
            product = 1;
        }
    }
    return (kd_loss){.label = label, .outcome = outcome};
}

kd_objective kd_objective_begin(kd_pass *pass, kd_device *device, const kd_layout *layout, size_t label_count,
                                size_t outcome_count, bool has_outcome_loss) {
    kd_objective objective = {device,           layout->log_variances, {},
                              has_outcome_loss, (double)label_count,   (double)kd_max(outcome_count, 1)};
    if (has_outcome_loss)
        KD_RUN(device, download, objective.log_variances, kd_view_block(pass->weights, objective.log_variance_block));
    pass->label_weight = (float)(exp(-(double)objective.log_variances[0]) / objective.label_count);
    pass->outcome_weight =
        has_outcome_loss ? (float)(exp(-(double)objective.log_variances[1]) / objective.outcome_count) : 0;
    return objective;
}

kd_status kd_objective_end(kd_loss *out, const kd_objective *objective, const kd_pass *pass, double label_sum,
                           double outcome_sum, kd_error *error) {
    kd_team *communicator = pass->context->team;
    double sums[] = {label_sum, outcome_sum}, start_time = omp_get_wtime();
    KD_CHECK(kd_allreduce_doubles(communicator, sums, 2, error));
    KD_CHECK(kd_allreduce_matrix(objective->device, pass->gradients, communicator, error));
    *out = (kd_loss){sums[0] / objective->label_count, sums[1] / objective->outcome_count,
                     sums[0] / objective->label_count, communicator ? omp_get_wtime() - start_time : 0};
    if (objective->has_outcome_loss) {
        double label = exp(-(double)objective->log_variances[0]) * out->label,
               outcome = exp(-(double)objective->log_variances[1]) * out->outcome / 2;
        const float d_log_variances[2] = {(float)(0.5 - label), (float)(0.5 - outcome)};
        out->total = label + outcome + ((double)objective->log_variances[0] + objective->log_variances[1]) / 2;
        KD_RUN(objective->device, upload, kd_view_block(pass->gradients, objective->log_variance_block),
               d_log_variances);
    }
    return kd_device_get_status(objective->device, error);
}

kd_status kd_episodes_begin(kd_objective *out, kd_learner *learner, const kd_batch *batch, kd_pass *pass,
                            bool has_outcome_loss, kd_error *error) {
    size_t trial_count = batch->episode_count * batch->trial_count;
    double counts[] = {(double)trial_count, (double)(batch->all_outcomes ? trial_count : batch->positive_count)};
    KD_CHECK(kd_allreduce_doubles(pass->context->team, counts, 2, error));
    *out = kd_objective_begin(pass, learner->device, &learner->layout, (size_t)counts[0], (size_t)counts[1],
                              has_outcome_loss);
    return kd_learner_run(learner, batch, pass, error);
}

kd_status kd_episodes_end(kd_loss *out, float *predictions, const kd_objective *objective, const kd_learner *learner,
                          const kd_batch *batch, const kd_pass *pass, kd_error *error) {
    KD_CHECK(kd_learner_download_predictions(predictions, learner, batch, error));
    kd_loss sums = sum_losses(predictions, batch);
    return kd_objective_end(out, objective, pass, sums.label, sums.outcome, error);
}
