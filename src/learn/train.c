/* One training run: find the tasks, initialise the weights, train, and express the result in the basis of the
 * features. */
#include "core/context.h"
#include "core/random.h"
#include "formats/column_record.h"
#include "formats/digest.h"
#include "formats/origin.h"
#include "learn/collection.h"
#include "learn/loop.h"
#include "learn/model.h"
#include "learn/rarity.h"
#include "learn/recipes.h"
#include "learn/serialization.h"
#include "learn/warm_start.h"
#include "tasks/sae.h"
#include "tasks/task_matrix.h"

/* A validation accuracy below this is close to chance, and causes a warning. */
static constexpr double MIN_USEFUL_ACCURACY = 0.53;

typedef struct training_run {
    const kd_train_data *data;
    const kd_context *context;
    kd_train_options options;
    kd_type compute_dtype;
    kd_arena arena;
    kd_corpus corpus;
    kd_collection collection;
    kd_checkpoint checkpoint;
    kd_whitening whitening;
    kd_rarity rarity;
    kd_tensors *model;
    kd_train_cost cost;
} training_run;

static bool needs_sae(const training_run *run) {
    return !run->data->tasks && !run->data->dense_tasks;
}

static json_t *digest_task_source(const kd_train_data *data) {
    if (data->tasks)
        return kd_digest_sparse(&data->tasks->matrix, data->tasks->ids);
    const kd_features *source = data->dense_tasks ? data->dense_tasks : data->tasks_from;
    return source ? kd_digest_features(source) : json_string("features");
}

/* Returns every setting and input that determines the model, except the step count. It identifies a checkpoint, and
 * is stored in the model's record. */
static json_t *describe_run(const training_run *run) {
    const kd_train_data *data = run->data;
    const kd_sae_options *sae = &run->options.sae;
    json_t *description = kd_describe_train_settings(&run->options);
    json_t *inputs = json_pack(
        "{s:I, s:b, s:o, s:o, s:o, s:o, s:o, s:o}", "seed", (json_int_t)run->context->seed, "dense_tasks",
        data->dense_tasks != nullptr, "origin", kd_origin_to_portable_json(&data->features->origin), "features",
        kd_digest_features(data->features), "validation",
        data->validation ? kd_digest_features(data->validation) : json_null(), "task_source", digest_task_source(data),
        "excluded_images", kd_collection_describe_exclusions(&run->collection), "sae",
        !needs_sae(run) ? json_null()
                        : json_pack("{s:I, s:I, s:I}", "latents", (json_int_t)sae->latents, "active",
                                    (json_int_t)sae->active, "epochs", (json_int_t)sae->epochs));
    if (json_object_update_new(description, inputs) == 0 && kd_record_columns(description, data->features))
        return description;
    json_decref(description);
    return nullptr;
}

/* Creates the corpus without outliers and duplicates, and resolves the options for the images that remain. */
static kd_status prepare_corpus(training_run *run, kd_error *error) {
    size_t requested_trial_count = run->options.trials;
    KD_CHECK(kd_train_check(&run->options, run->data->dense_tasks != nullptr, error));
    KD_CHECK(kd_train_resolve(&run->options, run->data->features, error));
    KD_CHECK(kd_corpus_new(&run->corpus, run->data, &run->options, run->context, error));
    KD_CHECK(kd_collection_screen(&run->collection, &run->corpus, run->data, &run->options, run->context, error));
    KD_CHECK(kd_collection_check_variety(&run->collection, &run->corpus, &run->options, run->context, error));
    run->options.trials = kd_select_trial_count(requested_trial_count, run->corpus.input_count);
    return needs_sae(run) ? kd_sae_resolve(&run->options.sae, run->corpus.sae_input, error) : KD_OK;
}

static kd_status prepare_run(training_run *run, kd_error *error) {
    KD_CHECK(prepare_corpus(run, error));
    KD_CHECK(kd_tensors_new(&run->model, KD_MODEL_KIND, error));
    json_t *description = describe_run(run);
    kd_status status = kd_checkpoint_open(&run->checkpoint, &run->options.checkpoint, description, run->context, error);
    if (status == KD_OK)
        status = kd_tensors_annotate(run->model, json_incref(description), error);
    char *text = nullptr;
    status = status ? status : kd_json_dump(&text, json_incref(description), error);
    status = status ? status
                    : kd_check_ranks_match(run->context->team, kd_hash_string(kd_view_string(text)),
                                           "the inputs' contents", error);
    free(text);
    json_decref(description);
    return status;
}

/* Rank 0 finds the tasks and broadcasts them, because another CPU could round differently and find others. */
static kd_status broadcast_tasks(kd_tasks **sae_tasks, const training_run *run, kd_error *error) {
    kd_team *communicator = run->context->team;
    const kd_features *input = run->corpus.sae_input;
    if (!kd_is_root_rank(communicator)) {
        KD_CHECK(kd_tasks_allocate(sae_tasks, input->ids, input->name, error));
        KD_CHECK(kd_sparse_new(&(*sae_tasks)->matrix, &(*sae_tasks)->arena, input->row_count, run->options.sae.latents,
                               kd_multiply_saturating(input->row_count, run->options.sae.active), error));
    }
    const kd_sparse *matrix = &(*sae_tasks)->matrix;
    KD_CHECK(kd_broadcast_bytes(communicator, matrix->starts, (matrix->row_count + 1) * sizeof *matrix->starts, error));
    KD_CHECK(kd_broadcast_bytes(communicator, matrix->indices,
                                matrix->starts[matrix->row_count] * sizeof *matrix->indices, error));
    return kd_broadcast_bytes(communicator, matrix->values, matrix->starts[matrix->row_count] * sizeof *matrix->values,
                              error);
}

static kd_status find_tasks(training_run *run, kd_error *error) {
    kd_status status;
    kd_sae *sae = nullptr;
    kd_tasks *sae_tasks = nullptr;
    if (needs_sae(run) && kd_is_root_rank(run->context->team)) {
        KD_TRY(kd_sae_fit(&sae, run->corpus.sae_input, &run->options.sae, run->compute_dtype, &run->checkpoint,
                          run->context, error));
        KD_TRY(kd_sae_encode(&sae_tasks, sae, run->corpus.sae_input, run->context, error));
    }
    if (needs_sae(run))
        KD_TRY(broadcast_tasks(&sae_tasks, run, error));
    if (run->data->dense_tasks)
        KD_TRY(kd_corpus_set_dense_tasks(&run->corpus, run->data->dense_tasks, &run->options, run->context, error));
    else
        KD_TRY(kd_corpus_set_tasks(&run->corpus, sae_tasks ? sae_tasks : run->data->tasks, &run->options, run->context,
                                   error));
    const kd_corpus *corpus = &run->corpus;
    status = kd_tensors_annotate(run->model,
                                 json_pack("{s:s, s:s, s:o, s:I, s:I, s:I, s:I, s:I, s:I, s:n}", "kindred_version",
                                           KD_VERSION, "precision", kd_get_type_name(run->compute_dtype),
                                           "substitute_tasks", run->data->tasks ? json_null() : json_true(), "tasks",
                                           (json_int_t)corpus->tasks.task_count, "training_images",
                                           (json_int_t)corpus->training_count, "validation_images",
                                           (json_int_t)corpus->held_out_count, "validation_tasks",
                                           (json_int_t)corpus->validation_tasks.task_count, "steps", (json_int_t)0,
                                           "episodes", (json_int_t)0, "validation_accuracy"),
                                 error);
done:
    kd_tasks_free(sae_tasks);
    kd_sae_free(sae);
    return status;
}

static kd_status initialise_weights(float **out, training_run *run, const kd_layout *layout, kd_error *error) {
    *out = KD_NEW(&run->arena, float, layout->size);
    KD_CHECK(KD_ALLOCATED(*out, error));
    kd_layout_randomise(*out, layout, kd_derive_key(run->context->seed, KD_FOR_WEIGHTS));
    if (run->options.start != KD_START_WARM)
        return KD_OK;
    return kd_compute_warm_start(*out + layout->embedding.offset, &run->corpus, &run->whitening, run->rarity.ranks,
                                 &run->options, run->context->seed, error);
}

/* Returns the basis of the embedding's input. With a warm start, its origin is the mean of the rare images, which
 * the representation maps to 0. */
static kd_whitening get_input_basis(const training_run *run) {
    return (kd_whitening){run->rarity.centre ? run->rarity.centre : run->whitening.mean, run->whitening.matrix};
}

static kd_status export_weights(training_run *run, const kd_layout *layout, float *weights, kd_error *error) {
    kd_whitening basis = get_input_basis(run);
    float *scale;
    KD_CHECK(kd_whitening_fold(weights + layout->embedding.offset, run->options.width, run->corpus.features->width,
                               &basis, error));
    KD_CHECK(kd_layout_export(run->model, layout, weights, error));
    KD_CHECK(kd_tensors_write(&scale, run->model, "mag_std", (kd_shape){}, error));
    *scale = run->corpus.tasks.scale;
    return KD_OK;
}

/* Initialises and trains the weights. A run of 0 steps needs only the initial embedding, and creates no learner. */
static kd_status train_weights(training_run *run, kd_error *error) {
    kd_status status;
    const kd_train_options *options = &run->options;
    kd_loop loop = {
        .corpus = &run->corpus, .options = options, .checkpoint = &run->checkpoint, .context = run->context};
    kd_layout layout;
    float *weights;
    kd_layout_init(&layout, run->corpus.features->width, options->width, options->embed);
    if (options->steps > 0) {
        kd_matrix images;
        kd_whitening basis = get_input_basis(run);
        kd_trainable_constructor *create_trainable =
            options->learner == KD_LEARNER_MULTITASK ? kd_multitask_new : kd_episodic_new;
        KD_TRY(kd_device_open_for_context(&loop.device, run->context, run->compute_dtype, error));
        KD_TRY(kd_whitening_upload(&images, loop.device, &basis, &run->corpus, error));
        KD_TRY(
            create_trainable(&loop.trainable, loop.device, images, &run->corpus, options, run->context->team, error));
        layout = *loop.trainable->layout;
    }
    KD_TRY(initialise_weights(&weights, run, &layout, error));
    if (loop.trainable)
        KD_TRY(kd_loop_run(run->model, &run->cost, weights, &loop, error));
    KD_TRY(export_weights(run, &layout, weights, error));
done:
    if (loop.trainable)
        loop.trainable->free(loop.trainable);
    kd_device_close(loop.device);
    return status;
}

static kd_status export_training_summary(training_run *run, kd_error *error) {
    kd_training_summary summary = {.profile = run->collection.profile};
    KD_CHECK(kd_signature_fit(&summary.signature, &run->arena, run->collection.images, error));
    return kd_training_summary_export(run->model, &summary, error);
}

static void warn_if_near_chance(const training_run *run) {
    json_t *accuracy = json_object_get(kd_tensors_get_record(run->model), "validation_accuracy");
    if (json_is_real(accuracy) && json_real_value(accuracy) < MIN_USEFUL_ACCURACY)
        kd_emit_warning(run->context,
                        "the learner is near chance on held-out images (accuracy %.3f), so it has learned little",
                        json_real_value(accuracy));
}

kd_status kd_train(kd_model **out, kd_train_cost *cost, const kd_train_data *data, const kd_train_options *options,
                   const kd_context *context, kd_error *error) {
    kd_status status;
    training_run run = {.data = data,
                        .context = context,
                        .options = *options,
                        .compute_dtype = kd_select_compute_dtype(options->precision, context)};
    kd_model *model = nullptr;
    int previous_thread_count = kd_threads_apply(context);
    KD_TRY(prepare_run(&run, error));
    KD_TRY(find_tasks(&run, error));
    if (run.options.whiten)
        KD_TRY(kd_whitening_fit(&run.whitening, &run.arena, &run.corpus, error));
    if (run.options.start == KD_START_WARM)
        KD_TRY(kd_rarity_fit(&run.rarity, &run.arena, &run.corpus, &run.whitening, error));
    KD_TRY(train_weights(&run, error));
    KD_TRY(export_training_summary(&run, error));
    warn_if_near_chance(&run);
    status = kd_model_from_tensors(&model, run.model, error);
    run.model = nullptr;
    if (status == KD_OK && cost)
        *cost = run.cost;
done:
    kd_tensors_free(run.model);
    kd_corpus_free(&run.corpus);
    kd_arena_free(&run.arena);
    kd_threads_restore(previous_thread_count);
    status = kd_synchronize_status(context->team, kd_checkpoint_close(&run.checkpoint, status, error), error);
    if (status == KD_OK)
        *out = model;
    else
        kd_model_free(model);
    return status;
}
