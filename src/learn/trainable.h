/* The interface of what the training loop trains: a meta-learner on episodes, or the multitask control on images. */
#ifndef KD_LEARN_TRAINABLE_H
#define KD_LEARN_TRAINABLE_H

#include "core/random.h"
#include "learn/corpus.h"
#include "learn/objective.h"
#include "learn/validation.h"

typedef struct kd_trainable kd_trainable;

/* The first member of every implementation's structure. */
struct kd_trainable {
    const kd_layout *layout;
    const char *stage, *unit; /* for progress reports: the activity, and what a batch consists of */
    const char *count_key;    /* the key under which the record counts that unit */

    /* Draws this rank's shard of the batch of `step`, and writes the gradients of the whole batch's loss to
     * pass.gradients. */
    kd_status (*run_step)(kd_loss *out, kd_trainable *, kd_pass pass, size_t run_step, kd_error *);

    /* Validates on the held-out images. Leaves `out` unchanged if they allow no validation. */
    kd_status (*validate)(kd_validation *out, kd_trainable *, const kd_pass *pass, uint64_t key, kd_error *);
    void (*free)(kd_trainable *);

    kd_device *device;
    const kd_corpus *corpus;
    const kd_train_options *options;
    kd_arena arena;
};

static inline uint64_t kd_derive_step_key(uint64_t seed, size_t step) {
    return kd_derive_key(kd_derive_key(seed, KD_FOR_EPISODES), step);
}

/* `images` is as kd_image_table_new() describes. `corpus` and `options` must outlive the trainable. If `*out` is
 * set, the caller frees it, even on failure. */
typedef kd_status kd_trainable_constructor(kd_trainable **out, kd_device *device, kd_matrix images,
                                           const kd_corpus *corpus, const kd_train_options *options,
                                           const kd_team *communicator, kd_error *error);
kd_trainable_constructor kd_episodic_new, kd_multitask_new;

#endif
