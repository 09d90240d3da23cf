/* Comparing and ranking the representations of a result. */
#ifndef KD_EVAL_COMPARISONS_H
#define KD_EVAL_COMPARISONS_H

#include "core/result.h"

/* Stands for the index of a baseline where a score is estimated, and not a difference. */
static constexpr size_t KD_NO_BASELINE = SIZE_MAX;

/* Sets the fields of the row at `coordinates`: representation `index` minus `baseline_index`, with "p" if it has one.
 */
typedef kd_status kd_contrast_function(kd_coordinates coordinates, size_t baseline_index, size_t index, void *state,
                                       kd_error *error);

typedef struct kd_comparison_plan {
    const char *ranking_key; /* the score that ranks the representations */
    bool is_lower_better;
    bool compares_all_pairs;
    kd_contrast_function *set_contrast;
    void *state;
} kd_comparison_plan;

static inline kd_coordinates kd_make_contrast_coordinates(const kd_result *result, kd_section section,
                                                          size_t baseline_index, size_t index) {
    return (kd_coordinates){.section = section,
                            .representation = kd_result_get_representation(result, index),
                            .baseline = kd_result_get_representation(result, baseline_index)};
}

/* Adds the comparisons with the first representation and, on request, all pairs, each section with Holm's correction.
 * It also sets the ranking and, among three or more representations, each one's "rank". */
kd_status kd_compare_representations(kd_result *result, kd_comparison_plan plan, kd_error *error);

#endif
