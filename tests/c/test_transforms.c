/* Affine transforms against their definitions in float64, and through their files. */
#include "support.h"
#include "transforms/affine.h"

#include <unistd.h>

static constexpr size_t INPUT_WIDTH = 37;
static constexpr size_t OUTPUT_WIDTH = 11;
static constexpr size_t WEIGHT_STRIDE = INPUT_WIDTH + 3;

static const kd_context context = {};

static kd_features *create_features(kd_random *random, size_t row_count) {
    kd_features *features;
    assert_ok(kd_features_new(&features, draw_floats(random, row_count * INPUT_WIDTH, 1), row_count, INPUT_WIDTH,
                              nullptr, "x", &test_error));
    return features;
}

/* Checks the output of `transform`, and that of the model that it saves. */
static void assert_output_matches(const kd_transform *transform, const kd_features *input, const float *expected) {
    size_t value_count = input->row_count * transform->output_width;
    kd_features *applied, *projected;
    assert_ok(kd_transform_apply(&applied, transform, input, &context, &test_error));
    assert_int_equal(applied->width, transform->output_width);
    assert_below("applied", compute_relative_error(applied->values, expected, value_count), 1e-6);

    char directory[] = "transform-XXXXXX";
    assert_non_null(mkdtemp(directory));
    const char *path = kd_arena_format(&test_arena, "%s/model.safetensors", directory);
    kd_model *model;
    assert_ok(kd_transform_save(transform, &input->origin, path, &test_error));
    assert_ok(kd_model_load(&model, path, &test_error));
    assert_ok(kd_model_project(&projected, model, input, &context, &test_error));
    assert_below("saved", compute_relative_error(projected->values, expected, value_count), 1e-6);
    kd_model_free(model);
    kd_features_free(projected);
    kd_features_free(applied);
    assert_int_equal(unlink(path), 0);
    assert_int_equal(rmdir(directory), 0);
}

static void test_affine_transform_matches_definition([[maybe_unused]] void **state) {
    kd_random random = {.key = 1};
    kd_affine_map map = {.output_width = OUTPUT_WIDTH, .input_width = INPUT_WIDTH, .weight_stride = WEIGHT_STRIDE};
    map.weight = draw_floats(&random, OUTPUT_WIDTH * WEIGHT_STRIDE, 1);
    map.bias = draw_floats(&random, OUTPUT_WIDTH, 1);
    kd_affine_transform transform = kd_make_affine_transform(map);
    const size_t row_counts[] = {1, 8, 9, 2050}; /* the direct path, one block, and two blocks */
    for (size_t i = 0; i < KD_LENGTH(row_counts); i++) {
        kd_features *input = create_features(&random, row_counts[i]);
        float *expected = TEST_NEW(float, row_counts[i] * OUTPUT_WIDTH);
        for (size_t row = 0; row < row_counts[i]; row++)
            for (size_t output = 0; output < OUTPUT_WIDTH; output++) {
                double sum = map.bias[output];
                for (size_t c = 0; c < INPUT_WIDTH; c++)
                    sum += (double)map.weight[output * WEIGHT_STRIDE + c] * kd_features_get_row(input, row)[c];
                expected[row * OUTPUT_WIDTH + output] = (float)sum;
            }
        assert_output_matches(&transform.base, input, expected);
        kd_features_free(input);
    }
}

static void test_centred_transform_matches_definition([[maybe_unused]] void **state) {
    constexpr size_t ROW_COUNT = 300;
    kd_random random = {.key = 2};
    kd_features *input = create_features(&random, ROW_COUNT);
    double mean[INPUT_WIDTH], divisors[INPUT_WIDTH], weight[OUTPUT_WIDTH * INPUT_WIDTH];
    for (size_t c = 0; c < INPUT_WIDTH; c++) {
        mean[c] = kd_random_normal(&random);
        divisors[c] = 1 + kd_random_uniform(&random);
    }
    for (size_t i = 0; i < KD_LENGTH(weight); i++)
        weight[i] = kd_random_normal(&random);
    float *standardised = TEST_NEW(float, ROW_COUNT *INPUT_WIDTH),
          *projected = TEST_NEW(float, ROW_COUNT *OUTPUT_WIDTH);
    for (size_t row = 0; row < ROW_COUNT; row++) {
        const float *x = kd_features_get_row(input, row);
        for (size_t c = 0; c < INPUT_WIDTH; c++)
            standardised[row * INPUT_WIDTH + c] = (float)((x[c] - mean[c]) / divisors[c]);
        for (size_t output = 0; output < OUTPUT_WIDTH; output++) {
            double sum = 0;
            for (size_t c = 0; c < INPUT_WIDTH; c++)
                sum += weight[output * INPUT_WIDTH + c] * (x[c] - mean[c]);
            projected[row * OUTPUT_WIDTH + output] = (float)sum;
        }
    }
    kd_centred_transform transform =
        kd_make_centred_transform((kd_centred_map){INPUT_WIDTH, INPUT_WIDTH, mean, nullptr, divisors});
    assert_output_matches(&transform.base, input, standardised);
    transform = kd_make_centred_transform((kd_centred_map){INPUT_WIDTH, OUTPUT_WIDTH, mean, weight, nullptr});
    assert_output_matches(&transform.base, input, projected);
    kd_features_free(input);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(test_affine_transform_matches_definition),
                                       TEST(test_centred_transform_matches_definition)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
