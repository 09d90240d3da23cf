#include "report/scores.h"

#include "formats/coded_table.h"
#include "formats/result_json.h"

#include <math.h>

/* One run of an evaluation, as it is read for one metric. */
typedef struct metric_reader {
    kd_scores *scores;
    const kd_evaluation_run *run;
    const kd_metric *metric;
} metric_reader;

kd_estimate kd_scale_field(const kd_field *field, double scale) {
    if (!field)
        return (kd_estimate){NAN, NAN, NAN, NAN};
    return (kd_estimate){scale * field->value, scale * field->low, scale * field->high, NAN};
}

/* A ceiling is either a pair of bounds, or an estimate under the metric's key. */
static kd_estimate get_ceiling(const metric_reader *reader) {
    const kd_result *result = reader->run->result;
    kd_coordinates coordinates = kd_make_coordinates(KD_SECTION_CEILING);
    const kd_field *lower = kd_result_find_field(result, coordinates, "lower"),
                   *upper = kd_result_find_field(result, coordinates, "upper");
    if (lower && upper)
        return (kd_estimate){upper->value, lower->value, upper->value, NAN};
    return kd_scale_field(kd_result_find_field(result, coordinates, reader->metric->key), reader->metric->scale);
}

/* Returns the score of a row's representation and part, which is added if it is new. Returns NULL when out of memory,
 * which the arena records. */
static kd_score *intern_score(const metric_reader *reader, kd_coordinates coordinates) {
    kd_scores *scores = reader->scores;
    const char *part = coordinates.roi ? coordinates.roi : coordinates.group;
    kd_score score = {.evaluation = reader->run->name,
                      .part = part ? part : "",
                      .metric = reader->metric,
                      .encoder = reader->run->encoder,
                      .name = coordinates.representation,
                      .evidence = "",
                      .ceiling = part ? kd_scale_field(nullptr, 1) : get_ceiling(reader),
                      .has_ceiling_bounds =
                          kd_result_find_field(reader->run->result, kd_make_coordinates(KD_SECTION_CEILING), "upper")};
    const char *key = kd_arena_format(&scores->arena, "%s\n%s\n%s\n%s\n%s", score.evaluation, score.part,
                                      score.metric->key, score.encoder, score.name);
    bool has_room = key && kd_reserve(&scores->all, &scores->capacity, scores->count + 1, sizeof score);
    uint32_t index = has_room ? kd_ids_add(scores->keys, kd_view_string(key)) : KD_NONE;
    scores->arena.has_failed |= index == KD_NONE;
    if (index == scores->count)
        scores->all[scores->count++] = score;
    return index == KD_NONE ? nullptr : &scores->all[index];
}

static kd_role get_role(const metric_reader *reader, const char *name) {
    kd_string_list names = reader->run->result->representations;
    size_t index = 0;
    while (index < names.count && strcmp(names.strings[index], name) != 0)
        index++;
    if (index == 0)
        return KD_BASE;
    if (reader->run->has_controls && index + KD_CONTROLS >= names.count)
        return KD_CONTROL;
    return reader->scores->main && strcmp(name, reader->scores->main) == 0 ? KD_MAIN : KD_RIVAL;
}

static void add_score(const metric_reader *reader, const kd_result_row *row) {
    kd_estimate estimate = kd_scale_field(kd_row_find_field(row, reader->metric->key), reader->metric->scale);
    kd_score *score = isnan(estimate.value) ? nullptr : intern_score(reader, row->coordinates);
    if (!score)
        return;
    score->role = get_role(reader, score->name);
    if (score->role != KD_BASE || score->score.seed_count == 0) /* every run scores the same base again */
        kd_seed_estimates_add(&score->score, estimate, NAN);
}

/* Returns the statistic that the report shows with a difference, and sets `*label` to its name. PXP treats the stimuli
 * as fixed, so only the paper's protocol shows it. */
static double select_evidence(const char **label, const metric_reader *reader, const kd_result_row *row, double p) {
    const kd_field *pxp = kd_row_find_field(row, "pxp"), *q = kd_row_find_field(row, "q");
    const kd_field *protocol =
        kd_result_find_field(reader->run->result, kd_make_coordinates(KD_SECTION_DIAGNOSTICS), "protocol");
    if (pxp && !isnan(pxp->value) && protocol && protocol->text && strcmp(protocol->text, "paper") == 0) {
        *label = "PXP";
        return pxp->value;
    }
    *label = q ? "q" : "p";
    return q ? q->value : p;
}

/* With `is_reversed`, the difference is the baseline's from the row's representation. */
static void add_difference(const metric_reader *reader, const kd_result_row *row, bool is_reversed) {
    const kd_metric *metric = reader->metric;
    kd_coordinates coordinates = row->coordinates;
    kd_estimate difference = kd_scale_field(kd_row_find_field(row, metric->difference_key), metric->scale);
    if (is_reversed) {
        coordinates.representation = coordinates.baseline;
        difference = (kd_estimate){-difference.value, -difference.high, -difference.low, NAN};
    }
    kd_score *score = isnan(difference.value) ? nullptr : intern_score(reader, coordinates);
    if (!score)
        return;
    const kd_field *metric_p = metric->p_key ? kd_row_find_field(row, metric->p_key) : nullptr;
    difference.p = kd_scale_field(metric_p ? metric_p : kd_row_find_field(row, "p"), 1).value;
    double evidence = select_evidence(&score->evidence, reader, row, difference.p);
    if (is_reversed && strcmp(score->evidence, "PXP") == 0)
        evidence = 1 - evidence;
    kd_seed_estimates_add(coordinates.section == KD_SECTION_COMPARISONS ? &score->against_base : &score->against_main,
                          difference, metric->figure ? evidence : NAN);
}

static void read_metric(const metric_reader *reader) {
    const kd_result_row *row;
    for (size_t i = 0; (row = kd_result_get_row(reader->run->result, i)); i++) {
        kd_coordinates coordinates = row->coordinates;
        if (!coordinates.representation || coordinates.participant || coordinates.trial > 0)
            continue;
        if (coordinates.section == KD_SECTION_SCORES)
            add_score(reader, row);
        else if (coordinates.section == KD_SECTION_COMPARISONS || get_role(reader, coordinates.baseline) == KD_MAIN)
            add_difference(reader, row, false);
        else if (get_role(reader, coordinates.representation) == KD_MAIN &&
                 get_role(reader, coordinates.baseline) != KD_BASE)
            add_difference(reader, row, true);
    }
}

static kd_status read_run(kd_evaluation_run *out, json_t *entry, kd_error *error) {
    json_t *result = json_object_get(entry, "result");
    *out = (kd_evaluation_run){.name = kd_get_json_string(entry, "name"),
                               .description = kd_get_json_string(entry, "about"),
                               .encoder = kd_get_json_string(entry, "encoder"),
                               .learner = kd_get_json_string(entry, "learner"),
                               .measure = kd_find_evaluation(kd_get_json_string(entry, "measure")),
                               .has_controls = json_is_true(json_object_get(entry, "controls")),
                               .examples = json_object_get(result, "examples")};
    if (!out->measure)
        return KD_FAIL(error, KD_ERROR_INPUT, "the evaluation \"%s\" has no known measure", out->name);
    return kd_result_from_json(&out->result, result, error);
}

kd_status kd_scores_gather(kd_scores *out, json_t *results, kd_error *error) {
    json_t *entries = json_object_get(results, "evaluations");
    *out = (kd_scores){.keys = kd_ids_new(),
                       .main = json_string_value(json_object_get(results, "main")),
                       .is_main_best = json_is_true(json_object_get(results, "is_main_best"))};
    out->runs = KD_NEW(&out->arena, kd_evaluation_run, json_array_size(entries));
    KD_CHECK(KD_ALLOCATED(out->keys && out->runs, error));
    for (; out->run_count < json_array_size(entries); out->run_count++) {
        kd_evaluation_run *run = &out->runs[out->run_count];
        KD_CHECK(read_run(run, json_array_get(entries, out->run_count), error));
        for (const kd_metric *const *metric = run->measure->metrics; metric && *metric; metric++)
            read_metric(&(metric_reader){out, run, *metric});
    }
    return KD_ARENA_STATUS(&out->arena, error);
}

void kd_scores_free(kd_scores *scores) {
    for (size_t i = 0; i < scores->run_count; i++)
        kd_result_free(scores->runs[i].result);
    free(scores->all);
    kd_ids_free(scores->keys);
    kd_arena_free(&scores->arena);
}

bool kd_have_same_setting(const kd_score *first, const kd_score *second) {
    return first->metric == second->metric && strcmp(first->evaluation, second->evaluation) == 0 &&
           strcmp(first->part, second->part) == 0 && strcmp(first->encoder, second->encoder) == 0;
}

const kd_score *kd_find_counterpart(const kd_scores *scores, const kd_score *score, kd_role role) {
    for (const kd_score *other = scores->all; other < scores->all + scores->count; other++)
        if (other->role == role && kd_have_same_setting(other, score))
            return other;
    return nullptr;
}

const char *kd_format_score_title(kd_arena *arena, const kd_score *score) {
    const kd_figure_spec *figure = score->metric->figure;
    const char *detail = figure && figure->has_panel_per_metric ? score->metric->label : score->part;
    const char *title = kd_arena_format(arena, "%s%s%s", score->evaluation, *detail ? ", " : "", detail);
    return title ? title : "";
}

kd_count_text kd_format_evidence(const char *statistic, double value) {
    kd_count_text out = {""};
    if (value < 0.001)
        snprintf(out.text, sizeof out.text, "%s < 0.001", statistic);
    else if (value > 0.999 && strcmp(statistic, "PXP") == 0)
        snprintf(out.text, sizeof out.text, "%s > 0.999", statistic);
    else if (!isnan(value))
        snprintf(out.text, sizeof out.text, "%s = %.3f", statistic, value);
    return out;
}

static void write_score(kd_output *out, const kd_score *score) {
    static const char *const roles[] = {"base", "main", "rival", "control"};
    const char *texts[] = {score->evaluation, score->part,        score->metric->label, score->encoder,
                           score->name,       roles[score->role], score->evidence};
    const kd_seed_estimates *quantities[] = {&score->score, &score->against_base, &score->against_main};
    size_t seed_count = score->score.seed_count;
    double seed_deviation = seed_count > 1 ? sqrt(kd_compute_variance(score->score.values, seed_count)) : NAN;
    for (size_t i = 0; i < KD_LENGTH(texts); i++) {
        kd_csv_write_text(out, texts[i]);
        kd_output_print(out, ",");
    }
    kd_output_print(out, "%zu", seed_count);
    kd_csv_write_numbers(out, &seed_deviation, 1);
    for (size_t i = 0; i < KD_LENGTH(quantities); i++) {
        kd_estimate estimate = kd_seed_estimates_average(quantities[i]);
        bool has_evidence = quantities[i] != &score->score;
        kd_csv_write_numbers(out, (double[]){estimate.value, estimate.low, estimate.high, estimate.p},
                             has_evidence ? 4 : 3);
    }
    kd_csv_write_numbers(out, (double[]){score->ceiling.low, score->ceiling.high}, 2);
    kd_output_print(out, "\n");
}

kd_status kd_scores_save(const kd_scores *scores, bool is_simulated, const char *path, kd_error *error) {
    [[gnu::cleanup(kd_output_release)]] kd_output out = {};
    KD_CHECK(kd_output_open(&out, path, error));
    kd_output_print(&out,
                    "%sevaluation,part,metric,encoder,representation,role,evidence,seeds,sd_over_seeds,score,low,high,"
                    "minus_base,minus_base_low,minus_base_high,minus_base_evidence,"
                    "minus_main,minus_main_low,minus_main_high,minus_main_evidence,ceiling_low,ceiling_high\n",
                    is_simulated ? "data," : "");
    for (size_t i = 0; i < scores->count; i++) {
        kd_output_print(&out, "%s", is_simulated ? "simulated," : "");
        write_score(&out, &scores->all[i]);
    }
    return kd_output_commit(&out, error);
}
