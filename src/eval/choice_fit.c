#include "eval/choice_fit.h"

#include "core/context.h"
#include "eval/comparisons.h"

#include <assert.h>
#include <math.h>

static const kd_figure_spec behaviour_figure = {
    .name = "behaviour",
    .title = "Agreement with people's choices",
    .caption =
        "McFadden's R² is 0 for guessing and 1 for predicting every choice. Under the paper's protocol, PXP is "
        "the probability that the marked representation explains more of the participants than the base. A noise "
        "ceiling is shown by its 95% interval, and the section on data says which trials it rests on."};

const kd_metric *const kd_choice_metrics[] = {
    &(const kd_metric){"r2", "r2_difference", nullptr, "McFadden R²", &behaviour_figure, 1, 3},
    &(const kd_metric){"accuracy", "accuracy_difference", nullptr, "accuracy, %", nullptr, 100, 1}, nullptr};

/* All the trials, or those of one group. */
typedef struct trial_subset {
    const char *group; /* NULL for all */
    kd_clusters clusters;
    size_t *trial_indices; /* NULL for all */
    double *nll;           /* [representations, clusters.block_count], summed over each participant's trials */
} trial_subset;

/* The tidy table's columns after the NLL. */
enum { TRIALS_COLUMN, R2_COLUMN, ACCURACY_COLUMN, TEMPERATURE_COLUMN, TABLE_COLUMN_COUNT };

/* A representation's contributions, kept for the comparison of all pairs. Those of many trials are stored compactly. */
typedef struct packed_scores {
    kd_trial_scores exact; /* has NULL arrays if the other two are set */
    float *nll;
    uint8_t *sixths; /* 6 times `correct` */
} packed_scores;

typedef struct choice_scorer {
    kd_result *result;
    const kd_design *design;
    const kd_eval *eval;
    const kd_context *context;
    kd_arena arena;
    kd_predictions baseline, current; /* of the first representation, and of each later one in turn */
    packed_scores *packed;            /* per representation, if all pairs are compared */
    trial_subset *subsets;            /* the first has all the trials */
    size_t subset_count;
    double *table_columns[TABLE_COLUMN_COUNT]; /* each [representations, participants] */
} choice_scorer;

typedef struct mean_scores {
    kd_estimate nll, accuracy;
} mean_scores;

/* Returns offset + scale * estimate. */
static kd_estimate rescale_estimate(kd_estimate estimate, double offset, double scale) {
    double low = offset + scale * estimate.low, high = offset + scale * estimate.high;
    return (kd_estimate){offset + scale * estimate.value, scale < 0 ? high : low, scale < 0 ? low : high, estimate.p};
}

kd_estimate kd_convert_nll_to_r2(kd_estimate nll, size_t option_count) {
    return rescale_estimate(nll, 1, -1 / log((double)option_count));
}

void kd_describe_temperatures(kd_result *result, kd_protocol protocol, size_t fold_count, bool has_position_biases) {
    kd_result_add_note(result,
                       fold_count > 1 ? "Temperatures%s: per participant%s, cross-validated in %zu folds."
                                      : "Temperatures%s: per participant%s, in sample.",
                       has_position_biases ? " and position biases" : "",
                       protocol == KD_PROTOCOL_PAPER ? "" : " with a prior estimated from all participants",
                       fold_count);
}

/* Returns the observations that the intervals of `subset` are estimated from. */
static const kd_clusters *get_sampled_clusters(const choice_scorer *scorer, const trial_subset *subset) {
    return scorer->design->learning_clusters ? scorer->design->learning_clusters : &subset->clusters;
}

/* Appends the subset of one group's trials, unless it has none. */
static kd_status add_group_subset(choice_scorer *scorer, uint32_t group_index, kd_error *error) {
    const kd_design *design = scorer->design;
    assert(!design->learning_clusters);
    size_t trial_count = 0;
    for (size_t trial = 0; trial < kd_count_observations(&design->clusters); trial++)
        trial_count += design->group_indices[trial] == group_index;
    if (trial_count == 0)
        return KD_OK;
    trial_subset *subset = &scorer->subsets[scorer->subset_count++];
    *subset = (trial_subset){.group = kd_ids_get(design->groups, group_index),
                             .trial_indices = KD_NEW(&scorer->arena, size_t, trial_count)};
    KD_CHECK(KD_ARENA_STATUS(&scorer->arena, error));
    for (size_t trial = 0, kept_count = 0; kept_count < trial_count; trial++)
        if (design->group_indices[trial] == group_index)
            subset->trial_indices[kept_count++] = trial;
    return kd_clusters_select(&subset->clusters, &scorer->arena, &design->clusters, subset->trial_indices, trial_count,
                              error);
}

static kd_status create_subsets(choice_scorer *scorer, kd_error *error) {
    const kd_ids *groups = scorer->design->groups;
    size_t group_count = groups ? kd_ids_count(groups) : 0;
    const uint32_t *order = kd_ids_argsort(&scorer->arena, groups, group_count);
    scorer->subsets = KD_NEW(&scorer->arena, trial_subset, group_count + 1);
    KD_CHECK(KD_ARENA_STATUS(&scorer->arena, error));
    scorer->subsets[scorer->subset_count++] = (trial_subset){.clusters = scorer->design->clusters};
    for (size_t i = 0; i < group_count; i++)
        KD_CHECK(add_group_subset(scorer, order[i], error));
    for (trial_subset *subset = scorer->subsets; subset < scorer->subsets + scorer->subset_count; subset++)
        subset->nll = KD_NEW(&scorer->result->arena, double, scorer->eval->count * subset->clusters.block_count);
    return KD_ARENA_STATUS(&scorer->result->arena, error);
}

/* Estimates the means of `predictions`, minus those of `baseline` unless its arrays are NULL. */
static kd_status estimate_means(mean_scores *out, const choice_scorer *scorer, const trial_subset *subset,
                                kd_trial_scores predictions, kd_trial_scores baseline, kd_error *error) {
    constexpr size_t MIN_PARALLEL_TRIAL_COUNT = 50000;
    kd_estimate *estimates[] = {&out->nll, &out->accuracy};
    const double *values[] = {predictions.nll, predictions.correct},
                 *baseline_values[] = {baseline.nll, baseline.correct};
    bool is_large = kd_count_observations(&subset->clusters) > MIN_PARALLEL_TRIAL_COUNT;
    int failure_count = 0;
#pragma omp parallel for schedule(static, 1) reduction(+ : failure_count) if (is_large)
    for (int i = 0; i < 2; i++)
        failure_count += kd_estimate_clustered_mean(estimates[i], values[i], baseline_values[i], subset->trial_indices,
                                                    get_sampled_clusters(scorer, subset), nullptr) != KD_OK;
    return KD_ALLOCATED(failure_count == 0, error);
}

/* An accuracy far below chance means that the choices or the features were misread. */
static void check_above_chance(const choice_scorer *scorer, const char *name, kd_estimate accuracy) {
    constexpr double MIN_DEFICIT = 0.04;
    double chance = 1 / (double)scorer->design->option_count, deficit = chance - accuracy.value;
    double binomial_error = sqrt(chance * (1 - chance) / (double)kd_count_observations(&scorer->design->clusters));
    if (deficit < fmax(MIN_DEFICIT, 4 * binomial_error) || accuracy.high >= chance)
        return;
    kd_emit_warning(
        scorer->context,
        "the accuracy of %.200s is %.1f%%, far below the %.1f%% of chance. Check the order of the columns, and "
        "what the choices' coding means",
        name, 100 * accuracy.value, 100 * chance);
    kd_result_add_note(scorer->result, "Below chance: the accuracy of %.200s suggests that the choices were misread.",
                       name);
}

static kd_status set_scores(kd_coordinates coordinates, const choice_scorer *scorer, const trial_subset *subset,
                            size_t index, kd_error *error) {
    const kd_clusters *clusters = &subset->clusters;
    kd_predictions predictions = index == 0 ? scorer->baseline : scorer->current;
    mean_scores means;
    KD_CHECK(estimate_means(&means, scorer, subset, predictions.contributions, (kd_trial_scores){}, error));
    for (size_t participant = 0; participant < clusters->block_count; participant++)
        for (size_t trial = clusters->starts[participant]; trial < clusters->starts[participant + 1]; trial++)
            subset->nll[index * clusters->block_count + participant] +=
                predictions.nll[subset->trial_indices ? subset->trial_indices[trial] : trial];
    means.accuracy.low = means.accuracy.low < 0 ? 0 : means.accuracy.low;
    means.accuracy.high = means.accuracy.high > 1 ? 1 : means.accuracy.high;
    size_t option_count = scorer->design->option_count;
    if (option_count > 0) {
        kd_result_set_estimate(scorer->result, coordinates, "r2", kd_convert_nll_to_r2(means.nll, option_count));
        kd_result_set_estimate(scorer->result, coordinates, "accuracy", means.accuracy);
        if (!subset->group)
            check_above_chance(scorer, coordinates.representation, means.accuracy);
    }
    kd_result_set_estimate(scorer->result, coordinates, "nll",
                           rescale_estimate(means.nll, 0, (double)kd_count_observations(clusters)));
    return KD_OK;
}

static kd_status compute_pair_pxp(double *out, const choice_scorer *scorer, const trial_subset *subset,
                                  size_t baseline_index, size_t index, kd_error *error) {
    size_t participant_count = subset->clusters.block_count;
    double pxp[2] = {NAN, NAN}, *nll = kd_alloc(2 * participant_count, sizeof *nll);
    KD_CHECK(KD_ALLOCATED(nll, error));
    memcpy(nll, subset->nll + baseline_index * participant_count, participant_count * sizeof *nll);
    memcpy(nll + participant_count, subset->nll + index * participant_count, participant_count * sizeof *nll);
    kd_status status =
        participant_count > 1 ? kd_group_pxp(pxp, nll, 2, participant_count, scorer->eval->prior, error) : KD_OK;
    free(nll);
    *out = pxp[1];
    return status;
}

/* The buffers `current` and `baseline` must have the contributions of `index` and `baseline_index`. */
static kd_status set_differences(kd_coordinates coordinates, const choice_scorer *scorer, const trial_subset *subset,
                                 size_t baseline_index, size_t index, kd_error *error) {
    kd_result *result = scorer->result;
    size_t option_count = scorer->design->option_count;
    mean_scores means;
    double pxp;
    KD_CHECK(
        estimate_means(&means, scorer, subset, scorer->current.contributions, scorer->baseline.contributions, error));
    KD_CHECK(compute_pair_pxp(&pxp, scorer, subset, baseline_index, index, error));
    if (option_count > 0) {
        kd_result_set_estimate(result, coordinates, "r2_difference",
                               rescale_estimate(means.nll, 0, -1 / log((double)option_count)));
        kd_result_set_estimate(result, coordinates, "accuracy_difference", means.accuracy);
    } else {
        kd_result_set_estimate(result, coordinates, "nll_difference",
                               rescale_estimate(means.nll, 0, (double)subset->clusters.block_count));
    }
    kd_result_set_number(result, coordinates, "pxp", pxp);
    kd_result_set_number(result, coordinates, "p", means.nll.p);
    return KD_OK;
}

static kd_trial_scores allocate_scores(kd_arena *arena, const kd_clusters *clusters) {
    size_t count = kd_count_observations(clusters);
    return (kd_trial_scores){KD_NEW(arena, double, count), KD_NEW(arena, double, count)};
}

static kd_status pack_scores(choice_scorer *scorer, size_t index, kd_error *error) {
    constexpr size_t MIN_COMPACT_COUNT = 10000;
    const kd_clusters *clusters = get_sampled_clusters(scorer, scorer->subsets);
    size_t count = kd_count_observations(clusters);
    kd_trial_scores scores = scorer->current.contributions;
    packed_scores *packed = &scorer->packed[index];
    if (count >= MIN_COMPACT_COUNT && scorer->design->option_count > 0 && !scorer->design->learning_clusters)
        *packed = (packed_scores){{}, KD_NEW(&scorer->arena, float, count), KD_NEW(&scorer->arena, uint8_t, count)};
    else
        packed->exact = allocate_scores(&scorer->arena, clusters);
    KD_CHECK(KD_ALLOCATED(!scorer->arena.has_failed && (packed->nll || packed->exact.nll), error));
    for (size_t i = 0; i < count; i++) {
        if (packed->nll) {
            packed->nll[i] = (float)scores.nll[i];
            packed->sixths[i] = (uint8_t)lrint(6 * scores.correct[i]);
        } else {
            packed->exact.nll[i] = scores.nll[i];
            packed->exact.correct[i] = scores.correct[i];
        }
    }
    return KD_OK;
}

static void unpack_scores(kd_trial_scores out, const choice_scorer *scorer, size_t index) {
    packed_scores packed = scorer->packed[index];
    assert(out.nll && (packed.nll || packed.exact.nll));
    size_t count = kd_count_observations(get_sampled_clusters(scorer, scorer->subsets));
    for (size_t i = 0; i < count; i++) {
        out.nll[i] = packed.nll ? packed.nll[i] : packed.exact.nll[i];
        out.correct[i] = packed.nll ? packed.sixths[i] / 6.0 : packed.exact.correct[i];
    }
}

/* The differences from the first representation were set by score_representation(), while its buffers were valid. */
static kd_status set_contrast(kd_coordinates coordinates, size_t baseline_index, size_t index, void *state,
                              kd_error *error) {
    const choice_scorer *scorer = state;
    if (baseline_index > 0) {
        unpack_scores(scorer->baseline.contributions, scorer, baseline_index);
        unpack_scores(scorer->current.contributions, scorer, index);
        return set_differences(coordinates, scorer, scorer->subsets, baseline_index, index, error);
    }
    if (coordinates.section == KD_SECTION_PAIRS)
        kd_result_copy_row(scorer->result, coordinates,
                           kd_make_contrast_coordinates(scorer->result, KD_SECTION_COMPARISONS, 0, index));
    return KD_OK;
}

static kd_coordinates begin_subset_row(kd_result *result, kd_coordinates coordinates, const trial_subset *subset) {
    coordinates.group = subset->group;
    if (subset->group)
        kd_result_set_count(result, coordinates, "trials", kd_count_observations(&subset->clusters));
    return coordinates;
}

static kd_status score_representation(const choice_scorer *scorer, size_t index, kd_error *error) {
    kd_result *result = scorer->result;
    kd_coordinates scores = kd_make_score_coordinates(result, index),
                   differences = kd_make_contrast_coordinates(result, KD_SECTION_COMPARISONS, 0, index);
    for (const trial_subset *subset = scorer->subsets; subset < scorer->subsets + scorer->subset_count; subset++) {
        KD_CHECK(set_scores(begin_subset_row(result, scores, subset), scorer, subset, index, error));
        if (index > 0)
            KD_CHECK(set_differences(begin_subset_row(result, differences, subset), scorer, subset, 0, index, error));
    }
    return KD_OK;
}

static void begin_table(choice_scorer *scorer) {
    static const char *const names[TABLE_COLUMN_COUNT] = {"trials", "r2", "accuracy", "temperature"};
    kd_result *result = scorer->result;
    size_t participant_count = scorer->design->clusters.block_count,
           row_count = scorer->eval->count * participant_count;
    kd_result_begin_representation_table(result, participant_count);
    kd_result_add_text_column(result, "participant", scorer->design->participant_ids, participant_count, 1);
    kd_result_add_number_column(result, "nll", scorer->subsets->nll, row_count, 1);
    for (size_t i = 0; scorer->design->option_count > 0 && i < TABLE_COLUMN_COUNT; i++) {
        scorer->table_columns[i] = KD_NEW(&result->arena, double, row_count);
        kd_result_add_number_column(result, names[i], scorer->table_columns[i], row_count, 1);
    }
}

static void fill_table_rows(const choice_scorer *scorer, const kd_predictions *predictions, size_t index) {
    const kd_clusters *clusters = &scorer->design->clusters;
    double *const *columns = scorer->table_columns;
    double chance_nll = log((double)scorer->design->option_count);
    for (size_t participant = 0; participant < clusters->block_count; participant++) {
        size_t row = index * clusters->block_count + participant, start = clusters->starts[participant];
        size_t trial_count = clusters->starts[participant + 1] - start;
        columns[TRIALS_COLUMN][row] = (double)trial_count;
        columns[R2_COLUMN][row] = 1 - scorer->subsets->nll[row] / ((double)trial_count * chance_nll);
        columns[ACCURACY_COLUMN][row] = kd_compute_mean(predictions->correct + start, trial_count);
        columns[TEMPERATURE_COLUMN][row] = predictions->temperature[participant];
    }
}

static kd_status set_joint_pxp(choice_scorer *scorer, kd_error *error) {
    size_t count = scorer->eval->count, participant_count = scorer->design->clusters.block_count;
    double *pxp = KD_NEW(&scorer->arena, double, count);
    KD_CHECK(KD_ALLOCATED(pxp, error));
    if (participant_count > 1)
        KD_CHECK(kd_group_pxp(pxp, scorer->subsets->nll, count, participant_count, scorer->eval->prior, error));
    for (size_t i = 0; i < count; i++)
        kd_result_set_number(scorer->result, kd_make_score_coordinates(scorer->result, i), "joint_pxp",
                             participant_count > 1 ? pxp[i] : NAN);
    return KD_OK;
}

static kd_status set_diagnostics(const choice_scorer *scorer, kd_error *error) {
    kd_result *result = scorer->result;
    const kd_clusters *clusters = &scorer->design->clusters;
    kd_coordinates diagnostics = kd_make_coordinates(KD_SECTION_DIAGNOSTICS);
    double prior = scorer->eval->prior;
    bool samples_stimuli;
    const kd_clusters *sampled = get_sampled_clusters(scorer, scorer->subsets);
    KD_CHECK(kd_has_independent_items(&samples_stimuli, sampled, error));
    kd_describe_sampling(result, clusters->block_count > 1, samples_stimuli);
    if (sampled->item_count > 0 && !samples_stimuli)
        kd_result_add_note(result,
                           "Stimuli: every two trials share an image, so the intervals hold for these images only.");
    if (prior != 0)
        kd_result_set_number(result, diagnostics, "prior", prior);
    else
        kd_result_set_text(result, diagnostics, "prior", "1 / models");
    kd_result_set_count(result, diagnostics, "participants", clusters->block_count);
    if (scorer->design->option_count > 0)
        kd_result_set_count(result, diagnostics, "trials", kd_count_observations(clusters));
    if (scorer->eval->count > 1)
        kd_result_add_note(result, prior != 0 ? "PXP prior: %g." : "PXP prior: 1 / models.", prior);
    return KD_OK;
}

static kd_predictions allocate_predictions(kd_arena *arena, const kd_design *design) {
    kd_trial_scores scores = allocate_scores(arena, &design->clusters);
    return (kd_predictions){scores.nll, scores.correct, KD_NEW(arena, double, design->clusters.block_count),
                            design->learning_clusters ? allocate_scores(arena, design->learning_clusters) : scores};
}

kd_status kd_score_choices(kd_result *result, const kd_design *design, kd_predict_function *predict, void *state,
                           const kd_eval *eval, const kd_context *context, kd_error *error) {
    kd_status status;
    choice_scorer scorer = {.result = result, .design = design, .eval = eval, .context = context};
    kd_arena *arena = &scorer.arena;
    scorer.baseline = allocate_predictions(arena, design);
    if (eval->count > 1)
        scorer.current = allocate_predictions(arena, design);
    scorer.packed = KD_NEW(arena, packed_scores, eval->count);
    KD_TRY(create_subsets(&scorer, error));
    begin_table(&scorer);
    for (size_t i = 0; i < eval->count; i++) {
        KD_TRY(kd_report_progress(context, (kd_progress){"scoring", "representations", i, eval->count}, error));
        const kd_predictions *predictions = i == 0 ? &scorer.baseline : &scorer.current;
        KD_TRY(KD_ALLOCATED(!result->arena.has_failed && !arena->has_failed, error));
        KD_TRY(predict(predictions, i, state, error));
        KD_TRY(score_representation(&scorer, i, error));
        if (design->option_count > 0)
            fill_table_rows(&scorer, predictions, i);
        if (i > 0 && eval->pairs && eval->count > 2)
            KD_TRY(pack_scores(&scorer, i, error));
    }
    if (eval->count > 2)
        KD_TRY(set_joint_pxp(&scorer, error));
    KD_TRY(set_diagnostics(&scorer, error));
    KD_TRY(kd_compare_representations(result, (kd_comparison_plan){"nll", true, eval->pairs, set_contrast, &scorer},
                                      error));
done:
    kd_arena_free(arena);
    return status;
}
