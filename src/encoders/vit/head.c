#include "encoders/vit/head.h"

static float compute_dot(const float *left, const float *right, size_t length) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < length; i++)
        sum += left[i] * right[i];
    return sum;
}

static kd_dense slice_outputs(kd_dense layer, size_t first, size_t output_count) {
    return (kd_dense){output_count, layer.input_count, layer.weight + first * layer.input_count, layer.bias + first};
}

static void apply_dense(float *out, kd_dense layer, const float *input) {
    for (size_t output = 0; output < layer.output_count; output++)
        out[output] =
            layer.bias[output] + compute_dot(layer.weight + output * layer.input_count, input, layer.input_count);
}

static void apply_norm(float *out, kd_dense norm, const float *input, double epsilon) {
    kd_apply_layer_norm(out, input, norm.weight, norm.bias, norm.output_count, epsilon);
}

void kd_average_tokens(float *out, const float *tokens, size_t token_count, size_t width) {
    memset(out, 0, width * sizeof *out);
    for (size_t t = 0; t < token_count; t++)
        for (size_t c = 0; c < width; c++)
            out[c] += tokens[t * width + c];
    for (size_t c = 0; c < width; c++)
        out[c] /= (float)token_count;
}

static void load_attention(kd_head *head, kd_arena *arena, kd_vit_weights *weights, const kd_vit_config *config) {
    size_t width = head->width, head_width = width / config->head_count;
    kd_dense qkv = KD_READ_LAYER(arena, weights, width, false, "head.attention.in_proj_");
    qkv = qkv.output_count ? qkv : KD_READ_LAYER(arena, weights, width, false, "attn_pool.q", "attn_pool.kv");
    if (!qkv.output_count)
        return;
    float *latent = KD_NEW(arena, float, 2 * width);
    head->probes = KD_NEW(arena, float, kd_multiply_saturating(config->head_count, width));
    kd_weights_read(head->probes ? latent : nullptr, width, weights, "attn_pool.latent|head.probe", "", true);
    head->attention_output = KD_READ_LAYER(arena, weights, width, true, "attn_pool.proj|head.attention.out_proj");
    head->norm = KD_READ_LAYER(arena, weights, 1, true, "attn_pool.norm|head.layernorm");
    head->up = KD_READ_LAYER(arena, weights, width, true, "attn_pool.mlp.fc1|head.mlp.fc1");
    head->down = KD_READ_LAYER(arena, weights, head->up.output_count, true, "attn_pool.mlp.fc2|head.mlp.fc2");
    if (qkv.output_count != 3 * width || head->attention_output.output_count != width ||
        head->norm.output_count != width || head->down.output_count != width)
        kd_weights_fail(weights, "the attention pooling does not have the model's width");
    if (weights->status || !head->probes)
        return;
    /* The key bias adds a constant to every score, so it cancels in the softmax. */
    float *query = latent + width;
    apply_dense(query, slice_outputs(qkv, 0, width), latent);
    for (size_t output = 0; output < width; output++)
        for (size_t c = 0; c < width; c++)
            head->probes[output / head_width * width + c] +=
                query[output] / sqrtf((float)head_width) * qkv.weight[(width + output) * width + c];
    head->values = slice_outputs(qkv, 2 * width, width);
}

/* Loads OpenCLIP's projection, which is stored as [width, output_count] without a bias. */
static kd_dense load_transposed(kd_arena *arena, kd_vit_weights *weights, const char *name, size_t width) {
    const kd_array *stored = kd_weights_find(weights, name, "");
    size_t output_count = stored ? kd_shape_count_elements(stored->shape) / width : 0;
    float *values = KD_NEW(arena, float, output_count *width);
    kd_dense layer = {output_count, width, KD_NEW(arena, float, output_count *width),
                      KD_NEW(arena, float, output_count)};
    if (!kd_weights_read(arena->has_failed ? nullptr : values, output_count * width, weights, name, "", false))
        return (kd_dense){};
    for (size_t i = 0; i < output_count * width; i++)
        layer.weight[i % output_count * width + i / output_count] = values[i];
    return layer;
}

void kd_head_load(kd_head *head, kd_arena *arena, kd_vit_weights *weights, const kd_vit_config *config) {
    size_t width = config->width;
    *head = (kd_head){.width = width};
    load_attention(head, arena, weights, config);
    head->last_norm = KD_READ_LAYER(arena, weights, 1, false, "fc_norm");
    head->pooler = KD_READ_LAYER(arena, weights, width, false, "pooler.dense");
    head->projection = KD_READ_LAYER(arena, weights, width, false, "");
    head->projection =
        head->projection.output_count ? head->projection : load_transposed(arena, weights, "proj", width);
    if (head->last_norm.output_count && head->last_norm.output_count != width)
        kd_weights_fail(weights, "fc_norm does not have the model's width");
    const kd_dense *last_layer = head->pooler.output_count ? &head->pooler : &head->projection;
    head->output_width = last_layer->output_count ? last_layer->output_count : width;
    if (config->summary == KD_SUMMARY_ATTENTION && !head->probes)
        head->output_width = 0;
}

/* Applies attention pooling to `token_count` tokens. scratch: [token_count + 2 * width + the MLP's width]. */
static void pool_by_attention(float *out, const kd_head *head, const kd_vit_config *config, const float *tokens,
                              size_t token_count, float *scratch) {
    size_t width = head->width, head_width = width / config->head_count;
    float *scores = scratch, *pooled = scores + token_count, *attended = pooled + width, *hidden = attended + width;
    for (size_t head_index = 0; head_index < config->head_count; head_index++) {
        float max_score = -INFINITY, total = 0;
        for (size_t t = 0; t < token_count; t++)
            max_score =
                fmaxf(max_score, scores[t] = compute_dot(head->probes + head_index * width, tokens + t * width, width));
        for (size_t t = 0; t < token_count; t++)
            total += scores[t] = expf(scores[t] - max_score);
        memset(pooled, 0, width * sizeof *pooled);
        for (size_t t = 0; t < token_count; t++) {
            float weight = scores[t] / total;
            for (size_t c = 0; c < width; c++)
                pooled[c] += weight * tokens[t * width + c];
        }
        apply_dense(attended + head_index * head_width,
                    slice_outputs(head->values, head_index * head_width, head_width), pooled);
    }
    apply_dense(out, head->attention_output, attended);
    apply_norm(pooled, head->norm, out, config->epsilon);
    apply_dense(hidden, head->up, pooled);
    for (size_t c = 0; c < head->up.output_count; c++)
        hidden[c] = (float)kd_apply_activation(config->activation, hidden[c]);
    apply_dense(pooled, head->down, hidden);
    for (size_t c = 0; c < width; c++)
        out[c] += pooled[c];
}

kd_status kd_head_apply(float *out, const kd_head *head, const kd_vit_config *config, const float *tokens,
                        size_t token_count, size_t prefix_count, kd_error *error) {
    size_t width = head->width;
    float *summary = kd_alloc(3 * width + token_count + head->up.output_count, sizeof *summary);
    KD_CHECK(KD_ALLOCATED(summary, error));
    if (config->summary == KD_SUMMARY_ATTENTION)
        pool_by_attention(summary, head, config, tokens + prefix_count * width, token_count - prefix_count,
                          summary + width);
    else if (config->summary == KD_SUMMARY_MEAN)
        kd_average_tokens(summary, tokens + prefix_count * width, token_count - prefix_count, width);
    else
        memcpy(summary, tokens, width * sizeof *summary);
    apply_norm(summary, head->last_norm, summary, config->epsilon);
    if (head->pooler.output_count || head->projection.output_count)
        apply_dense(out, head->pooler.output_count ? head->pooler : head->projection, summary);
    else
        memcpy(out, summary, width * sizeof *out);
    for (size_t c = 0; c < head->pooler.output_count; c++)
        out[c] = tanhf(out[c]);
    free(summary);
    return KD_OK;
}
