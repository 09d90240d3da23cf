/* In-context learning: how a learner's predictions improve within an episode, and whether its feedback is the cause. */
#include "core/context.h"
#include "core/random.h"
#include "eval/registry.h"
#include "formats/digest.h"
#include "learn/collection.h"
#include "learn/model.h"
#include "learn/serialization.h"
#include "learn/whitening.h"
#include "stats/tests.h"
#include "tasks/task_matrix.h"

#include <assert.h>
#include <math.h>

static constexpr size_t DEFAULT_EPISODE_COUNT = 20;
static constexpr size_t BATCH_EPISODE_COUNT = 64;
static constexpr size_t MIN_TRIAL_COUNT = 8;
static constexpr size_t SUFFICIENT_TASK_COUNT = 20;

typedef enum sum_kind { CORRECT_SUM, SQUARED_ERROR_SUM, OUTCOME_COUNT_SUM, SUM_KIND_COUNT } sum_kind;

enum { FEEDBACK, SHUFFLED_FEEDBACK, CONDITION_COUNT };
static const char *const condition_names[CONDITION_COUNT] = {"feedback", "shuffled feedback"};

typedef struct icl_evaluation {
    kd_result *result;
    const kd_tensors *tensors;
    json_t *record;     /* of the model's training */
    kd_context context; /* with the seed that the model was trained with */
    uint64_t episode_seed;
    kd_arena arena;
    kd_corpus corpus;
    kd_task_set *tasks;
    size_t episode_count; /* per task */
    bool predicts_outcomes;
    double *sums;    /* [conditions, sum kinds, trials, tasks] */
    double *scratch; /* [2, tasks] */
} icl_evaluation;

static size_t get_recorded_count(json_t *object, const char *key, size_t default_value) {
    double value = json_number_value(json_object_get(object, key));
    return value >= 1 && value < 1e9 ? (size_t)value : default_value;
}

static kd_status find_tasks(icl_evaluation *icl, const kd_train_data *data, const kd_train_options *options,
                            kd_error *error) {
    kd_status status;
    kd_sae *sae = nullptr;
    kd_tasks *encoded = nullptr;
    const kd_features *source = icl->corpus.sae_input;
    if (data->dense_tasks)
        return kd_corpus_set_dense_tasks(&icl->corpus, data->dense_tasks, options, &icl->context, error);
    if (!data->tasks) {
        KD_TRY(kd_sae_train(&sae, source, &options->sae, nullptr, &icl->context, error));
        KD_TRY(kd_sae_encode(&encoded, sae, source, &icl->context, error));
        kd_result_add_note(icl->result, "Tasks: from an SAE trained on %s.", source->name);
    }
    KD_TRY(kd_corpus_set_tasks(&icl->corpus, encoded ? encoded : data->tasks, options, &icl->context, error));
done:
    kd_tasks_free(encoded);
    kd_sae_free(sae);
    return status;
}

/* On the training features, the SAE is trained again exactly as it was. */
static kd_sae_options restore_sae_options(json_t *record, bool is_training_set) {
    json_t *sae = json_object_get(record, "sae");
    const char *precision = json_string_value(json_object_get(record, "precision"));
    return (kd_sae_options){.latents = is_training_set ? get_recorded_count(sae, "latents", KD_AUTO) : KD_AUTO,
                            .active = get_recorded_count(sae, "active", kd_sae_defaults().active),
                            .epochs = is_training_set ? get_recorded_count(sae, "epochs", KD_AUTO) : KD_AUTO,
                            .precision =
                                precision && strcmp(precision, "f32") == 0 ? KD_PRECISION_F32 : KD_PRECISION_AUTO};
}

/* Halves the episodes' length until enough tasks have the positives for one. */
static void select_episode_length(kd_task_set *tasks, size_t trial_count) {
    size_t sufficient_count = kd_min(tasks->task_count / 10 + 1, SUFFICIENT_TASK_COUNT);
    do {
        kd_task_set_select(tasks, kd_max(trial_count, MIN_TRIAL_COUNT), nullptr);
        trial_count /= 2;
    } while (tasks->task_count < sufficient_count);
}

/* Excludes the outliers and duplicates that training excluded, since they determine which images it held out. */
static kd_status repeat_screening(icl_evaluation *icl, const kd_train_data *data, const kd_train_options *options,
                                  kd_error *error) {
    json_t *recorded = json_object_get(icl->record, "excluded_images");
    if (!json_is_object(recorded))
        return KD_OK;
    kd_collection collection;
    kd_context quiet_context = icl->context;
    quiet_context.note = nullptr;
    KD_CHECK(kd_collection_screen(&collection, &icl->corpus, data, options, &quiet_context, error));
    json_t *exclusions = kd_collection_describe_exclusions(&collection);
    KD_CHECK(KD_ALLOCATED(exclusions, error));
    bool is_repeated = json_equal(exclusions, recorded);
    json_decref(exclusions);
    return is_repeated ? KD_OK
                       : KD_FAIL(error, KD_ERROR_INPUT,
                                 "%s: cannot tell which images training held out, because it left out other outliers; "
                                 "give the same --tasks-from as in training",
                                 data->features->name);
}

/* Of the features that the model was trained on, only the images that its training held out are used. */
static kd_status create_corpus(icl_evaluation *icl, const kd_train_data *data, kd_error *error) {
    json_t *digest = kd_digest_features(data->features);
    KD_CHECK(KD_ALLOCATED(digest, error));
    bool is_training_set = json_equal(digest, json_object_get(icl->record, "features"));
    json_decref(digest);
    if (is_training_set && json_is_object(json_object_get(icl->record, "validation")))
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the model was trained on all these images; give others, such as its --validation",
                       data->features->name);
    size_t trial_count = kd_min(get_recorded_count(icl->record, "trials", 120), KD_MAX_TRIALS);
    kd_train_options options = {.steps = is_training_set,
                                .trials = is_training_set ? trial_count : MIN_TRIAL_COUNT,
                                .sae = restore_sae_options(icl->record, is_training_set)};
    KD_CHECK(kd_corpus_new(&icl->corpus, data, &options, &icl->context, error));
    if (is_training_set)
        KD_CHECK(repeat_screening(icl, data, &options, error));
    KD_CHECK(find_tasks(icl, data, &options, error));
    icl->tasks = is_training_set ? &icl->corpus.validation_tasks : &icl->corpus.tasks;
    if (!is_training_set)
        select_episode_length(icl->tasks, trial_count);
    if (icl->tasks->task_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: no task has enough positives among the held-out images",
                       data->features->name);
    kd_result_add_note(icl->result,
                       is_training_set ? "Images: those that the model's training held out of this file."
                                       : "Images: all in the file, which is not the one that the model was trained on. "
                                         "Any that are in both were not held out.");
    return kd_tensors_read(&icl->tasks->scale, icl->tensors, "mag_std", (kd_shape){}, error);
}

/* Returns [tasks]. */
static double *get_sums(const icl_evaluation *icl, size_t condition, sum_kind kind, size_t trial) {
    return icl->sums + ((condition * SUM_KIND_COUNT + kind) * icl->tasks->trial_count + trial) * icl->tasks->task_count;
}

/* The first trial of an episode has no feedback, and stays as it is. */
static void shuffle_feedback(const kd_batch *batch, uint64_t key, size_t first_episode) {
    for (size_t episode = 0; episode < batch->episode_count; episode++) {
        kd_random random = {.key = kd_derive_key(key, first_episode + episode)};
        kd_trial *trials = batch->sequence + episode * batch->trial_count + 1;
        for (size_t remaining_count = batch->trial_count - 1; remaining_count > 1; remaining_count--) {
            kd_trial *drawn = &trials[kd_random_below(&random, remaining_count)];
            float feedback = drawn->feedback;
            drawn->feedback = trials[remaining_count - 1].feedback;
            trials[remaining_count - 1].feedback = feedback;
        }
    }
}

/* predictions: [episodes, trials, 2] are the label's logit and the outcome. */
static void accumulate_batch(const icl_evaluation *icl, const kd_batch *batch, const float *predictions,
                             size_t condition, size_t first_episode) {
    size_t trial_count = icl->tasks->trial_count;
    for (size_t i = 0; i < batch->episode_count * trial_count; i++) {
        const kd_trial *trial = &batch->sequence[i];
        size_t task = (first_episode + i / trial_count) % icl->tasks->task_count, position = i % trial_count;
        double weight = batch->all_outcomes ? 1 : trial->label;
        get_sums(icl, condition, CORRECT_SUM, position)[task] += (predictions[2 * i] > 0) == (trial->label != 0);
        get_sums(icl, condition, SQUARED_ERROR_SUM, position)[task] +=
            weight * pow(predictions[2 * i + 1] - trial->outcome, 2);
        get_sums(icl, condition, OUTCOME_COUNT_SUM, position)[task] += weight;
    }
}

static kd_status run_episodes(icl_evaluation *icl, kd_learner *learner, kd_pass pass, kd_error *error) {
    kd_batch batch;
    size_t trial_count = icl->tasks->trial_count, total_count = icl->tasks->task_count * icl->episode_count;
    float *predictions = KD_NEW(&icl->arena, float, 2 * trial_count * BATCH_EPISODE_COUNT);
    icl->sums = KD_NEW(&icl->arena, double,
                       kd_multiply_saturating(trial_count * CONDITION_COUNT * SUM_KIND_COUNT, icl->tasks->task_count));
    KD_CHECK(kd_batch_new(&batch, &icl->arena, BATCH_EPISODE_COUNT * trial_count, icl->corpus.features->row_count + 1,
                          error));
    for (size_t first = 0; first < total_count; first += BATCH_EPISODE_COUNT) {
        pass.progress = (kd_progress){"running episodes", "episodes", first, total_count};
        kd_batch_list(&batch, icl->tasks, kd_derive_key(icl->episode_seed, KD_FOR_VALIDATION), first,
                      kd_min(BATCH_EPISODE_COUNT, total_count - first));
        for (size_t condition = 0; condition < CONDITION_COUNT; condition++) {
            if (condition == SHUFFLED_FEEDBACK)
                shuffle_feedback(&batch, kd_derive_key(icl->episode_seed, KD_FOR_RESAMPLES), first);
            KD_CHECK(kd_learner_run(learner, &batch, &pass, error));
            KD_CHECK(kd_learner_download_predictions(predictions, learner, &batch, error));
            accumulate_batch(icl, &batch, predictions, condition, first);
        }
    }
    return KD_OK;
}

static kd_status run_learner(icl_evaluation *icl, size_t head_count, kd_error *error) {
    kd_status status;
    kd_device *device = nullptr;
    kd_learner *learner = nullptr;
    kd_matrix images;
    kd_learner_shape shape = kd_infer_learner_shape(icl->tensors);
    shape.head_count = head_count;
    shape.episode_count = BATCH_EPISODE_COUNT;
    shape.trial_count = icl->tasks->trial_count;
    if (!shape.is_lstm && (head_count == 0 || shape.width % (2 * head_count) != 0))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: say with --heads how many attention heads its width of %zu has",
                       kd_tensors_get_name(icl->tensors), shape.width);
    KD_TRY(kd_device_open(&device, kd_make_host_plan(kd_select_backend(), KD_F32), error));
    KD_TRY(kd_whitening_upload(&images, device, &(kd_whitening){}, &icl->corpus, error));
    KD_TRY(kd_learner_new(&learner, device, images, shape, error));
    const kd_layout *layout = &learner->layout;
    float *weights = KD_NEW(&icl->arena, float, layout->size);
    kd_pass pass = {.weights = kd_device_allocate_matrix(device, 1, layout->size, KD_F32), .context = &icl->context};
    KD_TRY(KD_ALLOCATED(weights, error));
    KD_TRY(kd_layout_import(weights, layout, icl->tensors, error));
    KD_RUN(device, upload, pass.weights, weights);
    KD_TRY(run_episodes(icl, learner, pass, error));
done:
    kd_learner_free(learner);
    kd_device_close(device);
    return status;
}

/* Estimates the accuracy or the error over the tasks, on trials first .. end - 1. `weights` combine the conditions. */
static kd_estimate estimate_over_tasks(const icl_evaluation *icl, sum_kind kind, size_t first, size_t end,
                                       const double weights[CONDITION_COUNT]) {
    if (kind != CORRECT_SUM && !icl->predicts_outcomes)
        return (kd_estimate){NAN, NAN, NAN, NAN};
    size_t task_count = icl->tasks->task_count;
    double *totals = icl->scratch, *counts = icl->scratch + task_count;
    memset(icl->scratch, 0, 2 * task_count * sizeof *icl->scratch);
    for (size_t trial = first; trial < end; trial++)
        for (size_t task = 0; task < task_count; task++) {
            totals[task] += weights[FEEDBACK] * get_sums(icl, FEEDBACK, kind, trial)[task] +
                            weights[SHUFFLED_FEEDBACK] * get_sums(icl, SHUFFLED_FEEDBACK, kind, trial)[task];
            counts[task] += kind == CORRECT_SUM ? (double)icl->episode_count
                                                : get_sums(icl, FEEDBACK, OUTCOME_COUNT_SUM, trial)[task];
        }
    /* The linearisation of a ratio of means. */
    double mean_count = kd_compute_mean(counts, task_count), ratio = kd_compute_mean(totals, task_count) / mean_count;
    for (size_t task = 0; task < task_count; task++)
        totals[task] = ratio + (totals[task] - ratio * counts[task]) / mean_count;
    return kd_estimate_mean(totals, task_count);
}

static const char *const column_names[] = {"trial", "accuracy",  "accuracy_low", "accuracy_high",
                                           "error", "error_low", "error_high"};

/* columns: [column_names, conditions, trials] are those of the tidy table. */
static void add_condition(const icl_evaluation *icl, size_t condition, double *columns) {
    assert(condition < CONDITION_COUNT);
    kd_result *result = icl->result;
    size_t trial_count = icl->tasks->trial_count, quarter = trial_count / 4;
    const double weights[] = {condition == FEEDBACK, condition == SHUFFLED_FEEDBACK};
    kd_coordinates coordinates = {.condition = condition_names[condition]};
    kd_result_set_estimate(result, coordinates, "accuracy",
                           estimate_over_tasks(icl, CORRECT_SUM, 0, trial_count, weights));
    kd_result_set_estimate(result, coordinates, "accuracy_first_quarter",
                           estimate_over_tasks(icl, CORRECT_SUM, 0, quarter, weights));
    kd_result_set_estimate(result, coordinates, "accuracy_last_quarter",
                           estimate_over_tasks(icl, CORRECT_SUM, trial_count - quarter, trial_count, weights));
    kd_result_set_estimate(result, coordinates, "error",
                           estimate_over_tasks(icl, SQUARED_ERROR_SUM, 0, trial_count, weights));
    for (size_t trial = 0; trial < trial_count; trial++) {
        kd_estimate accuracy = estimate_over_tasks(icl, CORRECT_SUM, trial, trial + 1, weights);
        kd_estimate squared_error = estimate_over_tasks(icl, SQUARED_ERROR_SUM, trial, trial + 1, weights);
        const double row[] = {(double)trial + 1,   accuracy.value,    accuracy.low,      accuracy.high,
                              squared_error.value, squared_error.low, squared_error.high};
        for (size_t column = 0; column < KD_LENGTH(row); column++)
            columns[(column * CONDITION_COUNT + condition) * trial_count + trial] = row[column];
        coordinates.trial = trial + 1;
        kd_result_set_estimate(result, coordinates, "accuracy", accuracy);
        kd_result_set_estimate(result, coordinates, "error", squared_error);
    }
}

static kd_status add_scores(icl_evaluation *icl, kd_error *error) {
    kd_result *result = icl->result;
    size_t trial_count = icl->tasks->trial_count, row_count = CONDITION_COUNT * trial_count;
    double *columns = KD_NEW(&result->arena, double, KD_LENGTH(column_names) * row_count);
    icl->scratch = KD_NEW(&icl->arena, double, 2 * icl->tasks->task_count);
    KD_CHECK(KD_ALLOCATED(columns && icl->scratch, error));
    kd_result_begin_table(result, row_count);
    kd_result_add_text_column(result, "condition", condition_names, CONDITION_COUNT, trial_count);
    for (size_t column = 0; column < KD_LENGTH(column_names); column++)
        kd_result_add_number_column(result, column_names[column], columns + column * row_count, row_count, 1);
    for (size_t condition = 0; condition < CONDITION_COUNT; condition++)
        add_condition(icl, condition, columns);
    kd_estimate gain = estimate_over_tasks(icl, CORRECT_SUM, 0, trial_count, (double[]){1, -1});
    kd_coordinates comparison = {.section = KD_SECTION_COMPARISONS,
                                 .condition = condition_names[FEEDBACK],
                                 .baseline = condition_names[SHUFFLED_FEEDBACK]};
    kd_result_set_estimate(result, comparison, "accuracy_difference", gain);
    kd_result_set_number(result, comparison, "p", gain.p);
    return KD_OK;
}

static void describe_result(const icl_evaluation *icl) {
    kd_result *result = icl->result;
    const kd_task_set *tasks = icl->tasks;
    kd_coordinates diagnostics = kd_make_coordinates(KD_SECTION_DIAGNOSTICS);
    size_t image_count = tasks->positives.column_count;
    kd_result_set_summary(result, "%zu episodes of %zu trials for each of %s, on %s.", icl->episode_count,
                          tasks->trial_count, kd_format_count(tasks->task_count, "task").text,
                          kd_format_count(image_count, "image").text);
    kd_result_set_count(result, diagnostics, "tasks", tasks->task_count);
    kd_result_set_count(result, diagnostics, "trials", tasks->trial_count);
    kd_result_set_count(result, diagnostics, "images", image_count);
    kd_result_count_exclusion(result, "rare_latents", tasks->positives.row_count - tasks->task_count,
                              "latents with too few positives for an episode");
    kd_result_add_note(result,
                       icl->predicts_outcomes
                           ? "Error: the outcome's mean squared error, on positive trials unless the tasks are dense."
                           : "Error: none, as the learner was not trained to predict outcomes.");
    kd_result_describe_intervals(result, tasks->task_count > 1 ? "95%, allowing for other tasks"
                                                               : "none, as there is only one task");
}

/* A count of 0 selects the default. */
static size_t get_episode_count(kd_option_list options) {
    size_t count = kd_get_count_option(options, "episodes", 0);
    return count > 0 ? count : DEFAULT_EPISODE_COUNT;
}

static kd_status check_options(kd_option_list options, kd_error *error) {
    return kd_check_range("--episodes", (double)get_episode_count(options), 1, 1e4, error);
}

/* Checkpoints of the paper's code record the number under "config", by either of two names. Returns 0 if unknown. */
static size_t get_head_count(kd_option_list options, json_t *record) {
    json_t *config = json_object_get(record, "config");
    size_t configured_count =
        get_recorded_count(config, "num_attention_heads", get_recorded_count(config, "num_heads", 0));
    size_t given_count = kd_get_count_option(options, "heads", 0);
    return given_count > 0 ? given_count : get_recorded_count(record, "heads", configured_count);
}

static kd_status check_learner(const kd_model *model, const kd_features *features, kd_error *error) {
    kd_learner_shape shape = kd_infer_learner_shape(kd_model_get_tensors(model));
    bool has_layers = shape.is_lstm || (shape.layer_count > 0 && shape.layer_count <= KD_MAX_LAYERS);
    if (shape.width > 0 && has_layers && (!shape.no_embedding || shape.width == features->width))
        return KD_OK;
    return KD_FAIL(error, KD_ERROR_INPUT,
                   "%s: the model has no learner that works in context; `direct` and multitask models have none",
                   kd_tensors_get_name(kd_model_get_tensors(model)));
}

static kd_status run_evaluation(kd_result *result, const kd_eval_arguments *arguments, const kd_context *context,
                                kd_error *error) {
    kd_status status;
    const kd_tensors *tensors = kd_model_get_tensors(arguments->model);
    json_t *record = kd_tensors_get_record(tensors);
    icl_evaluation icl = {.result = result,
                          .tensors = tensors,
                          .record = record,
                          .context = *context,
                          .episode_seed = context->seed,
                          .episode_count = get_episode_count(arguments->options),
                          .predicts_outcomes = !json_is_false(json_object_get(record, "outcome_loss"))};
    icl.context.seed = (uint64_t)json_integer_value(json_object_get(record, "seed"));
    KD_TRY(kd_model_check_features(arguments->model, arguments->images->features,
                                   kd_has_option(arguments->options, "allow-mismatch"), context, error));
    KD_TRY(check_learner(arguments->model, arguments->images->features, error));
    KD_TRY(create_corpus(&icl, arguments->images, error));
    KD_TRY(run_learner(&icl, get_head_count(arguments->options, record), error));
    KD_TRY(add_scores(&icl, error));
    describe_result(&icl);
done:
    kd_corpus_free(&icl.corpus);
    kd_arena_free(&icl.arena);
    return status;
}

static const kd_option options[] = {
    KD_TABLE_OPTION("condition and trial"),
    KD_OPTION(TASKS, "tasks", "TASKS", "ready tasks for the images (default: train an SAE on them)"),
    KD_REPEATED_OPTION(FEATURES, "tasks-from", "FEATURES",
                       "find the tasks in other features of the same images; may be repeated"),
    KD_REPEATED_OPTION(FEATURES, "dense-tasks", "FEATURES",
                       "take each column of these features as a task; may be repeated"),
    KD_COUNT_OPTION("episodes", "episodes per task (default 20)"),
    KD_COUNT_OPTION("heads", "attention heads, for a checkpoint that does not say"),
    KD_ALLOW_MISMATCH_OPTION,
    KD_REPORT_OPTION,
    KD_ITEMS_OPTION,
    KD_IMAGE_OPTIONS,
    KD_ENCODER_PRECISION_OPTION,
    {}};

const kd_evaluation kd_icl_evaluation = {
    .job =
        {.name = "eval icl",
         .operands = "MODEL INPUT...",
         .summary = "measure how a learner improves within an episode",
         .description =
             "Gives a learner's accuracy and outcome error by trial, and again with each episode's feedback shuffled.\n"
             "Of the file that the model was trained on, it takes only the images that training held out.",
         .example = "kindred eval icl model.safetensors photos.npy -o curves.csv",
         .fewest_operands = 2,
         .most_operands = SIZE_MAX,
         .options = options,
         .evaluation = &kd_icl_evaluation},
    .subject = KD_SUBJECT_LEARNER,
    .check = check_options,
    .run = run_evaluation};
