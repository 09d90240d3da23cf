/* Looks up a ViT's tensors under the names that transformers, timm and OpenCLIP use. */
#ifndef KD_ENCODERS_VIT_WEIGHTS_H
#define KD_ENCODERS_VIT_WEIGHTS_H

#include "encoders/vit/config.h"
#include "formats/tensors.h"

typedef struct kd_vit_weights {
    kd_arena arena;
    kd_tensors **files;
    size_t file_count;
    kd_tensors *tensors; /* the vision tower's, without their prefix */
    bool *is_read;
    const char *name;
    char scope[64]; /* prepended to every name that is looked up */

    /* The first failure. Later reads do nothing, so a sequence of them needs one check. */
    kd_status status;
    kd_error *error;
} kd_vit_weights;

/* Opens the weight files of `source`. Call kd_weights_close() even on failure. */
kd_status kd_weights_open(kd_vit_weights *weights, kd_source *source, const kd_vit_config *config, kd_error *error);
void kd_weights_close(kd_vit_weights *weights);

/* Sets the scope to block `block`. Returns false, and clears the scope, if that block does not exist. */
bool kd_weights_enter_block(kd_vit_weights *weights, size_t block);

/* Returns the first tensor that is named by one of `names`, which are separated by '|', followed by `suffix`; or
 * nullptr. */
const kd_array *kd_weights_find(const kd_vit_weights *weights, const char *names, const char *suffix);

/* Copies a tensor of `value_count` values to `out`. Returns false if it is absent, which is a failure if `is_required`.
 */
bool kd_weights_read(float *out, size_t value_count, kd_vit_weights *weights, const char *names, const char *suffix,
                     bool is_required);

/* A linear layer in host memory. A norm is represented with one input, and its gains as the weights. */
typedef struct kd_dense {
    size_t output_count, input_count;
    float *weight, *bias; /* a bias that the model lacks is zeros */
} kd_dense;

/* Concatenates the outputs of the layers in the nullptr-terminated list `parts`. Returns a zeroed layer if the first is
 * absent and not `is_required`. */
kd_dense kd_weights_read_layer(kd_arena *arena, kd_vit_weights *weights, const char *const *parts, size_t input_count,
                               bool is_required);

#define KD_READ_LAYER(arena, weights, inputs, is_required, ...)                                                        \
    kd_weights_read_layer((arena), (weights), (const char *[]){__VA_ARGS__, nullptr}, (inputs), (is_required))

void kd_weights_fail(kd_vit_weights *weights, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Fails if a tensor was never read, unless it is known not to affect the features. */
kd_status kd_weights_finish(kd_vit_weights *weights);

#endif
