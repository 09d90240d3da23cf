/* A call's outputs: keeping them off its inputs, writing them, and their checkpoints. */
#ifndef KD_COMMANDS_OUTPUTS_H
#define KD_COMMANDS_OUTPUTS_H

#include "commands/call.h"
#include "core/common_options.h"

/* Fails unless the output ends in `extension` (if that is not NULL), can be written, and is none of the inputs. A call
 * without an output passes, as it does in the next two functions. */
kd_status kd_check_output(kd_call *call, const char *extension);

/* The same for an output in any format of features. */
kd_status kd_check_features_output(kd_call *call);

/* Fails if writing the output would replace the file `input_path` or its ids. `input_path` may be NULL. */
kd_status kd_check_not_input(kd_call *call, const char *input_path);

/* Writes the features, tasks, model or SAE in `slot` to the output, if the call has one, and names it in the JSON. If
 * the call keeps its outputs, it marks the slot as one. */
kd_status kd_write_output(kd_call *call, kd_call_slot *slot);

/* Names the output in the call's JSON. */
kd_status kd_report_output(kd_call *call);

/* Sets `*out` to OUTPUT.checkpoint, or to OUTPUT.ROLE.checkpoint unless `role` is NULL, or to NULL for a call without
 * an output. The file is removed once the call has succeeded. */
kd_status kd_register_checkpoint(const char **out, kd_call *call, const char *role);

/* Reads the options of the call's main checkpoint, and registers it. */
kd_status kd_begin_checkpoints(kd_checkpoint_options *options, kd_call *call);

#endif
