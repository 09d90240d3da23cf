/* The fast_float library's from_chars() and C++'s to_chars() for C. They round correctly, ignore the locale, and are
 * several times as fast as strtod() and printf(). */
#ifndef KD_FORMATS_FROM_CHARS_H
#define KD_FORMATS_FROM_CHARS_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Parses [start, end) as a decimal number with the given `decimal_separator` into *out. Returns false unless the number
 * spans the whole range. It may also return false on overflow or underflow. */
bool kd_double_from_chars(double *out, const char *start, const char *end, char decimal_separator);

/* Writes the shortest text that reads back as `value` to buffer: [32], and returns its length. Integers have no
 * exponent. */
size_t kd_double_to_chars(char *buffer, double value);

#ifdef __cplusplus
}
#endif

#endif
