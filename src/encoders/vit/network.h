/* The vision transformer: pre-norm blocks over a class token, registers and patches. */
#ifndef KD_ENCODERS_VIT_NETWORK_H
#define KD_ENCODERS_VIT_NETWORK_H

#include "compute/device.h"
#include "encoders/vit/head.h"

#include <kindred/features.h>

typedef struct kd_vit_layer {
    kd_weights weights;
    kd_matrix bias;
    kd_matrix scales; /* of int8 weights */
} kd_vit_layer;

/* A layer scale is folded into the layer before it. */
typedef struct kd_vit_block {
    kd_affine attention_norm, mlp_norm;
    kd_vit_layer qkv, attention_output, up, down;
} kd_vit_block;

typedef struct kd_vit {
    kd_arena arena;
    kd_device *device;                /* owns the weights */
    kd_vit_config config;             /* with its width, depth and patch filled in */
    size_t token_count, prefix_count; /* prefix_count tokens precede the patches */
    bool has_class_token;
    uint64_t fingerprint;

    kd_vit_layer embedding;   /* always float32: rounding there would cost the most accuracy and save the least time */
    kd_matrix initial_stream; /* [tokens, width]: the prefix, the positions and the embedding's bias */
    kd_matrix zeros;          /* [1, width] */
    kd_affine first_norm, final_norm; /* zeroed if there is none */
    kd_image_attention attention;
    kd_vit_block *blocks;
    kd_head head;
} kd_vit;

/* Loads the weights from `source` onto the context's device. Call kd_vit_close() even on failure. */
kd_status kd_vit_open(kd_vit *vit, kd_source *source, const kd_vit_config *config, kd_precision precision,
                      const kd_context *context, kd_error *error);
void kd_vit_close(kd_vit *vit);

size_t kd_vit_get_tap_width(const kd_vit *vit, kd_tap tap);

/* One thread's device and buffers for the forward pass. Several passes may share a network. */
typedef struct kd_vit_pass {
    const kd_vit *vit;
    kd_arena arena;
    kd_device *device;
    float *input;  /* [batch, tokens, 3 * patch_size^2]; the caller writes patches after each prefix */
    float *tokens; /* [batch, tokens, width] */
    kd_matrix patches, stream, final, normed, qkv, hidden, gated;
} kd_vit_pass;

/* Allocates a pass for `batch_size` images, which uses the current OpenMP thread count. Call kd_vit_pass_close()
 * even on failure. */
kd_status kd_vit_pass_open(kd_vit_pass *pass, const kd_vit *vit, size_t batch_size, kd_error *error);
void kd_vit_pass_close(kd_vit_pass *pass);

/* Encodes the first `image_count` images of pass->input into out: [image_count, the sum of the taps' widths]. */
kd_status kd_vit_run(float *out, kd_vit_pass *pass, size_t image_count, const kd_tap *taps, size_t tap_count,
                     kd_error *error);

#endif
