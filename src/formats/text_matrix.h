/* A numeric matrix in delimited text, with an optional header and an optional column of ids. */
#ifndef KD_FORMATS_TEXT_MATRIX_H
#define KD_FORMATS_TEXT_MATRIX_H

#include "core/ids.h"

typedef struct kd_text_matrix {
    size_t row_count, column_count;
    double *values;            /* [row_count, column_count]; NaN for a missing cell */
    uint32_t *lines;           /* each row's line, from 1 */
    kd_ids *ids;               /* NULL without an id column; a column of row numbers is dropped */
    kd_ids *names;             /* the column names; NULL unless a header gives each column a distinct name */
    bool may_have_row_numbers; /* whether the id column is unnamed, or named like an index */
    bool is_native;            /* whether it has the header that Kindred writes, so that every row and column is data */
} kd_text_matrix;

/* Parses `contents`, the bytes of the file at `path`. Free `out` whether or not this succeeds.
 *
 * has_indices: the values are expected to be integers, so ascending integers are not taken for a header or for ids. */
kd_status kd_text_matrix_parse(kd_text_matrix *out, kd_string_view contents, bool has_indices, const char *path,
                               kd_error *error);
void kd_text_matrix_free(kd_text_matrix *matrix);

#endif
