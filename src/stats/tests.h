/* Intervals, two-sided tests, and corrections for many of them. A p-value that the data cannot give is NaN. */
#ifndef KD_STATS_TESTS_H
#define KD_STATS_TESTS_H

#include "core/result.h"

/* Returns the interval and p-value under Student's t distribution. Both are NaN if degrees_of_freedom < 1. */
kd_estimate kd_make_student_estimate(double value, double standard_error, double degrees_of_freedom);

double kd_compute_mean(const double *values, size_t value_count);
double kd_compute_variance(const double *values, size_t value_count); /* unbiased; 0 for fewer than two */

/* Estimates the mean of independent `values`. */
kd_estimate kd_estimate_mean(const double *values, size_t value_count);

/* The count, mean and sum of squared deviations of some values. */
typedef struct kd_moments {
    size_t count;
    double mean, squares;
} kd_moments;

static inline void kd_moments_add(kd_moments *moments, double value) {
    double deviation = value - moments->mean;
    moments->mean += deviation / (double)++moments->count;
    moments->squares += deviation * (value - moments->mean);
}

/* Estimates the mean of `first` minus that of `second`, by Welch's test for independent samples. */
kd_estimate kd_estimate_mean_difference(kd_moments first, kd_moments second);

/* Returns the fraction of sign patterns whose sum is at least as far from 0 as the sum of `values`. It is exact for up
 * to 20 values, and otherwise uses 20,000 patterns drawn with `key`. */
double kd_test_sign_flip(const double *values, size_t value_count, uint64_t key);

/* Combines independent `p_values` by Fisher's method. */
double kd_combine_p_values(const double *p_values, size_t value_count);

typedef enum kd_adjustment { KD_HOLM, KD_BENJAMINI_HOCHBERG } kd_adjustment;

/* Adjusts `p_values` in place for multiple comparisons. NaNs are kept, and do not count as tests. */
kd_status kd_adjust_p_values(double *p_values, size_t value_count, kd_adjustment kind, kd_error *error);

#endif
