/* Participants' biases for three screen positions, with a normal prior that is estimated from all participants. */
#ifndef KD_STATS_POSITION_BIASES_H
#define KD_STATS_POSITION_BIASES_H

#include "stats/temperatures.h"

static constexpr size_t KD_NO_FOLD = SIZE_MAX;

typedef struct kd_position_biases {
    double weights[3];                  /* the exponential of each position's bias */
    double estimates[3], precisions[3]; /* scratch: the biases without pooling, and their inverse variances */
} kd_position_biases;

/* Takes one step of penalised quasi-likelihood on the trials outside `test_fold`, which may be KD_NO_FOLD.
 *
 * biases: [participant_count] are updated.
 * betas:  [participant_count] are the inverse temperatures. */
void kd_update_position_biases(kd_position_biases *biases, const kd_choice_data *data, const double *betas,
                               size_t test_fold);

#endif
