#include "learn/model.h"

#include "compute/ops.h"
#include "core/context.h"
#include "formats/column_record.h"
#include "formats/origin.h"
#include "learn/mismatch.h"

#define MISMATCH_FORMAT "%s: the features are unlike those that %s was trained on; probably %s"

struct kd_model {
    kd_arena arena;
    kd_tensors *tensors;
    kd_origin origin;
    size_t input_width, width;
    float *weight; /* [width, inputs + 1], with the feedback's column first */
    float *bias;
    kd_training_summary training_summary;
};

/* A learner without an embedding adds only a bias to the features. */
static kd_status read_embedding(kd_model *model, kd_error *error) {
    const kd_tensors *tensors = model->tensors;
    const kd_array *embed = kd_tensors_find(tensors, "embed.weight"), *bias = kd_tensors_find(tensors, "mag_proj.bias");
    bool has_embedding =
        embed && embed->shape.rank == 2 && embed->shape.dimensions[0] >= 1 && embed->shape.dimensions[1] >= 2;
    bool has_bias = bias && bias->shape.dimensions[0] >= 1 && bias->shape.dimensions[0] <= 1 << 13;
    if (!(embed ? has_embedding : has_bias))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: not a model, or a corrupt one: it needs a matrix embed.weight",
                       kd_tensors_get_name(tensors));
    model->width = (embed ? embed : bias)->shape.dimensions[0];
    model->input_width = embed ? embed->shape.dimensions[1] - 1 : model->width;
    model->weight = KD_NEW(&model->arena, float, kd_multiply_saturating(model->width, model->input_width + 1));
    model->bias = KD_NEW(&model->arena, float, model->width);
    KD_CHECK(KD_ARENA_STATUS(&model->arena, error));
    if (embed)
        KD_CHECK(kd_tensors_read(model->weight, tensors, "embed.weight", embed->shape, error));
    for (size_t row = 0; !embed && row < model->width; row++)
        model->weight[row * (model->input_width + 2) + 1] = 1;
    return kd_tensors_read(model->bias, tensors, embed ? "embed.bias" : "mag_proj.bias", (kd_shape){1, {model->width}},
                           error);
}

kd_status kd_export_embedding(kd_tensors *tensors, kd_affine_map map, kd_error *error) {
    float *weight, *bias;
    size_t stride = map.input_width + 1;
    KD_CHECK(kd_tensors_write(&weight, tensors, "embed.weight", (kd_shape){2, {map.output_width, stride}}, error));
    KD_CHECK(kd_tensors_write(&bias, tensors, "embed.bias", (kd_shape){1, {map.output_width}}, error));
    for (size_t row = 0; row < map.output_width; row++) {
        weight[row * stride] = 0;
        memcpy(weight + row * stride + 1, map.weight + row * map.weight_stride, map.input_width * sizeof *weight);
    }
    memcpy(bias, map.bias, map.output_width * sizeof *bias);
    return KD_OK;
}

kd_status kd_model_from_tensors(kd_model **out, kd_tensors *tensors, kd_error *error) {
    kd_status status;
    kd_model *model = kd_alloc(1, sizeof *model);
    if (!model) {
        kd_tensors_free(tensors);
        return KD_NO_MEMORY(error);
    }
    model->tensors = tensors;
    model->origin = kd_origin_from_json(json_object_get(kd_tensors_get_record(tensors), "origin"));
    KD_TRY(read_embedding(model, error));
    KD_TRY(kd_training_summary_import(&model->training_summary, &model->arena, tensors, model->input_width, error));
    *out = model;
    model = nullptr;
done:
    kd_model_free(model);
    return status;
}

kd_status kd_model_load(kd_model **out, const char *path, kd_error *error) {
    kd_tensors *tensors;
    KD_CHECK(strcmp(path, KD_BUNDLED_MODEL) == 0
                 ? kd_tensors_view(&tensors, kd_get_bundled_model(), "the default model", KD_MODEL_KIND, error)
                 : kd_tensors_load(&tensors, path, KD_MODEL_KIND, error));
    return kd_model_from_tensors(out, tensors, error);
}

kd_status kd_model_save(const kd_model *model, const char *path, kd_error *error) {
    return kd_tensors_save(model->tensors, path, error);
}

kd_status kd_model_describe(char **json, const kd_model *model, kd_error *error) {
    return kd_json_dump(json, json_incref(kd_tensors_get_record(model->tensors)), error);
}

kd_status kd_model_serialize(char **bytes, size_t *size, const kd_model *model, kd_error *error) {
    return kd_tensors_serialize(bytes, size, model->tensors, error);
}

kd_status kd_model_deserialize(kd_model **out, const char *bytes, size_t size, const char *name, kd_error *error) {
    kd_tensors *tensors;
    KD_CHECK(kd_tensors_deserialize(&tensors, (kd_string_view){bytes, size}, name, KD_MODEL_KIND, error));
    return kd_model_from_tensors(out, tensors, error);
}

kd_affine_map kd_model_get_affine_map(const kd_model *model) {
    return (kd_affine_map){.weight = model->weight + 1,
                           .bias = model->bias,
                           .output_width = model->width,
                           .input_width = model->input_width,
                           .weight_stride = model->input_width + 1};
}

const kd_origin *kd_model_origin(const kd_model *model) {
    return &model->origin;
}

const kd_tensors *kd_model_get_tensors(const kd_model *model) {
    return model->tensors;
}

const kd_training_summary *kd_model_get_training_summary(const kd_model *model) {
    return &model->training_summary;
}

kd_status kd_model_check_features(const kd_model *model, const kd_features *features, bool allows_mismatch,
                                  const kd_context *context, kd_error *error) {
    const char *name = kd_tensors_get_name(model->tensors);
    KD_CHECK(kd_origin_check(&features->origin, features->name, &model->origin, name, error));
    kd_status status = kd_features_check_width(features, model->input_width, name, error);
    if (status != KD_OK && features->width == model->width)
        kd_error_append(error, ". That is the width of its output, so they may be already projected");
    KD_CHECK(status);
    KD_CHECK(kd_align_with_record(nullptr, features, model->tensors, error));
    kd_mismatch mismatch = {};
    if (model->training_summary.profile.vectors)
        KD_CHECK(kd_find_mismatch(&mismatch, &model->training_summary.profile, features, error));

    /* A DataFrame keeps its origin through arithmetic, so a normalisation is reported even with a matching origin. */
    bool is_trusted = *features->origin.encoder && *model->origin.encoder;
    if (!mismatch.is_found || (is_trusted && !mismatch.is_normalisation))
        return KD_OK;
    if (is_trusted || allows_mismatch) {
        kd_emit_warning(context, MISMATCH_FORMAT, features->name, name, mismatch.cause);
        return KD_OK;
    }
    kd_error_set(error, MISMATCH_FORMAT ".\nGive it unchanged features from ", features->name, name, mismatch.cause);
    if (*model->origin.encoder)
        kd_error_append_origin(error, &model->origin);
    else
        kd_error_append(error, "the same encoder and pooling");
    kd_error_append(error, ". --allow-mismatch proceeds regardless.");
    return KD_ERROR_INPUT;
}

void kd_model_free(kd_model *model) {
    if (!model)
        return;
    kd_arena_free(&model->arena);
    kd_tensors_free(model->tensors);
    free(model);
}

kd_status kd_model_normalise(kd_features *representation, const kd_model *model, kd_error *error) {
    kd_status status;
    size_t width = model->width;
    float *gain = kd_alloc(2 * width, sizeof *gain);
    KD_TRY(KD_ALLOCATED(gain, error));
    KD_TRY(kd_features_check_width(representation, width, "the final norm", error));
    KD_TRY(kd_tensors_read(gain, model->tensors, "ln_f.weight", (kd_shape){1, {width}}, error));
    KD_TRY(kd_tensors_read(gain + width, model->tensors, "ln_f.bias", (kd_shape){1, {width}}, error));
    for (size_t row = 0; row < representation->row_count; row++)
        kd_apply_layer_norm(kd_features_get_row(representation, row), kd_features_get_row(representation, row), gain,
                            gain + width, width, KD_NORM_EPSILON);
done:
    free(gain);
    return status;
}
