#include "eval/triplet_design.h"

#include "core/context.h"
#include "core/random.h"
#include "eval/choice_ceiling.h"
#include "stats/biased_choice.h"
#include "stats/softmax.h"
#include "stats/temperatures.h"

kd_status kd_check_folds_option(kd_option_list options, kd_error *error) {
    return kd_check_range("--folds", (double)kd_get_count_option(options, "folds", 1), 1, KD_MAX_FOLDS, error);
}

/* Moves a participant's trials that have features to the front, in random order, and returns their number. */
static size_t shuffle_trials(kd_triplets *triplets, size_t participant, uint64_t seed) {
    kd_random random = {.key = kd_derive_key(kd_derive_key(seed, KD_FOR_FOLDS), participant)};
    kd_triplet *trials = triplets->trials + triplets->starts[participant];
    const bool *is_missing = triplets->stimuli.is_missing;
    size_t kept_count = 0;
    for (size_t i = 0; i < triplets->starts[participant + 1] - triplets->starts[participant]; i++) {
        kd_triplet trial = trials[i];
        if (is_missing[trial.images[0]] || is_missing[trial.images[1]] || is_missing[trial.images[2]])
            continue;
        size_t index = kd_random_below(&random, kept_count + 1);
        trials[kept_count++] = trials[index];
        trials[index] = trial;
    }
    return kept_count;
}

static void store_trial(const kd_triplet_design *out, size_t index, const kd_triplet *trial, uint32_t option_count) {
    uint32_t first_option = 3 - option_count, position = trial->choice - first_option;
    out->images[index][0] = trial->images[0];
    for (uint32_t i = 0; i < option_count; i++) {
        uint32_t option = position + i < option_count ? position + i : position + i - option_count;
        out->images[index][first_option + i] = trial->images[first_option + option];
    }
    out->chosen_positions[index] = (uint8_t)position;
}

static kd_status select_trials(kd_triplet_design *out, kd_result *result, uint32_t option_count, uint64_t seed,
                               kd_error *error) {
    kd_triplets *triplets = &out->triplets;
    size_t participant_count = kd_ids_count(triplets->participants);
    size_t kept_count = 0, unmatched_count = 0, short_participant_count = 0, short_trial_count = 0;
    size_t min_trial_count = out->protocol == KD_PROTOCOL_PAPER ? out->fold_count : 1;
    size_t *starts = KD_NEW(&out->arena, size_t, participant_count + 1);
    const char **ids = KD_NEW(&out->arena, const char *, participant_count);
    uint32_t *group_indices = triplets->groups ? KD_NEW(&out->arena, uint32_t, triplets->trial_count) : nullptr;
    out->images = kd_arena_alloc(&out->arena, triplets->trial_count, sizeof *out->images);
    out->chosen_positions = KD_NEW(&out->arena, uint8_t, triplets->trial_count);
    KD_CHECK(KD_ARENA_STATUS(&out->arena, error));
    for (size_t participant = 0; participant < participant_count; participant++) {
        size_t trial_count = shuffle_trials(triplets, participant, seed);
        ids[kept_count] = kd_ids_get(triplets->participants, participant);
        unmatched_count += triplets->starts[participant + 1] - triplets->starts[participant] - trial_count;
        if (trial_count < min_trial_count) {
            short_participant_count += *ids[kept_count] != '\0';
            short_trial_count += trial_count;
            continue;
        }
        const kd_triplet *trials = triplets->trials + triplets->starts[participant];
        for (size_t i = 0; i < trial_count; i++) {
            store_trial(out, starts[kept_count] + i, &trials[i], option_count);
            if (group_indices)
                group_indices[starts[kept_count] + i] = trials[i].group;
        }
        starts[kept_count + 1] = starts[kept_count] + trial_count;
        kept_count++;
    }
    kd_result_count_exclusion(result, "unanswered_trials", triplets->unanswered_count, "trials without a choice");
    kd_result_count_exclusion(result, "unmatched_trials", unmatched_count, "trials with an image that has no features");
    kd_result_count_exclusion(result, "short_participants", short_participant_count,
                              min_trial_count > 1 ? "participants with fewer trials than folds"
                                                  : "participants with no usable trial");
    kd_result_count_exclusion(result, "short_participants_trials", short_trial_count, "trials of those participants");
    out->design = (kd_design){.clusters = {.block_count = kept_count, .starts = starts},
                              .participant_ids = ids,
                              .option_count = option_count,
                              .groups = triplets->groups,
                              .group_indices = group_indices};
    if (kept_count == 0 && min_trial_count == 1)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: no trial has a choice and features for its images",
                       triplets->stimuli.path);
    if (kept_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: no participant has the %zu usable trials that --folds %zu needs",
                       triplets->stimuli.path, out->fold_count, out->fold_count);
    return KD_OK;
}

/* Returns the number of a trial's images from `first` on that have a lower index than image `first`. */
static uint8_t rank_image(const uint32_t images[3], size_t first) {
    return (uint8_t)((first == 0 && images[0] > images[1]) + (images[first] > images[2]));
}

static kd_status cluster_trials(kd_triplet_design *out, kd_error *error) {
    kd_clusters by_image = out->design.clusters;
    size_t trial_count = kd_count_observations(&by_image);
    KD_CHECK(kd_clusters_set_elements(&by_image, &out->arena, *out->images, 3,
                                      kd_ids_count(out->triplets.stimuli.images), error));
    out->distinct_triplets = (kd_clusters){.block_count = by_image.block_count,
                                           .starts = by_image.starts,
                                           .item_count = by_image.item_count,
                                           .item = by_image.item};
    if (out->protocol != KD_PROTOCOL_PAPER)
        out->design.clusters = by_image;
    out->design.clusters.is_unadjusted = out->distinct_triplets.is_unadjusted = out->protocol == KD_PROTOCOL_PAPER;
    if (out->design.option_count == 3)
        return KD_OK;
    uint32_t *keys = KD_NEW(&out->arena, uint32_t, trial_count);
    KD_CHECK(KD_ALLOCATED(keys, error));
    for (size_t trial = 0; trial < trial_count; trial++)
        keys[trial] = 3 * by_image.item[trial] + rank_image(out->images[trial], 0);
    return kd_clusters_set_elements(&out->distinct_triplets, &out->arena, keys, 1, 3 * by_image.item_count, error);
}

static kd_status check_positions_vary(const kd_triplet_design *trials, kd_error *error) {
    for (size_t trial = 1; trial < kd_count_observations(&trials->design.clusters); trial++)
        if (trials->chosen_positions[trial] != trials->chosen_positions[0])
            return KD_OK;
    return KD_FAIL(error, KD_ERROR_INPUT,
                   "%s: the odd one is always stored in the same position, so --position-biases would read off the "
                   "answer",
                   trials->triplets.stimuli.path);
}

static kd_status describe_trials(kd_triplet_design *out, kd_result *result, kd_error *error) {
    const kd_stimuli *stimuli = &out->triplets.stimuli;
    size_t trial_count = kd_count_observations(&out->design.clusters), image_count = 0;
    bool *is_used = KD_NEW(&out->arena, bool, kd_ids_count(stimuli->images));
    KD_CHECK(KD_ALLOCATED(is_used, error));
    for (size_t trial = 0; trial < trial_count; trial++)
        is_used[out->images[trial][0]] = is_used[out->images[trial][1]] = is_used[out->images[trial][2]] = true;
    for (size_t i = 0; i < kd_ids_count(stimuli->images); i++)
        image_count += is_used[i];
    kd_count_text participants = kd_format_count(out->design.clusters.block_count, "participant");
    kd_result_set_summary(result, "%s choices by %s among %s images, joined by %s.", kd_with_commas(trial_count).text,
                          out->triplets.is_anonymous ? "unnamed participants" : participants.text,
                          kd_with_commas(image_count).text, stimuli->joined_by);
    kd_coordinates diagnostics = kd_make_coordinates(KD_SECTION_DIAGNOSTICS);
    kd_result_set_count(result, diagnostics, "images", image_count);
    kd_result_set_count(result, diagnostics, "folds", out->fold_count);
    kd_result_set_text(result, diagnostics, "joined_by", stimuli->joined_by);
    if (out->design.option_count == 3)
        kd_result_set_flag(result, diagnostics, "position_biases", out->fits_position_biases);
    kd_describe_temperatures(result, out->protocol, out->fold_count, out->fits_position_biases);
    return KD_OK;
}

static kd_status load_design(kd_triplet_design *out, kd_result *result, const kd_triplet_layout *layout,
                             const kd_eval_arguments *arguments, const kd_context *context, kd_error *error) {
    const kd_eval *eval = &arguments->eval;
    const kd_input *trials = arguments->data.inputs;
    *out =
        (kd_triplet_design){.fold_count = kd_get_count_option(arguments->options, "folds", KD_TEMPERATURE_FOLD_COUNT),
                            .protocol = eval->protocol,
                            .fits_position_biases = kd_has_option(arguments->options, "position-biases")};
    KD_CHECK(kd_triplets_load(&out->triplets, trials, layout, kd_get_text_option(arguments->options, "by"), eval,
                              context, error));
    kd_count_dropped_trials(result, out->triplets.dropped_counts, trials->name, context);
    KD_CHECK(kd_stimuli_join(&out->triplets.stimuli, context, error));
    KD_CHECK(select_trials(out, result, layout->has_anchor ? 2 : 3, context->seed, error));
    if (out->fits_position_biases)
        KD_CHECK(check_positions_vary(out, error));
    KD_CHECK(describe_trials(out, result, error));
    if (out->triplets.is_anonymous)
        kd_emit_warning(context,
                        "%s has no column subject_id or participant, so all its trials count as one participant's; "
                        "--participant-column names another",
                        trials->name);
    return cluster_trials(out, error);
}

typedef struct triplet_evaluation {
    kd_triplet_design trials;
    kd_gap_function *compute_gaps;
    double *gaps;
    double max_accuracy;
    float *best_correct; /* per trial, under the most accurate representation so far */
} triplet_evaluation;

static void fit_separate_temperatures(const kd_predictions *out, const kd_choice_data *data) {
#pragma omp parallel for schedule(dynamic, 4)
    for (size_t participant = 0; participant < data->participant_count; participant++) {
        size_t start = data->starts[participant], trial_count = data->starts[participant + 1] - start;
        const double *gaps = data->gaps + data->alternative_count * start;
        out->temperature[participant] =
            data->chosen_positions
                ? kd_biased_choice_fit(out->nll + start, gaps, data->chosen_positions + start, trial_count,
                                       data->fold_count)
                : kd_softmax_fit(out->nll + start, gaps, trial_count, data->alternative_count, data->fold_count);
    }
}

static kd_status predict_choices(const kd_predictions *out, size_t representation_index, void *state, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    triplet_evaluation *evaluation = state;
    const kd_triplet_design *trials = &evaluation->trials;
    const kd_stimuli *stimuli = &trials->triplets.stimuli;
    const kd_clusters *clusters = &trials->design.clusters;
    size_t trial_count = kd_count_observations(clusters);
    kd_cosines cosines;
    KD_CHECK(kd_cosines_new(&cosines, &arena, stimuli->features[representation_index],
                            stimuli->rows[representation_index], kd_ids_count(stimuli->images),
                            trials->design.option_count * trial_count, error));
    evaluation->compute_gaps(evaluation->gaps, out->correct, trials, &cosines);
    double accuracy = kd_compute_mean(out->correct, trial_count);
    for (size_t trial = 0; accuracy > evaluation->max_accuracy && trial < trial_count; trial++)
        evaluation->best_correct[trial] = (float)out->correct[trial];
    evaluation->max_accuracy = fmax(evaluation->max_accuracy, accuracy);
    kd_choice_data data = {.participant_count = clusters->block_count,
                           .starts = clusters->starts,
                           .alternative_count = trials->design.option_count - 1,
                           .gaps = evaluation->gaps,
                           .fold_count = trials->fold_count,
                           .chosen_positions = trials->fits_position_biases ? trials->chosen_positions : nullptr};
    if (trials->protocol != KD_PROTOCOL_PAPER)
        return kd_fit_pooled_temperatures(out->nll, out->temperature, &data, error);
    fit_separate_temperatures(out, &data);
    return KD_OK;
}

static kd_status add_ceiling(kd_result *result, triplet_evaluation *evaluation, kd_error *error) {
    kd_triplet_design *trials = &evaluation->trials;
    size_t trial_count = kd_count_observations(&trials->design.clusters);
    uint8_t *choices = KD_NEW(&trials->arena, uint8_t, trial_count);
    KD_CHECK(KD_ALLOCATED(choices, error));
    for (size_t trial = 0; trial < trial_count; trial++)
        choices[trial] = rank_image(trials->images[trial], 3 - trials->design.option_count);
    kd_repeated_choices repeats = {&trials->design, &trials->distinct_triplets, choices, evaluation->best_correct};
    return kd_add_choice_ceiling(result, &repeats, trials->protocol, error);
}

kd_status kd_run_triplet_evaluation(kd_result *result, const kd_triplet_layout *layout, kd_gap_function *compute_gaps,
                                    const kd_eval_arguments *arguments, const kd_context *context, kd_error *error) {
    kd_status status;
    triplet_evaluation evaluation = {.compute_gaps = compute_gaps};
    kd_triplet_design *trials = &evaluation.trials;
    KD_TRY(load_design(trials, result, layout, arguments, context, error));
    size_t trial_count = kd_count_observations(&trials->design.clusters);
    evaluation.gaps = KD_NEW(&trials->arena, double, (trials->design.option_count - 1) * trial_count);
    evaluation.best_correct = KD_NEW(&trials->arena, float, trial_count);
    KD_TRY(KD_ARENA_STATUS(&trials->arena, error));
    KD_TRY(kd_score_choices(result, &trials->design, predict_choices, &evaluation, &arguments->eval, context, error));
    KD_TRY(add_ceiling(result, &evaluation, error));
done:
    kd_triplets_free(&trials->triplets);
    kd_arena_free(&trials->arena);
    return status;
}
