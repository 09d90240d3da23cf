/* The catalogue of the paper's public data sets: their URLs and expected contents. */
#ifndef KD_NET_DATA_SETS_H
#define KD_NET_DATA_SETS_H

#include "core/memory.h"

typedef enum kd_content {
    KD_LINES_CONTENT,
    KD_MATRIX_CONTENT,
    KD_TABLE_CONTENT,
    KD_LEVELS_CONTENT,
    KD_BETAS_CONTENT,
    KD_MASKS_CONTENT,
    KD_IMAGES_CONTENT
} kd_content;

typedef struct kd_data_file {
    const char *path;   /* relative to the data directory */
    const char *url;    /* without the scheme; NULL if the provider's terms must be accepted first */
    const char *member; /* the file or directory to extract from a ZIP archive, "" for all; NULL if not an archive */
    kd_content content;
    size_t row_count, width; /* or the image count, or the trials per participant and the participant count */
    bool is_minimum_count;   /* `row_count` is a minimum, because the analyses exclude some rows */
    const char *columns;     /* the required columns of a table, separated by spaces */
    bool uses_plain_http;
} kd_data_file;

typedef struct kd_data_set {
    const char *name, *description;
    const char *terms;     /* instructions for a set that cannot be downloaded, or NULL */
    kd_data_file files[5]; /* ends with a zeroed entry */
} kd_data_set;

const kd_data_set *kd_get_data_set(size_t index); /* NULL past the last */

/* Returns the set that contains `path`, which is relative to the data directory, or NULL. */
const kd_data_set *kd_find_data_set_by_path(const char *path);

/* Returns `requested_directory`, or if that is NULL the default directory, allocated in `arena`. Returns NULL when out
 * of memory. */
const char *kd_get_data_directory(kd_arena *arena, const char *requested_directory);

#endif
