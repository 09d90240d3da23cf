/* The multitask control against finite differences of a direct float64 loss, and the dense tasks' definition. */
#include "learn/trainable.h"
#include "learn/whitening.h"
#include "support.h"
#include "tasks/task_matrix.h"

static constexpr int IMAGE_COUNT = 600;
static constexpr int INPUT_COUNT = 7;
static constexpr int WIDTH = 6;
static constexpr int LATENT_COUNT = 19;

typedef struct multitask_fixture {
    kd_features *features;
    kd_corpus corpus;
    kd_train_options options;
    float *outcomes; /* [IMAGES, LATENTS] */
} multitask_fixture;

static const kd_context quiet_context = {};

/* Latent 0 is too rare to be a task. */
static void create_fixture(multitask_fixture *fixture, kd_random *random) {
    kd_tasks *tasks;
    fixture->outcomes = draw_floats(random, (size_t)IMAGE_COUNT * LATENT_COUNT, 1);
    fixture->options = (kd_train_options){
        .learner = KD_LEARNER_MULTITASK, .width = WIDTH, .trials = 10, .steps = 1, .outcome_loss = true};
    assert_ok(kd_features_new(&fixture->features, draw_floats(random, (size_t)IMAGE_COUNT * INPUT_COUNT, 1),
                              IMAGE_COUNT, INPUT_COUNT, nullptr, "x", &test_error));
    assert_ok(kd_tasks_allocate(&tasks, nullptr, "tasks", &test_error));
    assert_ok(kd_sparse_new(&tasks->matrix, &tasks->arena, IMAGE_COUNT, LATENT_COUNT,
                            (size_t)IMAGE_COUNT * LATENT_COUNT, &test_error));
    for (size_t i = 0, e = 0; i < (size_t)IMAGE_COUNT * LATENT_COUNT;
         tasks->matrix.starts[i++ / LATENT_COUNT + 1] = e) {
        float threshold = i % LATENT_COUNT ? 0.8F : 3;
        fixture->outcomes[i] =
            fixture->outcomes[i] > threshold ? fixture->outcomes[i] * (float)(1 + i % LATENT_COUNT) : 0;
        tasks->matrix.indices[e] = (uint32_t)(i % LATENT_COUNT);
        tasks->matrix.values[e] = fixture->outcomes[i];
        e += fixture->outcomes[i] != 0;
    }
    assert_ok(kd_corpus_new(&fixture->corpus, &(kd_train_data){.features = fixture->features, .tasks = tasks},
                            &fixture->options, &quiet_context, &test_error));
    assert_ok(kd_corpus_set_tasks(&fixture->corpus, tasks, &fixture->options, &quiet_context, &test_error));
    fixture->options.batch = fixture->corpus.training_count; /* so that a batch is all of them, in two microbatches */
    kd_tasks_free(tasks);
}

static double compute_task_deviation(const multitask_fixture *fixture, size_t latent) {
    double count = 0, sum = 0, squares = 0;
    for (size_t i = 0; i < fixture->corpus.training_count; i++) {
        double value = fixture->outcomes[(size_t)fixture->corpus.rows[i] * LATENT_COUNT + latent];
        count += value != 0;
        sum += value;
        squares += value * value;
    }
    return sqrt(squares / count - pow(sum / count, 2));
}

/* The parameters are, in order: embed, the two loss weights, ln_f, head_binary and head_magnitude. */
#define WEIGHT(parameter, i) weights[kd_get_parameter_index(&layout->parameters[parameter], (i))]

static double compute_oracle_loss(const double *weights, const kd_layout *layout, const multitask_fixture *fixture,
                                  const double *deviations) {
    double label = 0, outcome = 0, positives = 0;
    for (size_t i = 0; i < fixture->corpus.training_count; i++) {
        double h[WIDTH], mean = 0, variance = 0;
        for (size_t r = 0; r < WIDTH; r++) {
            h[r] = WEIGHT(1, r);
            for (size_t c = 0; c < INPUT_COUNT; c++)
                h[r] += WEIGHT(0, r * (INPUT_COUNT + 1) + 1 + c) *
                        kd_features_get_row(fixture->features, fixture->corpus.rows[i])[c];
            mean += h[r] / WIDTH;
        }
        for (size_t r = 0; r < WIDTH; r++)
            variance += pow(h[r] - mean, 2) / WIDTH;
        for (size_t task = 0; task < LATENT_COUNT - 1; task++) {
            double logit = WEIGHT(7, task), predicted = WEIGHT(9, task),
                   value = fixture->outcomes[(size_t)fixture->corpus.rows[i] * LATENT_COUNT + task + 1];
            for (size_t r = 0; r < WIDTH; r++) {
                double normed = (h[r] - mean) / sqrt(variance + 1e-5) * WEIGHT(4, r) + WEIGHT(5, r);
                logit += WEIGHT(6, task * WIDTH + r) * normed;
                predicted += WEIGHT(8, task * WIDTH + r) * normed;
            }
            label +=
                log1p(exp(value != 0 ? -logit : logit)) / (double)(fixture->corpus.training_count * (LATENT_COUNT - 1));
            outcome += value != 0 ? pow(predicted - value / deviations[task], 2) : 0;
            positives += value != 0;
        }
    }
    return exp(-WEIGHT(2, 0)) * label + exp(-WEIGHT(3, 0)) * outcome / positives / 2 +
           (WEIGHT(2, 0) + WEIGHT(3, 0)) / 2;
}

static void check_backend(const multitask_fixture *fixture, kd_backend backend, kd_random random,
                          const double *deviations) {
    kd_device *device;
    kd_matrix images;
    kd_trainable *trainable;
    kd_loss loss;
    assert_ok(kd_device_open(&device, kd_make_host_plan(backend, KD_F32), &test_error));
    assert_ok(kd_whitening_upload(&images, device, &(kd_whitening){}, &fixture->corpus, &test_error));
    assert_ok(kd_multitask_new(&trainable, device, images, &fixture->corpus, &fixture->options, nullptr, &test_error));
    const kd_layout *layout = trainable->layout;
    float *start = draw_floats(&random, layout->size, 0.5), *gradients = TEST_NEW(float, layout->size);
    double *weights = TEST_NEW(double, layout->size);
    kd_pass pass = {kd_device_allocate_matrix(device, 1, layout->size, KD_F32),
                    kd_device_allocate_matrix(device, 1, layout->size, KD_F32), .context = &quiet_context};
    KD_RUN(device, upload, pass.weights, start);
    for (size_t step = 0; step < 2; step++) /* the second step must not depend on the first */
        assert_ok(trainable->run_step(&loss, trainable, pass, step, &test_error));
    KD_RUN(device, download, gradients, pass.gradients);
    for (size_t i = 0; i < layout->size; i++)
        weights[i] = start[i];
    assert_below("loss", fabs(loss.total / compute_oracle_loss(weights, layout, fixture, deviations) - 1), 1e-5);
    for (const kd_parameter *parameter = layout->parameters; parameter < layout->parameters + layout->parameter_count;
         parameter++) {
        float analytic[4], numeric[4];
        for (size_t i = 0; i < 4; i++) {
            size_t index = kd_get_parameter_index(
                parameter, i * (parameter->part.row_count * parameter->part.column_count - 1) / 3);
            weights[index] = start[index] + 1e-5;
            double loss_above = compute_oracle_loss(weights, layout, fixture, deviations);
            weights[index] = start[index] - 1e-5;
            numeric[i] = (float)((loss_above - compute_oracle_loss(weights, layout, fixture, deviations)) / 2e-5);
            weights[index] = start[index];
            analytic[i] = gradients[index];
        }
        assert_below(parameter->name, compute_relative_error(analytic, numeric, 4), 1e-4);
    }
    trainable->free(trainable);
    kd_device_close(device);
}

static void test_multitask_gradients(void **state) {
    (void)state;
    kd_random random = {.key = 1};
    multitask_fixture fixture;
    double deviations[LATENT_COUNT - 1];
    create_fixture(&fixture, &random);
    assert_int_equal(fixture.corpus.tasks.task_count, LATENT_COUNT - 1);
    for (size_t task = 0; task < LATENT_COUNT - 1; task++)
        deviations[task] = compute_task_deviation(&fixture, task + 1);
    check_backend(&fixture, KD_REFERENCE, random, deviations);
    check_backend(&fixture, kd_select_backend(), random, deviations);
    kd_corpus_free(&fixture.corpus);
    kd_features_free(fixture.features);
}

static void test_dense_outcomes_are_relative_to_training_median(void **state) {
    (void)state;
    kd_random random = {.key = 2};
    kd_features *features;
    kd_corpus corpus;
    kd_batch batch;
    kd_train_options options = {.trials = 10, .steps = 1};
    assert_ok(kd_features_new(&features, draw_floats(&random, (size_t)IMAGE_COUNT * INPUT_COUNT, 3), IMAGE_COUNT,
                              INPUT_COUNT, nullptr, "x", &test_error));
    assert_ok(kd_corpus_new(&corpus, &(kd_train_data){.features = features, .dense_tasks = features}, &options,
                            &quiet_context, &test_error));
    assert_ok(kd_corpus_set_dense_tasks(&corpus, features, &options, &quiet_context, &test_error));
    assert_below("scale", fabs(corpus.tasks.scale / 3.0 - 1), 0.05);
    assert_ok(kd_batch_new(&batch, &test_arena, (size_t)10 * INPUT_COUNT, IMAGE_COUNT + 1, &test_error));
    for (const kd_task_set *set = &corpus.tasks; set <= &corpus.validation_tasks; set++) {
        assert_int_equal(set->task_count, INPUT_COUNT);
        kd_batch_list(&batch, set, 0, 0, INPUT_COUNT);
        assert_true(batch.all_outcomes);
        for (size_t t = 0; t < (size_t)10 * INPUT_COUNT; t++) {
            const kd_trial *trial = &batch.sequence[t];
            float median =
                kd_features_get_row(features, corpus.rows[batch.rows[trial->slot] - 1])[t / 10] - trial->outcome;
            size_t count_up_to_median = 0;
            for (size_t i = 0; i < corpus.training_count; i++)
                count_up_to_median += kd_features_get_row(features, corpus.rows[i])[t / 10] < median + 2e-6F;
            assert_int_equal(count_up_to_median, corpus.training_count / 2);
            assert_int_equal(trial->label != 0, trial->outcome > 0);
        }
    }
    kd_corpus_free(&corpus);
    kd_features_free(features);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(test_multitask_gradients),
                                       TEST(test_dense_outcomes_are_relative_to_training_median)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
