/* The noise ceiling of choices: how well any model could predict them, estimated from repeated stimuli. */
#ifndef KD_EVAL_CHOICE_CEILING_H
#define KD_EVAL_CHOICE_CEILING_H

#include "eval/choice_fit.h"

typedef struct kd_repeated_choices {
    const kd_design *design;     /* has 2 or 3 options */
    const kd_clusters *triplets; /* the design's trials, with the distinct triplets as items */
    const uint8_t *choices;      /* each trial's chosen option, in an order that all trials of one triplet share */
    const float *model_correct;  /* per trial, under a representation; it shows whether repeated triplets are typical */
} kd_repeated_choices;

/* Adds the ceiling's row and its note to the result. */
kd_status kd_add_choice_ceiling(kd_result *result, const kd_repeated_choices *repeats, kd_protocol protocol,
                                kd_error *error);

#endif
