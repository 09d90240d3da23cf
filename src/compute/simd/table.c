/* Installs the SIMD operations of one instruction set, and implements those that only move data. */
#include "compute/simd/kernels.h"

#include <assert.h>

static void copy_matrix(kd_device *device, kd_matrix to, kd_matrix from) {
    assert(to.row_count == from.row_count && to.column_count == from.column_count);
    IN_PARALLEL(device)
    for (size_t r = 0; r < to.row_count; r++) {
        span out = get_span(to, r), in = get_span(from, r);
        EACH_VECTOR (c, out.count)
            store_to_span(out, c, load_from_span(in, c));
    }
}

static void gather_rows(kd_device *device, kd_matrix to, kd_matrix from, kd_matrix rows, kd_matrix offset) {
    assert(rows.type == KD_WORD && rows.row_count == to.row_count && to.column_count == from.column_count);
    const uint32_t *indices = rows.data;
    IN_PARALLEL(device)
    for (size_t r = 0; r < to.row_count; r++) {
        span out = get_span(to, r), in = get_span(from, indices[r]),
             prefetched = get_span(from, indices[kd_min(r + 4, to.row_count - 1)]);
        EACH_VECTOR (c, out.count) {
            prefetch_span(prefetched, c);
            store_to_span(out, c,
                          offset.data ? load_from_span(in, c) - load_from_span(get_float_span(offset, 0), c)
                                      : load_from_span(in, c));
        }
    }
}

void ISA_NAME(install)(kd_ops *ops) {
    ops->copy_matrix = copy_matrix;
    ops->gather_rows = gather_rows;
    ISA_NAME(install_attention)(ops);
    ISA_NAME(install_encoder)(ops);
    ISA_NAME(install_image_attention)(ops);
    ISA_NAME(install_layers)(ops);
    ISA_NAME(install_matmul)(ops);
    ISA_NAME(install_optimisers)(ops);
    ISA_NAME(install_sae)(ops);
    ISA_NAME(install_tokens)(ops);
}
