/* Matrix products in tiles that stay in registers. */
#ifndef KD_COMPUTE_SIMD_TILE_H
#define KD_COMPUTE_SIMD_TILE_H

#include "compute/simd/vector.h"

constexpr int TILE_ROWS = 8;
constexpr int TILE_VECTORS = 3;

/* c[r][n] (+)= the sum over k < depth of a[r * a_row + k * a_step] * b[k][n]. */
typedef struct small_product {
    float *c;
    size_t c_stride;
    const float *a;
    size_t a_row_stride, a_column_stride;
    const float *b;
    size_t b_stride;
    size_t row_count;    /* a multiple of TILE_ROWS */
    size_t vector_count; /* the width of b and c, in vectors */
    size_t depth;
    bool accumulate;
} small_product;

/* Computes the first `row_count` rows and `vector_count` vectors of c, summing in the order of k. Both counts must be
 * compile-time constants, at most TILE_ROWS and TILE_VECTORS. */
INLINE void multiply_tile(small_product product, size_t row_count, size_t vector_count) {
    const float *a = product.a, *b = product.b;
    vec sums[TILE_ROWS][TILE_VECTORS];
#pragma GCC unroll 8
    for (size_t r = 0; r < row_count; r++)
#pragma GCC unroll 3
        for (size_t v = 0; v < vector_count; v++)
            sums[r][v] = product.accumulate ? load_vector(product.c + r * product.c_stride + v * LANES) : (vec){};
    for (size_t k = 0; k < product.depth; k++, a += product.a_column_stride, b += product.b_stride)
#pragma GCC unroll 8
        for (size_t r = 0; r < row_count; r++)
#pragma GCC unroll 3
            for (size_t v = 0; v < vector_count; v++)
                sums[r][v] += a[r * product.a_row_stride] * load_vector(b + v * LANES);
#pragma GCC unroll 8
    for (size_t r = 0; r < row_count; r++)
#pragma GCC unroll 3
        for (size_t v = 0; v < vector_count; v++)
            store_vector(product.c + r * product.c_stride + v * LANES, sums[r][v]);
}

/* Computes the first `vector_count` vectors of every row of c. */
INLINE void multiply_panel(small_product product, size_t vector_count) {
    const size_t tile_height = REGISTERS == 32 || vector_count == 1 ? TILE_ROWS : TILE_ROWS / 2;
    for (size_t first = 0; first < product.row_count; first += tile_height) {
        small_product tile = product;
        tile.c += first * product.c_stride;
        tile.a += first * product.a_row_stride;
        multiply_tile(tile, tile_height, vector_count);
    }
}

INLINE void multiply_small_product(small_product product) {
    while (product.vector_count > 0) {
        size_t vector_count = product.vector_count < TILE_VECTORS ? product.vector_count : TILE_VECTORS;
        if (product.vector_count == 4) /* two panels of 2 are faster than panels of 3 and 1 */
            vector_count = 2;
        if (vector_count == 1)
            multiply_panel(product, 1);
        else if (vector_count == 2)
            multiply_panel(product, 2);
        else
            multiply_panel(product, 3);
        product.vector_count -= vector_count;
        product.b += vector_count * LANES;
        product.c += vector_count * LANES;
    }
}

#endif
