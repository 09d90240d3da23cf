#include "commands/reporting.h"

#include "core/context.h"
#include "report/page.h"

kd_status kd_check_report(kd_call *call) {
    const char *page = kd_get_text_option(call->options, "report");
    if (page && !kd_ends_with(page, ".html"))
        return KD_FAIL(call->error, KD_ERROR_OPTION, "%s: a report is written as .html, so its name must end in that",
                       page);
    return page ? kd_check_writable(page, call->error) : KD_OK;
}

/* Returns the name of the best of the `candidate_count` representations after the first, or NULL if there are none. */
static json_t *find_best_name(json_t *representations, size_t candidate_count) {
    json_t *best = nullptr;
    for (size_t i = 1; i <= candidate_count; i++) {
        json_t *candidate = json_array_get(representations, i);
        if (!best ||
            json_integer_value(json_object_get(candidate, "rank")) < json_integer_value(json_object_get(best, "rank")))
            best = candidate;
    }
    return json_object_get(best, "name");
}

/* Returns the call in the layout of a study's results.json, or NULL when out of memory. */
static json_t *create_results(kd_call *call, const char *learner) {
    const kd_evaluation *evaluation = call->job->evaluation;
    const char *command = kd_format_command_line(call, call->context->seed);
    if (command && call->has_memory_input)
        command = kd_arena_format(&call->arena, "# Some inputs were in memory, and must first be saved.\n%s", command);
    if (!command)
        return nullptr;
    bool has_controls = kd_has_option(call->options, "controls");
    json_t *representations = json_object_get(call->json, "representations");
    size_t control_count = has_controls ? KD_CONTROLS : 0;
    size_t candidate_count = kd_max(json_array_size(representations), 1 + control_count) - 1 - control_count;
    const char *measure = evaluation ? kd_evaluation_get_name(evaluation) : nullptr;
    json_t *run =
        json_pack("{s:s, s:s*, s:o, s:b, s:O}", "name", measure ? measure : call->job->name, "measure", measure,
                  "learner", kd_json_from_text(learner ? learner : ""), "controls", has_controls, "result", call->json);
    return json_pack("{s:s+, s:O?, s:b, s:o, s:i, s:[o]}", "title", "Kindred: ", call->job->name, "main",
                     find_best_name(representations, candidate_count), "is_main_best", candidate_count > 1, "command",
                     kd_json_from_text(command), "threads", kd_get_thread_count(call->context),
                     evaluation ? "evaluations" : "trainings", run);
}

kd_status kd_write_report(kd_call *call, const char *learner) {
    const char *page = kd_get_text_option(call->options, "report");
    if (!page)
        return KD_OK;
    const char *figure_directory =
        kd_arena_format(&call->arena, "%.*s-figures", (int)(strlen(page) - strlen(".html")), page);
    json_t *results = figure_directory ? create_results(call, learner) : nullptr;
    KD_CHECK(KD_ALLOCATED(results, call->error));
    kd_page_files files = {page, figure_directory, nullptr};
    kd_status status = KD_WRITE(call->context, call->error, kd_page_save(results, files, call->error));
    json_decref(results);
    KD_CHECK(status);
    return kd_call_add_json(call, json_pack("{s:o}", "report", kd_json_from_text(page)));
}
