/* Reference implementations of the norms, the activations, the LSTM and the multitask heads. See learner.c. */
#include "compute/host.h"

#define ELEMENT(matrix, row, column) (kd_get_float_row((matrix), (row))[column])

static void add_value(float *to, double value) {
    *to = (float)(*to + value);
}

static double compute_sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static void normalise_residual(kd_device *device, kd_normed out, kd_matrix stream, kd_matrix input, kd_matrix update,
                               kd_matrix bias) {
    (void)device;
    for (size_t r = 0; r < stream.row_count; r++) {
        double mean = 0, variance = 0, width = (double)stream.column_count;
        for (size_t c = 0; c < stream.column_count; c++)
            mean +=
                (ELEMENT(stream, r, c) = ELEMENT(input, r, c) + ELEMENT(update, r, c) + ELEMENT(bias, 0, c)) / width;
        for (size_t c = 0; c < stream.column_count; c++) {
            add_value(&ELEMENT(stream, r, c), -mean);
            variance += pow(ELEMENT(stream, r, c), 2) / width;
        }
        ELEMENT(out.scale, r, 0) = (float)(1 / sqrt(variance + KD_NORM_EPSILON));
        for (size_t c = 0; c < stream.column_count; c++)
            ELEMENT(out.values, r, c) = ELEMENT(stream, r, c) * ELEMENT(out.scale, r, 0);
    }
}

static void normalise_residual_backward(kd_device *device, kd_matrix d_stream, kd_matrix d_bias, kd_matrix d_normed,
                                        kd_normed normed) {
    (void)device;
    for (size_t r = 0; r < d_stream.row_count; r++)
        for (size_t c = 0; c < d_stream.column_count; c++) {
            double d = ELEMENT(d_normed, r, c);
            for (size_t k = 0; k < d_stream.column_count; k++)
                d -= ELEMENT(d_normed, r, k) *
                     (1 + (double)ELEMENT(normed.values, r, k) * ELEMENT(normed.values, r, c)) /
                     (double)d_stream.column_count;
            add_value(&ELEMENT(d_stream, r, c), d * ELEMENT(normed.scale, r, 0));
            add_value(&ELEMENT(d_bias, 0, c), ELEMENT(d_stream, r, c));
        }
}

static void apply_activation_backward(kd_device *device, kd_matrix d, kd_matrix d_bias, kd_matrix x, kd_matrix bias,
                                      kd_activation kind) {
    (void)device;
    for (size_t r = 0; r < d.row_count; r++)
        for (size_t c = 0; c < d.column_count; c++) {
            double y = ELEMENT(x, r, c) + ELEMENT(bias, 0, c);
            if (kind == KD_GELU)
                ELEMENT(d, r, c) *= (float)(erfc(-y / M_SQRT2) / 2 + y * exp(-y * y / 2) / sqrt(2 * M_PI));
            add_value(&ELEMENT(d_bias, 0, c), ELEMENT(d, r, c));
        }
}

static void step_lstm(kd_device *device, const kd_lstm_step *step, kd_matrix hidden, kd_matrix output, kd_matrix table,
                      kd_matrix biases) {
    (void)device;
    size_t width = hidden.column_count;
    for (size_t r = 0; r < hidden.row_count; r++) {
        const kd_trial *trial = kd_get_host_row(step->trials, r);
        float *gates = kd_get_float_row(step->gates, r);
        for (size_t c = 0; c < 4 * width; c++) {
            double x = gates[c] + ELEMENT(table, trial->slot, c) + (double)trial->feedback * ELEMENT(table, 0, c) +
                       ELEMENT(biases, 0, c) + ELEMENT(biases, 1, c);
            bool is_candidate = c >= KD_CANDIDATE * width && c < (KD_CANDIDATE + 1) * width;
            gates[c] = (float)(is_candidate ? tanh(x) : compute_sigmoid(x));
        }
        for (size_t c = 0; c < width; c++) {
            ELEMENT(step->cell, r, c) = gates[KD_FORGET * width + c] * ELEMENT(step->previous_cell, r, c) +
                                        gates[KD_INPUT * width + c] * gates[KD_CANDIDATE * width + c];
            ELEMENT(hidden, r, c) = ELEMENT(output, r, c) =
                gates[KD_OUTPUT * width + c] * tanhf(ELEMENT(step->cell, r, c));
        }
    }
}

static void step_lstm_backward(kd_device *device, const kd_lstm_step *step, kd_matrix d_table, kd_matrix d_bias,
                               kd_matrix d_cell, kd_matrix d_hidden, kd_matrix d_output) {
    (void)device;
    size_t width = d_cell.column_count;
    for (size_t r = 0; r < d_cell.row_count; r++)
        for (size_t c = 0; c < width; c++) {
            const kd_trial *trial = kd_get_host_row(step->trials, r);
            float *gates = kd_get_float_row(step->gates, r) + c;
            double cell_tanh = tanh((double)ELEMENT(step->cell, r, c)),
                   dh = (double)ELEMENT(d_hidden, r, c) + ELEMENT(d_output, r, c);
            double dc = ELEMENT(d_cell, r, c) + dh * gates[KD_OUTPUT * width] * (1 - cell_tanh * cell_tanh);
            const double d_values[4] = {[KD_INPUT] = dc * gates[KD_CANDIDATE * width],
                                        [KD_FORGET] = dc * ELEMENT(step->previous_cell, r, c),
                                        [KD_CANDIDATE] = dc * gates[KD_INPUT * width],
                                        [KD_OUTPUT] = dh * cell_tanh};
            ELEMENT(d_cell, r, c) = (float)(dc * gates[KD_FORGET * width]);
            for (size_t g = 0; g < 4; g++) {
                double value = gates[g * width],
                       d = d_values[g] * (g == KD_CANDIDATE ? 1 - value * value : value * (1 - value));
                gates[g * width] = (float)d;
                add_value(&ELEMENT(d_table, trial->slot, g * width + c), d);
                add_value(&ELEMENT(d_table, 0, g * width + c), d * trial->feedback);
                add_value(&ELEMENT(d_bias, 0, g * width + c), d);
            }
        }
}

static void score_outcome(const kd_multitask *readout, size_t r, size_t task, double value) {
    double residual = ELEMENT(readout->outcome.bias, 0, task) - value;
    for (size_t c = 0; c < readout->normed.column_count; c++)
        residual += (double)ELEMENT(readout->normed, r, c) * ELEMENT(readout->outcome.weight, task, c);
    add_value(&ELEMENT(readout->sums, r, KD_SQUARED_ERROR), residual * residual);
    add_value(&ELEMENT(readout->d_outcome.bias, 0, task), readout->outcome_weight * residual);
    for (size_t c = 0; c < readout->normed.column_count; c++) {
        add_value(&ELEMENT(readout->d_normed, r, c),
                  readout->outcome_weight * residual * ELEMENT(readout->outcome.weight, task, c));
        add_value(&ELEMENT(readout->d_outcome.weight, task, c),
                  readout->outcome_weight * residual * ELEMENT(readout->normed, r, c));
    }
}

static void compute_multitask_readout(kd_device *device, const kd_multitask *readout) {
    KD_RUN(device, zero_matrix, readout->sums);
    KD_RUN(device, zero_matrix, readout->d_normed);
    for (size_t r = 0; r < readout->logits.row_count; r++)
        for (size_t task = 0; task < readout->logits.column_count; task++) {
            double value = 0, z = (double)ELEMENT(readout->logits, r, task) + ELEMENT(readout->label_bias, 0, task);
            for (size_t k = 0; k < readout->targets.values.column_count; k++)
                value += ((const uint32_t *)kd_get_host_row(readout->targets.latents, r))[k] == task
                             ? ELEMENT(readout->targets.values, r, k)
                             : 0;
            add_value(&ELEMENT(readout->sums, r, KD_LABEL_LOSS), log1p(exp(value != 0 ? -z : z)));
            add_value(&ELEMENT(readout->sums, r, KD_CORRECT), (z > 0) == (value != 0));
            ELEMENT(readout->logits, r, task) = (float)(readout->label_weight * (compute_sigmoid(z) - (value != 0)));
            add_value(&ELEMENT(readout->d_label_bias, 0, task), ELEMENT(readout->logits, r, task));
            if (value != 0)
                score_outcome(readout, r, task, value);
        }
}

void kd_install_reference_layers(kd_ops *ops) {
    ops->normalise_residual = normalise_residual;
    ops->normalise_residual_backward = normalise_residual_backward;
    ops->apply_activation_backward = apply_activation_backward;
    ops->step_lstm = step_lstm;
    ops->step_lstm_backward = step_lstm_backward;
    ops->compute_multitask_readout = compute_multitask_readout;
}
