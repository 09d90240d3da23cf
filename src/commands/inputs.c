#include "commands/inputs.h"

#include "formats/ids_file.h"
#include "formats/input_objects.h"
#include "tasks/task_matrix.h"

#include <sys/stat.h>

kd_status kd_load_items(kd_call *call) {
    const kd_input *input = kd_get_input_option(call->options, "items");
    kd_call_slot *slot;
    if (call->items || !input)
        return KD_OK;
    KD_CHECK(kd_call_add_slot(&slot, call));
    KD_CHECK(kd_ids_read_input(&slot->ids, input, call->error));
    call->items = slot->ids;
    return KD_OK;
}

/* `*slot` receives a new slot to load a file into, or NULL if `input` is the expected `object` in memory. */
static kd_status begin_loading(kd_call_slot **slot, kd_call *call, const kd_input *input, const void *object,
                               const char *description) {
    *slot = nullptr;
    if (kd_is_file_input(input))
        return kd_call_add_slot(slot, call);
    return object ? KD_OK
                  : KD_FAIL(call->error, KD_ERROR_INPUT, "%s: expected %s, or a path", input->name, description);
}

kd_status kd_load_model(const kd_model **out, kd_call *call, const kd_input *input) {
    kd_call_slot *slot;
    KD_CHECK(begin_loading(&slot, call, input, input->model, "a model"));
    KD_CHECK(slot ? kd_model_load(&slot->model, input->name, call->error) : KD_OK);
    *out = slot ? slot->model : input->model;
    return KD_OK;
}

static kd_status load_sae(const kd_sae **out, kd_call *call, const kd_input *input) {
    kd_call_slot *slot;
    KD_CHECK(begin_loading(&slot, call, input, input->sae, "an SAE"));
    KD_CHECK(slot ? kd_sae_load(&slot->sae, input->name, call->context, call->error) : KD_OK);
    *out = slot ? slot->sae : input->sae;
    return KD_OK;
}

/* Copies tasks in memory, so that the items can name their rows. */
static kd_status name_task_rows(kd_call_slot **slot, kd_call *call, const kd_input *input) {
    kd_csr_matrix matrix = kd_tasks_get_matrix(input->tasks);
    KD_CHECK(kd_call_add_slot(slot, call));
    KD_CHECK(kd_ids_load_sidecar(&(*slot)->ids, input, matrix.row_count, call->items, call->error));
    return kd_tasks_new(&(*slot)->tasks, &matrix, (*slot)->ids, input->name, call->error);
}

kd_status kd_load_tasks(const kd_tasks **out, kd_call *call, const kd_input *input) {
    kd_call_slot *slot;
    *out = nullptr;
    if (!input)
        return KD_OK;
    KD_CHECK(kd_load_items(call));
    KD_CHECK(begin_loading(&slot, call, input, input->tasks, "tasks"));
    if (slot)
        KD_CHECK(kd_tasks_load(&slot->tasks, input->name, call->items, call->error));
    else if (call->items && !kd_tasks_get_ids(input->tasks))
        KD_CHECK(name_task_rows(&slot, call, input));
    *out = slot ? slot->tasks : input->tasks;
    return KD_OK;
}

kd_status kd_load_images(const kd_images **out, kd_call *call, kd_input_list inputs, bool keeps_paths_as_ids) {
    kd_call_slot *slot;
    const char **paths = KD_NEW(&call->arena, const char *, inputs.count);
    KD_CHECK(KD_ALLOCATED(paths, call->error));
    for (size_t i = 0; i < inputs.count; i++)
        if (!(paths[i] = kd_get_input_path(&inputs.inputs[i])))
            return KD_FAIL(call->error, KD_ERROR_INPUT, "%s: expected the path of images", inputs.inputs[i].name);
    KD_CHECK(kd_call_add_slot(&slot, call));
    KD_CHECK(kd_images_find(&slot->images, paths, inputs.count, keeps_paths_as_ids, call->context, call->error));
    *out = slot->images;
    return KD_OK;
}

bool kd_is_image_input(const kd_input *input) {
    return kd_is_file_input(input) && kd_holds_images(input->name);
}

bool kd_is_image_file(const char *path) {
    struct stat file_stat;
    return stat(path, &file_stat) == 0 && S_ISREG(file_stat.st_mode) && kd_holds_images(path);
}

bool kd_finds_tasks_in_input(const kd_call *call) {
    return !kd_has_option(call->options, "tasks") && !kd_has_option(call->options, "tasks-from") &&
           !kd_has_option(call->options, "dense-tasks");
}

kd_status kd_load_task_sources(kd_train_data *data, kd_call *call) {
    if (kd_has_option(call->options, "tasks-from"))
        KD_CHECK(kd_load_option_features(&data->tasks_from, call,
                                         (kd_feature_request){.role = "tasks-from", .pooling = KD_POOL_TASKS}));
    KD_CHECK(kd_load_option_features(&data->dense_tasks, call,
                                     (kd_feature_request){.role = "dense-tasks", .pooling = KD_POOL_TASKS}));
    return kd_load_tasks(&data->tasks, call, kd_get_input_option(call->options, "tasks"));
}

kd_status kd_load_projected(kd_call_slot **out, kd_call *call, kd_input_list inputs, kd_feature_request request) {
    const kd_model *model;
    kd_call_slot *source;
    KD_CHECK(kd_load_model(&model, call, call->operands));
    request.target_origin = kd_model_origin(model);
    request.target_name = call->operands->name;
    request.accepts_declaration = true;
    KD_CHECK(kd_load_features(&source, call, inputs, request));
    KD_CHECK(kd_call_add_slot(out, call));
    kd_projection_options options = {.allow_mismatch = kd_has_option(call->options, "allow-mismatch")};
    KD_CHECK(kd_model_project_with_options(&(*out)->features, model, source->features, &options, call->context,
                                           call->error));
    kd_call_clear_slot(source);
    return kd_has_option(call->options, "final-norm") ? kd_model_normalise((*out)->features, model, call->error)
                                                      : KD_OK;
}

kd_status kd_load_encoded(kd_call_slot **out, kd_call *call) {
    const kd_sae *sae;
    kd_call_slot *source;
    KD_CHECK(load_sae(&sae, call, call->operands));
    kd_feature_request request = {
        .accepts_declaration = true, .target_origin = kd_sae_origin(sae), .target_name = call->operands->name};
    KD_CHECK(kd_load_features(&source, call, kd_get_operands(call, 1), request));
    KD_CHECK(kd_call_add_slot(out, call));
    KD_CHECK(kd_sae_encode(&(*out)->tasks, sae, source->features, call->context, call->error));
    kd_call_clear_slot(source);
    return KD_OK;
}
