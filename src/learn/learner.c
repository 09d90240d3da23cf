#include "learn/learner.h"

#include "core/context.h"
#include "learn/backbone.h"

#include <assert.h>

kd_status kd_learner_new(kd_learner **out, kd_device *device, kd_matrix images, kd_learner_shape shape,
                         kd_error *error) {
    kd_status status;
    kd_learner *learner = kd_alloc(1, sizeof *learner);
    size_t width = shape.width, batch_trial_count = shape.episode_count * shape.trial_count;
    KD_TRY(KD_ALLOCATED(learner, error));
    learner->device = device;
    learner->shape = shape;
    kd_layout_init(&learner->layout, images.column_count - 2, width, !shape.no_embedding);
    KD_TRY(KD_ALLOCATED(learner->backbone =
                            (shape.is_lstm ? kd_lstm_new : kd_transformer_new)(device, &learner->layout, shape),
                        error));
    learner->final_norm = kd_layout_add_norm(&learner->layout, "ln_f", width);
    learner->heads = kd_layout_add_heads(&learner->layout, 1, width);
    learner->folded_heads = kd_device_allocate_affine(device, 2, width);
    learner->d_folded_heads = kd_device_allocate_affine(device, 2, width);
    kd_image_table_new(&learner->table, device, images, width, learner->backbone->projected_width,
                       kd_get_max_slot_count(batch_trial_count, images.row_count));
    learner->trials = kd_device_allocate_matrix(device, batch_trial_count, KD_TRIAL_WORDS, KD_WORD);
    learner->predictions = kd_device_allocate_matrix(device, batch_trial_count, 2, KD_F32);
    learner->d_stream = kd_device_allocate_matrix(device, learner->backbone->microbatch_size * shape.trial_count, width,
                                                  device->compute_dtype);
    KD_TRY(kd_device_get_status(device, error));
    *out = learner;
    learner = nullptr;
done:
    kd_learner_free(learner);
    return status;
}

void kd_learner_free(kd_learner *learner) {
    if (learner)
        free(learner->backbone);
    free(learner);
}

static void run_microbatch(kd_learner *learner, const kd_batch *batch, const kd_pass *pass, size_t first) {
    size_t episode_count = kd_min(learner->backbone->microbatch_size, batch->episode_count - first),
           row_count = episode_count * batch->trial_count;
    kd_microbatch microbatch = {pass, &learner->table,
                                kd_slice_rows(learner->trials, first * batch->trial_count, row_count),
                                batch->first_episode + first, episode_count};
    kd_stream stream = learner->backbone->forward(learner->backbone, &microbatch);
    kd_readout_loss loss = {microbatch.trials,    pass->label_weight,
                            pass->outcome_weight, kd_slice_rows(learner->d_stream, 0, row_count),
                            stream.d_bias,        learner->d_folded_heads,
                            batch->all_outcomes};
    KD_RUN(learner->device, compute_readout, kd_slice_rows(learner->predictions, first * batch->trial_count, row_count),
           stream.embedded, stream.update, stream.bias, learner->folded_heads, pass->gradients.data ? &loss : nullptr);
    if (pass->gradients.data)
        learner->backbone->backward(learner->backbone, &microbatch, loss.d_stream);
}

kd_status kd_learner_run(kd_learner *learner, const kd_batch *batch, const kd_pass *pass, kd_error *error) {
    kd_device *device = learner->device;
    kd_matrix weights = pass->weights, gradients = pass->gradients,
              embedding = kd_view_block(weights, learner->layout.embedding), d_projection = {};
    assert(batch->episode_count <= learner->shape.episode_count && batch->trial_count <= learner->shape.trial_count);
    kd_matrix projection = learner->backbone->begin_pass(&d_projection, learner->backbone, pass);
    KD_RUN(device, upload, kd_slice_rows(learner->trials, 0, batch->episode_count * batch->trial_count),
           batch->sequence);
    KD_RUN(device, fold_norm, learner->folded_heads, kd_view_layer(weights, learner->heads),
           kd_view_layer(weights, learner->final_norm));
    kd_image_table_forward(&learner->table, batch, embedding, projection);
    if (gradients.data) {
        kd_image_table_clear(&learner->table);
        KD_RUN(device, zero_matrix, gradients);
        KD_RUN(device, zero_matrix, learner->d_folded_heads.weight);
        KD_RUN(device, zero_matrix, learner->d_folded_heads.bias);
    }
    for (size_t first = 0; first < batch->episode_count; first += learner->backbone->microbatch_size) {
        kd_progress progress = pass->progress;
        progress.done += gradients.data ? first * kd_get_rank_count(pass->context->team) : 0;
        progress.done = kd_min(progress.done, progress.total);
        KD_CHECK(kd_report_progress(pass->context, progress, error));
        run_microbatch(learner, batch, pass, first);
    }
    if (gradients.data) {
        kd_matrix d_embedding = kd_view_block(gradients, learner->layout.embedding);
        kd_image_table_backward(&learner->table, d_embedding, d_projection, embedding, projection);
        if (learner->shape.no_embedding)
            KD_RUN(device, zero_matrix, kd_slice_columns(d_embedding, 1, learner->shape.width));
        learner->backbone->end_pass(learner->backbone, pass);
        KD_RUN(device, fold_norm_backward, kd_view_layer(gradients, learner->heads),
               kd_view_layer(gradients, learner->final_norm), learner->d_folded_heads,
               kd_view_layer(weights, learner->heads), kd_view_layer(weights, learner->final_norm));
    }
    return kd_device_get_status(device, error);
}

kd_status kd_learner_download_predictions(float *predictions, const kd_learner *learner, const kd_batch *batch,
                                          kd_error *error) {
    KD_RUN(learner->device, download, predictions,
           kd_slice_rows(learner->predictions, 0, batch->episode_count * batch->trial_count));
    return kd_device_get_status(learner->device, error);
}
