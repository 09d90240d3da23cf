/* The calls of cuBLAS and CUB, as their manuals define them. With SIMULATED_GPU_FAULT set, products are 5% too large.
 */
#include <cub/device/device_radix_sort.cuh>
#include <cublas_v2.h>
#include <cuda_bf16.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    *handle = new int;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) {
    return CUBLAS_STATUS_SUCCESS;
}

static float load_element(const void *data, cudaDataType type, long long i) {
    return type == CUDA_R_16BF ? __bfloat162float(((const __nv_bfloat16 *)data)[i]) : ((const float *)data)[i];
}

/* c = alpha op(a) op(b) + beta c, all column-major, where op(a) is m by k and op(b) is k by n. */
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n,
                                          int k, const void *alpha, const void *a, cudaDataType a_type, int lda,
                                          long long a_stride, const void *b, cudaDataType b_type, int ldb,
                                          long long b_stride, const void *beta, void *c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batch, cublasComputeType_t, cublasGemmAlgo_t) {
    if (lda < std::max(1, op_a ? k : m) || ldb < std::max(1, op_b ? n : k) || ldc < std::max(1, m))
        return CUBLAS_STATUS_INVALID_VALUE;
    if (a_type != b_type || (c_type != a_type && c_type != CUDA_R_32F))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    simulated::require_condition(simulated::is_on_device(a) && simulated::is_on_device(b) && simulated::is_on_device(c),
                                 "matrices in device memory");
    float scale = *(const float *)alpha * (getenv("SIMULATED_GPU_FAULT") ? 1.05F : 1),
          beta_value = *(const float *)beta;
    simulated::run_on_device([&] {
        for (long long index = 0; index < (long long)batch * n * m; index++) {
            long long i = index % m, j = index / m % n, batch_index = index / m / n,
                      offset = batch_index * c_stride + i + j * ldc;
            float sum = 0;
            for (long long l = 0; l < k; l++)
                sum += load_element(a, a_type, batch_index * a_stride + (op_a ? l + i * lda : i + l * lda)) *
                       load_element(b, b_type, batch_index * b_stride + (op_b ? j + l * ldb : l + j * ldb));
            sum = scale * sum + (beta_value == 0 ? 0 : beta_value * load_element(c, c_type, offset));
            if (c_type == CUDA_R_16BF)
                ((__nv_bfloat16 *)c)[offset] = __float2bfloat16(sum);
            else
                ((float *)c)[offset] = sum;
        }
    });
    return CUBLAS_STATUS_SUCCESS;
}

cudaError_t cub::DeviceRadixSort::SortPairs(void *memory, size_t &bytes, const uint32_t *keys, uint32_t *sorted_keys,
                                            const uint32_t *values, uint32_t *sorted_values, int count) {
    if (!memory) {
        bytes = count * sizeof(uint32_t);
        return cudaSuccess;
    }
    simulated::run_on_device([&] {
        uint32_t *order = (uint32_t *)memory;
        std::iota(order, order + count, 0);
        std::stable_sort(order, order + count, [&](uint32_t a, uint32_t b) { return keys[a] < keys[b]; });
        for (int i = 0; i < count; i++) {
            sorted_keys[i] = keys[order[i]];
            sorted_values[i] = values[order[i]];
        }
    });
    return cudaSuccess;
}
