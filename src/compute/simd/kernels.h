/* Helpers of the SIMD kernels: rows of float32 or bf16, and reductions across threads. */
#ifndef KD_COMPUTE_SIMD_KERNELS_H
#define KD_COMPUTE_SIMD_KERNELS_H

#include "compute/host.h"
#include "compute/simd/vector.h"

/* The build defines KD_ISA as the instruction set, which prefixes every external name. */
#define PASTE(isa, name) kd_##isa##_##name
#define EXPAND_AND_PASTE(isa, name) PASTE(isa, name)
#define ISA_NAME(name) EXPAND_AND_PASTE(KD_ISA, name)

void ISA_NAME(install_attention)(kd_ops *ops);
void ISA_NAME(install_encoder)(kd_ops *ops);
void ISA_NAME(install_image_attention)(kd_ops *ops);
void ISA_NAME(install_layers)(kd_ops *ops);
void ISA_NAME(install_matmul)(kd_ops *ops);
void ISA_NAME(install_optimisers)(kd_ops *ops);
void ISA_NAME(install_sae)(kd_ops *ops);
void ISA_NAME(install_tokens)(kd_ops *ops);

/* A row of float32 or bf16. Only the AVX-512 build supports bf16. */
typedef struct span {
    void *data;
    size_t count;
    bool is_bf16;
} span;

#define EACH_VECTOR(c, count) for (size_t c = 0; (c) < (count); (c) += LANES)

INLINE span make_span(float *data, size_t count) {
    return (span){data, count, false};
}

/* Returns a row of a float32 matrix. */
INLINE span get_float_span(kd_matrix matrix, size_t row) {
    return make_span((float *)matrix.data + row * matrix.stride, matrix.column_count);
}

/* Returns a row of a float32 or bf16 matrix. */
INLINE span get_span(kd_matrix matrix, size_t row) {
    return (span){kd_get_host_row(matrix, row), matrix.column_count, matrix.type == KD_BF16};
}

/* Loads the vector that starts at column `c`. Lanes past the end of the row load as 0, and are never stored. */
INLINE vec load_from_span(span row_span, size_t c) {
#ifdef __AVX512F__
    if (row_span.is_bf16)
        return load_bf16((const uint16_t *)row_span.data + c, row_span.count - c);
#endif
    return load_partial((const float *)row_span.data + c, row_span.count - c);
}

INLINE void store_to_span(span row_span, size_t c, vec v) {
#ifdef __AVX512F__
    if (row_span.is_bf16) {
        store_bf16((uint16_t *)row_span.data + c, row_span.count - c, v);
        return;
    }
#endif
    store_partial((float *)row_span.data + c, row_span.count - c, v);
}

INLINE void add_to_span(span row_span, size_t c, vec v) {
    store_to_span(row_span, c, load_from_span(row_span, c) + v);
}

INLINE void prefetch_span(span row_span, size_t c) {
    __builtin_prefetch((const char *)row_span.data + c * (row_span.is_bf16 ? 2 : 4));
}

/* Returns `v`, the vector at column `c`, with 0 in the lanes past the end of a row of `length` elements. */
INLINE vec mask_tail(vec v, size_t c, size_t length) {
    return mask_lanes(get_lane_indices() < (int32_t)kd_min(length - c, LANES), v);
}

/* Subtracts the mean from `row`, given the lane-wise `sum` of its elements. Returns the reciprocal of its standard
 * deviation. */
INLINE float centre_row(span row, vec sum) {
    float mean = reduce_sum(sum) / (float)row.count;
    vec squares = {};
    EACH_VECTOR (c, row.count) {
        vec v = mask_tail(load_from_span(row, c) - mean, c, row.count);
        store_to_span(row, c, v);
        squares += v * v;
    }
    return 1 / sqrtf(reduce_sum(squares) / (float)row.count + KD_NORM_EPSILON);
}

/* Work is split into one partition for each thread, and partial sums are added in partition order, so that a result
 * depends only on the thread count. */
#define PRAGMA(text) _Pragma(#text)
#define IN_PARALLEL(device) PRAGMA(omp parallel for schedule(static) num_threads((device)->thread_count))

typedef struct range {
    size_t first, end;
} range;

/* Returns the indices below `item_count` that belong to `partition`. */
INLINE range get_partition(const kd_device *device, size_t partition, size_t item_count) {
    return (range){item_count * partition / device->thread_count, item_count * (partition + 1) / device->thread_count};
}

/* Returns a scratch row for each thread: `sum_count` zeros, and then `extra_count` uninitialised floats. */
INLINE kd_matrix allocate_partial_sums(kd_device *device, size_t sum_count, size_t extra_count) {
    kd_matrix scratch = kd_get_host_scratch(device, sum_count + extra_count);
    for (size_t partition = 0; scratch.data && partition < scratch.row_count; partition++)
        memset(kd_get_float_row(scratch, partition), 0, sum_count * sizeof(float));
    return scratch;
}

/* sum += every row of `scratch`, starting at column `offset`. */
INLINE void add_partial_sums(span sum, kd_matrix scratch, size_t offset) {
    for (size_t partition = 0; partition < scratch.row_count; partition++)
        EACH_VECTOR (c, sum.count)
            add_to_span(sum, c, load_from_span(make_span(kd_get_float_row(scratch, partition) + offset, sum.count), c));
}

#endif
