/* Finding images among a matrix's rows by their ids. */
#ifndef KD_CORE_JOIN_H
#define KD_CORE_JOIN_H

#include "core/features.h"

/* Sets rows[i] to the index in `row_ids` that matches query i, or to KD_NONE. With KD_MATCH_FOLDER, `row_ids` are
 * directory names. */
kd_status kd_join_ids(uint32_t *rows, const kd_ids *query_ids, const kd_ids *row_ids, kd_match match, kd_error *error);

typedef enum kd_id_agreement {
    KD_IDS_UNRELATED, /* no id of one list matches an id of the other */
    KD_IDS_AGREE,     /* the ids that match are at the same index */
    KD_IDS_CONFLICT   /* some are not */
} kd_id_agreement;

/* Compares two lists that both claim to name the rows of one matrix. */
kd_status kd_compare_id_lists(kd_id_agreement *out, const kd_ids *first, const kd_ids *second, kd_error *error);

/* Returns the name of the image's directory, or the id without its extension if it has no directory. */
kd_string_view kd_get_directory_name(const char *id);

/* Returns whether two ids end in the same file name, ignoring an image extension. */
bool kd_is_same_file_name(const char *first_id, const char *second_id);

/* Appends to `error` that `id` is one of `missing_count` ids that the matrix lacks, and the likely reason. */
void kd_join_explain(kd_error *error, const char *id, size_t missing_count, size_t total_count, const kd_ids *row_ids,
                     const char *matrix_name);

/* Returns whether `id` would match `row_ids` with KD_MATCH_FOLDER, after grouping them by directory. */
bool kd_join_would_match_by_directory(const char *id, const kd_ids *row_ids);

/* Creates features with one row for each directory in the ids, whose id is the directory's name. Free them with
 * kd_features_free(). */
kd_status kd_features_group_by_directory(kd_features **out, const kd_features *features, kd_per_id per_id,
                                         kd_error *error);

#endif
