/* Representational similarity analysis: Spearman's correlation of a representation's RDM with each participant's. */
#include "core/context.h"
#include "eval/comparisons.h"
#include "eval/registry.h"
#include "eval/rsa_ranks.h"
#include "stats/influences.h"
#include "stats/linear.h"
#include "stats/tests.h"

#include <math.h>

typedef struct rsa_evaluation {
    kd_result *result;
    const kd_eval *eval;
    uint64_t seed;
    kd_rdms rdms;
    kd_ranked_rdms ranked;
    kd_arena arena;
    double *correlations; /* [representations, participants] */

    /* [representations, participants, items]: the part of a correlation's deviation that is due to each item. */
    float *influences;
} rsa_evaluation;

/* Sets model_rdm: [pair_count] to the unit ranks of one representation's usable distances. */
static kd_status rank_representation(double *model_rdm, const rsa_evaluation *rsa, size_t index, int distance,
                                     kd_error *error) {
    const kd_rdms *rdms = &rsa->rdms;
    const kd_features *features = rdms->stimuli.features[index];
    double *patterns = kd_alloc(kd_multiply_saturating(rdms->image_count, features->width), sizeof *patterns);
    KD_CHECK(KD_ALLOCATED(patterns, error));
    kd_stimuli_gather(patterns, &rdms->stimuli, index, rdms->images, rdms->image_count);
    kd_status status =
        kd_compute_distances(model_rdm, patterns, rdms, features->width, distance, features->name, error);
    free(patterns);
    KD_CHECK(status);
    KD_CHECK(KD_ALLOCATED(kd_rank_usable_pairs(model_rdm, &rsa->ranked), error));
    if (kd_compute_dot(model_rdm, model_rdm, rsa->ranked.usable_count) == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: all its images are equally far apart", features->name);
    return KD_OK;
}

/* Sets a participant's correlation with representation `index`, and its influences. */
static void correlate_ranks(const rsa_evaluation *rsa, size_t index, size_t participant, const double *model_ranks) {
    const kd_ranked_rdms *ranked = &rsa->ranked;
    const double *human_ranks = kd_get_participant_ranks(ranked, participant);
    const bool *is_usable = ranked->is_usable;
    size_t image_count = rsa->rdms.image_count, row = index * rsa->rdms.participant_count + participant;
    double correlation = rsa->correlations[row] = kd_compute_dot(human_ranks, model_ranks, ranked->usable_count);
    float *influences = rsa->influences + row * ranked->item_count;
    for (size_t i = 0; i < image_count; i++) {
        double row_sum = 0;
        for (size_t j = i + 1; j < image_count; j++) {
            if (!*is_usable++)
                continue;
            double x = *human_ranks++, y = *model_ranks++, influence = x * y - correlation * (x * x + y * y) / 2;
            row_sum += influence;
            influences[ranked->image_items[j]] += (float)influence;
        }
        influences[ranked->image_items[i]] += (float)row_sum;
    }
}

/* Where participants have different pairs, the model is ranked again on each one's. */
static kd_status correlate_with_participants(const rsa_evaluation *rsa, size_t index, const double *model_rdm,
                                             kd_error *error) {
    const bool *is_observed = rsa->ranked.is_observed;
    size_t pair_count = rsa->ranked.usable_count;
    int failure_count = 0;
#pragma omp parallel for schedule(static) reduction(+ : failure_count)
    for (size_t participant = 0; participant < rsa->rdms.participant_count; participant++) {
        double *own_ranks = is_observed ? kd_alloc(pair_count, sizeof *own_ranks) : nullptr;
        if (!is_observed)
            correlate_ranks(rsa, index, participant, model_rdm);
        else if (own_ranks &&
                 kd_rank_selected(own_ranks, model_rdm, is_observed + participant * pair_count, pair_count))
            correlate_ranks(rsa, index, participant, own_ranks);
        else
            failure_count++;
        free(own_ranks);
    }
    return KD_ALLOCATED(failure_count == 0, error);
}

/* Estimates a representation's mean correlation, minus that of `baseline_index` unless that is KD_NO_BASELINE. */
static kd_status estimate_correlation(kd_estimate *out, const rsa_evaluation *rsa, size_t index, size_t baseline_index,
                                      kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t participant_count = rsa->rdms.participant_count, item_count = rsa->ranked.item_count;
    bool is_difference = baseline_index != KD_NO_BASELINE;
    double *correlations = KD_NEW(&arena, double, participant_count);
    kd_linearised *participants = KD_NEW(&arena, kd_linearised, participant_count);
    const uint32_t *items = kd_ids_argsort(&arena, nullptr, item_count);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    for (size_t participant = 0; participant < participant_count; participant++) {
        size_t row = index * participant_count + participant;
        size_t baseline_row = is_difference ? baseline_index * participant_count + participant : row;
        correlations[participant] = rsa->correlations[row] - (is_difference ? rsa->correlations[baseline_row] : 0);
        participants[participant] =
            (kd_linearised){correlations[participant], item_count, items, rsa->influences + row * item_count,
                            is_difference ? rsa->influences + baseline_row * item_count : nullptr};
    }
    if (rsa->eval->protocol != KD_PROTOCOL_PAPER)
        return kd_estimate_linearised_mean(out, participants, participant_count, error);
    *out = kd_estimate_mean(correlations, participant_count);
    out->p = is_difference ? kd_test_sign_flip(correlations, participant_count, rsa->seed) : NAN;
    return KD_OK;
}

static kd_status set_contrast(kd_coordinates coordinates, size_t baseline_index, size_t index, void *state,
                              kd_error *error) {
    const rsa_evaluation *rsa = state;
    kd_estimate difference;
    KD_CHECK(estimate_correlation(&difference, rsa, index, baseline_index, error));
    kd_result_set_estimate(rsa->result, coordinates, "difference", difference);
    kd_result_set_number(rsa->result, coordinates, "p", difference.p);
    return KD_OK;
}

static void describe_result(const rsa_evaluation *rsa) {
    kd_result *result = rsa->result;
    const kd_rdms *rdms = &rsa->rdms;
    kd_coordinates diagnostics = kd_make_coordinates(KD_SECTION_DIAGNOSTICS);
    kd_result_set_summary(result, "RDMs of %s among %s, joined by %s.",
                          kd_format_count(rdms->participant_count, "participant").text,
                          kd_format_count(rdms->image_count, "image").text, rdms->stimuli.joined_by);
    kd_result_set_count(result, diagnostics, "participants", rdms->participant_count);
    kd_result_set_count(result, diagnostics, "images", rdms->image_count);
    kd_result_set_text(result, diagnostics, "joined_by", rdms->stimuli.joined_by);
    kd_describe_sampling(result, rdms->participant_count > 1, rsa->eval->protocol != KD_PROTOCOL_PAPER);
    kd_result_begin_representation_table(result, rdms->participant_count);
    kd_result_add_index_column(result, "participant", rdms->participant_count);
    kd_result_add_number_column(result, "spearman", rsa->correlations, rsa->eval->count * rdms->participant_count, 1);
}

/* The data are responses, and not RDMs, if they are brain images or an option that only responses have is given. */
static kd_rsa_options parse_rsa_options(kd_option_list options, const kd_fmri_options *fmri) {
    bool has_responses = fmri->trials.count || fmri->voxels.count || fmri->masks.count || fmri->rois.count ||
                         fmri->image_column || fmri->fold_column || fmri->centring_column ||
                         fmri->trial_axis != KD_ANY_AXIS ||
                         (fmri->responses.count > 0 && kd_holds_brain_images(fmri->responses.inputs));
    return (kd_rsa_options){KD_RDMS_BY_CORRELATION + kd_get_choice_option(options, "rdms-by", has_responses ? 0 : -1),
                            kd_get_choice_option(options, "distance", KD_CORRELATION_DISTANCE)};
}

/* Similarities without a diagonal look like dissimilarities, except that they reverse the correlation. */
static void check_sign(kd_result *result, const char *name, kd_estimate correlation, const kd_context *context) {
    constexpr double MIN_MAGNITUDE = 0.05;
    constexpr double CLEAR_MAGNITUDE = 0.3;
    bool is_significant = correlation.high < 0 && correlation.value < -MIN_MAGNITUDE;
    if (!is_significant && !(correlation.value < -CLEAR_MAGNITUDE))
        return;
    kd_emit_warning(context,
                    "the correlation of %.200s is %.2f, clearly negative. If the RDMs hold similarities, convert them "
                    "to dissimilarities",
                    name, correlation.value);
    kd_result_add_note(result, "Negative correlation: that of %.200s suggests that the RDMs hold similarities.", name);
}

static kd_status run_evaluation(kd_result *result, const kd_eval_arguments *arguments, const kd_context *context,
                                kd_error *error) {
    kd_status status;
    const kd_eval *eval = &arguments->eval;
    rsa_evaluation rsa = {.result = result, .eval = eval, .seed = context->seed};
    kd_fmri_options fmri;
    KD_TRY(kd_parse_fmri_options(&fmri, &rsa.arena, arguments->data, arguments->options, error));
    fmri.pools_rois = true;
    kd_rsa_options rsa_options = parse_rsa_options(arguments->options, &fmri);
    KD_TRY(kd_rdms_load(&rsa.rdms, &fmri, &rsa_options, eval, result, context, error));
    KD_TRY(kd_rank_rdms(&rsa.ranked, &rsa.rdms, result, error));
    size_t correlation_count = eval->count * rsa.rdms.participant_count;
    double *model_rdm = KD_NEW(&rsa.arena, double, rsa.rdms.pair_count);
    rsa.correlations = KD_NEW(&result->arena, double, correlation_count);
    rsa.influences = KD_NEW(&rsa.arena, float, kd_multiply_saturating(correlation_count, rsa.ranked.item_count));
    KD_TRY(KD_ALLOCATED(rsa.correlations && !rsa.arena.has_failed, error));
    for (size_t i = 0; i < eval->count; i++) {
        KD_TRY(kd_report_progress(context, (kd_progress){"scoring", "representations", i, eval->count}, error));
        KD_TRY(rank_representation(model_rdm, &rsa, i, (int)rsa_options.distance, error));
        KD_TRY(correlate_with_participants(&rsa, i, model_rdm, error));
        kd_estimate correlation;
        KD_TRY(estimate_correlation(&correlation, &rsa, i, KD_NO_BASELINE, error));
        kd_result_set_estimate(result, kd_make_score_coordinates(result, i), "spearman", correlation);
        check_sign(result, eval->representations[i].name, correlation, context);
    }
    describe_result(&rsa);
    KD_TRY(kd_add_rsa_ceiling(result, &rsa.ranked, error));
    KD_TRY(kd_compare_representations(result, (kd_comparison_plan){"spearman", false, eval->pairs, set_contrast, &rsa},
                                      error));
done:
    kd_rdms_free(&rsa.rdms);
    kd_arena_free(&rsa.arena);
    return status;
}

static const kd_figure_spec figure = {
    .name = "rsa",
    .title = "Representational similarity",
    .caption = "Rank correlation with each participant's dissimilarities. The noise ceiling runs from its lower bound "
               "to its upper."};

static const kd_metric *const metrics[] = {
    &(const kd_metric){"spearman", "difference", nullptr, "Spearman correlation", &figure, 1, 3}, nullptr};

static const kd_option options[] = {
    KD_TABLE_OPTION("representation and participant"),
    KD_CHOICE_OPTION("distance", "correlation|cosine|euclidean", "in the representations (default correlation)"),
    KD_CHOICE_OPTION("rdms-by", "correlation|crossnobis",
                     "make the RDMs from responses (default correlation, with --trials)"),
    KD_FMRI_OPTIONS,
    KD_REPRESENTATION_OPTIONS,
    {}};

const kd_evaluation kd_rsa_evaluation = {
    .job =
        {.name = "eval rsa",
         .operands = "RDMS [NAME=]FEATURES...",
         .summary = "score representations against dissimilarity matrices",
         .description =
             "Takes Spearman's correlation between each representation's dissimilarities and each participant's. RDMS\n"
             "holds square or condensed matrices, one for each participant; or it is responses, as for `eval brain`.",
         .example = "kindred eval rsa rdms.npz features.npy mine.npy --items images.txt",
         .fewest_operands = 2,
         .most_operands = SIZE_MAX,
         .options = options,
         .evaluation = &kd_rsa_evaluation},
    .takes_data = true,
    .metrics = metrics,
    .list_implicit_inputs = kd_list_fmri_inputs,
    .run = run_evaluation};
