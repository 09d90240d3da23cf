#include "report/verdicts.h"

#include <math.h>

static constexpr double SIGNIFICANCE_LEVEL = 0.05;

/* Each family answers one question, over all evaluations and encoders. */
typedef enum comparison_family {
    MAIN_AGAINST_BASE,
    OTHERS_AGAINST_BASE,
    PARTS_AGAINST_BASE,
    OTHERS_AGAINST_MAIN,
    FAMILY_COUNT
} comparison_family;

bool kd_is_headline(const kd_score *score) {
    return score->metric->figure && !*score->part;
}

/* A main representation that was chosen by its score is tested together with those that it was chosen from. */
static bool is_in_family(const kd_scores *scores, const kd_score *score, comparison_family family) {
    bool is_candidate = score->role == KD_MAIN || (score->role == KD_RIVAL && scores->is_main_best);
    switch (family) {
    case MAIN_AGAINST_BASE:
        return kd_is_headline(score) && is_candidate;
    case OTHERS_AGAINST_BASE:
        return kd_is_headline(score) && !is_candidate;
    case PARTS_AGAINST_BASE:
        return score->metric->figure && *score->part && is_candidate;
    default:
        return kd_is_headline(score);
    }
}

static kd_status judge_family(kd_scores *scores, comparison_family family, double *p_values, kd_error *error) {
    bool is_against_main = family == OTHERS_AGAINST_MAIN;
    for (size_t i = 0; i < scores->count; i++) {
        const kd_score *score = &scores->all[i];
        const kd_seed_estimates *difference = is_against_main ? &score->against_main : &score->against_base;
        p_values[i] = is_in_family(scores, score, family) ? kd_seed_estimates_test(difference) : NAN;
    }
    KD_CHECK(kd_adjust_p_values(p_values, scores->count, KD_HOLM, error));

    /* The best representation could have been any of them, so its comparisons count as all pairs. */
    double selection_factor =
        is_against_main && scores->is_main_best ? (double)scores->runs->result->representations.count / 2 : 1;
    for (size_t i = 0; i < scores->count; i++) {
        kd_score *score = &scores->all[i];
        if (isnan(p_values[i]))
            continue;
        kd_estimate estimate = kd_seed_estimates_average(is_against_main ? &score->against_main : &score->against_base);
        kd_verdict verdict = KD_UNCLEAR;
        if (p_values[i] * selection_factor < SIGNIFICANCE_LEVEL && (estimate.low > 0 || estimate.high < 0))
            verdict = estimate.value > 0 ? KD_BETTER : KD_WORSE;
        *(is_against_main ? &score->verdict_against_main : &score->verdict_against_base) = verdict;
    }
    return KD_OK;
}

kd_status kd_set_verdicts(kd_scores *scores, kd_error *error) {
    double *p_values = KD_NEW(&scores->arena, double, scores->count);
    KD_CHECK(KD_ALLOCATED(p_values, error));
    for (comparison_family family = 0; family < FAMILY_COUNT; family++)
        KD_CHECK(judge_family(scores, family, p_values, error));
    return KD_OK;
}
