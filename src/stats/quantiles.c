#include "stats/quantiles.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

/* NaN sorts last. */
static int compare_values(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return isunordered(a, b) ? !!isnan(a) - !!isnan(b) : (a > b) - (a < b);
}

double kd_select_quantile(double *values, size_t count, double fraction) {
    assert(count > 0 && fraction >= 0 && fraction <= 1);
    qsort(values, count, sizeof *values, compare_values);
    return values[(size_t)(fraction * (double)(count - 1))];
}

kd_robust_normal kd_fit_robust_normal(double *values, size_t count) {
    constexpr double NORMAL_CONSISTENCY = 1.4826;
    double median = kd_select_quantile(values, count, 0.5);
    for (size_t i = 0; i < count; i++)
        values[i] = fabs(values[i] - median);
    return (kd_robust_normal){median, NORMAL_CONSISTENCY * kd_select_quantile(values, count, 0.5)};
}
