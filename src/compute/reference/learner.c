/* The reference backend: direct, single-threaded implementations of the definitions in ops.h, with float32 storage
 * and float64 arithmetic. The conformance cases compare the other backends with it. */
#include "compute/dropout.h"
#include "compute/host.h"

#include <math.h>
#include <string.h>

#define ELEMENT(matrix, row, column) (kd_get_float_row((matrix), (row))[column])

static void add_value(float *to, double value) {
    *to = (float)(*to + value);
}

static double compute_row_mean(kd_matrix m, size_t row) {
    double sum = 0;
    for (size_t c = 0; c < m.column_count; c++)
        sum += ELEMENT(m, row, c);
    return sum / (double)m.column_count;
}

static double compute_row_dot(kd_matrix a, size_t a_row, kd_matrix b, size_t b_row) {
    double sum = 0;
    for (size_t c = 0; c < a.column_count; c++)
        sum += (double)ELEMENT(a, a_row, c) * ELEMENT(b, b_row, c);
    return sum;
}

/* Centres a row, and returns the reciprocal of its standard deviation. */
static double centre_row(kd_matrix m, size_t row) {
    double mean = compute_row_mean(m, row);
    for (size_t c = 0; c < m.column_count; c++)
        add_value(&ELEMENT(m, row, c), -mean);
    return 1 / sqrt(compute_row_dot(m, row, m, row) / (double)m.column_count + KD_NORM_EPSILON);
}

static void copy_matrix(kd_device *device, kd_matrix to, kd_matrix from) {
    (void)device;
    for (size_t r = 0; r < to.row_count; r++)
        memcpy(kd_get_float_row(to, r), kd_get_float_row(from, r), to.column_count * sizeof(float));
}

static void gather_rows(kd_device *device, kd_matrix to, kd_matrix from, kd_matrix rows, kd_matrix offset) {
    (void)device;
    for (size_t r = 0; r < to.row_count; r++)
        for (size_t c = 0; c < to.column_count; c++)
            ELEMENT(to, r, c) =
                ELEMENT(from, *(uint32_t *)kd_get_host_row(rows, r), c) - (offset.data ? ELEMENT(offset, 0, c) : 0);
}

static kd_matrix view_weights(const kd_weights *weights) {
    return (kd_matrix){weights->packed, weights->output_count, weights->input_count, weights->input_count, KD_F32};
}

static void pack_weights(kd_device *device, kd_weights *weights, kd_matrix values, bool transposed) {
    if (!weights->packed)
        weights->packed = device->ops.allocate(device, weights->output_count * weights->input_count * sizeof(float));
    for (size_t output = 0; weights->packed && output < weights->output_count; output++)
        for (size_t input = 0; input < weights->input_count; input++)
            ELEMENT(view_weights(weights), output, input) =
                transposed ? ELEMENT(values, input, output) : ELEMENT(values, output, input);
}

static void apply_linear(kd_device *device, kd_matrix out, kd_matrix x, const kd_weights *weights, bool accumulate) {
    (void)device;
    for (size_t r = 0; r < out.row_count; r++)
        for (size_t c = 0; c < out.column_count; c++)
            ELEMENT(out, r, c) =
                (float)((accumulate ? ELEMENT(out, r, c) : 0) + compute_row_dot(x, r, view_weights(weights), c));
}

static void add_outer_product(kd_device *device, kd_matrix out, kd_matrix a, kd_matrix b) {
    (void)device;
    for (size_t r = 0; r < out.row_count; r++)
        for (size_t c = 0; c < out.column_count; c++) {
            double sum = 0;
            for (size_t k = 0; k < a.row_count; k++)
                sum += (double)ELEMENT(a, k, r) * ELEMENT(b, k, c);
            add_value(&ELEMENT(out, r, c), sum);
        }
}

static void fold_norm(kd_device *device, kd_affine folded, kd_affine layer, kd_affine norm) {
    (void)device;
    for (size_t r = 0; r < layer.weight.row_count; r++) {
        for (size_t c = 0; c < layer.weight.column_count; c++)
            ELEMENT(folded.weight, r, c) = ELEMENT(layer.weight, r, c) * ELEMENT(norm.weight, 0, c);
        centre_row(folded.weight, r);
        ELEMENT(folded.bias, 0, r) =
            (float)(ELEMENT(layer.bias, 0, r) + compute_row_dot(layer.weight, r, norm.bias, 0));
    }
}

static void fold_norm_backward(kd_device *device, kd_affine d_layer, kd_affine d_norm, kd_affine d_folded,
                               kd_affine layer, kd_affine norm) {
    KD_RUN(device, zero_matrix, d_norm.weight);
    KD_RUN(device, zero_matrix, d_norm.bias);
    for (size_t r = 0; r < layer.weight.row_count; r++) {
        double mean = compute_row_mean(d_folded.weight, r), d_bias = ELEMENT(d_folded.bias, 0, r);
        ELEMENT(d_layer.bias, 0, r) = (float)d_bias;
        for (size_t c = 0; c < layer.weight.column_count; c++) {
            double d = ELEMENT(d_folded.weight, r, c) - mean;
            ELEMENT(d_layer.weight, r, c) = (float)(d * ELEMENT(norm.weight, 0, c) + d_bias * ELEMENT(norm.bias, 0, c));
            add_value(&ELEMENT(d_norm.weight, 0, c), d * ELEMENT(layer.weight, r, c));
            add_value(&ELEMENT(d_norm.bias, 0, c), d_bias * ELEMENT(layer.weight, r, c));
        }
    }
}

static void expand_tokens(kd_device *device, kd_tokens out, kd_slots table, kd_matrix trials, kd_matrix bias) {
    (void)device;
    size_t width = out.embedded.column_count;
    for (size_t t = 0; t < trials.row_count; t++) {
        const kd_trial *trial = kd_get_host_row(trials, t);
        for (size_t c = 0; c < width; c++)
            ELEMENT(out.embedded, t, c) =
                ELEMENT(table.embedded, trial->slot, c) + trial->feedback * ELEMENT(table.embedded, 0, c);
        float scale = ELEMENT(out.scale, t, 0) = (float)centre_row(out.embedded, t);
        for (size_t c = 0; c < 3 * width; c++)
            ELEMENT(out.qkv, t, c) =
                (ELEMENT(table.projected, trial->slot, c) + trial->feedback * ELEMENT(table.projected, 0, c)) * scale +
                ELEMENT(bias, 0, c);
    }
}

static void expand_tokens_backward(kd_device *device, kd_slots d_table, kd_matrix d_bias, kd_matrix d_embedded,
                                   kd_matrix d_qkv, kd_tokens tokens, kd_matrix trials, kd_matrix bias) {
    (void)device;
    size_t width = tokens.embedded.column_count;
    for (size_t t = 0; t < trials.row_count; t++) {
        const kd_trial *trial = kd_get_host_row(trials, t);
        double scale = ELEMENT(tokens.scale, t, 0);
        double d_log_scale = compute_row_dot(d_qkv, t, tokens.qkv, t) - compute_row_dot(d_qkv, t, bias, 0);
        for (size_t c = 0; c < width; c++) {
            double d = ELEMENT(d_embedded, t, c) -
                       d_log_scale * scale * scale * ELEMENT(tokens.embedded, t, c) / (double)width;
            add_value(&ELEMENT(d_table.embedded, trial->slot, c), d);
            add_value(&ELEMENT(d_table.embedded, 0, c), d * trial->feedback);
        }
        for (size_t c = 0; c < 3 * width; c++) {
            add_value(&ELEMENT(d_table.projected, trial->slot, c), ELEMENT(d_qkv, t, c) * scale);
            add_value(&ELEMENT(d_table.projected, 0, c), ELEMENT(d_qkv, t, c) * scale * trial->feedback);
            add_value(&ELEMENT(d_bias, 0, c), ELEMENT(d_qkv, t, c));
        }
    }
}

/* One head of one episode. */
typedef struct attention_head {
    const kd_attention *settings;
    kd_matrix q, k, v;
    uint32_t dropout_key;
} attention_head;

static kd_matrix slice_head(kd_matrix m, const kd_attention *settings, size_t index, size_t section) {
    size_t width = settings->cosines.column_count;
    return kd_slice_columns(
        kd_slice_rows(m, index / settings->head_count * settings->trial_count, settings->trial_count),
        (section * settings->head_count + index % settings->head_count) * width, width);
}

static attention_head get_head(kd_matrix qkv, const kd_attention *settings, size_t index) {
    return (attention_head){
        settings, slice_head(qkv, settings, index, 0), slice_head(qkv, settings, index, 1),
        slice_head(qkv, settings, index, 2),
        kd_derive_dropout_key(settings, index / settings->head_count, index % settings->head_count)};
}

static double rotate_channel(const attention_head *head, kd_matrix m, size_t t, size_t c) {
    return (double)ELEMENT(m, t, c) * ELEMENT(head->settings->cosines, t, c) +
           (double)ELEMENT(m, t, c ^ 1) * ELEMENT(head->settings->sines, t, c);
}

static void rotate_channel_backward(const attention_head *head, kd_matrix d_m, size_t t, size_t c, double d) {
    add_value(&ELEMENT(d_m, t, c), d * ELEMENT(head->settings->cosines, t, c));
    add_value(&ELEMENT(d_m, t, c ^ 1), d * ELEMENT(head->settings->sines, t, c));
}

/* Computes the attention weights of keys 0 to `query`, before dropout. */
static void compute_softmax(double *weights, const attention_head *head, size_t query) {
    double max_score = -INFINITY, total = 0;
    for (size_t key = 0; key <= query; key++) {
        weights[key] = 0;
        for (size_t c = 0; c < head->q.column_count; c++)
            weights[key] += rotate_channel(head, head->q, query, c) * rotate_channel(head, head->k, key, c) /
                            sqrt((double)head->q.column_count);
        max_score = fmax(max_score, weights[key]);
    }
    for (size_t key = 0; key <= query; key++)
        total += weights[key] = exp(weights[key] - max_score);
    for (size_t key = 0; key <= query; key++)
        weights[key] /= total;
}

static void compute_attention(kd_device *device, kd_matrix out, kd_matrix qkv, const kd_attention *settings) {
    double *weights = kd_get_host_scratch(device, 2 * settings->trial_count).data;
    KD_RUN(device, zero_matrix, out);
    for (size_t index = 0; weights && index < qkv.row_count / settings->trial_count * settings->head_count; index++) {
        attention_head head = get_head(qkv, settings, index);
        for (size_t query = 0; query < settings->trial_count; query++) {
            compute_softmax(weights, &head, query);
            for (size_t key = 0; key <= query; key++)
                for (size_t c = 0; c < head.v.column_count; c++)
                    add_value(&ELEMENT(slice_head(out, settings, index, 0), query, c),
                              weights[key] * kd_get_dropout_factor(settings, head.dropout_key, query, key) *
                                  ELEMENT(head.v, key, c));
        }
    }
}

static void compute_attention_backward(kd_device *device, kd_matrix d_qkv, kd_matrix d_out, kd_matrix qkv,
                                       const kd_attention *settings) {
    double *weights = kd_get_host_scratch(device, 2 * settings->trial_count).data;
    KD_RUN(device, zero_matrix, d_qkv);
    for (size_t index = 0; weights && index < qkv.row_count / settings->trial_count * settings->head_count; index++) {
        attention_head head = get_head(qkv, settings, index), d = get_head(d_qkv, settings, index);
        kd_matrix d_head_output = slice_head(d_out, settings, index, 0);
        for (size_t query = 0; query < settings->trial_count; query++) {
            compute_softmax(weights, &head, query);
            double expected = 0;
            for (size_t key = 0; key <= query; key++)
                expected += weights[key] * kd_get_dropout_factor(settings, head.dropout_key, query, key) *
                            compute_row_dot(d_head_output, query, head.v, key);
            for (size_t key = 0; key <= query; key++) {
                double factor = kd_get_dropout_factor(settings, head.dropout_key, query, key);
                double d_score = weights[key] *
                                 (factor * compute_row_dot(d_head_output, query, head.v, key) - expected) /
                                 sqrt((double)head.q.column_count);
                for (size_t c = 0; c < head.v.column_count; c++) {
                    add_value(&ELEMENT(d.v, key, c), weights[key] * factor * ELEMENT(d_head_output, query, c));
                    rotate_channel_backward(&head, d.q, query, c, d_score * rotate_channel(&head, head.k, key, c));
                    rotate_channel_backward(&head, d.k, key, c, d_score * rotate_channel(&head, head.q, query, c));
                }
            }
        }
    }
}

static void compute_readout(kd_device *device, kd_matrix predictions, kd_matrix embedded, kd_matrix update,
                            kd_matrix bias, kd_affine heads, const kd_readout_loss *loss) {
    kd_matrix stream = kd_get_host_scratch(device, embedded.column_count);
    for (size_t t = 0; stream.data && t < embedded.row_count; t++) {
        for (size_t c = 0; c < stream.column_count; c++)
            ELEMENT(stream, 0, c) = ELEMENT(embedded, t, c) + ELEMENT(update, t, c) + ELEMENT(bias, 0, c);
        double scale = centre_row(stream, 0), head_outputs[2];
        for (size_t h = 0; h < 2; h++) {
            head_outputs[h] = scale * compute_row_dot(stream, 0, heads.weight, h);
            ELEMENT(predictions, t, h) = (float)(head_outputs[h] + ELEMENT(heads.bias, 0, h));
        }
        if (!loss)
            continue;
        const kd_trial *trial = kd_get_host_row(loss->trials, t);
        double d[2] = {loss->label_weight * (1 / (1 + exp(-(double)ELEMENT(predictions, t, 0))) - trial->label),
                       loss->outcome_weight * (loss->all_outcomes ? 1 : trial->label) *
                           (ELEMENT(predictions, t, 1) - trial->outcome)};
        for (size_t c = 0; c < stream.column_count; c++) {
            double normalised = scale * ELEMENT(stream, 0, c), d_stream = 0;
            for (size_t h = 0; h < 2; h++) {
                d_stream += d[h] * scale *
                            (ELEMENT(heads.weight, h, c) - head_outputs[h] * normalised / (double)stream.column_count);
                add_value(&ELEMENT(loss->d_heads.weight, h, c), d[h] * normalised);
            }
            ELEMENT(loss->d_stream, t, c) = (float)d_stream;
            add_value(&ELEMENT(loss->d_bias, 0, c), d_stream);
        }
        for (size_t h = 0; h < 2; h++)
            add_value(&ELEMENT(loss->d_heads.bias, 0, h), d[h]);
    }
}

static void sum_squares(kd_device *device, double *sum, kd_matrix vector) {
    (void)device;
    *sum = compute_row_dot(vector, 0, vector, 0);
}

static double update_denominator(float *mean_square, double gradient, double beta2, double bias_correction) {
    *mean_square = (float)(beta2 * *mean_square + (1 - beta2) * gradient * gradient);
    return sqrt(*mean_square * bias_correction) + KD_ADAM_EPSILON;
}

static void step_schedule_free(kd_device *device, kd_matrix y, kd_matrix z, kd_matrix v, kd_matrix gradient,
                               kd_schedule_free step) {
    (void)device;
    for (size_t c = 0; c < y.column_count; c++) {
        double g = (double)ELEMENT(gradient, 0, c) * step.clip,
               u = g / update_denominator(&ELEMENT(v, 0, c), g, step.beta2, step.bias_correction) +
                   step.decay * ELEMENT(y, 0, c);
        add_value(&ELEMENT(y, 0, c), step.mix * ((double)ELEMENT(z, 0, c) - ELEMENT(y, 0, c)) + step.y_rate * u);
        add_value(&ELEMENT(z, 0, c), -step.z_rate * u);
    }
}

static void interpolate_vectors(kd_device *device, kd_matrix out, kd_matrix a, kd_matrix b, float fraction) {
    (void)device;
    for (size_t c = 0; c < out.column_count; c++)
        ELEMENT(out, 0, c) = ELEMENT(a, 0, c) + fraction * (ELEMENT(b, 0, c) - ELEMENT(a, 0, c));
}

static void step_adam(kd_device *device, kd_matrix values, kd_matrix m, kd_matrix v, kd_matrix gradient, kd_adam step) {
    (void)device;
    for (size_t r = 0; r < values.row_count; r++) {
        for (size_t c = 0; c < values.column_count; c++) {
            float g = ELEMENT(gradient, r, c);
            ELEMENT(m, r, c) = step.beta1 * ELEMENT(m, r, c) + (1 - step.beta1) * g;
            add_value(&ELEMENT(values, r, c),
                      -step.rate * ELEMENT(m, r, c) /
                          update_denominator(&ELEMENT(v, r, c), g, step.beta2, step.bias_correction));
        }
        double length = sqrt(compute_row_dot(values, r, values, r));
        for (size_t c = 0; step.normalise_rows && length > 0 && c < values.column_count; c++)
            ELEMENT(values, r, c) = (float)(ELEMENT(values, r, c) / length);
    }
}

static void select_top_k(kd_device *device, kd_code out, kd_matrix scores, kd_matrix bias) {
    KD_RUN(device, zero_matrix, out.latents);
    KD_RUN(device, zero_matrix, out.values);
    for (size_t r = 0; r < scores.row_count; r++)
        for (uint32_t latent = 0; latent < scores.column_count; latent++) {
            float value = ELEMENT(scores, r, latent) + ELEMENT(bias, 0, latent);
            size_t rank = 0;
            for (size_t other = 0; other < scores.column_count; other++) {
                float other_value = ELEMENT(scores, r, other) + ELEMENT(bias, 0, other);
                rank += other_value > value || (other_value == value && other < latent);
            }
            if (value > 0 && rank < out.values.column_count) {
                ELEMENT(out.values, r, rank) = value;
                ((uint32_t *)kd_get_host_row(out.latents, r))[rank] = latent;
            }
        }
}

static void compute_sae_backward(kd_device *device, kd_sae_parts gradients, kd_matrix residual, kd_code code,
                                 kd_matrix centred, kd_sae_parts sae) {
    const kd_matrix parts[] = {gradients.encoder, gradients.decoder, gradients.bias, gradients.centre};
    for (size_t i = 0; i < KD_LENGTH(parts); i++)
        KD_RUN(device, zero_matrix, parts[i]);
    double weight = 2 / (double)centred.row_count;
    for (size_t r = 0; r < centred.row_count; r++) {
        const uint32_t *latents = kd_get_host_row(code.latents, r);
        for (size_t c = 0; c < centred.column_count; c++) {
            ELEMENT(residual, r, c) = -ELEMENT(centred, r, c);
            for (size_t k = 0; k < code.values.column_count; k++)
                ELEMENT(residual, r, c) += ELEMENT(code.values, r, k) * ELEMENT(sae.decoder, latents[k], c);
            add_value(&ELEMENT(gradients.centre, 0, c), weight * ELEMENT(residual, r, c));
        }
        for (size_t k = 0; k < code.values.column_count; k++) {
            double value = ELEMENT(code.values, r, k),
                   d_value = value > 0 ? weight * compute_row_dot(residual, r, sae.decoder, latents[k]) : 0;
            add_value(&ELEMENT(gradients.bias, 0, latents[k]), d_value);
            for (size_t c = 0; c < centred.column_count; c++) {
                add_value(&ELEMENT(gradients.decoder, latents[k], c), value * weight * ELEMENT(residual, r, c));
                add_value(&ELEMENT(gradients.encoder, latents[k], c), d_value * ELEMENT(centred, r, c));
                add_value(&ELEMENT(gradients.centre, 0, c), -d_value * ELEMENT(sae.encoder, latents[k], c));
            }
        }
    }
}

void kd_install_reference(kd_device *device) {
    kd_ops *ops = &device->ops;
    kd_install_host(ops);
    kd_install_reference_encoder(ops);
    kd_install_reference_layers(ops);
    ops->copy_matrix = copy_matrix;
    ops->gather_rows = gather_rows;
    ops->pack_weights = pack_weights;
    ops->apply_linear = apply_linear;
    ops->add_outer_product = add_outer_product;
    ops->fold_norm = fold_norm;
    ops->fold_norm_backward = fold_norm_backward;
    ops->expand_tokens = expand_tokens;
    ops->expand_tokens_backward = expand_tokens_backward;
    ops->compute_attention = compute_attention;
    ops->compute_attention_backward = compute_attention_backward;
    ops->compute_readout = compute_readout;
    ops->sum_squares = sum_squares;
    ops->step_schedule_free = step_schedule_free;
    ops->interpolate_vectors = interpolate_vectors;
    ops->step_adam = step_adam;
    ops->select_top_k = select_top_k;
    ops->compute_sae_backward = compute_sae_backward;
}
