/* The data of a training run: its images, split into training and held-out sets, and the tasks over each set. */
#ifndef KD_LEARN_CORPUS_H
#define KD_LEARN_CORPUS_H

#include "core/features.h"
#include "tasks/episodes.h"

#include <kindred/model.h>

typedef struct kd_corpus {
    kd_arena arena;
    const kd_features *features; /* all the images */
    kd_features *owned_features; /* owns them if validation features were appended, or images excluded */
    size_t input_count;          /* the leading rows, which are not validation features */

    const kd_features *sae_input; /* the features to find tasks in, if the data has no tasks */
    kd_features *owned_sae_input; /* owns them if they are separate features and images were excluded */
    uint32_t *joined_rows;        /* for each row of `features`, its row in the tasks */

    /* The training images and then the held-out ones, in an order that their ids and the seed determine. */
    uint32_t *rows;      /* in the features */
    uint32_t *task_rows; /* in the tasks */
    size_t training_count, held_out_count;

    kd_task_set tasks, validation_tasks;
} kd_corpus;

/* Splits the images, and joins them to the rows of the task source. A run of 0 steps holds out nothing. Call
 * kd_corpus_free() even on failure. */
kd_status kd_corpus_new(kd_corpus *corpus, const kd_train_data *data, const kd_train_options *options,
                        const kd_context *context, kd_error *error);

/* Removes the images for which is_excluded: [features->row_count] is true from a new corpus, and splits the others as
 * if they had been the data. */
kd_status kd_corpus_exclude_images(kd_corpus *corpus, const bool *is_excluded, const kd_train_data *data,
                                   const kd_train_options *options, uint64_t seed, kd_error *error);

/* Selects the latents of `tasks` that have enough positives and negatives. Fails if they are fewer than
 * options->min_tasks. */
kd_status kd_corpus_set_tasks(kd_corpus *corpus, const kd_tasks *tasks, const kd_train_options *options,
                              const kd_context *context, kd_error *error);

/* The same, with each column of `source` as a task. `source` must outlive the corpus. */
kd_status kd_corpus_set_dense_tasks(kd_corpus *corpus, const kd_features *source, const kd_train_options *options,
                                    const kd_context *context, kd_error *error);
void kd_corpus_free(kd_corpus *corpus);

#endif
