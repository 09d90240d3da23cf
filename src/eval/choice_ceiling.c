#include "eval/choice_ceiling.h"

#include <assert.h>
#include <math.h>

/* The number of other participants' choices that a triplet should have. Few choices predict a participant poorly, which
 * lowers the ceiling. */
static constexpr size_t PREFERRED_OTHER_COUNT = 10;
static constexpr size_t MIN_OTHER_COUNT = 3;
static constexpr size_t MIN_TRIPLET_COUNT = 10;
static constexpr size_t MAX_OPTION_COUNT = 3;

/* Two sets of triplets differ if the p-value of their difference is below this, and the difference is large enough. */
static constexpr double MAX_DIFFERENCE_P = 0.003;

typedef struct choice_counts {
    uint32_t by_option[MAX_OPTION_COUNT];
} choice_counts;

typedef struct ceiling_data {
    const kd_clusters *clusters;
    const uint8_t *choices;
    size_t option_count;
    choice_counts *by_trial; /* the choices that predict each trial */
    choice_counts *by_triplet;
    size_t max_choice_count; /* triplets with more choices than this are catch trials */
    size_t catch_count;      /* the number of those */
} ceiling_data;

static uint32_t sum_counts(choice_counts counts) {
    return counts.by_option[0] + counts.by_option[1] + counts.by_option[2];
}

/* Sets each trial's counts to its own participant's choices for its triplet. With `first_trial_only`, the participant's
 * later trials of that triplet get zeros. */
static void count_within_participants(const ceiling_data *data, bool first_trial_only) {
    const kd_clusters *clusters = data->clusters;
    for (size_t participant = 0; participant < clusters->block_count; participant++) {
        size_t start = clusters->starts[participant], end = clusters->starts[participant + 1];
        for (size_t trial = start; trial < end; trial++)
            data->by_triplet[clusters->item[trial]].by_option[data->choices[trial]]++;
        for (size_t trial = start; trial < end; trial++) {
            data->by_trial[trial] = data->by_triplet[clusters->item[trial]];
            if (first_trial_only)
                data->by_triplet[clusters->item[trial]] = (choice_counts){};
        }
        for (size_t trial = start; trial < end; trial++)
            data->by_triplet[clusters->item[trial]] = (choice_counts){};
    }
}

static bool is_catch_triplet(const ceiling_data *data, size_t triplet) {
    return sum_counts(data->by_triplet[triplet]) > data->max_choice_count;
}

/* Catch trials are shown far more often than the median repeated triplet, and participants agree more about them. */
static kd_status find_catch_triplets(ceiling_data *data, kd_arena *arena, kd_error *error) {
    constexpr double MIN_AGREEMENT_DIFFERENCE = 0.05;
    const choice_counts *begin = data->by_triplet, *end = begin + data->clusters->item_count;
    size_t max_count = 0, repeated_count = 0, median = 2;
    for (const choice_counts *counts = begin; counts < end; counts++) {
        max_count = kd_max(max_count, sum_counts(*counts));
        repeated_count += sum_counts(*counts) > 1;
    }
    size_t *histogram = KD_NEW(arena, size_t, max_count + 2);
    KD_CHECK(KD_ALLOCATED(histogram, error));
    for (const choice_counts *counts = begin; counts < end; counts++)
        histogram[sum_counts(*counts)]++;
    for (size_t cumulative = histogram[median]; 2 * cumulative < repeated_count;)
        cumulative += histogram[++median];
    kd_moments agreement[2] = {}; /* the share of equal pairs of choices, in the other and in the frequent triplets */
    for (const choice_counts *counts = begin; counts < end; counts++) {
        double total = sum_counts(*counts), squares = 0;
        for (size_t option = 0; option < MAX_OPTION_COUNT; option++)
            squares += pow(counts->by_option[option], 2);
        if (total > 1)
            kd_moments_add(&agreement[total >= 2 * (double)median], (squares - total) / (total * (total - 1)));
    }
    kd_estimate difference = kd_estimate_mean_difference(agreement[1], agreement[0]);
    if (difference.value > MIN_AGREEMENT_DIFFERENCE && difference.p < MAX_DIFFERENCE_P) {
        data->max_choice_count = 2 * median - 1;
        data->catch_count = agreement[1].count;
    }
    return KD_OK;
}

/* Replaces each trial's counts by those of all other participants, or of all other trials if there is only one
 * participant. Returns the number of such choices that a trial needs in order to be used. */
static size_t count_other_participants(const ceiling_data *data) {
    const kd_clusters *clusters = data->clusters;
    for (size_t trial = 0; trial < kd_count_observations(clusters); trial++)
        for (uint32_t option = 0; option < MAX_OPTION_COUNT; option++) {
            uint32_t *count = &data->by_trial[trial].by_option[option];
            uint32_t excluded_count = clusters->block_count > 1 ? *count : option == data->choices[trial];
            *count = data->by_triplet[clusters->item[trial]].by_option[option] - excluded_count;
        }
    size_t histogram[PREFERRED_OTHER_COUNT + 1] = {}, required_count = PREFERRED_OTHER_COUNT;
    for (size_t item = 0; item < clusters->item_count; item++)
        histogram[kd_min(sum_counts(data->by_triplet[item]) - 1, PREFERRED_OTHER_COUNT)] +=
            !is_catch_triplet(data, item);
    for (; required_count > MIN_OTHER_COUNT && histogram[required_count] < MIN_TRIPLET_COUNT; required_count--)
        histogram[required_count - 1] += histogram[required_count];
    return required_count;
}

/* Under the trial's counts, with `prior` added to each option's. */
static double compute_smoothed_nll(const ceiling_data *data, size_t trial, double prior) {
    choice_counts counts = data->by_trial[trial];
    return log((sum_counts(counts) + (double)data->option_count * prior) /
               (counts.by_option[data->choices[trial]] + prior));
}

static double select_prior(const ceiling_data *data, const size_t *trials, size_t trial_count) {
    constexpr size_t SAMPLE_SIZE = 50000;
    double best_prior = 1, min_nll = INFINITY;
    for (int exponent = -4; exponent <= 10; exponent++) {
        double prior = exp2(exponent), nll = 0;
        for (size_t i = 0; i < trial_count; i += 1 + trial_count / SAMPLE_SIZE)
            nll += compute_smoothed_nll(data, trials[i], prior);
        best_prior = nll < min_nll ? prior : best_prior;
        min_nll = fmin(min_nll, nll);
    }
    return best_prior;
}

/* With a prior of 0, the scores are those in sample: the counts' entropy, and the share of the most frequent choice. */
static void score_trial(double *nll, double *correct, const ceiling_data *data, size_t trial, double prior) {
    const uint32_t *counts = data->by_trial[trial].by_option;
    uint32_t max_count = (uint32_t)kd_max(counts[0], kd_max(counts[1], counts[2]));
    if (prior > 0) {
        int tie_count = (counts[0] == max_count) + (counts[1] == max_count) + (counts[2] == max_count);
        *nll = compute_smoothed_nll(data, trial, prior);
        *correct = (double)(counts[data->choices[trial]] == max_count) / tie_count;
        return;
    }
    double total = sum_counts(data->by_trial[trial]);
    *nll = 0;
    for (size_t option = 0; option < MAX_OPTION_COUNT; option++)
        *nll -= counts[option] ? counts[option] / total * log(counts[option] / total) : 0;
    *correct = max_count / total;
}

/* Sets `trials` to those that have at least `required_count` choices to predict them, and returns their number. */
static size_t select_trials(size_t *trials, const ceiling_data *data, size_t required_count) {
    size_t trial_count = 0;
    for (size_t trial = 0; trial < kd_count_observations(data->clusters); trial++)
        if (sum_counts(data->by_trial[trial]) >= required_count && !is_catch_triplet(data, data->clusters->item[trial]))
            trials[trial_count++] = trial;
    return trial_count;
}

typedef struct ceiling_estimate {
    size_t *trials;
    size_t trial_count, triplet_count;
    bool *has_triplet;
    kd_estimate nll, accuracy;
} ceiling_estimate;

/* Sets `*is_typical` to whether the ceiling's triplets can stand for the others. They cannot if a representation's
 * accuracy differs between the two sets, or if they are a few on which nearly everyone agrees. */
static kd_status check_typicality(bool *is_typical, const ceiling_estimate *ceiling, const ceiling_data *data,
                                  const float *model_correct, kd_error *error) {
    constexpr double MAX_BIAS = 0.025;
    constexpr size_t MAX_CATCH_COUNT = 50;
    constexpr double MIN_CATCH_ACCURACY = 0.9;
    constexpr double MIN_CATCH_LEAD = 0.25; /* over the representation's accuracy on the other triplets */
    const kd_clusters *clusters = data->clusters;
    float *totals = kd_alloc(clusters->item_count, sizeof *totals);
    KD_CHECK(KD_ALLOCATED(totals, error));
    for (size_t trial = 0; trial < kd_count_observations(clusters); trial++)
        totals[clusters->item[trial]] += model_correct[trial];
    kd_moments accuracy[2] = {}; /* in the other triplets, and in the ceiling's */
    double other_share = 0;
    for (size_t triplet = 0; triplet < clusters->item_count; triplet++) {
        if (is_catch_triplet(data, triplet))
            continue;
        double choice_count = sum_counts(data->by_triplet[triplet]);
        kd_moments_add(&accuracy[ceiling->has_triplet[triplet]], totals[triplet] / choice_count);
        other_share += ceiling->has_triplet[triplet] ? 0 : choice_count / (double)kd_count_observations(clusters);
    }
    free(totals);
    kd_estimate difference = kd_estimate_mean_difference(accuracy[1], accuracy[0]);
    bool is_different = fabs(difference.value) * other_share > MAX_BIAS && difference.p < MAX_DIFFERENCE_P;
    bool is_unanimous = ceiling->triplet_count < MAX_CATCH_COUNT && other_share > 0.5 &&
                        ceiling->accuracy.value > fmax(MIN_CATCH_ACCURACY, accuracy[0].mean + MIN_CATCH_LEAD);
    *is_typical = !is_different && !is_unanimous;
    return KD_OK;
}

static kd_status estimate_ceiling(ceiling_estimate *ceiling, kd_arena *arena, const ceiling_data *data,
                                  const kd_clusters *clusters, bool is_in_sample, kd_error *error) {
    size_t trial_count = ceiling->trial_count;
    double *nll = KD_NEW(arena, double, trial_count), *correct = KD_NEW(arena, double, trial_count);
    kd_clusters selected;
    KD_CHECK(kd_clusters_select(&selected, arena, clusters, ceiling->trials, trial_count, error));
    double prior = is_in_sample ? 0 : select_prior(data, ceiling->trials, trial_count);
    for (size_t i = 0; i < trial_count; i++)
        score_trial(&nll[i], &correct[i], data, ceiling->trials[i], prior);
    KD_CHECK(kd_estimate_clustered_mean(&ceiling->nll, nll, nullptr, nullptr, &selected, error));
    return kd_estimate_clustered_mean(&ceiling->accuracy, correct, nullptr, nullptr, &selected, error);
}

static kd_status list_trials(ceiling_estimate *ceiling, kd_arena *arena, const ceiling_data *data,
                             size_t required_count, kd_error *error) {
    *ceiling = (ceiling_estimate){.trials = KD_NEW(arena, size_t, kd_count_observations(data->clusters)),
                                  .has_triplet = KD_NEW(arena, bool, data->clusters->item_count)};
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    ceiling->trial_count = select_trials(ceiling->trials, data, required_count);
    for (size_t i = 0; i < ceiling->trial_count; i++) {
        bool *has_triplet = &ceiling->has_triplet[data->clusters->item[ceiling->trials[i]]];
        ceiling->triplet_count += !*has_triplet;
        *has_triplet = true;
    }
    return KD_OK;
}

static void set_ceiling(kd_result *result, const ceiling_estimate *ceiling, size_t option_count) {
    kd_coordinates coordinates = kd_make_coordinates(KD_SECTION_CEILING);
    kd_result_set_estimate(result, coordinates, "r2", kd_convert_nll_to_r2(ceiling->nll, option_count));
    kd_result_set_estimate(result, coordinates, "accuracy", ceiling->accuracy);
    kd_result_set_count(result, coordinates, "triplets", ceiling->triplet_count);
}

static kd_status add_within_participant_ceiling(kd_result *result, kd_arena *arena, const ceiling_data *data,
                                                kd_error *error) {
    ceiling_estimate ceiling;
    count_within_participants(data, true);
    KD_CHECK(list_trials(&ceiling, arena, data, 2, error));
    if (ceiling.triplet_count == 0) {
        kd_result_add_note(result, "Noise ceiling: none, as nobody answered a triplet twice.");
        return KD_OK;
    }
    KD_CHECK(estimate_ceiling(&ceiling, arena, data, data->clusters, true, error));
    set_ceiling(result, &ceiling, data->option_count);
    kd_result_add_note(result, "Noise ceiling: in sample, from the triplets that one person answered 2 or more times.");
    return KD_OK;
}

static kd_status add_between_participant_ceiling(kd_result *result, kd_arena *arena, ceiling_data *data,
                                                 const kd_repeated_choices *repeats, kd_error *error) {
    size_t trial_count = kd_count_observations(data->clusters);
    count_within_participants(data, false);
    for (size_t trial = 0; trial < trial_count; trial++)
        data->by_triplet[data->clusters->item[trial]].by_option[data->choices[trial]]++;
    KD_CHECK(find_catch_triplets(data, arena, error));
    if (data->catch_count > 0)
        kd_result_add_note(result,
                           "Noise ceiling: it leaves out %s with %zu or more answers, which are easier than the other "
                           "repeated triplets, as catch trials would be.",
                           kd_format_count(data->catch_count, "triplet").text, data->max_choice_count + 1);
    size_t required_count = count_other_participants(data);
    ceiling_estimate ceiling;
    KD_CHECK(list_trials(&ceiling, arena, data, required_count, error));
    if (ceiling.triplet_count < MIN_TRIPLET_COUNT) {
        kd_result_add_note(result, "Noise ceiling: none, as fewer than %zu triplets were answered by over %zu people.",
                           MIN_TRIPLET_COUNT, MIN_OTHER_COUNT);
        return KD_OK;
    }
    bool is_typical;
    KD_CHECK(estimate_ceiling(&ceiling, arena, data, &repeats->design->clusters, false, error));
    KD_CHECK(check_typicality(&is_typical, &ceiling, data, repeats->model_correct, error));
    if (!is_typical) {
        kd_result_add_note(result,
                           "Noise ceiling: none, as the %s repeated triplets differ in difficulty from the others, as "
                           "catch trials would, and so are not representative.",
                           kd_with_commas(ceiling.triplet_count).text);
        return KD_OK;
    }
    set_ceiling(result, &ceiling, data->option_count);
    kd_result_add_note(result,
                       "Noise ceiling: a lower bound, from predicting each answer by %zu or more %s to its triplet. It "
                       "rests on %s triplets and %s answers, which are %.3g%% of the trials.",
                       required_count,
                       data->clusters->block_count > 1 ? "other participants' answers" : "other answers",
                       kd_with_commas(ceiling.triplet_count).text, kd_with_commas(ceiling.trial_count).text,
                       100 * (double)ceiling.trial_count / (double)trial_count);
    return KD_OK;
}

kd_status kd_add_choice_ceiling(kd_result *result, const kd_repeated_choices *repeats, kd_protocol protocol,
                                kd_error *error) {
    assert(repeats->design->option_count <= MAX_OPTION_COUNT);
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    ceiling_data data = {.clusters = repeats->triplets,
                         .choices = repeats->choices,
                         .option_count = repeats->design->option_count,
                         .by_trial = KD_NEW(&arena, choice_counts, kd_count_observations(repeats->triplets)),
                         .by_triplet = KD_NEW(&arena, choice_counts, repeats->triplets->item_count),
                         .max_choice_count = SIZE_MAX};
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    kd_result_add_row(result, kd_make_coordinates(KD_SECTION_CEILING));
    return protocol == KD_PROTOCOL_PAPER ? add_within_participant_ceiling(result, &arena, &data, error)
                                         : add_between_participant_ceiling(result, &arena, &data, repeats, error);
}
