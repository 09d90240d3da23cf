/* Saves the state of a long run, so that it can resume after an interruption. A run consists of stages. Each stage
 * stores its matrices and its JSON metadata in the same file. */
#ifndef KD_COMPUTE_CHECKPOINT_H
#define KD_COMPUTE_CHECKPOINT_H

#include "compute/device.h"
#include "formats/tensors.h"

typedef struct kd_checkpoint {
    kd_checkpoint_options options;
    kd_tensors *tensors;
    double last_write_time;
    const kd_context *context;
} kd_checkpoint;

typedef struct kd_stage {
    const char *name;
    kd_device *device;
    const kd_matrix *matrices; /* float32 */
    size_t matrix_count;
} kd_stage;

/* Loads the checkpoint file if it exists, and otherwise prepares a new one. Call kd_checkpoint_close() even on
 * failure.
 *
 * options: may be nullptr, which disables checkpoints. Only rank 0 uses it.
 * run: a flat object of the settings and inputs that a resumed run must match. It is borrowed. */
kd_status kd_checkpoint_open(kd_checkpoint *checkpoint, const kd_checkpoint_options *options, json_t *run,
                             const kd_context *context, kd_error *error);

/* Frees the checkpoint, after writing its file if `run_status` is KD_CANCELLED. Returns `run_status`, or the status
 * of a failed write. */
kd_status kd_checkpoint_close(kd_checkpoint *checkpoint, kd_status run_status, kd_error *error);

/* Returns a borrowed reference to the metadata of `stage`, or nullptr if the checkpoint has none. */
json_t *kd_checkpoint_get_metadata(const kd_checkpoint *checkpoint, const char *stage);

/* Uploads the stored matrices of `stage` to its device. */
kd_status kd_checkpoint_restore(const kd_checkpoint *checkpoint, kd_stage stage, kd_error *error);

/* Returns whether options.seconds have elapsed since the last write. */
bool kd_checkpoint_is_due(const kd_checkpoint *checkpoint);

/* Copies the matrices of `stage` and takes ownership of `metadata`. Writes the file if a checkpoint is due. */
kd_status kd_checkpoint_save(kd_checkpoint *checkpoint, kd_stage stage, json_t *metadata, kd_error *error);

/* Reports that the checkpoint is corrupt, and returns KD_ERROR_INPUT. */
kd_status kd_checkpoint_fail_corrupt(const kd_checkpoint *checkpoint, kd_error *error);

#endif
