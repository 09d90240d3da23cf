/* Device setup, memory management, and the calls to cuBLAS and CUB. */
#include "compute/cuda/kernels.cuh"

#include <cub/device/device_radix_sort.cuh>
#include <cublas_v2.h>
#include <dlfcn.h>

typedef cublasStatus_t gemm_function(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int, const void *,
                                     const void *, cudaDataType, int, long long, const void *, cudaDataType, int,
                                     long long, const void *, void *, cudaDataType, int, long long, int,
                                     cublasComputeType_t, cublasGemmAlgo_t);
static_assert(sizeof(static_cast<gemm_function *>(cublasGemmStridedBatchedEx)) > 0, "as cuBLAS declares it");

enum { MAX_WORKSPACE_MATRICES = 16, BATCH_MULTIPLIER = 64, AMPERE = 8 };

struct gpu_state {
    /* cuBLAS is loaded on demand: loading it takes longer than many commands do, and most machines lack it. */
    cublasHandle_t handle;
    decltype(&cublasDestroy_v2) destroy;
    gemm_function *gemm;

    void **blocks;
    size_t block_count, block_capacity;

    /* A stack of buffers. The first `used_count` belong to live workspaces. */
    struct {
        void *data;
        size_t bytes;
    } buffers[MAX_WORKSPACE_MATRICES];
    size_t used_count;
};

static gpu_state *get_gpu_state(kd_device *device) {
    return (gpu_state *)device->backend_state;
}

void kd_cuda_check(kd_device *device, cudaError_t result) {
    if (result == cudaSuccess)
        return;
    cudaGetLastError(); /* clears the error, which CUB would report in a later job */
    if (result == cudaErrorMemoryAllocation)
        kd_device_fail(device, KD_ERROR_MEMORY,
                       "the GPU is out of memory; a smaller batch or width, or fewer images, need less");
    else
        kd_device_fail(device, KD_ERROR_SYSTEM, "the GPU failed: %s", cudaGetErrorString(result));
}

static void check_cublas(kd_device *device, cublasStatus_t result) {
    if (result == CUBLAS_STATUS_ALLOC_FAILED)
        kd_cuda_check(device, cudaErrorMemoryAllocation);
    else if (result != CUBLAS_STATUS_SUCCESS)
        kd_device_fail(device, KD_ERROR_SYSTEM, "the GPU failed: cuBLAS returned status %d", (int)result);
}

static void *allocate_uninitialised(kd_device *device, size_t byte_count) {
    void *data = nullptr;
    if (!device->status)
        kd_cuda_check(device,
                      byte_count > PTRDIFF_MAX ? cudaErrorMemoryAllocation : cudaMalloc(&data, kd_max(byte_count, 1)));
    return device->status ? nullptr : data;
}

static void *allocate_memory(kd_device *device, size_t byte_count) {
    gpu_state *state = get_gpu_state(device);
    if (!kd_reserve(&state->blocks, &state->block_capacity, state->block_count + 1, sizeof *state->blocks))
        kd_device_fail(device, KD_ERROR_MEMORY, "out of memory");
    void *data = allocate_uninitialised(device, byte_count);
    if (data)
        kd_cuda_check(device, cudaMemset(state->blocks[state->block_count++] = data, 0, byte_count));
    return data;
}

kd_workspace::kd_workspace(kd_device *owner) : device(owner), initial_used_count(get_gpu_state(owner)->used_count) {}

kd_workspace::~kd_workspace() {
    get_gpu_state(device)->used_count = initial_used_count;
}

/* Rows begin at multiples of 16 bytes, which tensor cores need to run at full speed. */
kd_matrix kd_workspace::allocate_matrix(size_t row_count, size_t column_count, kd_type type) {
    auto &buffer = get_gpu_state(device)->buffers[get_gpu_state(device)->used_count++];
    size_t stride = kd_round_up(column_count, 8),
           byte_count = kd_multiply_saturating(kd_multiply_saturating(row_count, stride), kd_get_type_size(type));
    if (byte_count > buffer.bytes) {
        kd_cuda_check(device, cudaFree(buffer.data)); /* which waits for the kernels that use it */
        buffer.data = allocate_uninitialised(device, byte_count);
        buffer.bytes = buffer.data ? byte_count : 0;
    }
    return {buffer.data, row_count, column_count, stride, type};
}

static void transfer_matrix(kd_device *device, void *to, size_t to_stride, const void *from, size_t from_stride,
                            kd_matrix matrix, cudaMemcpyKind kind) {
    if (matrix.row_count * matrix.column_count == 0)
        return;
    kd_cuda_check(device, matrix.stride == matrix.column_count || matrix.row_count == 1
                              ? cudaMemcpy(to, from, 4 * matrix.row_count * matrix.column_count, kind)
                              : cudaMemcpy2D(to, 4 * to_stride, from, 4 * from_stride, 4 * matrix.column_count,
                                             matrix.row_count, kind));
}

static void upload_matrix(kd_device *device, kd_matrix to, const void *from) {
    transfer_matrix(device, to.data, to.stride, from, to.column_count, to, cudaMemcpyHostToDevice);
}

static void download_matrix(kd_device *device, void *to, kd_matrix from) {
    transfer_matrix(device, to, from.column_count, from.data, from.stride, from, cudaMemcpyDeviceToHost);
}

static void zero_matrix(kd_device *device, kd_matrix matrix) {
    for_each_element(
        device, matrix.row_count, matrix.column_count, ON_GPU(size_t r, size_t c) { store_element(matrix, r, c, 0); });
}

static void copy_matrix(kd_device *device, kd_matrix to, kd_matrix from) {
    for_each_element(
        device, to.row_count, to.column_count,
        ON_GPU(size_t r, size_t c) { store_element(to, r, c, load_element(from, r, c)); });
}

static void gather_rows(kd_device *device, kd_matrix to, kd_matrix from, kd_matrix rows, kd_matrix offset) {
    for_each_element(
        device, to.row_count, to.column_count, ON_GPU(size_t r, size_t c) {
            store_element(to, r, c,
                          load_element(from, get_word(rows, r, 0), c) - (offset.data ? load_element(offset, 0, c) : 0));
        });
}

static kd_matrix view_weights(const kd_weights *weights) {
    return {weights->packed, weights->output_count, weights->input_count, kd_round_up(weights->input_count, 8),
            weights->type};
}

static void pack_weights(kd_device *device, kd_weights *weights, kd_matrix values, bool transposed) {
    if (!weights->packed)
        weights->packed = allocate_memory(device, weights->output_count * view_weights(weights).stride *
                                                      kd_get_type_size(weights->type));
    kd_matrix to = view_weights(weights);
    for_each_element(
        device, to.row_count, to.column_count, ON_GPU(size_t r, size_t c) {
            store_element(to, r, c, transposed ? load_element(values, c, r) : load_element(values, r, c));
        });
}

static void pack_host_weights(kd_device *device, kd_weights *weights, const float *values) {
    kd_workspace workspace(device);
    kd_matrix staged = workspace.allocate_matrix(weights->output_count, weights->input_count);
    KD_RUN(device, upload, staged, values);
    KD_RUN(device, pack_weights, weights, staged, false);
}

static cudaDataType get_cuda_type(kd_matrix matrix) {
    return matrix.type == KD_BF16 ? CUDA_R_16BF : CUDA_R_32F;
}

/* cuBLAS is column-major and sees every matrix as its transpose, so this computes out^T = b^T a^T. */
void kd_cuda_multiply(kd_device *device, kd_matrix out, kd_factor a, kd_factor b, bool accumulate, size_t batch_count) {
    if (device->status || out.row_count == 0)
        return;
    size_t row_count = out.row_count / batch_count,
           inner = a.transposed ? a.matrix.row_count / batch_count : a.matrix.column_count;
    const float alpha = 1, beta = accumulate;
    auto get_batch_stride = [=](kd_matrix matrix) {
        return (long long)(matrix.row_count / batch_count) * (long long)matrix.stride;
    };
    auto get_operation = [](kd_factor f) { return f.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
    check_cublas(device, get_gpu_state(device)->gemm(get_gpu_state(device)->handle, get_operation(b), get_operation(a),
                                                     (int)out.column_count, (int)row_count, (int)inner, &alpha,
                                                     b.matrix.data, get_cuda_type(b.matrix), (int)b.matrix.stride,
                                                     get_batch_stride(b.matrix), a.matrix.data, get_cuda_type(a.matrix),
                                                     (int)a.matrix.stride, get_batch_stride(a.matrix), &beta, out.data,
                                                     get_cuda_type(out), (int)out.stride, get_batch_stride(out),
                                                     (int)batch_count, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    device->flop += 2 * (double)out.row_count * (double)out.column_count * (double)inner;
}

static void apply_linear(kd_device *device, kd_matrix out, kd_matrix x, const kd_weights *weights, bool accumulate) {
    kd_cuda_multiply(device, out, {x, false}, {view_weights(weights), true}, accumulate);
}

static void add_outer_product(kd_device *device, kd_matrix out, kd_matrix a, kd_matrix b) {
    kd_cuda_multiply(device, out, {a, true}, {b, false}, true);
}

/* The sort is stable, so add_by_key() sums in a fixed order. */
kd_order kd_cuda_sort(kd_workspace &workspace, kd_matrix keys) {
    kd_device *device = workspace.device;
    size_t key_count = keys.row_count * keys.column_count, byte_count = 0;
    kd_matrix lists = workspace.allocate_matrix(4, key_count, KD_WORD);
    for_each_element(
        device, keys.row_count, keys.column_count, ON_GPU(size_t r, size_t c) {
            size_t position = r * keys.column_count + c;
            get_word(lists, 0, position) = get_word(keys, r, c);
            get_word(lists, 1, position) = (uint32_t)position;
        });
    if (device->status)
        return {};
    auto get_list = [=](size_t row) { return (uint32_t *)kd_slice_rows(lists, row, 1).data; };
    auto sort = [&](void *memory) {
        if (!device->status)
            kd_cuda_check(device, cub::DeviceRadixSort::SortPairs(memory, byte_count, get_list(0), get_list(2),
                                                                  get_list(1), get_list(3), (int)key_count));
    };
    sort(nullptr); /* only queries the size of the temporary storage */
    sort(workspace.allocate_matrix(1, byte_count + 1, KD_BYTE).data);
    return {get_list(2), get_list(3), key_count};
}

static void close_gpu(kd_device *device) {
    gpu_state *state = get_gpu_state(device);
    if (state->handle)
        state->destroy(state->handle);
    for (size_t i = 0; i < state->block_count; i++)
        cudaFree(state->blocks[i]);
    for (const auto &buffer : state->buffers)
        if (buffer.data)
            cudaFree(buffer.data);
    free(state->blocks);
    free(state);
}

static void select_gpu(kd_device *device) {
    int gpu_count = 0, major_version = 0;
    cudaError_t result = cudaGetDeviceCount(&gpu_count);
    if (result != cudaSuccess || gpu_count == 0)
        return kd_device_fail(device, KD_ERROR_SYSTEM,
                              "--device cuda: there is no NVIDIA GPU with a driver for CUDA %d here (%s)",
                              CUDART_VERSION / 1000, cudaGetErrorString(result));
    int gpu_index = (int)(device->plan.variant % (unsigned)gpu_count);
    kd_cuda_check(device, cudaSetDevice(gpu_index));
    kd_cuda_check(device, cudaDeviceGetAttribute(&major_version, cudaDevAttrComputeCapabilityMajor, gpu_index));
    if (major_version < AMPERE)
        kd_device_fail(device, KD_ERROR_SYSTEM, "--device cuda: GPU %d has compute capability %d, and bf16 needs %d",
                       gpu_index, major_version, AMPERE);
}

static void open_cublas(kd_device *device) {
    gpu_state *state = get_gpu_state(device);
    void *library = dlopen(KD_CUBLAS, RTLD_LAZY);
    auto find_symbol = [=](const char *name) { return library ? dlsym(library, name) : nullptr; };
    auto create = (decltype(&cublasCreate_v2))find_symbol("cublasCreate_v2");
    auto set_mode = (decltype(&cublasSetMathMode))find_symbol("cublasSetMathMode");
    state->destroy = (decltype(state->destroy))find_symbol("cublasDestroy_v2");
    state->gemm = (gemm_function *)find_symbol("cublasGemmStridedBatchedEx");
    if (!create || !set_mode || !state->destroy || !state->gemm)
        return kd_device_fail(device, KD_ERROR_SYSTEM,
                              "--device cuda: " KD_CUBLAS " cannot be loaded; add its directory to LD_LIBRARY_PATH");
    check_cublas(device, create(&state->handle));
    if (!device->status)
        check_cublas(device, set_mode(state->handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
}

void kd_install_cuda(kd_device *device) {
    kd_ops *ops = &device->ops;
    device->backend_state = kd_alloc(1, sizeof(gpu_state));
    if (!device->backend_state)
        return kd_device_fail(device, KD_ERROR_MEMORY, "out of memory");
    device->thread_count = 1;
    device->batch_multiplier = BATCH_MULTIPLIER;
    ops->close = close_gpu;
    ops->allocate = allocate_memory;
    ops->upload = upload_matrix;
    ops->download = download_matrix;
    ops->zero_matrix = zero_matrix;
    ops->copy_matrix = copy_matrix;
    ops->gather_rows = gather_rows;
    ops->pack_weights = pack_weights;
    ops->pack_host_weights = pack_host_weights;
    ops->apply_linear = apply_linear;
    ops->add_outer_product = add_outer_product;
    kd_cuda_install_attention(ops);
    kd_cuda_install_layers(ops);
    kd_cuda_install_optimisers(ops);
    kd_cuda_install_sparse(ops);
    kd_cuda_install_tokens(ops);
    select_gpu(device);
    if (!device->status)
        open_cublas(device);
}
