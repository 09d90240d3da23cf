/* Attention, for episodes and for images, as batches of cuBLAS products with one matrix a head. The backward pass
 * computes the scores again. */
#include "compute/cuda/kernels.cuh"

/* Queries, keys and values. Each has [sequences, head_count, length] rows of head_width channels. */
struct head_matrices {
    size_t head_count, length; /* per sequence */
    size_t head_width, batch_count;
    kd_matrix q, k, v;

    /* Returns the row that holds element (r, c) of a [sequences * length, head_count * head_width] matrix. */
    __device__ size_t get_row(size_t r, size_t c) const {
        return (r / length * head_count + c / head_width) * length + r % length;
    }

    /* Allocate a matrix with the shape of the queries, or of their scores. */
    kd_matrix allocate_channels(kd_workspace &workspace, kd_type type) const {
        return workspace.allocate_matrix(batch_count * length, head_width, type);
    }
    kd_matrix allocate_scores(kd_workspace &workspace, kd_type type) const {
        return workspace.allocate_matrix(batch_count * length, length, type);
    }
};

/* Splits qkv into heads. value(r, c) returns an element of qkv, and rotated(r, c) an element of a query or key after
 * its rotation. */
template <class Value, class Rotated>
head_matrices split_heads(kd_workspace &workspace, kd_matrix qkv, size_t head_count, size_t length, Value value,
                          Rotated rotated) {
    size_t width = qkv.column_count / 3;
    head_matrices heads = {head_count, length, width / head_count, qkv.row_count / length * head_count, {}, {}, {}};
    heads.q = heads.allocate_channels(workspace, qkv.type);
    heads.k = heads.allocate_channels(workspace, qkv.type);
    heads.v = heads.allocate_channels(workspace, qkv.type);
    for_each_element(
        workspace.device, qkv.row_count, width, ON_GPU(size_t r, size_t c) {
            size_t row = heads.get_row(r, c), channel = c % heads.head_width;
            store_element(heads.q, row, channel, rotated(r, c));
            store_element(heads.k, row, channel, rotated(r, width + c));
            store_element(heads.v, row, channel, value(r, 2 * width + c));
        });
    return heads;
}

static head_matrices split_episodes(kd_workspace &workspace, kd_matrix qkv, kd_attention settings) {
    return split_heads(
        workspace, qkv, settings.head_count, settings.trial_count,
        ON_GPU(size_t r, size_t c) { return load_element(qkv, r, c); },
        ON_GPU(size_t r, size_t c) {
            size_t t = r % settings.trial_count, channel = c % settings.cosines.column_count;
            return load_element(qkv, r, c) * load_element(settings.cosines, t, channel) +
                   load_element(qkv, r, c ^ 1) * load_element(settings.sines, t, channel);
        });
}

/* One query's softmax over its visible keys, computed by one warp. */
struct softmax {
    const kd_matrix &scores;
    const kd_attention &settings;
    size_t row, query, visible_count;
    uint32_t dropout_key;
    float scale, max_score = -INFINITY, inverse_sum = 1;

    __device__ softmax(const kd_matrix &all_scores, size_t score_row, const head_matrices &heads,
                       const kd_attention &attention, bool causal)
        : scores(all_scores), settings(attention), row(score_row), query(score_row % heads.length),
          visible_count(causal ? query + 1 : heads.length),
          dropout_key(kd_derive_dropout_key(&attention, score_row / heads.length / heads.head_count,
                                            score_row / heads.length % heads.head_count)),
          scale(1 / sqrtf((float)heads.head_width)) {
        EACH_COLUMN (key, visible_count)
            max_score = fmaxf(max_score, load_element(scores, row, key));
        max_score = reduce_warp(max_score, [](float x, float y) { return fmaxf(x, y); });
        inverse_sum = 1 / sum_columns(visible_count, [&](size_t key) { return get_weight(key); });
    }

    __device__ float get_weight(size_t key) const {
        return key < visible_count ? expf((load_element(scores, row, key) - max_score) * scale) * inverse_sum : 0;
    }

    __device__ float get_dropout_factor(size_t key) const {
        return kd_get_dropout_factor(&settings, dropout_key, query, key);
    }
};

static void run_attention(kd_workspace &workspace, kd_matrix out, head_matrices heads, kd_attention settings,
                          bool causal) {
    kd_device *device = workspace.device;
    kd_matrix scores = heads.allocate_scores(workspace, KD_F32), weights = heads.allocate_scores(workspace, out.type),
              attended = heads.allocate_channels(workspace, out.type);
    kd_cuda_multiply(device, scores, {heads.q, false}, {heads.k, true}, false, heads.batch_count);
    for_each_row(
        device, scores.row_count, ON_GPU(size_t row) {
            softmax row_softmax(scores, row, heads, settings, causal);
            EACH_COLUMN (key, heads.length)
                store_element(weights, row, key, row_softmax.get_weight(key) * row_softmax.get_dropout_factor(key));
        });
    kd_cuda_multiply(device, attended, {weights, false}, {heads.v, false}, false, heads.batch_count);
    for_each_element(
        device, out.row_count, out.column_count, ON_GPU(size_t r, size_t c) {
            store_element(out, r, c, load_element(attended, heads.get_row(r, c), c % heads.head_width));
        });
}

static void compute_attention(kd_device *device, kd_matrix out, kd_matrix qkv, const kd_attention *arguments) {
    kd_workspace workspace(device);
    run_attention(workspace, out, split_episodes(workspace, qkv, *arguments), *arguments, true);
}

static void compute_attention_backward(kd_device *device, kd_matrix d_qkv, kd_matrix d_out, kd_matrix qkv,
                                       const kd_attention *arguments) {
    kd_workspace workspace(device);
    kd_attention settings = *arguments;
    head_matrices heads = split_episodes(workspace, qkv, settings);
    kd_matrix d_attended = heads.allocate_channels(workspace, qkv.type),
              d_q = heads.allocate_channels(workspace, KD_F32), d_k = heads.allocate_channels(workspace, KD_F32),
              d_v = heads.allocate_channels(workspace, KD_F32);
    kd_matrix scores = heads.allocate_scores(workspace, KD_F32), d_weights = heads.allocate_scores(workspace, KD_F32);
    kd_matrix weights = heads.allocate_scores(workspace, qkv.type),
              d_scores = heads.allocate_scores(workspace, qkv.type);
    size_t width = d_out.column_count;
    for_each_element(
        device, d_out.row_count, width, ON_GPU(size_t r, size_t c) {
            store_element(d_attended, heads.get_row(r, c), c % heads.head_width, load_element(d_out, r, c));
        });
    kd_cuda_multiply(device, scores, {heads.q, false}, {heads.k, true}, false, heads.batch_count);
    kd_cuda_multiply(device, d_weights, {d_attended, false}, {heads.v, true}, false, heads.batch_count);
    for_each_row(
        device, scores.row_count, ON_GPU(size_t row) {
            softmax row_softmax(scores, row, heads, settings, true);
            float expected = sum_columns(row_softmax.visible_count, [&](size_t key) {
                return row_softmax.get_weight(key) * row_softmax.get_dropout_factor(key) *
                       load_element(d_weights, row, key);
            });
            EACH_COLUMN (key, heads.length) {
                float weight = row_softmax.get_weight(key), factor = row_softmax.get_dropout_factor(key);
                store_element(weights, row, key, weight * factor);
                store_element(d_scores, row, key,
                              weight * (factor * load_element(d_weights, row, key) - expected) * row_softmax.scale);
            }
        });
    kd_cuda_multiply(device, d_q, {d_scores, false}, {heads.k, false}, false, heads.batch_count);
    kd_cuda_multiply(device, d_k, {d_scores, true}, {heads.q, false}, false, heads.batch_count);
    kd_cuda_multiply(device, d_v, {weights, true}, {d_attended, false}, false, heads.batch_count);
    for_each_element(
        device, d_out.row_count, width, ON_GPU(size_t r, size_t c) {
            size_t row = heads.get_row(r, c), t = r % heads.length, channel = c % heads.head_width;
            float cosine = load_element(settings.cosines, t, channel),
                  sine = load_element(settings.sines, t, channel ^ 1);
            store_element(d_qkv, r, c,
                          load_element(d_q, row, channel) * cosine + load_element(d_q, row, channel ^ 1) * sine);
            store_element(d_qkv, r, width + c,
                          load_element(d_k, row, channel) * cosine + load_element(d_k, row, channel ^ 1) * sine);
            store_element(d_qkv, r, 2 * width + c, load_element(d_v, row, channel));
        });
}

static void compute_image_attention(kd_device *device, kd_matrix out, kd_matrix qkv, kd_matrix bias,
                                    const kd_image_attention *arguments) {
    kd_workspace workspace(device);
    kd_image_attention settings = *arguments;
    auto value = ON_GPU(size_t r, size_t c) {
        return load_element(qkv, r, c) + load_element(bias, 0, c);
    };
    auto rotated = ON_GPU(size_t r, size_t c) {
        size_t half = settings.cosines.column_count, token = r % settings.token_count;
        if (half == 0)
            return value(r, c);
        float other = c / half % 2 ? value(r, c - half) : -value(r, c + half);
        return value(r, c) * load_element(settings.cosines, token, c % half) +
               other * load_element(settings.sines, token, c % half);
    };
    run_attention(workspace, out,
                  split_heads(workspace, qkv, settings.head_count, settings.token_count, value, rotated),
                  kd_attention{}, false);
}

void kd_cuda_install_attention(kd_ops *ops) {
    ops->compute_attention = compute_attention;
    ops->compute_attention_backward = compute_attention_backward;
    ops->compute_image_attention = compute_image_attention;
}
