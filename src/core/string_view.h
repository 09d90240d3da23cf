/* Strings that need not be NUL-terminated. */
#ifndef KD_CORE_STRING_VIEW_H
#define KD_CORE_STRING_VIEW_H

#include "core/random.h"

#include <kindred/core.h>
#include <locale.h>
#include <stdint.h>
#include <string.h>

typedef struct kd_string_view {
    const char *start;
    size_t length;
} kd_string_view;

static inline kd_string_view kd_view_string(const char *string) {
    return (kd_string_view){string, strlen(string)};
}

static inline bool kd_are_strings_equal(kd_string_view first, kd_string_view second) {
    return first.length == second.length && memcmp(first.start, second.start, first.length) == 0;
}

static inline bool kd_starts_with(kd_string_view text, const char *prefix) {
    return text.length >= strlen(prefix) && memcmp(text.start, prefix, strlen(prefix)) == 0;
}

/* Files store these hashes, so the function must not change. */
static inline uint64_t kd_hash_string(kd_string_view name) {
    uint64_t hash = name.length, word = 0;
    for (; name.length >= sizeof word; name.start += sizeof word, name.length -= sizeof word) {
        memcpy(&word, name.start, sizeof word);
        hash = kd_mix_bits(hash ^ word);
    }
    word = 0;
    for (size_t i = 0; i < name.length; i++)
        word = word << 8 | (unsigned char)name.start[i];
    return kd_mix_bits(hash + (word << 8));
}

/* Removes leading and trailing spaces, tabs and line breaks. */
kd_string_view kd_trim_string(kd_string_view text);

/* Returns whether `string` ends in `suffix`, ignoring letter case. */
bool kd_ends_with(const char *string, const char *suffix);

/* Returns the length of an image extension, such as ".jpg", at the end of `name`, or 0. */
size_t kd_get_image_extension_length(const char *name);

/* Returns text such as "1 participant" or "12,340 participants". */
kd_count_text kd_format_count(size_t count, const char *noun);

/* Returns the index of `word` in `choices`, which are separated by '|', or -1. */
int kd_find_choice(const char *choices, kd_string_view word);

/* Parses a non-negative integer below 2^32, written as 3 or 3.0. */
bool kd_parse_index(size_t *out, const char *string);

/* Between these calls, the calling thread uses the C locale, and so a decimal point. */
locale_t kd_push_c_locale(void);
void kd_pop_locale(locale_t previous_locale);

#endif
