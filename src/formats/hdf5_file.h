/* Reading and writing HDF5 files. The library's failures are reported as kd_error. */
#ifndef KD_FORMATS_HDF5_FILE_H
#define KD_FORMATS_HDF5_FILE_H

#include "core/ids.h"
#include "formats/array.h"
#include "formats/file.h"

#define KD_HDF5_MAGIC "\x89HDF\r\n\x1a\n"

typedef struct kd_hdf5 kd_hdf5;

bool kd_is_hdf5(kd_string_view contents);

/* `path` must outlive the file. */
kd_status kd_hdf5_open(kd_hdf5 **out, const char *path, kd_error *error);
void kd_hdf5_close(kd_hdf5 *file);

/* Sets *out to the names in the root group, or with `is_recursive` to the paths of all objects. The caller frees it. */
kd_status kd_hdf5_list_datasets(kd_ids **out, kd_hdf5 *file, bool is_recursive, kd_error *error);

bool kd_hdf5_is_group(kd_hdf5 *file, const char *name);

typedef struct kd_hdf5_attribute {
    char text[64];
} kd_hdf5_attribute;

/* Returns a short text attribute of the object `name`. It is empty if there is none. */
kd_hdf5_attribute kd_hdf5_get_attribute(kd_hdf5 *file, const char *name, const char *attribute);

/* Returns the root group's member count if a member is named "0", and otherwise 0. */
size_t kd_hdf5_count_numbered_rows(kd_hdf5 *file);

/* Sets the kind and shape of *out, without data. Returns false unless `name` is a numeric or text dataset. */
bool kd_hdf5_describe(kd_array *out, kd_hdf5 *file, const char *name);

/* Reads the dataset `name` as numbers or as fixed-length text. `arena` owns the data. */
kd_status kd_hdf5_read(kd_array *out, kd_arena *arena, kd_hdf5 *file, const char *name, kd_error *error);

/* Reads a dataset that holds one variable-length sequence of bytes. `arena` owns them. */
kd_status kd_hdf5_read_bytes(kd_string_view *out, kd_arena *arena, kd_hdf5 *file, const char *name, kd_error *error);

/* Like kd_array_gather(), for the dataset `name`. Only the selected rows are read. */
kd_status kd_hdf5_gather(float *out, kd_hdf5 *file, const char *name, const kd_selection *selection, kd_error *error);

/* Reads the rows (axis 0) or columns (axis 1) of a numeric matrix that the ascending `indices` select, as float32.
 * out: [index_count, column_count] for axis 0, and [row_count, index_count] for axis 1. */
kd_status kd_hdf5_read_slices(float *out, kd_hdf5 *file, const char *name, int axis, const uint32_t *indices,
                              size_t index_count, kd_error *error);

/* Writes values: [row_count, width] as the dataset "features", and `ids`, unless NULL, as the dataset "ids". */
kd_status kd_hdf5_write(kd_output *output, const float *values, size_t row_count, size_t width, const kd_ids *ids,
                        kd_error *error);

#endif
