/* The closed-form initialisation: the principal axes of the tasks' mean images, scaled by a power of their
 * eigenvalues. */
#ifndef KD_LEARN_WARM_START_H
#define KD_LEARN_WARM_START_H

#include "learn/whitening.h"

/* Sets the features' columns and the bias of embedding: [options->width, inputs + 2], which reads whitened features.
 * `ranks` are the training images' rarity. */
kd_status kd_compute_warm_start(float *embedding, const kd_corpus *corpus, const kd_whitening *whitening,
                                const double *ranks, const kd_train_options *options, uint64_t seed, kd_error *error);

#endif
