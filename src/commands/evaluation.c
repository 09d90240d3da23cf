#include "commands/evaluation.h"

#include "commands/inputs.h"
#include "commands/reporting.h"
#include "commands/representations.h"
#include "core/context.h"
#include "formats/coded_table.h"
#include "formats/nifti_file.h"
#include "formats/result_json.h"
#include "report/examples.h"

/* Returns the operands that are human data. They come first. */
static kd_input_list get_data(const kd_call *call) {
    const kd_evaluation *evaluation = call->job->evaluation;
    size_t count = evaluation->subject == KD_SUBJECT_DATA ? call->operand_count : evaluation->takes_data;
    return (kd_input_list){call->operands, kd_min(count, call->operand_count)};
}

kd_status kd_list_implicit_inputs(kd_input_list *out, kd_call *call, kd_error *error) {
    const kd_evaluation *evaluation = call->job->evaluation;
    *out = (kd_input_list){};
    return evaluation && evaluation->list_implicit_inputs
               ? evaluation->list_implicit_inputs(out, &call->arena, get_data(call), call->options, error)
               : KD_OK;
}

static kd_status check_outputs(kd_call *call, bool is_map) {
    kd_input_list implicit_inputs = {};
    KD_CHECK(kd_check_output(call, is_map ? nullptr : ".csv"));
    if (call->output)
        KD_CHECK(kd_list_implicit_inputs(&implicit_inputs, call, call->error));
    for (size_t i = 0; i < implicit_inputs.count; i++)
        KD_CHECK(kd_check_not_input(call, kd_get_input_path(&implicit_inputs.inputs[i])));
    return kd_check_report(call);
}

/* Returns the options that the evaluation itself reads, with features in place of any images or files of features. */
static kd_status resolve_options(kd_option_list *out, kd_call *call) {
    kd_option_value *values = KD_NEW(&call->arena, kd_option_value, call->options.value_count);
    KD_CHECK(KD_ALLOCATED(values, call->error));
    *out = (kd_option_list){call->options.table, values, 0};
    for (size_t i = 0; i < call->options.value_count; i++) {
        kd_option_value value = call->options.values[i];
        if (kd_find_choice(KD_COMMAND_OPTION_NAMES, kd_view_string(value.name)) >= 0)
            continue;
        if (kd_job_option(call->job, value.name)->type == KD_OPTION_FEATURES) {
            kd_call_slot *slot;
            KD_CHECK(kd_load_features(&slot, call, (kd_input_list){&value.input, 1},
                                      (kd_feature_request){.role = value.name}));
            value.input = (kd_input){.name = value.input.name, .features = slot->features};
        }
        values[out->value_count++] = value;
    }
    return KD_OK;
}

/* The first operand is the model, and the others are its images or their features. */
static kd_status load_learner(const kd_model **model, kd_train_data *images, kd_call *call) {
    kd_call_slot *slot;
    KD_CHECK(kd_load_model(model, call, call->operands));
    kd_feature_request request = {.accepts_declaration = true,
                                  .target_origin = kd_model_origin(*model),
                                  .target_name = call->operands->name,
                                  .task_features = kd_finds_tasks_in_input(call) ? &images->tasks_from : nullptr};
    KD_CHECK(kd_load_features(&slot, call, kd_get_operands(call, 1), request));
    images->features = slot->features;
    return kd_load_task_sources(images, call);
}

/* The images are those of --pictures, or for a report the first representation if that is a directory of images. */
static kd_status add_examples(kd_call *call, const kd_eval_arguments *arguments) {
    const kd_input *directory = kd_get_input_option(call->options, "pictures");
    size_t first = arguments->data.count;
    kd_input baseline;
    if (!directory && kd_has_option(call->options, "report") && first + 1 < call->operand_count) {
        baseline = kd_get_representation_input(call, first);
        directory = kd_is_image_input(&baseline) ? &baseline : nullptr;
    }
    if (!directory)
        return KD_OK;
    const kd_images *images;
    const kd_input *trials = call->job->evaluation->has_odd_one_out_examples ? arguments->data.inputs : nullptr;
    json_t *examples;
    KD_CHECK(kd_load_images(&images, call, (kd_input_list){directory, 1}, false));
    KD_CHECK(kd_collect_examples(&examples, &arguments->eval, images, trials, call->context, call->error));
    return kd_call_add_json(call, json_pack("{s:o}", "examples", examples));
}

kd_status kd_run_evaluation_command(kd_call *call) {
    const kd_evaluation *evaluation = call->job->evaluation;
    bool is_map = evaluation->writes_maps && call->output && kd_is_nifti(call->output);
    bool scores_representations = evaluation->subject == KD_SUBJECT_REPRESENTATIONS;
    kd_train_data images = {};
    kd_call_slot *slot;
    KD_CHECK(check_outputs(call, is_map));
    KD_CHECK(kd_load_items(call));
    kd_eval_arguments arguments = {.eval = kd_parse_eval_options(call->options, call->items),
                                   .data = get_data(call),
                                   .images = &images,
                                   .map_path = is_map ? call->output : nullptr};
    if (scores_representations)
        KD_CHECK(kd_load_representations(&arguments.eval, call, arguments.data.count));
    if (evaluation->subject == KD_SUBJECT_LEARNER)
        KD_CHECK(load_learner(&arguments.model, &images, call));
    KD_CHECK(resolve_options(&arguments.options, call));
    KD_CHECK(kd_call_add_slot(&slot, call));
    KD_CHECK(kd_run_evaluation(&slot->result, evaluation, &arguments, call->context, call->error));
    slot->is_output = call->keeps_outputs;
    if (call->output && !is_map)
        KD_CHECK(KD_WRITE(call->context, call->error,
                          kd_table_save(&slot->result->table, call->output, call->context, call->error)));
    KD_CHECK(kd_call_add_json(call, kd_result_to_json(slot->result)));
    if (scores_representations)
        KD_CHECK(add_examples(call, &arguments));
    return kd_write_report(call, arguments.model ? call->operands->name : nullptr);
}
