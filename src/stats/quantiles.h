/* Order statistics, and the robust estimates that are made from them. */
#ifndef KD_STATS_QUANTILES_H
#define KD_STATS_QUANTILES_H

#include <stddef.h>

/* Sorts values: [count], where count > 0, and returns the element at `fraction` of the order, rounded down. */
double kd_select_quantile(double *values, size_t count, double fraction);

typedef struct kd_robust_normal {
    double median;
    double deviation; /* the median absolute deviation, scaled to equal the standard deviation of normal data */
} kd_robust_normal;

/* Fits values: [count], where count > 0, and overwrites them. */
kd_robust_normal kd_fit_robust_normal(double *values, size_t count);

#endif
