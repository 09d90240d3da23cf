/* Trials of category learning and of reward learning. */
#ifndef KD_DATA_LEARNING_TRIALS_H
#define KD_DATA_LEARNING_TRIALS_H

#include "data/stimuli.h"
#include "data/trial_table.h"

/* The value is the number of images in a trial. A category trial shows one image and then its label. A reward trial
 * shows two images and then both rewards. */
typedef enum kd_learning_task { KD_CATEGORY_LEARNING = 1, KD_REWARD_LEARNING = 2 } kd_learning_task;

static constexpr uint8_t KD_NO_CHOICE = 2;

/* The trials are sorted by participant and then by their number. */
typedef struct kd_learning_trials {
    kd_stimuli stimuli; /* whose arena owns the arrays */
    kd_ids *participant_ids;
    size_t trial_count, dropped_counts[KD_ROW_MARK_COUNT];
    size_t dropped_participant_count; /* of those whose rows were all dropped */
    uint32_t *participants;           /* [trial_count], indices into participant_ids */
    uint32_t *images;                 /* [trial_count, images per trial] */
    double *outcomes;                 /* the same shape: each image's label or reward */
    uint8_t *choices;                 /* [trial_count]: 0, 1 or KD_NO_CHOICE */
} kd_learning_trials;

/* Free the trials whether or not this succeeds. */
kd_status kd_learning_trials_load(kd_learning_trials *out, const kd_input *input, kd_learning_task task,
                                  const kd_eval *eval, kd_error *error);
void kd_learning_trials_free(kd_learning_trials *trials);

#endif
