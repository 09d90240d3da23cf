/* Precomputed RDMs: square, triangular or condensed, for one participant or several, with the names of their images. */
#ifndef KD_DATA_RDM_FILE_H
#define KD_DATA_RDM_FILE_H

#include "formats/array_reader.h"

/* A stack of matrices in one array. A file may hold a series of them, with a participant in each. */
typedef struct kd_rdm_stack {
    size_t participant_count, image_count;
    size_t participant_stride, entry_stride;
    bool is_condensed;
} kd_rdm_stack;

typedef struct kd_rdm_file {
    kd_rdm_stack stack;     /* the current one */
    kd_array_reader reader; /* its `ids` name that stack's images, or are NULL */
    bool is_named_by_items;

    const kd_input *input;
    const kd_ids *items;
    size_t expected_image_count;
    uint32_t *columns; /* each image's column, if a square table lists its columns in another order than its rows */
} kd_rdm_file;

/* Opens the file, which has file->reader.series_length stacks. Close it whether or not this succeeds.
 *
 * items:                names the images if nothing else does; may be NULL.
 * expected_image_count: decides which axis has the pairs, if either could. */
kd_status kd_rdm_file_open(kd_rdm_file *file, const kd_input *input, const kd_ids *items, size_t expected_image_count,
                           kd_error *error);
void kd_rdm_file_close(kd_rdm_file *file);

/* Makes stack `index` the current one. Call it with 0, 1 and so on. */
kd_status kd_rdm_file_load_stack(kd_rdm_file *file, size_t index, kd_error *error);

/* Reads one participant's dissimilarities among images: [image_count] of the current stack, in condensed form. Fails
 * unless the matrix is symmetric or triangular. */
kd_status kd_rdm_file_read(double *out, const kd_rdm_file *file, size_t participant, const uint32_t *images,
                           size_t image_count, kd_error *error);

#endif
