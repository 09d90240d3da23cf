/* The sparse operations of the autoencoder: top-k selection, and the backward pass over the active latents. */
#include "compute/simd/kernels.h"

#include <assert.h>
#include <float.h>

/* Returns a tight lower bound on the `active_count`-th largest score. The row is split into `group_count`
 * interleaved groups, and the bound is the `active_count`-th largest of their maxima. */
static float find_threshold(float *maxima, size_t group_count, span scores, span bias, size_t active_count) {
    for (size_t group = 0; group < group_count; group += LANES) {
        vec running_maxima = {};
        for (size_t c = group; c < scores.count; c += group_count)
            running_maxima = max_lanes(load_from_span(scores, c) + load_from_span(bias, c), running_maxima);
        store_vector(maxima + group, running_maxima);
    }
    vec threshold = broadcast_float(FLT_MIN);
    for (size_t group = 0; group < group_count; group += LANES) {
        vec group_maxima = load_vector(maxima + group);
        ivec reached = {};
        for (size_t other = 0; other < group_count; other++)
            reached -= maxima[other] >= group_maxima;
        threshold = max_lanes(threshold, mask_lanes(reached >= (int32_t)active_count, group_maxima));
    }
    float best = 0;
    for (int lane = 0; lane < LANES; lane++)
        best = threshold[lane] > best ? threshold[lane] : best;
    return best;
}

/* Writes the latents whose score reaches `threshold` to `candidates`, in ascending order, and returns their count. */
static size_t list_candidates(uint32_t *candidates, span scores, span bias, float threshold) {
    size_t candidate_count = 0;
    for (size_t first = 0; first < scores.count; first += 64) {
        uint64_t bits = 0;
        for (size_t c = first; c < kd_min(first + 64, scores.count); c += LANES)
            bits |= (uint64_t)compare_greater_equal(load_from_span(scores, c) + load_from_span(bias, c),
                                                    broadcast_float(threshold))
                    << (c - first);
        for (; bits; bits &= bits - 1)
            candidates[candidate_count++] = (uint32_t)first + (uint32_t)__builtin_ctzll(bits);
    }
    return candidate_count;
}

/* Returns a key that orders candidates by value, and then by lower latent. Positive floats order as their bits do. */
static uint64_t make_sort_key(float value, uint32_t latent) {
    return (uint64_t)kd_float_bits(value) << 32 | ~latent;
}

static void select_top_k(kd_device *device, kd_code out, kd_matrix scores, kd_matrix bias) {
    size_t active_count = out.values.column_count,
           group_count = kd_round_up(kd_min(3 * active_count, scores.column_count), 16);
    assert(out.values.row_count == scores.row_count && bias.column_count == scores.column_count);
    kd_matrix scratch = kd_get_host_scratch(device, group_count + scores.column_count);
    if (!scratch.data)
        return;
    IN_PARALLEL(device)
    for (size_t partition = 0; partition < device->thread_count; partition++) {
        float *maxima = kd_get_float_row(scratch, partition);
        uint32_t *candidates = (uint32_t *)(maxima + group_count);
        range rows = get_partition(device, partition, scores.row_count);
        for (size_t r = rows.first; r < rows.end; r++) {
            span row = get_float_span(scores, r), shift = make_span(bias.data, scores.column_count);
            size_t candidate_count =
                list_candidates(candidates, row, shift, find_threshold(maxima, group_count, row, shift, active_count));
            uint32_t *latents = kd_get_host_row(out.latents, r);
            float *values = kd_get_float_row(out.values, r);
            for (size_t i = 0; i < kd_max(candidate_count, active_count); i++) {
                uint32_t latent = i < candidate_count ? candidates[i] : 0;
                float value =
                    i < candidate_count ? kd_get_float_row(scores, r)[latent] + kd_get_float_row(bias, 0)[latent] : 0;
                size_t position = i;
                if (i >= active_count) { /* replace the smallest selected entry, if this one is larger */
                    uint64_t min_key = make_sort_key(value, latent);
                    for (size_t k = 0; k < active_count; k++) {
                        uint64_t key = make_sort_key(values[k], latents[k]);
                        position = key < min_key ? k : position;
                        min_key = key < min_key ? key : min_key;
                    }
                }
                if (position < active_count) {
                    latents[position] = latent;
                    values[position] = value;
                }
            }
        }
    }
}

/* out = the sum over i of weights[i] * row rows[i] of `matrix`. */
static void sum_weighted_rows(span out, kd_matrix matrix, const uint32_t *rows, const float *weights,
                              size_t row_count) {
    constexpr int UNROLL_FACTOR = 8;
    size_t c = 0;
    for (; c + (size_t)UNROLL_FACTOR * LANES <= out.count; c += (size_t)UNROLL_FACTOR * LANES) {
        vec sums[UNROLL_FACTOR] = {{}};
        for (size_t i = 0; i < row_count; i++)
#pragma GCC unroll 8
            for (size_t v = 0; v < UNROLL_FACTOR; v++)
                sums[v] +=
                    weights[i] * load_vector((const float *)get_float_span(matrix, rows[i]).data + c + v * LANES);
#pragma GCC unroll 8
        for (size_t v = 0; v < UNROLL_FACTOR; v++)
            store_vector((float *)out.data + c + v * LANES, sums[v]);
    }
    for (; c < out.count; c += LANES) {
        vec sum = {};
        for (size_t i = 0; i < row_count; i++)
            sum += weights[i] * load_from_span(get_float_span(matrix, rows[i]), c);
        store_to_span(out, c, sum);
    }
}

INLINE float compute_dot(span a, span b) {
    vec even = {}, odd = {};
    size_t c = 0;
    for (; c + 2 * (size_t)LANES <= a.count; c += 2 * (size_t)LANES) {
        even += load_vector((const float *)a.data + c) * load_vector((const float *)b.data + c);
        odd += load_vector((const float *)a.data + c + LANES) * load_vector((const float *)b.data + c + LANES);
    }
    for (; c < a.count; c += LANES)
        even += load_from_span(a, c) * load_from_span(b, c);
    return reduce_sum(even + odd);
}

/* The code, grouped by latent: each latent's rows, and their coefficients in the decoder and encoder gradients. */
typedef struct latent_groups {
    uint32_t *ends, *rows;
    float *decoder_coefficients, *encoder_coefficients;
} latent_groups;

static void sort_by_latent(latent_groups sorted, const float *d_values, kd_code code, size_t latent_count,
                           float weight) {
    size_t active_count = code.values.column_count;
    memset(sorted.ends, 0, (latent_count + 1) * sizeof *sorted.ends);
    for (size_t r = 0; r < code.values.row_count; r++)
        for (size_t k = 0; k < active_count; k++)
            sorted.ends[((const uint32_t *)kd_get_host_row(code.latents, r))[k] + 1] +=
                kd_get_float_row(code.values, r)[k] > 0;
    for (size_t latent = 0; latent < latent_count; latent++)
        sorted.ends[latent + 1] += sorted.ends[latent];
    for (uint32_t r = 0; r < code.values.row_count; r++)
        for (size_t k = 0; k < active_count; k++) {
            float value = kd_get_float_row(code.values, r)[k];
            if (!(value > 0))
                continue;
            uint32_t position = sorted.ends[((const uint32_t *)kd_get_host_row(code.latents, r))[k]]++;
            sorted.rows[position] = r;
            sorted.decoder_coefficients[position] = value * weight;
            sorted.encoder_coefficients[position] = d_values[r * active_count + k];
        }
}

static void compute_sae_backward(kd_device *device, kd_sae_parts gradients, kd_matrix residual, kd_code code,
                                 kd_matrix centred, kd_sae_parts sae) {
    size_t width = centred.column_count, latent_count = sae.decoder.row_count, active_count = code.values.column_count;
    size_t entry_count = centred.row_count * active_count;
    float weight = 2 / (float)centred.row_count;

    /* The centre's gradient is summed over a fixed number of partitions. Top-k magnifies rounding differences, so
     * one partition for each thread would make the SAE depend on the thread count. */
    constexpr int PARTITION_COUNT = 16;
    size_t stride = kd_round_up(width, LANES);
    float *sums = kd_get_host_scratch(device, PARTITION_COUNT * stride + 4 * entry_count + latent_count + 1).data;
    if (!sums)
        return;
    memset(sums, 0, PARTITION_COUNT * stride * sizeof *sums);
    float *tables = sums + PARTITION_COUNT * stride, *d_values = tables + 2 * entry_count;
    uint32_t *words = (uint32_t *)(d_values + entry_count);
    latent_groups sorted = {words + entry_count, words, tables, tables + entry_count};

    IN_PARALLEL(device)
    for (size_t partition = 0; partition < PARTITION_COUNT; partition++) {
        span d_centre = make_span(sums + partition * stride, width);
        for (size_t r = centred.row_count * partition / PARTITION_COUNT;
             r < centred.row_count * (partition + 1) / PARTITION_COUNT; r++) {
            const uint32_t *row_latents = kd_get_host_row(code.latents, r);
            span error = get_float_span(residual, r);
            sum_weighted_rows(error, sae.decoder, row_latents, kd_get_float_row(code.values, r), active_count);
            EACH_VECTOR (c, width) {
                vec v = load_from_span(error, c) - load_from_span(get_float_span(centred, r), c);
                store_to_span(error, c, v);
                add_to_span(d_centre, c, v * weight);
            }
            for (size_t k = 0; k < active_count; k++)
                d_values[r * active_count + k] =
                    weight * compute_dot(error, get_float_span(sae.decoder, row_latents[k]));
        }
    }

    sort_by_latent(sorted, d_values, code, latent_count, weight);

    IN_PARALLEL(device)
    for (size_t partition = 0; partition < PARTITION_COUNT; partition++) {
        span d_centre = make_span(sums + partition * stride, width);
        for (size_t latent = latent_count * partition / PARTITION_COUNT;
             latent < latent_count * (partition + 1) / PARTITION_COUNT; latent++) {
            size_t first = latent ? sorted.ends[latent - 1] : 0, row_count = sorted.ends[latent] - first;
            sum_weighted_rows(get_float_span(gradients.decoder, latent), residual, sorted.rows + first,
                              sorted.decoder_coefficients + first, row_count);
            sum_weighted_rows(get_float_span(gradients.encoder, latent), centred, sorted.rows + first,
                              sorted.encoder_coefficients + first, row_count);
            float d_bias = 0;
            for (size_t i = first; i < first + row_count; i++)
                d_bias += sorted.encoder_coefficients[i];
            kd_get_float_row(gradients.bias, 0)[latent] = d_bias;
            for (size_t c = 0; row_count && c < width; c += LANES)
                add_to_span(d_centre, c, -d_bias * load_from_span(get_float_span(sae.encoder, latent), c));
        }
    }
    KD_RUN(device, zero_matrix, gradients.centre);
    add_partial_sums(get_float_span(gradients.centre, 0), (kd_matrix){sums, PARTITION_COUNT, width, stride, KD_F32}, 0);
}

void ISA_NAME(install_sae)(kd_ops *ops) {
    ops->select_top_k = select_top_k;
    ops->compute_sae_backward = compute_sae_backward;
}
