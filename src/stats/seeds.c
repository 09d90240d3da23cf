#include "stats/seeds.h"

#include <math.h>

static constexpr double NORMAL_CRITICAL = 1.959963984540054;
static constexpr double MAX_DEGREES_OF_FREEDOM = 1e6;

static void insert_sorted(double *values, size_t count, double value) {
    for (; count > 0 && values[count - 1] > value; count--)
        values[count] = values[count - 1];
    values[count] = value;
}

static double get_median(const double *sorted_values, size_t count) {
    return (sorted_values[(count - 1) / 2] + sorted_values[count / 2]) / 2;
}

void kd_seed_estimates_add(kd_seed_estimates *estimates, kd_estimate estimate, double evidence) {
    if (isnan(estimate.value) || estimates->seed_count == KD_MAX_SEEDS)
        return;
    insert_sorted(estimates->evidence, estimates->seed_count, evidence);
    insert_sorted(estimates->p_values, estimates->seed_count, estimate.p);
    estimates->values[estimates->seed_count++] = estimate.value;
    estimates->lower_margin_sum += estimate.value - estimate.low;
    estimates->upper_margin_sum += estimate.high - estimate.value;
}

/* Returns the mean over seeds, with an interval that is symmetric. `margin_sum` is that of one side of the intervals.
 */
static kd_estimate estimate_with_margin(const kd_seed_estimates *estimates, double margin_sum) {
    double seed_count = (double)estimates->seed_count, margin = margin_sum / seed_count;
    double mean = kd_compute_mean(estimates->values, estimates->seed_count);
    double variance = kd_compute_variance(estimates->values, estimates->seed_count) / seed_count;
    if (variance == 0 || isnan(margin))
        return (kd_estimate){mean, mean - margin, mean + margin, NAN};
    double total_variance = pow(margin / NORMAL_CRITICAL, 2) + variance;
    double degrees_of_freedom = fmin((seed_count - 1) * pow(total_variance / variance, 2), MAX_DEGREES_OF_FREEDOM);
    return kd_make_student_estimate(mean, sqrt(total_variance), degrees_of_freedom);
}

kd_estimate kd_seed_estimates_average(const kd_seed_estimates *estimates) {
    if (estimates->seed_count == 0)
        return (kd_estimate){NAN, NAN, NAN, NAN};
    kd_estimate lower = estimate_with_margin(estimates, estimates->lower_margin_sum);
    return (kd_estimate){lower.value, lower.low, estimate_with_margin(estimates, estimates->upper_margin_sum).high,
                         get_median(estimates->evidence, estimates->seed_count)};
}

double kd_seed_estimates_test(const kd_seed_estimates *estimates) {
    if (estimates->seed_count == 0)
        return NAN;
    bool is_positive = kd_compute_mean(estimates->values, estimates->seed_count) > 0;
    return fmax(
        get_median(estimates->p_values, estimates->seed_count),
        estimate_with_margin(estimates, is_positive ? estimates->lower_margin_sum : estimates->upper_margin_sum).p);
}
