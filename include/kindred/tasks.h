/* Tasks, and the sparse autoencoder (SAE) that finds them in features.
 *
 * A function that returns kd_status sets its outputs only on success. On failure it describes the cause in `error`,
 * which may be NULL. */
#ifndef KINDRED_TASKS_H
#define KINDRED_TASKS_H

#include <kindred/features.h>

typedef struct kd_tasks kd_tasks; /* sparse [images, latents]; a column that is non-zero often enough is a task */
typedef struct kd_sae kd_sae;

/* Reads a task matrix, and its ids as kd_features_load() does.
 *
 * out:   receives the tasks; free them with kd_tasks_free().
 * path:  a SciPy sparse matrix (.npz: CSR, CSC or COO), or the HDF5 file of the paper's code.
 * items: the ids of the rows if the file has no sidecar, which are copied; or NULL. */
KD_API kd_status kd_tasks_load(kd_tasks **out, const char *path, const kd_ids *items, kd_error *error);

/* Writes `tasks` as a SciPy CSR matrix, and their ids as a sidecar file.
 *
 * path: must end in ".npz"; another name is KD_ERROR_OPTION. */
KD_API kd_status kd_tasks_save(const kd_tasks *tasks, const char *path, kd_error *error);

/* A sparse matrix in SciPy's CSR layout: row r has the entries row_starts[r] .. row_starts[r + 1] - 1. */
typedef struct kd_csr_matrix {
    size_t row_count, column_count, entry_count;
    const size_t *row_starts;       /* [row_count + 1] */
    const uint32_t *column_indices; /* [entry_count] */
    const float *values;            /* [entry_count] */
} kd_csr_matrix;

/* Creates tasks from a matrix in memory.
 *
 * out:    receives the tasks; free them with kd_tasks_free().
 * matrix: is validated and copied. Duplicate entries are summed, and zeros are dropped.
 * ids:    the id of each row, which is copied; or NULL.
 * name:   identifies the tasks in error messages. */
KD_API kd_status kd_tasks_new(kd_tasks **out, const kd_csr_matrix *matrix, const kd_ids *ids, const char *name,
                              kd_error *error);

/* Returns the matrix of `tasks`. Its arrays are valid until the tasks are freed. */
KD_API kd_csr_matrix kd_tasks_get_matrix(const kd_tasks *tasks);

/* Returns the ids of the rows of `tasks`, or NULL if they have none. They are valid until the tasks are freed. */
KD_API const kd_ids *kd_tasks_get_ids(const kd_tasks *tasks);

/* Frees `tasks`, which may be NULL. */
KD_API void kd_tasks_free(kd_tasks *tasks);

typedef struct kd_sae_options {
    size_t latents; /* KD_AUTO follows the number of images */
    size_t active;  /* latents kept per image; KD_AUTO follows the number of images */
    size_t epochs;  /* KD_AUTO follows the number of images */
    kd_precision precision;
} kd_sae_options;

/* Returns the default options, in which every count is KD_AUTO. */
KD_API kd_sae_options kd_sae_defaults(void);

/* Trains a top-k SAE. A cancelled run writes its checkpoint and returns KD_CANCELLED.
 *
 * out:        receives the SAE; free it with kd_sae_free().
 * features:   the training rows, at least as many as there are latents.
 * options:    from kd_sae_defaults(). An invalid value is KD_ERROR_OPTION.
 * checkpoint: where and how often to save the state; NULL disables checkpoints.
 * context:    the seed, threads, device and callbacks. */
KD_API kd_status kd_sae_train(kd_sae **out, const kd_features *features, const kd_sae_options *options,
                              const kd_checkpoint_options *checkpoint, const kd_context *context, kd_error *error);

/* Computes the active latents of each row with `sae`.
 *
 * out:      receives the tasks, with the ids of `features`; free them with kd_tasks_free().
 * features: a width or a known origin that differs from the SAE's is KD_ERROR_INPUT.
 * context:  the threads, device and callbacks. */
KD_API kd_status kd_sae_encode(kd_tasks **out, const kd_sae *sae, const kd_features *features,
                               const kd_context *context, kd_error *error);

/* Returns the origin of the features that `sae` takes. The pointer is valid until the SAE is freed. */
KD_API const kd_origin *kd_sae_origin(const kd_sae *sae);

/* Reads an SAE.
 *
 * out:     receives the SAE; free it with kd_sae_free().
 * name:    the path of a Kindred SAE; or a Prisma SAE's file, directory or Hub name.
 * context: the callbacks, for a download. */
KD_API kd_status kd_sae_load(kd_sae **out, const char *name, const kd_context *context, kd_error *error);

/* Writes `sae` to `path` as a safetensors file, and atomically replaces any existing file. */
KD_API kd_status kd_sae_save(const kd_sae *sae, const char *path, kd_error *error);

/* Serialises `sae` to the bytes that kd_sae_save() would write.
 *
 * bytes: receives the contents; free them with free().
 * size:  receives their length. */
KD_API kd_status kd_sae_serialize(char **bytes, size_t *size, const kd_sae *sae, kd_error *error);

/* Reads an SAE from a copy of the `size` bytes of its file.
 *
 * out:  receives the SAE on success; free it with kd_sae_free().
 * name: identifies the SAE in error messages. */
KD_API kd_status kd_sae_deserialize(kd_sae **out, const char *bytes, size_t size, const char *name, kd_error *error);

typedef struct kd_sae_shape {
    size_t input_width, latent_count, active_count;
} kd_sae_shape;

/* Returns the dimensions of `sae`. */
KD_API kd_sae_shape kd_sae_get_shape(const kd_sae *sae);

/* Frees `sae`, which may be NULL. */
KD_API void kd_sae_free(kd_sae *sae);

#endif
