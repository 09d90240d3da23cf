/* Reference implementations of an image encoder's operations. See learner.c. */
#include "compute/host.h"

#define ELEMENT(matrix, row, column) (kd_get_float_row((matrix), (row))[column])

static void apply_layer_norm(kd_device *device, kd_matrix out, kd_matrix stream, kd_matrix bias, kd_affine affine,
                             float epsilon) {
    (void)device;
    for (size_t r = 0; r < stream.row_count; r++) {
        double mean = 0, variance = 0, width = (double)stream.column_count;
        for (size_t c = 0; c < stream.column_count; c++)
            mean += (ELEMENT(stream, r, c) += ELEMENT(bias, 0, c)) / width;
        for (size_t c = 0; c < stream.column_count; c++)
            variance += pow(ELEMENT(stream, r, c) - mean, 2) / width;
        for (size_t c = 0; c < stream.column_count; c++)
            ELEMENT(out, r, c) =
                (float)((ELEMENT(stream, r, c) - mean) / sqrt(variance + epsilon) * ELEMENT(affine.weight, 0, c) +
                        ELEMENT(affine.bias, 0, c));
    }
}

static void apply_activation(kd_device *device, kd_matrix out, kd_matrix x, kd_matrix bias, kd_activation kind) {
    (void)device;
    for (size_t r = 0; r < out.row_count; r++)
        for (size_t c = 0; c < out.column_count; c++) {
            double factor = x.column_count > out.column_count
                                ? ELEMENT(x, r, out.column_count + c) + ELEMENT(bias, 0, out.column_count + c)
                                : 1;
            ELEMENT(out, r, c) = (float)(factor * kd_apply_activation(kind, ELEMENT(x, r, c) + ELEMENT(bias, 0, c)));
        }
}

/* Returns channel `i` of the query or key that starts at column `first`, after its rotation. */
static double rotate_channel(kd_matrix qkv, kd_matrix bias, const kd_image_attention *settings, size_t row,
                             size_t first, size_t i) {
    double value = ELEMENT(qkv, row, first + i) + ELEMENT(bias, 0, first + i);
    size_t half = settings->cosines.column_count, token = row % settings->token_count;
    if (half == 0)
        return value;
    size_t partner = first + (i + half) % (2 * half);
    double partner_value = ELEMENT(qkv, row, partner) + ELEMENT(bias, 0, partner);
    return value * ELEMENT(settings->cosines, token, i % half) +
           (i < half ? -partner_value : partner_value) * ELEMENT(settings->sines, token, i % half);
}

static void compute_image_attention(kd_device *device, kd_matrix out, kd_matrix qkv, kd_matrix bias,
                                    const kd_image_attention *settings) {
    size_t width = out.column_count, head_width = width / settings->head_count;
    double *weights = kd_get_host_scratch(device, 2 * settings->token_count).data;
    for (size_t r = 0; weights && r < out.row_count; r++)
        for (size_t first = 0, start = r - r % settings->token_count; first < width; first += head_width) {
            double total = 0;
            for (size_t t = 0; t < settings->token_count; t++) {
                double score = 0;
                for (size_t i = 0; i < head_width; i++)
                    score += rotate_channel(qkv, bias, settings, r, first, i) *
                             rotate_channel(qkv, bias, settings, start + t, width + first, i);
                total += weights[t] = exp(score / sqrt((double)head_width));
            }
            for (size_t c = first; c < first + head_width; c++) {
                double sum = ELEMENT(bias, 0, 2 * width + c);
                for (size_t t = 0; t < settings->token_count; t++)
                    sum += weights[t] / total * ELEMENT(qkv, start + t, 2 * width + c);
                ELEMENT(out, r, c) = (float)sum;
            }
        }
}

static void apply_linear_int8(kd_device *device, kd_matrix out, kd_matrix x, const kd_weights *weights,
                              kd_matrix scales, bool accumulate) {
    (void)device;
    for (size_t r = 0; r < out.row_count; r++)
        for (size_t c = 0; c < out.column_count; c++) {
            double sum = 0;
            for (size_t k = 0; k < x.column_count; k++)
                sum += (double)ELEMENT(x, r, k) * ((const float *)weights->packed)[c * x.column_count + k];
            ELEMENT(out, r, c) = (float)((accumulate ? ELEMENT(out, r, c) : 0) + sum * ELEMENT(scales, 0, c));
        }
}

void kd_install_reference_encoder(kd_ops *ops) {
    ops->apply_layer_norm = apply_layer_norm;
    ops->apply_activation = apply_activation;
    ops->compute_image_attention = compute_image_attention;
    ops->apply_linear_int8 = apply_linear_int8;
}
