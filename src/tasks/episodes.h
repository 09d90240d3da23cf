/* Tasks over a set of images, and batches of episodes drawn from them. */
#ifndef KD_TASKS_EPISODES_H
#define KD_TASKS_EPISODES_H

#include "compute/ops.h"
#include "core/communicator.h"
#include "core/features.h"
#include "core/sparse.h"

constexpr int KD_MAX_TRIALS = 1024;

typedef struct kd_task_set {
    kd_sparse positives; /* [latents, images] */
    size_t trial_count;  /* per episode */
    uint32_t *latents;   /* those that are tasks: they have enough positives and negatives for any episode */
    size_t task_count;
    float scale;        /* what outcomes are divided by as feedback */
    uint32_t first_row; /* of these images in the learner's matrix of images */

    /* For dense tasks, whose negatives also have outcomes: that of image i is row dense_rows[i] minus the threshold. */
    const kd_features *dense;
    const uint32_t *dense_rows;
    const float *thresholds;
} kd_task_set;

/* Returns the standard deviation of `values`, or their magnitude if they are all equal, as in binary tasks. */
float kd_compute_outcome_scale(const float *values, size_t value_count);

/* Creates a set over the `row_count` listed `rows` of a task matrix. It has no tasks until kd_task_set_select(). */
kd_status kd_task_set_new(kd_task_set *set, kd_arena *arena, const kd_sparse *matrix, const uint32_t *rows,
                          size_t row_count, kd_error *error);

/* Selects the latents that allow episodes of `trial_count` trials, from the tasks of `candidates` unless that is
 * nullptr. */
void kd_task_set_select(kd_task_set *set, size_t trial_count, const kd_task_set *candidates);

/* The row of the learner's image matrix that represents a feedback of 1. */
constexpr int KD_FEEDBACK_ROW = 0;

/* Episodes, with each distinct image listed once. */
typedef struct kd_batch {
    size_t episode_count, trial_count;
    size_t first_episode;  /* the index of the first episode in its step or list */
    kd_trial *sequence;    /* [episodes, trials] */
    size_t positive_count; /* in `sequence` */
    bool all_outcomes;     /* whether the outcomes of negatives enter the loss */
    uint32_t *rows;        /* of each slot's image; slot 0 is the feedback */
    size_t slot_count;
    uint32_t *row_slots; /* scratch: each row's slot; all zeros between draws */
} kd_batch;

/* Returns the maximum slot count for `trial_count` trials and an image matrix of `row_count` rows. */
static inline size_t kd_get_max_slot_count(size_t trial_count, size_t row_count) {
    return kd_min(trial_count + 1, row_count);
}

/* Allocates a batch of up to `trial_count` trials in total, for an image matrix of `row_count` rows. */
kd_status kd_batch_new(kd_batch *batch, kd_arena *arena, size_t trial_count, size_t row_count, kd_error *error);

/* Assigns the slots and the feedback. On entry, each trial's `slot` holds its image's row. */
void kd_batch_finish(kd_batch *batch, float scale);

/* Draws `shard` of a training step's `episode_count` episodes, each from a random task. */
void kd_batch_draw(kd_batch *batch, const kd_task_set *set, uint64_t key, size_t episode_count, kd_shard shard);

/* Draws `episode_count` episodes, starting at index `first`, of a fixed list that cycles through the tasks. */
void kd_batch_list(kd_batch *batch, const kd_task_set *set, uint64_t key, size_t first, size_t episode_count);

#endif
