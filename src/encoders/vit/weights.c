#include "encoders/vit/weights.h"

#include <stdarg.h>
#include <stdio.h>

static constexpr int MAX_SHARD_COUNT = 256;

static kd_status open_shards(kd_vit_weights *weights, kd_source *source, const char *index_path, kd_error *error) {
    kd_status status;
    kd_ids *file_names = kd_ids_new();
    json_t *index = nullptr, *file;
    const char *tensor, *path;
    KD_TRY(KD_ALLOCATED(file_names, error));
    KD_TRY(kd_json_load(&index, index_path, error));
    json_object_foreach(json_object_get(index, "weight_map"), tensor, file) {
        if (!json_is_string(file) || weights->file_count == MAX_SHARD_COUNT)
            KD_RAISE(error, KD_ERROR_INPUT, "%s: the index is corrupt, or lists more than %d files", index_path,
                     MAX_SHARD_COUNT);
        uint32_t position = kd_ids_add(file_names, kd_view_string(json_string_value(file)));
        KD_TRY(KD_ALLOCATED(position != KD_NONE, error));
        if (position < weights->file_count)
            continue;
        KD_TRY(kd_source_resolve_file(&path, source, json_string_value(file), error));
        KD_TRY(kd_tensors_load(&weights->files[weights->file_count++], path, nullptr, error));
    }
done:
    json_decref(index);
    kd_ids_free(file_names);
    return status;
}

static kd_status collect_tensors(kd_vit_weights *weights, const char *prefix, kd_error *error) {
    for (size_t f = 0; f < weights->file_count; f++)
        for (size_t i = 0; i < kd_ids_count(kd_tensors_get_names(weights->files[f])); i++) {
            const char *name = kd_ids_get(kd_tensors_get_names(weights->files[f]), i);
            if (kd_starts_with(kd_view_string(name), prefix))
                KD_CHECK(kd_tensors_put(weights->tensors, name + strlen(prefix),
                                        *kd_tensors_find(weights->files[f], name), error));
        }
    return KD_OK;
}

kd_status kd_weights_open(kd_vit_weights *weights, kd_source *source, const kd_vit_config *config, kd_error *error) {
    const char *path;
    *weights = (kd_vit_weights){.name = source->name, .error = error};
    weights->files = KD_NEW(&weights->arena, kd_tensors *, MAX_SHARD_COUNT);
    KD_CHECK(KD_ALLOCATED(weights->files, error));
    KD_CHECK(kd_source_resolve_file(&path, source, config->weight_files, error));
    KD_CHECK(kd_ends_with(path, ".json")
                 ? open_shards(weights, source, path, error)
                 : kd_tensors_load(&weights->files[weights->file_count++], path, nullptr, error));
    KD_CHECK(kd_tensors_new(&weights->tensors, path, error));
    KD_CHECK(collect_tensors(weights, config->prefix, error));
    if (kd_ids_count(kd_tensors_get_names(weights->tensors)) == 0)
        KD_CHECK(collect_tensors(weights, "", error));
    KD_CHECK(collect_tensors(weights, "visual_projection",
                             error)); /* CLIP stores it outside the tower; its name becomes ".weight" */
    weights->is_read = KD_NEW(&weights->arena, bool, kd_ids_count(kd_tensors_get_names(weights->tensors)));
    return KD_ALLOCATED(weights->is_read, error);
}

void kd_weights_close(kd_vit_weights *weights) {
    kd_tensors_free(weights->tensors);
    for (size_t f = 0; f < weights->file_count; f++)
        kd_tensors_free(weights->files[f]);
    kd_arena_free(&weights->arena);
}

void kd_weights_fail(kd_vit_weights *weights, const char *format, ...) {
    if (weights->status != KD_OK)
        return;
    va_list arguments;
    va_start(arguments, format);
    kd_error_set_va(weights->error, format, arguments);
    va_end(arguments);
    kd_error_prepend(weights->error, "%s: ", weights->name);
    weights->status = KD_ERROR_INPUT;
}

static uint32_t find_tensor_index(const kd_vit_weights *weights, const char *names, const char *suffix) {
    for (const char *next = names;; next += strcspn(next, "|") + 1) {
        char name[256];
        int length = (int)strcspn(next, "|");
        bool is_joined = length > 0 && next[length - 1] == '_'; /* as in in_proj_weight */
        snprintf(name, sizeof name, "%s%.*s%s", weights->scope, length, next, suffix + (is_joined && *suffix));
        uint32_t position = kd_ids_find(kd_tensors_get_names(weights->tensors), kd_view_string(name));
        if (position != KD_NONE || !next[length])
            return position;
    }
}

const kd_array *kd_weights_find(const kd_vit_weights *weights, const char *names, const char *suffix) {
    uint32_t position = find_tensor_index(weights, names, suffix);
    return position == KD_NONE
               ? nullptr
               : kd_tensors_find(weights->tensors, kd_ids_get(kd_tensors_get_names(weights->tensors), position));
}

bool kd_weights_enter_block(kd_vit_weights *weights, size_t block) {
    static const char *const scopes[] = {"blocks", "encoder.layer", "encoder.layers",
                                         "layer",  "model.layer",   "transformer.resblocks"};
    for (size_t i = 0; i < KD_LENGTH(scopes); i++) {
        snprintf(weights->scope, sizeof weights->scope, "%s.%zu.", scopes[i], block);
        if (kd_weights_find(weights, "norm1|layernorm_before|layer_norm1|ln_1", ".weight"))
            return true;
    }
    *weights->scope = '\0';
    return false;
}

static void fail_missing(kd_vit_weights *weights, const char *names, const char *suffix) {
    kd_weights_fail(weights, "the weights have no tensor \"%s%.*s%s\", or any known alias of it", weights->scope,
                    (int)strcspn(names, "|"), names, suffix);
}

bool kd_weights_read(float *out, size_t value_count, kd_vit_weights *weights, const char *names, const char *suffix,
                     bool is_required) {
    uint32_t position = find_tensor_index(weights, names, suffix);
    if (position == KD_NONE && is_required)
        fail_missing(weights, names, suffix);
    if (!out && !weights->status)
        weights->status = KD_NO_MEMORY(weights->error);
    if (position == KD_NONE || weights->status)
        return false;
    const char *name = kd_ids_get(kd_tensors_get_names(weights->tensors), position);
    kd_shape shape = kd_tensors_find(weights->tensors, name)->shape;
    weights->is_read[position] = true;
    if (kd_shape_count_elements(shape) != value_count)
        kd_weights_fail(weights, "tensor \"%s\" has shape %s, where the rest of the model needs %zu values", name,
                        kd_shape_format(shape).text, value_count);
    else
        weights->status = kd_tensors_read(out, weights->tensors, name, shape, weights->error);
    return weights->status == KD_OK;
}

kd_dense kd_weights_read_layer(kd_arena *arena, kd_vit_weights *weights, const char *const *parts, size_t input_count,
                               bool is_required) {
    kd_dense layer = {.input_count = input_count};
    for (const char *const *part = parts; *part; part++) {
        const kd_array *weight = kd_weights_find(weights, *part, ".weight");
        if (!weight && (is_required || part != parts))
            fail_missing(weights, *part, ".weight");
        if (weight &&
            (weight->shape.dimensions[0] == 0 || kd_multiply_saturating(weight->shape.dimensions[0], input_count) !=
                                                     kd_shape_count_elements(weight->shape)))
            kd_weights_fail(weights, "tensor \"%s%.*s.weight\" has shape %s, which does not take %zu inputs",
                            weights->scope, (int)strcspn(*part, "|"), *part, kd_shape_format(weight->shape).text,
                            input_count);
        if (!weight || weights->status)
            return (kd_dense){};
        layer.output_count += weight->shape.dimensions[0];
    }
    layer.weight =
        kd_arena_adopt(arena, kd_alloc_uninitialized(kd_max(layer.output_count * input_count, 1) * sizeof(float)));
    layer.bias = KD_NEW(arena, float, layer.output_count);
    weights->status = KD_ARENA_STATUS(arena, weights->error);
    for (size_t first = 0; *parts && !weights->status; parts++) {
        size_t row_count = kd_weights_find(weights, *parts, ".weight")->shape.dimensions[0];
        kd_weights_read(layer.weight + first * input_count, row_count * input_count, weights, *parts, ".weight", true);
        kd_weights_read(layer.bias + first, row_count, weights, *parts, ".bias", false);
        first += row_count;
    }
    return weights->status ? (kd_dense){} : layer;
}

kd_status kd_weights_finish(kd_vit_weights *weights) {
    const kd_ids *names = kd_tensors_get_names(weights->tensors);
    for (size_t i = 0; i < kd_ids_count(names); i++)
        if (!weights->is_read[i] &&
            kd_find_choice("mask_token|embeddings.mask_token|embeddings.position_ids|head.weight|head.bias",
                           kd_view_string(kd_ids_get(names, i))) < 0)
            kd_weights_fail(weights, "Kindred's ViT does not support tensor \"%.200s\", so it cannot run this model",
                            kd_ids_get(names, i));
    return weights->status;
}
