#include "support.h"

kd_error test_error;
kd_arena test_arena;

void *allocate_test_memory(size_t byte_count) {
    void *block = kd_arena_alloc(&test_arena, byte_count, 1);
    if (!block)
        abort();
    return block;
}

int free_test_memory(void **state) {
    (void)state;
    kd_arena_free(&test_arena);
    return 0;
}

double compute_relative_error(const float *actual, const float *expected, size_t value_count) {
    double squared_error = 0, squared_norm = 0;
    for (size_t i = 0; i < value_count; i++) {
        squared_error += ((double)actual[i] - expected[i]) * ((double)actual[i] - expected[i]);
        squared_norm += (double)expected[i] * expected[i];
    }
    return sqrt(squared_norm > 0 ? squared_error / squared_norm : squared_error);
}

float *draw_floats(kd_random *random, size_t value_count, double deviation) {
    float *values = TEST_NEW(float, value_count);
    for (size_t i = 0; i < value_count; i++)
        values[i] = (float)(deviation * kd_random_normal(random));
    return values;
}

void open_fixture(learner_fixture *fixture, kd_backend backend, kd_type compute_dtype, const fixture_data *data) {
    static const kd_context quiet_context = {};
    size_t padded_width = data->input_width + 2, trial_count = data->shape.episode_count * data->shape.trial_count;
    float *rows = TEST_NEW(float, (data->image_count + 1) * padded_width);
    rows[0] = 1;
    for (size_t i = 0; i < data->image_count; i++) {
        memcpy(rows + (i + 1) * padded_width + 1, data->features + i * data->input_width,
               data->input_width * sizeof *rows);
        rows[(i + 2) * padded_width - 1] = 1;
    }
    assert_ok(kd_device_open(&fixture->device, kd_make_host_plan(backend, compute_dtype), &test_error));
    kd_matrix staged = kd_device_allocate_matrix(fixture->device, data->image_count + 1, padded_width, KD_F32);
    KD_RUN(fixture->device, upload, staged, rows);
    kd_matrix images = kd_device_convert_matrix(
        fixture->device, staged, kd_device_allocate_conversion_buffer(fixture->device, staged.row_count, padded_width));
    assert_ok(kd_learner_new(&fixture->learner, fixture->device, images, data->shape, &test_error));
    fixture->layout = &fixture->learner->layout;

    assert_ok(kd_batch_new(&fixture->batch, &test_arena, trial_count, data->image_count + 1, &test_error));
    fixture->batch.episode_count = data->shape.episode_count;
    fixture->batch.trial_count = data->shape.trial_count;
    for (size_t t = 0; t < trial_count; t++)
        fixture->batch.sequence[t] = (kd_trial){.slot = (uint32_t)data->rows[t] + 1,
                                                .label = (float)(data->outcomes[t] != 0),
                                                .outcome = data->outcomes[t]};
    kd_batch_finish(&fixture->batch, data->scale);
    fixture->predictions = TEST_NEW(float, 2 * trial_count);
    fixture->pass = (kd_pass){.weights = kd_device_allocate_matrix(fixture->device, 1, fixture->layout->size, KD_F32),
                              .gradients = kd_device_allocate_matrix(fixture->device, 1, fixture->layout->size, KD_F32),
                              .context = &quiet_context};
}

double run_fixture(learner_fixture *fixture, float *gradients, const float *weights, bool has_outcome_loss) {
    kd_loss loss;
    if (weights)
        KD_RUN(fixture->device, upload, fixture->pass.weights, weights);
    kd_objective objective;
    assert_ok(kd_episodes_begin(&objective, fixture->learner, &fixture->batch, &fixture->pass, has_outcome_loss,
                                &test_error));
    assert_ok(kd_episodes_end(&loss, fixture->predictions, &objective, fixture->learner, &fixture->batch,
                              &fixture->pass, &test_error));
    KD_RUN(fixture->device, download, gradients, fixture->pass.gradients);
    return loss.total;
}

void close_fixture(learner_fixture *fixture) {
    kd_learner_free(fixture->learner);
    kd_device_close(fixture->device);
}
