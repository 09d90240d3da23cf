/* Schedule-free AdamW (Defazio and others 2024), with the gradient's norm clipped to 1. */
#ifndef KD_LEARN_OPTIMISER_H
#define KD_LEARN_OPTIMISER_H

#include "compute/device.h"

typedef struct kd_optimiser {
    kd_device *device;
    kd_matrix y; /* where gradients are taken */
    kd_matrix z; /* the base iterate */
    kd_matrix v; /* the gradient's running mean square */
    kd_matrix gradients;
    double rate;
    double decay;
    size_t undecayed_count; /* the leading values that have no weight decay */
    size_t warmup_step_count;
    size_t step_count; /* taken so far */
} kd_optimiser;

/* Starts from the `size` values in host memory, without decay. */
kd_status kd_optimiser_new(kd_optimiser *optimiser, kd_device *device, const float *values, size_t size, double rate,
                           size_t warmup_step_count, kd_error *error);

/* Updates the weights from `gradients`. Returns false, and changes nothing, if they are not finite. */
bool kd_optimiser_step(kd_optimiser *optimiser);

/* Writes the averaged weights, which are the ones to validate and save, to `out`. */
void kd_optimiser_average(const kd_optimiser *optimiser, kd_matrix out);

#endif
