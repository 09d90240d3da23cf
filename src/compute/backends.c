/* Selects the backend and the compute dtype, and opens a device with them. */
#include "compute/conformance.h"
#include "compute/host.h"
#include "compute/matmul_onednn.h"
#include "core/context.h"

kd_backend kd_select_backend(void) {
    kd_processor processor = kd_detect_processor();
    if (processor.avx512)
        return KD_SIMD_AVX512;
    return processor.avx2 ? KD_SIMD_AVX2 : KD_SIMD_BASELINE;
}

kd_type kd_select_compute_dtype(kd_precision precision, const kd_context *context) {
    bool has_bf16 = context->device == KD_DEVICE_CUDA || kd_detect_processor().bf16;
    if (precision == KD_PRECISION_BF16 && !has_bf16)
        kd_emit_warning(context, "this CPU has no bf16 instructions, so float32 is used");
    return precision != KD_PRECISION_F32 && has_bf16 ? KD_BF16 : KD_F32;
}

static void install_simd(kd_device *device) {
    kd_install_host(&device->ops);
    kd_install_matmul(device);
    switch (device->plan.variant) {
#ifdef __x86_64__
    case KD_SIMD_AVX512:
        kd_avx512_install(&device->ops);
        break;
    case KD_SIMD_AVX2:
        kd_avx2_install(&device->ops);
        break;
#endif
    default:
        kd_baseline_install(&device->ops);
    }
}

kd_device_plan kd_make_host_plan(kd_backend backend, kd_type compute_dtype) {
    return (kd_device_plan){backend == KD_REFERENCE ? kd_install_reference : install_simd, backend, compute_dtype};
}

#ifndef KD_WITH_CUDA
void kd_install_cuda(kd_device *device) {
    kd_device_fail(device, KD_ERROR_SYSTEM,
                   "--device cuda: this Kindred was built without CUDA; rebuild it on a machine that has nvcc");
}
#endif

kd_status kd_device_open_for_context(kd_device **out, const kd_context *context, kd_type compute_dtype,
                                     kd_error *error) {
    if (context->device != KD_DEVICE_CUDA)
        return kd_device_open(out, kd_make_host_plan(kd_select_backend(), compute_dtype), error);
    kd_device_plan plan = {kd_install_cuda, (unsigned)context->gpu, compute_dtype};
    kd_status status = kd_check_operations(plan, KD_SELF_CHECK_SEED, error);
    if (status == KD_ERROR_NUMERIC)
        kd_error_append(error, ".\nThe GPU failed Kindred's self-check. Use --device cpu.");
    return status ? status : kd_device_open(out, plan, error);
}
