/* NumPy's .npy format. */
#ifndef KD_FORMATS_NPY_H
#define KD_FORMATS_NPY_H

#include "core/string_view.h"
#include "formats/array.h"

#define KD_NPY_MAGIC "\x93NUMPY"

/* Parses a complete file. The array points into `bytes`. `name` identifies the file in error messages. */
kd_status kd_npy_parse(kd_array *out, kd_string_view bytes, const char *name, kd_error *error);

/* Like kd_npy_parse(), but parses only the header. `bytes` may be just the first KD_NPY_PREFIX_SIZE bytes. */
enum { KD_NPY_PREFIX_SIZE = 4096 };
kd_status kd_npy_describe(kd_array *out, kd_string_view bytes, const char *name, kd_error *error);

/* Returns the pickle that is the data of an array of Python objects, or a zeroed view for any other array. */
kd_string_view kd_npy_get_pickle(kd_string_view bytes);

/* Sets the kind, item size and byte order from a quoted type such as '<f4'. Returns false if it is not supported. */
bool kd_npy_parse_type(kd_array *array, const char *cursor);

typedef struct kd_npy_header {
    char bytes[192];
} kd_npy_header;

/* Returns the header for a little-endian, row-major `array`. */
kd_npy_header kd_npy_make_header(const kd_array *array);

#endif
