/* Choices of which of two options is more like an anchor. An option's logit is its cosine similarity to the anchor. */
#include "eval/registry.h"
#include "eval/triplet_design.h"

#include <math.h>

static const kd_triplet_layout layout = {
    .image_columns = {"anchor|reference|head", "option_a|option1|left", "option_b|option2|right"},
    .choice_column = "chosen|choice|response",
    .has_anchor = true,
    .choice_labels = {nullptr, "a|option_a|left", "b|option_b|right"}};

static void compute_gaps(double *gaps, double *correct, const kd_triplet_design *trials, const kd_cosines *cosines) {
#pragma omp parallel for schedule(static)
    for (size_t trial = 0; trial < kd_count_observations(&trials->design.clusters); trial++) {
        uint32_t anchor = trials->images[trial][0], chosen = trials->images[trial][1],
                 rejected = trials->images[trial][2];
        double gap = kd_get_cosine(cosines, anchor, rejected) - kd_get_cosine(cosines, anchor, chosen);
        correct[trial] = fabs(gap) <= KD_SIMILARITY_TIE ? 0.5 : gap < 0;
        gaps[trial] = gap;
    }
}

static kd_status run_evaluation(kd_result *result, const kd_eval_arguments *arguments, const kd_context *context,
                                kd_error *error) {
    return kd_run_triplet_evaluation(result, &layout, compute_gaps, arguments, context, error);
}

static const kd_option options[] = {
    KD_TABLE_OPTION("representation and participant"),
    KD_FOLDS_OPTION,
    KD_OPTION(TEXT, "by", "COLUMN", "also report by this column (default: triplet_type, if there is one)"),
    KD_CHOICE_COLUMN_OPTION,
    KD_PARTICIPANT_OPTIONS,
    KD_REPRESENTATION_OPTIONS,
    {}};

const kd_evaluation kd_anchor_evaluation = {
    .job =
        {.name = "eval anchor",
         .operands = "TRIALS [NAME=]FEATURES...",
         .summary = "score representations against choices of the option more like an anchor",
         .description =
             "Scores how well cosine similarity to the anchor predicts each choice between two options. TRIALS is a\n"
             "table with the columns anchor, option_a, option_b, chosen and, optionally, participant. A choice is\n"
             "the chosen image, or the letter a or b.",
         .example = "kindred eval anchor choices.csv features.npy mine.npy",
         .fewest_operands = 2,
         .most_operands = SIZE_MAX,
         .options = options,
         .evaluation = &kd_anchor_evaluation},
    .takes_data = true,
    .metrics = kd_choice_metrics,
    .check = kd_check_folds_option,
    .run = run_evaluation};
