/* Functions that the CPU backends share. */
#ifndef KD_COMPUTE_HOST_H
#define KD_COMPUTE_HOST_H

#include "compute/device.h"

void kd_install_reference(kd_device *device);

/* Each installs its subset of the operations. */
void kd_install_host(kd_ops *ops);

void kd_install_reference_encoder(kd_ops *ops);
void kd_install_reference_layers(kd_ops *ops);
void kd_baseline_install(kd_ops *ops);
void kd_avx2_install(kd_ops *ops);
void kd_avx512_install(kd_ops *ops);

/* Returns uninitialised scratch memory for one operation: one row of at least `float_count` floats for each thread.
 * If the allocation fails, the device fails and `data` is nullptr. */
kd_matrix kd_get_host_scratch(kd_device *device, size_t float_count);

static inline void *kd_get_host_row(kd_matrix matrix, size_t row) {
    return kd_slice_rows(matrix, row, 1).data;
}

static inline float *kd_get_float_row(kd_matrix matrix, size_t row) {
    return kd_get_host_row(matrix, row);
}

#endif
