#include "eval/brain_statistics.h"

#include "eval/comparisons.h"
#include "stats/influences.h"
#include "stats/tests.h"

#include <math.h>

typedef struct estimator {
    kd_result *result;
    const kd_brain_scores *scores;
    bool follows_paper;
    uint64_t seed;

    /* Scratch. The last three have an element for each participant with the current ROI. */
    double *fold_values, *participant_values, *participant_p_values;
    kd_linearised *linearised;
} estimator;

/* A representation's score in an ROI, minus that of `baseline_index` unless that is KD_NO_BASELINE. */
typedef struct quantity {
    size_t roi, index, baseline_index;
} quantity;

/* Sets `*out` to NaN if the participant has no score in the ROI. Otherwise also fills element `slot` of the scratch. */
static kd_status estimate_participant(kd_estimate *out, const estimator *state, size_t slot,
                                      const kd_participant_scores *participant, quantity target, kd_error *error) {
    size_t fold_count = participant->fold_count, image_count = participant->image_count, local_roi = 0;
    while (local_roi < participant->roi_count && participant->rois[local_roi] != target.roi)
        local_roi++;
    size_t first = local_roi * state->result->representations.count;
    *out = (kd_estimate){NAN, NAN, NAN, NAN};
    if (local_roi == participant->roi_count || isnan(participant->scores[first * fold_count]))
        return KD_OK;
    bool is_difference = target.baseline_index != KD_NO_BASELINE;
    const double *scores = participant->scores + first * fold_count;
    for (size_t fold = 0; fold < fold_count; fold++)
        state->fold_values[fold] = scores[target.index * fold_count + fold] -
                                   (is_difference ? scores[target.baseline_index * fold_count + fold] : 0);
    if (state->follows_paper) {
        *out = kd_estimate_mean(state->fold_values, fold_count);
        out->p = is_difference ? kd_test_sign_flip(state->fold_values, fold_count, state->seed) : NAN;
        state->participant_values[slot] = out->value;
        state->participant_p_values[slot] = out->p;
        return KD_OK;
    }
    const float *influences = participant->influences + first * image_count;
    state->linearised[slot] = (kd_linearised){
        state->fold_values[0], image_count, participant->images, influences + target.index * image_count,
        is_difference ? influences + target.baseline_index * image_count : nullptr};
    return kd_estimate_linearised_mean(out, &state->linearised[slot], 1, error);
}

/* Combines the first `participant_count` elements of the scratch. */
static kd_status estimate_group(kd_estimate *out, const estimator *state, size_t participant_count, kd_error *error) {
    if (!state->follows_paper)
        return kd_estimate_linearised_mean(out, state->linearised, participant_count, error);
    *out = kd_estimate_mean(state->participant_values, participant_count);
    out->p = kd_combine_p_values(state->participant_p_values, participant_count);
    return KD_OK;
}

static void set_quantity(kd_result *result, kd_coordinates coordinates, quantity target, kd_estimate estimate) {
    bool is_difference = target.baseline_index != KD_NO_BASELINE;
    kd_result_set_estimate(result, coordinates, is_difference ? "difference" : "score", estimate);
    if (is_difference)
        kd_result_set_number(result, coordinates, "p", estimate.p);
}

static kd_coordinates select_roi(kd_coordinates coordinates, const estimator *state, size_t roi) {
    coordinates.roi = roi > 0 ? kd_ids_get(state->scores->rois, roi) : nullptr;
    return coordinates;
}

/* Sets `*out` and the ROI's row at `coordinates` to the estimate over the participants. Each of them gets a row too,
 * except for a score in a single ROI. */
static kd_status set_group_estimate(kd_estimate *out, const estimator *state, kd_coordinates coordinates,
                                    quantity target, kd_error *error) {
    size_t count = 0;
    *out = (kd_estimate){NAN, NAN, NAN, NAN};
    coordinates = select_roi(coordinates, state, target.roi);
    kd_result_add_row(state->result, coordinates);
    for (size_t i = 0; i < state->scores->participant_count; i++) {
        kd_estimate estimate;
        KD_CHECK(estimate_participant(&estimate, state, count, &state->scores->participants[i], target, error));
        if (isnan(estimate.value))
            continue;
        *out = estimate;
        count++;
        kd_coordinates participant_coordinates = coordinates;
        participant_coordinates.participant = state->scores->participants[i].name;
        if (target.roi == 0 || target.baseline_index != KD_NO_BASELINE)
            set_quantity(state->result, participant_coordinates, target, estimate);
    }
    if (count > 1)
        KD_CHECK(estimate_group(out, state, count, error));
    set_quantity(state->result, coordinates, target, *out);
    return KD_OK;
}

static kd_status set_contrast(kd_coordinates coordinates, size_t baseline_index, size_t index, void *state_pointer,
                              kd_error *error) {
    const estimator *state = state_pointer;
    size_t roi_count = kd_ids_count(state->scores->rois);
    double *p_values = KD_NEW(&state->result->arena, double, roi_count);
    KD_CHECK(KD_ALLOCATED(p_values, error));
    for (size_t roi = 0; roi < roi_count; roi++) {
        kd_estimate difference;
        KD_CHECK(set_group_estimate(&difference, state, coordinates, (quantity){roi, index, baseline_index}, error));
        p_values[roi] = difference.p;
    }
    KD_CHECK(kd_adjust_p_values(p_values + 1, roi_count - 1, KD_BENJAMINI_HOCHBERG, error));
    for (size_t roi = 1; roi < roi_count; roi++)
        kd_result_set_number(state->result, select_roi(coordinates, state, roi), "q", p_values[roi]);
    return KD_OK;
}

static kd_status set_scores(const estimator *state, size_t index, kd_error *error) {
    kd_coordinates coordinates = kd_make_score_coordinates(state->result, index);
    size_t empty_count = 0;
    for (size_t roi = 0; roi < kd_ids_count(state->scores->rois); roi++) {
        kd_estimate score;
        KD_CHECK(set_group_estimate(&score, state, coordinates, (quantity){roi, index, KD_NO_BASELINE}, error));
        empty_count += roi > 0 && isnan(score.value);
    }
    if (index == 0)
        kd_result_count_exclusion(state->result, "empty_rois", empty_count,
                                  "ROIs with no voxel left, or with no signal according to their noise ceilings");
    return KD_OK;
}

static void describe_method(const estimator *state, size_t min_fold_count) {
    bool is_group = state->scores->participant_count > 1;
    if (is_group || !state->follows_paper)
        kd_describe_sampling(state->result, is_group, !state->follows_paper);
    else
        kd_result_describe_intervals(state->result,
                                     "95%, over the folds as if they were independent; there is only one participant");
    if (state->result->representations.count < 2)
        return;
    if (!state->follows_paper) {
        kd_result_add_note(state->result, "Tests: t-tests with the variance of the intervals, which counts each image "
                                          "as test and as training data; q is Benjamini-Hochberg's over the ROIs.");
        return;
    }
    double min_p = fmax(exp2(1 - (double)min_fold_count), min_fold_count > 20 ? 5e-5 : 0);
    kd_result_add_note(state->result,
                       "Tests: each participant's over the folds, where %zu folds cannot give p below %.2g%s; q is "
                       "Benjamini-Hochberg's over the ROIs.",
                       min_fold_count, min_p, is_group ? ", joined by Fisher's method" : "");
}

kd_status kd_add_brain_statistics(kd_result *result, const kd_brain_scores *scores, const kd_eval *eval, uint64_t seed,
                                  kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t max_fold_count = 0, min_fold_count = SIZE_MAX;
    for (size_t i = 0; i < scores->participant_count; i++) {
        max_fold_count = kd_max(max_fold_count, scores->participants[i].fold_count);
        min_fold_count = kd_min(min_fold_count, scores->participants[i].fold_count);
    }
    estimator state = {.result = result,
                       .scores = scores,
                       .follows_paper = eval->protocol == KD_PROTOCOL_PAPER,
                       .seed = seed,
                       .fold_values = KD_NEW(&arena, double, max_fold_count),
                       .participant_values = KD_NEW(&arena, double, scores->participant_count),
                       .participant_p_values = KD_NEW(&arena, double, scores->participant_count),
                       .linearised = KD_NEW(&arena, kd_linearised, scores->participant_count)};
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    for (size_t i = 0; i < eval->count; i++)
        KD_CHECK(set_scores(&state, i, error));
    describe_method(&state, min_fold_count);
    return kd_compare_representations(result, (kd_comparison_plan){"score", false, eval->pairs, set_contrast, &state},
                                      error);
}
