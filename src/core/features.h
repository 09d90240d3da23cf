/* The feature matrix. */
#ifndef KD_CORE_FEATURES_H
#define KD_CORE_FEATURES_H

#include "core/ids.h"

#define KD_MAX_ROWS ((size_t)INT32_MAX)

struct kd_features {
    size_t row_count, width;
    float *values;
    bool is_borrowed;       /* whether `values` belongs to the caller, and is read-only */
    kd_ids *ids;            /* NULL if the rows have none */
    kd_ids *column_names;   /* NULL if the columns have none, or are only numbered in order */
    bool is_named_by_items; /* whether `ids` are a copy of the caller's list of items */
    char *name;             /* for messages: usually the file */
    kd_origin origin;
    bool *is_training_row; /* [row_count], or NULL for none; see kd_features_is_training_row() */
};

static inline float *kd_features_get_row(const kd_features *features, size_t row) {
    return features->values + row * features->width;
}

/* Creates a zeroed matrix, with a copy of `ids` unless that is NULL. Free it with kd_features_free(). */
kd_status kd_features_allocate(kd_features **out, size_t row_count, size_t width, const kd_ids *ids, const char *name,
                               kd_error *error);

/* Like kd_features_allocate(), but borrows `values` unless that is NULL. They must outlive the matrix. */
kd_status kd_features_wrap(kd_features **out, const float *values, size_t row_count, size_t width, const kd_ids *ids,
                           const char *name, kd_error *error);

/* kd_features_free() for [[gnu::cleanup]]. */
static inline void kd_features_release(kd_features *const *features) {
    kd_features_free(*features);
}

/* Copies the origin and the column names of `source`. */
kd_status kd_features_copy_description(kd_features *features, const kd_features *source, kd_error *error);

/* Copies the rows of `features` for which is_dropped: [row_count] is false, with their ids and description. */
kd_status kd_features_drop_rows(kd_features **out, const kd_features *features, const bool *is_dropped,
                                kd_error *error);

/* Appends the id of the next row, which came from `source`. */
kd_status kd_features_add_id(kd_features *features, const char *id, const char *source, kd_error *error);

/* Fails unless the features have the `width` that a model or SAE expects. The message calls it `consumer_name`. */
kd_status kd_features_check_width(const kd_features *features, size_t width, const char *consumer_name,
                                  kd_error *error);

/* Appends the encoder of a known `origin`, and the options that select its tap. */
void kd_error_append_origin(kd_error *error, const kd_origin *origin);

size_t kd_count_not_finite(const float *values, size_t count);

/* Fails if any value is NaN or infinite. The message locates the first, and gives their number. */
kd_status kd_features_check_finite(const kd_features *features, kd_error *error);

/* Marks `row`. */
kd_status kd_features_mark_training_row(kd_features *features, size_t row, kd_error *error);

/* Allocates features->is_training_row, all false, unless it exists. */
kd_status kd_features_allocate_training_rows(kd_features *features, kd_error *error);

/* Copies the marks of all the rows of `source` to those of `features` from `first_row` on. */
kd_status kd_features_copy_training_rows(kd_features *features, size_t first_row, const kd_features *source,
                                         kd_error *error);

/* Marks the rows whose hash is among hashes: [hash_count], which ascend. */
kd_status kd_features_mark_training_rows(kd_features *features, const uint64_t *hashes, size_t hash_count,
                                         kd_error *error);

#endif
