/* The building blocks of the GPU operations. There are two kernels: element_kernel calls a function for each element
 * of a matrix on one thread, and row_kernel for each row on one warp. Nothing uses shared memory or atomics, so
 * results are reproducible.
 *
 * Those functions capture by value, and must not capture a pointer to host memory, so an operation first copies its
 * structures. All work is queued on the default stream, which orders it across the devices of several threads. */
#ifndef KD_COMPUTE_CUDA_KERNELS_CUH
#define KD_COMPUTE_CUDA_KERNELS_CUH

#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <math.h>
#include <stdlib.h>

extern "C" {
#include "compute/device.h"
#include "compute/dropout.h"
}

#define ON_GPU [=] __device__
#define EACH_COLUMN(c, count) for (size_t c = threadIdx.x % LANES; (c) < (count); (c) += LANES)

enum { LANES = 32, BLOCK_SIZE = 256 };

void kd_cuda_install_attention(kd_ops *ops);
void kd_cuda_install_layers(kd_ops *ops);
void kd_cuda_install_optimisers(kd_ops *ops);
void kd_cuda_install_sparse(kd_ops *ops);
void kd_cuda_install_tokens(kd_ops *ops);

/* Fails the device unless `result` is cudaSuccess. */
void kd_cuda_check(kd_device *device, cudaError_t result);

/* out (+)= a b, where either factor may be transposed. Each matrix is a vertical stack of `batch_count` matrices. */
struct kd_factor {
    kd_matrix matrix;
    bool transposed;
};
void kd_cuda_multiply(kd_device *device, kd_matrix out, kd_factor a, kd_factor b, bool accumulate,
                      size_t batch_count = 1);

/* Allocates uninitialised temporary matrices, which are valid until the workspace is destroyed. */
struct kd_workspace {
    explicit kd_workspace(kd_device *owner);
    ~kd_workspace();
    kd_matrix allocate_matrix(size_t row_count, size_t column_count, kd_type type = KD_F32);

    kd_device *device;
    size_t initial_used_count;
};

/* The keys of a KD_WORD matrix in ascending order, each with its row-major position. */
struct kd_order {
    const uint32_t *keys, *positions;
    size_t count;
};
kd_order kd_cuda_sort(kd_workspace &workspace, kd_matrix keys);

__device__ inline float load_element(const kd_matrix &matrix, size_t r, size_t c) {
    size_t i = r * matrix.stride + c;
    return matrix.type == KD_BF16 ? __bfloat162float(((const __nv_bfloat16 *)matrix.data)[i])
                                  : ((const float *)matrix.data)[i];
}

__device__ inline void store_element(const kd_matrix &matrix, size_t r, size_t c, float value) {
    if (matrix.type == KD_BF16)
        ((__nv_bfloat16 *)matrix.data)[r * matrix.stride + c] = __float2bfloat16(value);
    else
        ((float *)matrix.data)[r * matrix.stride + c] = value;
}

__device__ inline void add_element(const kd_matrix &matrix, size_t r, size_t c, float value) {
    store_element(matrix, r, c, load_element(matrix, r, c) + value);
}

__device__ inline uint32_t &get_word(const kd_matrix &matrix, size_t r, size_t c) {
    return ((uint32_t *)matrix.data)[r * matrix.stride + c];
}

__device__ inline kd_trial get_trial(const kd_matrix &trials, size_t r) {
    return *(const kd_trial *)&get_word(trials, r, 0);
}

__device__ inline float compute_sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

/* Helpers for the functions of for_each_row(). A lane may read back only the columns that it wrote. */

__device__ inline bool is_first_lane() {
    return threadIdx.x % LANES == 0;
}

template <class T, class Combine> __device__ T reduce_warp(T value, Combine combine) {
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(~0U, value, distance));
    return value;
}

template <class F> __device__ float sum_columns(size_t count, F f) {
    float sum = 0;
    EACH_COLUMN (c, count)
        sum += f(c);
    return reduce_warp(sum, [](float a, float b) { return a + b; });
}

struct kd_moments {
    float mean, scale; /* the reciprocal of the standard deviation */
};

template <class F> __device__ kd_moments compute_moments(size_t count, F f, float epsilon = KD_NORM_EPSILON) {
    float mean = sum_columns(count, f) / (float)count;
    float squares = sum_columns(count, [&](size_t c) { return (f(c) - mean) * (f(c) - mean); });
    return {mean, 1 / sqrtf(squares / (float)count + epsilon)};
}

template <class F> __global__ void element_kernel(size_t thread_count, size_t column_count, F f) {
    size_t i = (size_t)blockIdx.x * BLOCK_SIZE + threadIdx.x;
    if (i < thread_count)
        f(i / column_count, i % column_count);
}

template <class F> __global__ void row_kernel(size_t thread_count, F f) {
    size_t i = (size_t)blockIdx.x * BLOCK_SIZE + threadIdx.x;
    if (i < thread_count)
        f(i / LANES);
}

template <class... Arguments>
void launch_kernel(kd_device *device, void (*kernel)(size_t, Arguments...), size_t thread_count,
                   Arguments... arguments) {
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)((thread_count + BLOCK_SIZE - 1) / BLOCK_SIZE));
    config.blockDim = dim3(BLOCK_SIZE);
    if (thread_count > 0 && !device->status)
        kd_cuda_check(device, cudaLaunchKernelEx(&config, kernel, thread_count, arguments...));
}

/* Calls f(row, column) for every element. */
template <class F> void for_each_element(kd_device *device, size_t row_count, size_t column_count, F f) {
    launch_kernel(device, element_kernel<F>, row_count * column_count, column_count, f);
}

/* Calls f(row) for every row, on all lanes of a warp. */
template <class F> void for_each_row(kd_device *device, size_t row_count, F f) {
    launch_kernel(device, row_kernel<F>, row_count * LANES, f);
}

/* The vector `to` += f(row, column) over the rows. */
template <class F> void add_rows(kd_device *device, kd_matrix to, size_t row_count, F f) {
    kd_workspace workspace(device);
    size_t chunk_length = (size_t)sqrt((double)row_count) + 1;
    kd_matrix chunk_sums = workspace.allocate_matrix((row_count + chunk_length - 1) / chunk_length, to.column_count);
    for_each_element(
        device, chunk_sums.row_count, to.column_count, ON_GPU(size_t i, size_t c) {
            float sum = 0;
            for (size_t r = i * chunk_length; r < (i + 1) * chunk_length && r < row_count; r++)
                sum += f(r, c);
            store_element(chunk_sums, i, c, sum);
        });
    for_each_element(
        device, 1, to.column_count, ON_GPU(size_t, size_t c) {
            float sum = 0;
            for (size_t i = 0; i < chunk_sums.row_count; i++)
                sum += load_element(chunk_sums, i, c);
            add_element(to, 0, c, sum);
        });
}

/* The same for the rows of a matrix, or of its first columns. */
void kd_cuda_add_rows(kd_device *device, kd_matrix to, kd_matrix from);

/* Each key's row of `to` += the sum of f(position, column) over that key's positions. The thread of the key's first
 * position computes the sum. */
template <class F> void add_by_key(kd_device *device, kd_matrix to, kd_order order, F f) {
    for_each_element(
        device, order.count, to.column_count, ON_GPU(size_t first, size_t c) {
            uint32_t key = order.keys[first];
            if (first > 0 && order.keys[first - 1] == key)
                return;
            float sum = 0;
            for (size_t i = first; i < order.count && order.keys[i] == key; i++)
                sum += f(order.positions[i], c);
            add_element(to, key, c, sum);
        });
}

/* A trial's row of a table is its image's slot plus its feedback times slot 0. */
__device__ inline float look_up_trial(const kd_matrix &table, kd_trial trial, size_t c) {
    return load_element(table, trial.slot, c) + trial.feedback * load_element(table, 0, c);
}

/* The backward pass of look_up_trial(). f(trial, column) is the gradient of its result, and `order` sorts the trials
 * by slot. */
template <class F>
void look_up_trial_backward(kd_device *device, kd_matrix d_table, kd_matrix trials, kd_order order, F f) {
    add_by_key(device, d_table, order, f);
    add_rows(
        device, kd_slice_rows(d_table, 0, 1), trials.row_count,
        ON_GPU(size_t t, size_t c) { return f(t, c) * get_trial(trials, t).feedback; });
}

#endif
