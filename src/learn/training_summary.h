/* What a model stores about its training features: their profile, and the signature of their rows. */
#ifndef KD_LEARN_TRAINING_SUMMARY_H
#define KD_LEARN_TRAINING_SUMMARY_H

#include "formats/tensors.h"
#include "stats/profile.h"
#include "stats/signature.h"

/* Either part may be absent, as both are in the models of earlier releases. */
typedef struct kd_training_summary {
    kd_profile profile;
    kd_signature signature;
} kd_training_summary;

/* Adds copies of the parts of `summary` to `tensors`. */
kd_status kd_training_summary_export(kd_tensors *tensors, const kd_training_summary *summary, kd_error *error);

/* Reads and validates the summary of a model whose input has `width` columns. The arrays belong to `arena`. */
kd_status kd_training_summary_import(kd_training_summary *out, kd_arena *arena, const kd_tensors *tensors, size_t width,
                                     kd_error *error);

#endif
