/* Features and ids from a kd_input, which may be a file or in memory. */
#ifndef KD_FORMATS_INPUT_OBJECTS_H
#define KD_FORMATS_INPUT_OBJECTS_H

#include "core/features.h"
#include "core/input.h"

/* Reads features from a file, a kd_features or a matrix. `items` names rows that have no ids, unless it is NULL.
 *
 * out: receives the features on success; free them with kd_features_free(). They borrow the input's values if those
 *      are row-major float32. */
kd_status kd_features_read_input(kd_features **out, const kd_input *input, const kd_ids *items, kd_error *error);

/* Reads ids from a file, or copies them. `out` receives NULL if `input` is NULL. */
kd_status kd_ids_read_input(kd_ids **out, const kd_input *input, kd_error *error);

#endif
