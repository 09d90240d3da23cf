#include "tasks/prisma.h"

#include "formats/file.h"
#include "formats/settings.h"
#include "tasks/sae.h"

#include <libgen.h>

static kd_status load_config(json_t **out, const char **path, kd_arena *arena, const kd_tensors *tensors,
                             kd_source *source, kd_error *error) {
    if (source) {
        KD_CHECK(kd_source_resolve_file(path, source, "config.json", error));
        return kd_json_load(out, *path, error);
    }
    char *copy = kd_arena_format(arena, "%s", kd_tensors_get_name(tensors));
    *path = copy ? kd_arena_format(arena, "%s/config.json", dirname(copy)) : nullptr;
    KD_CHECK(KD_ALLOCATED(*path, error));
    if (kd_file_exists(*path))
        return kd_json_load(out, *path, error);
    return KD_FAIL(error, KD_ERROR_INPUT,
                   "%s: the file has no config, so Prisma's config.json must be in the same directory",
                   kd_tensors_get_name(tensors));
}

kd_status kd_read_prisma_settings(kd_tensors *tensors, kd_source *source, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    kd_settings settings = {.path = kd_tensors_get_name(tensors), .error = error};
    json_t *config = json_incref(json_object_get(kd_tensors_get_record(tensors), "config"));
    if (!config)
        KD_TRY(load_config(&config, &settings.path, &arena, tensors, source, error));
    kd_settings_get_choice(&settings, config, "architecture", "standard", 0);
    if (kd_settings_get_choice(&settings, config, "activation_fn_str", "topk", -1) < 0)
        kd_settings_reject(&settings, "activation_fn_str", nullptr);
    double active = kd_settings_get_number(&settings, json_object_get(config, "activation_fn_kwargs"), "k", 0);
    if (active < 1 || active > KD_MAX_ACTIVE)
        kd_settings_reject(&settings, "k", json_object_get(json_object_get(config, "activation_fn_kwargs"), "k"));
    json_t *scaling = json_object_get(config, "normalize_activations");
    if (!scaling)
        kd_settings_reject(&settings, "normalize_activations", nullptr);
    bool is_unscaled =
        json_is_false(scaling) || json_is_null(scaling) || (json_is_number(scaling) && json_number_value(scaling) == 0);
    if (!is_unscaled)
        kd_settings_get_choice(&settings, config, "normalize_activations", KD_SAE_SCALINGS, 0);
    KD_TRY(settings.status);
    KD_TRY(kd_tensors_annotate(tensors,
                               json_pack("{s:I, s:s}", "active", (json_int_t)active, "scaling",
                                         is_unscaled ? "none" : json_string_value(scaling)),
                               error));
done:
    json_decref(config);
    kd_arena_free(&arena);
    return status;
}
