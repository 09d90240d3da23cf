/* The options of `train`, which studies read too. */
#ifndef KD_COMMANDS_TRAIN_H
#define KD_COMMANDS_TRAIN_H

#include "commands/call.h"

/* Returns the recipe that `options` name, as the other options change it. */
kd_train_options kd_parse_train_options(kd_option_list options);

#endif
