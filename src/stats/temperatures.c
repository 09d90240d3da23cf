/* Likelihoods are tabulated on a grid of inverse temperatures, relative to the mean absolute gap. Every second grid
 * point doubles the inverse temperature and so squares each exponential, which makes the whole grid cost two. */
#include "stats/temperatures.h"

#include "stats/position_biases.h"
#include "stats/softmax.h"

#include <assert.h>
#include <string.h>

enum { GRID_SIZE = 32, BIAS_ITERATION_COUNT = 6 };

static constexpr double GRID_STEP = M_LN2 / 2;
static constexpr double MIN_SCALED_BETA = 0.005; /* at index 0; the last index has about 230 */
static constexpr size_t MIN_PARALLEL_TRIAL_COUNT = 20000;

/* The prior's standard deviation in grid steps. The grid resolves no smaller one. */
static constexpr double MIN_PRIOR_DEVIATION = 0.6;
static constexpr double MAX_PRIOR_DEVIATION = 10;

/* Added to the prior at every grid point, so that one extreme participant does not set its width. */
static constexpr double PRIOR_FLOOR = 1e-6;

typedef struct grid_values {
    double at[GRID_SIZE];
} grid_values;

/* A distribution of the log inverse temperature, in grid steps from index 0. */
typedef struct grid_moments {
    double mean, deviation;
} grid_moments;

/* The arrays have an element per participant. */
typedef struct pooled_fit {
    const kd_choice_data *data;
    bool is_parallel;
    double min_beta;
    grid_values *total_log_likelihoods, *log_likelihoods; /* of all trials, and of the training trials */
    grid_values *likelihoods;                             /* of the training trials, with a maximum of 1 */
    grid_moments *posteriors;
    double *betas;
    kd_position_biases *biases; /* NULL without positions */
} pooled_fit;

static double convert_to_beta(const pooled_fit *fit, double grid_position) {
    return fit->min_beta * exp(grid_position * GRID_STEP);
}

static size_t find_maximum(const grid_values *values) {
    size_t best = 0;
    for (size_t g = 1; g < GRID_SIZE; g++)
        best = values->at[g] > values->at[best] ? g : best;
    return best;
}

/* Returns an alternative's weight relative to the chosen option's, at equal logits. */
static double get_bias_ratio(const pooled_fit *fit, size_t participant, size_t trial, size_t alternative) {
    if (!fit->biases)
        return 1;
    const double *weights = fit->biases[participant].weights;
    size_t position = fit->data->chosen_positions[trial];
    return weights[(position + 1 + alternative) % 3] / weights[position];
}

/* Returns the participant's first trial in `fold`, which may be past their last. */
static size_t find_first_trial(const kd_choice_data *data, size_t participant, size_t fold, size_t fold_count) {
    size_t start = data->starts[participant];
    return start + (fold + fold_count - start % fold_count) % fold_count;
}

/* Returns the log-likelihoods of a participant's trials in one of `fold_count` folds. */
static grid_values tabulate_fold(const pooled_fit *fit, size_t participant, size_t fold, size_t fold_count) {
    constexpr size_t RESCALE_INTERVAL = 10; /* in trials, each of which multiplies a product by at most 1e15 */
    const kd_choice_data *data = fit->data;
    grid_values sums = {}, products;
    for (size_t g = 0; g < GRID_SIZE; g++)
        products.at[g] = 1;
    size_t trial = find_first_trial(data, participant, fold, fold_count);
    for (size_t count = 1; trial < data->starts[participant + 1]; trial += fold_count, count++) {
        double odds[2][2] = {}, ratios[2] = {};
        for (size_t r = 0; r < data->alternative_count; r++) {
            double logit = fit->min_beta * data->gaps[trial * data->alternative_count + r];
            odds[r][0] = exp(logit);
            odds[r][1] = exp(M_SQRT2 * logit);
            ratios[r] = get_bias_ratio(fit, participant, trial, r);
        }
        for (size_t g = 0; g < GRID_SIZE; g += 2)
            for (size_t k = 0; k < 2; k++) {
                double total = 1 + ratios[0] * odds[0][k] + ratios[1] * odds[1][k];
                products.at[g + k] *= total < 1 / KD_MIN_PROBABILITY ? total : 1 / KD_MIN_PROBABILITY;
                odds[0][k] *= odds[0][k];
                odds[1][k] *= odds[1][k];
            }
        for (size_t g = 0; count % RESCALE_INTERVAL == 0 && g < GRID_SIZE; g++)
            if (products.at[g] > 1e150) {
                sums.at[g] -= log(products.at[g]);
                products.at[g] = 1;
            }
    }
    for (size_t g = 0; g < GRID_SIZE; g++)
        sums.at[g] -= log(products.at[g]);
    return sums;
}

static grid_values tabulate_prior(grid_moments moments) {
    grid_values prior;
    double total = 0;
    for (size_t g = 0; g < GRID_SIZE; g++)
        total += prior.at[g] = exp(-pow(((double)g - moments.mean) / moments.deviation, 2) / 2) + PRIOR_FLOOR;
    for (size_t g = 0; g < GRID_SIZE; g++)
        prior.at[g] /= total;
    return prior;
}

static double compute_log_evidence(const pooled_fit *fit, grid_moments moments) {
    grid_values prior = tabulate_prior(moments);
    double log_evidence = 0, product = 1;
    for (size_t participant = 0; participant < fit->data->participant_count; participant++) {
        double evidence = 0;
#pragma omp simd reduction(+ : evidence)
        for (size_t g = 0; g < GRID_SIZE; g++)
            evidence += prior.at[g] * fit->likelihoods[participant].at[g];
        product *= evidence;
        if (product < 1e-200) {
            log_evidence += log(product);
            product = 1;
        }
    }
    return log_evidence + log(product);
}

/* Maximises the marginal likelihood by a compass search, from the best temperature for all participants together. */
static grid_values estimate_prior(const pooled_fit *fit) {
    static const double directions[4][2] = {{1, 0}, {-1, 0}, {0, 0.5}, {0, -0.5}};
    grid_values pooled = {};
    for (size_t participant = 0; participant < fit->data->participant_count; participant++)
        for (size_t g = 0; g < GRID_SIZE; g++)
            pooled.at[g] += fit->log_likelihoods[participant].at[g];
    grid_moments best = {(double)find_maximum(&pooled), 2 * MIN_PRIOR_DEVIATION};
    double max_evidence = compute_log_evidence(fit, best);
    for (int halving_count = 0; halving_count < 6;) {
        double step = ldexp(1, -halving_count);
        bool has_improved = false;
        for (size_t i = 0; i < KD_LENGTH(directions); i++) {
            grid_moments candidate = {
                fmin(fmax(best.mean + step * directions[i][0], 0), GRID_SIZE - 1),
                fmin(fmax(best.deviation * exp(step * directions[i][1]), MIN_PRIOR_DEVIATION), MAX_PRIOR_DEVIATION)};
            double evidence = compute_log_evidence(fit, candidate);
            if (evidence > max_evidence + 1e-3) {
                max_evidence = evidence;
                best = candidate;
                has_improved = true;
            }
        }
        halving_count += !has_improved;
    }
    return tabulate_prior(best);
}

/* Returns the Laplace approximation from the quartic through five log densities, whose maximum is log_density[2]. */
static grid_moments interpolate_peak(const double log_density[5]) {
    const double *y = log_density + 2;
    double first = (8 * (y[1] - y[-1]) - (y[2] - y[-2])) / 12;
    double second = (16 * (y[1] + y[-1]) - (y[2] + y[-2]) - 30 * y[0]) / 12;
    double third = (y[2] - y[-2]) / 2 - (y[1] - y[-1]);
    double fourth = y[2] + y[-2] - 4 * (y[1] + y[-1]) + 6 * y[0];
    double x = 0, curvature = second;
    for (int iteration = 0; iteration < 4 && curvature < 0; iteration++) {
        x = fmin(fmax(x - (first + x * (second + x * (third / 2 + x * fourth / 6))) / curvature, -1), 1);
        curvature = second + x * (third + x * fourth / 2);
    }
    return (grid_moments){x, 1 / sqrt(fmax(-curvature, 1))};
}

static grid_moments compute_posterior(const pooled_fit *fit, size_t participant, const grid_values *prior) {
    constexpr double MIN_RESOLVED_DEVIATION = 0.45;
    grid_values density;
    double total = 0, sum = 0, squares = 0;
    for (size_t g = 0; g < GRID_SIZE; g++) {
        total += density.at[g] = prior->at[g] * fit->likelihoods[participant].at[g];
        sum += density.at[g] * (double)g;
        squares += density.at[g] * (double)(g * g);
    }
    grid_moments moments = {sum / total, sqrt(fmax(squares / total - pow(sum / total, 2), 0))};
    size_t mode = find_maximum(&density);
    if (moments.deviation >= MIN_RESOLVED_DEVIATION || mode < 2 || mode + 2 >= GRID_SIZE)
        return moments;
    double log_density[5];
    for (size_t i = 0; i < KD_LENGTH(log_density); i++)
        log_density[i] = fit->log_likelihoods[participant].at[mode - 2 + i] + log(prior->at[mode - 2 + i]);
    grid_moments peak = interpolate_peak(log_density);
    return (grid_moments){(double)mode + peak.mean, peak.deviation};
}

/* Sets the posteriors and betas given the trials outside `test_fold`, and the current biases. */
static void fit_temperatures(const pooled_fit *fit, size_t test_fold) {
    const kd_choice_data *data = fit->data;
#pragma omp parallel for schedule(dynamic, 8) if (fit->is_parallel)
    for (size_t participant = 0; participant < data->participant_count; participant++) {
        if (fit->biases || test_fold == KD_NO_FOLD)
            fit->total_log_likelihoods[participant] = tabulate_fold(fit, participant, 0, 1);
        grid_values *training = &fit->log_likelihoods[participant], test = {};
        if (test_fold != KD_NO_FOLD)
            test = tabulate_fold(fit, participant, test_fold, data->fold_count);
        for (size_t g = 0; g < GRID_SIZE; g++)
            training->at[g] = fit->total_log_likelihoods[participant].at[g] - test.at[g];
        double maximum = training->at[find_maximum(training)];
        for (size_t g = 0; g < GRID_SIZE; g++) /* the bound avoids subnormal numbers, which are slow */
            fit->likelihoods[participant].at[g] = exp(fmax(training->at[g] - maximum, -100));
    }
    grid_values prior = estimate_prior(fit);
    for (size_t participant = 0; participant < data->participant_count; participant++) {
        fit->posteriors[participant] = compute_posterior(fit, participant, &prior);
        fit->betas[participant] = convert_to_beta(fit, fit->posteriors[participant].mean);
    }
}

/* With positions, the temperatures and the biases are fitted in turn. */
static void fit_model(const pooled_fit *fit, size_t test_fold) {
    for (size_t participant = 0; fit->biases && participant < fit->data->participant_count; participant++)
        fit->biases[participant] = (kd_position_biases){.weights = {1, 1, 1}};
    fit_temperatures(fit, test_fold);
    for (int iteration = 0; fit->biases && iteration < BIAS_ITERATION_COUNT; iteration++) {
        kd_update_position_biases(fit->biases, fit->data, fit->betas, test_fold);
        fit_temperatures(fit, test_fold);
    }
}

/* Two equally likely temperatures with the posterior's mean and deviation stand for the whole posterior. */
static void score_fold(double *nll, const pooled_fit *fit, size_t fold) {
    const kd_choice_data *data = fit->data;
#pragma omp parallel for schedule(dynamic, 8) if (fit->is_parallel)
    for (size_t participant = 0; participant < data->participant_count; participant++) {
        grid_moments posterior = fit->posteriors[participant];
        double betas[2] = {convert_to_beta(fit, posterior.mean - posterior.deviation),
                           convert_to_beta(fit, posterior.mean + posterior.deviation)};
        for (size_t trial = find_first_trial(data, participant, fold, data->fold_count);
             trial < data->starts[participant + 1]; trial += data->fold_count) {
            double totals[2] = {1, 1};
            for (size_t r = 0; r < data->alternative_count; r++)
                for (size_t k = 0; k < 2; k++)
                    totals[k] += get_bias_ratio(fit, participant, trial, r) *
                                 exp(betas[k] * data->gaps[trial * data->alternative_count + r]);
            nll[trial] = kd_clip_nll(-log(0.5 / totals[0] + 0.5 / totals[1]));
        }
    }
}

kd_status kd_fit_pooled_temperatures(double *nll, double *temperatures, const kd_choice_data *data, kd_error *error) {
    assert(data->alternative_count <= 2 && data->fold_count > 0);
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t participant_count = data->participant_count, trial_count = data->starts[participant_count];
    size_t gap_count = trial_count * data->alternative_count;
    double absolute_sum = 0;
#pragma omp simd reduction(+ : absolute_sum)
    for (size_t i = 0; i < gap_count; i++)
        absolute_sum += fabs(data->gaps[i]);
    pooled_fit fit = {.data = data,
                      .is_parallel = trial_count >= MIN_PARALLEL_TRIAL_COUNT,
                      .min_beta = absolute_sum > 1e-200 ? MIN_SCALED_BETA * (double)gap_count / absolute_sum : 1,
                      .total_log_likelihoods = KD_NEW(&arena, grid_values, participant_count),
                      .log_likelihoods = KD_NEW(&arena, grid_values, participant_count),
                      .likelihoods = KD_NEW(&arena, grid_values, participant_count),
                      .posteriors = KD_NEW(&arena, grid_moments, participant_count),
                      .betas = KD_NEW(&arena, double, participant_count),
                      .biases =
                          data->chosen_positions ? KD_NEW(&arena, kd_position_biases, participant_count) : nullptr};
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    fit_model(&fit, KD_NO_FOLD);
    for (size_t participant = 0; participant < participant_count; participant++)
        temperatures[participant] = 1 / fit.betas[participant];
    for (size_t fold = 0; fold < kd_min(data->fold_count, trial_count); fold++) {
        if (data->fold_count > 1)
            fit_model(&fit, fold);
        score_fold(nll, &fit, fold);
    }
    return KD_OK;
}
