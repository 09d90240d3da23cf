/* Similarity queries about particular images. */
#ifndef KINDRED_SIMILARITY_H
#define KINDRED_SIMILARITY_H

#include <kindred/features.h>

/* Computes the representational dissimilarity matrix: 1 - cosine similarity for each pair of rows.
 *
 * out:      receives the [rows, rows] matrix with the same ids; free it with kd_features_free().
 * features: a row of zeros is KD_ERROR_INPUT.
 * context:  sets the thread count. */
KD_API kd_status kd_features_rdm(kd_features **out, const kd_features *features, const kd_context *context,
                                 kd_error *error);

/* Finds the row of an image, matching its id as an evaluation does.
 *
 * row:      receives the index of the row.
 * features: must have ids.
 * id:       an id that matches no row is KD_ERROR_INPUT. */
KD_API kd_status kd_features_find(size_t *row, const kd_features *features, const char *id, kd_error *error);

typedef struct kd_neighbour {
    size_t row;
    double similarity; /* cosine */
} kd_neighbour;

/* Finds the rows with the highest cosine similarity to one row.
 *
 * out:      an array of `count` elements that the caller provides; filled in order of descending similarity.
 * count:    the number of neighbours, which must be less than the number of rows.
 * features: the rows to search.
 * query:    the index of the query row, which is not its own neighbour. */
KD_API kd_status kd_features_nearest(kd_neighbour *out, size_t count, const kd_features *features, size_t query,
                                     kd_error *error);

/* The median over THINGS participants of the temperature fitted to the default model. */
#define KD_TYPICAL_TEMPERATURE 0.33

/* Predicts an odd-one-out choice, by a softmax over the cosine similarities of the three pairs.
 *
 * probabilities: receives the probability that each of `rows` is chosen.
 * features:      the representation.
 * rows:          the indices of three rows of `features`.
 * temperature:   divides the similarities; from 0.01 to 100, such as KD_TYPICAL_TEMPERATURE. */
KD_API kd_status kd_features_odd(double probabilities[3], const kd_features *features, const size_t rows[3],
                                 double temperature, kd_error *error);

#endif
