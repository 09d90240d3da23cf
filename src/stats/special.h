/* Special functions that the C library lacks. */
#ifndef KD_STATS_SPECIAL_H
#define KD_STATS_SPECIAL_H

/* All parameters of these functions and distributions must be positive. */
double kd_compute_log_gamma(double x);
double kd_compute_digamma(double x);

/* Returns the CDF of Gamma(a, 1) at exp(log_x), which may be too small for a double. */
double kd_compute_gamma_cdf(double a, double log_x);

/* Returns the CDF of Beta(a, b) at `x`. */
double kd_compute_beta_cdf(double a, double b, double x);

/* Returns the t for which Student's distribution has probability `level` in [-t, t]. */
double kd_compute_student_critical_value(double level, double degrees_of_freedom);

#endif
