#include "commands/representations.h"

#include "commands/inputs.h"

#include <unistd.h>

/* Returns the length of the NAME in an operand NAME=FILE, or 0. An operand that is a file as it stands has none, even
 * with "=" in it, as in "lr=0.1/mine.npy". */
static size_t measure_inline_label(const kd_call *call, size_t index) {
    const char *path = call->operand_labels[index] ? nullptr : kd_get_input_path(&call->operands[index]);
    const char *separator = path ? strchr(path, '=') : nullptr;
    return separator && access(path, F_OK) != 0 ? (size_t)(separator - path) : 0;
}

kd_input kd_get_representation_input(const kd_call *call, size_t index) {
    kd_input input = call->operands[index];
    size_t label_length = measure_inline_label(call, index);
    input.name += label_length > 0 ? label_length + 1 : 0;
    return input;
}

/* A slash at the end stays part of the name. */
static const char *get_file_name(const char *path) {
    const char *name = path;
    for (const char *cursor = path; *cursor; cursor++)
        name = *cursor == '/' && cursor[1] ? cursor + 1 : name;
    return name;
}

/* Returns the given name; else the file's, without its extension; or the whole path where file names collide. Further
 * occurrences of one path are numbered. Returns NULL when out of memory. */
static const char *name_representation(kd_call *call, size_t first, size_t index) {
    const char *path = call->operands[index].name, *file_name = get_file_name(path),
               *extension = strrchr(file_name, '.');
    size_t label_length = measure_inline_label(call, index), occurrence = 1;
    if (call->operand_labels[index])
        return call->operand_labels[index];
    if (label_length > 0)
        return kd_arena_format(&call->arena, "%.*s", (int)label_length, path);
    bool has_collision = false;
    for (size_t other = first; other < call->operand_count; other++) {
        const char *other_path = call->operands[other].name;
        if (strcmp(other_path, path) == 0)
            occurrence += other < index;
        else if (strcmp(get_file_name(other_path), file_name) == 0)
            has_collision |= measure_inline_label(call, other) == 0;
    }
    const char *start = has_collision ? path : file_name;
    int length = (int)(extension && extension != file_name ? (size_t)(extension - start) : strlen(start));
    return occurrence > 1 ? kd_arena_format(&call->arena, "%.*s (%zu)", length, start, occurrence)
                          : kd_arena_format(&call->arena, "%.*s", length, start);
}

static kd_status load_controls(kd_representation *controls, kd_call *call, kd_representation baseline) {
    const kd_features *training;
    kd_call_slot *slots[KD_CONTROLS];
    KD_CHECK(kd_load_option_features(&training, call,
                                     (kd_feature_request){.role = "controls",
                                                          .ignores_items = true,
                                                          .target_origin = kd_features_origin(baseline.features),
                                                          .target_name = baseline.name}));
    for (size_t i = 0; i < KD_CONTROLS; i++)
        KD_CHECK(kd_call_add_slot(&slots[i], call));
    KD_CHECK(kd_controls(controls, baseline.features, training, call->context, call->error));
    for (size_t i = 0; i < KD_CONTROLS; i++)
        slots[i]->features = (kd_features *)controls[i].features;
    kd_call_release_features(call, training);
    return KD_OK;
}

kd_status kd_load_representations(kd_eval *eval, kd_call *call, size_t first) {
    size_t count = call->operand_count - first;
    kd_representation *representations = KD_NEW(&call->arena, kd_representation, count + KD_CONTROLS);
    KD_CHECK(KD_ALLOCATED(representations, call->error));
    for (size_t i = 0; i < count; i++) {
        kd_input input = kd_get_representation_input(call, first + i);
        kd_call_slot *slot;
        KD_CHECK(KD_ALLOCATED(representations[i].name = name_representation(call, first, first + i), call->error));
        KD_CHECK(kd_check_not_input(call, kd_get_input_path(&input)));
        KD_CHECK(
            kd_load_features(&slot, call, (kd_input_list){&input, 1}, (kd_feature_request){.is_representation = true}));
        representations[i].features = slot->features;
    }
    bool has_controls = count > 0 && kd_has_option(call->options, "controls");
    if (has_controls)
        KD_CHECK(load_controls(representations + count, call, representations[0]));
    eval->representations = representations;
    eval->count = count + (has_controls ? KD_CONTROLS : 0);
    return KD_OK;
}
