/* Recognising features that are unlike a model's training features, and the likely cause. */
#ifndef KD_LEARN_MISMATCH_H
#define KD_LEARN_MISMATCH_H

#include "stats/profile.h"

typedef struct kd_mismatch {
    bool is_found;
    bool is_normalisation; /* whether the features seem to have been centred or scaled */
    char cause[256];       /* a clause about the rows, for a message */
} kd_mismatch;

/* Tests a sample of `features`, which have the profile's width. */
kd_status kd_find_mismatch(kd_mismatch *out, const kd_profile *profile, const kd_features *features, kd_error *error);

#endif
