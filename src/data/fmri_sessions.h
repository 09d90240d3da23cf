/* Removing what sessions and runs add to the responses. A block is a set of trials that share an offset. */
#ifndef KD_DATA_FMRI_SESSIONS_H
#define KD_DATA_FMRI_SESSIONS_H

#include "data/fmri_data.h"

/* Prepares the responses for encoding models. Defines the blocks, excludes the trials and voxels that have no variance
 * within them, and equalises the sessions' gains if those clearly differ. Each voxel then has a mean of 0 in each block
 * and a sum of squares of 1. */
kd_status kd_standardise_responses(kd_fmri_data *data, kd_result *result, kd_error *error);

/* Prepares the responses for RDMs. If the blocks' means clearly differ, moves each to the voxel's overall mean. */
kd_status kd_align_block_means(kd_fmri_data *data, kd_result *result, kd_error *error);

#endif
