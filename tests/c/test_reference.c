/* Compares with values that the authors' model computed in float64. They are in $KINDRED_DATA/../expected. */
#include "learn/optimiser.h"
#include "learn/serialization.h"
#include "support.h"

#include <kindred/eval.h>
#include <stdio.h>

static constexpr int SKIPPED = 77;

static const char *get_expected_path(const char *name) {
    return kd_arena_format(&test_arena, "%s/../expected/%s", getenv("KINDRED_DATA"), name);
}

static float *read_tensor(const kd_tensors *file, const char *prefix, const char *name) {
    const char *full_name = kd_arena_format(&test_arena, "%s%s", prefix, name);
    const kd_array *array = kd_tensors_find(file, full_name);
    assert_non_null(array);
    float *values = TEST_NEW(float, kd_shape_count_elements(array->shape));
    assert_ok(kd_tensors_read(values, file, full_name, array->shape, &test_error));
    return values;
}

/* Compares the exported parameters with those under `prefix`, including their names and shapes. Returns the largest
 * error. */
static double compare_parameters(const kd_tensors *file, const char *prefix, const kd_layout *layout,
                                 const float *values) {
    kd_tensors *exported;
    double max_error = 0;
    assert_ok(kd_tensors_new(&exported, "test", &test_error));
    assert_ok(kd_layout_export(exported, layout, values, &test_error));
    for (const kd_parameter *parameter = layout->parameters; parameter < layout->parameters + layout->parameter_count;
         parameter++) {
        size_t count = parameter->part.row_count * parameter->part.column_count;
        float *expected = TEST_NEW(float, count);
        assert_ok(kd_tensors_read(expected, file, kd_arena_format(&test_arena, "%s%s", prefix, parameter->name),
                                  kd_get_parameter_shape(parameter), &test_error));
        double error = compute_relative_error(read_tensor(exported, "", parameter->name), expected, count);
        assert_below(parameter->name, error, 1e-4);
        max_error = fmax(max_error, error);
    }
    kd_tensors_free(exported);
    return max_error;
}

static constexpr int TRIAL_COUNT = 30;
static constexpr int STEP_COUNT = 10;

static const char *join_name(const char *variant, const char *part) {
    return kd_arena_format(&test_arena, "%s/%s", variant, part);
}

/* Returns the weights of `variant`, without their name prefix. */
static kd_tensors *extract_weights(const kd_tensors *file, const char *variant) {
    kd_tensors *variant_weights;
    const char *prefix = join_name(variant, "weights/");
    assert_ok(kd_tensors_new(&variant_weights, "test", &test_error));
    for (size_t i = 0; i < kd_ids_count(kd_tensors_get_names(file)); i++) {
        const char *name = kd_ids_get(kd_tensors_get_names(file), i);
        if (kd_starts_with(kd_view_string(name), prefix))
            assert_ok(
                kd_tensors_put(variant_weights, name + strlen(prefix), *kd_tensors_find(file, name), &test_error));
    }
    return variant_weights;
}

static void check_ten_steps(const kd_tensors *file, learner_fixture *fixture, float *weights, float *gradients) {
    float losses[STEP_COUNT];

    kd_optimiser optimiser;
    assert_ok(kd_optimiser_new(&optimiser, fixture->device, weights, fixture->layout->size, 0.01, 3, &test_error));
    fixture->pass.weights = optimiser.y;
    fixture->pass.gradients = optimiser.gradients;
    for (size_t step = 0; step < STEP_COUNT; step++) {
        losses[step] = (float)run_fixture(fixture, gradients, nullptr, true);
        assert_true(kd_optimiser_step(&optimiser));
    }
    assert_below("ten losses", compute_relative_error(losses, read_tensor(file, "main/", "ten_losses"), STEP_COUNT),
                 1e-4);
    kd_optimiser_average(&optimiser, optimiser.gradients);
    KD_RUN(fixture->device, download, weights, optimiser.gradients);
    compare_parameters(file, "main/after_ten_steps/", fixture->layout, weights);
}

static void check_backend(const kd_tensors *file, const char *variant, kd_backend backend) {
    kd_tensors *variant_weights = extract_weights(file, variant);
    kd_learner_shape shape = kd_infer_learner_shape(variant_weights);
    shape.head_count = 4;
    shape.episode_count = 3;
    shape.trial_count = 10;
    fixture_data data = {shape,
                         14,
                         24,
                         read_tensor(file, "", "features"),
                         read_tensor(file, "", "rows"),
                         read_tensor(file, "", "outcomes"),
                         *read_tensor(variant_weights, "", "mag_std")};
    learner_fixture fixture;
    open_fixture(&fixture, backend, KD_F32, &data);
    float *weights = TEST_NEW(float, fixture.layout->size), *gradients = TEST_NEW(float, fixture.layout->size);
    assert_ok(kd_layout_import(weights, fixture.layout, variant_weights, &test_error));
    kd_tensors_free(variant_weights);

    float loss = (float)run_fixture(&fixture, gradients, weights, true), outputs[2][TRIAL_COUNT];
    for (size_t i = 0; i < (size_t)2 * TRIAL_COUNT; i++)
        outputs[i % 2][i / 2] = fixture.predictions[i];
    double logits = compute_relative_error(outputs[0], read_tensor(file, variant, "/logits"), TRIAL_COUNT);
    assert_below("logits", logits, 1e-4);
    assert_below("outcomes",
                 compute_relative_error(outputs[1], read_tensor(file, variant, "/predicted_outcomes"), TRIAL_COUNT),
                 1e-4);
    assert_below("loss", compute_relative_error(&loss, read_tensor(file, variant, "/loss"), 1), 1e-4);
    double max_gradient_error = compare_parameters(file, join_name(variant, "gradients/"), fixture.layout, gradients);
    print_message("%s, backend %d: logits within %.1e, gradients %.1e\n", variant, (int)backend, logits,
                  max_gradient_error);
    if (strcmp(variant, "main") == 0)
        check_ten_steps(file, &fixture, weights, gradients);
    close_fixture(&fixture);
}

static void test_learner_matches_authors_model(void **state) {
    (void)state;
    static const char *const variants[] = {"main", "two_layers", "mlp", "lstm", "no_embed"};
    kd_tensors *file;
    assert_ok(kd_tensors_load(&file, get_expected_path("learner.safetensors"), nullptr, &test_error));
    for (unsigned backend = KD_REFERENCE; backend <= kd_select_backend(); backend++)
        for (size_t i = 0; i < KD_LENGTH(variants); i++)
            check_backend(file, variants[i], (kd_backend)backend);
    kd_tensors_free(file);
}

static double compute_mean_pooling_pxp(json_t *expected, const char *measure, size_t participant_count) {
    double *nll = TEST_NEW(double, 2 * participant_count), pxp[2];
    for (size_t i = 0; i < 2 * participant_count; i++) {
        json_t *scores = json_object_get(json_object_get(expected, i < participant_count ? "cls" : "mean"), measure);
        nll[i] = json_real_value(json_array_get(json_object_get(scores, "participants"), i % participant_count));
    }
    assert_ok(kd_group_pxp(pxp, nll, 2, participant_count, 0, &test_error));
    return pxp[1];
}

static void test_pxp_matches_paper(void **state) {
    (void)state;
    json_t *expected = json_load_file(get_expected_path("evaluations.json"), 0, nullptr),
           *pxp = json_object_get(expected, "pxp_mean_over_cls");
    const struct {
        const char *key, *measure;
        size_t participants;
    } cases[] = {{"reward_first_five", "reward", 5},
                 {"reward", "reward", 82},
                 {"category", "category", 91},
                 {"triplets", "triplets", 264}};
    for (size_t i = 0; i < KD_LENGTH(cases); i++)
        assert_below(cases[i].key,
                     fabs(compute_mean_pooling_pxp(expected, cases[i].measure, cases[i].participants) -
                          json_real_value(json_object_get(pxp, cases[i].key))),
                     1e-7);
    json_decref(expected);
}

int main(void) {
    const char *data = getenv("KINDRED_DATA");
    if (!data || !*data) {
        puts("skipped: KINDRED_DATA is not set");
        return SKIPPED;
    }
    const struct CMUnitTest tests[] = {TEST(test_learner_matches_authors_model), TEST(test_pxp_matches_paper)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
