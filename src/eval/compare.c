/* The group comparison of models whose NLLs were computed elsewhere. */
#include "core/context.h"
#include "data/nll_table.h"
#include "eval/choice_fit.h"
#include "eval/registry.h"

static kd_status look_up_nll(const kd_predictions *out, size_t model_index, void *state, kd_error *) {
    const kd_nll_table *table = state;
    memcpy(out->nll, table->nll + model_index * kd_ids_count(table->participants),
           table->complete_count * sizeof *out->nll);
    return KD_OK;
}

static kd_status run_evaluation(kd_result *result, const kd_eval_arguments *arguments, const kd_context *context,
                                kd_error *error) {
    [[gnu::cleanup(kd_nll_table_free)]] kd_nll_table table = {};
    kd_eval eval = arguments->eval;
    KD_CHECK(kd_nll_table_load(&table, arguments->data, &eval, error));
    if (table.is_all_negative)
        kd_emit_warning(
            context, "every value is negative. If they are log-likelihoods and not NLLs, this ranking is upside down");

    eval.count = kd_ids_count(table.models);
    kd_representation *models = KD_NEW(&table.arena, kd_representation, eval.count);
    size_t *starts = KD_NEW(&table.arena, size_t, table.complete_count + 1);
    KD_CHECK(KD_ARENA_STATUS(&table.arena, error));
    for (size_t i = 0; i < eval.count; i++)
        models[i].name = kd_ids_get(table.models, i);
    for (size_t i = 0; i <= table.complete_count; i++)
        starts[i] = i; /* each participant's total counts as one trial */
    eval.representations = models;
    KD_CHECK(kd_add_representations(result, &eval, error));
    kd_result_set_summary(result, "%zu models and %s.", eval.count,
                          kd_format_count(table.complete_count, "participant").text);
    kd_result_count_exclusion(result, "participants", kd_ids_count(table.participants) - table.complete_count,
                              "participants who lack an NLL under some model");
    size_t dropped_count = 0;
    for (kd_row_mark mark = KD_ROW_EXCLUDED; mark < KD_ROW_MARK_COUNT; mark++)
        dropped_count += table.dropped_counts[mark];
    kd_result_count_exclusion(result, "excluded_rows", dropped_count,
                              "rows that are marked as excluded, or are totals");
    kd_design design = {.clusters = {.block_count = table.complete_count, .starts = starts},
                        .participant_ids = table.complete_ids};
    return kd_score_choices(result, &design, look_up_nll, &table, &eval, context, error);
}

static const kd_option options[] = {
    KD_TABLE_OPTION("model and participant"),
    KD_PARTICIPANT_OPTIONS,
    KD_PAIRS_OPTION,
    KD_SWITCH_OPTION("skip-missing", "leave out, and count, participants who lack some model's NLL"),
    {}};

const kd_evaluation kd_compare_evaluation = {
    .job =
        {.name = "compare",
         .operands = "TABLE...",
         .summary = "compare models by each participant's NLL",
         .description =
             "Ranks models and compares each with the first, by random-effects Bayesian model selection. A table has\n"
             "the column participant, and either model and nll, or nll alone for one model, or a column for each "
             "model.",
         .example = "kindred compare scores.csv --pairs",
         .fewest_operands = 1,
         .most_operands = SIZE_MAX,
         .options = options,
         .evaluation = &kd_compare_evaluation},
    .subject = KD_SUBJECT_DATA,
    .takes_data = true,
    .run = run_evaluation};
