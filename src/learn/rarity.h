/* The rarity of each training image. Frequent categories dominate the unweighted mean of a photo collection, whereas
 * the stimuli that a representation is later applied to resemble its rare images. */
#ifndef KD_LEARN_RARITY_H
#define KD_LEARN_RARITY_H

#include "learn/whitening.h"

typedef struct kd_rarity {
    /* [training images]: the rank of the Mahalanobis distance, from 0 to 1. Ranks limit the effect of outliers. */
    double *ranks;
    double *centre; /* [width], the mean of the rarest tenth */
} kd_rarity;

/* The arrays belong to `arena`. */
kd_status kd_rarity_fit(kd_rarity *out, kd_arena *arena, const kd_corpus *corpus, const kd_whitening *whitening,
                        kd_error *error);

#endif
