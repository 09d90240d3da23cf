/* Two changes of basis make each fit cheap. Helmert contrasts (a point minus the mean of its predecessors) centre the
 * first n points for every n at once, so each fit's Gram matrix is a leading submatrix of one matrix. Tridiagonalising
 * it, with the values as the first basis vector, makes each of MacKay's updates linear in n. Once there are more
 * contrasts than columns, their QR factor replaces them, which bounds the cost of a fit. */
#include "stats/bayesian_ridge.h"

#include "stats/linear.h"

#include <cblas.h>
#include <float.h>
#include <lapacke.h>
#include <math.h>
#include <string.h>

enum { MAX_ITERATION_COUNT = 300 };

static constexpr double PRIOR = 1e-6;     /* the shape and rate of both precisions */
static constexpr double TOLERANCE = 1e-3; /* on the coefficients, in L1 */

typedef struct ridge_fit {
    const double *contrasts; /* [size, width] */
    size_t size, width;
    double *reflectors; /* [size + 1, size + 1]: the Gram matrix bordered by the values, after tridiagonalisation */
    double *diagonal, *off_diagonal, *scales; /* of the bordered matrix; the Gram matrix starts at index 1 */
    double *dual, *previous, *pivots, *work, *coefficients;
    double ridge, effective_dof; /* of the latest fit */
} ridge_fit;

/* Row j becomes the contrast of point j + 1. */
static void compute_contrasts(double *rows, size_t point_count, size_t width, double *mean) {
    memcpy(mean, rows, width * sizeof *mean);
    for (size_t j = 1; j < point_count; j++)
        for (size_t c = 0; c < width; c++) {
            double deviation = rows[j * width + c] - mean[c];
            rows[(j - 1) * width + c] = deviation * sqrt((double)j / (double)(j + 1));
            mean[c] += deviation / (double)(j + 1);
        }
}

/* dual = (T + ridge)^-1 values. Returns the trace of T (T + ridge)^-1, from the slopes of the pivots. */
static double solve_tridiagonal(const ridge_fit *fit, double ridge) {
    const double *diagonal = fit->diagonal + 1;
    const double *off_diagonal = fit->off_diagonal + 1;
    double slope = 0, inverse_trace = 0;
    for (size_t i = fit->size; i-- > 0;) {
        double ratio = i + 1 < fit->size ? off_diagonal[i] * fit->pivots[i + 1] : 0;
        fit->pivots[i] = 1 / (diagonal[i] + ridge - (i + 1 < fit->size ? off_diagonal[i] * ratio : 0));
        slope = 1 + ratio * ratio * slope;
        inverse_trace += slope * fit->pivots[i];
    }
    for (size_t i = 0; i < fit->size; i++)
        fit->dual[i] = (i ? -off_diagonal[i - 1] * fit->dual[i - 1] : fit->off_diagonal[0]) * fit->pivots[i];
    return (double)fit->size - ridge * inverse_trace;
}

/* Returns the squared norm of the coefficients that correspond to `vector` in the tridiagonal basis. */
static double compute_squared_norm(const ridge_fit *fit, const double *vector) {
    double sum = 0;
    for (size_t i = 0; i < fit->size; i++)
        sum += vector[i] * (fit->diagonal[i + 1] * vector[i] + (i ? 2 * fit->off_diagonal[i] * vector[i - 1] : 0));
    return fmax(sum, 0);
}

static void apply_reflector(const ridge_fit *fit, size_t i, double *vector) {
    const double *tail = fit->reflectors + i * (fit->size + 1) + i + 2;
    size_t length = fit->size - i - 1;
    double projection = fit->scales[i] * (vector[i] + kd_compute_dot(tail, vector + i + 1, length));
    vector[i] -= projection;
    cblas_daxpy((int)length, -projection, tail, 1, vector + i + 1, 1);
}

/* Converts `vector` from the tridiagonal basis to weights on the contrasts. */
static void apply_reflectors(const ridge_fit *fit, double *vector) {
    for (size_t i = fit->size; i-- > 0;)
        apply_reflector(fit, i, vector);
}

static void compute_coefficients(const ridge_fit *fit, const double *weights) {
    cblas_dgemv(CblasRowMajor, CblasTrans, (int)fit->size, (int)fit->width, 1, fit->contrasts, (int)fit->width, weights,
                1, 0, fit->coefficients, 1);
}

/* The L2 norm bounds the L1 norm on both sides, so the coefficients themselves are seldom needed. */
static bool has_converged(const ridge_fit *fit) {
    for (size_t i = 0; i < fit->size; i++)
        fit->previous[i] -= fit->dual[i];
    double norm = sqrt(compute_squared_norm(fit, fit->previous));
    if (norm >= TOLERANCE || norm * sqrt((double)fit->width) < TOLERANCE)
        return norm < TOLERANCE;
    apply_reflectors(fit, fit->previous);
    compute_coefficients(fit, fit->previous);
    return cblas_dasum((int)fit->width, fit->coefficients, 1) < TOLERANCE;
}

/* Runs MacKay's updates, and stores the weights on the contrasts in fit->dual. */
static void fit_hyperparameters(ridge_fit *fit, const double *gram, size_t stride, const double *values,
                                size_t point_count) {
    size_t order = fit->size + 1;
    double trace = 0;
    fit->reflectors[0] = 0;
    memcpy(fit->reflectors + 1, values, fit->size * sizeof *values);
    for (size_t i = 0; i < fit->size; i++) {
        memcpy(fit->reflectors + (i + 1) * (order + 1), gram + i * (stride + 1), (fit->size - i) * sizeof *gram);
        trace += gram[i * (stride + 1)];
    }
    LAPACKE_dsytrd_work(LAPACK_COL_MAJOR, 'L', (int)order, fit->reflectors, (int)order, fit->diagonal,
                        fit->off_diagonal, fit->scales, fit->work, (int)(32 * order));
    double min_ridge = 1e-13 * trace;
    double ridge = fmax(kd_compute_dot(values, values, fit->size) / (double)point_count + DBL_EPSILON, min_ridge);
    for (int iteration = 0; iteration < MAX_ITERATION_COUNT; iteration++) {
        double effective_dof = solve_tridiagonal(fit, ridge);
        double residual_squares = ridge * ridge * kd_compute_dot(fit->dual, fit->dual, fit->size);
        double weight_precision = (effective_dof + 2 * PRIOR) / (compute_squared_norm(fit, fit->dual) + 2 * PRIOR);
        double noise_precision = ((double)point_count - effective_dof + 2 * PRIOR) / (residual_squares + 2 * PRIOR);
        ridge = fmax(weight_precision / noise_precision, min_ridge);
        if (iteration > 0 && has_converged(fit))
            break;
        memcpy(fit->previous, fit->dual, fit->size * sizeof *fit->dual);
    }
    fit->ridge = ridge;
    fit->effective_dof = solve_tridiagonal(fit, ridge);
    apply_reflectors(fit, fit->dual);
}

/* vector = (Gram matrix + ridge)^-1 vector, with the pivots of the latest fit. */
static void solve_with_pivots(const ridge_fit *fit, double *vector) {
    const double *off_diagonal = fit->off_diagonal + 1;
    for (size_t i = 0; i < fit->size; i++)
        apply_reflector(fit, i, vector);
    for (size_t i = fit->size - 1; i-- > 0;)
        vector[i] -= off_diagonal[i] * fit->pivots[i + 1] * vector[i + 1];
    for (size_t i = 0; i < fit->size; i++)
        vector[i] = (vector[i] - (i ? off_diagonal[i - 1] * vector[i - 1] : 0)) * fit->pivots[i];
    apply_reflectors(fit, vector);
}

/* Converts values: [point_count] from contrasts, which leave out the last element, to deviations from the mean. */
static void expand_contrasts(double *values, size_t point_count) {
    double later_sum = 0;
    for (size_t j = point_count - 1; j > 0; j--) {
        double share = values[j - 1] / sqrt((double)j * (double)(j + 1));
        values[j] = (double)j * share - later_sum;
        later_sum += share;
    }
    values[0] = -later_sum;
}

static void multiply_rows(double *out, const double *rows, size_t row_count, size_t width, const double *vector) {
    cblas_dgemv(CblasRowMajor, CblasNoTrans, (int)row_count, (int)width, 1, rows, (int)width, vector, 1, 0, out, 1);
}

/* Sets each earlier pair's influence on the prediction for query: [width], which it overwrites. This is the formula for
 * leaving a point out at a fixed penalty, with the mean leverage in place of each point's own. */
static void compute_influences(float *influences, const ridge_fit *fit, double *query, const double *contrasts,
                               const double *values, size_t point_count) {
    double *residuals = fit->work, *leverages = fit->work + point_count;
    multiply_rows(residuals, contrasts, point_count - 1, fit->width, fit->coefficients);
    for (size_t j = 0; j + 1 < point_count; j++)
        residuals[j] = values[j] - residuals[j];
    multiply_rows(leverages, fit->contrasts, fit->size, fit->width, query);
    solve_with_pivots(fit, leverages);
    compute_coefficients(fit, leverages);
    for (size_t c = 0; c < fit->width; c++)
        query[c] = (query[c] - fit->coefficients[c]) / fit->ridge;
    multiply_rows(leverages, contrasts, point_count - 1, fit->width, query);
    expand_contrasts(residuals, point_count);
    expand_contrasts(leverages, point_count);
    double leverage_complement = fmax(1 - (fit->effective_dof + 1) / (double)point_count, 1e-9);
    for (size_t i = 0; i < point_count; i += 2)
        influences[i / 2] = (float)(kd_compute_dot(residuals + i, leverages + i, 2) / leverage_complement);
}

/* Rotates a contrast and its value into the triangle of a QR factor: [width + 1, width] and [width + 1]. */
static void update_qr_factor(double *triangle, double *rotated_values, double *row, double value, size_t width) {
    for (size_t i = 0; i < width; i++) {
        double a = triangle[i * width + i];
        double b = row[i];
        double cosine;
        double sine;
        cblas_drotg(&a, &b, &cosine, &sine);
        cblas_drot((int)(width - i), triangle + i * width + i, 1, row + i, 1, cosine, sine);
        cblas_drot(1, rotated_values + i, 1, &value, 1, cosine, sine);
    }
    rotated_values[width] = hypot(rotated_values[width], value);
}

kd_status kd_predict_online_bayesian_ridge(double *differences, float *influences, double *points, double *values,
                                           size_t pair_count, size_t width, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t point_count = 2 * pair_count;
    ridge_fit fit = {.contrasts = points, .width = width};
    double **vectors[] = {&fit.diagonal, &fit.off_diagonal, &fit.scales, &fit.dual, &fit.previous, &fit.pivots};
    for (size_t i = 0; i < KD_LENGTH(vectors); i++)
        *vectors[i] = KD_NEW(&arena, double, point_count);
    fit.work = KD_NEW(&arena, double, 32 * point_count);
    fit.coefficients = KD_NEW(&arena, double, width);
    size_t max_order = kd_min(point_count, width + 2); /* of the tridiagonalised matrices */
    size_t factored_count = 0;
    bool is_tall = point_count > max_order;
    fit.reflectors = KD_NEW(&arena, double, kd_multiply_saturating(max_order, max_order));
    double *gram = KD_NEW(&arena, double, kd_multiply_saturating(max_order, max_order));
    double *triangle = KD_NEW(&arena, double, is_tall ? (max_order * width) : 0);
    double *rotated_values = KD_NEW(&arena, double, max_order), *query = KD_NEW(&arena, double, width);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    compute_contrasts(points, point_count, width, fit.coefficients);
    compute_contrasts(values, point_count, 1, fit.coefficients);
    kd_compute_gram(gram, points, false, max_order - 1, width);
    differences[0] = 0;
    for (size_t t = 1; t < pair_count; t++) {
        size_t contrast_count = 2 * t - 1;
        fit.size = kd_min(contrast_count, max_order - 1);
        if (contrast_count > fit.size) {
            for (; factored_count < contrast_count; factored_count++) {
                double *row = memcpy(fit.coefficients, points + factored_count * width, width * sizeof *points);
                update_qr_factor(triangle, rotated_values, row, values[factored_count], width);
            }
            fit.contrasts = triangle;
            kd_compute_gram(gram, triangle, false, fit.size, width);
        }
        fit_hyperparameters(&fit, gram, max_order - 1, contrast_count > fit.size ? rotated_values : values, 2 * t);
        compute_coefficients(&fit, fit.dual);
        /* The difference of the next two points, in terms of their contrasts. */
        double n = (double)(2 * t);
        const double *first = points + contrast_count * width, *second = first + width;
        double first_scale = sqrt(n / (n + 1)), second_scale = sqrt((n + 2) / (n + 1));
        for (size_t c = 0; c < width; c++)
            query[c] = second_scale * second[c] - first_scale * first[c];
        differences[t] = kd_compute_dot(query, fit.coefficients, width);
        if (influences)
            compute_influences(influences + t * (t - 1) / 2, &fit, query, points, values, 2 * t);
    }
    return KD_OK;
}
