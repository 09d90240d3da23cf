/* The meta-learner: an embedding, a backbone that sees the earlier trials, a norm, and two heads. */
#ifndef KD_LEARN_LEARNER_H
#define KD_LEARN_LEARNER_H

#include "learn/image_table.h"
#include "learn/parameters.h"

typedef struct kd_learner_shape {
    size_t width, head_count;
    size_t episode_count, trial_count; /* the maxima for a batch and for an episode */
    size_t layer_count, mlp_width;     /* 0 means one layer, and no MLP */
    bool is_lstm, no_embedding;
} kd_learner_shape;

typedef struct kd_learner {
    kd_device *device;
    kd_learner_shape shape;
    kd_layout layout;
    struct kd_backbone *backbone;
    kd_layer final_norm, heads;
    kd_affine folded_heads, d_folded_heads; /* with the final norm folded in */
    kd_image_table table;
    kd_matrix trials, predictions, d_stream;
} kd_learner;

/* `images` is as kd_image_table_new() describes. The learner's matrices last as long as the device. */
kd_status kd_learner_new(kd_learner **out, kd_device *device, kd_matrix images, kd_learner_shape shape,
                         kd_error *error);
void kd_learner_free(kd_learner *learner);

/* One pass over a batch. */
typedef struct kd_pass {
    kd_matrix weights;
    kd_matrix gradients;                /* a zeroed kd_matrix for a forward-only pass */
    float label_weight, outcome_weight; /* as in kd_readout_loss */
    float dropout;
    uint64_t dropout_key;

    /* Progress is reported between microbatches. A pass with gradients adds its completed episodes to `progress`. */
    const kd_context *context;
    kd_progress progress;
} kd_pass;

/* Runs the forward pass over `batch`, and the backward pass if pass->gradients is set. On a GPU it is asynchronous. */
kd_status kd_learner_run(kd_learner *learner, const kd_batch *batch, const kd_pass *pass, kd_error *error);

/* Waits for the pass. predictions: [episodes, trials, 2] in host memory, each trial's logit and outcome. */
kd_status kd_learner_download_predictions(float *predictions, const kd_learner *learner, const kd_batch *batch,
                                          kd_error *error);

#endif
