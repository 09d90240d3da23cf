#include "commands/outputs.h"

#include "core/context.h"
#include "core/features.h"
#include "formats/features_file.h"
#include "formats/ids_file.h"
#include "tasks/task_matrix.h"

kd_status kd_check_not_input(kd_call *call, const char *input_path) {
    if (!call->output || !input_path)
        return KD_OK;
    const char *file = kd_arena_adopt(&call->arena, kd_file_of(input_path));
    const char *ids = file ? kd_arena_adopt(&call->arena, kd_ids_path(file)) : nullptr;
    KD_CHECK(KD_ALLOCATED(ids, call->error));
    if (kd_is_same_file(call->output, file) || kd_is_same_file(call->output, ids))
        return KD_FAIL(call->error, KD_ERROR_INPUT, "%s: the output would replace an input; choose another name",
                       call->output);
    return KD_OK;
}

/* Fails if the output's sidecar, with these ids, would replace the file of --items by a different list. */
static kd_status check_items_preserved(kd_call *call, const kd_ids *ids) {
    const char *items = kd_get_input_path(kd_get_input_option(call->options, "items"));
    if (!items || !(kd_ends_with(call->output, ".npy") || kd_ends_with(call->output, ".npz")))
        return KD_OK;
    const char *sidecar = kd_arena_adopt(&call->arena, kd_ids_path(call->output));
    bool is_unchanged = true;
    KD_CHECK(KD_ALLOCATED(sidecar, call->error));
    if (kd_is_same_file(sidecar, items))
        KD_CHECK(kd_ids_file_compare(&is_unchanged, items, ids, call->error));
    if (is_unchanged)
        return KD_OK;
    return KD_FAIL(call->error, KD_ERROR_INPUT, "%s: its ids would replace the input %s; choose another name",
                   call->output, items);
}

/* An encoder's directory is read by the file names in it, one of which the output might have. */
static kd_status check_not_encoder_weights(kd_call *call) {
    const char *encoder = kd_get_text_option(call->options, "encoder");
    if (!encoder || !kd_ends_with(call->output, ".safetensors"))
        return KD_OK;
    const char *directory = kd_arena_format(&call->arena, "%.*s.", kd_get_directory_length(call->output), call->output);
    KD_CHECK(KD_ALLOCATED(directory, call->error));
    if (!kd_is_same_file(directory, encoder))
        return KD_OK;
    return KD_FAIL(call->error, KD_ERROR_INPUT,
                   "%s: the output could replace an input, the encoder's weights; choose another directory",
                   call->output);
}

kd_status kd_check_output(kd_call *call, const char *extension) {
    if (!call->output)
        return KD_OK;
    if (extension && !kd_ends_with(call->output, extension))
        return KD_FAIL(call->error, KD_ERROR_OPTION, "%s: this output is written as %s, so its name must end in that",
                       call->output, extension);
    for (size_t i = 0; i < call->operand_count; i++)
        KD_CHECK(kd_check_not_input(call, kd_get_input_path(&call->operands[i])));
    for (size_t i = 0; i < call->options.value_count; i++) {
        const char *text = call->options.values[i].text;
        if (!text || text == call->output)
            continue;
        const char *separator = strchr(text, '=');
        KD_CHECK(kd_check_not_input(call, text));
        KD_CHECK(kd_check_not_input(call, separator ? separator + 1 : nullptr));
    }
    KD_CHECK(check_not_encoder_weights(call));
    return kd_check_writable(call->output, call->error);
}

kd_status kd_check_features_output(kd_call *call) {
    KD_CHECK(call->output ? kd_features_check_name(call->output, call->error) : KD_OK);
    return kd_check_output(call, nullptr);
}

kd_status kd_report_output(kd_call *call) {
    return kd_call_add_json(call, json_pack("{s:o}", "output", kd_json_from_text(call->output)));
}

static kd_status save_slot(kd_call *call, const kd_call_slot *slot) {
    if (slot->model)
        return kd_model_save(slot->model, call->output, call->error);
    if (slot->sae)
        return kd_sae_save(slot->sae, call->output, call->error);
    KD_CHECK(check_items_preserved(call, slot->tasks ? kd_tasks_get_ids(slot->tasks) : slot->features->ids));
    return slot->tasks ? kd_tasks_write(slot->tasks, call->output, call->context, call->error)
                       : kd_features_write(slot->features, call->output, call->context, call->error);
}

kd_status kd_write_output(kd_call *call, kd_call_slot *slot) {
    slot->is_output = call->keeps_outputs;
    if (!call->output)
        return KD_OK;
    KD_CHECK(KD_WRITE(call->context, call->error, save_slot(call, slot)));
    return kd_report_output(call);
}

kd_status kd_register_checkpoint(const char **out, kd_call *call, const char *role) {
    *out = nullptr;
    if (!call->output)
        return KD_OK;
    *out = kd_arena_format(&call->arena, "%s.%s%scheckpoint", call->output, role ? role : "", role ? "." : "");
    return KD_ALLOCATED(*out && kd_ids_add(call->checkpoints, kd_view_string(*out)) != KD_NONE, call->error);
}

kd_status kd_begin_checkpoints(kd_checkpoint_options *options, kd_call *call) {
    *options = (kd_checkpoint_options){
        .resume = kd_has_option(call->options, "resume"),
        .seconds = kd_get_number_option(call->options, "checkpoint-every", KD_CHECKPOINT_SECONDS)};
    return kd_register_checkpoint(&options->path, call, nullptr);
}
