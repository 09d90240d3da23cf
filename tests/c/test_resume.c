/* A run that is cancelled and resumed repeatedly produces the same bytes as an uninterrupted one. */
#include "formats/file.h"
#include "study/simulation.h"
#include "support.h"

#include <kindred/kindred.h>
#include <omp.h>
#include <unistd.h>

static bool cancel_after_countdown(void *calls_left, const kd_progress *progress) {
    assert_true(progress->done <= progress->total);
    return --*(long *)calls_left != 0;
}

static kd_string_view train_until_complete(const char *path, const kd_features *features, kd_train_options options,
                                           long calls_before_cancel, size_t *attempt_count) {
    kd_model *model = nullptr;
    kd_status status = KD_CANCELLED;
    options.checkpoint = (kd_checkpoint_options){kd_arena_format(&test_arena, "%s.checkpoint", path), true, 1000};
    for (*attempt_count = 0; status == KD_CANCELLED && *attempt_count < 200; ++*attempt_count) {
        long calls_left = calls_before_cancel ? calls_before_cancel + (long)*attempt_count : 0;
        kd_context context = {.seed = 3, .threads = 2, .progress = cancel_after_countdown, .user = &calls_left};
        status = kd_train(&model, nullptr, &(kd_train_data){.features = features}, &options, &context, &test_error);
    }
    assert_ok(status);
    assert_ok(kd_model_save(model, path, &test_error));
    kd_model_free(model);
    kd_string_view bytes;
    assert_ok(kd_file_map(&bytes, path, &test_error));
    unlink(path);
    unlink(options.checkpoint.path);
    return bytes;
}

static void check_recipe(kd_recipe recipe) {
    char directory[] = "resume-XXXXXX";
    assert_non_null(mkdtemp(directory));
    const char *path = kd_arena_format(&test_arena, "%s/model.safetensors", directory);
    kd_features *features;
    assert_ok(kd_simulate_features(&features, 0, "training", 600, &test_error));
    kd_train_options options = kd_train_defaults(recipe);
    options.min_images = options.min_tasks = 0;
    options.sae = (kd_sae_options){.latents = 32, .active = 4, .epochs = 10};
    options.width = 16;
    options.heads = 2;
    options.trials = 16;
    options.batch = 70; /* two microbatches */
    options.steps = 11;
    options.check_every = 3;
    options.validation_episodes = 6;

    size_t attempt_count;
    omp_set_num_threads(3);
    kd_string_view uninterrupted = train_until_complete(path, features, options, 0, &attempt_count);
    assert_int_equal(attempt_count, 1);
    kd_string_view interrupted = train_until_complete(path, features, options, 1, &attempt_count);
    assert_in_range(attempt_count, 8, 100);
    assert_true(kd_are_strings_equal(uninterrupted, interrupted));
    assert_int_equal(omp_get_max_threads(), 3);

    kd_file_unmap(uninterrupted);
    kd_file_unmap(interrupted);
    kd_features_free(features);
    assert_int_equal(rmdir(directory), 0); /* fails if any other file remains */
}

static void test_warm_recipe_resumes_exactly(void **state) {
    (void)state;
    check_recipe(KD_RECIPE_WARM);
}

static void test_paper_recipe_resumes_exactly(void **state) {
    (void)state;
    check_recipe(KD_RECIPE_PAPER);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(test_warm_recipe_resumes_exactly), TEST(test_paper_recipe_resumes_exactly)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
