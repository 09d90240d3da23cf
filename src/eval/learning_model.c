#include "eval/learning_model.h"

#include "core/context.h"
#include "stats/bayesian_ridge.h"
#include "stats/linear.h"
#include "stats/logistic.h"
#include "stats/softmax.h"
#include "stats/temperatures.h"

#include <math.h>
#include <omp.h>

/* Participants are fitted in batches, which bounds the memory for their influences and the time between reports. */
static constexpr size_t MAX_BATCH_SIZE = 512;
static constexpr size_t MAX_BATCH_INFLUENCE_COUNT = 1 << 24;

typedef struct learning_model {
    const kd_learning_experiment *experiment;
    const kd_predictions *out;
    size_t representation_index;
    bool follows_paper;
    double *gaps;        /* per scored trial: the rejected option's logit minus the chosen option's */
    double *logit_units; /* per participant: the learner's output that counts as a logit of 1 */
    float **influences;  /* per participant of the batch: a packed triangle, as in kd_predict_online_logistic() */
} learning_model;

static size_t get_block_size(const kd_clusters *clusters, size_t block) {
    return clusters->starts[block + 1] - clusters->starts[block];
}

/* Centres rows: [row_count, width], which changes only the rounding because the learners have a free intercept. With
 * `normalises`, it scales them to a mean squared length of 1. mean: [width] is scratch. */
static void standardise_rows(double *rows, size_t row_count, size_t width, double *mean, bool normalises) {
    kd_centre_rows(mean, rows, nullptr, row_count, width);
    double deviation = sqrt(kd_compute_dot(rows, rows, row_count * width) / (double)row_count);
    if (!normalises || deviation <= 1e-12 * sqrt(kd_compute_dot(mean, mean, width)))
        return;
    for (size_t i = 0; i < row_count * width; i++)
        rows[i] /= deviation;
}

static kd_status predict_categories(double *logits, float *influences, const double *points, const double *labels,
                                    size_t count, size_t width, bool follows_paper, kd_error *error) {
    double *gram = kd_alloc(count * count, sizeof *gram);
    KD_CHECK(KD_ALLOCATED(gram, error));
    kd_compute_gram(gram, points, false, count, width);
    kd_status status = kd_predict_online_logistic(logits, influences, gram, labels, count,
                                                  follows_paper ? KD_BY_ACCURACY : KD_BY_LOG_LOSS, error);
    free(gram);
    for (size_t trial = 0; trial < count; trial++)
        logits[trial] = copysign(fmin(fabs(logits[trial]), kd_clip_nll(INFINITY)), logits[trial]);
    return status;
}

/* Sets a participant's gaps, accuracies, logit unit and influences. */
static kd_status run_learner(const learning_model *model, size_t participant, kd_error *error) {
    const kd_learning_experiment *experiment = model->experiment;
    const kd_learning_trials *trials = &experiment->trials;
    size_t start = experiment->received.starts[participant],
           trial_count = get_block_size(&experiment->received, participant);
    size_t image_count = trial_count * experiment->task,
           width = trials->stimuli.features[model->representation_index]->width;
    double *logits = kd_alloc(trial_count + image_count + (image_count + 1) * width, sizeof *logits);
    KD_CHECK(KD_ALLOCATED(logits, error));
    double *outcomes = logits + trial_count, *points = outcomes + image_count, *scratch = points + image_count * width;
    float *influences = model->influences[participant];
    memcpy(outcomes, trials->outcomes + start * experiment->task, image_count * sizeof *outcomes);
    kd_stimuli_gather(points, &trials->stimuli, model->representation_index, trials->images + start * experiment->task,
                      image_count);
    standardise_rows(points, image_count, width, scratch, !model->follows_paper);
    bool has_rewards = experiment->task == KD_REWARD_LEARNING;
    if (has_rewards && !model->follows_paper)
        standardise_rows(outcomes, image_count, 1, scratch, true);
    kd_status status =
        has_rewards
            ? kd_predict_online_bayesian_ridge(logits, influences, points, outcomes, trial_count, width, error)
            : predict_categories(logits, influences, points, outcomes, trial_count, width, model->follows_paper, error);

    /* Each participant's category learner has its own penalty, which scales its logits. */
    double unit = sqrt(kd_compute_dot(logits, logits, trial_count) / (double)trial_count);
    unit = model->logit_units[participant] = has_rewards || model->follows_paper || unit < 1e-9 ? 1 : unit;
    size_t scored = experiment->design.clusters.starts[participant];
    for (size_t trial = 0; trial < trial_count; trial++) {
        uint8_t choice = trials->choices[start + trial];
        if (choice == KD_NO_CHOICE)
            continue;
        double gap = choice ? -logits[trial] : logits[trial];
        model->gaps[scored] = gap / unit;
        model->out->correct[scored++] = fabs(gap) < 1e-9 ? 0.5 : gap < 0;
    }
    free(logits);
    return status;
}

/* Sets the contributions of a participant's trials to their influence on the scores of the later trials. They
 * are centred, since the participant's own scores already vary with the whole sequence. */
static void sum_influences(const learning_model *model, size_t participant) {
    constexpr double RELATIVE_BANDWIDTH = 0.25; /* of the logistic function that smooths the accuracy */
    const kd_learning_experiment *experiment = model->experiment;
    const kd_predictions *out = model->out;
    size_t start = experiment->received.starts[participant],
           trial_count = get_block_size(&experiment->received, participant);
    size_t scored = experiment->design.clusters.starts[participant];
    size_t scored_count = get_block_size(&experiment->design.clusters, participant);
    double *nll = out->contributions.nll + start, *correct = out->contributions.correct + start;
    double bandwidth =
        RELATIVE_BANDWIDTH *
        sqrt(kd_compute_dot(model->gaps + scored, model->gaps + scored, scored_count) / (double)scored_count);
    for (size_t trial = 0; trial < trial_count; trial++) {
        uint8_t choice = experiment->trials.choices[start + trial];
        nll[trial] = correct[trial] = 0;
        if (choice == KD_NO_CHOICE)
            continue;
        double gap_slope = (choice ? -1 : 1) / model->logit_units[participant];
        double nll_slope = -expm1(-out->nll[scored]) / out->temperature[participant] * gap_slope;
        double correct_slope =
            bandwidth > 1e-9 ? -gap_slope / (4 * bandwidth * pow(cosh(model->gaps[scored] / (2 * bandwidth)), 2)) : 0;
        const float *influences = model->influences[participant] + trial * (trial - 1) / 2;
        for (size_t earlier = 0; earlier < trial; earlier++) {
            nll[earlier] += nll_slope * influences[earlier];
            correct[earlier] += correct_slope * influences[earlier];
        }
        scored++;
    }
    double mean;
    kd_centre_rows(&mean, nll, nullptr, trial_count, 1);
    kd_centre_rows(&mean, correct, nullptr, trial_count, 1);
}

/* Adds each trial's own score to its influence, on a scale that gives the sums the mean of `scores`. */
static void add_own_scores(double *contributions, const double *scores, const kd_learning_experiment *experiment) {
    size_t trial_count = kd_count_observations(&experiment->received);
    size_t scored_count = kd_count_observations(&experiment->design.clusters);
    double mean_score = kd_compute_mean(scores, scored_count);
    for (size_t trial = 0; trial < trial_count; trial++) {
        double deviation = experiment->trials.choices[trial] == KD_NO_CHOICE ? 0 : *scores++ - mean_score;
        contributions[trial] =
            mean_score + (deviation + contributions[trial]) * (double)trial_count / (double)scored_count;
    }
}

/* The temperatures are pooled over all participants before `end`, so the last batch's fit is the final one. */
static kd_status predict_batch(const learning_model *model, size_t start, size_t end, kd_progress progress,
                               kd_error *error) {
    _Atomic bool is_cancelled = false;
    const kd_clusters *scored = &model->experiment->design.clusters;
    const kd_predictions *out = model->out;
    kd_status status = KD_OK;
#pragma omp parallel for schedule(dynamic)
    for (size_t participant = start; participant < end; participant++) {
        if (omp_get_thread_num() == 0 && kd_report_progress(model->experiment->context, progress, nullptr) != KD_OK)
            is_cancelled = true;
        if (is_cancelled)
            continue;
        kd_error thread_error;
        kd_status thread_status = run_learner(model, participant, &thread_error);
        size_t first = scored->starts[participant];
        if (model->follows_paper)
            out->temperature[participant] =
                kd_softmax_fit(out->nll + first, model->gaps + first, get_block_size(scored, participant), 1, 1);
#pragma omp critical(kd_learning)
        if (thread_status) {
            status = thread_status;
            kd_error_copy(error, &thread_error);
        }
    }
    if (is_cancelled)
        return KD_FAIL(error, KD_CANCELLED, "interrupted while %s", progress.stage);
    if (status != KD_OK)
        kd_error_prepend(error, "%s: ", model->experiment->trials.stimuli.features[model->representation_index]->name);
    if (status != KD_OK || model->follows_paper)
        return status;
    kd_choice_data data = {end, scored->starts, 1, model->gaps, KD_TEMPERATURE_FOLD_COUNT, nullptr};
    KD_CHECK(kd_fit_pooled_temperatures(out->nll, out->temperature, &data, error));
    for (size_t participant = start; participant < end; participant++)
        sum_influences(model, participant);
    return KD_OK;
}

kd_status kd_predict_learning_choices(const kd_predictions *out, size_t representation_index, void *state,
                                      kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    const kd_learning_experiment *experiment = state;
    const kd_eval *eval = experiment->trials.stimuli.eval;
    size_t participant_count = experiment->received.block_count;
    learning_model model = {.experiment = experiment,
                            .out = out,
                            .representation_index = representation_index,
                            .follows_paper = eval->protocol == KD_PROTOCOL_PAPER,
                            .gaps = KD_NEW(&arena, double, kd_count_observations(&experiment->design.clusters)),
                            .logit_units = KD_NEW(&arena, double, participant_count),
                            .influences = KD_NEW(&arena, float *, participant_count)};
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    kd_progress progress = {"scoring", "representations", representation_index, eval->count};
    for (size_t start = 0, end = 0; start < participant_count; start = end) {
        [[gnu::cleanup(kd_arena_free)]] kd_arena batch_arena = {};
        KD_CHECK(kd_report_progress(experiment->context, progress, error));
        size_t max_end = kd_min(start + MAX_BATCH_SIZE, participant_count);
        for (size_t influence_count = 0; end < max_end && influence_count < MAX_BATCH_INFLUENCE_COUNT; end++) {
            size_t trial_count = get_block_size(&experiment->received, end), size = trial_count * (trial_count - 1) / 2;
            model.influences[end] = model.follows_paper ? nullptr : KD_NEW(&batch_arena, float, size);
            influence_count += size;
        }
        KD_CHECK(KD_ARENA_STATUS(&batch_arena, error));
        KD_CHECK(predict_batch(&model, start, end, progress, error));
    }
    if (model.follows_paper)
        return KD_OK;
    add_own_scores(out->contributions.nll, out->nll, experiment);
    add_own_scores(out->contributions.correct, out->correct, experiment);
    for (size_t participant = 0; participant < participant_count; participant++)
        out->temperature[participant] *= model.logit_units[participant];
    return KD_OK;
}
