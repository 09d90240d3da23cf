/* Causal attention over short episodes, one head at a time, within the L1 cache.
 *
 * Queries are processed in blocks. A block's weights are stored as [key][query], so that the softmax iterates over
 * keys with one query in each lane and needs no horizontal sum. The forward pass stores the weights in
 * saved_weights, negated where dropout removed them, so the backward pass recomputes no scores, exponentials or
 * masks. */
#include "compute/dropout.h"
#include "compute/simd/kernels.h"
#include "compute/simd/tile.h"

#include <assert.h>

static constexpr int BLOCK_SIZE = 16;
static constexpr int BLOCK_VECTOR_COUNT = BLOCK_SIZE / LANES;

static constexpr float LOG2_E = 1.44269504F;

/* One thread's scratch memory. Matrices are [padded_trial_count, stride], and zero-padded in both dimensions. */
typedef struct attention_head {
    const kd_attention *settings;
    size_t width, stride, padded_trial_count;
    size_t episode, index;
    float *q, *k, *v, *d_out, *d_k, *d_v;
    float *columns;            /* [stride, BLOCK_SIZE]: a block of q or d_out, transposed */
    float *result;             /* [BLOCK_SIZE, stride] */
    float *weights, *d_scores; /* [padded_trial_count, BLOCK_SIZE] */
} attention_head;

static attention_head make_head(const kd_attention *settings) {
    size_t width = settings->cosines.column_count;
    return (attention_head){.settings = settings,
                            .width = width,
                            .stride = kd_round_up(width, LANES),
                            .padded_trial_count = kd_round_up(settings->trial_count, BLOCK_SIZE)};
}

static size_t get_scratch_size(const attention_head *head) {
    return (6 * head->padded_trial_count + 2 * (size_t)BLOCK_SIZE) * head->stride +
           2 * head->padded_trial_count * BLOCK_SIZE;
}

static void assign_scratch(attention_head *head, float *scratch) {
    float **matrices[] = {&head->q, &head->k, &head->v, &head->d_out, &head->d_k, &head->d_v};
    for (size_t i = 0; i < KD_LENGTH(matrices); i++, scratch += head->padded_trial_count * head->stride) {
        *matrices[i] = scratch;
        memset(scratch + head->settings->trial_count * head->stride, 0,
               (head->padded_trial_count - head->settings->trial_count) * head->stride * sizeof *scratch);
    }
    head->columns = scratch;
    head->result = head->columns + head->stride * BLOCK_SIZE;
    head->weights = head->result + BLOCK_SIZE * head->stride;
    head->d_scores = head->weights + head->padded_trial_count * BLOCK_SIZE;
}

/* Returns this episode's rows and this head's columns of `matrix`, in `section` 0 (q), 1 (k) or 2 (v). */
INLINE kd_matrix slice_head(const attention_head *head, kd_matrix matrix, size_t section) {
    const kd_attention *settings = head->settings;
    return kd_slice_columns(kd_slice_rows(matrix, head->episode * settings->trial_count, settings->trial_count),
                            (section * settings->head_count + head->index) * head->width, head->width);
}

/* Rotates each pair of channels by its angle at trial `t`. `direction` is 1, -1 for the inverse, or 0 for none. */
INLINE vec rotate_pairs(const kd_attention *settings, vec v, size_t t, size_t c, int direction) {
    if (direction == 0)
        return v;
    vec cosine_term = v * load_from_span(get_float_span(settings->cosines, t), c),
        sine_term = SHUFFLE(v, v, FLIP_1) * load_from_span(get_float_span(settings->sines, t), c);
    return direction > 0 ? cosine_term + sine_term : cosine_term - sine_term;
}

INLINE void read_rows(const attention_head *head, float *to, kd_matrix from, float scale, int direction) {
    const kd_attention settings = *head->settings;
    size_t stride = head->stride;
    for (size_t t = 0; t < from.row_count; t++)
        EACH_VECTOR (c, from.column_count)
            store_vector(to + t * stride + c,
                         rotate_pairs(&settings, load_from_span(get_span(from, t), c), t, c, direction) * scale);
}

/* Writes trials `first` to `end` - 1 of `to`. Row 0 of `from` is trial `first`. */
INLINE void write_rows(const attention_head *head, kd_matrix to, const float *from, size_t first, size_t end,
                       float scale, int direction) {
    const kd_attention settings = *head->settings;
    size_t stride = head->stride;
    for (size_t t = first; t < kd_min(end, to.row_count); t++)
        EACH_VECTOR (c, to.column_count)
            store_to_span(get_span(to, t), c,
                          rotate_pairs(&settings, load_vector(from + (t - first) * stride + c), t, c, direction) *
                              scale);
}

/* Returns the scale of the queries. It includes log2(e), so that the softmax can use base 2. */
static float get_query_scale(const attention_head *head) {
    return LOG2_E / sqrtf((float)head->width);
}

static void read_qkv(const attention_head *head, kd_matrix qkv) {
    read_rows(head, head->q, slice_head(head, qkv, 0), get_query_scale(head), 1);
    read_rows(head, head->k, slice_head(head, qkv, 1), 1, 1);
    read_rows(head, head->v, slice_head(head, qkv, 2), 1, 0);
}

/* out: [key_count, BLOCK_SIZE] = the dot product of each row of `by_key` with each row of `block`. */
static void multiply_pairs(const attention_head *head, float *out, const float *by_key, const float *block,
                           size_t key_count) {
    for (size_t row = 0; row < BLOCK_SIZE; row += LANES)
        EACH_VECTOR (c, head->stride) {
            vec square[LANES];
#pragma GCC unroll 16
            for (size_t i = 0; i < LANES; i++)
                square[i] = load_vector(block + (row + i) * head->stride + c);
            transpose_square(square);
#pragma GCC unroll 16
            for (size_t i = 0; i < LANES; i++)
                store_vector(head->columns + (c + i) * BLOCK_SIZE + row, square[i]);
        }
    multiply_small_product((small_product){out, BLOCK_SIZE, by_key, head->stride, 1, head->columns, BLOCK_SIZE,
                                           key_count, BLOCK_VECTOR_COUNT, head->width, false});
}

/* result = for each query of the block at `first`, the sum of the keys' rows under `weights`. */
static void sum_over_keys(const attention_head *head, const float *weights, const float *by_key, size_t first,
                          size_t key_count) {
    for (size_t query = 0; first + query < key_count; query += TILE_ROWS)
        multiply_small_product((small_product){head->result + query * head->stride, head->stride, weights + query, 1,
                                               BLOCK_SIZE, by_key, head->stride, TILE_ROWS, head->stride / LANES,
                                               first + query + TILE_ROWS, false});
}

/* out += for each key, the sum of the rows of the block at `first` under `weights`. */
static void sum_over_queries(const attention_head *head, float *out, const float *weights, const float *by_query,
                             size_t first, size_t key_count) {
    multiply_small_product((small_product){out, head->stride, weights, BLOCK_SIZE, 1, by_query + first * head->stride,
                                           head->stride, key_count, head->stride / LANES, key_count - first, true});
}

/* Replaces the scores in head->weights by the weights after dropout. `saved_weights` may be nullptr. */
static void apply_softmax(const attention_head *head, float *saved_weights, size_t first, size_t key_count) {
    const kd_attention *settings = head->settings;
    uint32_t head_key = kd_derive_dropout_key(settings, head->episode, head->index);
    int32_t threshold = kd_get_dropout_threshold(settings);
    float dropout_scale = 1 / (1 - settings->dropout);
    for (size_t lane = 0; lane < BLOCK_SIZE; lane += LANES) {
        float *scores = head->weights + lane;
        ivec queries = get_lane_indices() + (int32_t)(first + lane);
        for (size_t key = first; key < key_count; key++)
            store_vector(
                scores + key * BLOCK_SIZE,
                select_lanes(queries >= (int32_t)key, load_vector(scores + key * BLOCK_SIZE), broadcast_float(-1e30F)));

        vec even = broadcast_float(-1e30F), odd = even, sum = {};
        for (size_t key = 0; key < key_count; key += 2) {
            even = max_lanes(even, load_vector(scores + key * BLOCK_SIZE));
            odd = max_lanes(odd, load_vector(scores + (key + 1) * BLOCK_SIZE));
        }
        vec max_score = max_lanes(even, odd);
        for (size_t key = 0; key < key_count; key++) {
            vec weight = exp2_lanes(load_vector(scores + key * BLOCK_SIZE) - max_score);
            store_vector(scores + key * BLOCK_SIZE, weight);
            sum += weight;
        }

        vec scale = 1 / sum;
        for (size_t key = 0; key < key_count; key++) {
            vec weight = load_vector(scores + key * BLOCK_SIZE) * scale;
            ivec dropped = {};
            if (threshold) {
                uvec bits = (uvec)queries + (head_key + (uint32_t)(key << 16));
                KD_DROPOUT_HASH(bits);
                dropped = (ivec)bits < threshold;
            }
            store_vector(scores + key * BLOCK_SIZE, mask_lanes(~dropped, weight * dropout_scale));
            if (saved_weights)
                store_vector(saved_weights + key * BLOCK_SIZE + lane, (vec)((ivec)weight | (dropped & INT32_MIN)));
        }
    }
}

/* Restores head->weights from `saved_weights`, and converts head->d_scores from the gradient of the weights to that
 * of the scores. */
static void apply_softmax_backward(const attention_head *head, const float *saved_weights, size_t key_count) {
    float dropout_scale = 1 / (1 - head->settings->dropout), *weights = head->weights, *d_scores = head->d_scores;
    for (size_t lane = 0; lane < BLOCK_SIZE; lane += LANES) {
        vec expected = {};
        for (size_t offset = lane; offset < key_count * BLOCK_SIZE; offset += BLOCK_SIZE) {
            __builtin_prefetch(saved_weights + offset + key_count * BLOCK_SIZE);
            vec weight = max_lanes(load_vector(saved_weights + offset), (vec){}) * dropout_scale,
                d = weight * load_vector(d_scores + offset);
            store_vector(weights + offset, weight);
            store_vector(d_scores + offset, d);
            expected += d;
        }
        for (size_t offset = lane; offset < key_count * BLOCK_SIZE; offset += BLOCK_SIZE)
            store_vector(d_scores + offset,
                         load_vector(d_scores + offset) - abs_lanes(load_vector(saved_weights + offset)) * expected);
    }
}

static size_t count_visible_keys(const attention_head *head, size_t first) {
    return kd_min(first + BLOCK_SIZE, kd_round_up(head->settings->trial_count, TILE_ROWS));
}

static void run_forward(const attention_head *head, kd_matrix out, kd_matrix qkv, float *saved_weights) {
    read_qkv(head, qkv);
    for (size_t first = 0; first < head->padded_trial_count; first += BLOCK_SIZE) {
        size_t key_count = count_visible_keys(head, first);
        multiply_pairs(head, head->weights, head->k, head->q + first * head->stride, key_count);
        apply_softmax(head, saved_weights, first, key_count);
        sum_over_keys(head, head->weights, head->v, first, key_count);
        write_rows(head, slice_head(head, out, 0), head->result, first, first + BLOCK_SIZE, 1, 0);
        saved_weights = saved_weights ? saved_weights + key_count * BLOCK_SIZE : nullptr;
    }
}

static void run_backward(const attention_head *head, kd_matrix d_qkv, kd_matrix d_out, kd_matrix qkv,
                         const float *saved_weights) {
    read_qkv(head, qkv);
    read_rows(head, head->d_out, slice_head(head, d_out, 0), 1, 0);
    memset(head->d_k, 0, head->padded_trial_count * head->stride * sizeof(float));
    memset(head->d_v, 0, head->padded_trial_count * head->stride * sizeof(float));
    for (size_t first = 0; first < head->padded_trial_count; first += BLOCK_SIZE) {
        size_t key_count = count_visible_keys(head, first);
        multiply_pairs(head, head->d_scores, head->v, head->d_out + first * head->stride, key_count);
        apply_softmax_backward(head, saved_weights, key_count);
        sum_over_queries(head, head->d_v, head->weights, head->d_out, first, key_count);
        sum_over_queries(head, head->d_k, head->d_scores, head->q, first, key_count);
        sum_over_keys(head, head->d_scores, head->k, first, key_count);
        write_rows(head, slice_head(head, d_qkv, 0), head->result, first, first + BLOCK_SIZE,
                   get_query_scale(head) / LOG2_E, -1);
        saved_weights += key_count * BLOCK_SIZE;
    }
    write_rows(head, slice_head(head, d_qkv, 1), head->d_k, 0, head->padded_trial_count, 1 / LOG2_E, -1);
    write_rows(head, slice_head(head, d_qkv, 2), head->d_v, 0, head->padded_trial_count, 1, 0);
}

/* Runs the forward pass of every head, or the backward pass if `d_out` is not nullptr. */
static void run_heads(kd_device *device, kd_matrix out, const kd_matrix *d_out, kd_matrix qkv,
                      const kd_attention *settings) {
    assert(qkv.row_count % settings->trial_count == 0 &&
           qkv.column_count == 3 * settings->head_count * settings->cosines.column_count);
    attention_head shape = make_head(settings);
    kd_matrix scratch = kd_get_host_scratch(device, get_scratch_size(&shape));
    if (!scratch.data)
        return;
    IN_PARALLEL(device)
    for (size_t partition = 0; partition < device->thread_count; partition++) {
        attention_head head_state = shape;
        assign_scratch(&head_state, kd_get_float_row(scratch, partition));
        range head_range =
            get_partition(device, partition, qkv.row_count / settings->trial_count * settings->head_count);
        for (size_t i = head_range.first; i < head_range.end; i++) {
            head_state.episode = i / settings->head_count;
            head_state.index = i % settings->head_count;
            if (d_out)
                run_backward(&head_state, out, *d_out, qkv, kd_get_float_row(settings->saved_weights, i));
            else
                run_forward(&head_state, out, qkv,
                            settings->saved_weights.data ? kd_get_float_row(settings->saved_weights, i) : nullptr);
        }
    }
    device->flop += (d_out ? 4 : 2) * (double)qkv.row_count * (double)(settings->trial_count + 1) *
                    (double)(shape.width * settings->head_count);
}

static void compute_attention(kd_device *device, kd_matrix out, kd_matrix qkv, const kd_attention *settings) {
    run_heads(device, out, nullptr, qkv, settings);
}

static void compute_attention_backward(kd_device *device, kd_matrix d_qkv, kd_matrix d_out, kd_matrix qkv,
                                       const kd_attention *settings) {
    run_heads(device, d_qkv, &d_out, qkv, settings);
}

void ISA_NAME(install_attention)(kd_ops *ops) {
    ops->compute_attention = compute_attention;
    ops->compute_attention_backward = compute_attention_backward;
}
