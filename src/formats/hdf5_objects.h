/* The functions of hdf5_file.h for objects that are already open, such as the targets of references. */
#ifndef KD_FORMATS_HDF5_OBJECTS_H
#define KD_FORMATS_HDF5_OBJECTS_H

#include "formats/hdf5_file.h"

#include <hdf5.h>

/* Releases an id, which may be invalid. It suits [[gnu::cleanup]]. */
void kd_hdf5_release(const hid_t *id);

hid_t kd_hdf5_get_id(const kd_hdf5 *file);
kd_status kd_hdf5_list_members(kd_ids **out, kd_hdf5 *file, hid_t group, bool is_recursive, kd_error *error);
kd_hdf5_attribute kd_hdf5_get_object_attribute(hid_t object, const char *attribute);
bool kd_hdf5_holds_references(hid_t object);
bool kd_hdf5_describe_object(kd_array *out, kd_hdf5 *file, hid_t object);

/* Also reads a dataset of object references, as an array of hobj_ref_t. Messages call the object `name`. */
kd_status kd_hdf5_read_object(kd_array *out, kd_arena *arena, kd_hdf5 *file, hid_t object, const char *name,
                              kd_error *error);

#endif
