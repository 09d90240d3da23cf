/* NIfTI images, read a volume at a time. */
#ifndef KD_FORMATS_NIFTI_FILE_H
#define KD_FORMATS_NIFTI_FILE_H

#include "formats/array.h"

/* The largest difference between elements of two affines that describe the same grid. */
static constexpr double KD_AFFINE_TOLERANCE = 1e-2;

typedef struct kd_nifti kd_nifti;

bool kd_is_nifti(const char *path); /* checks the extension */

kd_status kd_nifti_open(kd_nifti **out, const char *path, kd_error *error);
void kd_nifti_close(kd_nifti *image);

size_t kd_nifti_count_voxels(const kd_nifti *image); /* per volume; x varies fastest */
size_t kd_nifti_count_volumes(const kd_nifti *image);
kd_shape kd_nifti_get_grid_shape(const kd_nifti *image); /* [x, y, z] */

/* Returns the index within a volume of the voxel at `xyz`, or SIZE_MAX if those are not the coordinates of a voxel. */
size_t kd_nifti_get_voxel_index(const kd_nifti *image, const double xyz[3]);

/* Returns the XML of the CIFTI extension, whose `start` is NULL if `image` has none. */
kd_string_view kd_nifti_get_cifti_xml(const kd_nifti *image);

/* Sets *out to the column-major matrix of a CIFTI file. It points into the file's `contents`, or into `arena` if the
 * header scales the values. */
kd_status kd_nifti_view_cifti_matrix(kd_array *out, kd_arena *arena, const kd_nifti *image, kd_string_view contents,
                                     kd_error *error);

/* Fails unless `image` and `other` have the same dimensions and affine. */
kd_status kd_nifti_check_grid(const kd_nifti *image, const kd_nifti *other, kd_error *error);

/* Reads the next volume into `out`, and applies the header's slope and intercept. */
kd_status kd_nifti_read(float *out, kd_nifti *image, kd_error *error);

/* Writes values: [volume_count, voxel_count] at `voxel_indices` in the grid of `reference`. Other voxels are NaN.
 * The file is NIfTI-1 if its dimensions allow that, and otherwise NIfTI-2. */
kd_status kd_nifti_save(const char *path, const kd_nifti *reference, const double *values, size_t volume_count,
                        const uint32_t *voxel_indices, size_t voxel_count, kd_error *error);

#endif
