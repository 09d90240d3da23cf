/* Committing a matrix together with its sidecar files. */
#ifndef KD_FORMATS_MATRIX_OUTPUT_H
#define KD_FORMATS_MATRIX_OUTPUT_H

#include "formats/origin.h"

typedef struct kd_matrix_metadata {
    size_t row_count;
    const kd_ids *ids;        /* or NULL */
    bool is_container;        /* whether the format stores ids in the file itself */
    const kd_sidecar *origin; /* NULL for a matrix of tasks */
} kd_matrix_metadata;

/* Commits the written `matrix` with its sidecars, or nothing. If its path is a symbolic link, both the link and its
 * target get sidecars, so the matrix has its own ids and origin at either path. */
kd_status kd_matrix_commit(kd_output *matrix, kd_matrix_metadata metadata, kd_error *error);

#endif
