/* A parsed and validated study file. docs/studies.md describes the format. */
#ifndef KD_STUDY_STUDY_H
#define KD_STUDY_STUDY_H

#include "eval/evaluation.h"
#include "stats/seeds.h"
#include "study/keys.h"

#define KD_BASE_NAME "base"

/* An encoder and the tap at which it is read, or only the name of precomputed features. */
typedef struct kd_encoder_view {
    const kd_node *node;
    const char *name;
    const char *encoder;   /* NULL for the default */
    const char *tap;       /* as `extract --pool` takes it */
    kd_arguments settings; /* the other options of `extract` */
} kd_encoder_view;

typedef struct kd_image_set {
    const kd_node *node; /* NULL for no set. A mapping gives each view's features */
    const char *name;
    kd_arguments paths;   /* unless `node` is a mapping: the images, or one feature file */
    bool has_image_files; /* false for precomputed features */
} kd_image_set;

typedef struct kd_task_source {
    const kd_node *node;
    const char *name;
    kd_encoder_view from; /* its node is NULL if the tasks come from the learner's encoder */
    bool is_dense;
    kd_argument file, sae; /* their text is NULL unless they are precomputed */
    kd_arguments settings; /* of `sae train` */
} kd_task_source;

typedef struct kd_study_learner {
    const kd_node *node;
    const kd_node *encoders; /* the selected names, or NULL for all */
    const char *name;
    const kd_task_source *tasks;
    kd_argument model; /* its text is NULL unless the model is pretrained */
    kd_arguments settings;
    bool has_final_norm, allows_mismatch, has_representation, learns_in_context;
} kd_study_learner;

typedef struct kd_study_evaluation {
    const kd_node *node;
    const kd_node *encoders, *learners; /* the selected names, or NULL for all */
    const char *name, *description;
    const char *example_images; /* the path for --pictures, or NULL */
    const kd_evaluation *measure;
    kd_image_set images;
    kd_arguments arguments; /* all but the representations */
    bool has_controls;
} kd_study_evaluation;

typedef struct kd_study {
    kd_reader reader;
    const char *text, *title, *description;
    bool is_simulated, has_seeds;
    uint64_t seeds[KD_MAX_SEEDS];
    kd_image_set training, validation;
    kd_encoder_view *encoders;
    kd_task_source *tasks;
    kd_study_learner *learners;
    kd_study_evaluation *evaluations;
    size_t seed_count, encoder_count, task_count, learner_count, evaluation_count;
} kd_study;

/* Parses the study file. All memory belongs to the reader's arena. `overrides` are options of `train` that apply to
 * every learner. */
kd_status kd_study_load(kd_study *study, kd_reader reader, kd_arguments overrides);

/* Returns whether a learner may set this option of `train`. The study sets the others itself. */
bool kd_is_learner_option(const char *option);

/* Returns whether the list `names` contains `name`. NULL selects every name. */
bool kd_is_selected(const kd_node *names, const char *name);

/* Lists the study's steps in dependency order, and validates the arguments of each. They belong to the reader's arena.
 */
kd_status kd_study_plan(kd_step **first, const kd_study *study);

#endif
