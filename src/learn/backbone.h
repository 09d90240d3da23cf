/* A backbone is the part of a meta-learner between its embedding and its final norm: the transformer's blocks, or
 * the LSTM. */
#ifndef KD_LEARN_BACKBONE_H
#define KD_LEARN_BACKBONE_H

#include "learn/learner.h"

/* Consecutive episodes of a batch that are processed together. */
typedef struct kd_microbatch {
    const kd_pass *pass;
    const kd_image_table *table;
    kd_matrix trials;
    size_t first_episode, episode_count; /* first_episode is an index into the step, across all ranks */
} kd_microbatch;

/* The stream that the heads read is embedded + update + bias. */
typedef struct kd_stream {
    kd_matrix embedded, update, bias;
    kd_matrix d_bias; /* where the bias's gradient is added, in a pass that has gradients */
} kd_stream;

typedef struct kd_backbone kd_backbone;

/* The first member of every backbone's structure, which is freed with free(). */
struct kd_backbone {
    kd_device *device;
    size_t microbatch_size; /* the maximum episode count of a microbatch */
    size_t projected_width; /* the output width of the product that kd_image_table computes */

    /* Called before and after a pass. `begin_pass` returns the weight of that product, and sets `*d_weight` to the
     * matrix that accumulates its gradient before `end_pass`. */
    kd_matrix (*begin_pass)(kd_matrix *d_weight, kd_backbone *, const kd_pass *);
    void (*end_pass)(kd_backbone *, const kd_pass *);

    /* Called for each microbatch. `backward` accumulates into the table's gradients, and may overwrite d_stream. */
    kd_stream (*forward)(kd_backbone *, const kd_microbatch *);
    void (*backward)(kd_backbone *, const kd_microbatch *, kd_matrix d_stream);
};

/* Each creates a backbone and appends its parameters to `layout`. They return nullptr when out of memory. */
kd_backbone *kd_transformer_new(kd_device *device, kd_layout *layout, kd_learner_shape shape);
kd_backbone *kd_lstm_new(kd_device *device, kd_layout *layout, kd_learner_shape shape);

#endif
