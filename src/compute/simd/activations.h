/* Vectorised activation functions. */
#ifndef KD_COMPUTE_SIMD_ACTIVATIONS_H
#define KD_COMPUTE_SIMD_ACTIVATIONS_H

#include "compute/simd/vector.h"

/* exp(-|x|). */
INLINE vec exp_negative_abs(vec x) {
    return exp2_lanes(abs_lanes(x) * (float)-M_LOG2E);
}

INLINE vec compute_sigmoid(vec x) {
    vec exponential = exp_negative_abs(x);
    return select_lanes(x < 0, exponential, broadcast_float(1)) / (1 + exponential);
}

INLINE vec compute_tanh(vec x) {
    return 2 * compute_sigmoid(2 * x) - 1;
}

/* Returns min(|x|, 6). Beyond 6 the tail of the normal distribution is negligible. */
INLINE vec clamp_magnitude(vec x) {
    return -max_lanes(-abs_lanes(x), broadcast_float(-6));
}

/* Returns Phi(-a), from a polynomial fit to its logarithm. The error is 4e-7, and that of a * Phi(-a) is 1e-7. */
INLINE vec compute_normal_tail(vec a) {
    vec p = -0.0531913309F + a * (0.0079404644F + a * (-0.000727182992F + a * 2.83538545e-05F));
    return exp2_lanes(-0.999998851F + a * (-1.15114595F + a * (-0.458938844F + a * p)));
}

INLINE vec compute_gelu(vec x) {
    return max_lanes(broadcast_float(0), x) - clamp_magnitude(x) * compute_normal_tail(clamp_magnitude(x));
}

INLINE vec compute_gelu_derivative(vec x) {
    vec tail = compute_normal_tail(clamp_magnitude(x));
    return select_lanes(x < 0, tail, 1 - tail) + x * 0.398942280F * exp_negative_abs(0.5F * x * x);
}

#endif
