#include "stats/softmax.h"

/* The NLL is convex in beta = 1 / temperature, so the fit is the root of its slope. The slope and the next two
 * derivatives are the first three cumulants of a trial's gap under the model. */
typedef struct derivatives {
    double first, second, third;
} derivatives;

typedef struct choice_data {
    const double *gaps;
    size_t trial_count, alternative_count;
} choice_data;

static double find_max_gap(const double *gaps, size_t alternative_count) {
    double max_gap = 0;
    for (size_t r = 0; r < alternative_count; r++)
        max_gap = gaps[r] > max_gap ? gaps[r] : max_gap;
    return max_gap;
}

/* Logits are shifted only where their exponentials could overflow, which saves one exponential a trial. */
static double compute_logit_shift(const double *gaps, size_t alternative_count, double beta) {
    double max_logit = beta * find_max_gap(gaps, alternative_count);
    return max_logit > 300 ? max_logit : 0;
}

static void add_trials(derivatives *sum, const choice_data *data, size_t first, size_t end, double beta) {
    for (const double *gaps = data->gaps + first * data->alternative_count; first < end;
         first++, gaps += data->alternative_count) {
        double shift = compute_logit_shift(gaps, data->alternative_count, beta);
        double total = shift == 0;
        double m1 = 0;
        double m2 = 0;
        double m3 = 0;
        for (size_t r = 0; r < data->alternative_count; r++) {
            double gap = gaps[r];
            double weight = exp(beta * gap - shift);
            total += weight;
            m1 += weight * gap;
            m2 += weight * gap * gap;
            m3 += weight * gap * gap * gap;
        }
        double scale = 1 / total;
        double mean = m1 * scale;
        sum->first += mean;
        sum->second += m2 * scale - mean * mean;
        sum->third += m3 * scale - mean * (3 * m2 * scale - 2 * mean * mean);
    }
}

static derivatives sum_derivatives_excluding(const choice_data *data, size_t skip_start, size_t skip_end, double beta) {
    derivatives sum = {};
    add_trials(&sum, data, 0, skip_start, beta);
    add_trials(&sum, data, skip_end, data->trial_count, beta);
    return sum;
}

/* Runs bracketed Halley iterations on the trials outside [skip_start, skip_end). `current` has the derivatives at the
 * initial `beta`. */
static double solve_beta(const choice_data *data, size_t skip_start, size_t skip_end, double beta,
                         derivatives current) {
    const double min_beta = exp(-KD_LOG_TEMPERATURE_BOUND);
    const double max_beta = exp(KD_LOG_TEMPERATURE_BOUND);
    double low = 0, high = INFINITY;
    for (int iteration = 0; iteration < 100 && current.first != 0; iteration++) {
        if (current.first < 0)
            low = beta;
        else
            high = beta;
        if (low >= max_beta || high <= min_beta)
            break;
        double newton = current.first / current.second;
        double correction = newton * current.third / (2 * current.second);
        double next = beta - (fabs(correction) < 0.5 ? newton / (1 - correction) : newton);
        /* Convergence is cubic, so a step this small leaves an error of about 1e-12. */
        if (fabs(next - beta) < 1e-4 * beta)
            return fmin(fmax(next, min_beta), max_beta);
        if (!(next > low && next < high)) {
            double midpoint = isinf(high) ? max_beta : sqrt(low * high);
            next = low == 0 ? min_beta : midpoint;
        }
        beta = fmin(fmax(next, min_beta), max_beta);
        current = sum_derivatives_excluding(data, skip_start, skip_end, beta);
    }
    return beta;
}

static void score_trials(double *nll, const choice_data *data, size_t first, size_t end, double beta) {
    for (size_t t = first; t < end; t++) {
        double total = 1;
        for (size_t r = 0; r < data->alternative_count; r++)
            total += exp(beta * data->gaps[t * data->alternative_count + r]);
        nll[t] = kd_clip_nll(log(total));
    }
}

double kd_softmax_fit(double *nll, const double *gaps, size_t trial_count, size_t alternative_count,
                      size_t fold_count) {
    choice_data data = {gaps, trial_count, alternative_count};
    double beta = solve_beta(&data, 0, 0, 1, sum_derivatives_excluding(&data, 0, 0, 1));
    if (fold_count == 1) {
        score_trials(nll, &data, 0, trial_count, beta);
        return 1 / beta;
    }

    /* Every fold starts from the fit to all trials, where its derivatives are the total minus those of its test trials.
     */
    derivatives total_sum = sum_derivatives_excluding(&data, 0, 0, beta);
    for (size_t fold = 0; fold < fold_count; fold++) {
        size_t first = trial_count * fold / fold_count;
        size_t end = trial_count * (fold + 1) / fold_count;
        derivatives fold_sum = {};
        add_trials(&fold_sum, &data, first, end, beta);
        derivatives training_sum = {total_sum.first - fold_sum.first, total_sum.second - fold_sum.second,
                                    total_sum.third - fold_sum.third};
        if (training_sum.second <= 1e-6 * total_sum.second) /* cancellation makes the difference unreliable */
            training_sum = sum_derivatives_excluding(&data, first, end, beta);
        score_trials(nll, &data, first, end, solve_beta(&data, first, end, beta, training_sum));
    }
    return 1 / beta;
}
