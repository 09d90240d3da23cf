/* The learners of category and reward learning, and the choices that they predict. */
#ifndef KD_EVAL_LEARNING_MODEL_H
#define KD_EVAL_LEARNING_MODEL_H

#include "data/learning_trials.h"
#include "eval/choice_fit.h"

typedef struct kd_learning_experiment {
    kd_learning_task task;
    kd_learning_trials trials; /* with those that the learner receives at the front */
    kd_arena arena;
    const kd_context *context;
    kd_clusters received; /* the trials that the learner receives */
    kd_design design;     /* those of them that have a choice */
} kd_learning_experiment;

/* Its `state` is a kd_learning_experiment. */
kd_predict_function kd_predict_learning_choices;

#endif
