/* The classes that images belong to. */
#ifndef KD_DATA_LABELS_H
#define KD_DATA_LABELS_H

#include "data/stimuli.h"

typedef struct kd_membership {
    uint32_t class, image;
} kd_membership;

typedef struct kd_labels {
    kd_stimuli stimuli;
    kd_membership *memberships; /* sorted by class, without duplicates */
    size_t membership_count, capacity;
} kd_labels;

/* Reads a table of images and labels, a matrix of 0 and 1 with a column for each class, or a label on each line. Free
 * the labels whether or not this succeeds. */
kd_status kd_labels_load(kd_labels *labels, const kd_input *input, const kd_eval *eval, kd_error *error);

/* The same, taking as an image's class the directory in its id in the first representation. */
kd_status kd_labels_from_directories(kd_labels *labels, const kd_eval *eval, kd_error *error);
void kd_labels_free(kd_labels *labels);

#endif
