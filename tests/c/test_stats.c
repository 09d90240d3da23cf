/* Tests the statistics against identities and simulation. The command's tests also compare them with SciPy. */
#include "stats/bayesian_ridge.h"
#include "stats/clusters.h"
#include "stats/linear.h"
#include "stats/logistic.h"
#include "stats/softmax.h"
#include "stats/special.h"
#include "support.h"

#include <kindred/eval.h>

static void special_functions_match_closed_forms(void **) {
    const double euler = 0.57721566490153286, points[] = {1e-6, 0.3, 1, 2.5, 40};
    assert_below("digamma(1)", fabs(kd_compute_digamma(1) + euler), 1e-14);
    assert_below("digamma(1/2)", fabs(kd_compute_digamma(0.5) + euler + 2 * log(2)), 1e-14);
    for (const double *x = points; x < points + KD_LENGTH(points); x++) {
        double u = *x / (1 + *x);
        assert_below("exponential", fabs(kd_compute_gamma_cdf(1, log(*x)) + expm1(-*x)), 1e-13);
        assert_below("chi-squared", fabs(kd_compute_gamma_cdf(0.5, log(*x)) - erf(sqrt(*x))), 1e-13);
        assert_below("arcsine", fabs(kd_compute_beta_cdf(0.5, 0.5, u) - 2 / M_PI * asin(sqrt(u))), 1e-13);
        assert_below("power", fabs(kd_compute_beta_cdf(7, 1, u) - pow(u, 7)), 1e-13);
    }
    assert_below("Cauchy", fabs(kd_compute_student_critical_value(0.95, 1) - tan(0.475 * M_PI)), 1e-9);
    assert_below("normal", fabs(erf(kd_compute_student_critical_value(0.95, 5e6) / sqrt(2)) - 0.95), 1e-6);
}

/* If `winner_count` participants certainly follow model 0 and the others model 1, the posterior is a beta
 * distribution. */
static void check_decisive_group(size_t participant_count, size_t winner_count) {
    double *nll = TEST_NEW(double, 2 * participant_count);
    double pxp[2];
    double a = 0.5 + (double)winner_count;
    double b = 0.5 + (double)(participant_count - winner_count);
    for (size_t n = 0; n < participant_count; n++)
        nll[(n < winner_count) * participant_count + n] = 5000;
    assert_ok(kd_group_pxp(pxp, nll, 2, participant_count, 0, &test_error));
    double log_odds = kd_compute_log_gamma(a) + kd_compute_log_gamma(b) - kd_compute_log_gamma(a + b) - log(M_PI) +
                      (double)participant_count * log(2);
    double risk = 1 / (1 + exp(log_odds));
    assert_below("PXP", fabs(pxp[0] - ((1 - risk) * kd_compute_beta_cdf(b, a, 0.5) + risk / 2)), 1e-8);
    assert_below("sum", fabs(pxp[0] + pxp[1] - 1), 1e-12);
}

static void pxp_is_exact_for_decisive_groups_of_any_size(void **) {
    const size_t groups[][2] = {{2, 2},        {2, 1},        {2, 0},         {9, 7},          {250, 150},
                                {12340, 6200}, {12340, 6350}, {12340, 12340}, {200000, 100800}};
    for (size_t i = 0; i < KD_LENGTH(groups); i++)
        check_decisive_group(groups[i][0], groups[i][1]);
}

static void identical_models_have_equal_pxp(void **) {
    kd_random random = {.key = 1};
    const size_t sizes[][2] = {{2, 2}, {2, 12340}, {3, 7}, {30, 264}};
    for (size_t i = 0; i < KD_LENGTH(sizes); i++) {
        size_t model_count = sizes[i][0], participant_count = sizes[i][1];
        double *nll = TEST_NEW(double, kd_multiply_saturating(model_count, participant_count));
        double pxp[30];
        for (size_t index = 0; index < model_count * participant_count; index++)
            nll[index] = index < participant_count ? 1000 * kd_random_uniform(&random) : nll[index - participant_count];
        assert_ok(kd_group_pxp(pxp, nll, model_count, participant_count, 0, &test_error));
        for (size_t k = 0; k < model_count; k++)
            assert_below("PXP", fabs(pxp[k] - 1 / (double)model_count), 1e-12);
    }
}

static double sum_nll(const double *gaps, size_t first, size_t end, double log_temperature) {
    double sum = 0;
    for (size_t t = first; t < end; t++)
        sum += log(1 + exp(gaps[2 * t] / exp(log_temperature)) + exp(gaps[2 * t + 1] / exp(log_temperature)));
    return sum;
}

static double search_log_temperature(const double *gaps, size_t trial_count, size_t skip_start, size_t skip_end) {
    double low = -4.6, high = 4.6;
    for (int i = 0; i < 100; i++) {
        double a = low + (high - low) / 3;
        double b = high - (high - low) / 3;
        if (sum_nll(gaps, 0, skip_start, a) + sum_nll(gaps, skip_end, trial_count, a) <
            sum_nll(gaps, 0, skip_start, b) + sum_nll(gaps, skip_end, trial_count, b))
            high = b;
        else
            low = a;
    }
    return low;
}

/* The simulated choices range from the opposite of the model's to identical with them, so both bounds are reached. */
static void temperatures_match_ternary_search(void **) {
    for (uint64_t seed = 0; seed < 200; seed++) {
        kd_random random = {.key = seed};
        size_t trial_count = 5 + kd_random_below(&random, 60);
        size_t fold_count = 1 + seed % 5;
        double *gaps = TEST_NEW(double, 2 * trial_count);
        double *nll = TEST_NEW(double, trial_count);
        double shift = 0.15 * kd_random_normal(&random) - 0.05;
        for (size_t i = 0; i < 2 * trial_count; i++)
            gaps[i] = 0.2 * kd_random_uniform(&random) - 0.1 + shift / 2;
        double temperature = kd_softmax_fit(nll, gaps, trial_count, 2, fold_count);
        assert_below("temperature", fabs(log(temperature) - search_log_temperature(gaps, trial_count, 0, 0)), 1e-4);
        for (size_t f = 0; f < fold_count; f++) {
            size_t first = trial_count * f / fold_count;
            size_t end = trial_count * (f + 1) / fold_count;
            double sum = 0;
            double fitted = search_log_temperature(gaps, trial_count, first, fold_count > 1 ? end : first);
            for (size_t t = first; t < end; t++)
                sum += nll[t];
            assert_below("held-out NLL", fabs(sum - sum_nll(gaps, first, end, fitted)), 1e-5 * (1 + sum));
        }
    }
}

/* Participants and items each add a random effect with the variance of the noise. */
static void intervals_cover_under_crossed_effects(void **) {
    enum { PARTICIPANT_COUNT = 30, ITEM_COUNT = 40, TRIALS_PER_PARTICIPANT = 25, RUN_COUNT = 1000 };
    size_t starts[PARTICIPANT_COUNT + 1] = {}, two_way_covered_count = 0, one_way_covered_count = 0;
    uint32_t item[PARTICIPANT_COUNT * TRIALS_PER_PARTICIPANT];
    double values[PARTICIPANT_COUNT * TRIALS_PER_PARTICIPANT], effects[ITEM_COUNT];
    kd_random random = {.key = 2};
    for (int run = 0; run < RUN_COUNT; run++) {
        for (size_t i = 0; i < ITEM_COUNT; i++)
            effects[i] = kd_random_normal(&random);
        for (size_t p = 0, t = 0; p < PARTICIPANT_COUNT; starts[++p] = t)
            for (double participant_effect = kd_random_normal(&random); t < (p + 1) * TRIALS_PER_PARTICIPANT; t++) {
                item[t] = (uint32_t)kd_random_below(&random, ITEM_COUNT);
                values[t] = participant_effect + effects[item[t]] + kd_random_normal(&random);
            }
        kd_estimate two_way, one_way;
        assert_ok(kd_estimate_clustered_mean(
            &two_way, values, nullptr, nullptr,
            &(kd_clusters){.block_count = PARTICIPANT_COUNT, .starts = starts, .item_count = ITEM_COUNT, .item = item},
            &test_error));
        assert_ok(kd_estimate_clustered_mean(&one_way, values, nullptr, nullptr,
                                             &(kd_clusters){.block_count = PARTICIPANT_COUNT, .starts = starts},
                                             &test_error));
        two_way_covered_count += two_way.low < 0 && two_way.high > 0;
        one_way_covered_count += one_way.low < 0 && one_way.high > 0;
    }
    assert_in_range(two_way_covered_count, 930, 975);
    assert_in_range(one_way_covered_count, 800, 915);
}

enum { LEARNING_TRIAL_COUNT = 40 };

/* Returns a learner's prediction for the last trial, from all earlier ones except `skipped_trial`. */
static double predict_last_trial(float *influences, const double *all_points, const double *all_values, size_t width,
                                 size_t trial_size, size_t skipped_trial) {
    size_t trial_count = 0, row_count = LEARNING_TRIAL_COUNT * trial_size;
    double *points = TEST_NEW(double, row_count *width), *values = TEST_NEW(double, row_count);
    double predictions[LEARNING_TRIAL_COUNT], gram[LEARNING_TRIAL_COUNT * LEARNING_TRIAL_COUNT];
    for (size_t t = 0; t < LEARNING_TRIAL_COUNT; t++) {
        memcpy(points + trial_count * trial_size * width, all_points + t * trial_size * width,
               trial_size * width * sizeof *points);
        memcpy(values + trial_count * trial_size, all_values + t * trial_size, trial_size * sizeof *values);
        trial_count += t != skipped_trial;
    }
    if (trial_size == 2) {
        assert_ok(
            kd_predict_online_bayesian_ridge(predictions, influences, points, values, trial_count, width, &test_error));
    } else {
        kd_compute_gram(gram, points, false, trial_count, width);
        assert_ok(kd_predict_online_logistic(predictions, influences, gram, values, trial_count, KD_BY_LOG_LOSS,
                                             &test_error));
    }
    return predictions[trial_count - 1];
}

/* A refit also changes the penalty, so the typical trial is compared: most influences must be within 30% of the
 * refit's. */
static void influences_match_refits_without_each_trial(void **) {
    for (uint64_t seed = 0; seed < 4; seed++) {
        kd_random random = {.key = seed};
        size_t trial_size = 1 + seed % 2, width = seed < 2 ? 4 : 150, row_count = LEARNING_TRIAL_COUNT * trial_size;
        size_t last = LEARNING_TRIAL_COUNT - 1, close_count = 0;
        double *points = TEST_NEW(double, row_count *width), *values = TEST_NEW(double, row_count);
        float *influences = TEST_NEW(float, LEARNING_TRIAL_COUNT *last / 2);
        for (size_t i = 0; i < row_count * width; i++)
            points[i] = kd_random_normal(&random) * (i % width < 4 ? 0.5 : 0.05);
        for (size_t i = 0; i < row_count; i++) {
            double value = 3 * points[i * width] + kd_random_normal(&random);
            values[i] = trial_size == 2 ? value : value > 0;
        }
        double prediction = predict_last_trial(influences, points, values, width, trial_size, SIZE_MAX);
        for (size_t t = 0; t < last; t++) {
            double change = prediction - predict_last_trial(nullptr, points, values, width, trial_size, t);
            close_count += fabs(influences[last * (last - 1) / 2 + t] - change) < 0.3 * fabs(change);
        }
        assert_in_range(close_count, last / 2 + 1, last);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(special_functions_match_closed_forms),  TEST(pxp_is_exact_for_decisive_groups_of_any_size),
        TEST(identical_models_have_equal_pxp),       TEST(temperatures_match_ternary_search),
        TEST(intervals_cover_under_crossed_effects), TEST(influences_match_refits_without_each_trial)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
