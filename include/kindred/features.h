/* Feature matrices, which have a row per image, and the ids that name their rows. */
#ifndef KINDRED_FEATURES_H
#define KINDRED_FEATURES_H

#include <kindred/core.h>

typedef struct kd_ids kd_ids;           /* distinct names, in order */
typedef struct kd_features kd_features; /* [rows, width] finite float32 values, with or without ids */

typedef enum kd_pooling {
    KD_POOL_AUTO, /* the patch mean, or for an encoder's short name what the paper takes */
    KD_POOL_CLS,  /* the class token */
    KD_POOL_MEAN, /* the mean of the patch tokens */
    KD_POOL_HEAD, /* the model's own summary of an image */
    KD_POOL_TASKS /* what gives the best tasks: the class token, or KD_POOL_AUTO's choice if there is none */
} kd_pooling;

/* The layer that stands for the output of an encoder's final norm. */
#define KD_FINAL (SIZE_MAX - 1)

/* Where in an encoder features are read. */
typedef struct kd_tap {
    kd_pooling pooling;
    size_t layer; /* a block, from 0, before any final norm; KD_FINAL for after that norm; or KD_AUTO */
} kd_tap;

/* The encoder and settings that produced some features. A zeroed origin is unknown. */
typedef struct kd_origin {
    char encoder[1024];   /* a short name, a Hub name or the path of a directory */
    uint64_t fingerprint; /* of its weights: the same under any name and in any layout */
    kd_tap tap;
    bool plain_pixels;      /* as in kd_extract_options */
    uint64_t preprocessing; /* a hash of the resizing, cropping and normalisation; 0 if unknown */
} kd_origin;

/* Returns the static name of `pooling`, such as "cls". */
KD_API const char *kd_pooling_name(kd_pooling pooling);

/* Fails with KD_ERROR_INPUT if both origins are known and differ. An unknown preprocessing matches any other.
 *
 * name, other_name: what the message calls the owners of `origin` and `other`. */
KD_API kd_status kd_origin_check(const kd_origin *origin, const char *name, const kd_origin *other,
                                 const char *other_name, kd_error *error);

/* Serialises an origin as the JSON that models and sidecar files record. An unknown origin is `null`.
 *
 * json: receives the text on success; free it with free(). */
KD_API kd_status kd_origin_describe(char **json, const kd_origin *origin, kd_error *error);

/* Reads the text of kd_origin_describe(). Any other JSON value gives an unknown origin. */
KD_API kd_status kd_origin_parse(kd_origin *out, const char *json, kd_error *error);

/* Copies `count` ids, without any blanks around them. An empty id, a line break and a duplicate are KD_ERROR_INPUT.
 *
 * out:  receives the ids on success; free them with kd_ids_free().
 * name: what messages call the list. */
KD_API kd_status kd_ids_create(kd_ids **out, const char *const *ids, size_t count, const char *name, kd_error *error);

/* Reads a text file with one id on each line.
 *
 * out: receives the ids on success; free them with kd_ids_free(). */
KD_API kd_status kd_ids_load(kd_ids **out, const char *path, kd_error *error);

/* Returns the number of ids. */
KD_API size_t kd_ids_count(const kd_ids *ids);

/* Returns the id at `index`, which must be below kd_ids_count(). The string belongs to `ids`. */
KD_API const char *kd_ids_get(const kd_ids *ids, size_t index);

/* Frees the ids, which may be NULL. */
KD_API void kd_ids_free(kd_ids *ids);

/* Returns the path of the sidecar file with the ids of the matrix at `path`: X.ids.txt for X.npy. The caller frees it.
 * Returns NULL when out of memory. */
KD_API char *kd_ids_path(const char *path);

/* Copies a matrix. NaN and infinite values are KD_ERROR_INPUT.
 *
 * out:    receives the features on success; free them with kd_features_free().
 * values: [rows, width], row-major.
 * ids:    [rows], as for kd_ids_create(); or NULL.
 * name:   what messages call the matrix. */
KD_API kd_status kd_features_new(kd_features **out, const float *values, size_t rows, size_t width,
                                 const char *const *ids, const char *name, kd_error *error);

/* Reads a matrix in any format of docs/files.md, with the ids that are in it or in its sidecar file.
 *
 * out:   receives the features on success; free them with kd_features_free().
 * items: names the rows if the file has no ids; may be NULL. */
KD_API kd_status kd_features_load(kd_features **out, const char *path, const kd_ids *items, kd_error *error);

/* Writes the format that `path` ends in: .npy with the ids in a sidecar file, or .h5 or .csv with the ids inside. A
 * known origin and the training rows go to another sidecar file. */
KD_API kd_status kd_features_save(const kd_features *features, const char *path, kd_error *error);

/* Fails with KD_ERROR_OPTION unless `path` ends in an extension that kd_features_save() writes. */
KD_API kd_status kd_features_check_name(const char *path, kd_error *error);

/* Concatenates the rows of `count` matrices. Their widths and origins must agree, and no id may occur twice.
 * Columns that have names are aligned by name.
 *
 * out: receives the features on success; free them with kd_features_free(). */
KD_API kd_status kd_features_stack(kd_features **out, const kd_features *const *parts, size_t count, kd_error *error);

/* Return the number of rows, and the number of columns. */
KD_API size_t kd_features_rows(const kd_features *features);
KD_API size_t kd_features_width(const kd_features *features);

/* Returns the row-major values, which belong to the features, as does what the next three functions return. */
KD_API const float *kd_features_values(const kd_features *features);

/* Return the id of `row`, and all the ids. Both return NULL if the features have no ids. */
KD_API const char *kd_features_id(const kd_features *features, size_t row);
KD_API const kd_ids *kd_features_get_ids(const kd_features *features);

/* Returns the origin, which is zeroed if it is unknown. */
KD_API const kd_origin *kd_features_origin(const kd_features *features);

/* Records `origin` as that of the features. It fails with KD_ERROR_INPUT if they are known to have another. */
KD_API kd_status kd_features_declare(kd_features *features, const kd_origin *origin, kd_error *error);

/* Returns whether `row` is the representation of an image that its model was trained on. kd_model_project() marks such
 * rows, and saving, loading and stacking keep the marks. */
KD_API bool kd_features_is_training_row(const kd_features *features, size_t row);

/* Returns the number of those rows.
 *
 * hashes: receives a hash of each one's values, for kd_input.training_hashes; may be NULL. */
KD_API size_t kd_features_hash_training_rows(uint64_t *hashes, const kd_features *features);

/* Frees the features, which may be NULL. */
KD_API void kd_features_free(kd_features *features);

typedef enum kd_match {
    KD_MATCH_NAME,  /* exactly, or else by the end of the path without its extension, where that is unique */
    KD_MATCH_FOLDER /* by the directory that an image is in */
} kd_match;

/* What represents a directory that has several rows: nothing, which is an error; its first row; or their mean. */
typedef enum kd_per_id { KD_PER_ID_REFUSE, KD_PER_ID_FIRST, KD_PER_ID_MEAN } kd_per_id;

/* How the images that other data names are found among a matrix's rows. Zeroed options are the defaults. */
typedef struct kd_join_options {
    kd_match match;
    kd_per_id per_id;
    bool skip_missing; /* leave out what has no row, and count it, instead of failing */
} kd_join_options;

#endif
