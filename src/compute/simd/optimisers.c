/* The optimisers' passes over the parameters. */
#include "compute/simd/kernels.h"

/* Returns the elements of `vector` that belong to `partition`. Partitions start at multiples of LANES. */
INLINE span slice_partition(const kd_device *device, size_t partition, kd_matrix vector) {
    range r = get_partition(device, partition, kd_round_up(vector.column_count, LANES) / LANES);
    size_t first = kd_min(r.first * LANES, vector.column_count);
    return make_span(kd_get_float_row(vector, 0) + first, kd_min(r.end * LANES, vector.column_count) - first);
}

/* Returns the updated running mean. Tiny values are flushed to 0, because subnormal arithmetic is slow. */
INLINE vec update_running_mean(vec mean, vec input, float beta) {
    vec next = beta * mean + (1 - beta) * input;
    return mask_lanes(~(abs_lanes(next) < 1e-30F), next);
}

/* Updates the running mean square at column `c`, and returns the denominator of the update. */
INLINE vec update_denominator(span v, size_t c, vec gradient, float beta2, float bias_correction) {
    vec square = update_running_mean(load_from_span(v, c), gradient * gradient, beta2);
    store_to_span(v, c, square);
    return sqrt_lanes(square * bias_correction) + KD_ADAM_EPSILON;
}

static void sum_squares(kd_device *device, double *sum, kd_matrix vector) {
    constexpr int CHUNK_LENGTH = 4096; /* floats that are summed in float32 */
    (void)device;
    *sum = 0;
    for (size_t first = 0; first < vector.column_count; first += CHUNK_LENGTH) {
        span chunk = make_span(kd_get_float_row(vector, 0) + first, kd_min(CHUNK_LENGTH, vector.column_count - first));
        vec squares = {};
        EACH_VECTOR (c, chunk.count)
            squares += load_from_span(chunk, c) * load_from_span(chunk, c);
        *sum += reduce_sum(squares);
    }
}

static void step_schedule_free(kd_device *device, kd_matrix y, kd_matrix z, kd_matrix v, kd_matrix gradient,
                               kd_schedule_free step) {
    IN_PARALLEL(device)
    for (size_t partition = 0; partition < device->thread_count; partition++) {
        span y_span = slice_partition(device, partition, y), z_span = slice_partition(device, partition, z),
             v_span = slice_partition(device, partition, v);
        span gradient_span = slice_partition(device, partition, gradient);
        EACH_VECTOR (c, y_span.count) {
            vec g = load_from_span(gradient_span, c) * step.clip,
                u = g / update_denominator(v_span, c, g, step.beta2, step.bias_correction) +
                    step.decay * load_from_span(y_span, c);
            add_to_span(y_span, c,
                        step.mix * (load_from_span(z_span, c) - load_from_span(y_span, c)) + step.y_rate * u);
            add_to_span(z_span, c, -step.z_rate * u);
        }
    }
}

static void interpolate_vectors(kd_device *device, kd_matrix out, kd_matrix a, kd_matrix b, float fraction) {
    (void)device;
    EACH_VECTOR (c, out.column_count) {
        vec from = load_from_span(get_float_span(a, 0), c);
        store_to_span(get_float_span(out, 0), c, from + fraction * (load_from_span(get_float_span(b, 0), c) - from));
    }
}

static void step_adam(kd_device *device, kd_matrix values, kd_matrix m, kd_matrix v, kd_matrix gradient, kd_adam step) {
    IN_PARALLEL(device)
    for (size_t r = 0; r < values.row_count; r++) {
        span value_span = get_float_span(values, r), m_span = get_float_span(m, r), v_span = get_float_span(v, r),
             gradient_span = get_float_span(gradient, r);
        kd_adam settings = step;
        vec squares = {};
        m_span.count = v_span.count = gradient_span.count = value_span.count;
        EACH_VECTOR (c, value_span.count) {
            vec g = load_from_span(gradient_span, c),
                mean = update_running_mean(load_from_span(m_span, c), g, settings.beta1);
            vec x = load_from_span(value_span, c) -
                    settings.rate * mean / update_denominator(v_span, c, g, settings.beta2, settings.bias_correction);
            store_to_span(m_span, c, mean);
            store_to_span(value_span, c, x);
            squares += x * x;
        }
        if (!settings.normalise_rows || reduce_sum(squares) == 0)
            continue;
        float scale = 1 / sqrtf(reduce_sum(squares));
        EACH_VECTOR (c, value_span.count)
            store_to_span(value_span, c, load_from_span(value_span, c) * scale);
    }
}

void ISA_NAME(install_optimisers)(kd_ops *ops) {
    ops->sum_squares = sum_squares;
    ops->step_schedule_free = step_schedule_free;
    ops->interpolate_vectors = interpolate_vectors;
    ops->step_adam = step_adam;
}
