/* A learner's parameters as the named tensors of a file. */
#ifndef KD_LEARN_SERIALIZATION_H
#define KD_LEARN_SERIALIZATION_H

#include "formats/tensors.h"
#include "learn/learner.h"

/* Infers a learner's shape from its tensors. head_count, episode_count and trial_count are left 0. */
kd_learner_shape kd_infer_learner_shape(const kd_tensors *tensors);

kd_shape kd_get_parameter_shape(const kd_parameter *parameter);

/* Copy the parameters between `values`, the flat vector in host memory, and `tensors`. */
kd_status kd_layout_export(kd_tensors *tensors, const kd_layout *layout, const float *values, kd_error *error);
kd_status kd_layout_import(float *values, const kd_layout *layout, const kd_tensors *tensors, kd_error *error);

#endif
