/* Meta-learning, and the representation that a trained model's input projection defines.
 *
 * A function that returns kd_status sets its outputs only on success. On failure it describes the cause in `error`,
 * which may be NULL. */
#ifndef KINDRED_MODEL_H
#define KINDRED_MODEL_H

#include <kindred/tasks.h>

typedef struct kd_model kd_model;

typedef enum kd_recipe {
    KD_RECIPE_WARM,  /* a short run of a narrow learner from a closed-form start */
    KD_RECIPE_PAPER, /* the paper's learner and schedule */
    KD_RECIPE_DIRECT /* the closed-form start alone: a control without meta-learning */
} kd_recipe;

typedef enum kd_start { KD_START_WARM, KD_START_RANDOM } kd_start;

typedef enum kd_learner_kind {
    KD_LEARNER_TRANSFORMER,
    KD_LEARNER_LSTM,
    KD_LEARNER_MULTITASK /* a control: heads for all the tasks, and no episodes */
} kd_learner_kind;

/* Initialise with kd_train_defaults(). docs/training.md describes each option. */
typedef struct kd_train_options {
    kd_recipe recipe; /* the source of the defaults; only recorded */

    kd_learner_kind learner;
    kd_start start;
    bool embed;   /* if false, the features are the tokens, which overrides start, whiten and width */
    bool whiten;  /* train on whitened features; a warm start always does */
    double power; /* a warm start scales each direction by its eigenvalue to this power */

    size_t width; /* of the learner and its representation; KD_AUTO is the features' width */
    size_t heads, layers;
    size_t mlp; /* the width of each layer's MLP; 0 for none */
    double dropout;
    bool outcome_loss; /* predict outcomes as well as labels, with learned weights on the two losses */

    size_t trials; /* per episode, and the positives that a task needs; KD_AUTO follows the number of images */
    size_t batch;  /* episodes per step, or the multitask control's images; KD_AUTO follows the learner */
    size_t steps;  /* KD_AUTO follows the start and the learner */
    size_t warmup; /* steps over which the rate rises */
    double rate;   /* 0 follows the start */
    double decay;  /* weight decay, except on the embedding */

    size_t check_every;         /* steps between validations */
    size_t validation_episodes; /* per task */
    bool early_stopping;        /* keep the best model, and stop by the paper's rule */

    size_t min_images, min_tasks; /* training fails with fewer images or tasks */
    kd_precision precision;
    kd_sae_options sae; /* used if the data has no tasks */
    kd_checkpoint_options checkpoint;

    bool keep_all_rows; /* train on outliers and duplicates too */
    bool allow_narrow;  /* only warn about a narrow collection; a min_images of 0 skips that check altogether */
} kd_train_options;

/* Returns the default options of `recipe`. */
KD_API kd_train_options kd_train_defaults(kd_recipe recipe);

/* Returns KD_ERROR_INPUT if `image_count` is below options->min_images, and otherwise KD_OK.
 *
 * name: identifies the images in the error message. */
KD_API kd_status kd_train_check_images(const kd_train_options *options, size_t image_count, const char *name,
                                       kd_error *error);

/* Only `features` is required. Rows are joined by id, or by position if no input has ids. */
typedef struct kd_train_data {
    const kd_features *features;
    const kd_features *validation;  /* other images to validate on; by default some of `features` are held out */
    const kd_tasks *tasks;          /* precomputed tasks for all images; at most one of these three */
    const kd_features *tasks_from;  /* the features to train an SAE on; by default `features` */
    const kd_features *dense_tasks; /* features whose every column is a task */
} kd_train_data;

/* The cost of a training run. kd_model_describe() has its settings and results. */
typedef struct kd_train_cost {
    double seconds;          /* in the learner's steps, drawing episodes included */
    double flop;             /* of this rank's matrix products and attention in those steps */
    double exchange_seconds; /* the part of `seconds` spent in the all-reduce of the gradients */
    size_t gradient_bytes;   /* the size of that all-reduce */
} kd_train_cost;

/* Trains a model. With several ranks, all must call it. A cancelled run writes its checkpoint and returns
 * KD_CANCELLED.
 *
 * out:     receives the model; free it with kd_model_free().
 * cost:    receives the run's cost; may be NULL.
 * data:    the features and tasks, which are borrowed during the call.
 * options: from kd_train_defaults(). An invalid value is KD_ERROR_OPTION.
 * context: the seed, threads, device, ranks and callbacks. */
KD_API kd_status kd_train(kd_model **out, kd_train_cost *cost, const kd_train_data *data,
                          const kd_train_options *options, const kd_context *context, kd_error *error);

/* Computes the representation of each row, on the CPU. Results for a few rows may differ in rounding from those for
 * many. It warns if any rows were training images, and marks them for kd_features_is_training_row().
 *
 * out:      receives the representation, with the ids of `features`; free it with kd_features_free().
 * model:    supplies the affine map.
 * features: a width or a known origin that differs from the model's is KD_ERROR_INPUT. So are values unlike the
 *           training features, unless both origins are known.
 * context:  the threads and the callbacks. */
KD_API kd_status kd_model_project(kd_features **out, const kd_model *model, const kd_features *features,
                                  const kd_context *context, kd_error *error);

/* Zeroed options are those of kd_model_project(). */
typedef struct kd_projection_options {
    bool allow_mismatch; /* only warn about values that are unlike the training features */
} kd_projection_options;

/* Like kd_model_project(), with `options`. */
KD_API kd_status kd_model_project_with_options(kd_features **out, const kd_model *model, const kd_features *features,
                                               const kd_projection_options *options, const kd_context *context,
                                               kd_error *error);

/* Applies the final layer norm of `model`, as the paper's code does for the multitask control. A model without that
 * norm is KD_ERROR_INPUT.
 *
 * representation: a result of kd_model_project(), which is modified in place. */
KD_API kd_status kd_model_normalise(kd_features *representation, const kd_model *model, kd_error *error);

/* Describes the shape, settings, inputs and validation results of `model`.
 *
 * json: receives a JSON object as a string; free it with free(). */
KD_API kd_status kd_model_describe(char **json, const kd_model *model, kd_error *error);

/* Returns the origin of the features that `model` takes. The pointer is valid until the model is freed. */
KD_API const kd_origin *kd_model_origin(const kd_model *model);

#define KD_BUNDLED_MODEL "default"

/* Reads a model.
 *
 * out:  receives the model; free it with kd_model_free().
 * path: a Kindred model, a checkpoint of the paper's code, or KD_BUNDLED_MODEL. */
KD_API kd_status kd_model_load(kd_model **out, const char *path, kd_error *error);

/* Writes `model` to `path` as a safetensors file, and atomically replaces any existing file. */
KD_API kd_status kd_model_save(const kd_model *model, const char *path, kd_error *error);

/* Serialises `model` to the bytes that kd_model_save() would write.
 *
 * bytes: receives the contents; free them with free().
 * size:  receives their length. */
KD_API kd_status kd_model_serialize(char **bytes, size_t *size, const kd_model *model, kd_error *error);

/* Reads a model from a copy of the `size` bytes of its file.
 *
 * out:  receives the model on success; free it with kd_model_free().
 * name: identifies the model in error messages. */
KD_API kd_status kd_model_deserialize(kd_model **out, const char *bytes, size_t size, const char *name,
                                      kd_error *error);

/* output = weight input + bias. */
typedef struct kd_affine_map {
    const float *weight; /* [output_width, input_width], with rows `weight_stride` elements apart */
    const float *bias;   /* [output_width] */
    size_t output_width, input_width, weight_stride;
} kd_affine_map;

/* Returns the map that kd_model_project() applies. Its arrays are valid until `model` is freed. */
KD_API kd_affine_map kd_model_get_affine_map(const kd_model *model);

/* Frees `model`, which may be NULL. */
KD_API void kd_model_free(kd_model *model);

#endif
