/* The NumPy arrays, and the lists of strings or numbers, in a pickle. */
#ifndef KD_FORMATS_PICKLE_ARRAYS_H
#define KD_FORMATS_PICKLE_ARRAYS_H

#include "formats/container.h"
#include "formats/pickle.h"

/* Converts a value of another library. It leaves out->data NULL if `value` is not one of its arrays. */
typedef struct kd_array_decoder {
    kd_status (*decode)(kd_array *out, void *state, const kd_py *value, kd_error *error);
    void *state;
} kd_array_decoder;

/* Converts `value`, and leaves out->data NULL if it is not an array. A list that mixes strings and numbers becomes
 * text. The data belongs to `container`, or points into the pickle. */
kd_status kd_pickle_decode_array(kd_array *out, kd_container *container, const kd_py *value, kd_error *error);

/* Adds the arrays in `value` and in its dicts and lists, under `name`, which may be empty. `decoder` may be NULL. */
kd_status kd_pickle_add_arrays(kd_container *container, const kd_py *value, const char *name,
                               const kd_array_decoder *decoder, kd_error *error);

/* Parses `pickle`, which must outlive `container`, and adds its arrays. */
kd_status kd_pickle_list_arrays(kd_container *container, kd_string_view pickle, const char *name, kd_error *error);

#endif
