/* Every evaluation, in the order that help lists them. X(name) stands for the descriptor kd_NAME_evaluation. */
#ifndef KD_EVAL_REGISTRY_H
#define KD_EVAL_REGISTRY_H

#include "eval/evaluation.h"

// clang-format off
#define KD_EVALUATIONS(X) \
    X(triplets) \
    X(anchor) \
    X(category) \
    X(reward) \
    X(brain) \
    X(rsa) \
    X(geometry) \
    X(icl) \
    X(compare)
// clang-format on

#define KD_DECLARE_EVALUATION(name) extern const kd_evaluation kd_##name##_evaluation;
KD_EVALUATIONS(KD_DECLARE_EVALUATION)

#endif
