/* A study of simulated data, which uses the same jobs and file formats as real data. */
#include "core/context.h"
#include "formats/file.h"
#include "study/publish.h"
#include "study/run.h"
#include "study/simulation.h"

#include <unistd.h>

enum { TRAINING_IMAGE_COUNT = 8000, TEST_IMAGE_COUNT = 600, PARTICIPANT_COUNT = 40, TRIAL_COUNT = 300 };
enum { STUDY, TRAINING, TEST, CHOICES, STEPS, PATH_COUNT };

/* The prefix "simulated_" labels the inputs, and avoids overwriting a user's files. */
static const char *const file_names[PATH_COUNT] = {"simulated_study.yaml", "simulated_training.npy",
                                                   "simulated_test.npy", "simulated_choices.csv", KD_STEPS_DIRECTORY};

static const char study_text[] =
    "title: Kindred on a simulated world\n"
    "simulated: yes\n"
    "about: >-\n"
    "  Concepts were planted in features under strong nuisance variation, and simulated observers judged by\n"
    "  the concepts. Training saw only the features of other images.\n"
    "training: {images: simulated_training.npy}\n"
    "learners:\n"
    "  meta-learned:\n"
    "  direct: {recipe: direct}\n"
    "evaluations:\n"
    "  Simulated odd-one-out: {measure: triplets, data: simulated_choices.csv, images: simulated_test.npy}\n"
    "  Simulated episodes: {measure: icl}\n";

static kd_status save_simulated_inputs(const char *const paths[PATH_COUNT], uint64_t seed, kd_error *error) {
    kd_status status;
    kd_features *training = nullptr, *test = nullptr;
    KD_TRY(kd_file_save(paths[STUDY], study_text, strlen(study_text), error));
    KD_TRY(kd_simulate_features(&training, seed, "training", TRAINING_IMAGE_COUNT, error));
    KD_TRY(kd_simulate_features(&test, seed, "test", TEST_IMAGE_COUNT, error));
    KD_TRY(kd_features_save(training, paths[TRAINING], error));
    KD_TRY(kd_features_save(test, paths[TEST], error));
    KD_TRY(kd_save_simulated_choices(paths[CHOICES], seed, "test", test, PARTICIPANT_COUNT, TRIAL_COUNT, error));
done:
    kd_features_free(test);
    kd_features_free(training);
    return status;
}

/* The JSON result includes the learners' evaluation, in the format of `eval triplets`. */
static kd_status run_demo(kd_call *call) {
    kd_status status;
    json_t *results = nullptr;
    int lock;
    const char *directory = call->output ? call->output : "kindred-demo", *paths[PATH_COUNT];
    for (size_t i = 0; i < PATH_COUNT; i++)
        paths[i] = kd_arena_format(&call->arena, "%s/%s", directory, file_names[i]);
    KD_CHECK(KD_ARENA_STATUS(&call->arena, call->error));
    const char *report = kd_arena_format(&call->arena, "%s/report.html", directory);
    if (report && kd_file_exists(report) && !kd_file_exists(paths[STUDY]))
        return KD_FAIL(call->error, KD_ERROR_INPUT,
                       "%s is not the demo's, and would be replaced; choose another directory", report);
    KD_CHECK(kd_lock_output_directory(&lock, call, directory, paths[STEPS]));
    status = KD_WRITE(call->context, call->error, save_simulated_inputs(paths, call->context->seed, call->error));
    close(lock);
    KD_TRY(status);
    KD_TRY(kd_study_run(&results, call, paths[STUDY], directory));
    json_t *evaluation = json_array_get(json_object_get(results, "evaluations"), 1); /* entry 0 scores the base */
    KD_TRY(kd_call_add_json(call, json_incref(json_object_get(evaluation, "result"))));
done:
    json_decref(results);
    return status;
}

static const kd_option options[] = {
    KD_OPTION(TEXT, "output", "DIR", "the directory to write to (default kindred-demo)"), {}};

const kd_job kd_demo_job = {
    .name = "demo",
    .operands = "[-o DIR]",
    .summary = "run the whole job on a simulated world",
    .description =
        "Simulates image features with planted concepts, and observers who judge by those concepts. Then runs a study\n"
        "on them, as you would on real data, which ends in DIR/report.html. Nothing is downloaded.",
    .example = "kindred demo -o demo",
    .options = options,
    .run = run_demo};
