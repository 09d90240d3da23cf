/* Reads one numeric array, and the names of its rows and columns, from memory or from a file of any supported format.
 */
#ifndef KD_FORMATS_ARRAY_READER_H
#define KD_FORMATS_ARRAY_READER_H

#include "core/input.h"
#include "formats/array_selection.h"
#include "formats/frame.h"
#include "formats/text_matrix.h"

typedef struct kd_array_reader {
    kd_array array; /* dimensions of size 1 are removed while the rank exceeds 2. `data` is NULL if deferred */
    size_t stored_rank, stored_row_count; /* the rank and the first dimension before that */
    kd_ids *ids;                          /* or NULL */
    kd_ids *tentative_ids; /* instead of `ids`: distinct strings, one for each row, under a name that says nothing */
    kd_array repeated_ids; /* instead of `ids`, with allows_repeated_ids: each row's name. `data` is NULL otherwise */
    kd_ids *column_names;  /* or NULL */
    const char *path;
    const char *array_name; /* in a container, or NULL */
    size_t series_length;   /* 1, unless the request accepts a series */

    kd_arena arena;
    kd_array_request request;
    kd_string_view contents;
    kd_container container;
    kd_array_choice choice;
    kd_frame frame;
    kd_text_matrix text_matrix;
} kd_array_reader;

/* Opens `input`: an array in memory, a file, or FILE:ARRAY for an array or a group in a container. Summary rows, and
 * columns that count or label the rows, are removed as table_labels.h describes. Close `reader` whether or not this
 * succeeds. */
kd_status kd_array_reader_open_with(kd_array_reader *reader, const kd_input *input, const kd_array_request *request,
                                    kd_error *error);

/* The same with a zeroed request. */
kd_status kd_array_reader_open(kd_array_reader *reader, const kd_input *input, kd_error *error);

/* Replaces the array and its names by those of element `index` of the series. */
kd_status kd_array_reader_seek(kd_array_reader *reader, size_t index, kd_error *error);

/* Reads the rows (axis 0) or columns (axis 1) of a matrix that the ascending `indices` select, deferred or not.
 * out: [index_count, column_count] for axis 0, and [row_count, index_count] for axis 1. */
kd_status kd_array_reader_read_slices(float *out, const kd_array_reader *reader, int axis, const uint32_t *indices,
                                      size_t index_count, kd_error *error);

void kd_array_reader_close(kd_array_reader *reader);

#endif
