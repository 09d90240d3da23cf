/* Dense tasks: each column of the features is a task. An image is positive above the column's median, and its
 * outcome is its value minus the median. */
#ifndef KD_TASKS_DENSE_TASKS_H
#define KD_TASKS_DENSE_TASKS_H

#include "core/features.h"
#include "tasks/task_matrix.h"

/* Creates the sparse matrix of positives.
 *
 * thresholds: receives [width] lower medians over the `row_count` rows listed in `rows`.
 * deviation: receives the standard deviation of all outcomes of those rows. */
kd_status kd_create_dense_tasks(kd_tasks **out, float *thresholds, float *deviation, const kd_features *features,
                                const uint32_t *rows, size_t row_count, kd_error *error);

#endif
