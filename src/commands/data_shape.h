/* Whether a data set's file is what the paper describes. */
#ifndef KD_COMMANDS_DATA_SHAPE_H
#define KD_COMMANDS_DATA_SHAPE_H

#include "net/data_sets.h"

/* Reads the file or directory at `path` as an evaluation would. Another shape is KD_ERROR_INPUT. */
kd_status kd_check_data_shape(const kd_data_file *file, const char *path, const kd_context *context, kd_error *error);

#endif
