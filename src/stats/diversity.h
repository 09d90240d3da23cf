/* Measures of how varied the rows of a matrix are. */
#ifndef KD_STATS_DIVERSITY_H
#define KD_STATS_DIVERSITY_H

#include "stats/row_set.h"

/* The leading principal axes on which the skewness is measured. */
enum { KD_DIVERSITY_AXIS_COUNT = 256 };

typedef struct kd_diversity {
    double effective_rank; /* the exponential of the entropy of the normalised principal variances */

    /* Of the cosines between whitened rows. It is 0 for one Gaussian cloud, and rises with the number of axes that
     * separate clusters. */
    double skewness;

    double concentration; /* the squared norm of the mean, over the total variance */
} kd_diversity;

/* Measures a sample of fixed size, so that sets of different sizes are comparable. The set must have more than
 * KD_DIVERSITY_AXIS_COUNT rows and columns. */
kd_status kd_measure_diversity(kd_diversity *out, kd_row_set set, kd_error *error);

#endif
