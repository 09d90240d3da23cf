#include "compute/checkpoint.h"

#include "core/communicator.h"
#include "core/context.h"
#include "formats/file.h"
#include "formats/origin.h"

#include <omp.h>

#define KIND "checkpoint"

static kd_status check_same_run(const kd_checkpoint *checkpoint, json_t *run, kd_error *error) {
    json_t *stored = kd_checkpoint_get_metadata(checkpoint, "run"), *value;
    const char *key;
    json_object_foreach(run, key, value) {
        json_t *stored_value = json_object_get(stored, key); /* an earlier release lacks the keys that are newer */
        if (json_equal(value, stored_value ? stored_value : json_null()))
            continue;
        if (strcmp(key, "origin") == 0 && kd_are_origins_equivalent(value, stored_value))
            continue;
        char stored_text[256] = {};
        json_dumpb(stored_value, stored_text, sizeof stored_text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the checkpoint is from a run with other %s (the checkpoint has %s).\n"
                       "Repeat that run's command to resume it, or delete the checkpoint to start again.",
                       checkpoint->options.path, key, *stored_text ? stored_text : "none");
    }
    return KD_OK;
}

kd_status kd_checkpoint_open(kd_checkpoint *checkpoint, const kd_checkpoint_options *options, json_t *run,
                             const kd_context *context, kd_error *error) {
    *checkpoint = (kd_checkpoint){.last_write_time = omp_get_wtime(), .context = context};
    KD_CHECK(KD_ALLOCATED(run, error));
    if (!options || !options->path || !kd_is_root_rank(context->team))
        return KD_OK;
    checkpoint->options = *options;
    if (!kd_file_exists(options->path)) {
        if (options->resume)
            kd_emit_warning(context, "there is no checkpoint at %s, so the run starts from the beginning",
                            options->path);
        KD_CHECK(kd_tensors_new(&checkpoint->tensors, KIND, error));
        return kd_tensors_annotate(checkpoint->tensors, json_pack("{s:O}", "run", run), error);
    }
    if (!options->resume)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: an unfinished run left this checkpoint. Add --resume to continue from it, or delete it.",
                       options->path);
    KD_CHECK(kd_tensors_load(&checkpoint->tensors, options->path, KIND, error));
    KD_CHECK(check_same_run(checkpoint, run, error));
    kd_emit_warning(context, "resuming from %s", options->path);
    return KD_OK;
}

/* Unlike an output, it is also written after a cancellation. */
static kd_status write_checkpoint(const kd_checkpoint *checkpoint, kd_error *error) {
    kd_notify_writing(checkpoint->context, true);
    return kd_end_writing(checkpoint->context, kd_tensors_save(checkpoint->tensors, checkpoint->options.path, error));
}

kd_status kd_checkpoint_close(kd_checkpoint *checkpoint, kd_status run_status, kd_error *error) {
    if (run_status == KD_CANCELLED && checkpoint->tensors) {
        kd_status save_status = write_checkpoint(checkpoint, error);
        if (save_status == KD_OK)
            kd_error_append(error, ". The state is in %s; repeat the command with --resume to continue.",
                            checkpoint->options.path);
        else
            run_status = save_status;
    }
    kd_tensors_free(checkpoint->tensors);
    checkpoint->tensors = nullptr;
    return run_status;
}

json_t *kd_checkpoint_get_metadata(const kd_checkpoint *checkpoint, const char *stage) {
    return checkpoint->tensors ? json_object_get(kd_tensors_get_record(checkpoint->tensors), stage) : nullptr;
}

typedef struct tensor_info {
    char name[64];
    kd_shape shape;
} tensor_info;

static tensor_info describe_tensor(kd_stage stage, size_t i) {
    tensor_info info = {.shape = {2, {stage.matrices[i].row_count, stage.matrices[i].column_count}}};
    snprintf(info.name, sizeof info.name, "%s.%zu", stage.name, i);
    return info;
}

kd_status kd_checkpoint_restore(const kd_checkpoint *checkpoint, kd_stage stage, kd_error *error) {
    for (size_t i = 0; i < stage.matrix_count; i++) {
        tensor_info info = describe_tensor(stage, i);
        float *values = kd_alloc(kd_shape_count_elements(info.shape), sizeof *values);
        KD_CHECK(KD_ALLOCATED(values, error));
        kd_status status = kd_tensors_read(values, checkpoint->tensors, info.name, info.shape, error);
        KD_RUN(stage.device, upload, stage.matrices[i], values);
        free(values);
        KD_CHECK(status);
    }
    return kd_device_get_status(stage.device, error);
}

bool kd_checkpoint_is_due(const kd_checkpoint *checkpoint) {
    return checkpoint->tensors && omp_get_wtime() - checkpoint->last_write_time >= checkpoint->options.seconds;
}

kd_status kd_checkpoint_save(kd_checkpoint *checkpoint, kd_stage stage, json_t *metadata, kd_error *error) {
    if (!checkpoint->tensors) {
        json_decref(metadata);
        return KD_OK;
    }
    KD_CHECK(kd_tensors_annotate(checkpoint->tensors, json_pack("{s:o}", stage.name, metadata), error));
    for (size_t i = 0; i < stage.matrix_count; i++) {
        tensor_info info = describe_tensor(stage, i);
        float *values;
        KD_CHECK(kd_tensors_write(&values, checkpoint->tensors, info.name, info.shape, error));
        KD_RUN(stage.device, download, values, stage.matrices[i]);
    }
    KD_CHECK(kd_device_get_status(stage.device, error));
    if (!kd_checkpoint_is_due(checkpoint))
        return KD_OK;
    KD_CHECK(write_checkpoint(checkpoint, error));
    checkpoint->last_write_time = omp_get_wtime();
    return KD_OK;
}

kd_status kd_checkpoint_fail_corrupt(const kd_checkpoint *checkpoint, kd_error *error) {
    return KD_FAIL(error, KD_ERROR_INPUT, "%s: the checkpoint is corrupt; delete it to start again",
                   checkpoint->options.path ? checkpoint->options.path : "rank 0");
}
