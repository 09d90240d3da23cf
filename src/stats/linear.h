/* Dense linear algebra in float64, on OpenBLAS and LAPACK. Matrices are row-major and contiguous. */
#ifndef KD_STATS_LINEAR_H
#define KD_STATS_LINEAR_H

#include "core/features.h"

double kd_compute_dot(const double *left, const double *right, size_t length);

/* out: [m, n] = left: [m, k] times right: [k, n]. Either operand may be stored transposed. */
void kd_multiply_doubles(double *out, const double *left, bool is_left_transposed, const double *right,
                         bool is_right_transposed, size_t m, size_t n, size_t k);

/* out: [size, size] = M M^T for matrix M: [size, inner_size], or with `is_transposed` M^T M for M: [inner_size, size].
 */
void kd_compute_gram(double *out, const double *matrix, bool is_transposed, size_t size, size_t inner_size);

/* Like kd_multiply_doubles() in float32, through oneDNN, with `left` not transposed. Returns false when out of memory.
 */
bool kd_multiply_floats(float *out, const float *left, const float *right, bool is_right_transposed, size_t m, size_t n,
                        size_t k);

/* Computes mean: [width] of rows: [row_count, width], and subtracts it from them. weights: [row_count] may be NULL. */
void kd_centre_rows(double *mean, double *rows, const double *weights, size_t row_count, size_t width);

/* Replaces rows: [row_count, *width] by coordinates with the same dot products in at most `row_count` dimensions, and
 * updates *width. */
kd_status kd_reduce_width(double *rows, size_t row_count, size_t *width, kd_error *error);

/* Computes mean: [width] and covariance: [width, width] of the rows of `features` in row_indices: [row_count]. */
kd_status kd_compute_covariance(double *mean, double *covariance, const kd_features *features,
                                const uint32_t *row_indices, size_t row_count, kd_error *error);

/* Replaces the symmetric matrix: [size, size] by its eigenvectors, one per row, and writes the eigenvalues to values:
 * [size], in descending order. */
kd_status kd_decompose_symmetric(double *values, double *matrix, size_t size, kd_error *error);

/* Orthonormalises the rows of matrix: [row_count, column_count]. Requires row_count <= column_count. */
kd_status kd_orthonormalise(double *matrix, size_t row_count, size_t column_count, kd_error *error);

/* out: [m, n] = left^T right, for the first m columns of left: [k, left_stride] and the first n columns of right: [k,
 * right_stride]. Returns false when out of memory. */
bool kd_multiply_transposed_floats(float *out, const float *left, size_t left_stride, const float *right,
                                   size_t right_stride, size_t m, size_t n, size_t k);

#endif
