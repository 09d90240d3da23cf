/* Affine maps as transforms: a network's layer in float32, and a statistical fit in float64. Both borrow their arrays,
 * so there is nothing to free. */
#ifndef KD_TRANSFORMS_AFFINE_H
#define KD_TRANSFORMS_AFFINE_H

#include "transforms/transform.h"

#include <kindred/model.h>

/* output = weight input + bias, in float32. */
typedef struct kd_affine_transform {
    kd_transform base;
    kd_affine_map map;
} kd_affine_transform;

kd_affine_transform kd_make_affine_transform(kd_affine_map map);

/* output = weight (input - mean) / divisors, in float64. Centring first avoids the cancellation that a bias would cause
 * in directions of small variance. */
typedef struct kd_centred_map {
    size_t input_width, output_width;
    const double *mean;     /* [input_width] */
    const double *weight;   /* [output_width, input_width], or nullptr for the identity */
    const double *divisors; /* [output_width], or nullptr for ones */
} kd_centred_map;

typedef struct kd_centred_transform {
    kd_transform base;
    kd_centred_map map;
} kd_centred_transform;

kd_centred_transform kd_make_centred_transform(kd_centred_map map);

#endif
