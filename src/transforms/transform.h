/* A transform maps features to a representation, row by row. */
#ifndef KD_TRANSFORMS_TRANSFORM_H
#define KD_TRANSFORMS_TRANSFORM_H

#include "core/features.h"
#include "formats/tensors.h"

typedef struct kd_transform kd_transform;

/* What each kind of transform implements. */
typedef struct kd_transform_ops {
    /* Fills out: [input->row_count, output_width] from `input`, whose width is input_width. */
    kd_status (*apply)(kd_features *out, const kd_transform *transform, const kd_features *input,
                       const kd_context *context, kd_error *error);

    /* Adds the tensors of the transform's model file to `tensors`. */
    kd_status (*export_tensors)(kd_tensors *tensors, const kd_transform *transform, kd_error *error);
} kd_transform_ops;

/* The first member of every implementation's structure. */
struct kd_transform {
    const kd_transform_ops *ops;
    size_t input_width, output_width;
};

/* Applies `transform` to every row of `input`, whose width must be transform->input_width. A result that is not finite
 * is KD_ERROR_INPUT.
 *
 * out: receives the representation, with the ids of `input`; free it with kd_features_free(). */
[[nodiscard]] kd_status kd_transform_apply(kd_features **out, const kd_transform *transform, const kd_features *input,
                                           const kd_context *context, kd_error *error);

/* Writes `transform` to `path` as a file that kd_model_load() reads.
 *
 * origin: the encoder and tap of the features that the transform takes. */
[[nodiscard]] kd_status kd_transform_save(const kd_transform *transform, const kd_origin *origin, const char *path,
                                          kd_error *error);

#endif
