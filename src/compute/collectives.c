#include "compute/collectives.h"

static kd_status run_collective(kd_device *device, kd_matrix matrix, kd_team *communicator, bool is_allreduce,
                                kd_error *error) {
    if (!communicator)
        return KD_OK;
    kd_status status;
    size_t element_count = matrix.row_count * matrix.column_count;
    float *values = kd_alloc(element_count, sizeof *values);
    KD_TRY(KD_ALLOCATED(values, error));
    KD_RUN(device, download, values, matrix);
    KD_TRY(kd_device_get_status(device, error));
    KD_TRY(is_allreduce ? kd_allreduce_floats(communicator, values, element_count, error)
                        : kd_broadcast_bytes(communicator, values, element_count * sizeof *values, error));
    KD_RUN(device, upload, matrix, values);
done:
    free(values);
    return status;
}

kd_status kd_allreduce_matrix(kd_device *device, kd_matrix matrix, kd_team *communicator, kd_error *error) {
    return run_collective(device, matrix, communicator, true, error);
}

kd_status kd_broadcast_matrix(kd_device *device, kd_matrix matrix, kd_team *communicator, kd_error *error) {
    return run_collective(device, matrix, communicator, false, error);
}
