/* Collective operations on a device's contiguous float32 matrices. The data is staged in host memory. */
#ifndef KD_COMPUTE_COLLECTIVES_H
#define KD_COMPUTE_COLLECTIVES_H

#include "compute/device.h"
#include "core/communicator.h"

/* Replaces `matrix` on every rank by its sum over all ranks. */
kd_status kd_allreduce_matrix(kd_device *device, kd_matrix matrix, kd_team *communicator, kd_error *error);

/* Replaces `matrix` on every rank by that of rank 0. */
kd_status kd_broadcast_matrix(kd_device *device, kd_matrix matrix, kd_team *communicator, kd_error *error);

#endif
