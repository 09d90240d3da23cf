/* Scoring representations against human data. docs/c.md has an example, and docs/evaluation.md defines each measure. */
#ifndef KINDRED_EVAL_H
#define KINDRED_EVAL_H

#include <kindred/result.h>

typedef struct kd_evaluation kd_evaluation; /* static; it is never freed */

/* Returns the evaluation at `index`, counting from 0, or NULL past the last. */
KD_API const kd_evaluation *kd_get_evaluation(size_t index);

/* Returns the evaluation with this name, such as "triplets", "anchor" or "compare", or NULL if there is none. */
KD_API const kd_evaluation *kd_find_evaluation(const char *name);

/* Returns the evaluation's name, as a static string. */
KD_API const char *kd_evaluation_get_name(const kd_evaluation *evaluation);

/* What an evaluation scores. */
typedef enum kd_subject {
    KD_SUBJECT_REPRESENTATIONS, /* kd_eval_request.representations */
    KD_SUBJECT_LEARNER,         /* kd_eval_request.model, on kd_eval_request.images */
    KD_SUBJECT_DATA             /* the models whose scores kd_eval_request.data holds */
} kd_subject;

/* Returns what the evaluation scores. */
KD_API kd_subject kd_evaluation_get_subject(const kd_evaluation *evaluation);

/* Returns whether the evaluation reads kd_eval_request.data. */
KD_API bool kd_evaluation_takes_data(const kd_evaluation *evaluation);

typedef struct kd_representation {
    const char *name; /* unique within one evaluation */
    const kd_features *features;
} kd_representation;

/* The inputs of one evaluation. Leave out what the evaluation does not take. */
typedef struct kd_eval_request {
    /* The human data: one table of trials; responses or RDMs for each participant; or tables of NLLs. */
    const kd_input *data;
    size_t data_count;

    const kd_representation *representations; /* the first is the baseline */
    size_t representation_count;

    /* The options of the evaluation's command, except those that extract features or write files. */
    const kd_option_value *options;
    size_t option_count;

    const kd_model *model;
    const kd_train_data *images; /* its `validation` must be NULL */
} kd_eval_request;

/* Runs an evaluation. It opens no file unless an input is a path.
 *
 * out:        receives the result on success; free it with kd_result_free().
 * evaluation: from kd_find_evaluation(); NULL is KD_ERROR_OPTION.
 * request:    an id that the data names and a representation lacks is KD_ERROR_INPUT, unless "skip-missing" is set.
 * context:    its seed determines folds and resamples. */
KD_API kd_status kd_evaluate(kd_result **out, const kd_evaluation *evaluation, const kd_eval_request *request,
                             const kd_context *context, kd_error *error);

/* Computes protected exceedance probabilities by random-effects Bayesian model selection.
 *
 * pxp:   receives each model's probability: [models].
 * nll:   each participant's negative log-likelihood under each model: [models, participants].
 * prior: each model's prior count; 0 selects 1 / models. */
KD_API kd_status kd_group_pxp(double *pxp, const double *nll, size_t models, size_t participants, double prior,
                              kd_error *error);

enum { KD_CONTROLS = 5 };

/* Computes the controls of a representation: simple maps that use no tasks.
 *
 * out:      receives the controls on success. The names are static; free each one's features with kd_features_free().
 * features: the rows to transform.
 * training: the rows that the maps are fitted to, from the same encoder. */
KD_API kd_status kd_controls(kd_representation out[KD_CONTROLS], const kd_features *features,
                             const kd_features *training, const kd_context *context, kd_error *error);

/* The rest of this header evaluates files, with the options as structures. Each function behaves as kd_evaluate() does:
 * `out` receives the result on success, and the caller frees it with kd_result_free(). */

typedef enum kd_protocol {
    KD_PROTOCOL_DEFAULT, /* stricter wherever the paper's method would mislead */
    KD_PROTOCOL_PAPER
} kd_protocol;

typedef enum kd_index_base { KD_INDEX_BASE_AUTO, KD_INDEX_BASE_0, KD_INDEX_BASE_1 } kd_index_base;

/* The settings that all evaluations share. Zero is the default of every member after the representations. */
typedef struct kd_eval {
    const kd_representation *representations; /* the first is the baseline */
    size_t count;                             /* of the representations */

    kd_protocol protocol;
    bool pairs;   /* also compare all pairs */
    double prior; /* each model's prior count in the group comparison; 0 selects 1 / models */

    kd_join_options join;
    const kd_ids *items; /* the images that indices, or rows without ids, stand for */
    kd_index_base index_base;
    const char *participant_column; /* if it has none of the usual names */
    const char *choice_column;      /* likewise, or if two columns have those */

    struct kd_stimulus_overlap *overlap; /* private; the library ignores the caller's value */
} kd_eval;

enum { KD_MAX_FOLDS = 1000 };

typedef struct kd_triplet_options {
    size_t folds;         /* for each participant's temperature; 1 fits it in sample, and 0 selects 5 */
    const char *by;       /* a column to group the results by, or NULL */
    bool position_biases; /* fit a bias for the first position on the screen and one for the third */
} kd_triplet_options;

/* Scores how well cosine similarity predicts each odd-one-out choice in the file `trials`. */
KD_API kd_status kd_eval_triplets(kd_result **out, const char *trials, const kd_triplet_options *options,
                                  const kd_eval *eval, const kd_context *context, kd_error *error);

/* Score how well a learner on each representation, given the trials in the file `trials`, predicts participants who
 * learn a category, or rewards. */
KD_API kd_status kd_eval_category(kd_result **out, const char *trials, const kd_eval *eval, const kd_context *context,
                                  kd_error *error);
KD_API kd_status kd_eval_reward(kd_result **out, const char *trials, const kd_eval *eval, const kd_context *context,
                                kd_error *error);

typedef struct kd_paths {
    const char *const *paths;
    size_t count;
} kd_paths;

/* The files of an fMRI data set. `trials`, `voxels` and `masks` have one file per participant, one for all, or none. */
typedef struct kd_scans {
    kd_paths responses; /* one file or directory of betas per participant, or THINGS-fMRI's directory */
    kd_paths trials, voxels, masks;
    kd_paths rois; /* the names of ROIs to keep, or images as NAME=FILE; a name's files are counted like `masks` */
    const char *image_column, *fold_column; /* NULL selects the usual names */
    size_t folds;                           /* the number of random folds; 0 takes a column's, or else 10 */
    double min_ceiling;                     /* in percent; voxels at or below it are left out */
} kd_scans;

#define KD_MIN_CEILING 5.0

typedef struct kd_brain_options {
    double lowest_alpha, highest_alpha;
    size_t alphas;   /* the number of log-spaced penalties between those; 0 selects the protocol's */
    bool exact;      /* try every penalty in float64, however large the data */
    const char *map; /* a NIfTI file to write the voxels' scores to, or NULL */
} kd_brain_options;

/* Scores how well cross-validated ridge regression from each representation predicts each voxel of `scans`. */
KD_API kd_status kd_eval_brain(kd_result **out, const kd_scans *scans, const kd_brain_options *options,
                               const kd_eval *eval, const kd_context *context, kd_error *error);

typedef struct kd_rsa_options {
    enum { KD_READY_RDMS, KD_RDMS_BY_CORRELATION, KD_RDMS_BY_CROSSNOBIS } source;
    enum { KD_CORRELATION_DISTANCE, KD_COSINE_DISTANCE, KD_EUCLIDEAN_DISTANCE } distance; /* in the representations */
} kd_rsa_options;

/* Computes Spearman's correlation with each participant's RDM. With KD_READY_RDMS, the files of scans->responses hold
 * the RDMs; otherwise they are computed from the responses. */
KD_API kd_status kd_eval_rsa(kd_result **out, const kd_scans *scans, const kd_rsa_options *options, const kd_eval *eval,
                             const kd_context *context, kd_error *error);

typedef struct kd_geometry_options {
    const kd_features *reference; /* for CKA, or NULL */
    const char *labels;           /* the file for class separation, or NULL */
    size_t resamples;             /* 0 selects 100 */
    bool label_by_folder;         /* instead of a file: an image's directory is its class */
} kd_geometry_options;

/* Computes each representation's CKA with a reference, its class separation, or both. */
KD_API kd_status kd_eval_geometry(kd_result **out, const kd_geometry_options *options, const kd_eval *eval,
                                  const kd_context *context, kd_error *error);

typedef struct kd_icl_options {
    size_t episodes; /* per task; 0 selects 20 */
    size_t heads;    /* the number of attention heads, for a checkpoint that does not record it */
} kd_icl_options;

/* Measures the accuracy and error of `model` by trial, with its feedback and with that shuffled. data->validation must
 * be NULL. */
KD_API kd_status kd_eval_icl(kd_result **out, const kd_model *model, const kd_train_data *data,
                             const kd_icl_options *options, const kd_context *context, kd_error *error);

/* Compares models by the NLLs per participant in the files `tables`. It ignores eval->representations. */
KD_API kd_status kd_compare_tables(kd_result **out, kd_paths tables, const kd_eval *eval, const kd_context *context,
                                   kd_error *error);

#endif
