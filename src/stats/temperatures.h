/* A hierarchical softmax choice model: each participant's log temperature has a normal prior that is estimated from all
 * participants. No result depends on the unit of the logits. */
#ifndef KD_STATS_TEMPERATURES_H
#define KD_STATS_TEMPERATURES_H

#include "core/memory.h"

#include <stdint.h>

typedef struct kd_choice_data {
    size_t participant_count;
    const size_t *starts;     /* of each participant's trials, and their end */
    size_t alternative_count; /* the rejected options of a trial: 1 or 2 */
    const double *gaps;       /* [trials, alternative_count]: each rejected option's logit minus the chosen option's */
    size_t fold_count;        /* trial t is in fold t % fold_count. A single fold is scored in sample */

    /* Optional, with two alternatives, which follow the chosen position cyclically. Each participant then has a bias
     * for each of the three positions, and those are pooled too. */
    const uint8_t *chosen_positions;
} kd_choice_data;

/* nll:          [trials]; receives each trial's clipped NLL under the posterior given the other folds.
 * temperatures: [participant_count]; receives the posterior geometric means given all trials. */
kd_status kd_fit_pooled_temperatures(double *nll, double *temperatures, const kd_choice_data *data, kd_error *error);

#endif
