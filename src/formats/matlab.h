/* MATLAB's .mat files, versions 5 to 7.3.
 *
 * A field is listed as "s/field", and an element of a cell or struct array as "c/2", counting from 1. If that array is
 * not a vector, the element's name is its subscripts, as in "c/2,3". A character matrix and a cell array of strings are
 * each one text array. */
#ifndef KD_FORMATS_MATLAB_H
#define KD_FORMATS_MATLAB_H

#include "formats/container.h"

#define KD_UNSUPPORTED_VARIABLE "is not a plain real array or text; convert it with full(), table2array() or cellstr()"

static inline bool kd_is_matlab(kd_string_view contents) {
    constexpr size_t HEADER_SIZE = 128; /* it holds a NUL, unlike the title of a text file */
    return kd_starts_with(contents, "MATLAB") &&
           (contents.length < HEADER_SIZE || memchr(contents.start, '\0', HEADER_SIZE));
}

/* These list the variables of a file before version 7.3, and of one from that version on. */
kd_status kd_matlab_list(kd_container *container, kd_string_view contents, kd_error *error);
kd_status kd_matlab_list_hdf5(kd_container *container, kd_error *error);

/* Returns the name of element `index` of the array `name` with that `shape`, or NULL when out of memory. */
const char *kd_matlab_name_element(kd_arena *arena, const char *name, kd_shape shape, size_t index);

/* Converts each row of `characters`, a column-major matrix of code points, to a UTF-8 string. `arena` owns the result,
 * which is NULL when out of memory. */
kd_string_view *kd_matlab_decode_rows(kd_arena *arena, const kd_array *characters);

#endif
