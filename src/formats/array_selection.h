/* Deciding which of a container's arrays holds the data, and which names its rows. Size never decides. */
#ifndef KD_FORMATS_ARRAY_SELECTION_H
#define KD_FORMATS_ARRAY_SELECTION_H

#include "formats/container.h"

/* What the caller expects of an array. A zeroed request suits a matrix with a row per image. */
typedef struct kd_array_request {
    /* The conventional names, separated by '|', that select one of several arrays. NULL selects those of features. */
    const char *names;

    /* If set, only the arrays that it accepts are candidates, provided that there are any. The array has no data. */
    bool (*accepts)(const kd_array *array, const void *state);

    /* Returns the number of ids that the array needs, or 0 if it is unsuitable. NULL means one for each row. */
    size_t (*count_ids)(const kd_array *array, const void *state);
    const void *state;

    /* The names of a numeric column that has the rows' ids if its values are distinct; or NULL. */
    const char *id_column_names;

    bool accepts_vectors;     /* whether a vector is a candidate, like a matrix */
    bool accepts_series;      /* whether several arrays may be selected, if they are the elements of one list */
    bool allows_repeated_ids; /* whether rows may share a name, as trials do */
    bool keeps_all_columns;   /* whether columns that count or label the rows stay in the matrix */
    bool defers_data;         /* whether an HDF5 matrix is left unread, for kd_array_reader_read_slices() */
} kd_array_request;

typedef struct kd_array_choice {
    uint32_t *entries;
    size_t entry_count;
    bool are_rows; /* whether each entry is one row of the matrix */
} kd_array_choice;

/* Selects the entry `key`, or the data in the group `key`, or in the whole file if `key` is NULL. Fails, and names the
 * candidates, if that is ambiguous. The choice belongs to `container`. */
kd_status kd_select_arrays(kd_array_choice *out, kd_container *container, const char *key,
                           const kd_array_request *request, kd_error *error);

typedef struct kd_array_names {
    kd_array rows;      /* without data if there are none */
    const char *source; /* the name of that array */
    bool is_tentative;  /* whether nothing but its length suggests that it holds the ids */
    kd_array columns;   /* without data if there are none */
} kd_array_names;

/* Finds the arrays that name the `id_count` rows and the `column_count` columns of the entry at `index`. */
kd_status kd_select_names(kd_array_names *out, kd_container *container, size_t index, size_t id_count,
                          size_t column_count, kd_error *error);

#endif
