/* Norms, activations and the LSTM's cell. */
#include "compute/cuda/kernels.cuh"

void kd_cuda_add_rows(kd_device *device, kd_matrix to, kd_matrix from) {
    add_rows(device, to, from.row_count, ON_GPU(size_t r, size_t c) { return load_element(from, r, c); });
}

static void normalise_residual(kd_device *device, kd_normed out, kd_matrix stream, kd_matrix input, kd_matrix update,
                               kd_matrix bias) {
    for_each_row(
        device, stream.row_count, ON_GPU(size_t r) {
            auto sum = [&](size_t c) {
                return load_element(input, r, c) + load_element(update, r, c) + load_element(bias, 0, c);
            };
            kd_moments moments = compute_moments(stream.column_count, sum);
            EACH_COLUMN (c, stream.column_count) {
                float centred = sum(c) - moments.mean;
                store_element(stream, r, c, centred);
                store_element(out.values, r, c, centred * moments.scale);
            }
            if (is_first_lane())
                store_element(out.scale, r, 0, moments.scale);
        });
}

static void normalise_residual_backward(kd_device *device, kd_matrix d_stream, kd_matrix d_bias, kd_matrix d_normed,
                                        kd_normed normed) {
    size_t width = d_stream.column_count;
    for_each_row(
        device, d_stream.row_count, ON_GPU(size_t r) {
            float mean = sum_columns(width, [&](size_t c) { return load_element(d_normed, r, c); }) / (float)width;
            float projection =
                sum_columns(
                    width, [&](size_t c) { return load_element(d_normed, r, c) * load_element(normed.values, r, c); }) /
                (float)width;
            EACH_COLUMN (c, width)
                add_element(d_stream, r, c,
                            (load_element(d_normed, r, c) - mean - projection * load_element(normed.values, r, c)) *
                                load_element(normed.scale, r, 0));
        });
    kd_cuda_add_rows(device, d_bias, d_stream);
}

static void normalise_stream(kd_device *device, kd_matrix out, kd_matrix stream, kd_matrix bias, kd_affine affine,
                             float epsilon) {
    for_each_row(
        device, stream.row_count, ON_GPU(size_t r) {
            EACH_COLUMN (c, stream.column_count)
                add_element(stream, r, c, load_element(bias, 0, c));
            kd_moments moments =
                compute_moments(stream.column_count, [&](size_t c) { return load_element(stream, r, c); }, epsilon);
            EACH_COLUMN (c, stream.column_count)
                store_element(out, r, c,
                              (load_element(stream, r, c) - moments.mean) * moments.scale *
                                      load_element(affine.weight, 0, c) +
                                  load_element(affine.bias, 0, c));
        });
}

/* Returns activation(x) / x in float32. kd_apply_activation() uses float64, which is slow on most GPUs. */
__device__ static float compute_gate(kd_activation kind, float x) {
    switch (kind) {
    case KD_GELU:
        return erfcf(-x * (float)M_SQRT1_2) / 2;
    case KD_GELU_TANH:
        return compute_sigmoid((float)(M_2_SQRTPI * M_SQRT2) * (x + 0.044715F * x * x * x));
    case KD_IDENTITY:
        return 1;
    default:
        return compute_sigmoid(kind == KD_QUICK_GELU ? 1.702F * x : x);
    }
}

static void apply_activation(kd_device *device, kd_matrix out, kd_matrix x, kd_matrix bias, kd_activation kind) {
    for_each_element(
        device, out.row_count, out.column_count, ON_GPU(size_t r, size_t c) {
            float y = load_element(x, r, c) + load_element(bias, 0, c);
            float factor = x.column_count > out.column_count
                               ? load_element(x, r, out.column_count + c) + load_element(bias, 0, out.column_count + c)
                               : 1;
            store_element(out, r, c, factor * y * compute_gate(kind, y));
        });
}

static void apply_activation_backward(kd_device *device, kd_matrix d, kd_matrix d_bias, kd_matrix x, kd_matrix bias,
                                      kd_activation kind) {
    for_each_element(
        device, kind == KD_GELU ? d.row_count : 0, d.column_count, ON_GPU(size_t r, size_t c) {
            float y = load_element(x, r, c) + load_element(bias, 0, c),
                  density = expf(-y * y / 2) * (float)(M_2_SQRTPI * M_SQRT1_2 / 2);
            store_element(d, r, c, load_element(d, r, c) * (compute_gate(KD_GELU, y) + y * density));
        });
    kd_cuda_add_rows(device, d_bias, d);
}

static void step_lstm(kd_device *device, const kd_lstm_step *arguments, kd_matrix hidden, kd_matrix output,
                      kd_matrix table, kd_matrix biases) {
    kd_lstm_step step = *arguments;
    for_each_element(
        device, hidden.row_count, hidden.column_count, ON_GPU(size_t r, size_t c) {
            float gates[4];
            for (size_t g = 0, column = c; g < 4; g++, column += hidden.column_count) {
                float x = load_element(step.gates, r, column) +
                          look_up_trial(table, get_trial(step.trials, r), column) + load_element(biases, 0, column) +
                          load_element(biases, 1, column);
                gates[g] = g == KD_CANDIDATE ? tanhf(x) : compute_sigmoid(x);
                store_element(step.gates, r, column, gates[g]);
            }
            float cell =
                gates[KD_FORGET] * load_element(step.previous_cell, r, c) + gates[KD_INPUT] * gates[KD_CANDIDATE];
            store_element(step.cell, r, c, cell);
            store_element(hidden, r, c, gates[KD_OUTPUT] * tanhf(cell));
            store_element(output, r, c, gates[KD_OUTPUT] * tanhf(cell));
        });
}

static void step_lstm_backward(kd_device *device, const kd_lstm_step *arguments, kd_matrix d_table, kd_matrix d_bias,
                               kd_matrix d_cell, kd_matrix d_hidden, kd_matrix d_output) {
    kd_workspace workspace(device);
    kd_lstm_step step = *arguments;
    size_t width = d_cell.column_count;
    for_each_element(
        device, d_cell.row_count, width, ON_GPU(size_t r, size_t c) {
            float gates[4], d[4];
            for (size_t g = 0; g < 4; g++)
                gates[g] = load_element(step.gates, r, g * width + c);
            float cell_tanh = tanhf(load_element(step.cell, r, c)),
                  dh = load_element(d_hidden, r, c) + load_element(d_output, r, c);
            float dc = load_element(d_cell, r, c) + dh * gates[KD_OUTPUT] * (1 - cell_tanh * cell_tanh);
            d[KD_INPUT] = dc * gates[KD_CANDIDATE];
            d[KD_FORGET] = dc * load_element(step.previous_cell, r, c);
            d[KD_CANDIDATE] = dc * gates[KD_INPUT];
            d[KD_OUTPUT] = dh * cell_tanh;
            store_element(d_cell, r, c, dc * gates[KD_FORGET]);
            for (size_t g = 0; g < 4; g++)
                store_element(step.gates, r, g * width + c,
                              d[g] * (1 - gates[g]) * (g == KD_CANDIDATE ? 1 + gates[g] : gates[g]));
        });
    look_up_trial_backward(
        device, d_table, step.trials, kd_cuda_sort(workspace, kd_slice_columns(step.trials, 0, 1)),
        ON_GPU(size_t r, size_t c) { return load_element(step.gates, r, c); });
    kd_cuda_add_rows(device, d_bias, step.gates);
}

void kd_cuda_install_layers(kd_ops *ops) {
    ops->normalise_residual = normalise_residual;
    ops->normalise_residual_backward = normalise_residual_backward;
    ops->apply_layer_norm = normalise_stream;
    ops->apply_activation = apply_activation;
    ops->apply_activation_backward = apply_activation_backward;
    ops->step_lstm = step_lstm;
    ops->step_lstm_backward = step_lstm_backward;
}
