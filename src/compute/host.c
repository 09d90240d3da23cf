#include "compute/host.h"

#include <assert.h>
#include <string.h>

static void *check_allocation(kd_device *device, void *block) {
    if (!block)
        kd_device_fail(device, KD_ERROR_MEMORY, "out of memory for the network; a smaller batch or width needs less");
    return block;
}

static void *allocate_memory(kd_device *device, size_t byte_count) {
    return check_allocation(device, kd_arena_alloc(&device->arena, byte_count, 1));
}

static void copy_rows(kd_matrix to, kd_matrix from) {
    assert(kd_get_type_size(to.type) == 4 && to.row_count == from.row_count && to.column_count == from.column_count);
    if (to.stride == to.column_count && from.stride == to.column_count)
        memcpy(to.data, from.data, to.row_count * to.column_count * 4);
    else
        for (size_t row = 0; row < to.row_count; row++)
            memcpy(kd_get_host_row(to, row), kd_get_host_row(from, row), to.column_count * 4);
}

static void upload_matrix(kd_device *device, kd_matrix to, const void *from) {
    (void)device;
    copy_rows(to, (kd_matrix){(void *)from, to.row_count, to.column_count, to.column_count, to.type});
}

static void download_matrix(kd_device *device, void *to, kd_matrix from) {
    (void)device;
    copy_rows((kd_matrix){to, from.row_count, from.column_count, from.column_count, from.type}, from);
}

static void zero_matrix(kd_device *device, kd_matrix matrix) {
#pragma omp parallel for schedule(static) num_threads(device->thread_count) if (matrix.row_count > 1)
    for (size_t row = 0; row < matrix.row_count; row++)
        memset(kd_get_host_row(matrix, row), 0, matrix.column_count * kd_get_type_size(matrix.type));
}

static void pack_host_weights(kd_device *device, kd_weights *weights, const float *values) {
    device->ops.pack_weights(
        device, weights,
        (kd_matrix){(float *)values, weights->output_count, weights->input_count, weights->input_count, KD_F32}, false);
}

void kd_install_host(kd_ops *ops) {
    ops->pack_host_weights = pack_host_weights;
    ops->allocate = allocate_memory;
    ops->upload = upload_matrix;
    ops->download = download_matrix;
    ops->zero_matrix = zero_matrix;
}

kd_matrix kd_get_host_scratch(kd_device *device, size_t float_count) {
    size_t stride = kd_round_up(float_count, 1024), size = kd_multiply_saturating(stride, device->thread_count);
    if (size > device->scratch_size) {
        free(device->scratch);
        device->scratch = check_allocation(device, kd_alloc(size, sizeof(float)));
        device->scratch_size = device->scratch ? size : 0;
    }
    return (kd_matrix){device->scratch, device->thread_count, float_count, stride, KD_F32};
}
