#ifndef KD_SIMULATED_RADIX_SORT_CUH
#define KD_SIMULATED_RADIX_SORT_CUH

#include <cuda_runtime.h>

namespace cub {
struct __attribute__((visibility("default"))) DeviceRadixSort {
    static cudaError_t SortPairs(void *memory, size_t &bytes, const uint32_t *keys, uint32_t *sorted_keys,
                                 const uint32_t *values, uint32_t *sorted_values, int count);
};
} // namespace cub

#endif
