/* With kernels K = x x^T and L = y y^T and draw counts w, a sample's HSIC depends only on w^T (K o L) w, K w and L w.
 */
#include "stats/hsic.h"

#include "core/random.h"
#include "stats/linear.h"

#include <math.h>
#include <string.h>

enum { BAND_HEIGHT = 256 };

kd_resamples kd_resamples_draw(kd_arena *arena, size_t resample_count, size_t row_count, uint64_t key) {
    kd_resamples out = {resample_count + 1, row_count,
                        KD_NEW(arena, uint8_t, kd_multiply_saturating(resample_count + 1, row_count))};
#pragma omp parallel for schedule(static) if (row_count > 1000)
    for (size_t sample = 0; sample < (out.counts ? out.sample_count : 0); sample++) {
        kd_random random = {.key = kd_derive_key(key, sample)};
        for (size_t i = 0; i < row_count; i++)
            out.counts[sample * row_count + (sample ? kd_random_below(&random, row_count) : i)]++;
    }
    return out;
}

/* Computes w^T (K o L) w for all samples at once, from bands of the kernels' lower triangles. */
static void sum_products_by_rows(double *out, kd_arena *arena, const double *x_values, size_t x_width,
                                 const double *y_values, size_t y_width, const kd_resamples *resamples) {
    size_t row_count = resamples->row_count;
    double *x_kernel = KD_NEW(arena, double, (BAND_HEIGHT * row_count));
    double *y_kernel = x_values == y_values ? x_kernel : KD_NEW(arena, double, (BAND_HEIGHT * row_count));
    double *transposed_counts = KD_NEW(arena, double, row_count * resamples->sample_count);
    double *sums = KD_NEW(arena, double, BAND_HEIGHT * resamples->sample_count);
    for (size_t row = 0; !arena->has_failed && row < row_count; row++)
        for (size_t sample = 0; sample < resamples->sample_count; sample++)
            transposed_counts[row * resamples->sample_count + sample] = resamples->counts[sample * row_count + row];
    for (size_t first = 0; !arena->has_failed && first < row_count; first += BAND_HEIGHT) {
        size_t end = kd_min(first + BAND_HEIGHT, row_count);
        size_t band_height = end - first;
        kd_multiply_doubles(x_kernel, x_values + first * x_width, false, x_values, true, band_height, end, x_width);
        if (x_values != y_values)
            kd_multiply_doubles(y_kernel, y_values + first * y_width, false, y_values, true, band_height, end, y_width);
        for (size_t i = 0; i < band_height; i++)
            for (size_t j = 0; j < end; j++)
                x_kernel[i * end + j] *= y_kernel[i * end + j] * (j < first ? 2 : 1);
        kd_multiply_doubles(sums, x_kernel, false, transposed_counts, false, band_height, resamples->sample_count, end);
        for (size_t i = 0; i < band_height; i++)
            for (size_t sample = 0; sample < resamples->sample_count; sample++)
                out[sample] += sums[i * resamples->sample_count + sample] *
                               transposed_counts[(first + i) * resamples->sample_count + sample];
    }
}

/* Returns a float32 copy of `values` with unit root mean square, and multiplies *scale by the mean square of `values`.
 */
static float *convert_to_floats(double *scale, kd_arena *arena, const double *values, size_t value_count) {
    float *out = KD_NEW(arena, float, value_count);
    double squares = 0;
    for (size_t i = 0; i < value_count; i++)
        squares += values[i] * values[i];
    double rms = squares > 0 ? sqrt(squares / (double)value_count) : 1;
    for (size_t i = 0; out && i < value_count; i++)
        out[i] = (float)(values[i] / rms);
    *scale *= rms * rms;
    return out;
}

typedef struct float_matrix {
    const float *rows;
    size_t width;
} float_matrix;

/* Returns the squared Frobenius norm of x^T diag(counts) y, or NaN when out of memory. Blocks of drawn rows are
 * multiplied in float32 and accumulated in float64. If x is y, only the panels up to the diagonal are computed. */
static double compute_squared_norm(float_matrix x, float_matrix y, const uint8_t *counts, size_t row_count) {
    enum { BLOCK_HEIGHT = 512, PANEL_WIDTH = 96 };
    bool is_symmetric = x.rows == y.rows;
    size_t size = x.width * y.width;
    double *sums = kd_alloc(size, sizeof *sums);
    double squares = 0;
    float *product = kd_alloc(size + BLOCK_HEIGHT * (x.width + y.width), sizeof *product);
    bool is_valid = sums && product;
    for (size_t row = 0; is_valid && row < row_count;) {
        float *left = product + size;
        float *right = is_symmetric ? left : left + BLOCK_HEIGHT * x.width;
        size_t drawn_count = 0;
        for (; row < row_count && drawn_count != BLOCK_HEIGHT; drawn_count += counts[row++] > 0) {
            float root = sqrtf((float)counts[row]);
            for (size_t c = 0; root > 0 && c < x.width; c++)
                left[drawn_count * x.width + c] = root * x.rows[row * x.width + c];
            for (size_t c = 0; root > 0 && !is_symmetric && c < y.width; c++)
                right[drawn_count * y.width + c] = root * y.rows[row * y.width + c];
        }
        for (size_t first = 0, end; drawn_count > 0 && first < x.width; first = end) {
            end = is_symmetric ? kd_min(first + PANEL_WIDTH, x.width) : x.width;
            size_t column_count = is_symmetric ? end : y.width;
            is_valid &= kd_multiply_transposed_floats(product, left + first, x.width, right, y.width, end - first,
                                                      column_count, drawn_count);
            for (size_t i = first; i < end; i++)
                for (size_t c = 0; c < column_count; c++)
                    sums[i * y.width + c] += product[(i - first) * column_count + c];
        }
    }
    for (size_t i = 0; is_valid && i < x.width; i++)
        for (size_t c = 0; c < (is_symmetric ? i + 1 : y.width); c++)
            squares += sums[i * y.width + c] * sums[i * y.width + c] * (is_symmetric && c < i ? 2 : 1);
    free(sums);
    free(product);
    return is_valid ? squares : NAN;
}

/* Computes w^T (K o L) w for one sample at a time, from the cross-product of the columns. */
static void sum_products_by_columns(double *out, kd_arena *arena, const double *x_values, size_t x_width,
                                    const double *y_values, size_t y_width, const kd_resamples *resamples) {
    double scale = 1;
    float_matrix left = {convert_to_floats(&scale, arena, x_values, resamples->row_count * x_width), x_width};
    float_matrix right = left;
    if (x_values == y_values)
        scale *= scale;
    else
        right = (float_matrix){convert_to_floats(&scale, arena, y_values, resamples->row_count * y_width), y_width};
    if (!left.rows || !right.rows || arena->has_failed)
        return;
#pragma omp parallel for schedule(dynamic)
    for (size_t sample = 0; sample < resamples->sample_count; sample++)
        out[sample] = scale * compute_squared_norm(left, right, resamples->counts + sample * resamples->row_count,
                                                   resamples->row_count);
    for (size_t sample = 0; sample < resamples->sample_count; sample++)
        arena->has_failed |= isnan(out[sample]);
}

/* Returns [sample_count + 1, row_count]: K w for each sample, and then the diagonal of K. */
static double *compute_row_sums(kd_arena *arena, const double *values, size_t width, const kd_resamples *resamples) {
    double *totals = KD_NEW(arena, double, (resamples->sample_count * width));
    double *out = KD_NEW(arena, double, (resamples->sample_count + 1) * resamples->row_count);
    if (arena->has_failed)
        return nullptr;
    for (size_t i = 0; i < resamples->sample_count * resamples->row_count; i++)
        out[i] = resamples->counts[i];
    kd_multiply_doubles(totals, out, false, values, false, resamples->sample_count, width, resamples->row_count);
    kd_multiply_doubles(out, totals, false, values, true, resamples->sample_count, resamples->row_count, width);
    for (size_t i = 0; i < resamples->row_count; i++)
        out[resamples->sample_count * resamples->row_count + i] =
            kd_compute_dot(values + i * width, values + i * width, width);
    return out;
}

kd_status kd_compute_hsic(double *out, const double *x_values, size_t x_width, const double *y_values, size_t y_width,
                          const kd_resamples *resamples, bool is_unbiased, kd_error *error) {
    kd_arena arena = {};
    double n = (double)resamples->row_count;
    double sample_count = (double)resamples->sample_count;
    double symmetry_factor = x_values == y_values ? 0.5 : 1;
    bool is_cheaper_by_rows = n * ((double)(x_width + y_width) * symmetry_factor + sample_count) <
                              0.4 * symmetry_factor * sample_count * (double)x_width * (double)y_width;
    memset(out, 0, resamples->sample_count * sizeof *out);
    if (is_cheaper_by_rows)
        sum_products_by_rows(out, &arena, x_values, x_width, y_values, y_width, resamples);
    else
        sum_products_by_columns(out, &arena, x_values, x_width, y_values, y_width, resamples);
    const double *x_row_sums = compute_row_sums(&arena, x_values, x_width, resamples);
    const double *y_row_sums =
        x_values == y_values ? x_row_sums : compute_row_sums(&arena, y_values, y_width, resamples);
    for (size_t sample = 0; x_row_sums && y_row_sums && sample < resamples->sample_count; sample++) {
        double k_total = 0, l_total = 0, cross_total = 0;
        for (size_t i = 0; i < resamples->row_count; i++) {
            double weight = resamples->counts[sample * resamples->row_count + i];
            double self_weight = is_unbiased ? weight : 0;
            double k_diagonal = self_weight * x_row_sums[resamples->sample_count * resamples->row_count + i];
            double l_diagonal = self_weight * y_row_sums[resamples->sample_count * resamples->row_count + i];
            double k_row = x_row_sums[sample * resamples->row_count + i] - k_diagonal;
            double l_row = y_row_sums[sample * resamples->row_count + i] - l_diagonal;
            out[sample] -= k_diagonal * l_diagonal;
            k_total += weight * k_row;
            l_total += weight * l_row;
            cross_total += weight * k_row * l_row;
        }
        out[sample] += is_unbiased ? k_total * l_total / ((n - 1) * (n - 2)) - 2 * cross_total / (n - 2)
                                   : k_total * l_total / (n * n) - 2 * cross_total / n;
    }
    kd_status status = KD_ARENA_STATUS(&arena, error);
    kd_arena_free(&arena);
    return status;
}
