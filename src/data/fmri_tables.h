/* The steps of kd_fmri_data_load() that read the tables, the mask and the ROI images. */
#ifndef KD_DATA_FMRI_TABLES_H
#define KD_DATA_FMRI_TABLES_H

#include "data/fmri_data.h"
#include "data/fmri_responses.h"

static constexpr size_t KD_MAX_ROI_COUNT = 4096;
static constexpr size_t KD_ROI_NAME_SIZE = 256;

/* Loads the table of trials, and sets data->stimuli. Free table->cells whether or not this succeeds. */
kd_status kd_fmri_load_trial_table(kd_axis_table *table, kd_fmri_data *data, const kd_fmri_options *options,
                                   const kd_eval *eval, kd_error *error);

/* Sets the image, fold, session and run of each trial on `axis`, and counts the trials that the table excludes. */
kd_status kd_fmri_assign_trials(kd_fmri_data *data, const kd_axis_table *table, kd_response_axis axis,
                                const kd_fmri_options *options, kd_result *result, kd_error *error);

/* Loads the table of voxels. Free table->cells whether or not this succeeds. */
kd_status kd_fmri_load_voxel_table(kd_axis_table *table, const kd_fmri_data *data, kd_error *error);

/* Adds the table's ROIs, and sets the ceilings and, if it has coordinates in data->grid, the grid indices. Sets
 * kept_indices to KD_NONE for the voxels on `axis` that the table excludes or lacks. */
kd_status kd_fmri_assign_voxels(kd_fmri_data *data, const kd_axis_table *table, kd_response_axis axis,
                                kd_result *result, kd_error *error);

/* Appends an ROI. `*list` receives its empty list of voxels, which has room for `capacity`. */
kd_status kd_fmri_add_roi(kd_voxel_list **list, kd_fmri_data *data, const char *name, size_t capacity, kd_error *error);

/* Sets *path to the participant's mask, else to its first ROI image, else to NULL. */
kd_status kd_fmri_find_reference_image(const char **path, kd_fmri_data *data, const kd_fmri_options *options,
                                       kd_error *error);

/* Adds the ROI images, and sets kept_indices to KD_NONE for the voxels outside the mask or the selected ROIs. */
kd_status kd_fmri_select_voxels(kd_fmri_data *data, const kd_fmri_options *options, kd_result *result, kd_error *error);

#endif
