#include "report/sections.h"

#include "report/html.h"

#include <math.h>

/* Writes a thumbnail, and leaves its <figure> and <figcaption> elements open. */
static void begin_thumbnail(kd_output *page, json_t *examples, json_t *id, const char *css_class) {
    const char *name = json_is_string(id) ? json_string_value(id) : "";
    kd_output_print(page, "<figure class=\"%s\"><img alt=\"\" src=\"", css_class);
    kd_html_write_text(page, kd_get_json_string(json_object_get(examples, "pictures"), name));
    kd_output_print(page, "\"><figcaption>");
    kd_html_write_text(page, name);
}

static void write_neighbours(kd_output *page, json_t *examples, const char *const names[2]) {
    size_t i, j;
    json_t *entry, *id;
    kd_output_print(page,
                    "<p class=\"aside\">The nearest neighbours of a few images, which are evenly spaced in the order "
                    "of the ids, among the %s that have a picture.</p>\n<div class=\"gallery\">\n",
                    kd_with_commas((size_t)json_integer_value(json_object_get(examples, "images"))).text);
    json_array_foreach(json_object_get(examples, "neighbours"), i, entry) {
        kd_output_print(page, "<div class=\"strip\">");
        begin_thumbnail(page, examples, json_array_get(json_object_get(entry, "query"), 0), "query");
        kd_output_print(page, "</figcaption></figure>");
        for (size_t representation = 0; representation < 2; representation++) {
            kd_html_write_element(page, "small", names[representation]);
            json_array_foreach(json_object_get(entry, representation ? "after" : "before"), j, id) {
                begin_thumbnail(page, examples, id, "");
                kd_output_print(page, "</figcaption></figure>");
            }
        }
        kd_output_print(page, "</div>\n");
    }
    kd_output_print(page, "</div>\n");
}

static void write_triplets(kd_output *page, json_t *examples, const char *kind, const char *const names[2]) {
    size_t i, j;
    json_t *group = json_object_get(examples, kind), *entry, *id;
    if (!group)
        return;
    kd_output_print(page,
                    "<p class=\"aside\">Of the %s triplets with pictures, the predicted odd one moved %s people's "
                    "commonest choice in %s. The most often answered come first. Under each picture stands who picked "
                    "it.</p>\n<div class=\"gallery triplets\">\n",
                    kd_with_commas((size_t)json_integer_value(json_object_get(examples, "triplets"))).text,
                    strcmp(kind, "gained") == 0 ? "<b>to</b>" : "<b>away from</b>",
                    kd_with_commas((size_t)json_integer_value(json_object_get(group, "count"))).text);
    json_array_foreach(json_object_get(group, "shown"), i, entry) {
        kd_output_print(page, "<div class=\"strip three\">");
        json_array_foreach(json_object_get(entry, "images"), j, id) {
            json_int_t response_count = json_integer_value(json_array_get(json_object_get(entry, "choices"), j));
            begin_thumbnail(page, examples, id, "");
            if (response_count > 0)
                kd_output_print(page, "<b>people (%lld)</b>", (long long)response_count);
            for (size_t representation = 0; representation < 2; representation++)
                if ((size_t)json_integer_value(json_object_get(entry, representation ? "after" : "before")) == j)
                    kd_html_write_element(page, "b", names[representation]);
            kd_output_print(page, "</figcaption></figure>");
        }
        kd_output_print(page, "</div>\n");
    }
    kd_output_print(page, "</div>\n");
}

void kd_write_examples(kd_output *page, const kd_scores *scores) {
    const char *heading = "<h2 id=\"examples\">Before and after</h2>\n";
    for (const kd_evaluation_run *run = scores->runs; run < scores->runs + scores->run_count; run++) {
        if (!run->examples || run->result->representations.count < 2)
            continue;
        const char *const *names = run->result->representations.strings;
        kd_output_print(page, "%s<h3>", heading);
        heading = "";
        kd_html_write_text(page, run->name);
        kd_output_print(page, "%s", *run->encoder ? ", " : "");
        kd_html_write_text(page, run->encoder);
        kd_output_print(page, "</h3>\n");
        if (*run->description)
            kd_html_write_element(page, "p", run->description);
        write_neighbours(page, run->examples, names);
        write_triplets(page, run->examples, "gained", names);
        write_triplets(page, run->examples, "lost", names);
    }
}

static void write_estimate(kd_output *page, const kd_score *score, const kd_seed_estimates *estimates) {
    kd_estimate estimate = kd_seed_estimates_average(estimates);
    int digit_count = score->metric->digit_count + 1;
    kd_output_print(page, "<td>");
    if (!isnan(estimate.value))
        kd_output_print(page, estimates == &score->score ? "%.*f" : "%+.*f", digit_count, estimate.value);
    if (!isnan(estimate.low))
        kd_output_print(page, " <small>[%.*f, %.*f]</small>", digit_count, estimate.low, digit_count, estimate.high);
    kd_output_print(page, " ");
    kd_html_write_text(page, kd_format_evidence(score->evidence, estimate.p).text);
    kd_output_print(page, "</td>");
}

static bool are_in_same_table(const kd_score *first, const kd_score *second) {
    return first->metric == second->metric && strcmp(first->evaluation, second->evaluation) == 0;
}

static void write_row(kd_output *page, const kd_score *score, bool shows_encoders, bool shows_parts,
                      bool shows_rivals) {
    kd_output_print(page, "<tr>");
    if (shows_encoders)
        kd_html_write_element(page, "td", score->encoder);
    if (shows_parts)
        kd_html_write_element(page, "td", *score->part ? score->part : "all");
    kd_html_write_element(page, "td", score->name);
    write_estimate(page, score, &score->score);
    write_estimate(page, score, &score->against_base);
    if (shows_rivals)
        write_estimate(page, score, &score->against_main);
    kd_output_print(page, "</tr>\n");
}

/* Rows are grouped by encoder and part, with each group's base first. Does nothing unless `first` is the table's first
 * score. */
static void write_table(kd_output *page, const kd_scores *scores, const kd_score *first) {
    const kd_score *end = scores->all + scores->count;
    bool shows_parts = false, shows_rivals = false;
    for (const kd_score *score = scores->all; score < end; score++) {
        if (score < first && are_in_same_table(score, first))
            return;
        shows_parts |= are_in_same_table(score, first) && *score->part;
        shows_rivals |= are_in_same_table(score, first) && score->against_main.seed_count > 0;
    }
    kd_output_print(page,
                    "<details><summary>Table of %s</summary><div "
                    "class=\"scroll\"><table>\n<tr>%s%s<th>representation<th>%s<th>less the base's",
                    first->metric->label, *first->encoder ? "<th>encoder" : "", shows_parts ? "<th>part" : "",
                    first->metric->label);
    kd_output_print(page, "%s", shows_rivals ? "<th>less that of " : "");
    kd_html_write_text(page, shows_rivals ? scores->main : "");
    for (const kd_score *base = first; base < end; base++)
        for (kd_role role = KD_BASE; base->role == KD_BASE && are_in_same_table(base, first) && role <= KD_CONTROL;
             role++)
            for (const kd_score *score = base; score < end; score++)
                if (score->role == role && kd_have_same_setting(score, base))
                    write_row(page, score, *first->encoder, shows_parts, shows_rivals);
    kd_output_print(page, "</table></div>\n");
    int digit_count = first->metric->digit_count;
    if (!isnan(first->ceiling.low))
        kd_output_print(
            page,
            first->has_ceiling_bounds
                ? "<p class=\"aside\">Noise ceiling: the lower bound is %.*f, and the upper bound is %.*f.</p>"
                : "<p class=\"aside\">Noise ceiling: its 95%% interval is %.*f to %.*f.</p>",
            digit_count, first->ceiling.low, digit_count, first->ceiling.high);
    kd_output_print(page, "</details>\n");
}

/* Returns the run with the name of `first` that has the most notes, or NULL if an earlier run has that name too. */
static const kd_evaluation_run *find_representative_run(const kd_scores *scores, const kd_evaluation_run *first) {
    const kd_evaluation_run *representative = first;
    for (const kd_evaluation_run *run = scores->runs; run < scores->runs + scores->run_count; run++) {
        if (strcmp(run->name, first->name) != 0)
            continue;
        if (run < first)
            return nullptr;
        if (run->result->notes.count > representative->result->notes.count)
            representative = run;
    }
    return representative;
}

void kd_write_numbers(kd_output *page, const kd_scores *scores) {
    kd_output_print(page, "%s", scores->run_count > 0 ? "<h2 id=\"numbers\">Data, methods and numbers</h2>\n" : "");
    for (size_t i = 0; i < scores->run_count; i++) {
        const kd_evaluation_run *run = find_representative_run(scores, &scores->runs[i]);
        if (!run)
            continue;
        kd_html_write_element(page, "h3", run->name);
        kd_output_print(page, "<p>");
        kd_html_write_text(page, kd_result_get_summary(run->result));
        kd_output_print(page, " ");
        kd_html_write_text(page, run->description);
        kd_output_print(page, "</p>\n<p class=\"aside\">");
        for (size_t note = 0; kd_result_get_note(run->result, note); note++) {
            kd_html_write_text(page, kd_result_get_note(run->result, note));
            kd_output_print(page, " ");
        }
        kd_output_print(page, "</p>\n");
        for (const kd_score *score = scores->all; score < scores->all + scores->count; score++)
            if (score->role == KD_BASE && strcmp(score->evaluation, run->name) == 0)
                write_table(page, scores, score);
    }
}

static void write_pairs(kd_output *page, json_t *list, const char *summary, const char *comment_key,
                        const char *value_key) {
    size_t i;
    json_t *entry;
    if (json_array_size(list) == 0)
        return;
    kd_output_print(page, "<details><summary>%s</summary><pre>", summary);
    json_array_foreach(list, i, entry) {
        kd_output_print(page, "# ");
        kd_html_write_text(page, kd_get_json_string(entry, comment_key));
        kd_output_print(page, "\n");
        kd_html_write_text(page, kd_get_json_string(entry, value_key));
        kd_output_print(page, "\n");
    }
    kd_output_print(page, "</pre></details>\n");
}

void kd_write_reproduction(kd_output *page, json_t *results) {
    kd_output_print(page,
                    "<h2 id=\"repeat\">How to repeat it</h2>\n<p>With Kindred " KD_VERSION
                    " and %s, this command gives the same numbers on the same kind of processor.</p>\n",
                    kd_format_count((size_t)json_integer_value(json_object_get(results, "threads")), "thread").text);
    kd_html_write_element(page, "pre", kd_get_json_string(results, "command"));
    if (*kd_get_json_string(results, "study")) {
        kd_output_print(page, "<details open><summary>The study file</summary>");
        kd_html_write_element(page, "pre", kd_get_json_string(results, "study"));
        kd_output_print(page, "</details>\n");
    }
    write_pairs(page, json_object_get(results, "inputs"), "The inputs, by their SHA-256", "file", "sha256");
    write_pairs(page, json_object_get(results, "steps"), "Every step as a command", "step", "command");
}
