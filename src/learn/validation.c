#include "learn/validation.h"

#include <math.h>

static constexpr int FIRST_STOPPING_STEP = 1000;
static constexpr int EARLY_STOPPING_PATIENCE = 10;

static constexpr double STOPPING_ACCURACY = 0.6;
static constexpr double MIN_IMPROVEMENT = 0.001;

kd_status kd_validate_learner(kd_validation *out, kd_learner *learner, const kd_pass *pass, const kd_task_set *tasks,
                              uint64_t key, size_t episode_count, kd_batch *batch, float *predictions,
                              kd_error *error) {
    enum { COUNT, SUM, SQUARES, SQUARED_ERRORS, SUM_COUNT };
    double sums[SUM_COUNT] = {};
    kd_team *communicator = pass->context->team;
    kd_shard shard = kd_get_shard(communicator, episode_count);
    *out = (kd_validation){.trial_count = tasks->trial_count};
    for (size_t done_count = 0; done_count < shard.count; done_count += batch->episode_count) {
        kd_batch_list(batch, tasks, key, shard.start + done_count,
                      kd_min(learner->shape.episode_count, shard.count - done_count));
        KD_CHECK(kd_learner_run(learner, batch, pass, error));
        KD_CHECK(kd_learner_download_predictions(predictions, learner, batch, error));
        for (size_t i = 0; i < batch->episode_count * batch->trial_count; i++) {
            const kd_trial *trial = &batch->sequence[i];
            out->accuracy_by_trial[i % batch->trial_count] += (predictions[2 * i] > 0) == (trial->label != 0);
            if (trial->label == 0 && !batch->all_outcomes)
                continue;
            double outcome = trial->outcome, residual = predictions[2 * i + 1] - outcome;
            sums[COUNT]++;
            sums[SUM] += outcome;
            sums[SQUARES] += outcome * outcome;
            sums[SQUARED_ERRORS] += residual * residual;
        }
    }
    KD_CHECK(kd_allreduce_doubles(communicator, sums, SUM_COUNT, error));
    KD_CHECK(kd_allreduce_doubles(communicator, out->accuracy_by_trial, tasks->trial_count, error));
    for (size_t t = 0; t < tasks->trial_count; t++) {
        out->accuracy_by_trial[t] /= (double)episode_count;
        out->accuracy += out->accuracy_by_trial[t] / (double)tasks->trial_count;
    }
    double total_sum_of_squares = sums[SQUARES] - sums[SUM] * sums[SUM] / sums[COUNT];
    out->outcome_r2 =
        total_sum_of_squares > 1e-9 * sums[SQUARES] ? 1 - sums[SQUARED_ERRORS] / total_sum_of_squares : NAN;
    return KD_OK;
}

void kd_stopping_record(kd_stopping *stopping, size_t step, double score, double accuracy) {
    bool is_first = stopping->best_step == 0;
    if (is_first || score > stopping->best_score) {
        stopping->best_step = step;
        stopping->best_score = score;
    }
    if (is_first || score > stopping->reference_score + MIN_IMPROVEMENT) {
        stopping->reference_score = score;
        stopping->stale_check_count = 0;
    } else if (step >= FIRST_STOPPING_STEP && accuracy >= STOPPING_ACCURACY) {
        stopping->stale_check_count++;
    }
}

bool kd_stopping_is_due(const kd_stopping *stopping) {
    return stopping->stale_check_count >= EARLY_STOPPING_PATIENCE;
}
