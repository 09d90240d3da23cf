#include "transforms/transform.h"

#include "core/context.h"
#include "formats/origin.h"
#include "learn/model.h"

#include <assert.h>

kd_status kd_transform_apply(kd_features **out, const kd_transform *transform, const kd_features *input,
                             const kd_context *context, kd_error *error) {
    assert(input->width == transform->input_width);
    kd_status status;
    kd_features *output = nullptr;
    int previous_thread_count = kd_threads_apply(context);
    KD_TRY(kd_features_allocate(&output, input->row_count, transform->output_width, input->ids, input->name, error));
    KD_TRY(transform->ops->apply(output, transform, input, context, error));
    KD_TRY(kd_features_check_finite(output, error));
    *out = output;
    output = nullptr;
done:
    kd_features_free(output);
    kd_threads_restore(previous_thread_count);
    return status;
}

kd_status kd_transform_save(const kd_transform *transform, const kd_origin *origin, const char *path, kd_error *error) {
    kd_status status;
    kd_tensors *tensors = nullptr;
    KD_TRY(kd_tensors_new(&tensors, KD_MODEL_KIND, error));
    KD_TRY(kd_tensors_annotate(tensors, json_pack("{s:o}", "origin", kd_origin_to_portable_json(origin)), error));
    KD_TRY(transform->ops->export_tensors(tensors, transform, error));
    KD_TRY(kd_tensors_save(tensors, path, error));
done:
    kd_tensors_free(tensors);
    return status;
}
