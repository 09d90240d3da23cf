#include "report/figures.h"

#include <assert.h>
#include <math.h>

static const kd_figure_spec ablation_spec = {
    .name = "ablations",
    .title = "Every representation against the base",
    .caption = "Paired differences: what lies to the right of the line beats the base. Controls are simple maps of the "
               "base that use no tasks."};

static const kd_figure_spec in_context_spec = {
    .name = "in-context",
    .title = "Learning within an episode",
    .caption =
        "Accuracy by trial; guessing gives 50%. A learner that does as well with its feedback shuffled relies on "
        "the similarity among the episode's images."};

static const kd_figure_spec training_spec = {
    .name = "training",
    .title = "Training",
    .caption =
        "Accuracy on held-out images. The multitask control's labels are nearly all negative, so its accuracy is "
        "high from early on."};

static const kd_estimate no_ceiling = {NAN, NAN, NAN, NAN};

/* Returns the figure of `spec`, which is appended if it is new. */
static kd_figure *intern_figure(kd_figure_list *list, const kd_figure_spec *spec) {
    for (size_t i = 0; i < list->figure_count; i++)
        if (strcmp(list->figures[i].name, spec->name) == 0)
            return &list->figures[i];
    assert(list->figure_count < KD_MAX_FIGURE_COUNT);
    list->figures[list->figure_count] = (kd_figure){.name = spec->name,
                                                    .title = spec->title,
                                                    .caption = spec->caption,
                                                    .has_base = spec != &ablation_spec && spec != &training_spec};
    return &list->figures[list->figure_count++];
}

/* The figures follow the order of the evaluations, with the ablations after the first one's. */
static void list_figures(kd_figure_list *list) {
    for (size_t i = 0; kd_get_evaluation(i); i++) {
        for (const kd_metric *const *metric = kd_get_evaluation(i)->metrics; metric && *metric; metric++)
            if ((*metric)->figure)
                intern_figure(list, (*metric)->figure);
        intern_figure(list, &ablation_spec);
    }
    intern_figure(list, &in_context_spec);
    intern_figure(list, &training_spec);
}

static const char *join_names(kd_arena *arena, const char *first, const char *second) {
    const char *joined = kd_arena_format(arena, "%s%s%s", first, *first && *second ? ", " : "", second);
    return joined ? joined : "";
}

static void add_score(kd_figure *figure, kd_arena *arena, const kd_score *score) {
    kd_panel panel = {
        .title = kd_format_score_title(arena, score), .axis = score->metric->label, .ceiling = score->ceiling};
    const char *row = score->encoder;
    if (score->metric->figure->has_row_per_roi) {
        panel.title = join_names(arena, score->evaluation, score->encoder);
        row = *score->part ? score->part : "all voxels";
    }
    kd_point *point = kd_figure_intern_point(figure, panel, score->name, row, 0);
    if (point) {
        point->value = score->score;
        point->annotation = kd_format_evidence(score->evidence, kd_seed_estimates_average(&score->against_base).p);
    }
}

static void add_ablation(kd_figure *figure, kd_arena *arena, const kd_score *score) {
    kd_panel panel = {.title = kd_format_score_title(arena, score),
                      .axis = kd_arena_format(arena, "gain in %s", score->metric->label),
                      .ceiling = no_ceiling};
    kd_point *point = kd_figure_intern_point(figure, panel, score->encoder, score->name, 0);
    if (point)
        point->value = score->against_base;
}

static void add_scores(kd_figure_list *list, kd_scores *scores) {
    const kd_score *end = scores->all + scores->count;
    bool has_rivals = false;
    for (const kd_score *score = scores->all; score < end; score++) {
        has_rivals |= score->role > KD_MAIN;
        if (score->role <= KD_MAIN && score->metric->figure)
            add_score(intern_figure(list, score->metric->figure), &scores->arena, score);
    }
    for (kd_role role = KD_MAIN; has_rivals && role <= KD_CONTROL; role++)
        for (const kd_score *score = scores->all; score < end; score++)
            if (score->role == role && score->metric->figure && !*score->part)
                add_ablation(intern_figure(list, &ablation_spec), &scores->arena, score);
}

static void add_curve_point(kd_figure *figure, kd_panel panel, const char *series, double x, kd_estimate estimate) {
    kd_point *point = isnan(estimate.value) ? nullptr : kd_figure_intern_point(figure, panel, series, nullptr, x);
    if (point)
        kd_seed_estimates_add(&point->value, estimate, NAN);
}

/* The conditions are drawn last to first, so that the control comes first, as a base does. */
static void add_learning_curves(kd_figure *figure, kd_arena *arena, const kd_evaluation_run *run, bool shows_name) {
    kd_panel panel = {.title =
                          join_names(arena, shows_name ? run->name : "", join_names(arena, run->learner, run->encoder)),
                      .axis = "accuracy, %",
                      .x_label = "trial",
                      .reference = 50,
                      .ceiling = no_ceiling};
    for (size_t i = run->result->row_count; i-- > 0;) {
        kd_coordinates coordinates = kd_result_get_row(run->result, i)->coordinates;
        if (coordinates.section != KD_SECTION_SCORES || coordinates.trial != 1)
            continue;
        for (const kd_field *accuracy; (accuracy = kd_result_find_field(run->result, coordinates, "accuracy"));
             coordinates.trial++)
            add_curve_point(figure, panel, kd_get_subject_name(coordinates), (double)coordinates.trial,
                            kd_scale_field(accuracy, 100));
    }
}

static void add_training_curve(kd_figure *figure, json_t *training) {
    size_t i;
    json_t *validation;
    kd_panel panel = {.title = kd_get_json_string(training, "learner"),
                      .axis = "accuracy, %",
                      .x_label = "step",
                      .reference = NAN,
                      .ceiling = no_ceiling};
    json_array_foreach(json_object_get(json_object_get(training, "result"), "history"), i, validation) {
        double accuracy = 100 * kd_json_to_number(json_object_get(validation, "accuracy"));
        add_curve_point(figure, panel, kd_get_json_string(training, "encoder"),
                        json_number_value(json_object_get(validation, "step")),
                        (kd_estimate){accuracy, accuracy, accuracy, NAN});
    }
}

kd_status kd_figure_list_new(kd_figure_list *out, kd_scores *scores, json_t *results, kd_error *error) {
    out->figure_count = 0;
    list_figures(out);
    add_scores(out, scores);
    const char *first_name = nullptr; /* of the first in-context evaluation, whose panels do not show it */
    for (const kd_evaluation_run *run = scores->runs; run < scores->runs + scores->run_count; run++) {
        if (run->measure->subject != KD_SUBJECT_LEARNER)
            continue;
        first_name = first_name ? first_name : run->name;
        add_learning_curves(intern_figure(out, &in_context_spec), &scores->arena, run,
                            strcmp(first_name, run->name) != 0);
    }
    size_t index;
    json_t *training;
    json_array_foreach(json_object_get(results, "trainings"), index, training) {
        add_training_curve(intern_figure(out, &training_spec), training);
    }
    for (kd_figure *figure = out->figures; figure < out->figures + out->figure_count; figure++) {
        figure->is_simulated = json_is_true(json_object_get(results, "simulated"));
        scores->arena.has_failed |= figure->has_failed;
    }
    return KD_ARENA_STATUS(&scores->arena, error);
}

void kd_figure_list_free(kd_figure_list *list) {
    for (size_t i = 0; i < list->figure_count; i++)
        kd_figure_free(&list->figures[i]);
}
