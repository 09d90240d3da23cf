/* A device is a backend's table of operations, and the memory that they work on. */
#ifndef KD_COMPUTE_DEVICE_H
#define KD_COMPUTE_DEVICE_H

#include "compute/ops.h"
#include "core/memory.h"

/* The arguments of kd_device_open(). */
typedef struct kd_device_plan {
    void (*install)(kd_device *); /* fills in the operations, or calls kd_device_fail() */
    unsigned variant;             /* the kd_backend of a CPU device, or the index of a GPU */
    kd_type compute_dtype;
} kd_device_plan;

struct kd_device {
    kd_ops ops;
    kd_device_plan plan;
    kd_type compute_dtype;
    size_t thread_count;
    size_t batch_multiplier; /* scales the microbatch sizes that suit one CPU core */
    double flop;             /* the running total over matrix products and attention */

    /* The first failure. KD_RUN skips every later operation, so a sequence of them needs one kd_device_get_status(). */
    kd_status status;
    kd_error error;

    /* Private to the backend. */
    kd_arena arena;
    void *scratch;
    size_t scratch_size;
    void *backend_state;
};

#define KD_RUN(device, op, ...) ((device)->status ? (void)0 : (device)->ops.op((device), __VA_ARGS__))

typedef enum kd_backend { KD_REFERENCE, KD_SIMD_BASELINE, KD_SIMD_AVX2, KD_SIMD_AVX512 } kd_backend;

/* Returns the fastest backend that this CPU supports. */
kd_backend kd_select_backend(void);

/* Returns the plan of a CPU device. KD_REFERENCE supports only KD_F32. */
kd_device_plan kd_make_host_plan(kd_backend backend, kd_type compute_dtype);

/* Installs the CUDA backend, which has every operation except apply_linear_int8. */
void kd_install_cuda(kd_device *device);

/* Returns the compute dtype for `precision`. If bf16 is requested but unsupported, warns and returns KD_F32. */
kd_type kd_select_compute_dtype(kd_precision precision, const kd_context *context);

/* Opens a device that uses the current OpenMP thread count. Close it with kd_device_close(). */
kd_status kd_device_open(kd_device **out, kd_device_plan plan, kd_error *error);

/* Opens the device that `context` selects. A GPU must first pass the conformance check. */
kd_status kd_device_open_for_context(kd_device **out, const kd_context *context, kd_type compute_dtype,
                                     kd_error *error);
void kd_device_close(kd_device *device);

/* Returns the status of the device's first failure, with its message in `error`, or KD_OK. */
kd_status kd_device_get_status(const kd_device *device, kd_error *error);

/* Records a failure, unless the device already has one. */
void kd_device_fail(kd_device *device, kd_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Allocates a zeroed, contiguous matrix that lasts until the device is closed. Check the device's status before
 * slicing it. */
kd_matrix kd_device_allocate_matrix(kd_device *device, size_t row_count, size_t column_count, kd_type type);

static inline kd_affine kd_device_allocate_affine(kd_device *device, size_t output_count, size_t input_count) {
    return (kd_affine){kd_device_allocate_matrix(device, output_count, input_count, KD_F32),
                       kd_device_allocate_matrix(device, 1, output_count, KD_F32)};
}

/* Returns `from` if it has the compute dtype, and otherwise a converted copy at the start of `buffer`. */
kd_matrix kd_device_convert_matrix(kd_device *device, kd_matrix from, kd_matrix buffer);

/* Allocates a `buffer` for kd_device_convert_matrix(), or returns a zeroed kd_matrix if the compute dtype is
 * float32. */
kd_matrix kd_device_allocate_conversion_buffer(kd_device *device, size_t row_count, size_t column_count);

#endif
