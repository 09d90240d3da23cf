/* Compares the learner and the SAE with direct float64 implementations of their losses, and with finite differences
 * of those. The oracle processes each trial separately, and shares only the dropout masks with the library. */
#include "compute/dropout.h"
#include "support.h"

#include <omp.h>

typedef struct learner_oracle {
    const fixture_data *data;
    const learner_fixture *fixture;
    double *weights;
    bool outcomes;
    double *embedded, *qkv, *scratch;
} learner_oracle;

static const kd_parameter *find_parameter(const learner_oracle *oracle, const char *layer, const char *suffix) {
    const kd_parameter *parameter = oracle->fixture->layout->parameters;
    while (strncmp(parameter->name, layer, strlen(layer)) != 0 || strcmp(parameter->name + strlen(layer), suffix) != 0)
        parameter++;
    return parameter;
}

static double get_weight(const learner_oracle *oracle, const kd_parameter *parameter, size_t i) {
    return oracle->weights[kd_get_parameter_index(parameter, i)];
}

static void apply_linear(double *out, size_t output_count, const learner_oracle *oracle, const char *layer,
                         const double *input) {
    const kd_parameter *weight = find_parameter(oracle, layer, ".weight"),
                       *bias = find_parameter(oracle, layer, ".bias");
    assert_int_equal(weight->part.row_count, output_count);
    for (size_t r = 0; r < output_count; r++) {
        const double *row = oracle->weights + weight->part.offset + r * weight->stride;
        out[r] = get_weight(oracle, bias, r);
        for (size_t c = 0; c < weight->part.column_count; c++)
            out[r] += row[c] * input[c];
    }
}

static void apply_layer_norm(double *out, const learner_oracle *oracle, const char *layer, const double *input) {
    const kd_parameter *gain = find_parameter(oracle, layer, ".weight"),
                       *shift = find_parameter(oracle, layer, ".bias");
    size_t width = oracle->data->shape.width;
    double mean = 0, variance = 0;
    for (size_t c = 0; c < width; c++)
        mean += input[c] / (double)width;
    for (size_t c = 0; c < width; c++)
        variance += (input[c] - mean) * (input[c] - mean) / (double)width;
    for (size_t c = 0; c < width; c++)
        out[c] = (input[c] - mean) / sqrt(variance + 1e-5) * get_weight(oracle, gain, c) + get_weight(oracle, shift, c);
}

static void embed_trial(const learner_oracle *oracle, size_t episode, size_t t) {
    const fixture_data *data = oracle->data;
    size_t width = data->shape.width, head_width = width / data->shape.head_count,
           trial_index = episode * data->shape.trial_count + t;
    double *token = oracle->scratch, *qkv = oracle->qkv + t * 3 * width;
    token[0] = t ? data->outcomes[trial_index - 1] / data->scale : 0;
    for (size_t c = 0; c < data->input_width; c++)
        token[1 + c] = data->features[(size_t)data->rows[trial_index] * data->input_width + c];
    apply_linear(oracle->embedded, width, oracle, "embed", token);
    apply_layer_norm(oracle->scratch, oracle, "layers.0.ln1", oracle->embedded);
    apply_linear(qkv, 3 * width, oracle, "layers.0.attn.qkv", oracle->scratch);
    for (size_t c = 0; c < 2 * width; c += 2) {
        double angle = (double)t * pow(10000, -(double)(c % head_width) / (double)head_width), a = qkv[c],
               b = qkv[c + 1];
        qkv[c] = a * cos(angle) - b * sin(angle);
        qkv[c + 1] = a * sin(angle) + b * cos(angle);
    }
}

static void apply_attention(double *out, const learner_oracle *oracle, size_t episode, size_t t) {
    size_t width = oracle->data->shape.width, head_width = width / oracle->data->shape.head_count;
    kd_attention masks = {.dropout = oracle->fixture->pass.dropout, .key = oracle->fixture->pass.dropout_key};
    memset(out, 0, width * sizeof *out);
    for (size_t first = 0; first < width; first += head_width) {
        double total = 0;
        for (size_t key = 0; key <= t; key++) {
            double score = 0;
            for (size_t c = first; c < first + head_width; c++)
                score += oracle->qkv[t * 3 * width + c] * oracle->qkv[(key * 3 + 1) * width + c];
            double weight = exp(score / sqrt((double)head_width));
            total += weight;
            weight *= kd_get_dropout_factor(
                &masks, kd_derive_dropout_key(&masks, episode, first / kd_max(head_width, 1)), t, key);
            for (size_t c = first; c < first + head_width; c++)
                out[c] += weight * oracle->qkv[(key * 3 + 2) * width + c];
        }
        for (size_t c = first; c < first + head_width; c++)
            out[c] /= total;
    }
}

static double compute_oracle_loss(const learner_oracle *oracle) {
    kd_learner_shape shape = oracle->data->shape;
    double label = 0, squares = 0, positives = 0, *attended = oracle->scratch, *stream = attended + shape.width;
    for (size_t episode = 0; episode < shape.episode_count; episode++)
        for (size_t t = 0; t < shape.trial_count; t++) {
            double logit = 0, predicted = 0, outcome = oracle->data->outcomes[episode * shape.trial_count + t];
            embed_trial(oracle, episode, t);
            apply_attention(attended, oracle, episode, t);
            apply_linear(stream, shape.width, oracle, "layers.0.attn.o_proj", attended);
            for (size_t c = 0; c < shape.width; c++)
                stream[c] += oracle->embedded[c];
            apply_layer_norm(attended, oracle, "ln_f", stream);
            apply_linear(&logit, 1, oracle, "head_binary", attended);
            apply_linear(&predicted, 1, oracle, "head_magnitude", attended);
            label += log1p(exp(outcome != 0 ? -logit : logit)) / (double)(shape.episode_count * shape.trial_count);
            squares += outcome != 0 ? (predicted - outcome) * (predicted - outcome) : 0;
            positives += outcome != 0;
        }
    double a = get_weight(oracle, find_parameter(oracle, "log_var_ce", ""), 0),
           b = get_weight(oracle, find_parameter(oracle, "log_var_mse", ""), 0);
    return oracle->outcomes ? exp(-a) * label + exp(-b) * squares / positives / 2 + (a + b) / 2 : label;
}

static fixture_data draw_data(kd_random *random, kd_learner_shape shape, size_t image_count, size_t input_count) {
    size_t trial_count = shape.episode_count * shape.trial_count;
    float *rows = TEST_NEW(float, trial_count), *outcomes = draw_floats(random, trial_count, 1.5);
    for (size_t t = 0; t < trial_count; t++) {
        rows[t] = (float)kd_random_below(random, image_count);
        outcomes[t] = fmaxf(outcomes[t], 0);
    }
    return (fixture_data){shape, image_count, input_count, draw_floats(random, image_count * input_count, 1),
                          rows,  outcomes,    0.8F};
}

static float *draw_weights(kd_random *random, const kd_layout *layout) {
    float *weights = TEST_NEW(float, layout->size);
    kd_layout_randomise(weights, layout, 1);
    for (const kd_parameter *parameter = layout->parameters; parameter < layout->parameters + layout->parameter_count;
         parameter++)
        for (size_t i = 0; i < parameter->part.row_count * parameter->part.column_count; i++)
            weights[kd_get_parameter_index(parameter, i)] += (float)(0.2 * kd_random_normal(random));
    return weights;
}

/* Checks evenly spaced elements of every parameter against central differences. */
static void check_differences(const learner_oracle *oracle, const float *gradients) {
    constexpr int MAX_PROBE_COUNT = 6;
    const kd_layout *layout = oracle->fixture->layout;
    for (const kd_parameter *parameter = layout->parameters; parameter < layout->parameters + layout->parameter_count;
         parameter++) {
        size_t size = parameter->part.row_count * parameter->part.column_count,
               probe_count = kd_min(MAX_PROBE_COUNT, size);
        float analytic[MAX_PROBE_COUNT], numeric[MAX_PROBE_COUNT];
        for (size_t i = 0; i < probe_count; i++) {
            size_t index = kd_get_parameter_index(parameter, i * (size - 1) / kd_max(probe_count - 1, 1));
            double original = oracle->weights[index];
            oracle->weights[index] = original + 1e-5;
            double loss_above = compute_oracle_loss(oracle);
            oracle->weights[index] = original - 1e-5;
            numeric[i] = (float)((loss_above - compute_oracle_loss(oracle)) / 2e-5);
            oracle->weights[index] = original;
            analytic[i] = gradients[index];
        }
        assert_below(parameter->name, compute_relative_error(analytic, numeric, probe_count), 1e-4);
    }
}

static void check_learner(kd_learner_shape shape, size_t image_count, size_t input_count, bool has_outcome_loss) {
    kd_random random = {.key = image_count};
    fixture_data data = draw_data(&random, shape, image_count, input_count);
    learner_fixture fixture;
    open_fixture(&fixture, kd_select_backend(), KD_F32, &data);
    fixture.pass.dropout = 0.25F;
    fixture.pass.dropout_key = 7;
    float *weights = draw_weights(&random, fixture.layout), *gradients = TEST_NEW(float, fixture.layout->size);
    double loss = run_fixture(&fixture, gradients, weights, has_outcome_loss);

    learner_oracle oracle = {&data,
                             &fixture,
                             TEST_NEW(double, fixture.layout->size),
                             has_outcome_loss,
                             TEST_NEW(double, shape.width),
                             TEST_NEW(double, shape.trial_count * 3 * shape.width),
                             TEST_NEW(double, 2 * shape.width + input_count + 1)};
    for (size_t i = 0; i < fixture.layout->size; i++)
        oracle.weights[i] = weights[i];
    assert_below("loss", fabs(loss / compute_oracle_loss(&oracle) - 1), 1e-5);
    check_differences(&oracle, gradients);
    fixture.pass.dropout = 0;
    assert_true(fabs(run_fixture(&fixture, gradients, weights, has_outcome_loss) / loss - 1) >
                1e-4); /* dropout changed the loss */
    close_fixture(&fixture);
}

static void test_gradients_with_folded_products(void **state) {
    (void)state;
    check_learner((kd_learner_shape){.width = 12, .head_count = 2, .episode_count = 3, .trial_count = 21}, 40, 12,
                  true);
}

static void test_gradients_with_narrow_embedding_and_label_loss(void **state) {
    (void)state;
    check_learner((kd_learner_shape){.width = 8, .head_count = 4, .episode_count = 2, .trial_count = 37}, 9, 31, false);
}

static void test_gradients_across_microbatches(void **state) {
    (void)state;
    omp_set_num_threads(1);
    check_learner((kd_learner_shape){.width = 4, .head_count = 1, .episode_count = 53, .trial_count = 10}, 100, 3,
                  true);
    omp_set_num_threads(2);
}

/* The input is so wide that the image table takes two blocks. The gradients must match the mean of two single-block
 * batches. */
static void test_gradients_accumulate_across_image_blocks(void **state) {
    (void)state;
    kd_random random = {.key = 3};
    kd_learner_shape shape = {.width = 8, .head_count = 2, .episode_count = 40, .trial_count = 20};
    fixture_data full_batch = draw_data(&random, shape, 2000, 8000), half = full_batch;
    learner_fixture fixture;
    open_fixture(&fixture, kd_select_backend(), KD_F32, &full_batch);
    size_t size = fixture.layout->size, offset = shape.episode_count / 2 * shape.trial_count;
    float *weights = draw_weights(&random, fixture.layout), *expected = TEST_NEW(float, size);
    float *mean = TEST_NEW(float, size), *part = TEST_NEW(float, size);
    assert_true(fixture.batch.slot_count > 600);
    run_fixture(&fixture, expected, weights, false);
    close_fixture(&fixture);
    half.shape.episode_count /= 2;
    for (int i = 0; i < 2; i++, half.rows += offset, half.outcomes += offset) {
        open_fixture(&fixture, kd_select_backend(), KD_F32, &half);
        run_fixture(&fixture, part, weights, false);
        close_fixture(&fixture);
        for (size_t c = 0; c < size; c++)
            mean[c] += part[c] / 2;
    }
    assert_below("gradients", compute_relative_error(mean, expected, size), 1e-4);
}

/* Uses dropout and several microbatches, of which the last is short. The directional derivative along the gradient
 * keeps enough float32 precision, and checks the gradient's norm. */
static void test_gradients_of_deep_transformer_and_lstm(void **state) {
    (void)state;
    const kd_learner_shape shapes[] = {{8, 2, 150, 10, .layer_count = 2, .mlp_width = 11},
                                       {7, 1, 150, 10, .is_lstm = true}};
    for (size_t i = 0; i < KD_LENGTH(shapes); i++) {
        kd_random random = {.key = i};
        fixture_data data = draw_data(&random, shapes[i], 50, 5);
        learner_fixture fixture;
        open_fixture(&fixture, kd_select_backend(), KD_F32, &data);
        fixture.pass.dropout = 0.25F;
        size_t size = fixture.layout->size;
        float *weights = draw_weights(&random, fixture.layout), *gradients = TEST_NEW(float, size),
              *perturbed = TEST_NEW(float, size), *unused = TEST_NEW(float, size);
        run_fixture(&fixture, gradients, weights, true);
        for (const kd_parameter *parameter = fixture.layout->parameters;
             parameter < fixture.layout->parameters + fixture.layout->parameter_count; parameter++) {
            double squares = 0, losses[2];
            for (size_t k = 0; k < parameter->part.row_count * parameter->part.column_count; k++)
                squares += pow(gradients[kd_get_parameter_index(parameter, k)], 2);
            for (int direction = 0; direction < 2; direction++) {
                memcpy(perturbed, weights, size * sizeof *perturbed);
                for (size_t k = 0; k < parameter->part.row_count * parameter->part.column_count; k++)
                    perturbed[kd_get_parameter_index(parameter, k)] +=
                        (float)((direction ? 5e-3 : -5e-3) * gradients[kd_get_parameter_index(parameter, k)] /
                                sqrt(squares));
                losses[direction] = run_fixture(&fixture, unused, perturbed, true);
            }
            assert_below(parameter->name, fabs((losses[1] - losses[0]) / 1e-2 / sqrt(squares) - 1), 5e-3);
        }
        close_fixture(&fixture);
    }
}

static void test_bf16_gradients_match_float32(void **state) {
    (void)state;
    if (kd_select_compute_dtype(KD_PRECISION_AUTO, &(kd_context){}) != KD_BF16)
        skip();
    kd_random random = {.key = 4};
    fixture_data data = draw_data(
        &random, (kd_learner_shape){.width = 48, .head_count = 2, .episode_count = 4, .trial_count = 120}, 300, 48);
    learner_fixture exact, half;
    open_fixture(&exact, kd_select_backend(), KD_F32, &data);
    open_fixture(&half, kd_select_backend(), KD_BF16, &data);
    size_t size = exact.layout->size;
    float *weights = draw_weights(&random, exact.layout), *a = TEST_NEW(float, size), *b = TEST_NEW(float, size);
    assert_below("loss", fabs(run_fixture(&half, a, weights, true) / run_fixture(&exact, b, weights, true) - 1), 5e-3);
    assert_below("gradients", compute_relative_error(a, b, size), 2e-2);
    close_fixture(&exact);
    close_fixture(&half);
}

static constexpr int ROW_COUNT = 7;
static constexpr int WIDTH = 5;
static constexpr int LATENT_COUNT = 9;
static constexpr int ACTIVE_COUNT = 3;
static constexpr int DECODER = LATENT_COUNT * WIDTH;
static constexpr int BIAS = 2 * DECODER;
static constexpr int CENTRE = BIAS + LATENT_COUNT;
static constexpr int SAE_SIZE = CENTRE + WIDTH;

static double compute_sae_loss(const double *parameters, const float *inputs) {
    double loss = 0;
    for (const float *input = inputs; input < inputs + (size_t)ROW_COUNT * WIDTH; input += WIDTH) {
        double scores[LATENT_COUNT], error[WIDTH];
        for (size_t latent = 0; latent < LATENT_COUNT; latent++) {
            scores[latent] = parameters[BIAS + latent];
            for (size_t c = 0; c < WIDTH; c++)
                scores[latent] += parameters[latent * WIDTH + c] * (input[c] - parameters[CENTRE + c]);
        }
        for (size_t c = 0; c < WIDTH; c++)
            error[c] = parameters[CENTRE + c] - input[c];
        for (size_t latent = 0; latent < LATENT_COUNT; latent++) {
            size_t rank = 0;
            for (size_t other = 0; other < LATENT_COUNT; other++)
                rank += scores[other] > scores[latent];
            for (size_t c = 0; rank < ACTIVE_COUNT && c < WIDTH; c++)
                error[c] += fmax(scores[latent], 0) * parameters[DECODER + latent * WIDTH + c];
        }
        for (size_t c = 0; c < WIDTH; c++)
            loss += error[c] * error[c] / ROW_COUNT;
    }
    return loss;
}

static kd_sae_parts view_sae_parts(kd_matrix vector) {
    return (kd_sae_parts){kd_view_matrix(vector, 0, LATENT_COUNT, WIDTH),
                          kd_view_matrix(vector, DECODER, LATENT_COUNT, WIDTH),
                          kd_view_matrix(vector, BIAS, 1, LATENT_COUNT), kd_view_matrix(vector, CENTRE, 1, WIDTH)};
}

static void test_sae_gradients(void **state) {
    (void)state;
    kd_random random = {.key = 5};
    const float *weights = draw_floats(&random, SAE_SIZE, 1),
                *inputs = draw_floats(&random, (size_t)ROW_COUNT * WIDTH, 1);
    float analytic[SAE_SIZE] = {}, numeric[SAE_SIZE];
    kd_device *device;
    assert_ok(kd_device_open(&device, kd_make_host_plan(kd_select_backend(), KD_F32), &test_error));
    kd_matrix parameters = kd_device_allocate_matrix(device, 1, SAE_SIZE, KD_F32),
              gradients = kd_device_allocate_matrix(device, 1, SAE_SIZE, KD_F32);
    kd_matrix u = kd_device_allocate_matrix(device, ROW_COUNT, WIDTH, KD_F32),
              centred = kd_device_allocate_matrix(device, ROW_COUNT, WIDTH, KD_F32);
    kd_matrix rows = kd_device_allocate_matrix(device, ROW_COUNT, 1, KD_WORD),
              scores = kd_device_allocate_matrix(device, ROW_COUNT, LATENT_COUNT, KD_F32);
    kd_code code = {kd_device_allocate_matrix(device, ROW_COUNT, ACTIVE_COUNT, KD_WORD),
                    kd_device_allocate_matrix(device, ROW_COUNT, ACTIVE_COUNT, KD_F32)};
    kd_weights encoder = {.output_count = LATENT_COUNT, .input_count = WIDTH};
    KD_RUN(device, upload, parameters, weights);
    KD_RUN(device, upload, u, inputs);
    KD_RUN(device, upload, rows, kd_ids_argsort(&test_arena, nullptr, ROW_COUNT));
    KD_RUN(device, gather_rows, centred, u, rows, view_sae_parts(parameters).centre);
    KD_RUN(device, pack_weights, &encoder, view_sae_parts(parameters).encoder, false);
    KD_RUN(device, apply_linear, scores, centred, &encoder, false);
    KD_RUN(device, select_top_k, code, scores, view_sae_parts(parameters).bias);
    KD_RUN(device, compute_sae_backward, view_sae_parts(gradients), u, code, centred, view_sae_parts(parameters));
    KD_RUN(device, download, analytic, gradients);
    kd_device_close(device);

    double exact[SAE_SIZE];
    for (size_t i = 0; i < SAE_SIZE; i++)
        exact[i] = weights[i];
    for (size_t i = 0; i < SAE_SIZE; i++) {
        exact[i] += 1e-6;
        double loss_above = compute_sae_loss(exact, inputs);
        exact[i] -= 2e-6;
        numeric[i] = (float)((loss_above - compute_sae_loss(exact, inputs)) / 2e-6);
        exact[i] = weights[i];
    }
    assert_below("gradients", compute_relative_error(analytic, numeric, SAE_SIZE), 1e-5);
}

static void test_dropout_is_unbiased_and_independent(void **state) {
    (void)state;
    kd_attention settings = {.dropout = 0.1F, .key = 11};
    double count = 0, dropped = 0, with_next_query = 0, with_next_key = 0, with_next_head = 0;
    for (size_t episode = 0; episode < 40; episode++)
        for (size_t i = 0; i < (size_t)120 * 120; i++) {
            uint32_t head = kd_derive_dropout_key(&settings, episode, 0);
            size_t query = i / 120, key = i % 120;
            count++;
            if (kd_get_dropout_factor(&settings, head, query, key) != 0)
                continue;
            dropped++;
            with_next_query += kd_get_dropout_factor(&settings, head, query + 1, key) == 0;
            with_next_key += kd_get_dropout_factor(&settings, head, query, key + 1) == 0;
            with_next_head +=
                kd_get_dropout_factor(&settings, kd_derive_dropout_key(&settings, episode, 1), query, key) == 0;
        }
    assert_below("rate", fabs(dropped / count - 0.1), 0.002);
    assert_below("next query", fabs(with_next_query / dropped - 0.1), 0.005);
    assert_below("next key", fabs(with_next_key / dropped - 0.1), 0.005);
    assert_below("next head", fabs(with_next_head / dropped - 0.1), 0.005);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_gradients_with_folded_products),         TEST(test_gradients_with_narrow_embedding_and_label_loss),
        TEST(test_gradients_across_microbatches),          TEST(test_gradients_accumulate_across_image_blocks),
        TEST(test_bf16_gradients_match_float32),           TEST(test_sae_gradients),
        TEST(test_gradients_of_deep_transformer_and_lstm), TEST(test_dropout_is_unbiased_and_independent)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
