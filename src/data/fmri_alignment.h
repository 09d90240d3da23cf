/* Finding the trial or voxel of the responses that each row of a table describes. */
#ifndef KD_DATA_FMRI_ALIGNMENT_H
#define KD_DATA_FMRI_ALIGNMENT_H

#include "core/result.h"
#include "formats/coded_table.h"

/* The trials or the voxels of the responses. */
typedef struct kd_response_axis {
    size_t length;
    const char **names;       /* [length], or NULL. They may repeat. */
    bool has_tentative_names; /* they may as well be something else than ids */
} kd_response_axis;

/* A table of trials or voxels. */
typedef struct kd_axis_table {
    kd_coded_table cells;
    const char *noun; /* "trial" or "voxel" */

    /* cells.columns[0] was requested with `id_names`. Its numbers are indices only if it matches `index_names` too. */
    const char *id_names, *index_names;

    /* Only for trials: the column of images, and the ids that its cells stand for. A row whose image is absent or
     * marked has the code KD_NONE there. */
    const kd_coded_column *image_cells;
    kd_coded_column images;
} kd_axis_table;

/* The evidence that a table describes an axis, from none to the strongest. */
typedef enum kd_axis_fit { KD_FITS_NOT, KD_FITS_IN_PART, KD_FITS_BY_LENGTH, KD_FITS_BY_NAME } kd_axis_fit;

/* Returns whether the rows of `table`, with or without its excluded ones, are `length` in number. */
bool kd_could_have_length(const kd_axis_table *table, size_t length);

kd_status kd_measure_axis_fit(kd_axis_fit *out, const kd_axis_table *table, kd_response_axis axis, kd_error *error);

/* Sets indices: [row_count] to each row's index along `axis`, or to KD_NONE for an excluded row without a response.
 * Names decide, then a column of indices, then position. Fails if two orders are plausible, and adds a note to `result`
 * if names or numbers remain unused. `table` must fit the axis, and `responses` names its file in messages. */
kd_status kd_align_rows(uint32_t *indices, const kd_axis_table *table, kd_response_axis axis, const char *responses,
                        kd_result *result, kd_error *error);

/* Returns whether the names of `axis` are the numbers from 0 or from 1, in order. */
bool kd_are_names_counters(kd_response_axis axis);

static inline bool kd_is_row_marked(const kd_coded_table *table, size_t row) {
    return table->row_marks && table->row_marks[row] != KD_ROW_INCLUDED;
}

#endif
