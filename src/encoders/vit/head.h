/* A ViT's pooling head. It takes only a few matrix-vector products, so it runs on the host. */
#ifndef KD_ENCODERS_VIT_HEAD_H
#define KD_ENCODERS_VIT_HEAD_H

#include "encoders/vit/weights.h"

/* A layer that the model lacks has an output_count of 0. */
typedef struct kd_head {
    size_t width, output_width;
    float *probes; /* [head_count, width]: the attention pooling's query times the key weights */
    kd_dense values, attention_output, norm, up, down;
    kd_dense last_norm, pooler, projection;
} kd_head;

void kd_head_load(kd_head *head, kd_arena *arena, kd_vit_weights *weights, const kd_vit_config *config);

/* Computes out: [head->output_width] from tokens: [token_count, width], the output of the final norm. The first
 * `prefix_count` tokens are not patches. */
kd_status kd_head_apply(float *out, const kd_head *head, const kd_vit_config *config, const float *tokens,
                        size_t token_count, size_t prefix_count, kd_error *error);

/* out: [width] = the mean of `token_count` rows. */
void kd_average_tokens(float *out, const float *tokens, size_t token_count, size_t width);

#endif
