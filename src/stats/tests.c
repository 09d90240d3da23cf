#include "stats/tests.h"

#include "core/random.h"
#include "stats/special.h"

#include <math.h>

kd_estimate kd_make_student_estimate(double value, double standard_error, double degrees_of_freedom) {
    if (!(degrees_of_freedom >= 1 && standard_error >= 0))
        return (kd_estimate){value, NAN, NAN, NAN};
    double margin = kd_compute_student_critical_value(0.95, degrees_of_freedom) * standard_error;
    double spread = degrees_of_freedom * standard_error * standard_error;
    double p = value == 0 ? 1 : kd_compute_beta_cdf(degrees_of_freedom / 2, 0.5, spread / (spread + value * value));
    return (kd_estimate){value, value - margin, value + margin, p};
}

double kd_compute_mean(const double *values, size_t value_count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < value_count; i++)
        sum += values[i];
    return sum / (double)value_count;
}

double kd_compute_variance(const double *values, size_t value_count) {
    double mean = kd_compute_mean(values, value_count);
    double squares = 0;
    for (size_t i = 0; i < value_count; i++)
        squares += (values[i] - mean) * (values[i] - mean);
    return value_count > 1 ? squares / (double)(value_count - 1) : 0;
}

kd_estimate kd_estimate_mean(const double *values, size_t value_count) {
    return kd_make_student_estimate(kd_compute_mean(values, value_count),
                                    sqrt(kd_compute_variance(values, value_count) / (double)value_count),
                                    (double)value_count - 1);
}

kd_estimate kd_estimate_mean_difference(kd_moments first, kd_moments second) {
    if (first.count < 2 || second.count < 2)
        return (kd_estimate){first.mean - second.mean, NAN, NAN, NAN};
    double first_dof = (double)first.count - 1, second_dof = (double)second.count - 1;
    double a = first.squares / first_dof / (first_dof + 1), b = second.squares / second_dof / (second_dof + 1);
    double degrees_of_freedom = a + b > 0 ? (a + b) * (a + b) / (a * a / first_dof + b * b / second_dof) : 1;
    return kd_make_student_estimate(first.mean - second.mean, sqrt(a + b), degrees_of_freedom);
}

double kd_test_sign_flip(const double *values, size_t value_count, uint64_t key) {
    enum { MAX_EXACT_COUNT = 20, DRAW_COUNT = 20000 };
    if (value_count < 2)
        return NAN;
    double sum = 0, absolute_sum = 0;
    for (size_t i = 0; i < value_count; i++) {
        sum += values[i];
        absolute_sum += fabs(values[i]);
    }
    double threshold = fabs(sum) - 1e-12 * absolute_sum;
    size_t extreme_count = 1;
    size_t pattern_count = value_count <= MAX_EXACT_COUNT ? (size_t)1 << (value_count - 1) : DRAW_COUNT + 1;
    kd_random random = {.key = key};
    /* In Gray code order, consecutive patterns differ in one sign. By symmetry, the last sign can stay fixed. */
    for (size_t pattern = 1; pattern < pattern_count && value_count <= MAX_EXACT_COUNT; pattern++) {
        int flipped = __builtin_ctzll(pattern);
        sum += ((pattern ^ pattern >> 1) >> flipped & 1 ? -2 : 2) * values[flipped];
        extreme_count += fabs(sum) >= threshold;
    }
    for (size_t pattern = 1; pattern < pattern_count && value_count > MAX_EXACT_COUNT; pattern++) {
        uint64_t bits = 0;
        sum = 0;
        for (size_t i = 0; i < value_count; i++, bits >>= 1) {
            bits = i % 64 ? bits : kd_random_bits(&random);
            sum += (double)(1 - 2 * (int)(bits & 1)) * values[i];
        }
        extreme_count += fabs(sum) >= threshold;
    }
    return (double)extreme_count / (double)pattern_count;
}

/* The upper tail of chi-squared with an even number of degrees is a Poisson sum. */
double kd_combine_p_values(const double *p_values, size_t value_count) {
    double half_statistic = 0, tail = 0;
    for (size_t i = 0; i < value_count; i++)
        half_statistic -= log(p_values[i]);
    for (size_t k = 0; k < value_count; k++)
        tail += exp((k ? (double)k * log(half_statistic) : 0) - half_statistic - kd_compute_log_gamma((double)k + 1));
    return tail > 1 ? 1 : tail;
}

static int compare_pointed_values(const void *left, const void *right) {
    double x = **(double *const *)left;
    double y = **(double *const *)right;
    return (x > y) - (x < y);
}

kd_status kd_adjust_p_values(double *p_values, size_t value_count, kd_adjustment kind, kd_error *error) {
    double **order = kd_alloc(value_count, sizeof *order);
    double bound = kind == KD_HOLM ? 0 : 1;
    KD_CHECK(KD_ALLOCATED(order, error));
    size_t test_count = 0;
    for (size_t i = 0; i < value_count; i++)
        if (!isnan(p_values[i]))
            order[test_count++] = &p_values[i];
    qsort(order, test_count, sizeof *order, compare_pointed_values);
    for (size_t i = 0; i < test_count && kind == KD_HOLM; i++)
        *order[i] = bound = fmin(fmax(bound, *order[i] * (double)(test_count - i)), 1);
    for (size_t i = test_count; i > 0 && kind != KD_HOLM; i--)
        *order[i - 1] = bound = fmin(bound, *order[i - 1] * (double)test_count / (double)i);
    free(order);
    return KD_OK;
}
