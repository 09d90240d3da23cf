/* A softmax choice among three positions, with a temperature and biases for the first and the third position. */
#ifndef KD_STATS_BIASED_CHOICE_H
#define KD_STATS_BIASED_CHOICE_H

#include <stddef.h>
#include <stdint.h>

/* Like kd_softmax_fit() with two alternatives, which follow the chosen position cyclically. chosen_positions:
 * [trial_count] has values 0 to 2. A bias is in [-10, 10], and is added to the logit before the temperature is applied.
 */
double kd_biased_choice_fit(double *nll, const double *gaps, const uint8_t *chosen_positions, size_t trial_count,
                            size_t fold_count);

#endif
