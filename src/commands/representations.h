/* The representations that an evaluation's command is given, each as FILE or NAME=FILE, or in memory. */
#ifndef KD_COMMANDS_REPRESENTATIONS_H
#define KD_COMMANDS_REPRESENTATIONS_H

#include "commands/call.h"

/* Returns the operand at `index`, without any NAME= in front of its path. */
kd_input kd_get_representation_input(const kd_call *call, size_t index);

/* Sets eval->representations to the operands from `first` on, followed by those of --controls. They belong to the call.
 */
kd_status kd_load_representations(kd_eval *eval, kd_call *call, size_t first);

#endif
