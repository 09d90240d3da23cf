/* The change of basis that a learner may be trained in: z = matrix (x - mean). */
#ifndef KD_LEARN_WHITENING_H
#define KD_LEARN_WHITENING_H

#include "compute/device.h"
#include "learn/corpus.h"

/* A zeroed kd_whitening is the identity. */
typedef struct kd_whitening {
    double *mean;
    double *matrix; /* [width, width], symmetric */
} kd_whitening;

/* Fitted to the training images alone. The arrays belong to `arena`. */
kd_status kd_whitening_fit(kd_whitening *out, kd_arena *arena, const kd_corpus *corpus, kd_error *error);

/* Uploads the corpus in this basis, as the `images` of kd_image_table_new(). */
kd_status kd_whitening_upload(kd_matrix *images, kd_device *device, const kd_whitening *whitening,
                              const kd_corpus *corpus, kd_error *error);

/* Rewrites an embedding: [width, inputs + 2] that reads z so that it reads x. */
kd_status kd_whitening_fold(float *embedding, size_t width, size_t input_count, const kd_whitening *whitening,
                            kd_error *error);

#endif
