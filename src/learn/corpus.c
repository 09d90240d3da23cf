#include "learn/corpus.h"

#include "core/context.h"
#include "core/join.h"
#include "core/random.h"
#include "tasks/dense_tasks.h"

static constexpr int HOLD_OUT_DIVISOR = 10;
static constexpr int MAX_HELD_OUT_COUNT = 20000;
static constexpr int TARGET_VALIDATION_TASK_COUNT = 100;
static constexpr int MIN_VALIDATION_TRIAL_COUNT = 8;

/* Chooses the held-out images, and lists the training rows and then the held-out rows in corpus->rows and
 * corpus->task_rows. */
static kd_status split_images(kd_corpus *corpus, const kd_train_data *data, const kd_train_options *options,
                              uint64_t seed, kd_error *error) {
    const kd_features *all_features = corpus->features;
    const uint32_t *order = kd_ids_argsort(&corpus->arena, all_features->ids, all_features->row_count);
    bool *is_held_out = KD_NEW(&corpus->arena, bool, all_features->row_count);
    corpus->rows = KD_NEW(&corpus->arena, uint32_t, all_features->row_count);
    corpus->task_rows = KD_NEW(&corpus->arena, uint32_t, all_features->row_count);
    KD_CHECK(KD_ARENA_STATUS(&corpus->arena, error));

    if (data->validation)
        corpus->held_out_count = all_features->row_count - corpus->input_count;
    else if (options->steps > 0)
        corpus->held_out_count = kd_min(all_features->row_count / HOLD_OUT_DIVISOR, MAX_HELD_OUT_COUNT);
    corpus->training_count = all_features->row_count - corpus->held_out_count;
    uint64_t key = kd_derive_key(seed, KD_FOR_HOLD_OUT);
    for (size_t i = 0; i < corpus->held_out_count; i++) {
        size_t row =
            data->validation ? corpus->training_count + i : order[kd_permute_index(key, i, all_features->row_count)];
        is_held_out[row] = true;
    }
    size_t next[2] = {0, corpus->training_count};
    for (size_t i = 0; i < all_features->row_count; i++)
        corpus->rows[next[is_held_out[order[i]]]++] = order[i];
    for (size_t i = 0; i < all_features->row_count; i++)
        corpus->task_rows[i] = corpus->joined_rows[corpus->rows[i]];
    return KD_OK;
}

/* Sets joined[i] to the row of the task source `name` that has the image of row i of `features`. */
static kd_status join_rows(uint32_t *joined, const kd_features *features, const kd_ids *ids, size_t row_count,
                           const char *name, const kd_context *context, kd_error *error) {
    if (!features->ids != !ids)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s has no ids, but %s has; name its rows with --items FILE",
                       ids ? features->name : name, ids ? name : features->name);
    if (!ids) {
        if (row_count != features->row_count)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s has %zu rows and %s has %zu, and neither has ids to join them by",
                           features->name, features->row_count, name, row_count);
        kd_emit_warning(context, "neither %s nor %s has ids, so their rows are joined by position", features->name,
                        name);
        return KD_OK;
    }
    KD_CHECK(kd_join_ids(joined, features->ids, ids, KD_MATCH_NAME, error));
    size_t missing_count = 0, first_missing = 0;
    for (size_t row = 0; row < features->row_count; row++)
        if (joined[row] == KD_NONE && missing_count++ == 0)
            first_missing = row;
    if (missing_count == 0)
        return KD_OK;
    kd_error_set(error, "%s: ", features->name);
    kd_join_explain(error, kd_ids_get(features->ids, first_missing), missing_count, features->row_count, ids, name);
    return KD_ERROR_INPUT;
}

kd_status kd_corpus_new(kd_corpus *corpus, const kd_train_data *data, const kd_train_options *options,
                        const kd_context *context, kd_error *error) {
    *corpus = (kd_corpus){.features = data->features, .input_count = data->features->row_count};
    if (!!data->tasks + !!data->tasks_from + !!data->dense_tasks > 1)
        return KD_FAIL(error, KD_ERROR_OPTION, "give only one of --tasks, --tasks-from and --dense-tasks");
    if (data->validation) {
        KD_CHECK(kd_features_stack(&corpus->owned_features, (const kd_features *[]){data->features, data->validation},
                                   2, error));
        corpus->features = corpus->owned_features;
    }
    corpus->sae_input = data->tasks_from ? data->tasks_from : corpus->features;

    const kd_features *all_features = corpus->features,
                      *source = data->dense_tasks ? data->dense_tasks : data->tasks_from;
    uint32_t *joined = kd_ids_argsort(&corpus->arena, nullptr, all_features->row_count);
    corpus->joined_rows = joined;
    KD_CHECK(KD_ARENA_STATUS(&corpus->arena, error));
    if (data->tasks)
        KD_CHECK(join_rows(joined, all_features, data->tasks->ids, data->tasks->matrix.row_count, data->tasks->name,
                           context, error));
    else if (source)
        KD_CHECK(join_rows(joined, all_features, source->ids, source->row_count, source->name, context, error));
    return split_images(corpus, data, options, context->seed, error);
}

/* Removes the rows of the SAE's input that belong only to excluded images, and renumbers the joined rows. */
static kd_status exclude_from_sae_input(kd_corpus *corpus, const bool *is_excluded, bool is_separate, kd_error *error) {
    const kd_features *input = corpus->sae_input;
    size_t image_count = corpus->features->row_count;
    bool *is_dropped = KD_NEW(&corpus->arena, bool, input->row_count);
    uint32_t *new_rows = KD_NEW(&corpus->arena, uint32_t, input->row_count);
    KD_CHECK(KD_ARENA_STATUS(&corpus->arena, error));
    for (size_t i = 0; i < image_count; i++)
        is_dropped[corpus->joined_rows[i]] = true;
    for (size_t i = 0; i < image_count; i++)
        is_dropped[corpus->joined_rows[i]] &= is_excluded[i];
    for (size_t row = 1; row < input->row_count; row++)
        new_rows[row] = new_rows[row - 1] + !is_dropped[row - 1];
    for (size_t i = 0; i < image_count; i++)
        corpus->joined_rows[i] = new_rows[corpus->joined_rows[i]];
    return is_separate ? kd_features_drop_rows(&corpus->owned_sae_input, input, is_dropped, error) : KD_OK;
}

kd_status kd_corpus_exclude_images(kd_corpus *corpus, const bool *is_excluded, const kd_train_data *data,
                                   const kd_train_options *options, uint64_t seed, kd_error *error) {
    kd_features *kept;
    if (!data->tasks && !data->dense_tasks)
        KD_CHECK(exclude_from_sae_input(corpus, is_excluded, data->tasks_from != nullptr, error));
    KD_CHECK(kd_features_drop_rows(&kept, corpus->features, is_excluded, error));
    for (size_t row = 0, next = 0; row < corpus->features->row_count; row++) {
        corpus->input_count -= is_excluded[row] && row < data->features->row_count;
        if (!is_excluded[row])
            corpus->joined_rows[next++] = corpus->joined_rows[row];
    }
    kd_features_free(corpus->owned_features);
    corpus->features = corpus->owned_features = kept;
    corpus->sae_input = corpus->owned_sae_input ? corpus->owned_sae_input : kept;
    return split_images(corpus, data, options, seed, error);
}

/* A small validation set has few tasks with enough positives, so the episode length is halved until enough tasks
 * qualify. */
static void select_validation_tasks(kd_corpus *corpus, const kd_context *context) {
    kd_task_set *set = &corpus->validation_tasks;
    size_t target_task_count = kd_min(corpus->tasks.task_count / 10 + 1, TARGET_VALIDATION_TASK_COUNT);
    kd_task_set_select(set, corpus->tasks.trial_count, &corpus->tasks);
    while (set->task_count < target_task_count && set->trial_count / 2 >= MIN_VALIDATION_TRIAL_COUNT)
        kd_task_set_select(set, set->trial_count / 2, &corpus->tasks);
    if (set->task_count == 0)
        kd_emit_warning(context, "no task has enough positives among the %zu held-out images, so nothing is validated",
                        corpus->held_out_count);
}

kd_status kd_corpus_set_tasks(kd_corpus *corpus, const kd_tasks *tasks, const kd_train_options *options,
                              const kd_context *context, kd_error *error) {
    KD_CHECK(kd_task_set_new(&corpus->tasks, &corpus->arena, &tasks->matrix, corpus->task_rows, corpus->training_count,
                             error));
    corpus->tasks.first_row = KD_FEEDBACK_ROW + 1;
    kd_task_set_select(&corpus->tasks, options->trials, nullptr);
    size_t min_task_count = kd_max(options->min_tasks, 1);
    if (corpus->tasks.task_count < min_task_count) {
        kd_error_set(error,
                     "%s: too few tasks: %zu of %zu latents have %zu positives and negatives among the %zu training "
                     "images, and the recipe needs %zu.\nAdd images, or shorten the episodes with --trials.",
                     tasks->name, corpus->tasks.task_count, tasks->matrix.column_count, options->trials,
                     corpus->training_count, min_task_count);
        if (corpus->tasks.task_count > 0)
            kd_error_append(error, " --allow-small trains regardless.");
        return KD_ERROR_INPUT;
    }
    if (options->steps == 0)
        return KD_OK;

    kd_task_set *validation_tasks = &corpus->validation_tasks;
    KD_CHECK(kd_task_set_new(validation_tasks, &corpus->arena, &tasks->matrix,
                             corpus->task_rows + corpus->training_count, corpus->held_out_count, error));
    validation_tasks->first_row = corpus->tasks.first_row + (uint32_t)corpus->training_count;
    validation_tasks->scale = corpus->tasks.scale;
    if (options->learner != KD_LEARNER_MULTITASK)
        select_validation_tasks(corpus, context);
    return KD_OK;
}

kd_status kd_corpus_set_dense_tasks(kd_corpus *corpus, const kd_features *source, const kd_train_options *options,
                                    const kd_context *context, kd_error *error) {
    kd_tasks *positives;
    float *thresholds = KD_NEW(&corpus->arena, float, source->width), deviation;
    KD_CHECK(KD_ALLOCATED(thresholds, error));
    KD_CHECK(kd_create_dense_tasks(&positives, thresholds, &deviation, source, corpus->task_rows,
                                   corpus->training_count, error));
    kd_status status = kd_corpus_set_tasks(corpus, positives, options, context, error);
    kd_tasks_free(positives);
    kd_task_set *sets[] = {&corpus->tasks, &corpus->validation_tasks};
    for (size_t i = 0; i < 2; i++) {
        sets[i]->dense = source;
        sets[i]->dense_rows = corpus->task_rows + i * corpus->training_count;
        sets[i]->thresholds = thresholds;
        sets[i]->scale = deviation;
    }
    return status;
}

void kd_corpus_free(kd_corpus *corpus) {
    kd_arena_free(&corpus->arena);
    kd_features_free(corpus->owned_features);
    kd_features_free(corpus->owned_sae_input);
    *corpus = (kd_corpus){};
}
