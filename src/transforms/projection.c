/* A trained model's representation. */
#include "core/context.h"
#include "formats/column_record.h"
#include "learn/model.h"
#include "transforms/affine.h"

/* Marks the rows of `projected` whose `features` are in the model's signature. */
static kd_status mark_training_rows(kd_features *projected, const kd_model *model, const kd_features *features,
                                    const kd_context *context, kd_error *error) {
    const kd_signature *signature = &kd_model_get_training_summary(model)->signature;
    if (signature->key_count == 0)
        return KD_OK;
    KD_CHECK(kd_features_allocate_training_rows(projected, error));
    int previous_thread_count = kd_threads_apply(context);
    size_t count = kd_signature_match(projected->is_training_row, signature, features);
    kd_threads_restore(previous_thread_count);
    if (count == 0) {
        free(projected->is_training_row);
        projected->is_training_row = nullptr;
        return KD_OK;
    }
    kd_emit_warning(context, "%s: %s of %s %s among the training images of %s", features->name,
                    kd_with_commas(count).text, kd_format_count(features->row_count, "row").text,
                    count == 1 ? "was" : "were", kd_tensors_get_name(kd_model_get_tensors(model)));
    return KD_OK;
}

kd_status kd_model_project_with_options(kd_features **out, const kd_model *model, const kd_features *features,
                                        const kd_projection_options *options, const kd_context *context,
                                        kd_error *error) {
    kd_status status;
    kd_features *projected = nullptr;
    kd_affine_transform transform = kd_make_affine_transform(kd_model_get_affine_map(model));
    [[gnu::cleanup(kd_features_release)]] kd_features *aligned = nullptr;
    if (features->width == kd_model_get_affine_map(model).input_width)
        KD_TRY(kd_align_with_record(&aligned, features, kd_model_get_tensors(model), error));
    features = aligned ? aligned : features;
    KD_TRY(kd_model_check_features(model, features, options->allow_mismatch, context, error));
    KD_TRY(kd_transform_apply(&projected, &transform.base, features, context, error));
    KD_TRY(mark_training_rows(projected, model, features, context, error));
    *out = projected;
    projected = nullptr;
done:
    kd_features_free(projected);
    return status;
}

kd_status kd_model_project(kd_features **out, const kd_model *model, const kd_features *features,
                           const kd_context *context, kd_error *error) {
    return kd_model_project_with_options(out, model, features, &(kd_projection_options){}, context, error);
}
