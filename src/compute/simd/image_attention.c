/* Bidirectional attention within an image, one head and one block of queries at a time. */
#include "compute/simd/kernels.h"
#include "compute/simd/tile.h"

static constexpr int QUERY_BLOCK_SIZE = 2 * TILE_ROWS;

/* One head's scratch memory. Dimensions are zero-padded to a multiple of LANES. */
typedef struct attention_head {
    size_t token_count, head_width, padded_token_count, padded_width;
    float *keys;    /* [padded_width, padded_token_count] */
    float *values;  /* [tokens, padded_width] */
    float *queries; /* [QUERY_BLOCK_SIZE, padded_width], and then the same rows' results */
    float *weights; /* [QUERY_BLOCK_SIZE, padded_token_count] */
} attention_head;

/* out: [padded_width] = `scale` times the q, k or v of `token` that starts at column `first`. It is rotated if
 * `rotation` is not nullptr and has angles. */
INLINE void read_token(float *out, const attention_head *head, kd_matrix qkv, kd_matrix bias, size_t token,
                       size_t first, float scale, const kd_image_attention *rotation) {
    span in = get_span(kd_slice_columns(qkv, first, head->head_width), token),
         in_bias = make_span(kd_get_float_row(bias, 0) + first, head->head_width);
    span prefetched = get_span(kd_slice_columns(qkv, first, head->head_width),
                               kd_min(token + QUERY_BLOCK_SIZE, head->token_count - 1));
    EACH_VECTOR (c, head->head_width) {
        prefetch_span(prefetched, c);
        store_vector(out + c, (load_from_span(in, c) + load_from_span(in_bias, c)) * scale);
    }
    if (!rotation || !rotation->cosines.data)
        return;
    span low = make_span(out, head->head_width / 2), high = make_span(out + head->head_width / 2, head->head_width / 2);
    EACH_VECTOR (c, low.count) {
        vec low_values = load_from_span(low, c), high_values = load_from_span(high, c);
        vec cosine = load_from_span(get_float_span(rotation->cosines, token), c),
            sine = load_from_span(get_float_span(rotation->sines, token), c);
        store_to_span(low, c, low_values * cosine - high_values * sine);
        store_to_span(high, c, high_values * cosine + low_values * sine);
    }
}

INLINE void read_keys(const attention_head *head, kd_matrix qkv, kd_matrix bias, size_t first,
                      const kd_image_attention *settings) {
    EACH_VECTOR (t, head->token_count) {
        for (size_t i = 0; i < LANES && t + i < head->token_count; i++)
            read_token(head->queries + i * head->padded_width, head, qkv, bias, t + i, first, 1, settings);
        EACH_VECTOR (c, head->head_width) {
            vec block[LANES];
            for (size_t i = 0; i < LANES; i++)
                block[i] =
                    t + i < head->token_count ? load_vector(head->queries + i * head->padded_width + c) : (vec){};
            transpose_square(block);
            for (size_t i = 0; i < LANES; i++)
                store_vector(head->keys + (c + i) * head->padded_token_count + t, block[i]);
        }
    }
}

/* Replaces `score_count` base-2 scores by unnormalised softmax weights, and returns their sum. */
INLINE float exponentiate_scores(float *row, size_t score_count) {
    size_t last = (score_count - 1) / LANES * LANES;
    vec maxima = select_lanes(get_lane_indices() < (int32_t)(score_count - last), load_vector(row + last),
                              broadcast_float(-1e30F)),
        sum = {};
    store_vector(row + last, maxima);
#pragma GCC unroll 4
    EACH_VECTOR (c, last)
        maxima = max_lanes(maxima, load_vector(row + c));
    float max_score = reduce_max(maxima);
#pragma GCC unroll 4
    EACH_VECTOR (c, score_count) {
        vec weight = exp2_lanes(load_vector(row + c) - max_score);
        store_vector(row + c, weight);
        sum += weight;
    }
    return reduce_sum(sum);
}

/* Not inlined, so that the tile can use every register. */
static __attribute__((noinline)) void compute_product(const small_product *product) {
    small_product overwriting = *product;
    overwriting.accumulate = false;
    multiply_small_product(overwriting);
}

static void run_head(const attention_head *head, kd_matrix out, kd_matrix qkv, kd_matrix bias, size_t first,
                     const kd_image_attention *settings) {
    float scale = (float)(M_LOG2E / sqrt((double)head->head_width)), sums[QUERY_BLOCK_SIZE];
    read_keys(head, qkv, bias, out.column_count + first, settings);
    for (size_t t = 0; t < head->token_count; t++)
        read_token(head->values + t * head->padded_width, head, qkv, bias, t, 2 * out.column_count + first, 1, nullptr);
    for (size_t t = 0; t < head->token_count; t += QUERY_BLOCK_SIZE) {
        size_t query_count = kd_min(QUERY_BLOCK_SIZE, head->token_count - t),
               row_count = kd_round_up(query_count, TILE_ROWS);
        for (size_t i = 0; i < row_count; i++) /* rows past the last token repeat it */
            read_token(head->queries + i * head->padded_width, head, qkv, bias, t + kd_min(i, query_count - 1), first,
                       scale, settings);
        compute_product(&(small_product){head->weights, head->padded_token_count, head->queries, head->padded_width, 1,
                                         head->keys, head->padded_token_count, row_count,
                                         head->padded_token_count / LANES, head->head_width, false});
        for (size_t i = 0; i < query_count; i++)
            sums[i] = exponentiate_scores(head->weights + i * head->padded_token_count, head->token_count);
        compute_product(&(small_product){head->queries, head->padded_width, head->weights, head->padded_token_count, 1,
                                         head->values, head->padded_width, row_count, head->padded_width / LANES,
                                         head->token_count, false});
        for (size_t i = 0; i < query_count; i++) {
            span result = get_span(kd_slice_columns(out, first, head->head_width), t + i);
            EACH_VECTOR (c, head->head_width)
                store_to_span(result, c, load_vector(head->queries + i * head->padded_width + c) * (1 / sums[i]));
        }
    }
}

static void compute_image_attention(kd_device *device, kd_matrix out, kd_matrix qkv, kd_matrix bias,
                                    const kd_image_attention *settings) {
    size_t head_width = out.column_count / settings->head_count,
           padded_token_count = kd_round_up(settings->token_count, LANES),
           padded_width = kd_round_up(head_width, LANES);
    kd_matrix scratch = kd_get_host_scratch(device, 2 * padded_token_count * padded_width +
                                                        QUERY_BLOCK_SIZE * (padded_token_count + padded_width));
    if (!scratch.data)
        return;
    IN_PARALLEL(device)
    for (size_t partition = 0; partition < device->thread_count; partition++) {
        float *keys = kd_get_float_row(scratch, partition), *values = keys + padded_token_count * padded_width,
              *queries = values + padded_token_count * padded_width;
        attention_head head_state = {settings->token_count,
                                     head_width,
                                     padded_token_count,
                                     padded_width,
                                     keys,
                                     values,
                                     queries,
                                     queries + QUERY_BLOCK_SIZE * padded_width};
        range head_range =
            get_partition(device, partition, out.row_count / settings->token_count * settings->head_count);
        for (size_t head_index = head_range.first; head_index < head_range.end; head_index++) {
            size_t row = head_index / settings->head_count * settings->token_count;
            run_head(&head_state, kd_slice_rows(out, row, settings->token_count),
                     kd_slice_rows(qkv, row, settings->token_count), bias,
                     head_index % settings->head_count * head_width, settings);
        }
    }
    device->flop += 4 * (double)out.row_count * (double)settings->token_count * (double)out.column_count;
}

void ISA_NAME(install_image_attention)(kd_ops *ops) {
    ops->compute_image_attention = compute_image_attention;
}
