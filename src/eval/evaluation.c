/* Finding an evaluation, and the steps that every run of one shares. */
#include "core/context.h"
#include "core/feature_doubts.h"
#include "core/features.h"
#include "data/stimulus_overlap.h"
#include "eval/registry.h"
#include "formats/input_objects.h"

static constexpr size_t MAX_REPRESENTATION_COUNT = 1000;

const kd_evaluation *kd_get_evaluation(size_t index) {
#define LIST_EVALUATION(name) &kd_##name##_evaluation,
    static const kd_evaluation *const evaluations[] = {KD_EVALUATIONS(LIST_EVALUATION)};
    return index < KD_LENGTH(evaluations) ? evaluations[index] : nullptr;
}

const char *kd_evaluation_get_name(const kd_evaluation *evaluation) {
    const char *space = strchr(evaluation->job.name, ' ');
    return space ? space + 1 : evaluation->job.name;
}

const kd_evaluation *kd_find_evaluation(const char *name) {
    for (size_t i = 0; kd_get_evaluation(i); i++)
        if (strcmp(kd_evaluation_get_name(kd_get_evaluation(i)), name) == 0)
            return kd_get_evaluation(i);
    return nullptr;
}

kd_subject kd_evaluation_get_subject(const kd_evaluation *evaluation) {
    return evaluation->subject;
}

bool kd_evaluation_takes_data(const kd_evaluation *evaluation) {
    return evaluation->takes_data;
}

kd_eval kd_parse_eval_options(kd_option_list options, const kd_ids *items) {
    return (kd_eval){.protocol = (kd_protocol)kd_get_choice_option(options, "protocol", KD_PROTOCOL_DEFAULT),
                     .pairs = kd_has_option(options, "pairs"),
                     .prior = kd_get_number_option(options, "prior", 0),
                     .join = {.match = (kd_match)kd_get_choice_option(options, "match", KD_MATCH_NAME),
                              .per_id = (kd_per_id)(KD_PER_ID_FIRST + kd_get_choice_option(options, "per-id", -1)),
                              .skip_missing = kd_has_option(options, "skip-missing")},
                     .items = items,
                     .index_base = (kd_index_base)(KD_INDEX_BASE_0 + kd_get_choice_option(options, "index-base", -1)),
                     .participant_column = kd_get_text_option(options, "participant-column"),
                     .choice_column = kd_get_text_option(options, "choice-column")};
}

kd_status kd_add_representations(kd_result *result, const kd_eval *eval, kd_error *error) {
    if (eval->count == 0 || eval->count > MAX_REPRESENTATION_COUNT)
        return KD_FAIL(error, KD_ERROR_OPTION, "an evaluation takes 1 to %zu representations, not %zu",
                       MAX_REPRESENTATION_COUNT, eval->count);
    if (eval->join.per_id != KD_PER_ID_REFUSE && eval->join.match != KD_MATCH_FOLDER)
        return KD_FAIL(error, KD_ERROR_OPTION, "--per-id goes with --match folder");
    const char *protocol = eval->protocol == KD_PROTOCOL_PAPER ? "paper" : "default";
    kd_result_set_text(result, kd_make_coordinates(KD_SECTION_DIAGNOSTICS), "protocol", protocol);
    kd_result_add_note(result, "Protocol: %s.", protocol);
    for (size_t i = 0; i < eval->count; i++) {
        const char *name = eval->representations[i].name;
        if (!name)
            return KD_FAIL(error, KD_ERROR_OPTION, "representation %zu (counting from 0) has no name", i);
        if (kd_result_find_row(result, (kd_coordinates){.representation = name}) != KD_NONE)
            return KD_FAIL(error, KD_ERROR_OPTION, "two representations are named \"%s\"; name them as NAME=FILE",
                           name);
        kd_result_add_representation(result, name);
    }
    return KD_ARENA_STATUS(&result->arena, error);
}

/* Only evaluations of several participants' files, and those of tables of scores, take more than one input. */
static kd_status check_inputs(const kd_evaluation *evaluation, const kd_eval_arguments *arguments, kd_error *error) {
    const char *name = kd_evaluation_get_name(evaluation);
    bool takes_several = evaluation->subject == KD_SUBJECT_DATA || kd_find_option(evaluation->job.options, "responses");
    size_t data_count = arguments->data.count;
    if (takes_several ? data_count == 0 : data_count != evaluation->takes_data)
        return KD_FAIL(error, KD_ERROR_OPTION, "%s takes data_count %s %d, not %zu", name, takes_several ? ">=" : "=",
                       evaluation->takes_data, data_count);
    for (size_t i = 0; i < data_count; i++)
        if (!arguments->data.inputs[i].name)
            return KD_FAIL(error, KD_ERROR_OPTION, "%s: data[%zu] has no name", name, i);
    if (evaluation->subject == KD_SUBJECT_LEARNER && (!arguments->model || !arguments->images))
        return KD_FAIL(error, KD_ERROR_OPTION, "%s needs a model and images", name);
    return KD_OK;
}

kd_status kd_run_evaluation(kd_result **out, const kd_evaluation *evaluation, const kd_eval_arguments *arguments,
                            const kd_context *context, kd_error *error) {
    kd_status status;
    kd_result *result = nullptr;
    kd_eval_arguments tracked = *arguments;
    tracked.eval.overlap = nullptr;
    int previous_thread_count = kd_threads_apply(context);
    locale_t previous_locale = kd_push_c_locale();
    KD_TRY(check_inputs(evaluation, arguments, error));
    KD_TRY(evaluation->check ? evaluation->check(arguments->options, error) : KD_OK);
    KD_TRY(kd_result_new(&result, error));
    if (evaluation->subject == KD_SUBJECT_REPRESENTATIONS) {
        KD_TRY(kd_add_representations(result, &arguments->eval, error));
        KD_TRY(kd_overlap_new(&tracked.eval, error));
    }
    KD_TRY(evaluation->run(result, &tracked, context, error));
    for (size_t i = 0; evaluation->subject == KD_SUBJECT_REPRESENTATIONS && i < arguments->eval.count; i++)
        kd_report_feature_doubts(arguments->eval.representations[i].features, result, context);
    kd_overlap_add_notes(result, &tracked.eval);
    KD_TRY(kd_result_finish(result, error));
    *out = result;
    result = nullptr;
done:
    kd_overlap_free(tracked.eval.overlap);
    kd_result_free(result);
    kd_pop_locale(previous_locale);
    kd_threads_restore(previous_thread_count);
    return status;
}

kd_status kd_evaluate(kd_result **out, const kd_evaluation *evaluation, const kd_eval_request *request,
                      const kd_context *context, kd_error *error) {
    if (!evaluation)
        return KD_FAIL(error, KD_ERROR_OPTION, "there is no such evaluation");
    kd_option_list options = {evaluation->job.options, request->options, 0};
    for (; options.value_count < request->option_count; options.value_count++) {
        const kd_option_value *value = &request->options[options.value_count];
        KD_CHECK(kd_option_list_check_next(options, value, error));
        if (kd_find_choice(KD_COMMAND_OPTION_NAMES, kd_view_string(value->name)) >= 0)
            return KD_FAIL(error, KD_ERROR_OPTION, "--%s is an option of the command, and not of kd_evaluate()",
                           value->name);
    }
    kd_status status;
    kd_ids *items = nullptr;
    size_t count = request->representation_count;
    kd_representation *views =
        kd_alloc(count, sizeof *views); /* of the features, with the items as ids if they have none */
    KD_TRY(KD_ALLOCATED(views, error));
    KD_TRY(kd_ids_read_input(&items, kd_get_input_option(options, "items"), error));
    for (size_t i = 0; i < count; i++) {
        const kd_features *features = request->representations[i].features;
        kd_features *view;
        if (!features)
            KD_RAISE(error, KD_ERROR_OPTION, "representation %zu (counting from 0) has no features", i);
        KD_TRY(kd_features_read_input(&view, &(kd_input){.name = features->name, .features = features}, items, error));
        views[i] = (kd_representation){request->representations[i].name, view};
    }
    kd_eval_arguments arguments = {.eval = kd_parse_eval_options(options, items),
                                   .data = {request->data, request->data_count},
                                   .options = options,
                                   .model = request->model,
                                   .images = request->images};
    arguments.eval.representations = views;
    arguments.eval.count = count;
    KD_TRY(kd_run_evaluation(out, evaluation, &arguments, context, error));
done:
    for (size_t i = 0; views && i < count; i++)
        kd_features_free((kd_features *)views[i].features);
    free(views);
    kd_ids_free(items);
    return status;
}
