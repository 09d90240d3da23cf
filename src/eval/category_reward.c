/* Category and reward learning: a learner on the representation receives each participant's trials, and predicts their
 * choices. */
#include "core/context.h"
#include "eval/learning_model.h"
#include "eval/registry.h"

/* Per participant. Refitting at every trial costs up to the fourth power of the trial count. */
static constexpr size_t MAX_TRIAL_COUNT = 2000;

static void move_trial(const kd_learning_experiment *experiment, size_t destination, size_t source) {
    const kd_learning_trials *trials = &experiment->trials;
    size_t count = experiment->task;
    memmove(trials->images + destination * count, trials->images + source * count, count * sizeof *trials->images);
    memmove(trials->outcomes + destination * count, trials->outcomes + source * count,
            count * sizeof *trials->outcomes);
    trials->choices[destination] = trials->choices[source];
}

/* Drops the trials without features and the participants without choices, and builds the design. */
static kd_status select_trials(kd_learning_experiment *experiment, kd_result *result, kd_error *error) {
    const kd_learning_trials *trials = &experiment->trials;
    const kd_stimuli *stimuli = &trials->stimuli;
    size_t participant_count = kd_ids_count(trials->participant_ids);
    size_t kept_count = 0, scored_count = 0, unmatched_count = 0, unanswered_count = 0;
    size_t *scored_starts = KD_NEW(&experiment->arena, size_t, participant_count + 1);
    size_t *starts = KD_NEW(&experiment->arena, size_t, participant_count + 1);
    const char **ids = KD_NEW(&experiment->arena, const char *, participant_count);
    KD_CHECK(KD_ARENA_STATUS(&experiment->arena, error));
    kd_clusters clusters = {.starts = scored_starts};
    for (size_t trial = 0; trial < trials->trial_count; trial++) {
        uint32_t first = trials->images[trial * experiment->task],
                 last = trials->images[(trial + 1) * experiment->task - 1];
        bool is_matched = !stimuli->is_missing[first] && !stimuli->is_missing[last];
        bool has_choice = trials->choices[trial] != KD_NO_CHOICE;
        unmatched_count += !is_matched;
        unanswered_count += is_matched && !has_choice;
        scored_count += is_matched && has_choice;
        move_trial(experiment, kept_count, trial);
        kept_count += is_matched;

        uint32_t participant = trials->participants[trial];
        if (trial + 1 < trials->trial_count && trials->participants[trial + 1] == participant)
            continue;
        if (scored_count > scored_starts[clusters.block_count]) {
            ids[clusters.block_count++] = kd_ids_get(trials->participant_ids, participant);
            scored_starts[clusters.block_count] = scored_count;
            starts[clusters.block_count] = kept_count;
        }
        kept_count = starts[clusters.block_count];
    }
    experiment->received = (kd_clusters){.block_count = clusters.block_count, .starts = starts};
    clusters.is_unadjusted = true; /* the default protocol takes its intervals from the received trials */
    experiment->design = (kd_design){.clusters = clusters, .participant_ids = ids, .option_count = 2};
    kd_count_dropped_trials(result, trials->dropped_counts, stimuli->path, experiment->context);
    kd_result_count_exclusion(result, "unanswered_trials", unanswered_count,
                              "trials without a choice, which the learner still sees");
    kd_result_count_exclusion(result, "unmatched_trials", unmatched_count, "trials with an image that has no features");
    kd_result_count_exclusion(result, "participants",
                              participant_count - clusters.block_count + trials->dropped_participant_count,
                              "participants with no choice to score");
    for (size_t i = 0; i < clusters.block_count; i++)
        if (starts[i + 1] - starts[i] > MAX_TRIAL_COUNT)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: participant \"%.100s\" is past the limit of %zu trials",
                           stimuli->path, ids[i], MAX_TRIAL_COUNT);
    if (clusters.block_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: no trial has a choice to score", stimuli->path);
    if (stimuli->eval->protocol == KD_PROTOCOL_PAPER)
        return KD_OK;
    experiment->design.learning_clusters = &experiment->received;
    return kd_clusters_set_elements(&experiment->received, &experiment->arena, trials->images, experiment->task,
                                    kd_ids_count(stimuli->images), error);
}

static kd_status run_experiment(kd_result *result, kd_learning_task task, const kd_eval_arguments *arguments,
                                const kd_context *context, kd_error *error) {
    kd_status status;
    kd_learning_experiment experiment = {.task = task, .context = context};
    kd_stimuli *stimuli = &experiment.trials.stimuli;
    const kd_clusters *clusters = &experiment.design.clusters;
    KD_TRY(kd_learning_trials_load(&experiment.trials, arguments->data.inputs, task, &arguments->eval, error));
    KD_TRY(kd_stimuli_join(stimuli, context, error));
    KD_TRY(select_trials(&experiment, result, error));
    kd_result_set_summary(result, "%s choices by %s in %s learning, joined by %s.",
                          kd_with_commas(kd_count_observations(clusters)).text,
                          kd_format_count(clusters->block_count, "participant").text,
                          task == KD_REWARD_LEARNING ? "reward" : "category", stimuli->joined_by);
    kd_result_set_text(result, kd_make_coordinates(KD_SECTION_DIAGNOSTICS), "joined_by", stimuli->joined_by);
    kd_protocol protocol = arguments->eval.protocol;
    kd_describe_temperatures(result, protocol, protocol == KD_PROTOCOL_PAPER ? 1 : KD_TEMPERATURE_FOLD_COUNT, false);
    KD_TRY(kd_score_choices(result, &experiment.design, kd_predict_learning_choices, &experiment, &arguments->eval,
                            context, error));
done:
    kd_arena_free(&experiment.arena);
    kd_learning_trials_free(&experiment.trials);
    return status;
}

static kd_status run_category(kd_result *result, const kd_eval_arguments *arguments, const kd_context *context,
                              kd_error *error) {
    return run_experiment(result, KD_CATEGORY_LEARNING, arguments, context, error);
}

static kd_status run_reward(kd_result *result, const kd_eval_arguments *arguments, const kd_context *context,
                            kd_error *error) {
    return run_experiment(result, KD_REWARD_LEARNING, arguments, context, error);
}

static const kd_option options[] = {KD_TABLE_OPTION("representation and participant"),
                                    KD_CHOICE_COLUMN_OPTION,
                                    KD_PARTICIPANT_OPTIONS,
                                    KD_REPRESENTATION_OPTIONS,
                                    {}};

const kd_evaluation kd_category_evaluation = {
    .job = {.name = "eval category",
            .operands = "TRIALS [NAME=]FEATURES...",
            .summary = "score representations against people learning a category",
            .description =
                "Predicts each choice by logistic regression on the true labels of the participant's earlier trials.\n"
                "TRIALS is a table with the columns participant, trial, image, label (or true_category_binary) and "
                "choice.",
            .example = "kindred eval category trials.csv things.npy mine.npy --match folder",
            .fewest_operands = 2,
            .most_operands = SIZE_MAX,
            .options = options,
            .evaluation = &kd_category_evaluation},
    .takes_data = true,
    .metrics = kd_choice_metrics,
    .run = run_category};

const kd_evaluation kd_reward_evaluation = {
    .job =
        {.name = "eval reward",
         .operands = "TRIALS [NAME=]FEATURES...",
         .summary = "score representations against people learning rewards",
         .description =
             "Predicts each choice by Bayesian ridge regression on the rewards of the participant's earlier trials.\n"
             "TRIALS is a table with the columns participant, trial, left_image, right_image, left_reward,\n"
             "right_reward and choice, which is 0 for left and 1 for right.",
         .example = "kindred eval reward trials.csv things.npy mine.npy --match folder",
         .fewest_operands = 2,
         .most_operands = SIZE_MAX,
         .options = options,
         .evaluation = &kd_reward_evaluation},
    .takes_data = true,
    .metrics = kd_choice_metrics,
    .run = run_reward};
