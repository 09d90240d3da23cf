/* Signs that a matrix is not what features should be: a row of measurements for each image. None of them is proof, so
 * they are reported and the matrix is used as it is. */
#ifndef KD_CORE_FEATURE_DOUBTS_H
#define KD_CORE_FEATURE_DOUBTS_H

#include "core/features.h"
#include "core/result.h"

/* Warns about all-zero rows, a symmetric matrix, an unnamed column of labels and an unnamed summary row. Each warning
 * is also a note of `result`, unless that is NULL. */
void kd_report_feature_doubts(const kd_features *features, kd_result *result, const kd_context *context);

/* Warns if `ids`, which the input `name` has of its own, contradict `items`. Call it only if no other input needs the
 * items. Either list may be NULL. */
kd_status kd_report_unused_items(const kd_ids *ids, const char *name, const kd_ids *items, const kd_context *context,
                                 kd_error *error);

#endif
