/* The row-wise operations of an image encoder. */
#include "compute/simd/activations.h"
#include "compute/simd/kernels.h"

#include <assert.h>

static void apply_layer_norm(kd_device *device, kd_matrix out, kd_matrix stream, kd_matrix bias, kd_affine affine,
                             float epsilon) {
    size_t width = stream.column_count;
    span gain = get_float_span(affine.weight, 0), shift = get_float_span(affine.bias, 0),
         bias_row = get_float_span(bias, 0);
    IN_PARALLEL(device)
    for (size_t r = 0; r < stream.row_count; r++) {
        span x = get_float_span(stream, r), y = get_span(out, r);
        vec sum = {}, squares = {};
        EACH_VECTOR (c, width) {
            vec v = load_from_span(x, c) + load_from_span(bias_row, c);
            store_to_span(x, c, v);
            sum += v;
        }
        float mean = reduce_sum(sum) / (float)width;
        EACH_VECTOR (c, width) {
            vec v = load_from_span(x, c) - mean;
            v = c + LANES > width ? mask_tail(v, c, width) : v;
            squares += v * v;
        }
        float scale = 1 / sqrtf(reduce_sum(squares) / (float)width + epsilon);
        EACH_VECTOR (c, width)
            store_to_span(y, c,
                          (load_from_span(x, c) - mean) * scale * load_from_span(gain, c) + load_from_span(shift, c));
    }
}

INLINE vec activate_vector(kd_activation kind, vec x) {
    switch (kind) {
    case KD_IDENTITY:
        return x;
    case KD_GELU:
        return compute_gelu(x);
    case KD_GELU_TANH:
        return x * compute_sigmoid(x * (1.595769122F + 0.0713548163F * x * x));
    case KD_QUICK_GELU:
        return x * compute_sigmoid(1.702F * x);
    default:
        return x * compute_sigmoid(x);
    }
}

INLINE void activate_row(span y, kd_matrix x, size_t r, kd_matrix bias, kd_activation kind, bool gated) {
    size_t gate_offset = gated ? y.count : 0;
    span in = get_span(kd_slice_columns(x, 0, y.count), r), in_bias = make_span(kd_get_float_row(bias, 0), y.count);
    span multiplier = get_span(kd_slice_columns(x, gate_offset, y.count), r),
         multiplier_bias = make_span(kd_get_float_row(bias, 0) + gate_offset, y.count);
#pragma GCC unroll 4
    EACH_VECTOR (c, y.count) {
        vec v = activate_vector(kind, load_from_span(in, c) + load_from_span(in_bias, c));
        store_to_span(y, c, gated ? v * (load_from_span(multiplier, c) + load_from_span(multiplier_bias, c)) : v);
    }
}

static void apply_activation(kd_device *device, kd_matrix out, kd_matrix x, kd_matrix bias, kd_activation kind) {
    assert(x.column_count == out.column_count || x.column_count == 2 * out.column_count);
    IN_PARALLEL(device)
    for (size_t r = 0; r < out.row_count; r++) {
        if (kind == KD_GELU && x.column_count == out.column_count)
            activate_row(get_span(out, r), x, r, bias, KD_GELU, false);
        else
            activate_row(get_span(out, r), x, r, bias, kind, x.column_count != out.column_count);
    }
}

typedef struct byte_scale {
    float step, low; /* a value is low + step * its byte */
} byte_scale;

INLINE byte_scale quantise_row(uint8_t *out, span x) {
    vec high = {}, negated_low = {};
    EACH_VECTOR (c, x.count) {
        high = max_lanes(high, load_from_span(x, c));
        negated_low = max_lanes(negated_low, -load_from_span(x, c));
    }
    float low = -reduce_max(negated_low), step = (reduce_max(high) - low) / 255, scale = step > 1e-30F ? 1 / step : 0;
    EACH_VECTOR (c, x.count)
        store_bytes(out + c, x.count - c, (load_from_span(x, c) - low) * scale);
    return (byte_scale){step, low};
}

static void apply_linear_int8(kd_device *device, kd_matrix out, kd_matrix x, const kd_weights *weights,
                              kd_matrix scales, bool accumulate) {
    size_t sums_size = kd_round_up(out.row_count * out.column_count, 16),
           ranges_size = kd_round_up(2 * x.row_count, 16);
    float *scratch =
        kd_get_host_scratch(device,
                            (sums_size + ranges_size + x.row_count * x.column_count / 4) / device->thread_count + 2)
            .data;
    if (!scratch)
        return;
    kd_matrix sums = {scratch, out.row_count, out.column_count, out.column_count, KD_WORD};
    kd_matrix bytes = {scratch + sums_size + ranges_size, x.row_count, x.column_count, x.column_count, KD_BYTE};
    byte_scale *ranges = (byte_scale *)(scratch + sums_size);
    IN_PARALLEL(device)
    for (size_t r = 0; r < x.row_count; r++)
        ranges[r] = quantise_row(kd_get_host_row(bytes, r), get_span(x, r));
    KD_RUN(device, apply_linear, sums, bytes, weights, false);
    span steps = get_float_span(scales, 0), totals = get_float_span(scales, 1);
    IN_PARALLEL(device)
    for (size_t r = 0; r < out.row_count; r++) {
        span y = get_span(out, r), in = get_float_span(sums, r);
        byte_scale row = ranges[r];
        EACH_VECTOR (c, y.count) {
            vec v = load_from_span(steps, c) * (row.step * __builtin_convertvector((ivec)load_from_span(in, c), vec) +
                                                row.low * load_from_span(totals, c));
            store_to_span(y, c, accumulate ? load_from_span(y, c) + v : v);
        }
    }
}

void ISA_NAME(install_encoder)(kd_ops *ops) {
    ops->apply_layer_norm = apply_layer_norm;
    ops->apply_activation = apply_activation;
    ops->apply_linear_int8 = apply_linear_int8;
}
