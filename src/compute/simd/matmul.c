/* The `pack_weights` and `apply_linear` operations. Most products go to oneDNN. Its float32 GEMM rounds a row
 * differently depending on the row's position in a tile, so weights with has_fixed_summation_order use the kernel in
 * this file instead.
 *
 * Those weights are packed as [panel_count, input_count, PANEL_WIDTH], zero-padded in the last panel. Every output
 * element is computed by the same instructions, in compute_tile(), as a sum of running sums over
 * consecutive segments of the inputs. */
#include "compute/matmul_onednn.h"
#include "compute/simd/kernels.h"
#include "compute/simd/tile.h"

#include <assert.h>

/* A tile's sums take 12 of 16 registers, or 16 of 32. A block of rows stays in the L2 cache while the panels pass. */
static constexpr size_t TILE_HEIGHT = REGISTERS == 32 ? 8 : 6;
static constexpr size_t PANEL_VECTOR_COUNT = 2;
static constexpr size_t PANEL_WIDTH = PANEL_VECTOR_COUNT * LANES;
static constexpr size_t BLOCK_HEIGHT = 48;

static bool uses_fixed_order(const kd_weights *weights) {
    return weights->has_fixed_summation_order && weights->type == KD_F32;
}

/* Returns the panel that starts at output `first_output`, a multiple of PANEL_WIDTH. */
static float *get_panel(const kd_weights *weights, size_t first_output) {
    return (float *)weights->packed + first_output * weights->input_count;
}

/* panel = values: [input_count, at most PANEL_WIDTH]. */
static void copy_to_panel(float *panel, kd_matrix values) {
    for (size_t input = 0; input < values.row_count; input++)
        EACH_VECTOR (c, values.column_count)
            store_vector(panel + input * PANEL_WIDTH + c, load_from_span(get_float_span(values, input), c));
}

/* panel = the transpose of values: [at most PANEL_WIDTH, input_count]. */
static void transpose_to_panel(float *panel, kd_matrix values) {
    EACH_VECTOR (output, values.row_count)
        EACH_VECTOR (input, values.column_count) {
            vec square[LANES];
#pragma GCC unroll 16
            for (size_t i = 0; i < LANES; i++)
                square[i] =
                    output + i < values.row_count ? load_from_span(get_float_span(values, output + i), input) : (vec){};
            transpose_square(square);
#pragma GCC unroll 16
            for (size_t i = 0; i < LANES; i++)
                if (input + i < values.column_count)
                    store_vector(panel + (input + i) * PANEL_WIDTH + output, square[i]);
        }
}

static void pack_weights(kd_device *device, kd_weights *weights, kd_matrix values, bool transposed) {
    assert(values.row_count == (transposed ? weights->input_count : weights->output_count));
    assert(values.column_count == (transposed ? weights->output_count : weights->input_count));
    if (!uses_fixed_order(weights)) {
        kd_onednn_pack_weights(device, weights, values, transposed);
        return;
    }
    if (!weights->packed)
        weights->packed = kd_device_allocate_matrix(device, kd_round_up(weights->output_count, PANEL_WIDTH),
                                                    weights->input_count, KD_F32)
                              .data;
    if (!weights->packed)
        return;
    IN_PARALLEL(device)
    for (size_t first = 0; first < weights->output_count; first += PANEL_WIDTH) {
        size_t output_count = kd_min(PANEL_WIDTH, weights->output_count - first);
        if (transposed)
            copy_to_panel(get_panel(weights, first), kd_slice_columns(values, first, output_count));
        else
            transpose_to_panel(get_panel(weights, first), kd_slice_rows(values, first, output_count));
    }
}

/* Segments bound the rounding error of a long sum. They are those of the interior of oneDNN's AVX2 GEMM, so that the
 * two agree exactly there. */
static size_t get_segment_length(size_t remaining_count) {
    constexpr size_t MAX_LENGTH = 256;
    if (remaining_count >= 2 * MAX_LENGTH)
        return MAX_LENGTH;
    return remaining_count > MAX_LENGTH ? (remaining_count + 1) / 2 : remaining_count;
}

/* tile: [TILE_HEIGHT, PANEL_WIDTH] = input panel. It must not be inlined or cloned: the compiler could fuse the
 * multiplications and additions of two copies differently. */
[[gnu::noinline]] static void compute_tile(float *tile, const float *input, size_t input_stride, const float *panel,
                                           size_t input_count) {
    alignas(vec) float segment_sums[TILE_HEIGHT * PANEL_WIDTH];
    for (size_t first = 0; first < input_count;) {
        small_product product = {.c = first == 0 ? tile : segment_sums,
                                 .c_stride = PANEL_WIDTH,
                                 .a = input + first,
                                 .a_row_stride = input_stride,
                                 .a_column_stride = 1,
                                 .b = panel + first * PANEL_WIDTH,
                                 .b_stride = PANEL_WIDTH,
                                 .depth = get_segment_length(input_count - first)};
        multiply_tile(product, TILE_HEIGHT, PANEL_VECTOR_COUNT);
        for (size_t i = 0; first > 0 && i < KD_LENGTH(segment_sums); i += LANES)
            store_vector(tile + i, load_vector(tile + i) + load_vector(segment_sums + i));
        first += product.depth;
    }
}

/* out: [row_count, at most PANEL_WIDTH] (+)= x panel. */
static void multiply_block(kd_matrix out, kd_matrix x, const float *panel, bool accumulate) {
    alignas(vec) float tile[TILE_HEIGHT * PANEL_WIDTH];
    for (size_t row = 0; row < out.row_count;) {
        /* The last tile overlaps the one before it. In a block shorter than a tile, a stride of 0 repeats one row. */
        bool is_short = out.row_count < TILE_HEIGHT;
        size_t first = is_short ? row : kd_min(row, out.row_count - TILE_HEIGHT);
        size_t end = first + (is_short ? 1 : TILE_HEIGHT);
        compute_tile(tile, kd_get_float_row(x, first), is_short ? 0 : x.stride, panel, x.column_count);
        for (; row < end; row++) {
            span result = get_float_span(out, row);
            EACH_VECTOR (c, result.count) {
                vec sum = load_vector(tile + (row - first) * PANEL_WIDTH + c);
                store_to_span(result, c, accumulate ? load_from_span(result, c) + sum : sum);
            }
        }
    }
}

static void apply_linear(kd_device *device, kd_matrix out, kd_matrix x, const kd_weights *weights, bool accumulate) {
    assert(out.row_count == x.row_count && out.column_count == weights->output_count &&
           x.column_count == weights->input_count);
    device->flop += 2 * (double)out.row_count * (double)out.column_count * (double)x.column_count;
    if (!uses_fixed_order(weights)) {
        kd_onednn_apply_linear(device, out, x, weights, accumulate);
        return;
    }
    assert(out.type == KD_F32 && x.type == KD_F32);
#pragma omp parallel for collapse(2) schedule(static) num_threads(device->thread_count)
    for (size_t row = 0; row < out.row_count; row += BLOCK_HEIGHT)
        for (size_t column = 0; column < out.column_count; column += PANEL_WIDTH) {
            size_t height = kd_min(BLOCK_HEIGHT, out.row_count - row);
            size_t width = kd_min(PANEL_WIDTH, out.column_count - column);
            multiply_block(kd_slice_columns(kd_slice_rows(out, row, height), column, width),
                           kd_slice_rows(x, row, height), get_panel(weights, column), accumulate);
        }
}

void ISA_NAME(install_matmul)(kd_ops *ops) {
    ops->pack_weights = pack_weights;
    ops->apply_linear = apply_linear;
}
