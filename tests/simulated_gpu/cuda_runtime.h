/* A simulated GPU: the subset of the CUDA API that src/compute/cuda uses, so that its unchanged source runs on the
 * CPU under the sanitizers. It detects errors in arithmetic, indexing and library arguments. It does not test speed,
 * or the real compiler, driver and libraries. */
#ifndef KD_SIMULATED_CUDA_RUNTIME_H
#define KD_SIMULATED_CUDA_RUNTIME_H

#include <cstdint>
#include <cstring>
#include <functional>

#define __device__
#define __global__
#define CUDART_VERSION 13000
#pragma GCC visibility push(default)

enum cudaError_t { cudaSuccess, cudaErrorMemoryAllocation };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaDeviceAttr { cudaDevAttrComputeCapabilityMajor };

struct dim3 {
    unsigned x;
    explicit dim3(unsigned size = 1) : x(size) {}
};

struct cudaLaunchConfig_t {
    dim3 gridDim{1}, blockDim{1};
};

extern dim3 blockIdx, threadIdx;

namespace simulated {
/* Runs `work` under a lock, with device memory accessible. At other times an access to that memory crashes, provided
 * that less than MAX_PROTECTED_SIZE is in use. */
void run_on_device(const std::function<void()> &work);
void require_condition(bool condition, const char *description);
bool is_on_device(const void *pointer);
void launch_grid(const cudaLaunchConfig_t &config, const std::function<void()> &thread);
uint64_t exchange_bits(uint64_t bits, int distance);
} // namespace simulated

cudaError_t cudaMalloc(void **out, size_t byte_count);
cudaError_t cudaFree(void *data);
cudaError_t cudaMemset(void *data, int value, size_t byte_count);
cudaError_t cudaMemcpy2D(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height,
                         cudaMemcpyKind kind);

inline cudaError_t cudaMemcpy(void *to, const void *from, size_t byte_count, cudaMemcpyKind kind) {
    return cudaMemcpy2D(to, byte_count, from, byte_count, byte_count, 1, kind);
}

inline cudaError_t cudaGetDeviceCount(int *count) {
    *count = 2;
    return cudaSuccess;
}

inline cudaError_t cudaSetDevice(int gpu_index) {
    simulated::require_condition(gpu_index >= 0 && gpu_index < 2, "a GPU that exists");
    return cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr, int) {
    *value = 9;
    return cudaSuccess;
}

inline cudaError_t cudaGetLastError() {
    return cudaSuccess;
}

inline const char *cudaGetErrorString(cudaError_t) {
    return "simulated";
}

template <class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Arguments...), Arguments... arguments) {
    simulated::launch_grid(*config, [&] { kernel(arguments...); });
    return cudaSuccess;
}

template <class To, class From> To cast_bits(From from) {
    To to{};
    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

template <class T> T __shfl_xor_sync(unsigned, T value, int distance) {
    return cast_bits<T>(simulated::exchange_bits(cast_bits<uint64_t>(value), distance));
}

#define __float_as_uint cast_bits<uint32_t, float>
#define __uint_as_float cast_bits<float, uint32_t>

#pragma GCC visibility pop
#endif
