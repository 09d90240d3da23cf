#include "compute/conformance_cases.h"

#include <assert.h>
#include <math.h>
#include <string.h>

static constexpr int GUARD_LENGTH = 32;

typedef kd_case_state case_state;

#define RUN(state, op, ...) KD_RUN((state)->device, op, __VA_ARGS__)

#define NEW(state, type, count) ((type *)require_allocation((state), KD_NEW(&(state)->arena, type, (count))))

static void *require_allocation(case_state *state, void *block) {
    if (!block)
        longjmp(state->on_failure, 1);
    return block;
}

static kd_matrix allocate_matrix(case_state *state, size_t row_count, size_t column_count, kd_type type) {
    kd_matrix result = kd_device_allocate_matrix(state->device, row_count, column_count, type);
    require_allocation(state, result.data);
    return result;
}

static float *draw_floats(case_state *state, size_t value_count, double deviation) {
    float *values = NEW(state, float, value_count);
    for (size_t i = 0; i < value_count; i++)
        values[i] = (float)(deviation * kd_random_normal(&state->random));
    return values;
}

static size_t draw_integer(case_state *state, size_t low, size_t high) {
    return low + kd_random_below(&state->random, high - low + 1);
}

static void upload_floats(case_state *state, kd_matrix to, const float *values) {
    kd_matrix staged = allocate_matrix(state, to.row_count, to.column_count, KD_F32);
    RUN(state, upload, staged, values);
    RUN(state, copy_matrix, to, staged);
}

float *kd_case_download(case_state *state, kd_matrix from) {
    kd_matrix staged = allocate_matrix(state, from.row_count, from.column_count, KD_F32);
    float *values = NEW(state, float, kd_multiply_saturating(from.row_count, from.column_count));
    RUN(state, copy_matrix, staged, from);
    RUN(state, download, values, staged);
    return values;
}

/* Creates a guarded matrix of random values that are exact in bf16. Outputs start random too, which distinguishes
 * "=" from "+=". */
static kd_matrix create_matrix(case_state *state, size_t row_count, size_t column_count, kd_type type) {
    kd_matrix storage = allocate_matrix(state, 1, row_count * column_count + GUARD_LENGTH, type);
    float *values = draw_floats(state, storage.column_count, 1);
    for (size_t i = 0; i < storage.column_count; i++)
        values[i] = roundf(values[i] * 32) / 32;
    upload_floats(state, storage, values);
    assert(state->matrix_count + 2 <= KD_LENGTH(state->matrices));
    state->matrices[state->matrix_count++] = kd_slice_columns(storage, row_count * column_count, GUARD_LENGTH);
    return state->matrices[state->matrix_count++] = kd_view_matrix(storage, 0, row_count, column_count);
}

static kd_matrix create_f32_matrix(case_state *state, size_t row_count, size_t column_count) {
    return create_matrix(state, row_count, column_count, KD_F32);
}

static kd_matrix create_compute_matrix(case_state *state, size_t row_count, size_t column_count) {
    return create_matrix(state, row_count, column_count, state->device->compute_dtype);
}

static kd_affine create_affine(case_state *state, size_t row_count, size_t column_count, size_t bias_count) {
    kd_matrix weight = create_f32_matrix(state, row_count, column_count);
    return (kd_affine){weight, create_f32_matrix(state, 1, bias_count)};
}

static kd_matrix upload_words(case_state *state, const void *values, size_t row_count, size_t column_count) {
    kd_matrix result = allocate_matrix(state, row_count, column_count, KD_WORD);
    RUN(state, upload, result, values);
    return result;
}

static kd_matrix create_trials(case_state *state, size_t trial_count, size_t slot_count) {
    kd_trial *sequence = NEW(state, kd_trial, trial_count);
    for (size_t t = 0; t < trial_count; t++) {
        const float *values = draw_floats(state, 3, 1);
        sequence[t] =
            (kd_trial){(uint32_t)draw_integer(state, 1, slot_count - 1), values[0], (float)(values[1] > 0), values[2]};
    }
    return upload_words(state, sequence, trial_count, KD_TRIAL_WORDS);
}

static void run_data_movement(case_state *state) {
    size_t row_count = draw_integer(state, 1, 40), column_count = draw_integer(state, 1, 70);
    uint32_t *row_indices = NEW(state, uint32_t, row_count);
    for (size_t i = 0; i < row_count; i++)
        row_indices[i] = (uint32_t)draw_integer(state, 0, 8);
    kd_matrix from = create_compute_matrix(state, 9, column_count), offset = create_f32_matrix(state, 1, column_count),
              indices = upload_words(state, row_indices, row_count, 1);
    RUN(state, gather_rows, create_compute_matrix(state, row_count, column_count), from, indices, (kd_matrix){});
    RUN(state, gather_rows, create_f32_matrix(state, row_count, column_count), from, indices, offset);
    RUN(state, zero_matrix,
        kd_slice_columns(create_compute_matrix(state, row_count, column_count + 2), 1, column_count));
}

static void run_products(case_state *state) {
    size_t row_count = draw_integer(state, 1, 150), input_count = draw_integer(state, 1, 90),
           output_count = draw_integer(state, 1, 90);
    kd_weights weights = {
        .output_count = output_count, .input_count = input_count, .type = state->device->compute_dtype};
    kd_matrix x = create_compute_matrix(state, row_count, input_count),
              d = create_compute_matrix(state, row_count, output_count);
    RUN(state, pack_weights, &weights,
        kd_slice_columns(create_f32_matrix(state, output_count, input_count + 1), 1, input_count), false);
    RUN(state, apply_linear, create_compute_matrix(state, row_count, output_count), x, &weights, false);
    RUN(state, pack_weights, &weights, create_f32_matrix(state, input_count, output_count), true);
    RUN(state, apply_linear, create_f32_matrix(state, row_count, output_count), x, &weights, true);
    RUN(state, add_outer_product, create_f32_matrix(state, output_count, input_count), d, x);
}

/* Each shape is [rows, inputs, outputs]. They end before, at and after the edges of tiles, blocks and panels. */
static void run_fixed_order_products(case_state *state) {
    const size_t shapes[][3] = {{1, 1, 1},
                                {5, 257, 15},
                                {48, 16, 32},
                                {49, 601, 33},
                                {draw_integer(state, 6, 110), draw_integer(state, 1, 40), draw_integer(state, 1, 70)}};
    for (size_t i = 0; i < KD_LENGTH(shapes); i++) {
        size_t row_count = shapes[i][0], input_count = shapes[i][1], output_count = shapes[i][2];
        kd_weights weights = {
            .output_count = output_count, .input_count = input_count, .has_fixed_summation_order = true};
        bool transposed = draw_integer(state, 0, 1);
        kd_matrix values =
            transposed ? create_f32_matrix(state, input_count, output_count)
                       : kd_slice_columns(create_f32_matrix(state, output_count, input_count + 1), 1, input_count);
        kd_matrix x = create_f32_matrix(state, row_count, input_count),
                  out = create_f32_matrix(state, row_count, output_count);
        RUN(state, pack_weights, &weights, values, transposed);
        RUN(state, apply_linear, out, x, &weights, false);
        RUN(state, apply_linear, out, x, &weights, true);
    }
}

static void run_norm_folding(case_state *state) {
    size_t row_count = draw_integer(state, 1, 50), width = draw_integer(state, 2, 70);
    kd_affine layer = create_affine(state, row_count, width, row_count), norm = create_affine(state, 1, width, width),
              folded = create_affine(state, row_count, width, row_count);
    kd_affine d_layer = create_affine(state, row_count, width, row_count),
              d_norm = create_affine(state, 1, width, width);
    RUN(state, fold_norm_backward, d_layer, d_norm, folded, layer, norm);
    RUN(state, fold_norm, folded, layer, norm);
}

static kd_slots create_slots(case_state *state, size_t slot_count, size_t width, kd_type type) {
    kd_matrix embedded = create_matrix(state, slot_count, width, type);
    return (kd_slots){embedded, create_matrix(state, slot_count, 3 * width, type)};
}

static void run_token_expansion(case_state *state) {
    size_t trial_count = draw_integer(state, 1, 60), image_count = draw_integer(state, 2, 20),
           width = draw_integer(state, 4, 70);
    kd_slots table = create_slots(state, image_count, width, state->device->compute_dtype),
             d_table = create_slots(state, image_count, width, KD_F32);
    kd_matrix sequence = create_trials(state, trial_count, image_count), bias = create_f32_matrix(state, 1, 3 * width),
              d_bias = create_f32_matrix(state, 1, 3 * width);
    kd_matrix embedded = create_f32_matrix(state, trial_count, width), scale = create_f32_matrix(state, trial_count, 1),
              qkv = create_compute_matrix(state, trial_count, 3 * width);
    kd_matrix d_embedded = create_compute_matrix(state, trial_count, width),
              d_qkv = create_compute_matrix(state, trial_count, 3 * width);
    kd_tokens tokens = {embedded, scale, qkv};
    RUN(state, expand_tokens, tokens, table, sequence, bias);
    RUN(state, expand_tokens_backward, d_table, d_bias, d_embedded, d_qkv, tokens, sequence, bias);
}

static void run_attention(case_state *state) {
    size_t episode_count = draw_integer(state, 1, 3), head_count = draw_integer(state, 1, 3),
           head_width = 2 * draw_integer(state, 1, 33);
    size_t trial_count = draw_integer(state, 0, 3) ? draw_integer(state, 1, 50) : 120,
           row_count = episode_count * trial_count, width = head_count * head_width;
    kd_attention settings = {.trial_count = trial_count,
                             .head_count = head_count,
                             .key = kd_random_bits(&state->random),
                             .first_episode = 5};
    settings.dropout = draw_integer(state, 0, 2) ? 0.3F : 0;
    settings.cosines = create_f32_matrix(state, trial_count, head_width);
    settings.sines = create_f32_matrix(state, trial_count, head_width);
    float *sines = kd_case_download(state, settings.sines);
    for (size_t i = 0; i < trial_count * head_width; i += 2)
        sines[i] = -sines[i + 1];
    upload_floats(state, settings.sines, sines);
    kd_matrix qkv = create_compute_matrix(state, row_count, 3 * width),
              d_out = create_compute_matrix(state, row_count, width);
    RUN(state, compute_attention, create_compute_matrix(state, row_count, width), qkv, &settings);
    settings.saved_weights =
        allocate_matrix(state, episode_count * head_count, kd_count_saved_weights(trial_count), KD_F32);
    RUN(state, compute_attention, create_compute_matrix(state, row_count, width), qkv, &settings);
    RUN(state, compute_attention_backward, create_compute_matrix(state, row_count, 3 * width), d_out, qkv, &settings);
}

static void run_readout(case_state *state) {
    size_t trial_count = draw_integer(state, 1, 60), width = draw_integer(state, 4, 70);
    kd_matrix embedded = create_f32_matrix(state, trial_count, width),
              update = create_f32_matrix(state, trial_count, width), bias = create_f32_matrix(state, 1, width);
    kd_affine heads = create_affine(state, 2, width, 2);
    kd_readout_loss loss = {
        .trials = create_trials(state, trial_count, 2), .label_weight = 0.7F, .outcome_weight = 0.2F};
    loss.all_outcomes = draw_integer(state, 0, 1);
    loss.d_stream = create_compute_matrix(state, trial_count, width);
    loss.d_bias = create_f32_matrix(state, 1, width);
    loss.d_heads = create_affine(state, 2, width, 2);
    RUN(state, compute_readout, create_f32_matrix(state, trial_count, 2), embedded, update, bias, heads, nullptr);
    RUN(state, compute_readout, create_f32_matrix(state, trial_count, 2), embedded, update, bias, heads, &loss);
}

static kd_matrix create_nonnegative_matrix(case_state *state, size_t row_count, size_t column_count) {
    kd_matrix result = create_f32_matrix(state, row_count, column_count);
    float *values = kd_case_download(state, result);
    for (size_t i = 0; i < row_count * column_count; i++)
        values[i] = fabsf(values[i]);
    upload_floats(state, result, values);
    return result;
}

static void run_optimisers(case_state *state) {
    size_t row_count = draw_integer(state, 1, 9), column_count = draw_integer(state, 1, 1200),
           size = row_count * column_count;
    kd_matrix y = create_f32_matrix(state, 1, size), z = create_f32_matrix(state, 1, size),
              v = create_nonnegative_matrix(state, 1, size), g = create_f32_matrix(state, 1, size);
    double sum = -1;
    RUN(state, sum_squares, &sum, g);
    upload_floats(state, create_f32_matrix(state, 1, 1), &(float){(float)sum});
    RUN(state, step_schedule_free, y, z, v, g, (kd_schedule_free){0.5F, 0.9F, 2, 0.3F, -0.2F, 0.4F, 0.25F});
    RUN(state, interpolate_vectors, create_f32_matrix(state, 1, size), y, z, -0.1F);
    kd_matrix values = create_f32_matrix(state, row_count, column_count),
              mean = create_f32_matrix(state, row_count, column_count);
    RUN(state, step_adam, values, mean, kd_view_matrix(v, 0, row_count, column_count),
        kd_view_matrix(g, 0, row_count, column_count), (kd_adam){0.8F, 0.9F, 2, 0.1F, draw_integer(state, 0, 1) == 1});
}

/* The scores contain many ties. The order of a code's entries is unspecified, so it is compared as a dense matrix. */
static void run_sae(case_state *state) {
    size_t row_count = draw_integer(state, 1, 30), latent_count = draw_integer(state, 1, 300),
           width = draw_integer(state, 2, 150);
    size_t active_count = draw_integer(state, 1, kd_min(latent_count, 40));
    kd_code code = {allocate_matrix(state, row_count, active_count, KD_WORD),
                    allocate_matrix(state, row_count, active_count, KD_F32)};
    kd_matrix parts[8];
    for (size_t i = 0; i < 8; i++)
        parts[i] = create_f32_matrix(state, i % 4 < 2 ? latent_count : 1, i % 4 == 2 ? latent_count : width);
    RUN(state, select_top_k, code, create_f32_matrix(state, row_count, latent_count), parts[2]);

    uint32_t *chosen = NEW(state, uint32_t, row_count *active_count);
    float *dense = NEW(state, float, kd_multiply_saturating(row_count, latent_count)),
          *values = kd_case_download(state, code.values);
    RUN(state, download, chosen, code.latents);
    for (size_t i = 0; i < row_count * active_count; i++)
        dense[i / active_count * latent_count + chosen[i]] += values[i];
    upload_floats(state, create_f32_matrix(state, row_count, latent_count), dense);

    kd_matrix residual = create_f32_matrix(state, row_count, width),
              centred = create_f32_matrix(state, row_count, width);
    RUN(state, compute_sae_backward, (kd_sae_parts){parts[4], parts[5], parts[6], parts[7]}, residual, code, centred,
        (kd_sae_parts){parts[0], parts[1], parts[2], parts[3]});
}

static void run_encoder_layers(case_state *state) {
    size_t row_count = draw_integer(state, 1, 20), width = draw_integer(state, 2, 70),
           gate_count = draw_integer(state, 1, 2);
    kd_matrix stream = create_f32_matrix(state, row_count, width), bias = create_f32_matrix(state, 1, width);
    kd_affine norm = create_affine(state, 1, width, width);
    RUN(state, apply_layer_norm, create_compute_matrix(state, row_count, width), stream, bias, norm, 0.01F);
    RUN(state, apply_layer_norm, stream, stream, bias, norm, 1e-6F);
    kd_matrix x = create_compute_matrix(state, row_count, gate_count * width),
              x_bias = create_f32_matrix(state, 1, gate_count * width);
    upload_floats(state, x_bias, draw_floats(state, gate_count * width, 4));
    for (kd_activation kind = KD_GELU; kind <= KD_IDENTITY; kind++)
        RUN(state, apply_activation, create_compute_matrix(state, row_count, width), x, x_bias, kind);
}

static void run_image_attention(case_state *state) {
    size_t image_count = draw_integer(state, 1, 3), head_count = draw_integer(state, 1, 3),
           half_width = draw_integer(state, 1, 37), token_count = draw_integer(state, 1, 70);
    kd_image_attention settings = {.token_count = token_count, .head_count = head_count};
    kd_matrix qkv = create_compute_matrix(state, image_count * token_count, 6 * head_count * half_width),
              bias = create_f32_matrix(state, 1, qkv.column_count);
    RUN(state, compute_image_attention, create_compute_matrix(state, qkv.row_count, qkv.column_count / 3), qkv, bias,
        &settings);
    settings.cosines = create_f32_matrix(state, token_count, half_width);
    settings.sines = create_f32_matrix(state, token_count, half_width);
    RUN(state, compute_image_attention, create_compute_matrix(state, qkv.row_count, qkv.column_count / 3), qkv, bias,
        &settings);
}

/* Each row of x spans 255 steps of 1/32, so that its quantisation to bytes is exact. */
static void run_int8_products(case_state *state) {
    if (!state->device->ops.apply_linear_int8)
        return;
    size_t row_count = draw_integer(state, 1, 50), input_count = draw_integer(state, 2, 150),
           output_count = draw_integer(state, 1, 90);
    float *values = NEW(state, float, kd_multiply_saturating(row_count, input_count)),
          *int8_values = NEW(state, float, kd_multiply_saturating(output_count, input_count));
    float *scale_values = draw_floats(state, 2 * output_count, 0.01);
    memset(scale_values + output_count, 0, output_count * sizeof *scale_values);
    for (size_t i = 0; i < row_count * input_count; i++)
        values[i] = ((float)(i % input_count < 2 ? 255 * (i % input_count) : draw_integer(state, 0, 255)) - 100) / 32;
    for (size_t i = 0; i < output_count * input_count; i++)
        scale_values[output_count + i / input_count] += int8_values[i] =
            (float)draw_integer(state, 0, 2 * (size_t)KD_INT8_STEPS) - KD_INT8_STEPS;
    kd_matrix x = create_compute_matrix(state, row_count, input_count),
              scales = create_f32_matrix(state, 2, output_count);
    kd_weights weights = {.output_count = output_count, .input_count = input_count, .type = KD_INT8};
    upload_floats(state, x, values);
    upload_floats(state, scales, scale_values);
    RUN(state, pack_host_weights, &weights, int8_values);
    RUN(state, apply_linear_int8, create_compute_matrix(state, row_count, output_count), x, &weights, scales, false);
    RUN(state, apply_linear_int8, create_f32_matrix(state, row_count, output_count), x, &weights, scales, true);
}

static void run_norms_and_activations(case_state *state) {
    size_t row_count = draw_integer(state, 1, 30), width = draw_integer(state, 3, 70);
    kd_matrix values = create_compute_matrix(state, row_count, width), scale = create_f32_matrix(state, row_count, 1),
              stream = create_f32_matrix(state, row_count, width);
    kd_matrix residual_input = create_f32_matrix(state, row_count, width),
              update = create_f32_matrix(state, row_count, width), bias = create_f32_matrix(state, 1, width);
    kd_matrix d = create_compute_matrix(state, row_count, width), d_bias = create_f32_matrix(state, 1, width);
    RUN(state, apply_activation_backward, d, d_bias, values, bias, draw_integer(state, 0, 2) ? KD_GELU : KD_IDENTITY);
    RUN(state, normalise_residual_backward, create_compute_matrix(state, row_count, width), d_bias, update,
        (kd_normed){values, scale});
    RUN(state, normalise_residual, (kd_normed){values, scale}, stream, residual_input, update, bias);
}

static void run_lstm_step(case_state *state) {
    size_t row_count = draw_integer(state, 1, 12), width = draw_integer(state, 4, 50),
           image_count = draw_integer(state, 2, 9);
    kd_lstm_step step = {.trials = create_trials(state, row_count, image_count),
                         .gates = create_compute_matrix(state, row_count, 4 * width)};
    step.cell = create_f32_matrix(state, row_count, width);
    step.previous_cell = create_f32_matrix(state, row_count, width);
    kd_matrix hidden = create_compute_matrix(state, row_count, width),
              output = create_f32_matrix(state, row_count, width),
              table = create_compute_matrix(state, image_count, 4 * width);
    kd_matrix biases = create_f32_matrix(state, 2, 4 * width),
              d_table = create_f32_matrix(state, image_count, 4 * width),
              d_bias = create_f32_matrix(state, 1, 4 * width);
    kd_matrix d_cell = create_f32_matrix(state, row_count, width);
    RUN(state, step_lstm_backward, &step, d_table, d_bias, d_cell, output, hidden);
    step.gates = create_compute_matrix(state, row_count, 4 * width);
    RUN(state, step_lstm, &step, hidden, output, table, biases);
}

static void run_multitask_readout(case_state *state) {
    size_t row_count = draw_integer(state, 1, 20),
           task_count = draw_integer(state, 0, 3) ? draw_integer(state, 3, 90) : 1700,
           width = draw_integer(state, 2, 50);
    uint32_t *chosen = NEW(state, uint32_t, 3 * row_count);
    float *values = draw_floats(state, 3 * row_count, 1);
    for (size_t i = 0; i < 3 * row_count; i++) {
        chosen[i] = values[i] > 0 ? kd_permute_index(i / 3, i % 3, task_count) : 0;
        values[i] = fmaxf(values[i], 0);
    }
    kd_multitask readout = {
        .logits = create_compute_matrix(state, row_count, task_count), .label_weight = 0.7F, .outcome_weight = 0.2F};
    readout.label_bias = create_f32_matrix(state, 1, task_count);
    readout.normed = create_compute_matrix(state, row_count, width);
    readout.outcome = create_affine(state, task_count, width, task_count);
    readout.targets = (kd_code){upload_words(state, chosen, row_count, 3), create_f32_matrix(state, row_count, 3)};
    upload_floats(state, readout.targets.values, values);
    readout.sums = create_f32_matrix(state, row_count, KD_MULTITASK_SUM_COUNT);
    readout.d_normed = create_f32_matrix(state, row_count, width);
    readout.d_label_bias = create_f32_matrix(state, 1, task_count);
    readout.d_outcome = create_affine(state, task_count, width, task_count);
    RUN(state, compute_multitask_readout, &readout);
}

const kd_conformance_case kd_conformance_cases[] = {{"data movement", run_data_movement},
                                                    {"products", run_products},
                                                    {"norm folding", run_norm_folding},
                                                    {"token expansion", run_token_expansion},
                                                    {"attention", run_attention},
                                                    {"readout", run_readout},
                                                    {"optimisers", run_optimisers},
                                                    {"SAE", run_sae},
                                                    {"norms and activations", run_norms_and_activations},
                                                    {"LSTM step", run_lstm_step},
                                                    {"multitask readout", run_multitask_readout},
                                                    {"encoder layers", run_encoder_layers},
                                                    {"image attention", run_image_attention},
                                                    {"int8 products", run_int8_products},
                                                    {"fixed-order products", run_fixed_order_products},
                                                    {}};
