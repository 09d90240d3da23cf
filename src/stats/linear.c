#include "stats/linear.h"

#include <assert.h>
#include <cblas.h>
#include <dnnl.h>
#include <lapacke.h>
#include <math.h>

double kd_compute_dot(const double *left, const double *right, size_t length) {
    return cblas_ddot((int)length, left, 1, right, 1);
}

void kd_multiply_doubles(double *out, const double *left, bool is_left_transposed, const double *right,
                         bool is_right_transposed, size_t m, size_t n, size_t k) {
    cblas_dgemm(CblasRowMajor, is_left_transposed ? CblasTrans : CblasNoTrans,
                is_right_transposed ? CblasTrans : CblasNoTrans, (int)m, (int)n, (int)k, 1, left,
                (int)(is_left_transposed ? m : k), right, (int)(is_right_transposed ? k : n), 0, out, (int)n);
}

static void copy_lower_to_upper(double *matrix, size_t size) {
    enum { TILE_HEIGHT = 32 };
    for (size_t first = 0; first < size; first += TILE_HEIGHT)
        for (size_t column = 0; column < kd_min(first + TILE_HEIGHT, size); column++)
            for (size_t row = kd_max(first, column + 1); row < kd_min(first + TILE_HEIGHT, size); row++)
                matrix[column * size + row] = matrix[row * size + column];
}

void kd_compute_gram(double *out, const double *matrix, bool is_transposed, size_t size, size_t inner_size) {
    cblas_dsyrk(CblasRowMajor, CblasLower, is_transposed ? CblasTrans : CblasNoTrans, (int)size, (int)inner_size, 1,
                matrix, (int)(is_transposed ? size : inner_size), 0, out, (int)size);
    copy_lower_to_upper(out, size);
}

bool kd_multiply_floats(float *out, const float *left, const float *right, bool is_right_transposed, size_t m, size_t n,
                        size_t k) {
    return dnnl_sgemm('N', is_right_transposed ? 'T' : 'N', (dnnl_dim_t)m, (dnnl_dim_t)n, (dnnl_dim_t)k, 1, left,
                      (dnnl_dim_t)k, right, (dnnl_dim_t)(is_right_transposed ? k : n), 0, out,
                      (dnnl_dim_t)n) == dnnl_success;
}

bool kd_multiply_transposed_floats(float *out, const float *left, size_t left_stride, const float *right,
                                   size_t right_stride, size_t m, size_t n, size_t k) {
    return dnnl_sgemm('T', 'N', (dnnl_dim_t)m, (dnnl_dim_t)n, (dnnl_dim_t)k, 1, left, (dnnl_dim_t)left_stride, right,
                      (dnnl_dim_t)right_stride, 0, out, (dnnl_dim_t)n) == dnnl_success;
}

void kd_centre_rows(double *mean, double *rows, const double *weights, size_t row_count, size_t width) {
    double total = 0;
    memset(mean, 0, width * sizeof *mean);
    for (size_t i = 0; i < row_count; i++) {
        double weight = weights ? weights[i] : 1;
        total += weight;
        for (size_t column = 0; column < width; column++)
            mean[column] += weight * rows[i * width + column];
    }
    for (size_t column = 0; column < width; column++)
        mean[column] /= total;
    for (size_t i = 0; i < row_count; i++)
        for (size_t column = 0; column < width; column++)
            rows[i * width + column] -= mean[column];
}

kd_status kd_reduce_width(double *rows, size_t row_count, size_t *width, kd_error *error) {
    if (*width <= row_count)
        return KD_OK;
    double *axes = kd_alloc(kd_multiply_saturating(row_count + 1, row_count), sizeof *axes);
    KD_CHECK(KD_ALLOCATED(axes, error));
    double *eigenvalues = axes + row_count * row_count;
    kd_compute_gram(axes, rows, false, row_count, *width);
    kd_status status = kd_decompose_symmetric(eigenvalues, axes, row_count, error);
    for (size_t i = 0; i < row_count; i++)
        for (size_t axis = 0; axis < row_count; axis++)
            rows[i * row_count + axis] = axes[axis * row_count + i] * sqrt(fmax(eigenvalues[axis], 0));
    *width = row_count;
    free(axes);
    return status;
}

kd_status kd_compute_covariance(double *mean, double *covariance, const kd_features *features,
                                const uint32_t *row_indices, size_t row_count, kd_error *error) {
    enum { BLOCK_HEIGHT = 1024 };
    size_t width = features->width;
    double *block = kd_alloc(BLOCK_HEIGHT * width, sizeof *block);
    KD_CHECK(KD_ALLOCATED(block, error));
    memset(mean, 0, width * sizeof *mean);
    for (size_t i = 0; i < row_count; i++)
        for (size_t column = 0; column < width; column++)
            mean[column] += kd_features_get_row(features, row_indices[i])[column];
    for (size_t column = 0; column < width; column++)
        mean[column] /= (double)row_count;

    for (size_t first = 0; first < row_count; first += BLOCK_HEIGHT) {
        size_t block_height = kd_min(BLOCK_HEIGHT, row_count - first);
        for (size_t i = 0; i < block_height; i++)
            for (size_t column = 0; column < width; column++)
                block[i * width + column] =
                    kd_features_get_row(features, row_indices[first + i])[column] - mean[column];
        cblas_dsyrk(CblasRowMajor, CblasLower, CblasTrans, (int)width, (int)block_height, 1 / (double)(row_count - 1),
                    block, (int)width, first ? 1 : 0, covariance, (int)width);
    }
    copy_lower_to_upper(covariance, width);
    free(block);
    return KD_OK;
}

static kd_status check_lapack_info(lapack_int info, const char *operation, kd_error *error) {
    if (info == LAPACK_WORK_MEMORY_ERROR)
        return KD_NO_MEMORY(error);
    return info ? KD_FAIL(error, KD_ERROR_NUMERIC, "%s failed (LAPACK code %d)", operation, (int)info) : KD_OK;
}

/* LAPACK's columns are rows here. It sorts eigenvalues in ascending order, so the matrix is negated. */
kd_status kd_decompose_symmetric(double *values, double *matrix, size_t size, kd_error *error) {
    for (size_t i = 0; i < size * size; i++)
        matrix[i] = -matrix[i];
    lapack_int info = LAPACKE_dsyevd(LAPACK_COL_MAJOR, 'V', 'L', (int)size, matrix, (int)size, values);
    for (size_t i = 0; i < size; i++)
        values[i] = -values[i];
    return check_lapack_info(info, "an eigendecomposition", error);
}

kd_status kd_orthonormalise(double *matrix, size_t row_count, size_t column_count, kd_error *error) {
    assert(row_count <= column_count);
    double *reflectors = kd_alloc(row_count, sizeof *reflectors);
    KD_CHECK(KD_ALLOCATED(reflectors, error));
    int m = (int)column_count;
    int n = (int)row_count;
    lapack_int info = LAPACKE_dgeqrf(LAPACK_COL_MAJOR, m, n, matrix, m, reflectors);
    if (info == 0)
        info = LAPACKE_dorgqr(LAPACK_COL_MAJOR, m, n, n, matrix, m, reflectors);
    free(reflectors);
    return check_lapack_info(info, "a QR decomposition", error);
}
