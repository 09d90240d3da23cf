/* Cosine similarities between a representation's rows, in float64. A row of zeros has no direction, and is an error. */
#ifndef KD_EVAL_COSINES_H
#define KD_EVAL_COSINES_H

#include "core/features.h"

typedef struct kd_cosines {
    size_t row_count, width;
    double *unit_rows; /* [row_count, width] */
    double *matrix;    /* [row_count, row_count], or NULL if single dot products are cheaper */
} kd_cosines;

/* Prepares for `lookup_count` similarities among the listed `rows`. A row may be KD_NONE if it is never looked up. The
 * arrays belong to `arena`. */
kd_status kd_cosines_new(kd_cosines *out, kd_arena *arena, const kd_features *features, const uint32_t *rows,
                         size_t row_count, size_t lookup_count, kd_error *error);

double kd_compute_cosine(const kd_cosines *cosines, size_t first, size_t second);

/* Returns the similarity between two of the listed rows, by their index in the list. */
static inline double kd_get_cosine(const kd_cosines *cosines, size_t first, size_t second) {
    return cosines->matrix ? cosines->matrix[first * cosines->row_count + second]
                           : kd_compute_cosine(cosines, first, second);
}

/* Sets out: [width] to `row` at length 1. */
kd_status kd_normalise_row(double *out, const kd_features *features, size_t row, kd_error *error);

/* Sets out: [rows] to every row's similarity with row `query`. */
kd_status kd_compute_query_cosines(double *out, const kd_features *features, size_t query, kd_error *error);

#endif
