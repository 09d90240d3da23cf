/* Loading a call's inputs, which may be files or in memory. What these functions load belongs to the call. */
#ifndef KD_COMMANDS_INPUTS_H
#define KD_COMMANDS_INPUTS_H

#include "commands/outputs.h"

/* Sets call->items to the ids of --items, if the call has that option. */
kd_status kd_load_items(kd_call *call);

kd_status kd_load_model(const kd_model **out, kd_call *call, const kd_input *input);

/* `out` receives NULL if `input` is NULL. */
kd_status kd_load_tasks(const kd_tasks **out, kd_call *call, const kd_input *input);

/* Lists the image files of `inputs`, which must be paths. */
kd_status kd_load_images(const kd_images **out, kd_call *call, kd_input_list inputs, bool keeps_paths_as_ids);

/* Returns whether `input` is the path of an image or of a directory. */
bool kd_is_image_input(const kd_input *input);

/* Returns whether there is an image file at `path`, and not a directory. */
bool kd_is_image_file(const char *path);

/* Opens the encoder of --encoder and --precision. `default_name` may be NULL. The caller frees it. */
kd_status kd_open_encoder(kd_encoder **out, kd_call *call, const char *default_name);

/* How a command turns its inputs into features. The call's options override it. */
typedef struct kd_feature_request {
    const char *role; /* names the checkpoint of an extraction, among the call's others */
    kd_pooling pooling;
    bool ignores_items, keeps_paths_as_ids;
    bool is_representation;   /* then the evaluation reports what is doubtful about it */
    bool accepts_declaration; /* whether --encoder and --pool may say what made features that are not images */

    /* The origin of the model or SAE that the features are for. Images are encoded to match it. */
    const kd_origin *target_origin;
    const char *target_name;

    const kd_train_options *training;  /* if set, too few images for it are rejected before they are encoded */
    const kd_features **task_features; /* if set and all inputs are images, receives their best features for tasks */
} kd_feature_request;

/* Stacks the rows of all `inputs`, which may be features or images. `*out` receives the slot that holds them, whose
 * features are NULL if there are no inputs. */
kd_status kd_load_features(kd_call_slot **out, kd_call *call, kd_input_list inputs, kd_feature_request request);

/* The same for the values of the option request.role. */
kd_status kd_load_option_features(const kd_features **out, kd_call *call, kd_feature_request request);

/* Returns whether the call names no source of tasks, so that they are found in its main input. */
bool kd_finds_tasks_in_input(const kd_call *call);

/* Sets the members of `data` for which the call has --tasks, --tasks-from or --dense-tasks. */
kd_status kd_load_task_sources(kd_train_data *data, kd_call *call);

/* Loads `inputs`, and projects them by the model that is the first operand. */
kd_status kd_load_projected(kd_call_slot **out, kd_call *call, kd_input_list inputs, kd_feature_request request);

/* Loads the operands after the first, and encodes them as tasks by the SAE that is the first. */
kd_status kd_load_encoded(kd_call_slot **out, kd_call *call);

#endif
