#include "eval/rsa_ranks.h"

#include "data/duplicate_images.h"
#include "stats/linear.h"
#include "stats/ranks.h"
#include "stats/tests.h"

#include <math.h>

/* Participants are scored on the pairs that all of them have, if those are this much of the pairs that any has. */
static constexpr double MIN_COMMON_FRACTION = 0.9;

/* The pair of an image and its duplicate is close in every RDM, which raises all correlations. Up to this fraction of
 * duplicates the effect is small, and the pairs are kept so that the score equals that of other tools. */
static constexpr double MAX_KEPT_DUPLICATE_FRACTION = 0.05;

/* Moves the `values` that `is_selected` marks to the start of `out`, and returns their number. */
static size_t compact_selected(double *out, const double *values, const bool *is_selected, size_t value_count) {
    size_t selected_count = 0;
    for (size_t i = 0; i < value_count; i++)
        if (is_selected[i])
            out[selected_count++] = values[i];
    return selected_count;
}

static bool convert_to_unit_ranks(double *values, size_t value_count) {
    if (value_count > 0 && !kd_compute_centred_ranks(values, value_count))
        return false;
    double squares = kd_compute_dot(values, values, value_count), scale = squares > 0 ? 1 / sqrt(squares) : 0;
    for (size_t i = 0; i < value_count; i++)
        values[i] *= scale;
    return true;
}

static void drop_unusable_pairs(double *rdm, const kd_ranked_rdms *ranked) {
    if (ranked->usable_count < ranked->rdms->pair_count)
        compact_selected(rdm, rdm, ranked->is_usable, ranked->rdms->pair_count);
}

bool kd_rank_usable_pairs(double *rdm, const kd_ranked_rdms *ranked) {
    drop_unusable_pairs(rdm, ranked);
    return convert_to_unit_ranks(rdm, ranked->usable_count);
}

bool kd_rank_selected(double *out, const double *values, const bool *is_selected, size_t value_count) {
    size_t selected_count = compact_selected(out, values, is_selected, value_count);
    if (!convert_to_unit_ranks(out, selected_count))
        return false;
    for (size_t i = value_count; i-- > 0;)
        out[i] = is_selected[i] ? out[--selected_count] : 0;
    return true;
}

/* Marks the pairs that every participant has as usable or, if those are too few, the pairs that any has. Returns true
 * in the second case. */
static bool mark_finite_pairs(const kd_ranked_rdms *ranked, bool allows_gaps) {
    const kd_rdms *rdms = ranked->rdms;
    size_t common_count = 0, union_count = 0;
    for (size_t pair = 0; pair < rdms->pair_count; pair++) {
        size_t finite_count = 0;
        for (size_t participant = 0; participant < rdms->participant_count; participant++)
            finite_count += isfinite(kd_get_participant_ranks(ranked, participant)[pair]) != 0;
        common_count += ranked->is_usable[pair] = finite_count == rdms->participant_count;
        union_count += finite_count > 0;
    }
    bool has_gaps = allows_gaps && (double)common_count < MIN_COMMON_FRACTION * (double)union_count;
    for (size_t participant = 0; has_gaps && participant < rdms->participant_count; participant++)
        for (size_t pair = 0; pair < rdms->pair_count; pair++)
            ranked->is_usable[pair] |= isfinite(kd_get_participant_ranks(ranked, participant)[pair]) != 0;
    return has_gaps;
}

/* Returns the item of an `original`, and counts it if it is new. `items` records each original's item + 1. */
static uint32_t number_item(kd_ranked_rdms *ranked, uint32_t *items, uint32_t original) {
    if (items[original] == 0)
        items[original] = (uint32_t)++ranked->item_count;
    return items[original] - 1;
}

/* Removes the pairs of duplicates from the usable ones, counts the rest, and numbers the items that are in them. */
static kd_status select_distinct_pairs(kd_ranked_rdms *ranked, bool merges_duplicates, kd_result *result,
                                       kd_error *error) {
    kd_rdms *rdms = ranked->rdms;
    size_t id_count = kd_ids_count(rdms->stimuli.images), duplicate_count = 0;
    kd_duplicate_images duplicates = {.originals = kd_ids_argsort(&rdms->arena, nullptr, id_count)};
    uint32_t *items = KD_NEW(&rdms->arena, uint32_t, id_count);
    KD_CHECK(KD_ARENA_STATUS(&rdms->arena, error));
    if (merges_duplicates)
        KD_CHECK(kd_find_duplicate_images(&duplicates, &rdms->stimuli, error));
    kd_describe_duplicate_images(result, &duplicates, &rdms->stimuli);
    bool drops_duplicates = (double)duplicates.copy_count > MAX_KEPT_DUPLICATE_FRACTION * (double)rdms->image_count;
    bool *is_usable = ranked->is_usable;
    for (size_t i = 0; i < rdms->image_count; i++)
        for (size_t j = i + 1; j < rdms->image_count; j++, is_usable++) {
            uint32_t first = duplicates.originals[rdms->images[i]], second = duplicates.originals[rdms->images[j]];
            bool is_dropped = drops_duplicates && first == second;
            duplicate_count += is_dropped;
            *is_usable &= !is_dropped;
            if (!*is_usable)
                continue;
            ranked->usable_count++;
            ranked->image_items[i] = number_item(ranked, items, first);
            ranked->image_items[j] = number_item(ranked, items, second);
        }
    kd_result_count_exclusion(result, "duplicate_pairs", duplicate_count, "pairs of an image and its duplicate");
    kd_result_count_exclusion(result, "nan_pairs", rdms->pair_count - ranked->usable_count - duplicate_count,
                              "pairs of images for which a participant has no finite value");
    if (ranked->usable_count < 3)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: too few pairs of images have a finite value for every participant",
                       rdms->stimuli.path);
    return KD_OK;
}

static bool rank_participant(const kd_ranked_rdms *ranked, size_t participant) {
    double *rdm = kd_get_participant_ranks(ranked, participant);
    if (!ranked->is_observed)
        return kd_rank_usable_pairs(rdm, ranked);
    bool *is_observed = ranked->is_observed + participant * ranked->usable_count;
    drop_unusable_pairs(rdm, ranked);
    for (size_t pair = 0; pair < ranked->usable_count; pair++)
        is_observed[pair] = isfinite(rdm[pair]);
    return kd_rank_selected(rdm, rdm, is_observed, ranked->usable_count);
}

kd_status kd_rank_rdms(kd_ranked_rdms *out, kd_rdms *rdms, kd_result *result, kd_error *error) {
    bool is_default = rdms->stimuli.eval->protocol != KD_PROTOCOL_PAPER;
    *out = (kd_ranked_rdms){.rdms = rdms,
                            .is_usable = KD_NEW(&rdms->arena, bool, rdms->pair_count),
                            .image_items = KD_NEW(&rdms->arena, uint32_t, rdms->image_count)};
    KD_CHECK(KD_ARENA_STATUS(&rdms->arena, error));
    bool has_gaps = mark_finite_pairs(out, is_default);
    KD_CHECK(select_distinct_pairs(out, is_default, result, error));
    if (has_gaps) {
        out->is_observed = KD_NEW(&rdms->arena, bool, rdms->participant_count * out->usable_count);
        KD_CHECK(KD_ALLOCATED(out->is_observed, error));
        kd_result_add_note(result, "Missing pairs: each participant is scored on the pairs that are finite for them.");
    }
    int failure_count = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : failure_count)
    for (size_t participant = 0; participant < rdms->participant_count; participant++)
        failure_count += !rank_participant(out, participant);
    KD_CHECK(KD_ALLOCATED(failure_count == 0, error));
    for (size_t participant = 0; participant < rdms->participant_count; participant++) {
        const double *ranks = kd_get_participant_ranks(out, participant);
        if (kd_compute_dot(ranks, ranks, out->usable_count) == 0)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: RDM %zu (counting from 0) is constant%s", rdms->stimuli.path,
                           participant, has_gaps ? ", or has no finite value" : "");
    }
    return KD_OK;
}

/* The participants' ranks, summed as integers so that their ties stay exact. */
typedef struct rank_sums {
    const kd_ranked_rdms *ranked;
    double *sums;     /* [usable pairs] */
    uint32_t *counts; /* [usable pairs]: of the participants who have each; NULL if all do */
    double *scales;   /* [participants]: the factors from unit ranks to the summed ones */
} rank_sums;

/* Returns the factor that turns unit ranks back into twice the centred ranks, which are integers. */
static double find_integer_scale(const double *unit_ranks, size_t rank_count) {
    double max_rank = 0, tie_count = 0;
    for (size_t i = 0; i < rank_count; i++) {
        tie_count = unit_ranks[i] > max_rank ? 1 : tie_count + (unit_ranks[i] == max_rank);
        max_rank = unit_ranks[i] > max_rank ? unit_ranks[i] : max_rank;
    }
    return ((double)rank_count - tie_count) / max_rank;
}

static double get_summed_rank(const rank_sums *total, size_t participant, size_t pair) {
    return rint(kd_get_participant_ranks(total->ranked, participant)[pair] * total->scales[participant]);
}

static void add_participant(const rank_sums *total, size_t participant) {
    const kd_ranked_rdms *ranked = total->ranked;
    size_t pair_count = ranked->usable_count, observed_count = 0;
    for (size_t pair = 0; total->counts && pair < pair_count; pair++) {
        total->counts[pair] += ranked->is_observed[participant * pair_count + pair];
        observed_count += ranked->is_observed[participant * pair_count + pair];
    }
    /* With gaps, every participant's ranks get the same SD, which is large enough that rounding merges none. */
    total->scales[participant] = total->counts
                                     ? (double)pair_count * sqrt((double)observed_count)
                                     : find_integer_scale(kd_get_participant_ranks(ranked, participant), pair_count);
    for (size_t pair = 0; pair < pair_count; pair++)
        total->sums[pair] += get_summed_rank(total, participant, pair);
}

/* Sets `*out` to a participant's correlation with the mean ranks, on the participant's pairs that have a mean. The mean
 * is of the others with `excludes_self`. Returns false when out of memory. */
static bool correlate_with_gaps(double *out, const rank_sums *total, size_t participant, bool excludes_self) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t pair_count = total->ranked->usable_count, selected_count = 0;
    double *mean = KD_NEW(&arena, double, pair_count), *own = KD_NEW(&arena, double, pair_count);
    bool *is_selected = KD_NEW(&arena, bool, pair_count);
    if (arena.has_failed)
        return false;
    for (size_t pair = 0; pair < pair_count; pair++) {
        uint32_t count = total->counts[pair] - excludes_self;
        is_selected[pair] = total->ranked->is_observed[participant * pair_count + pair] && count > 0;
        selected_count += is_selected[pair];
        if (is_selected[pair])
            mean[pair] = (total->sums[pair] - (excludes_self ? get_summed_rank(total, participant, pair) : 0)) / count;
    }
    if (!kd_rank_selected(mean, mean, is_selected, pair_count) ||
        !kd_rank_selected(own, kd_get_participant_ranks(total->ranked, participant), is_selected, pair_count))
        return false;
    *out = selected_count >= 3 ? kd_compute_dot(mean, own, pair_count) : NAN;
    return true;
}

/* Sets lower[excluded] or, if `excluded` is the number of participants, all of `upper`. Returns false when out of
 * memory. */
static bool correlate_with_mean(double *lower, double *upper, const rank_sums *total, size_t excluded) {
    const kd_ranked_rdms *ranked = total->ranked;
    size_t participant_count = ranked->rdms->participant_count, pair_count = ranked->usable_count;
    bool has_all = excluded == participant_count;
    if (total->counts)
        return has_all || (correlate_with_gaps(&lower[excluded], total, excluded, true) &&
                           correlate_with_gaps(&upper[excluded], total, excluded, false));
    double *mean = kd_alloc(pair_count, sizeof *mean);
    for (size_t pair = 0; mean && pair < pair_count; pair++)
        mean[pair] = total->sums[pair] - (has_all ? 0 : get_summed_rank(total, excluded, pair));
    bool is_valid = mean && convert_to_unit_ranks(mean, pair_count);
    for (size_t participant = 0; is_valid && participant < participant_count; participant++)
        if (has_all || participant == excluded)
            (has_all ? upper : lower)[participant] =
                kd_compute_dot(mean, kd_get_participant_ranks(ranked, participant), pair_count);
    free(mean);
    return is_valid;
}

kd_status kd_add_rsa_ceiling(kd_result *result, const kd_ranked_rdms *ranked, kd_error *error) {
    size_t participant_count = ranked->rdms->participant_count;
    kd_coordinates coordinates = kd_make_coordinates(KD_SECTION_CEILING);
    kd_result_add_row(result, coordinates);
    if (participant_count < 2) {
        kd_result_add_note(result, "Noise ceiling: none, as there is only one participant.");
        return KD_OK;
    }
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    rank_sums total = {ranked, KD_NEW(&arena, double, ranked->usable_count),
                       ranked->is_observed ? KD_NEW(&arena, uint32_t, ranked->usable_count) : nullptr,
                       KD_NEW(&arena, double, participant_count)};
    double *lower = KD_NEW(&arena, double, participant_count), *upper = KD_NEW(&arena, double, participant_count);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    for (size_t participant = 0; participant < participant_count; participant++)
        add_participant(&total, participant);
    int failure_count = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : failure_count)
    for (size_t excluded = 0; excluded <= participant_count; excluded++)
        failure_count += !correlate_with_mean(lower, upper, &total, excluded);
    KD_CHECK(KD_ALLOCATED(failure_count == 0, error));
    if (isnan(kd_compute_mean(lower, participant_count))) {
        kd_result_add_note(result, "Noise ceiling: none, as a participant shares fewer than 3 pairs with the others.");
        return KD_OK;
    }
    kd_result_add_note(result,
                       "Noise ceiling: from the agreement among %zu participants: each against the others' mean ranks "
                       "(lower bound), and against those of all (upper bound).",
                       participant_count);
    kd_result_set_estimate(result, coordinates, "lower", kd_estimate_mean(lower, participant_count));
    kd_result_set_estimate(result, coordinates, "upper", kd_estimate_mean(upper, participant_count));
    return KD_OK;
}
