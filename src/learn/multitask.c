/* The multitask control: the embedding, a norm, and a label head and an outcome head for every task. There are no
 * episodes, and so nothing to learn in context. An outcome head is only read where its task is positive. */
#include "core/context.h"

#include "learn/trainable.h"

static constexpr int MICROBATCH_SIZE = 512;

typedef struct multitask_trainable {
    kd_trainable trainable;
    kd_layout layout;
    kd_layer norm, heads; /* the label heads, and then the outcome heads */
    kd_sparse targets[2]; /* training, held-out: [images, tasks] of outcomes divided by their task's SD */

    kd_affine folded, d_folded;
    kd_weights embed, label_forward, label_backward;
    kd_matrix images, zeros, discarded_gradient;

    /* Buffers for one microbatch. */
    kd_matrix rows, gathered, embedded, logits, d_normed, d_embedded, sums;
    kd_normed normed;
    kd_code code;
    uint32_t *host_rows, *host_tasks;
    float *host_values, *host_sums;
} multitask_trainable;

/* A random sample of the training images, or all the held-out images. */
typedef struct image_sample {
    bool is_held_out;
    size_t image_count;
    uint64_t key;
} image_sample;

static size_t get_image_index(const multitask_trainable *multitask, image_sample sample, size_t i) {
    return sample.is_held_out
               ? i
               : kd_permute_index(kd_derive_key(sample.key, i / multitask->trainable.corpus->training_count),
                                  i % multitask->trainable.corpus->training_count,
                                  multitask->trainable.corpus->training_count);
}

static void upload_microbatch(multitask_trainable *multitask, image_sample sample, size_t first, size_t image_count) {
    const kd_sparse *targets = &multitask->targets[sample.is_held_out];
    size_t active_count = multitask->code.values.column_count;
    memset(multitask->host_values, 0, image_count * active_count * sizeof *multitask->host_values);
    for (size_t i = 0; i < image_count; i++) {
        size_t image = get_image_index(multitask, sample, first + i), start = targets->starts[image],
               entry_count = kd_sparse_count_row_entries(targets, image);
        multitask->host_rows[i] = (uint32_t)(KD_FEEDBACK_ROW + 1 + image +
                                             (sample.is_held_out ? multitask->trainable.corpus->training_count : 0));
        memcpy(multitask->host_tasks + i * active_count, targets->indices + start,
               entry_count * sizeof *multitask->host_tasks);
        memcpy(multitask->host_values + i * active_count, targets->values + start,
               entry_count * sizeof *multitask->host_values);
    }
    KD_RUN(multitask->trainable.device, upload, kd_slice_rows(multitask->rows, 0, image_count), multitask->host_rows);
    KD_RUN(multitask->trainable.device, upload, kd_slice_rows(multitask->code.latents, 0, image_count),
           multitask->host_tasks);
    KD_RUN(multitask->trainable.device, upload, kd_slice_rows(multitask->code.values, 0, image_count),
           multitask->host_values);
}

/* Returns the label heads if `half` is 0, and the outcome heads if it is 1. */
static kd_affine slice_heads(kd_affine heads, size_t half) {
    size_t task_count = heads.weight.row_count / 2;
    return (kd_affine){kd_slice_rows(heads.weight, half * task_count, task_count),
                       kd_slice_columns(heads.bias, half * task_count, task_count)};
}

static void run_microbatch(multitask_trainable *multitask, const kd_pass *pass, size_t image_count) {
    kd_device *device = multitask->trainable.device;
    kd_matrix gathered = kd_slice_rows(multitask->gathered, 0, image_count),
              embedded = kd_slice_rows(multitask->embedded, 0, image_count);
    kd_normed normed = {kd_slice_rows(multitask->normed.values, 0, image_count),
                        kd_slice_rows(multitask->normed.scale, 0, image_count)};
    kd_multitask readout = {
        kd_slice_rows(multitask->logits, 0, image_count),
        slice_heads(multitask->folded, 0).bias,
        normed.values,
        slice_heads(multitask->folded, 1),
        {kd_slice_rows(multitask->code.latents, 0, image_count), kd_slice_rows(multitask->code.values, 0, image_count)},
        pass->label_weight,
        pass->outcome_weight,
        kd_slice_rows(multitask->sums, 0, image_count),
        kd_slice_rows(multitask->d_normed, 0, image_count),
        slice_heads(multitask->d_folded, 0).bias,
        slice_heads(multitask->d_folded, 1)};
    KD_RUN(device, gather_rows, gathered, multitask->images, kd_slice_rows(multitask->rows, 0, image_count),
           (kd_matrix){});
    KD_RUN(device, apply_linear, embedded, gathered, &multitask->embed, false);
    KD_RUN(device, normalise_residual, normed, embedded, embedded, kd_repeat_row(multitask->zeros, image_count),
           multitask->zeros);
    KD_RUN(device, apply_linear, readout.logits, normed.values, &multitask->label_forward, false);
    KD_RUN(device, compute_multitask_readout, &readout);
    KD_RUN(device, download, multitask->host_sums, readout.sums);
    if (!pass->gradients.data)
        return;
    kd_matrix d_embedded = kd_slice_rows(multitask->d_embedded, 0, image_count);
    KD_RUN(device, add_outer_product, slice_heads(multitask->d_folded, 0).weight, readout.logits, normed.values);
    KD_RUN(device, apply_linear, readout.d_normed, readout.logits, &multitask->label_backward, true);
    KD_RUN(device, zero_matrix, d_embedded);
    KD_RUN(device, normalise_residual_backward, d_embedded, multitask->discarded_gradient, readout.d_normed, normed);
    KD_RUN(device, add_outer_product, kd_view_block(pass->gradients, multitask->layout.embedding), d_embedded,
           gathered);
}

static kd_status run_pass(double sums[KD_MULTITASK_SUM_COUNT], multitask_trainable *multitask, const kd_pass *pass,
                          image_sample sample, kd_error *error) {
    kd_device *device = multitask->trainable.device;
    kd_matrix weights = pass->weights, gradients = pass->gradients;
    KD_RUN(device, fold_norm, multitask->folded, kd_view_layer(weights, multitask->heads),
           kd_view_layer(weights, multitask->norm));
    KD_RUN(device, pack_weights, &multitask->embed, kd_view_block(weights, multitask->layout.embedding), false);
    KD_RUN(device, pack_weights, &multitask->label_forward, slice_heads(multitask->folded, 0).weight, false);
    if (gradients.data) {
        KD_RUN(device, pack_weights, &multitask->label_backward, slice_heads(multitask->folded, 0).weight, true);
        KD_RUN(device, zero_matrix, kd_view_block(gradients, multitask->layout.embedding));
        KD_RUN(device, zero_matrix, multitask->d_folded.weight);
        KD_RUN(device, zero_matrix, multitask->d_folded.bias);
    }
    kd_shard shard = kd_get_shard(pass->context->team, sample.image_count);
    for (size_t first = 0; first < shard.count; first += multitask->rows.row_count) {
        size_t image_count = kd_min(multitask->rows.row_count, shard.count - first);
        KD_CHECK(kd_report_progress(pass->context, pass->progress, error));
        upload_microbatch(multitask, sample, shard.start + first, image_count);
        run_microbatch(multitask, pass, image_count);
        for (size_t i = 0; i < image_count * KD_MULTITASK_SUM_COUNT; i++)
            sums[i % KD_MULTITASK_SUM_COUNT] += multitask->host_sums[i];
    }
    if (gradients.data)
        KD_RUN(device, fold_norm_backward, kd_view_layer(gradients, multitask->heads),
               kd_view_layer(gradients, multitask->norm), multitask->d_folded, kd_view_layer(weights, multitask->heads),
               kd_view_layer(weights, multitask->norm));
    return kd_device_get_status(device, error);
}

static kd_status run_step(kd_loss *out, kd_trainable *trainable, kd_pass pass, size_t step, kd_error *error) {
    multitask_trainable *multitask = (multitask_trainable *)trainable;
    image_sample sample = {false, multitask->trainable.options->batch, kd_derive_step_key(pass.context->seed, step)};
    size_t positive_count = 0, label_count = sample.image_count * multitask->trainable.corpus->tasks.task_count;
    double sums[KD_MULTITASK_SUM_COUNT] = {};
    for (size_t i = 0; i < sample.image_count; i++)
        positive_count += kd_sparse_count_row_entries(multitask->targets, get_image_index(multitask, sample, i));
    kd_objective objective = kd_objective_begin(&pass, multitask->trainable.device, &multitask->layout, label_count,
                                                positive_count, multitask->trainable.options->outcome_loss);
    KD_CHECK(run_pass(sums, multitask, &pass, sample, error));
    return kd_objective_end(out, &objective, &pass, sums[KD_LABEL_LOSS], sums[KD_SQUARED_ERROR], error);
}

static kd_status run_validation(kd_validation *out, kd_trainable *trainable, const kd_pass *pass, uint64_t key,
                                kd_error *error) {
    multitask_trainable *multitask = (multitask_trainable *)trainable;
    const kd_sparse *targets = &multitask->targets[1];
    size_t positive_count = targets->starts[targets->row_count];
    double sums[KD_MULTITASK_SUM_COUNT] = {}, mean = 0, total_sum_of_squares = 0;
    if (positive_count == 0)
        return KD_OK;
    KD_CHECK(run_pass(sums, multitask, pass, (image_sample){true, targets->row_count, key}, error));
    KD_CHECK(kd_allreduce_doubles(pass->context->team, sums, KD_MULTITASK_SUM_COUNT, error));
    for (size_t i = 0; i < positive_count; i++)
        mean += targets->values[i] / (double)positive_count;
    for (size_t i = 0; i < positive_count; i++)
        total_sum_of_squares += pow(targets->values[i] - mean, 2);
    out->accuracy = sums[KD_CORRECT] / (double)(targets->row_count * targets->column_count);
    out->outcome_r2 =
        total_sum_of_squares > 1e-9 * mean * mean ? 1 - sums[KD_SQUARED_ERROR] / total_sum_of_squares : NAN;
    return KD_OK;
}

/* Fills multitask->targets, and sets `*active_count` to the largest number of positive tasks of any image. */
static kd_status make_targets(size_t *active_count, multitask_trainable *multitask, kd_error *error) {
    const kd_task_set *training = &multitask->trainable.corpus->tasks,
                      *sets[] = {training, &multitask->trainable.corpus->validation_tasks};
    float *deviations = KD_NEW(&multitask->trainable.arena, float, training->task_count);
    KD_CHECK(KD_ALLOCATED(deviations, error));
    for (size_t task = 0; task < training->task_count; task++)
        deviations[task] =
            kd_compute_outcome_scale(training->positives.values + training->positives.starts[training->latents[task]],
                                     kd_sparse_count_row_entries(&training->positives, training->latents[task]));
    *active_count = 1;
    for (size_t split = 0; split < 2; split++) {
        kd_sparse *targets = &multitask->targets[split];
        KD_CHECK(kd_sparse_transpose(targets, &multitask->trainable.arena, &sets[split]->positives, training->latents,
                                     training->task_count, error));
        for (size_t i = 0; i < targets->starts[targets->row_count]; i++)
            targets->values[i] /= deviations[targets->indices[i]];
        for (size_t image = 0; image < targets->row_count; image++)
            *active_count = kd_max(*active_count, kd_sparse_count_row_entries(targets, image));
    }
    return KD_OK;
}

static void allocate_buffers(multitask_trainable *multitask, size_t active_count) {
    kd_device *device = multitask->trainable.device;
    kd_type compute_dtype = device->compute_dtype;
    size_t width = multitask->trainable.options->width, task_count = multitask->trainable.corpus->tasks.task_count,
           microbatch_size =
               kd_min(device->batch_multiplier * MICROBATCH_SIZE, kd_max(multitask->trainable.options->batch, 64));
    multitask->folded = kd_device_allocate_affine(device, 2 * task_count, width);
    multitask->d_folded = kd_device_allocate_affine(device, 2 * task_count, width);
    multitask->embed =
        (kd_weights){.output_count = width, .input_count = multitask->images.column_count, .type = compute_dtype};
    multitask->label_forward = (kd_weights){.output_count = task_count, .input_count = width, .type = compute_dtype};
    multitask->label_backward = (kd_weights){.output_count = width, .input_count = task_count, .type = compute_dtype};
    multitask->zeros = kd_device_allocate_matrix(device, 1, width, KD_F32);
    multitask->discarded_gradient = kd_device_allocate_matrix(device, 1, width, KD_F32);
    multitask->rows = kd_device_allocate_matrix(device, microbatch_size, 1, KD_WORD);
    multitask->gathered =
        kd_device_allocate_matrix(device, microbatch_size, multitask->images.column_count, compute_dtype);
    multitask->embedded = kd_device_allocate_matrix(device, microbatch_size, width, KD_F32);
    multitask->normed = (kd_normed){kd_device_allocate_matrix(device, microbatch_size, width, compute_dtype),
                                    kd_device_allocate_matrix(device, microbatch_size, 1, KD_F32)};
    multitask->logits = kd_device_allocate_matrix(device, microbatch_size, task_count, compute_dtype);
    multitask->d_normed = kd_device_allocate_matrix(device, microbatch_size, width, KD_F32);
    multitask->d_embedded = kd_device_allocate_matrix(device, microbatch_size, width, compute_dtype);
    multitask->sums = kd_device_allocate_matrix(device, microbatch_size, KD_MULTITASK_SUM_COUNT, KD_F32);
    multitask->code = (kd_code){kd_device_allocate_matrix(device, microbatch_size, active_count, KD_WORD),
                                kd_device_allocate_matrix(device, microbatch_size, active_count, KD_F32)};
    multitask->host_rows = KD_NEW(&multitask->trainable.arena, uint32_t, microbatch_size);
    multitask->host_tasks = KD_NEW(&multitask->trainable.arena, uint32_t, microbatch_size *active_count);
    multitask->host_values = KD_NEW(&multitask->trainable.arena, float, microbatch_size *active_count);
    multitask->host_sums = KD_NEW(&multitask->trainable.arena, float, microbatch_size *KD_MULTITASK_SUM_COUNT);
}

static void free_multitask(kd_trainable *trainable) {
    kd_arena_free(&trainable->arena);
    free(trainable);
}

kd_status kd_multitask_new(kd_trainable **out, kd_device *device, kd_matrix images, const kd_corpus *corpus,
                           const kd_train_options *options, const kd_team *communicator, kd_error *error) {
    (void)communicator;
    multitask_trainable *multitask = kd_alloc(1, sizeof *multitask);
    size_t active_count;
    KD_CHECK(KD_ALLOCATED(multitask, error));
    multitask->trainable = (kd_trainable){&multitask->layout,
                                          "multitask learning",
                                          "images",
                                          "images_seen",
                                          run_step,
                                          run_validation,
                                          free_multitask,
                                          device,
                                          corpus,
                                          options,
                                          {}};
    multitask->images = images;
    *out = &multitask->trainable;
    kd_layout_init(&multitask->layout, images.column_count - 2, options->width, true);
    multitask->norm = kd_layout_add_norm(&multitask->layout, "ln_f", options->width);
    multitask->heads = kd_layout_add_heads(&multitask->layout, corpus->tasks.task_count, options->width);
    KD_CHECK(make_targets(&active_count, multitask, error));
    allocate_buffers(multitask, active_count);
    KD_CHECK(KD_ARENA_STATUS(&multitask->trainable.arena, error));
    return kd_device_get_status(device, error);
}
