/* The top-k sparse autoencoder, in Prisma's form: with u an image's features standardised across their width, the
 * code is the `active` largest of (u - b_dec) W_enc + b_enc, rectified, and code W_dec + b_dec reconstructs u. */
#ifndef KD_TASKS_SAE_H
#define KD_TASKS_SAE_H

#include "compute/checkpoint.h"
#include "core/features.h"

#include <kindred/tasks.h>

#define KD_PUBLISHED_SAE_FILE_NAME "weights.pt"
#define KD_SAE_KIND "sae"

constexpr int KD_MAX_ACTIVE = 1024;

/* How features are scaled to u: standardised, rescaled to length sqrt(width), or unchanged. */
typedef enum kd_sae_scaling { KD_LAYER_NORM, KD_CONSTANT_NORM, KD_UNSCALED } kd_sae_scaling;
#define KD_SAE_SCALINGS "layer_norm|constant_norm_rescale|none"

struct kd_sae {
    kd_arena arena;
    kd_tensors *tensors;
    size_t width, latent_count, active_count;
    kd_sae_scaling scaling;
    kd_origin origin;
    float *encoder, *bias, *centre; /* W_enc: [width, latents], b_enc and b_dec */
};

/* Creates an SAE from `tensors`, and takes ownership of them, even on failure. */
kd_status kd_sae_from_tensors(kd_sae **out, kd_tensors *tensors, kd_error *error);

/* Scales the rows listed in `rows` to u, into out: [row_count, width]. */
void kd_sae_standardise(float *out, kd_sae_scaling scaling, const kd_features *features, const uint32_t *rows,
                        size_t row_count);

/* Validates `options`, and replaces KD_AUTO by the defaults for `features`. */
kd_status kd_sae_resolve(kd_sae_options *options, const kd_features *features, kd_error *error);

/* Trains with resolved options, as one stage of a run. */
kd_status kd_sae_fit(kd_sae **out, const kd_features *features, const kd_sae_options *options, kd_type compute_dtype,
                     kd_checkpoint *checkpoint, const kd_context *context, kd_error *error);

/* Returns whether `name` is a Hub name rather than the name of a weights file. */
bool kd_is_published_sae_name(const char *name);

#endif
