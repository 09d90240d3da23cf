/* The participants' RDMs as ranks on the pairs of images that RSA uses, and their noise ceiling.
 *
 * Unit ranks are centred ranks scaled to length 1, so that their dot product is Spearman's correlation. */
#ifndef KD_EVAL_RSA_RANKS_H
#define KD_EVAL_RSA_RANKS_H

#include "data/rdms.h"

/* The arrays belong to the arena of `rdms`. */
typedef struct kd_ranked_rdms {
    kd_rdms *rdms;       /* each of which starts with the unit ranks of the usable pairs */
    bool *is_usable;     /* [pairs] */
    size_t usable_count; /* of the pairs */
    bool *is_observed;   /* [participants, usable pairs], or NULL if every participant has all of them */

    /* An item is an image with its duplicates. */
    size_t item_count;     /* of those with a usable pair */
    uint32_t *image_items; /* [images] */
} kd_ranked_rdms;

/* Selects the pairs, counts the others in `result`, and overwrites the values of `rdms` with unit ranks. */
kd_status kd_rank_rdms(kd_ranked_rdms *out, kd_rdms *rdms, kd_result *result, kd_error *error);

static inline double *kd_get_participant_ranks(const kd_ranked_rdms *ranked, size_t participant) {
    return ranked->rdms->values + participant * ranked->rdms->pair_count;
}

/* Replaces rdm: [pairs] by the unit ranks of the usable pairs, or by zeros if all are tied. Returns false when out of
 * memory. */
bool kd_rank_usable_pairs(double *rdm, const kd_ranked_rdms *ranked);

/* Sets out: [value_count] to the unit ranks of the `values` that `is_selected` marks, and to 0 elsewhere. `out` may be
 * `values`. Returns false when out of memory. */
bool kd_rank_selected(double *out, const double *values, const bool *is_selected, size_t value_count);

/* Adds the lower and the upper bound to `result`. */
kd_status kd_add_rsa_ceiling(kd_result *result, const kd_ranked_rdms *ranked, kd_error *error);

#endif
