/* The stimuli of an evaluation that were training images of the model behind each representation. They are the union
 * over all the joins of one evaluation, by the images' names. */
#ifndef KD_DATA_STIMULUS_OVERLAP_H
#define KD_DATA_STIMULUS_OVERLAP_H

#include "core/features.h"
#include "core/result.h"

#include <kindred/eval.h>

typedef struct kd_stimulus_overlap kd_stimulus_overlap;

/* Sets eval->overlap, or leaves it NULL if no representation has a training image. Call kd_overlap_free() even on
 * failure. */
kd_status kd_overlap_new(kd_eval *eval, kd_error *error);

/* Records a stimulus of the representation at `representation_index`. */
kd_status kd_overlap_add_stimulus(kd_stimulus_overlap *overlap, size_t representation_index, const char *name,
                                  bool is_training_image, kd_error *error);

/* Adds a note for each representation with training images among its stimuli, which are all its rows if none were
 * recorded. */
void kd_overlap_add_notes(kd_result *result, const kd_eval *eval);

void kd_overlap_free(kd_stimulus_overlap *overlap);

#endif
