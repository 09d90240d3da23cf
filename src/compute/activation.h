/* Scalar definitions of the activation functions and of layer normalisation. */
#ifndef KD_COMPUTE_ACTIVATION_H
#define KD_COMPUTE_ACTIVATION_H

#include <math.h>
#include <stddef.h>

typedef enum kd_activation { KD_GELU, KD_GELU_TANH, KD_QUICK_GELU, KD_SILU, KD_IDENTITY } kd_activation;

static inline double kd_apply_activation(kd_activation kind, double x) {
    switch (kind) {
    case KD_GELU:
        return x * erfc(-x / M_SQRT2) / 2;
    case KD_GELU_TANH:
        return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case KD_IDENTITY:
        return x;
    default:
        return x / (1 + exp(kind == KD_QUICK_GELU ? -1.702 * x : -x));
    }
}

/* Normalises one vector of `width` elements in host memory. `out` may alias `input`. */
static inline void kd_apply_layer_norm(float *out, const float *input, const float *gain, const float *shift,
                                       size_t width, double epsilon) {
    double mean = 0, variance = 0;
    for (size_t c = 0; c < width; c++)
        mean += input[c] / (double)width;
    for (size_t c = 0; c < width; c++)
        variance += (input[c] - mean) * (input[c] - mean) / (double)width;
    for (size_t c = 0; c < width; c++)
        out[c] = (float)((input[c] - mean) / sqrt(variance + epsilon)) * gain[c] + shift[c];
}

#endif
