/* A signature recognises the rows of a set from 8 bytes each, also after rounding has changed them.
 *
 * The leading columns of a row are summed into 16 coordinates, and its key has each coordinate's cell on a grid, modulo
 * 16. A row matches a key if each coordinate is in the key's cell or within a quarter of a cell of it. */
#ifndef KD_STATS_SIGNATURE_H
#define KD_STATS_SIGNATURE_H

#include "stats/row_set.h"

enum { KD_SIGNATURE_COORDINATE_COUNT = 16 };

typedef struct kd_signature {
    float scales[KD_SIGNATURE_COORDINATE_COUNT]; /* cells per unit of each coordinate */
    size_t key_count;                            /* 0 if there is no signature */
    uint64_t *keys;                              /* in ascending order */

    /* Set by kd_signature_index(). A bucket has the keys with the same leading four cells. */
    uint32_t *bucket_starts;
    uint64_t *bucket_masks; /* for each of the next four coordinates, 16 bits that say which cells occur */
} kd_signature;

/* Creates the signature of `set`, which has no keys if the rows are too short. The arrays belong to `arena`. */
kd_status kd_signature_fit(kd_signature *out, kd_arena *arena, kd_row_set set, kd_error *error);

/* Prepares a signature with scales and keys for matching. The index belongs to `arena`. */
kd_status kd_signature_index(kd_signature *signature, kd_arena *arena, kd_error *error);

/* Sets is_match: [features->row_count], and returns the number of matches. The signature must be indexed, and the width
 * at least KD_SIGNATURE_COORDINATE_COUNT. */
size_t kd_signature_match(bool *is_match, const kd_signature *signature, const kd_features *features);

#endif
