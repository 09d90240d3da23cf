/* Class separation: the fraction of the variance of unit-length rows that lies between classes. */
#ifndef KD_EVAL_SEPARATION_H
#define KD_EVAL_SEPARATION_H

#include "data/labels.h"
#include "stats/hsic.h"

/* Computes the separation in each sample.
 *
 * pooled:   receives [samples], weighting classes by their size. It must be NULL if the classes overlap.
 * averaged: receives [samples], weighting classes equally.
 * rows:     the row in `features` of each image that the memberships and the resamples index. */
kd_status kd_compute_separation(double *pooled, double *averaged, const kd_features *features, const uint32_t *rows,
                                const kd_labels *labels, const kd_resamples *resamples, kd_error *error);

#endif
