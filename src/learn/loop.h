/* The training loop, which every recipe runs: steps, validation, stopping and checkpoints. */
#ifndef KD_LEARN_LOOP_H
#define KD_LEARN_LOOP_H

#include "compute/checkpoint.h"
#include "learn/trainable.h"

typedef struct kd_loop {
    kd_device *device;
    kd_trainable *trainable;
    const kd_corpus *corpus;
    const kd_train_options *options;
    kd_checkpoint *checkpoint;
    const kd_context *context;
} kd_loop;

/* Trains from `weights`, in host memory, or from the checkpoint, and writes the selected weights back. Adds the step
 * count and the validation results to the record of `model`. */
kd_status kd_loop_run(kd_tensors *model, kd_train_cost *cost, float *weights, const kd_loop *loop, kd_error *error);

#endif
