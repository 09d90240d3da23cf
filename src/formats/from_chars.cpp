#include "formats/from_chars.h"

#include <charconv>
#include <cmath>
#include <fast_float/fast_float.h>

bool kd_double_from_chars(double *out, const char *start, const char *end, char decimal_separator) {
    const fast_float::parse_options options{fast_float::chars_format::general, decimal_separator};
    const auto result = fast_float::from_chars_advanced(start, end, *out, options);
    return result.ec == std::errc{} && result.ptr == end;
}

size_t kd_double_to_chars(char *buffer, double value) {
    const bool is_integer = std::abs(value) < 1e17 && value == std::trunc(value);
    const auto result = is_integer ? std::to_chars(buffer, buffer + 32, static_cast<long long>(value))
                                   : std::to_chars(buffer, buffer + 32, value);
    return static_cast<size_t>(result.ptr - buffer);
}
