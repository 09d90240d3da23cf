/* One participant's stored responses: an array, a brain image, or a directory of brain images. */
#ifndef KD_DATA_FMRI_RESPONSES_H
#define KD_DATA_FMRI_RESPONSES_H

#include "data/fmri_alignment.h"
#include "data/fmri_data.h"
#include "formats/array_reader.h"
#include "formats/beta_directory.h"

/* One way to read the responses as trials by voxels. */
typedef struct kd_response_layout {
    kd_response_axis trials, voxels;
    bool has_trials_last;
    kd_shape voxel_shape;   /* the other axes of an array */
    bool has_reversed_axes; /* those are z, y and x */
} kd_response_layout;

typedef struct kd_fmri_responses {
    kd_arena arena;
    const char *name;
    kd_array_reader reader;
    kd_beta_directory directory;
    kd_brain_image *image; /* the image, or the first of a directory; NULL for an array */
    kd_array array;        /* its rank is 0 if the responses are read map by map */

    /* The layouts that the format allows, with the conventional one first. */
    kd_response_layout layouts[2];
    size_t layout_count;
} kd_fmri_responses;

/* Opens the responses of `data`, and into data->space if they are images. `trials` rules out arrays of other lengths.
 * Close them whether or not this succeeds. */
kd_status kd_fmri_responses_open(kd_fmri_responses *responses, kd_fmri_data *data, const kd_axis_table *trials,
                                 const kd_context *context, kd_error *error);
void kd_fmri_responses_close(kd_fmri_responses *responses);

/* Makes the voxels of `layout` the locations of `space`, which the responses are in or a mask defines. Returns false if
 * their shapes do not determine that. */
bool kd_fit_responses_to_space(kd_response_layout *layout, const kd_fmri_responses *responses, kd_brain_image *space);

/* Sets *out to how alike the responses of an array to repeats of an image are in `layout`: 1 without noise, about 0
 * without signal, and NaN without repeats. */
kd_status kd_measure_repeat_reliability(double *out, const kd_fmri_responses *responses,
                                        const kd_response_layout *layout, const kd_fmri_data *data, kd_error *error);

/* Reads the kept voxels into data->responses. */
kd_status kd_fmri_responses_read(kd_fmri_data *data, kd_fmri_responses *responses, const kd_response_layout *layout,
                                 const kd_context *context, kd_error *error);

#endif
