/* The task matrix: a row per image and a column per latent. */
#ifndef KD_TASKS_TASK_MATRIX_H
#define KD_TASKS_TASK_MATRIX_H

#include "core/sparse.h"

#include <kindred/tasks.h>

constexpr int KD_MAX_LATENTS = 1 << 22;
constexpr int KD_MAX_TASK_ROWS = 1 << 25;

struct kd_tasks {
    kd_arena arena;
    kd_sparse matrix; /* holds no zeros, and no column twice in a row */
    kd_ids *ids;      /* nullptr if the rows have none */
    const char *name; /* for messages */
};

/* Creates tasks with an empty matrix, and a copy of `ids` unless that is nullptr. Free them with kd_tasks_free(). */
kd_status kd_tasks_allocate(kd_tasks **out, const kd_ids *ids, const char *name, kd_error *error);

/* Like kd_tasks_save(), with cancellation. `context` may be NULL. */
kd_status kd_tasks_write(const kd_tasks *tasks, const char *path, const kd_context *context, kd_error *error);

#endif
