/* The descriptor of an evaluation. The command, studies, Python and the report know an evaluation only through it. To
 * add one, define a descriptor in a new file of this directory, and list it in registry.h. */
#ifndef KD_EVAL_EVALUATION_H
#define KD_EVAL_EVALUATION_H

#include "core/common_options.h"
#include "core/result.h"

#include <kindred/jobs.h>

/* A figure of the report. Metrics of several evaluations may share one. */
typedef struct kd_figure_spec {
    const char *name; /* of its files, and its anchor in the page */
    const char *title, *caption;
    bool has_panel_per_metric; /* whether one evaluation draws several metrics in it, which its titles must then name */
    bool has_row_per_roi;
} kd_figure_spec;

/* A score that the report shows. */
typedef struct kd_metric {
    const char *key, *difference_key; /* of its field among the scores, and among the comparisons */
    const char *p_key;                /* of its difference's p-value, where a comparison has one apart from "p" */
    const char *label;
    const kd_figure_spec *figure; /* NULL if only the tables show it */
    double scale;                 /* 100 for a percentage */
    int digit_count;
} kd_metric;

/* A validated request. */
typedef struct kd_eval_arguments {
    kd_eval eval; /* the representations, and the values of the shared options */
    kd_input_list data;
    kd_option_list options;
    const kd_model *model;
    const kd_train_data *images;
    const char *map_path; /* the NIfTI file to write, or NULL */
} kd_eval_arguments;

struct kd_evaluation {
    kd_job job; /* its name, help and options. job.evaluation points back to the descriptor */
    kd_subject subject;
    bool takes_data;
    bool writes_maps;                /* whether its output may be a NIfTI map instead of the tidy table */
    bool has_odd_one_out_examples;   /* whether the report can show its data as triplets of images */
    const kd_metric *const *metrics; /* ends with NULL; may be NULL */

    /* Optional. Validates the options without opening a file. */
    kd_status (*check)(kd_option_list options, kd_error *error);

    /* Optional. Lists the files that `run` will read although no argument names them. The list belongs to `arena`. */
    kd_status (*list_implicit_inputs)(kd_input_list *out, kd_arena *arena, kd_input_list data, kd_option_list options,
                                      kd_error *error);

    /* Fills in `result`, which already has the protocol and the representations if those are the subject. */
    kd_status (*run)(kd_result *result, const kd_eval_arguments *arguments, const kd_context *context, kd_error *error);
};

// clang-format off
#define KD_TABLE_OPTION(row_description) \
    KD_OPTION(TEXT, "output", "TABLE", "also write a .csv table with a row per " row_description)
#define KD_PAIRS_OPTION KD_SWITCH_OPTION("pairs", "compare all pairs too, with Holm's correction")
#define KD_CHOICE_COLUMN_OPTION \
    KD_OPTION(TEXT, "choice-column", "NAME", "the column of choices, if its name is unusual or ambiguous")
#define KD_PARTICIPANT_OPTIONS \
    KD_OPTION(TEXT, "participant-column", "NAME", "the column of participants, if its name is unusual or ambiguous"), \
    KD_NUMBER_OPTION("prior", "each model's prior count in the group comparison (default 1 / models)")
#define KD_REPRESENTATION_OPTIONS \
    KD_CHOICE_OPTION("protocol", "default|paper", "paper computes exactly what the paper does"), \
    KD_OPTION(FEATURES, "controls", "TRAINING", "add simple maps of the first representation, fitted to these images"), \
    KD_PAIRS_OPTION, \
    KD_REPORT_OPTION, \
    KD_OPTION(PATH, "pictures", "DIR", "the images, to show what the second representation changed"), \
    KD_OPTION(IDS, "items", "FILE", "ids, one a line, for indices and for rows without ids"), \
    KD_CHOICE_OPTION("index-base", "0|1", "what a table's indices count from, where it leaves that open"), \
    KD_CHOICE_OPTION("match", "name|folder", "find an image by its name (default), or by its directory"), \
    KD_CHOICE_OPTION("per-id", "first|mean", "what stands for a directory that has several rows"), \
    KD_SWITCH_OPTION("skip-missing", "leave out, and count, what lacks features"), \
    KD_IMAGE_OPTIONS, \
    KD_ENCODER_PRECISION_OPTION
// clang-format on

/* The options that the command acts on before or after it runs an evaluation, and that kd_evaluate() rejects. */
#define KD_COMMAND_OPTION_NAMES                                                                                        \
    "output|report|pictures|controls|precision|tasks|tasks-from|dense-tasks|" KD_IMAGE_OPTION_NAMES

/* Returns the values of the shared options, without any representations. */
kd_eval kd_parse_eval_options(kd_option_list options, const kd_ids *items);

/* Adds the protocol and the representations of `eval` to a new result. Fails if two have one name. */
kd_status kd_add_representations(kd_result *result, const kd_eval *eval, kd_error *error);

/* Checks the options and runs the evaluation. `out` receives the result on success. */
kd_status kd_run_evaluation(kd_result **out, const kd_evaluation *evaluation, const kd_eval_arguments *arguments,
                            const kd_context *context, kd_error *error);

#endif
