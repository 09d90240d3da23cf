/* A stack of maps over voxels or surface vertices, from a NIfTI, CIFTI-2 or GIFTI file. */
#ifndef KD_FORMATS_BRAIN_IMAGE_H
#define KD_FORMATS_BRAIN_IMAGE_H

#include "formats/array.h"
#include "formats/nifti_file.h"
#include "formats/xml_file.h"

/* Consecutive locations of a CIFTI or GIFTI image that belong to one anatomical structure. */
typedef struct kd_brain_structure {
    const char *name; /* such as CORTEX_LEFT or CortexLeft; "" if the file does not say */
    size_t first_location, location_count;
    size_t mesh_size;        /* the number of vertices or voxels that `indices` refer to; 0 if it is unknown */
    const uint32_t *indices; /* [location_count]; NULL if the locations are 0, 1, 2... */
    const double *affine;    /* [16] for voxels; NULL for vertices */
} kd_brain_structure;

typedef struct kd_brain_image {
    kd_arena arena;
    const char *path;
    size_t map_count, location_count, read_count;
    kd_nifti *volume; /* NULL for CIFTI and GIFTI, which set the remaining members */

    kd_array values;     /* [map_count, location_count] */
    bool is_bare_matrix; /* the file does not say which axis has the maps; see kd_brain_image_transpose() */
    kd_brain_structure *structures;
    size_t structure_count;
    const char **map_names;            /* [map_count], or NULL */
    const char **parcel_names;         /* [location_count], or NULL */
    const kd_xml_element *label_table; /* or NULL */
    const char **external_paths;       /* the other files that hold the data */
    size_t external_path_count;
    kd_string_view contents;
} kd_brain_image;

/* Returns the length of the extension of a NIfTI, CIFTI or GIFTI file, such as ".func.gii", or 0 for another `path`. */
size_t kd_get_brain_extension_length(const char *path);

/* `path` must outlive `image`. Close `image` whether or not this succeeds. */
kd_status kd_brain_image_open(kd_brain_image *image, const char *path, kd_error *error);
void kd_brain_image_close(kd_brain_image *image);

/* Exchanges the maps and the locations of an image whose is_bare_matrix is set. */
void kd_brain_image_transpose(kd_brain_image *image);

/* Reads the next map into out: [image->location_count]. */
kd_status kd_brain_image_read(float *out, kd_brain_image *image, kd_error *error);

/* Reads the next map of `image` into out: [reference->location_count], matching voxels and vertices by their structure
 * and index. A location that `image` lacks is NaN. Fails if the grids or the meshes differ. */
kd_status kd_brain_image_read_onto(float *out, kd_brain_image *image, const kd_brain_image *reference, kd_error *error);

/* Returns the name that the image's label table gives to `key`, or NULL. */
const char *kd_brain_image_find_label(const kd_brain_image *image, double key);

/* The parsers behind kd_brain_image_open(). They read image->contents. */
kd_status kd_cifti_parse(kd_brain_image *image, const kd_nifti *container, kd_error *error);
kd_status kd_gifti_parse(kd_brain_image *image, kd_error *error);

#endif
