/* Pre-norm attention blocks, each with an optional MLP. Both are sublayers of the same form: a norm that is folded
 * into a first product; attention or GELU; and a second product that is added to the stream. The first product of
 * the first sublayer comes from the image table. */
#include "core/random.h"
#include "learn/backbone.h"

#include <stdio.h>

/* A microbatch has about this many trials for each thread, so that it stays in the caches. */
static constexpr int TRIALS_PER_THREAD = 480;

typedef struct transformer_sublayer {
    bool is_attention;
    kd_layer norm, first, second;
    kd_affine folded, d_folded;
    kd_weights first_forward, first_backward, second_forward, second_backward;

    /* Buffers for one microbatch. */
    kd_normed normed;
    kd_matrix inner, result, saved_weights;
} transformer_sublayer;

typedef struct transformer_backbone {
    kd_backbone backbone;
    kd_learner_shape shape;
    size_t sublayer_count;
    transformer_sublayer sublayers[2 * KD_MAX_LAYERS];
    kd_matrix cosines, sines;

    /* Buffers for one microbatch. d_result and d_inner are wide enough for any sublayer. */
    kd_tokens tokens;
    kd_matrix stream, update, d_result, d_inner;
} transformer_backbone;

static bool fill_rotations(const transformer_backbone *transformer) {
    size_t trial_count = transformer->cosines.row_count, width = transformer->cosines.column_count;
    float *cosines = kd_alloc(2 * trial_count * width, sizeof *cosines);
    if (!cosines)
        return false;
    float *sines = cosines + trial_count * width;
    for (size_t trial = 0; trial < trial_count; trial++)
        for (size_t c = 0; c < width; c++) {
            double angle = (double)trial * pow(10000, -(double)(c - c % 2) / (double)width);
            cosines[trial * width + c] = (float)cos(angle);
            sines[trial * width + c] = (float)(c % 2 ? sin(angle) : -sin(angle));
        }
    KD_RUN(transformer->backbone.device, upload, transformer->cosines, cosines);
    KD_RUN(transformer->backbone.device, upload, transformer->sines, sines);
    free(cosines);
    return true;
}

static void add_sublayer(transformer_backbone *transformer, kd_layout *layout, size_t layer, bool is_attention) {
    kd_device *device = transformer->backbone.device;
    kd_type compute_dtype = device->compute_dtype;
    size_t width = transformer->shape.width,
           row_count = transformer->backbone.microbatch_size * transformer->shape.trial_count;
    size_t inner_width = is_attention ? 3 * width : transformer->shape.mlp_width,
           result_width = is_attention ? width : transformer->shape.mlp_width;
    char names[3][32];
    for (size_t i = 0; i < 3; i++)
        snprintf(
            names[i], sizeof names[i], "layers.%zu.%s", layer,
            (const char *[][3]){{"ln2", "mlp.fc1", "mlp.fc2"}, {"ln1", "attn.qkv", "attn.o_proj"}}[is_attention][i]);
    transformer_sublayer *sublayer = &transformer->sublayers[transformer->sublayer_count++];
    sublayer->is_attention = is_attention;
    sublayer->norm = kd_layout_add_norm(layout, names[0], width);
    sublayer->first = kd_layout_add_linear(layout, names[1], inner_width, width);
    sublayer->second = kd_layout_add_linear(layout, names[2], width, result_width);
    sublayer->folded = kd_device_allocate_affine(device, inner_width, width);
    sublayer->d_folded = kd_device_allocate_affine(device, inner_width, width);
    sublayer->first_forward = (kd_weights){.output_count = inner_width, .input_count = width, .type = compute_dtype};
    sublayer->first_backward = (kd_weights){.output_count = width, .input_count = inner_width, .type = compute_dtype};
    sublayer->second_forward = (kd_weights){.output_count = width, .input_count = result_width, .type = compute_dtype};
    sublayer->second_backward = (kd_weights){.output_count = result_width, .input_count = width, .type = compute_dtype};
    sublayer->normed.scale = kd_device_allocate_matrix(device, row_count, 1, KD_F32);
    sublayer->normed.values =
        kd_device_allocate_matrix(device, transformer->sublayer_count > 1 ? row_count : 0, width, compute_dtype);
    sublayer->inner = kd_device_allocate_matrix(device, row_count, inner_width, compute_dtype);
    sublayer->result = kd_device_allocate_matrix(device, row_count, result_width, compute_dtype);
    sublayer->saved_weights = kd_device_allocate_matrix(
        device, is_attention ? transformer->backbone.microbatch_size * transformer->shape.head_count : 0,
        kd_count_saved_weights(transformer->shape.trial_count), KD_F32);
}

static kd_matrix begin_pass(kd_matrix *d_weight, kd_backbone *backbone, const kd_pass *pass) {
    transformer_backbone *transformer = (transformer_backbone *)backbone;
    kd_device *device = backbone->device;
    kd_matrix weights = pass->weights;
    for (transformer_sublayer *sublayer = transformer->sublayers;
         sublayer < transformer->sublayers + transformer->sublayer_count; sublayer++) {
        KD_RUN(device, fold_norm, sublayer->folded, kd_view_layer(weights, sublayer->first),
               kd_view_layer(weights, sublayer->norm));
        KD_RUN(device, pack_weights, &sublayer->second_forward, kd_view_block(weights, sublayer->second.weight), false);
        if (sublayer != transformer->sublayers)
            KD_RUN(device, pack_weights, &sublayer->first_forward, sublayer->folded.weight, false);
        if (!pass->gradients.data)
            continue;
        KD_RUN(device, pack_weights, &sublayer->second_backward, kd_view_block(weights, sublayer->second.weight), true);
        if (sublayer != transformer->sublayers)
            KD_RUN(device, pack_weights, &sublayer->first_backward, sublayer->folded.weight, true);
        KD_RUN(device, zero_matrix, sublayer->d_folded.weight);
        KD_RUN(device, zero_matrix, sublayer->d_folded.bias);
    }
    *d_weight = transformer->sublayers->d_folded.weight;
    return transformer->sublayers->folded.weight;
}

static kd_attention make_attention(const transformer_backbone *transformer, const transformer_sublayer *sublayer,
                                   const kd_microbatch *microbatch) {
    const kd_pass *pass = microbatch->pass;
    uint64_t key = sublayer == transformer->sublayers
                       ? pass->dropout_key
                       : kd_derive_key(pass->dropout_key, (uint64_t)(sublayer - transformer->sublayers));
    return (kd_attention){microbatch->trials.row_count / microbatch->episode_count,
                          transformer->shape.head_count,
                          transformer->cosines,
                          transformer->sines,
                          pass->dropout,
                          key,
                          microbatch->first_episode,
                          pass->gradients.data ? sublayer->saved_weights : (kd_matrix){}};
}

static kd_tokens slice_tokens(const transformer_backbone *transformer, size_t row_count) {
    return (kd_tokens){kd_slice_rows(transformer->tokens.embedded, 0, row_count),
                       kd_slice_rows(transformer->tokens.scale, 0, row_count),
                       kd_slice_rows(transformer->tokens.qkv, 0, row_count)};
}

static kd_normed slice_normed(const transformer_sublayer *sublayer, size_t row_count) {
    return (kd_normed){kd_slice_rows(sublayer->normed.values, 0, row_count),
                       kd_slice_rows(sublayer->normed.scale, 0, row_count)};
}

static kd_stream run_forward(kd_backbone *backbone, const kd_microbatch *microbatch) {
    transformer_backbone *transformer = (transformer_backbone *)backbone;
    kd_device *device = backbone->device;
    size_t row_count = microbatch->trials.row_count;
    kd_stream out = {.embedded = slice_tokens(transformer, row_count).embedded,
                     .update = kd_slice_rows(transformer->update, 0, row_count)};
    KD_RUN(device, expand_tokens, slice_tokens(transformer, row_count), microbatch->table->values, microbatch->trials,
           transformer->sublayers->folded.bias);
    for (const transformer_sublayer *sublayer = transformer->sublayers;
         sublayer < transformer->sublayers + transformer->sublayer_count; sublayer++) {
        kd_matrix inner = kd_slice_rows(sublayer->inner, 0, row_count),
                  result = kd_slice_rows(sublayer->result, 0, row_count);
        kd_attention attention = make_attention(transformer, sublayer, microbatch);
        if (sublayer != transformer->sublayers) {
            KD_RUN(device, normalise_residual, slice_normed(sublayer, row_count),
                   kd_slice_rows(transformer->stream, 0, row_count), out.embedded, out.update, out.bias);
            KD_RUN(device, apply_linear, inner, slice_normed(sublayer, row_count).values, &sublayer->first_forward,
                   false);
            KD_RUN(device, apply_activation, sublayer->is_attention ? inner : result, inner, sublayer->folded.bias,
                   sublayer->is_attention ? KD_IDENTITY : KD_GELU);
            out.embedded = kd_slice_rows(transformer->stream, 0, row_count);
        }
        if (sublayer->is_attention)
            KD_RUN(device, compute_attention, result, inner, &attention);
        KD_RUN(device, apply_linear, out.update, result, &sublayer->second_forward, false);
        out.bias = kd_view_block(microbatch->pass->weights, sublayer->second.bias);
    }
    if (microbatch->pass->gradients.data)
        out.d_bias = kd_view_block(microbatch->pass->gradients,
                                   transformer->sublayers[transformer->sublayer_count - 1].second.bias);
    return out;
}

static void run_backward(kd_backbone *backbone, const kd_microbatch *microbatch, kd_matrix d_stream) {
    transformer_backbone *transformer = (transformer_backbone *)backbone;
    kd_device *device = backbone->device;
    kd_matrix gradients = microbatch->pass->gradients;
    size_t row_count = microbatch->trials.row_count;
    for (size_t i = transformer->sublayer_count; i-- > 0;) {
        const transformer_sublayer *sublayer = &transformer->sublayers[i];
        kd_matrix inner = kd_slice_rows(sublayer->inner, 0, row_count),
                  d_result = kd_view_matrix(transformer->d_result, 0, row_count, sublayer->result.column_count);
        kd_matrix d_inner = sublayer->is_attention
                                ? kd_view_matrix(transformer->d_inner, 0, row_count, inner.column_count)
                                : d_result,
                  d_normed = kd_slice_rows(transformer->update, 0, row_count);
        kd_attention attention = make_attention(transformer, sublayer, microbatch);
        KD_RUN(device, add_outer_product, kd_view_block(gradients, sublayer->second.weight), d_stream,
               kd_slice_rows(sublayer->result, 0, row_count));
        KD_RUN(device, apply_linear, d_result, d_stream, &sublayer->second_backward, false);
        if (sublayer->is_attention)
            KD_RUN(device, compute_attention_backward, d_inner, d_result, inner, &attention);
        if (i == 0) {
            KD_RUN(device, expand_tokens_backward, microbatch->table->gradients, sublayer->d_folded.bias, d_stream,
                   d_inner, slice_tokens(transformer, row_count), microbatch->trials, sublayer->folded.bias);
            return;
        }
        KD_RUN(device, apply_activation_backward, d_inner, sublayer->d_folded.bias, inner, sublayer->folded.bias,
               sublayer->is_attention ? KD_IDENTITY : KD_GELU);
        KD_RUN(device, add_outer_product, sublayer->d_folded.weight, d_inner, slice_normed(sublayer, row_count).values);
        KD_RUN(device, apply_linear, d_normed, d_inner, &sublayer->first_backward, false);
        KD_RUN(device, normalise_residual_backward, d_stream, kd_view_block(gradients, sublayer[-1].second.bias),
               d_normed, slice_normed(sublayer, row_count));
    }
}

static void end_pass(kd_backbone *backbone, const kd_pass *pass) {
    transformer_backbone *transformer = (transformer_backbone *)backbone;
    kd_matrix weights = pass->weights, gradients = pass->gradients;
    for (const transformer_sublayer *sublayer = transformer->sublayers;
         sublayer < transformer->sublayers + transformer->sublayer_count; sublayer++)
        KD_RUN(backbone->device, fold_norm_backward, kd_view_layer(gradients, sublayer->first),
               kd_view_layer(gradients, sublayer->norm), sublayer->d_folded, kd_view_layer(weights, sublayer->first),
               kd_view_layer(weights, sublayer->norm));
}

kd_backbone *kd_transformer_new(kd_device *device, kd_layout *layout, kd_learner_shape shape) {
    transformer_backbone *transformer = kd_alloc(1, sizeof *transformer);
    if (!transformer)
        return nullptr;
    size_t microbatch_size =
        kd_min(shape.episode_count,
               device->thread_count * kd_max(device->batch_multiplier * TRIALS_PER_THREAD / shape.trial_count, 1));
    size_t row_count = microbatch_size * shape.trial_count, width = shape.width;
    transformer->backbone =
        (kd_backbone){device, microbatch_size, 3 * width, begin_pass, end_pass, run_forward, run_backward};
    transformer->shape = shape;
    for (size_t layer = 0; layer < kd_max(shape.layer_count, 1); layer++) {
        add_sublayer(transformer, layout, layer, true);
        if (shape.mlp_width)
            add_sublayer(transformer, layout, layer, false);
    }
    transformer->tokens = (kd_tokens){kd_device_allocate_matrix(device, row_count, width, KD_F32),
                                      transformer->sublayers->normed.scale, transformer->sublayers->inner};
    transformer->stream =
        kd_device_allocate_matrix(device, transformer->sublayer_count > 1 ? row_count : 0, width, KD_F32);
    transformer->update = kd_device_allocate_matrix(device, row_count, width, KD_F32);
    transformer->d_result =
        kd_device_allocate_matrix(device, row_count, kd_max(width, shape.mlp_width), device->compute_dtype);
    transformer->d_inner = kd_device_allocate_matrix(device, row_count, 3 * width, device->compute_dtype);
    transformer->cosines = kd_device_allocate_matrix(device, shape.trial_count, width / shape.head_count, KD_F32);
    transformer->sines = kd_device_allocate_matrix(device, shape.trial_count, width / shape.head_count, KD_F32);
    if (fill_rotations(transformer))
        return &transformer->backbone;
    free(transformer);
    return nullptr;
}
