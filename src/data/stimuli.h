/* The images that human data names, and their rows in each representation. */
#ifndef KD_DATA_STIMULI_H
#define KD_DATA_STIMULI_H

#include "core/features.h"
#include "formats/coded_table.h"

#include <kindred/eval.h>

static constexpr int KD_UNKNOWN_BASE = -1;

typedef struct kd_stimuli {
    kd_arena arena;
    const char *path; /* what messages call the data */
    const kd_eval *eval;
    kd_ids *images;
    uint32_t *first_lines; /* the line that first names each image; 0 where the data has no lines */
    size_t first_line_capacity;

    bool is_numbered;   /* the images are numbers that no list of items has named: indices or ids */
    bool is_positional; /* the images are the rows of a matrix without ids */
    int given_base;     /* what indices count from, if the caller says */

    /* Set by kd_stimuli_join(). The first three have an element per representation. */
    const kd_features **features;
    kd_features **grouped_features; /* with a row per directory, if images are matched that way */
    uint32_t **rows;                /* each image's row, or KD_NONE */
    bool *is_missing;               /* per image: whether any representation lacks it */
    const char *joined_by;
} kd_stimuli;

/* The first starts without images. The second takes the `row_count` rows of a matrix, whose `ids` may be NULL. Free the
 * stimuli whether or not these succeed. */
kd_status kd_stimuli_new(kd_stimuli *stimuli, const char *path, const kd_eval *eval, kd_error *error);
kd_status kd_stimuli_from_rows(kd_stimuli *stimuli, const char *path, const kd_ids *ids, size_t row_count,
                               const kd_eval *eval, kd_error *error);
void kd_stimuli_free(kd_stimuli *stimuli);

/* Returns the image name in `cell`. A spreadsheet or pandas may have turned 3 into 3.0, which this undoes. */
kd_string_view kd_parse_image_name(const char *cell);

/* Sets `*image` to the index of the image in a cell, and adds the image if it is new. An empty cell is an error. */
kd_status kd_stimuli_read_cell(uint32_t *image, kd_stimuli *stimuli, const kd_coded_table *table, size_t column,
                               size_t row, kd_error *error);

/* Call once all images are added. Decides whether they are names or indices, and names indices by eval->items. */
kd_status kd_stimuli_resolve_ids(kd_stimuli *stimuli, kd_error *error);

/* Finds each image's row in each of eval->representations. */
kd_status kd_stimuli_join(kd_stimuli *stimuli, const kd_context *context, kd_error *error);

/* Returns the images that every representation has, in ascending order, or NULL when out of memory. */
uint32_t *kd_stimuli_list_present(size_t *image_count, kd_stimuli *stimuli);

/* Copies the features of `images` in one representation to out: [image_count, width]. */
void kd_stimuli_gather(double *out, const kd_stimuli *stimuli, size_t representation_index, const uint32_t *images,
                       size_t image_count);

#endif
