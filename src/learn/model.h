/* A trained model: the learner's tensors under the authors' names, and a record of how it was made. */
#ifndef KD_LEARN_MODEL_H
#define KD_LEARN_MODEL_H

#include "learn/training_summary.h"

#include <kindred/model.h>

#define KD_MODEL_KIND "model"

/* Adds `map` to `tensors` as a model's embedding, with a feedback column of zeros. */
kd_status kd_export_embedding(kd_tensors *tensors, kd_affine_map map, kd_error *error);

/* Creates a model from `tensors`, and takes ownership of them, even on failure. */
kd_status kd_model_from_tensors(kd_model **out, kd_tensors *tensors, kd_error *error);

const kd_tensors *kd_model_get_tensors(const kd_model *model);

const kd_training_summary *kd_model_get_training_summary(const kd_model *model);

/* Fails unless `features` have the model's input width and column order, and either the model's origin or, if one of
 * the origins is unknown, values like its training features. With `allows_mismatch`, unlike values cause only a
 * warning. */
kd_status kd_model_check_features(const kd_model *model, const kd_features *features, bool allows_mismatch,
                                  const kd_context *context, kd_error *error);

/* Returns the contents of the default model's file. */
kd_string_view kd_get_bundled_model(void);

#endif
