#include "compute/device.h"

#include <assert.h>
#include <omp.h>
#include <stdarg.h>

kd_status kd_device_open(kd_device **out, kd_device_plan plan, kd_error *error) {
    kd_status status;
    kd_device *device = kd_alloc(1, sizeof *device);
    KD_TRY(KD_ALLOCATED(device, error));
    device->plan = plan;
    device->compute_dtype = plan.compute_dtype;
    device->batch_multiplier = 1;
    device->thread_count = (size_t)omp_get_max_threads();
    plan.install(device);
    KD_TRY(kd_device_get_status(device, error));
    *out = device;
    device = nullptr;
done:
    kd_device_close(device);
    return status;
}

void kd_device_close(kd_device *device) {
    if (!device)
        return;
    if (device->ops.close)
        device->ops.close(device);
    kd_arena_free(&device->arena);
    free(device->scratch);
    free(device);
}

kd_status kd_device_get_status(const kd_device *device, kd_error *error) {
    if (device->status)
        kd_error_copy(error, &device->error);
    return device->status;
}

void kd_device_fail(kd_device *device, kd_status status, const char *format, ...) {
    if (device->status)
        return;
    device->status = status;
    va_list arguments;
    va_start(arguments, format);
    kd_error_set_va(&device->error, format, arguments);
    va_end(arguments);
}

kd_matrix kd_device_allocate_matrix(kd_device *device, size_t row_count, size_t column_count, kd_type type) {
    size_t byte_count = kd_multiply_saturating(kd_multiply_saturating(row_count, column_count), kd_get_type_size(type));
    return (kd_matrix){device->status ? nullptr : device->ops.allocate(device, byte_count), row_count, column_count,
                       column_count, type};
}

kd_matrix kd_device_allocate_conversion_buffer(kd_device *device, size_t row_count, size_t column_count) {
    return device->compute_dtype == KD_F32
               ? (kd_matrix){}
               : kd_device_allocate_matrix(device, row_count, column_count, device->compute_dtype);
}

kd_matrix kd_device_convert_matrix(kd_device *device, kd_matrix from, kd_matrix buffer) {
    if (from.type == device->compute_dtype)
        return from;
    assert(!buffer.data || from.row_count * from.column_count <= buffer.row_count * buffer.column_count);
    kd_matrix to = kd_view_matrix(buffer, 0, from.row_count, from.column_count);
    KD_RUN(device, copy_matrix, to, from);
    return to;
}
