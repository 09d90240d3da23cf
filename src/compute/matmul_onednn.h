/* Matrix products on the CPU, with oneDNN. */
#ifndef KD_COMPUTE_MATMUL_ONEDNN_H
#define KD_COMPUTE_MATMUL_ONEDNN_H

#include "compute/device.h"

typedef struct kd_processor {
    bool avx2, avx512, bf16;
} kd_processor;

/* Returns the instruction sets that oneDNN detects and ONEDNN_MAX_CPU_ISA allows. The SIMD backend uses the same
 * ones. */
kd_processor kd_detect_processor(void);

/* The `pack_weights` and `apply_linear` operations, for weights without a fixed summation order. */
void kd_onednn_pack_weights(kd_device *device, kd_weights *weights, kd_matrix values, bool transposed);
void kd_onednn_apply_linear(kd_device *device, kd_matrix out, kd_matrix x, const kd_weights *weights, bool accumulate);

/* Creates the device's oneDNN state, and installs the `add_outer_product` and `close` operations. */
void kd_install_matmul(kd_device *device);

#endif
