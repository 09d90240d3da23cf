/* Choices among three images: the odd one out, or which of two options is more like an anchor. */
#ifndef KD_DATA_TRIPLETS_H
#define KD_DATA_TRIPLETS_H

#include "data/stimuli.h"
#include "data/trial_table.h"

/* The columns of a table of triplets, as in kd_column_request.names. */
typedef struct kd_triplet_layout {
    const char *image_columns[3], *choice_column;

    /* The first image is an anchor, which cannot be chosen. A choice then names an image, or is one of the labels of
     * its position. Without an anchor, a choice names an image or is a position's number. */
    bool has_anchor;
    const char *choice_labels[3];
} kd_triplet_layout;

extern const kd_triplet_layout kd_odd_one_out_layout;

typedef struct kd_triplet {
    uint32_t images[3];              /* in the order of their columns */
    uint32_t choice : 2, group : 30; /* the choice is an index into `images` */
} kd_triplet;

typedef struct kd_triplets {
    kd_stimuli stimuli; /* whose arena owns the arrays */
    size_t trial_count, unanswered_count, dropped_counts[KD_ROW_MARK_COUNT];
    kd_triplet *trials; /* sorted by participant, and otherwise in the table's order */
    kd_ids *participants;
    size_t *starts;    /* of each participant's trials, and their end */
    bool is_anonymous; /* the table has no column of participants */
    kd_ids *groups;    /* the levels of the column to report by, or NULL */
} kd_triplets;

/* Reads a table. Odd-one-out choices may also be Levels' pickle, or rows of three indices with the odd one last
 * and optionally a participant.
 * `group_column` may be NULL. Free the triplets whether or not this succeeds. */
kd_status kd_triplets_load(kd_triplets *out, const kd_input *input, const kd_triplet_layout *layout,
                           const char *group_column, const kd_eval *eval, const kd_context *context, kd_error *error);
void kd_triplets_free(kd_triplets *triplets);

#endif
