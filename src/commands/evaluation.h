/* The command of every evaluation. It knows an evaluation only by its descriptor. */
#ifndef KD_COMMANDS_EVALUATION_H
#define KD_COMMANDS_EVALUATION_H

#include "commands/call.h"
#include "eval/evaluation.h"

/* Loads the inputs, runs call->job->evaluation, and writes the table, the examples and the report. */
kd_status kd_run_evaluation_command(kd_call *call);

/* Lists the files that the call's evaluation will read although no argument names them. The list belongs to the call.
 */
kd_status kd_list_implicit_inputs(kd_input_list *out, kd_call *call, kd_error *error);

#endif
