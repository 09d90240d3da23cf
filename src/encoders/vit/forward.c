/* The forward pass of the ViT. */
#include "encoders/vit/network.h"

#include <assert.h>

size_t kd_vit_get_tap_width(const kd_vit *vit, kd_tap tap) {
    return tap.pooling == KD_POOL_HEAD ? vit->head.output_width : vit->config.width;
}

kd_status kd_vit_pass_open(kd_vit_pass *pass, const kd_vit *vit, size_t batch_size, kd_error *error) {
    *pass = (kd_vit_pass){.vit = vit};
    KD_CHECK(kd_device_open(&pass->device, vit->device->plan, error));
    kd_device *device = pass->device;
    const kd_vit_block *block = vit->blocks;
    size_t row_count = batch_size * vit->token_count, width = vit->config.width,
           input_count = vit->embedding.weights.input_count;
    pass->input = KD_NEW(&pass->arena, float, kd_multiply_saturating(row_count, input_count));
    pass->tokens = KD_NEW(&pass->arena, float, kd_multiply_saturating(row_count, width));
    pass->patches = kd_device_allocate_matrix(device, row_count, input_count, KD_F32);

    pass->stream = kd_device_allocate_matrix(device, row_count, width, KD_F32);
    pass->final = kd_device_allocate_matrix(device, row_count, width, KD_F32);
    pass->normed = kd_device_allocate_matrix(device, row_count, width, device->compute_dtype);
    /* Attention and the MLP share one buffer, which therefore stays in the cache. */
    kd_matrix shared_buffer = kd_device_allocate_matrix(
        device, row_count, kd_max(3 * width, block->up.weights.output_count), device->compute_dtype);
    KD_CHECK(kd_device_get_status(device, error));
    pass->qkv = kd_view_matrix(shared_buffer, 0, row_count, 3 * width);
    pass->gated = pass->hidden = kd_view_matrix(shared_buffer, 0, row_count, block->up.weights.output_count);
    if (block->down.weights.input_count != pass->hidden.column_count)
        pass->gated =
            kd_device_allocate_matrix(device, row_count, block->down.weights.input_count, device->compute_dtype);
    KD_CHECK(KD_ARENA_STATUS(&pass->arena, error));
    return kd_device_get_status(device, error);
}

void kd_vit_pass_close(kd_vit_pass *pass) {
    kd_device_close(pass->device);
    kd_arena_free(&pass->arena);
}

/* out (+)= x times the weights of `layer`. The following operation adds the bias. */
static void apply_layer(kd_device *device, kd_matrix out, kd_matrix x, const kd_vit_layer *layer, bool accumulate) {
    if (layer->weights.type == KD_INT8)
        KD_RUN(device, apply_linear_int8, out, x, &layer->weights, layer->scales, accumulate);
    else
        KD_RUN(device, apply_linear, out, x, &layer->weights, accumulate);
}

static void embed_patches(const kd_vit_pass *pass) {
    const kd_vit *vit = pass->vit;
    for (size_t row = 0; row < pass->stream.row_count; row += vit->token_count)
        KD_RUN(pass->device, copy_matrix, kd_slice_rows(pass->stream, row, vit->token_count), vit->initial_stream);
    KD_RUN(pass->device, upload, pass->patches, pass->input);
    apply_layer(pass->device, pass->stream, pass->patches, &vit->embedding, true);
    if (vit->first_norm.weight.data)
        KD_RUN(pass->device, apply_layer_norm, pass->stream, pass->stream, vit->zeros, vit->first_norm,
               (float)vit->config.epsilon);
}

/* Runs one transformer block on pass->normed, and adds its output to pass->stream. The next `apply_layer_norm`
 * operation adds block->down.bias. */
static void run_block(const kd_vit_pass *pass, const kd_vit_block *block) {
    const kd_vit *vit = pass->vit;
    apply_layer(pass->device, pass->qkv, pass->normed, &block->qkv, false);
    KD_RUN(pass->device, compute_image_attention, pass->normed, pass->qkv, block->qkv.bias, &vit->attention);
    apply_layer(pass->device, pass->stream, pass->normed, &block->attention_output, true);
    KD_RUN(pass->device, apply_layer_norm, pass->normed, pass->stream, block->attention_output.bias, block->mlp_norm,
           (float)vit->config.epsilon);
    apply_layer(pass->device, pass->hidden, pass->normed, &block->up, false);
    KD_RUN(pass->device, apply_activation, pass->gated, pass->hidden, block->up.bias, vit->config.activation);
    apply_layer(pass->device, pass->stream, pass->gated, &block->down, true);
}

typedef struct tap_outputs {
    float *out;
    const kd_tap *taps;
    size_t tap_count, width; /* `width` is the sum of the taps' widths */
} tap_outputs;

/* Pools the tokens in `from` for every tap that reads `layer`. */
static kd_status read_taps(const tap_outputs *outputs, const kd_vit_pass *pass, size_t layer, kd_matrix from,
                           kd_error *error) {
    const kd_vit *vit = pass->vit;
    size_t width = vit->config.width, offset = 0;
    bool is_downloaded = false;
    for (const kd_tap *tap = outputs->taps; tap < outputs->taps + outputs->tap_count;
         offset += kd_vit_get_tap_width(vit, *tap++)) {
        if (tap->layer != layer)
            continue;
        if (!is_downloaded)
            KD_RUN(pass->device, download, pass->tokens, from);
        is_downloaded = true;
        for (size_t image = 0; image < from.row_count / vit->token_count; image++) {
            const float *tokens = pass->tokens + image * vit->token_count * width;
            float *out = outputs->out + image * outputs->width + offset;
            if (tap->pooling == KD_POOL_HEAD)
                KD_CHECK(
                    kd_head_apply(out, &vit->head, &vit->config, tokens, vit->token_count, vit->prefix_count, error));
            else if (tap->pooling == KD_POOL_MEAN)
                kd_average_tokens(out, tokens + vit->prefix_count * width, vit->token_count - vit->prefix_count, width);
            else
                memcpy(out, tokens, width * sizeof *out);
        }
    }
    return kd_device_get_status(pass->device, error);
}

kd_status kd_vit_run(float *out, kd_vit_pass *pass, size_t image_count, const kd_tap *taps, size_t tap_count,
                     kd_error *error) {
    const kd_vit *vit = pass->vit;
    assert(image_count * vit->token_count <= pass->stream.row_count);
    kd_vit_pass batch = *pass;
    kd_matrix *matrices[] = {&batch.patches, &batch.stream, &batch.final, &batch.normed,
                             &batch.qkv,     &batch.hidden, &batch.gated};
    for (size_t i = 0; i < KD_LENGTH(matrices); i++)
        matrices[i]->row_count = image_count * vit->token_count;
    tap_outputs outputs = {out, taps, tap_count, 0};
    size_t last_layer = 0, depth = vit->config.depth;
    for (size_t i = 0; i < tap_count; i++) {
        outputs.width += kd_vit_get_tap_width(vit, taps[i]);
        last_layer = kd_max(last_layer, kd_min(taps[i].layer, depth - 1));
    }
    float epsilon = (float)vit->config.epsilon;
    bool has_final = vit->final_norm.weight.data;
    embed_patches(&batch);
    KD_RUN(batch.device, apply_layer_norm, batch.normed, batch.stream, vit->zeros, vit->blocks->attention_norm,
           epsilon);
    for (size_t layer = 0; layer <= last_layer; layer++) {
        const kd_vit_block *block = &vit->blocks[layer];
        run_block(&batch, block);
        /* The block's output is complete only after a norm has added its last bias. */
        kd_affine last_norm = has_final ? vit->final_norm : block->mlp_norm;
        kd_affine next_norm = layer + 1 < depth ? block[1].attention_norm : last_norm;
        KD_RUN(batch.device, apply_layer_norm, layer + 1 < depth ? batch.normed : batch.final, batch.stream,
               block->down.bias, next_norm, epsilon);
        KD_CHECK(read_taps(&outputs, &batch, layer, batch.stream, error));
    }
    return read_taps(&outputs, &batch, KD_FINAL, has_final ? batch.final : batch.stream, error);
}
