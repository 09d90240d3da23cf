#include "learn/loop.h"

#include "compute/collectives.h"
#include "core/context.h"
#include "learn/optimiser.h"

#include <math.h>
#include <omp.h>

#define STAGE "learner"

/* Chance level is 0.69 a trial. A label loss above this limit counts as divergence, although it is finite. */
static constexpr double DIVERGED_LABEL_LOSS = 30.0;

typedef struct loop_state {
    const kd_loop *loop;
    kd_optimiser optimiser;
    kd_matrix averaged_weights, best_weights;

    kd_stopping stopping;
    kd_train_cost cost;
    double loss_sum;         /* since the last check */
    json_t *history;         /* one entry for each validation */
    json_t *best_validation; /* the validation results of best_weights */
} loop_state;

static kd_pass make_pass(const loop_state *state, kd_matrix weights) {
    size_t batch = state->loop->options->batch;
    return (kd_pass){.weights = weights,
                     .context = state->loop->context,
                     .progress = {state->loop->trainable->stage, state->loop->trainable->unit,
                                  state->optimiser.step_count * batch, state->loop->options->steps * batch}};
}

static kd_status run_step(loop_state *state, kd_error *error) {
    const kd_loop *loop = state->loop;
    uint64_t seed = loop->context->seed, step = state->optimiser.step_count;
    double start_time = omp_get_wtime(), flop = loop->device->flop;
    kd_pass pass = make_pass(state, state->optimiser.y);
    pass.gradients = state->optimiser.gradients;
    pass.dropout = (float)loop->options->dropout;
    pass.dropout_key = kd_derive_key(kd_derive_key(seed, KD_FOR_DROPOUT), step);

    kd_loss loss;
    KD_CHECK(loop->trainable->run_step(&loss, loop->trainable, pass, step, error));
    kd_matrix d_embedding = kd_view_block(pass.gradients, loop->trainable->layout->embedding);
    if (loop->options->start == KD_START_WARM) /* the bias would drift back to the training images' mean */
        KD_RUN(loop->device, zero_matrix, kd_slice_columns(d_embedding, d_embedding.column_count - 1, 1));
    if (!isfinite(loss.total) || loss.label > DIVERGED_LABEL_LOSS || !kd_optimiser_step(&state->optimiser))
        return KD_FAIL(
            error, KD_ERROR_NUMERIC,
            "%s: training diverged at step %zu, with a loss of %g. Lower --rate from %g, or look for extreme "
            "values in the features and tasks.",
            loop->corpus->features->name, (size_t)step + 1, loss.total, loop->options->rate);
    state->loss_sum += loss.total;
    state->cost.seconds += omp_get_wtime() - start_time;
    state->cost.exchange_seconds += loss.exchange_seconds;
    state->cost.flop += loop->device->flop - flop;
    return kd_device_get_status(loop->device, error);
}

/* Returns the step of the latest validation, or SIZE_MAX before the first. */
static size_t get_last_validated_step(const loop_state *state) {
    json_t *entry = json_array_get(state->history, json_array_size(state->history) - 1);
    return entry ? (size_t)json_integer_value(json_object_get(entry, "step")) : SIZE_MAX;
}

static json_t *describe_validation(const kd_validation *validation, size_t step) {
    json_t *by_trial = json_array();
    for (size_t t = 0; t < validation->trial_count; t++)
        by_trial = kd_json_append(by_trial, kd_json_from_number(validation->accuracy_by_trial[t]));
    return json_pack("{s:I, s:o, s:o, s:o}", "kept_step", (json_int_t)step, "validation_accuracy",
                     kd_json_from_number(validation->accuracy), "validation_outcome_r2",
                     kd_json_from_number(validation->outcome_r2), "validation_accuracy_by_trial", by_trial);
}

/* Validates the averaged weights and copies them to best_weights. With early stopping, copies them only if their
 * score is the best so far. */
static kd_status run_validation(loop_state *state, kd_error *error) {
    const kd_loop *loop = state->loop;
    size_t step = state->optimiser.step_count;
    kd_validation validation = {.accuracy = NAN, .outcome_r2 = NAN};
    kd_pass pass = make_pass(state, state->averaged_weights);
    kd_optimiser_average(&state->optimiser, state->averaged_weights);
    KD_CHECK(loop->trainable->validate(&validation, loop->trainable, &pass,
                                       kd_derive_key(loop->context->seed, KD_FOR_VALIDATION), error));
    if (!loop->options->outcome_loss)
        validation.outcome_r2 = NAN;

    double loss = step ? state->loss_sum / (double)(step - get_last_validated_step(state)) : NAN;
    state->loss_sum = 0;
    state->history = kd_json_append(state->history, json_pack("{s:I, s:o, s:o, s:o}", "step", (json_int_t)step, "loss",
                                                              kd_json_from_number(loss), "accuracy",
                                                              kd_json_from_number(validation.accuracy), "outcome_r2",
                                                              kd_json_from_number(validation.outcome_r2)));
    bool selects_best = loop->options->early_stopping && !isnan(validation.accuracy) && step > 0;
    if (selects_best) {
        double score =
            isnan(validation.outcome_r2) ? validation.accuracy : (validation.accuracy + validation.outcome_r2) / 2;
        kd_stopping_record(&state->stopping, step, score, validation.accuracy);
    }
    if (!selects_best || state->stopping.best_step == step) {
        KD_RUN(loop->device, copy_matrix, state->best_weights, state->averaged_weights);
        json_decref(state->best_validation);
        state->best_validation = describe_validation(&validation, step);
    }
    return KD_ALLOCATED(state->history && state->best_validation, error);
}

/* Saves the optimiser's state, best_weights and the loop's counters. */

static kd_status save_checkpoint(const loop_state *state, kd_error *error) {
    const kd_matrix matrices[] = {state->optimiser.y, state->optimiser.z, state->optimiser.v, state->best_weights};
    json_t *metadata =
        json_pack("{s:I, s:I, s:f, s:f, s:I, s:f, s:f, s:f, s:o, s:O}", "step", (json_int_t)state->optimiser.step_count,
                  "best_step", (json_int_t)state->stopping.best_step, "best_score", state->stopping.best_score,
                  "reference", state->stopping.reference_score, "stale", (json_int_t)state->stopping.stale_check_count,
                  "loss_sum", state->loss_sum, "seconds", state->cost.seconds, "flop", state->cost.flop, "history",
                  json_copy(state->history), "verdict", state->best_validation);
    return kd_checkpoint_save(state->loop->checkpoint,
                              (kd_stage){STAGE, state->loop->device, matrices, KD_LENGTH(matrices)}, metadata, error);
}

static kd_status restore_checkpoint(loop_state *state, json_t *metadata, kd_error *error) {
    const kd_matrix matrices[] = {state->optimiser.y, state->optimiser.z, state->optimiser.v, state->best_weights};
    json_int_t step, best_step, stale_check_count;
    json_t *history, *best_validation;
    if (json_unpack(metadata, "{s:I, s:I, s:F, s:F, s:I, s:F, s:F, s:F, s:o, s:o}", "step", &step, "best_step",
                    &best_step, "best_score", &state->stopping.best_score, "reference",
                    &state->stopping.reference_score, "stale", &stale_check_count, "loss_sum", &state->loss_sum,
                    "seconds", &state->cost.seconds, "flop", &state->cost.flop, "history", &history, "verdict",
                    &best_validation) != 0 ||
        step < 0 || !json_is_object(best_validation) || json_array_extend(state->history, history) != 0)
        return kd_checkpoint_fail_corrupt(state->loop->checkpoint, error);
    if ((size_t)step > state->loop->options->steps && kd_is_root_rank(state->loop->context->team))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the checkpoint is at step %zu, past the %zu steps of this run",
                       state->loop->checkpoint->options.path, (size_t)step, state->loop->options->steps);
    state->optimiser.step_count = (size_t)step;
    state->stopping.best_step = (size_t)best_step;
    state->stopping.stale_check_count = (size_t)stale_check_count;
    state->best_validation = json_incref(best_validation);
    return !kd_is_root_rank(state->loop->context->team)
               ? KD_OK
               : kd_checkpoint_restore(state->loop->checkpoint,
                                       (kd_stage){STAGE, state->loop->device, matrices, KD_LENGTH(matrices)}, error);
}

/* Gives every rank the state of rank 0: its checkpoint, or its initial weights, which another CPU could round
 * differently. */
static kd_status synchronize_initial_state(loop_state *state, kd_error *error) {
    kd_team *communicator = state->loop->context->team;
    json_t *metadata = json_incref(kd_checkpoint_get_metadata(state->loop->checkpoint, STAGE));
    kd_status status = kd_broadcast_json(&metadata, communicator, error);
    status = status || !metadata ? status : restore_checkpoint(state, metadata, error);
    json_decref(metadata);
    const kd_matrix matrices[] = {state->optimiser.y, state->optimiser.z, state->optimiser.v, state->best_weights};
    for (size_t i = 0; !status && i < KD_LENGTH(matrices); i++)
        status = kd_broadcast_matrix(state->loop->device, matrices[i], communicator, error);
    return status;
}

/* A step or a validation changes the state only when it completes, so either can be cancelled and repeated. */
static kd_status run_steps(loop_state *state, kd_error *error) {
    const kd_train_options *options = state->loop->options;
    for (;;) {
        size_t step = state->optimiser.step_count;
        if ((step % options->check_every == 0 || step == options->steps) && get_last_validated_step(state) != step)
            KD_CHECK(run_validation(state, error));
        if (step == options->steps || kd_stopping_is_due(&state->stopping))
            return KD_OK;
        if (kd_checkpoint_is_due(state->loop->checkpoint))
            KD_CHECK(save_checkpoint(state, error));
        KD_CHECK(run_step(state, error));
    }
}

kd_status kd_loop_run(kd_tensors *model, kd_train_cost *cost, float *weights, const kd_loop *loop, kd_error *error) {
    kd_status status;
    const kd_train_options *options = loop->options;
    size_t size = loop->trainable->layout->size;
    loop_state state = {.loop = loop,
                        .averaged_weights = kd_device_allocate_matrix(loop->device, 1, size, KD_F32),
                        .best_weights = kd_device_allocate_matrix(loop->device, 1, size, KD_F32),
                        .history = json_array()};
    KD_TRY(KD_ALLOCATED(state.history, error));
    KD_TRY(kd_optimiser_new(&state.optimiser, loop->device, weights, size, options->rate, options->warmup, error));
    state.optimiser.decay = options->decay;
    state.optimiser.undecayed_count = loop->trainable->layout->log_variances.offset; /* the embedding precedes them */
    KD_TRY(synchronize_initial_state(&state, error));

    kd_status loop_status = run_steps(&state, error);
    if (loop_status == KD_CANCELLED && state.best_validation)
        KD_TRY(save_checkpoint(&state, error));
    KD_TRY(loop_status);

    KD_RUN(loop->device, download, weights, state.best_weights);
    KD_TRY(kd_device_get_status(loop->device, error));
    KD_TRY(kd_tensors_annotate(
        model,
        json_pack("{s:I, s:I, s:O}", "steps", (json_int_t)state.optimiser.step_count, loop->trainable->count_key,
                  (json_int_t)state.optimiser.step_count * (json_int_t)options->batch, "history", state.history),
        error));
    KD_TRY(kd_tensors_annotate(model, json_incref(state.best_validation), error));
    *cost = state.cost;
    cost->gradient_bytes = size * sizeof(float);
done:
    json_decref(state.history);
    json_decref(state.best_validation);
    return status;
}
