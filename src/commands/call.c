/* Building a call, and the objects that it holds. */
#include "commands/call.h"

const kd_option *kd_job_option(const kd_job *job, const char *name) {
    return kd_find_option(job->options, name);
}

kd_status kd_call_new(kd_call **out, const kd_job *job, kd_error *error) {
    if (!job)
        return KD_FAIL(error, KD_ERROR_OPTION, "there is no such job");
    kd_call *call = kd_alloc(1, sizeof *call);
    KD_CHECK(KD_ALLOCATED(call, error));
    *call = (kd_call){.job = job, .options.table = job->options, .checkpoints = kd_ids_new(), .json = json_object()};
    if (!call->checkpoints || !call->json) {
        kd_call_free(call);
        return KD_NO_MEMORY(error);
    }
    *out = call;
    return KD_OK;
}

void kd_call_clear_slot(kd_call_slot *slot) {
    kd_features_free(slot->features);
    kd_ids_free(slot->ids);
    kd_images_free(slot->images);
    kd_model_free(slot->model);
    kd_result_free(slot->result);
    kd_sae_free(slot->sae);
    kd_tasks_free(slot->tasks);
    *slot = (kd_call_slot){.next = slot->next};
}

void kd_call_free(kd_call *call) {
    if (!call)
        return;
    for (kd_call_slot *slot = call->first_slot; slot; slot = slot->next)
        kd_call_clear_slot(slot);
    json_decref(call->json);
    kd_ids_free(call->checkpoints);
    free(call->operands);
    free((void *)call->operand_labels);
    free((void *)call->options.values);
    kd_arena_free(&call->arena);
    free(call);
}

/* NULL stays NULL. The arena records a failure. */
static const char *copy_text(kd_call *call, const char *text) {
    return text ? kd_arena_format(&call->arena, "%s", text) : nullptr;
}

kd_status kd_call_add_input(kd_call *call, const char *name, const kd_input *input, kd_error *error) {
    if (!input->name)
        return KD_FAIL(error, KD_ERROR_OPTION, "operand %zu (counting from 0) has no name", call->operand_count);
    if (call->operand_count == call->job->most_operands)
        return KD_FAIL(error, KD_ERROR_OPTION, "unexpected argument \"%s\"", input->name);
    size_t index = call->operand_count;
    KD_CHECK(KD_ALLOCATED(kd_reserve(&call->operands, &call->operand_capacity, index + 1, sizeof *input) &&
                              kd_reserve((void *)&call->operand_labels, &call->label_capacity, index + 1, sizeof name),
                          error));
    call->operands[index] = *input;
    call->operands[index].name = copy_text(call, input->name);
    call->operand_labels[index] = copy_text(call, name);
    KD_CHECK(KD_ARENA_STATUS(&call->arena, error));
    call->operand_count++;
    call->has_memory_input |= !kd_is_file_input(input);
    return KD_OK;
}

kd_status kd_call_named_operand(kd_call *call, const char *name, const char *text, kd_error *error) {
    return kd_call_add_input(call, name, &(kd_input){.name = text}, error);
}

kd_status kd_call_operand(kd_call *call, const char *text, kd_error *error) {
    return kd_call_named_operand(call, nullptr, text, error);
}

static kd_status append_option(kd_call *call, kd_option_value value, kd_error *error) {
    kd_option_list *options = &call->options;
    KD_CHECK(KD_ARENA_STATUS(&call->arena, error));
    KD_CHECK(kd_option_list_check_next(*options, &value, error));
    KD_CHECK(KD_ALLOCATED(
        kd_reserve((void *)&options->values, &call->option_capacity, options->value_count + 1, sizeof value), error));
    ((kd_option_value *)options->values)[options->value_count++] = value;
    call->output = kd_get_text_option(*options, "output");
    return KD_OK;
}

static kd_status find_option(const kd_option **out, const kd_call *call, const char *name, kd_error *error) {
    *out = kd_job_option(call->job, name);
    return *out ? KD_OK : KD_FAIL(error, KD_ERROR_OPTION, "unknown option --%s", name);
}

kd_status kd_call_option(kd_call *call, const char *name, const char *value, kd_error *error) {
    const kd_option *option;
    kd_option_value parsed;
    const char *text = copy_text(call, value);
    KD_CHECK(KD_ARENA_STATUS(&call->arena, error));
    KD_CHECK(find_option(&option, call, name, error));
    KD_CHECK(kd_option_parse(&parsed, option, text, error));
    return append_option(call, parsed, error);
}

kd_status kd_call_set_input_option(kd_call *call, const char *name, const kd_input *input, kd_error *error) {
    if (kd_is_file_input(input))
        return kd_call_option(call, name, input->name, error);
    const kd_option *option;
    KD_CHECK(find_option(&option, call, name, error));
    if (!kd_is_input_option(option))
        return KD_FAIL(error, KD_ERROR_OPTION, "--%s does not take an object in memory", name);
    kd_option_value value = {.name = option->name, .input = *input};
    value.input.name = copy_text(call, input->name);
    call->has_memory_input = true;
    return append_option(call, value, error);
}

void kd_call_keep(kd_call *call) {
    call->keeps_outputs = true;
}

kd_status kd_call_add_slot(kd_call_slot **out, kd_call *call) {
    KD_CHECK(KD_ALLOCATED(*out = KD_NEW(&call->arena, kd_call_slot, 1), call->error));
    *(call->last_slot ? &call->last_slot->next : &call->first_slot) = *out;
    call->last_slot = *out;
    return KD_OK;
}

void kd_call_release_features(kd_call *call, const kd_features *features) {
    for (kd_call_slot *slot = call->first_slot; features && slot; slot = slot->next)
        if (slot->features == features)
            kd_call_clear_slot(slot);
}

/* Defines kd_call_take_MEMBER(). */
#define DEFINE_TAKE(member)                                                                                            \
    kd_##member *kd_call_take_##member(kd_call *call) {                                                                \
        for (kd_call_slot *slot = call->first_slot; slot; slot = slot->next)                                           \
            if (slot->is_output && slot->member) {                                                                     \
                kd_##member *object = slot->member;                                                                    \
                slot->member = nullptr;                                                                                \
                return object;                                                                                         \
            }                                                                                                          \
        return nullptr;                                                                                                \
    }

DEFINE_TAKE(features)
DEFINE_TAKE(model)
DEFINE_TAKE(sae)
DEFINE_TAKE(tasks)
DEFINE_TAKE(result)

kd_status kd_call_add_json(kd_call *call, json_t *object) {
    return KD_ALLOCATED(json_object_update_new(call->json, object) == 0, call->error);
}

kd_status kd_call_add_json_text(kd_call *call, char *text) {
    json_t *object = json_loads(text, 0, nullptr);
    free(text);
    return kd_call_add_json(call, object);
}
