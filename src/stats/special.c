#include "stats/special.h"

#include <math.h>

static constexpr double TOLERANCE = 1e-15;
static constexpr double TINY = 1e-300;

enum { MAX_TERM_COUNT = 1000000 }; /* the expansions need about the square root of their parameters */

double kd_compute_log_gamma(double x) {
    int sign;
    return lgamma_r(x, &sign);
}

double kd_compute_digamma(double x) {
    double shifted = 0;
    while (x < 15) {
        shifted -= 1 / x;
        x += 1;
    }
    double s = 1 / (x * x);
    return shifted + log(x) - 0.5 / x - s * (1 / 12.0 - s * (1 / 120.0 - s * (1 / 252.0 - s * (1 / 240.0 - s / 132))));
}

/* b0 + a1 / (b1 + a2 / (b2 + ...)), a term at a time, by Lentz's method. */
typedef struct continued_fraction {
    double value, c, d;
} continued_fraction;

static continued_fraction start_fraction(double b0) {
    return (continued_fraction){b0, b0, 0};
}

/* Returns whether the term still changed the value. */
static bool add_fraction_term(continued_fraction *fraction, double a, double b) {
    fraction->d = b + a * fraction->d;
    fraction->c = b + a / fraction->c;
    fraction->d = 1 / (fraction->d == 0 ? TINY : fraction->d);
    fraction->c = fraction->c == 0 ? TINY : fraction->c;
    fraction->value *= fraction->c * fraction->d;
    return fabs(fraction->c * fraction->d - 1) > TOLERANCE;
}

double kd_compute_gamma_cdf(double a, double log_x) {
    double x = exp(log_x);
    double prefactor = exp(a * log_x - x - kd_compute_log_gamma(a));
    if (prefactor == 0)
        return x > a;
    if (x < a + 1) {
        double term = 1 / a;
        double sum = term;
        for (int n = 1; n < MAX_TERM_COUNT && term > sum * TOLERANCE; n++) {
            term *= x / (a + n);
            sum += term;
        }
        return prefactor * sum;
    }
    continued_fraction fraction = start_fraction(x + 1 - a);
    for (int n = 1; n < MAX_TERM_COUNT && add_fraction_term(&fraction, n * (a - n), x + 2.0 * n + 1 - a);)
        n++;
    return 1 - prefactor / fraction.value;
}

/* Converges quickly for x below about the mean. */
static double compute_beta_lower_tail(double a, double b, double x) {
    continued_fraction fraction = start_fraction(1);
    for (int term = 0; term < MAX_TERM_COUNT; term++) {
        double m = term;
        bool has_changed =
            add_fraction_term(&fraction, -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)), 1);
        has_changed |= add_fraction_term(&fraction, (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2)), 1);
        if (!has_changed)
            break;
    }
    return exp(a * log(x) + b * log1p(-x) + kd_compute_log_gamma(a + b) - kd_compute_log_gamma(a) -
               kd_compute_log_gamma(b)) /
           (a * fraction.value);
}

double kd_compute_beta_cdf(double a, double b, double x) {
    if (x <= 0 || x >= 1)
        return x >= 1;
    return x < (a + 1) / (a + b + 2) ? compute_beta_lower_tail(a, b, x) : 1 - compute_beta_lower_tail(b, a, 1 - x);
}

/* t^2 / (t^2 + degrees_of_freedom) has a beta distribution. Newton's method converges monotonically from 0, because the
 * CDF of |t| is concave. */
double kd_compute_student_critical_value(double level, double degrees_of_freedom) {
    double t = 0, step = INFINITY;
    double peak =
        exp(kd_compute_log_gamma((degrees_of_freedom + 1) / 2) - kd_compute_log_gamma(degrees_of_freedom / 2)) /
        sqrt(degrees_of_freedom * M_PI);
    for (int i = 0; i < 100 && step > 1e-9 * t; i++) {
        double density = peak * exp(-(degrees_of_freedom + 1) / 2 * log1p(t * t / degrees_of_freedom));
        step = (level - kd_compute_beta_cdf(0.5, degrees_of_freedom / 2, t * t / (degrees_of_freedom + t * t))) /
               (2 * density);
        t += step;
    }
    return t;
}
