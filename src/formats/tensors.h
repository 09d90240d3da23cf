/* Named tensors with metadata, stored as safetensors. Models, SAEs and checkpoints are all files of this kind. */
#ifndef KD_FORMATS_TENSORS_H
#define KD_FORMATS_TENSORS_H

#include "core/ids.h"
#include "formats/array.h"
#include "formats/json.h"

/* The version of the files that this build writes. It reads every earlier one. */
enum { KD_FORMAT_VERSION = 1 };

typedef struct kd_tensors kd_tensors;

/* Creates an empty set that will be saved as a Kindred file of this `kind`, such as "model". */
kd_status kd_tensors_new(kd_tensors **out, const char *kind, kd_error *error);

bool kd_is_safetensors(kd_string_view contents);

/* Opens a safetensors file or a torch checkpoint. Unless `kind` is NULL, a Kindred file must be of that kind. */
kd_status kd_tensors_load(kd_tensors **out, const char *path, const char *kind, kd_error *error);

/* Like kd_tensors_load(), for `contents` that outlive the tensors. `name` identifies them in error messages. */
kd_status kd_tensors_view(kd_tensors **out, kd_string_view contents, const char *name, const char *kind,
                          kd_error *error);
kd_status kd_tensors_save(const kd_tensors *tensors, const char *path, kd_error *error);

/* kd_tensors_serialize() returns the bytes that kd_tensors_save() would write; the caller frees them.
 * kd_tensors_deserialize() is its inverse, and copies `bytes`. */
kd_status kd_tensors_serialize(char **bytes, size_t *size, const kd_tensors *tensors, kd_error *error);
kd_status kd_tensors_deserialize(kd_tensors **out, kd_string_view bytes, const char *name, const char *kind,
                                 kd_error *error);
void kd_tensors_free(kd_tensors *tensors);

/* Returns the name of the source file, or the kind of a new set. */
const char *kd_tensors_get_name(const kd_tensors *tensors);
const char *kd_tensors_get_kind(const kd_tensors *tensors); /* NULL for another program's file */
const kd_ids *kd_tensors_get_names(const kd_tensors *tensors);

/* Returns the names of the tensors that were skipped for their type or rank, or NULL if there are none. */
const kd_ids *kd_tensors_get_unsupported_names(const kd_tensors *tensors);
const kd_array *kd_tensors_find(const kd_tensors *tensors, const char *name); /* or NULL */

/* Converts the tensor `name` to float32 in `out`. Fails unless it has `shape` and is finite. */
kd_status kd_tensors_read(float *out, const kd_tensors *tensors, const char *name, kd_shape shape, kd_error *error);

/* Adds or replaces a tensor whose data outlives the set. */
kd_status kd_tensors_put(kd_tensors *tensors, const char *name, kd_array array, kd_error *error);

/* Like kd_tensors_put(), with a copy of the data. */
kd_status kd_tensors_put_copy(kd_tensors *tensors, const char *name, kd_array array, kd_error *error);

/* Adds or replaces a float32 tensor, and returns its values for the caller to fill. */
kd_status kd_tensors_write(float **out, kd_tensors *tensors, const char *name, kd_shape shape, kd_error *error);

/* Returns a borrowed reference to the JSON object that is saved with the tensors. */
json_t *kd_tensors_get_record(const kd_tensors *tensors);

/* Merges the object `entries` into the record, and takes ownership of it. NULL is reported as out of memory. */
kd_status kd_tensors_annotate(kd_tensors *tensors, json_t *entries, kd_error *error);

#endif
