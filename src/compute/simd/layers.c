/* The operations of the other learners: additional transformer layers, the LSTM, and the multitask heads. */
#include "compute/simd/activations.h"
#include "compute/simd/kernels.h"

static void normalise_residual(kd_device *device, kd_normed out, kd_matrix stream, kd_matrix input, kd_matrix update,
                               kd_matrix bias) {
    IN_PARALLEL(device)
    for (size_t r = 0; r < stream.row_count; r++) {
        span x = get_float_span(stream, r), y = get_span(out.values, r);
        vec sum = {};
        EACH_VECTOR (c, x.count) {
            vec v = load_from_span(get_float_span(input, r), c) + load_from_span(get_float_span(update, r), c) +
                    load_from_span(get_float_span(bias, 0), c);
            store_to_span(x, c, v);
            sum += v;
        }
        float scale = *kd_get_float_row(out.scale, r) = centre_row(x, sum);
        EACH_VECTOR (c, x.count)
            store_to_span(y, c, load_from_span(x, c) * scale);
    }
}

static void normalise_residual_backward(kd_device *device, kd_matrix d_stream, kd_matrix d_bias, kd_matrix d_normed,
                                        kd_normed normed) {
    size_t width = d_stream.column_count;
    kd_matrix sums = allocate_partial_sums(device, width, 0);
    if (!sums.data)
        return;
    IN_PARALLEL(device)
    for (size_t partition = 0; partition < device->thread_count; partition++) {
        range rows = get_partition(device, partition, d_stream.row_count);
        for (size_t r = rows.first; r < rows.end; r++) {
            span d = get_float_span(d_normed, r), y = get_span(normed.values, r), out = get_span(d_stream, r);
            vec sum = {}, dot_products = {};
            EACH_VECTOR (c, width) {
                sum += load_from_span(d, c);
                dot_products += load_from_span(d, c) * load_from_span(y, c);
            }
            float mean = reduce_sum(sum) / (float)width, projection = reduce_sum(dot_products) / (float)width,
                  scale = *kd_get_float_row(normed.scale, r);
            EACH_VECTOR (c, width) {
                vec v =
                    load_from_span(out, c) + scale * (load_from_span(d, c) - mean - projection * load_from_span(y, c));
                store_to_span(out, c, v);
                add_to_span(make_span(kd_get_float_row(sums, partition), width), c, v);
            }
        }
    }
    add_partial_sums(get_float_span(d_bias, 0), sums, 0);
}

static void apply_activation_backward(kd_device *device, kd_matrix d, kd_matrix d_bias, kd_matrix x, kd_matrix bias,
                                      kd_activation kind) {
    kd_matrix sums = allocate_partial_sums(device, d.column_count, 0);
    if (!sums.data)
        return;
    IN_PARALLEL(device)
    for (size_t partition = 0; partition < device->thread_count; partition++) {
        range rows = get_partition(device, partition, d.row_count);
        for (size_t r = rows.first; r < rows.end; r++) {
            span row = get_span(d, r), in = get_span(x, r);
            EACH_VECTOR (c, row.count) {
                vec v = load_from_span(row, c);
                if (kind == KD_GELU)
                    store_to_span(row, c,
                                  v *= compute_gelu_derivative(load_from_span(in, c) +
                                                               load_from_span(get_float_span(bias, 0), c)));
                add_to_span(make_span(kd_get_float_row(sums, partition), row.count), c, v);
            }
        }
    }
    add_partial_sums(get_float_span(d_bias, 0), sums, 0);
}

/* Returns gate `gate_index` of a row that holds four gates. */
INLINE span get_gate(kd_matrix matrix, size_t row, size_t gate_index) {
    return get_span(kd_slice_columns(matrix, gate_index * (matrix.column_count / 4), matrix.column_count / 4), row);
}

static void step_lstm(kd_device *device, const kd_lstm_step *step, kd_matrix hidden, kd_matrix output, kd_matrix table,
                      kd_matrix biases) {
    IN_PARALLEL(device)
    for (size_t r = 0; r < hidden.row_count; r++) {
        const kd_trial *trial = kd_get_host_row(step->trials, r),
                       *next = kd_get_host_row(step->trials, kd_min(r + 1, hidden.row_count - 1));
        for (size_t g = 0; g < 4; g++) {
            span gate_row = get_gate(step->gates, r, g), image = get_gate(table, trial->slot, g),
                 feedback_row = get_gate(table, 0, g);
            span prefetched = get_gate(table, next->slot, g), input_bias = get_gate(biases, 0, g),
                 recurrent_bias = get_gate(biases, 1, g);
            EACH_VECTOR (c, gate_row.count) {
                prefetch_span(prefetched, c);
                vec v = load_from_span(gate_row, c) + load_from_span(image, c) +
                        trial->feedback * load_from_span(feedback_row, c) + load_from_span(input_bias, c) +
                        load_from_span(recurrent_bias, c);
                store_to_span(gate_row, c, g == KD_CANDIDATE ? compute_tanh(v) : compute_sigmoid(v));
            }
        }
        EACH_VECTOR (c, hidden.column_count) {
            vec cell = load_from_span(get_gate(step->gates, r, KD_FORGET), c) *
                           load_from_span(get_float_span(step->previous_cell, r), c) +
                       load_from_span(get_gate(step->gates, r, KD_INPUT), c) *
                           load_from_span(get_gate(step->gates, r, KD_CANDIDATE), c);
            vec h = load_from_span(get_gate(step->gates, r, KD_OUTPUT), c) * compute_tanh(cell);
            store_to_span(get_float_span(step->cell, r), c, cell);
            store_to_span(get_span(hidden, r), c, h);
            store_to_span(get_float_span(output, r), c, h);
        }
    }
}

/* Threads partition the columns, because several episodes may accumulate into the same slot. */
static void step_lstm_backward(kd_device *device, const kd_lstm_step *step, kd_matrix d_table, kd_matrix d_bias,
                               kd_matrix d_cell, kd_matrix d_hidden, kd_matrix d_output) {
    size_t width = d_cell.column_count;
    IN_PARALLEL(device)
    for (size_t partition = 0; partition < device->thread_count; partition++) {
        range vectors = get_partition(device, partition, kd_round_up(width, LANES) / LANES);
        for (size_t r = 0; r < d_cell.row_count; r++) {
            const kd_trial *trial = kd_get_host_row(step->trials, r),
                           *next = kd_get_host_row(step->trials, kd_min(r + 1, d_cell.row_count - 1));
            for (size_t c = vectors.first * LANES; c < vectors.end * LANES; c += LANES) {
                vec in = load_from_span(get_gate(step->gates, r, KD_INPUT), c),
                    forget = load_from_span(get_gate(step->gates, r, KD_FORGET), c);
                vec candidate = load_from_span(get_gate(step->gates, r, KD_CANDIDATE), c),
                    out = load_from_span(get_gate(step->gates, r, KD_OUTPUT), c);
                vec cell_tanh = compute_tanh(load_from_span(get_float_span(step->cell, r), c));
                vec dh = load_from_span(get_float_span(d_hidden, r), c) + load_from_span(get_span(d_output, r), c);
                vec dc = load_from_span(get_float_span(d_cell, r), c) + dh * out * (1 - cell_tanh * cell_tanh);
                const vec d[4] = {[KD_INPUT] = dc * candidate * in * (1 - in),
                                  [KD_FORGET] = dc * load_from_span(get_float_span(step->previous_cell, r), c) *
                                                forget * (1 - forget),
                                  [KD_CANDIDATE] = dc * in * (1 - candidate * candidate),
                                  [KD_OUTPUT] = dh * cell_tanh * out * (1 - out)};
                store_to_span(get_float_span(d_cell, r), c, dc * forget);
#pragma GCC unroll 4
                for (size_t g = 0; g < 4; g++) {
                    prefetch_span(make_span(kd_get_float_row(d_table, next->slot) + g * width, width), c);
                    store_to_span(get_gate(step->gates, r, g), c, d[g]);
                    add_to_span(make_span(kd_get_float_row(d_table, trial->slot) + g * width, width), c, d[g]);
                    add_to_span(make_span(kd_get_float_row(d_table, 0) + g * width, width), c, d[g] * trial->feedback);
                    add_to_span(make_span(kd_get_float_row(d_bias, 0) + g * width, width), c, d[g]);
                }
            }
        }
    }
}

/* Scores every task as a negative. One logarithm serves a product of many factors between 1 and 2. */
INLINE void score_as_negative(float *sums, span logits, span bias, span d_bias, float weight) {
    constexpr int CHUNK_LENGTH = 100 * LANES;
    double loss = 0;
    vec correct = {};
    for (size_t first = 0; first < logits.count; first += CHUNK_LENGTH) {
        vec product = broadcast_float(1), linear = {};
        for (size_t c = first; c < kd_min(first + CHUNK_LENGTH, logits.count); c += LANES) {
            vec z = load_from_span(logits, c) + load_from_span(bias, c),
                lane_mask = mask_tail(broadcast_float(1), c, logits.count), exponential = exp_negative_abs(z);
            vec d = weight * select_lanes(z < 0, exponential, broadcast_float(1)) / (1 + exponential);
            product *= 1 + exponential * lane_mask;
            linear += max_lanes(z, broadcast_float(0));
            correct += mask_lanes(~(z > 0), lane_mask);
            store_to_span(logits, c, d);
            add_to_span(d_bias, c, d);
        }
        double partial_product = 1;
        for (int lane = 0; lane < LANES; lane++) {
            partial_product *= product[lane];
            if (lane % 8 == 7 || lane + 1 == LANES) {
                loss += log(partial_product);
                partial_product = 1;
            }
        }
        loss += reduce_sum(linear);
    }
    sums[KD_LABEL_LOSS] = (float)loss;
    sums[KD_CORRECT] = reduce_sum(correct);
}

INLINE span get_element(kd_matrix matrix, size_t row, size_t column) {
    return get_span(kd_slice_columns(matrix, column, 1), row);
}

/* Scores one image, and leaves the outcomes' gradients in d_outcomes: [active]. */
INLINE void score_image(const kd_multitask *readout, size_t r, span d_bias, float *d_outcomes, float *positive_logits) {
    const uint32_t *tasks = kd_get_host_row(readout->targets.latents, r);
    const float *values = kd_get_float_row(readout->targets.values, r),
                *bias = kd_get_float_row(readout->label_bias, 0);
    float *sums = kd_get_float_row(readout->sums, r);
    size_t active_count = readout->targets.values.column_count;
    span y = get_span(readout->normed, r), d_normed = get_float_span(readout->d_normed, r);
    for (size_t k = 0; k < active_count; k++)
        positive_logits[k] = load_from_span(get_element(readout->logits, r, tasks[k]), 0)[0] + bias[tasks[k]];
    score_as_negative(sums, get_span(readout->logits, r), get_float_span(readout->label_bias, 0), d_bias,
                      readout->label_weight);
    memset(d_normed.data, 0, d_normed.count * sizeof(float));
    sums[KD_SQUARED_ERROR] = 0;
    for (size_t k = 0; k < active_count; k++) {
        d_outcomes[k] = 0;
        if (values[k] == 0)
            continue;
        sums[KD_LABEL_LOSS] -= positive_logits[k];
        sums[KD_CORRECT] += positive_logits[k] > 0 ? 1.F : -1.F;
        store_to_span(get_element(readout->logits, r, tasks[k]), 0,
                      broadcast_float(-readout->label_weight / (1 + expf(positive_logits[k]))));
        ((float *)d_bias.data)[tasks[k]] -= readout->label_weight;
        span head = get_float_span(readout->outcome.weight, tasks[k]);
        vec dot_products = {};
        EACH_VECTOR (c, y.count)
            dot_products += load_from_span(y, c) * load_from_span(head, c);
        float residual = reduce_sum(dot_products) + kd_get_float_row(readout->outcome.bias, 0)[tasks[k]] - values[k];
        sums[KD_SQUARED_ERROR] += residual * residual;
        d_outcomes[k] = readout->outcome_weight * residual;
        for (size_t c = 0; d_outcomes[k] != 0 && c < y.count; c += LANES)
            add_to_span(d_normed, c, d_outcomes[k] * load_from_span(head, c));
    }
}

static void compute_multitask_readout(kd_device *device, const kd_multitask *readout) {
    size_t task_count = readout->logits.column_count, row_count = readout->logits.row_count,
           active_count = readout->targets.values.column_count;
    kd_matrix sums = allocate_partial_sums(device, task_count, (row_count / device->thread_count + 2) * active_count);
    if (!sums.data)
        return;
    IN_PARALLEL(device)
    for (size_t partition = 0; partition < device->thread_count; partition++) {
        float *thread_sums = kd_get_float_row(sums, partition);
        range row_range = get_partition(device, partition, row_count);
        for (size_t r = row_range.first; r < row_range.end; r++)
            score_image(readout, r, make_span(thread_sums, task_count),
                        thread_sums + task_count + (r - row_range.first + 1) * active_count, thread_sums + task_count);
    }
    add_partial_sums(get_float_span(readout->d_label_bias, 0), sums, 0);
    /* Tasks are partitioned by index, so that no two threads accumulate into the same head. */
    IN_PARALLEL(device)
    for (size_t owner = 0; owner < device->thread_count; owner++)
        for (size_t partition = 0; partition < device->thread_count; partition++) {
            range row_range = get_partition(device, partition, row_count);
            const float *d = kd_get_float_row(sums, partition) + task_count + active_count;
            for (size_t r = row_range.first; r < row_range.end; r++)
                for (size_t k = 0; k < active_count; k++, d++) {
                    uint32_t task = ((const uint32_t *)kd_get_host_row(readout->targets.latents, r))[k];
                    if (*d == 0 || task % (uint32_t)device->thread_count != owner)
                        continue;
                    kd_get_float_row(readout->d_outcome.bias, 0)[task] += *d;
                    EACH_VECTOR (c, readout->normed.column_count)
                        add_to_span(get_float_span(readout->d_outcome.weight, task), c,
                                    *d * load_from_span(get_span(readout->normed, r), c));
                }
        }
}

void ISA_NAME(install_layers)(kd_ops *ops) {
    ops->normalise_residual = normalise_residual;
    ops->normalise_residual_backward = normalise_residual_backward;
    ops->apply_activation_backward = apply_activation_backward;
    ops->step_lstm = step_lstm;
    ops->step_lstm_backward = step_lstm_backward;
    ops->compute_multitask_readout = compute_multitask_readout;
}
