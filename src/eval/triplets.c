/* The odd-one-out evaluation. An image's logit is the cosine similarity between the other two. */
#include "eval/registry.h"
#include "eval/triplet_design.h"

static void compute_gaps(double *gaps, double *correct, const kd_triplet_design *trials, const kd_cosines *cosines) {
#pragma omp parallel for schedule(static)
    for (size_t trial = 0; trial < kd_count_observations(&trials->design.clusters); trial++) {
        const uint32_t *images = trials->images[trial];
        double chosen_logit = kd_get_cosine(cosines, images[1], images[2]);
        double first_gap = kd_get_cosine(cosines, images[0], images[2]) - chosen_logit;
        double second_gap = kd_get_cosine(cosines, images[0], images[1]) - chosen_logit;
        /* Tied options share the credit, so that their order on the screen has no effect. */
        bool is_best = (first_gap <= KD_SIMILARITY_TIE) & (second_gap <= KD_SIMILARITY_TIE);
        int tie_count = 1 + (first_gap >= -KD_SIMILARITY_TIE) + (second_gap >= -KD_SIMILARITY_TIE);
        correct[trial] = (double)is_best / tie_count;
        gaps[2 * trial] = first_gap;
        gaps[2 * trial + 1] = second_gap;
    }
}

static kd_status run_evaluation(kd_result *result, const kd_eval_arguments *arguments, const kd_context *context,
                                kd_error *error) {
    return kd_run_triplet_evaluation(result, &kd_odd_one_out_layout, compute_gaps, arguments, context, error);
}

static const kd_option options[] = {
    KD_TABLE_OPTION("representation and participant"),
    KD_FOLDS_OPTION,
    KD_OPTION(TEXT, "by", "COLUMN", "also report by this column (default: triplet_type, if there is one)"),
    KD_SWITCH_OPTION("position-biases", "fit each participant's biases for the positions on the screen"),
    KD_CHOICE_COLUMN_OPTION,
    KD_PARTICIPANT_OPTIONS,
    KD_REPRESENTATION_OPTIONS,
    {}};

const kd_evaluation kd_triplets_evaluation = {
    .job =
        {.name = "eval triplets",
         .operands = "TRIALS [NAME=]FEATURES...",
         .summary = "score representations against odd-one-out choices",
         .description =
             "Scores how well cosine similarity predicts each choice, and compares every representation with the\n"
             "first. TRIALS is a table with the columns image1, image2, image3, choice and participant; rows of three\n"
             "indices with the odd one last (.txt or .npy); or the pickle of Levels.",
         .example = "kindred eval triplets choices.csv things.npy mine.npy",
         .fewest_operands = 2,
         .most_operands = SIZE_MAX,
         .options = options,
         .evaluation = &kd_triplets_evaluation},
    .takes_data = true,
    .has_odd_one_out_examples = true,
    .metrics = kd_choice_metrics,
    .check = kd_check_folds_option,
    .run = run_evaluation};
