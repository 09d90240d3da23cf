#include "eval/comparisons.h"

#include "stats/tests.h"

#include <math.h>

static double get_value(const kd_result *result, kd_coordinates coordinates, const char *name) {
    const kd_field *field = kd_result_find_field(result, coordinates, name);
    return field ? field->value : NAN;
}

/* Compares each of the first `baseline_count` representations with every later one. */
static kd_status add_section(kd_result *result, kd_section section, size_t baseline_count, kd_comparison_plan plan,
                             kd_error *error) {
    size_t representation_count = result->representations.count, test_count = 0;
    double *p_values = KD_NEW(&result->arena, double, baseline_count *representation_count);
    KD_CHECK(KD_ALLOCATED(p_values, error));
    for (size_t baseline = 0; baseline < baseline_count; baseline++)
        for (size_t index = baseline + 1; index < representation_count; index++) {
            kd_coordinates coordinates = kd_make_contrast_coordinates(result, section, baseline, index);
            kd_result_add_row(result, coordinates);
            KD_CHECK(plan.set_contrast(coordinates, baseline, index, plan.state, error));
            p_values[test_count++] = get_value(result, coordinates, "p");
        }
    KD_CHECK(kd_adjust_p_values(p_values, test_count, KD_HOLM, error));
    for (size_t baseline = 0; test_count > 1 && baseline < baseline_count; baseline++)
        for (size_t index = baseline + 1; index < representation_count; index++)
            kd_result_set_number(result, kd_make_contrast_coordinates(result, section, baseline, index), "p_holm",
                                 *p_values++);
    return KD_OK;
}

/* Ties share a rank, and keep their order in the ranking. A score of NaN comes last. */
static kd_status add_ranking(kd_result *result, kd_comparison_plan plan, kd_error *error) {
    size_t count = result->representations.count;
    double *scores = KD_NEW(&result->arena, double, count);
    size_t *order = KD_NEW(&result->arena, size_t, count);
    KD_CHECK(KD_ARENA_STATUS(&result->arena, error));
    for (size_t i = 0; i < count; i++) {
        double score = get_value(result, kd_make_score_coordinates(result, i), plan.ranking_key);
        scores[i] = plan.is_lower_better ? -score : score;
        scores[i] = isnan(score) ? -INFINITY : scores[i];
    }
    for (size_t i = 0; i < count; i++) {
        size_t better_count = 0, earlier_tie_count = 0;
        for (size_t other = 0; other < count; other++) {
            better_count += scores[other] > scores[i];
            earlier_tie_count += other < i && scores[other] == scores[i];
        }
        order[better_count + earlier_tie_count] = i;
        if (count > 2)
            kd_result_set_count(result, kd_make_score_coordinates(result, i), "rank", better_count + 1);
    }
    for (size_t i = 0; i < count; i++)
        kd_result_append_string(result, &result->ranking, kd_result_get_representation(result, order[i]));
    return KD_OK;
}

kd_status kd_compare_representations(kd_result *result, kd_comparison_plan plan, kd_error *error) {
    KD_CHECK(add_section(result, KD_SECTION_COMPARISONS, 1, plan, error));
    if (plan.compares_all_pairs)
        KD_CHECK(add_section(result, KD_SECTION_PAIRS, result->representations.count, plan, error));
    return add_ranking(result, plan, error);
}
