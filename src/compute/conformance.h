/* Compares every operation of a backend with the reference backend, on random shapes. Guard values after each matrix
 * detect out-of-bounds writes. */
#ifndef KD_COMPUTE_CONFORMANCE_H
#define KD_COMPUTE_CONFORMANCE_H

#include "compute/device.h"

/* The tests run every seed below KD_CONFORMANCE_SEED_COUNT. A GPU must pass KD_SELF_CHECK_SEED before it runs a job. */
constexpr int KD_CONFORMANCE_SEED_COUNT = 12;
constexpr int KD_SELF_CHECK_SEED = 0;

/* Runs every conformance case on a device opened from `plan`. Returns KD_ERROR_NUMERIC on a mismatch. */
kd_status kd_check_operations(kd_device_plan plan, uint64_t seed, kd_error *error);

#endif
