#include "core/string_view.h"

#include <stdio.h>
#include <strings.h>

static bool is_blank(char character) {
    return character == ' ' || character == '\t' || character == '\r' || character == '\n';
}

kd_string_view kd_trim_string(kd_string_view text) {
    while (text.length && is_blank(text.start[text.length - 1]))
        text.length--;
    while (text.length && is_blank(*text.start))
        text = (kd_string_view){text.start + 1, text.length - 1};
    return text;
}

bool kd_ends_with(const char *string, const char *suffix) {
    size_t length = strlen(string), suffix_length = strlen(suffix);
    return length >= suffix_length && strcasecmp(string + length - suffix_length, suffix) == 0;
}

size_t kd_get_image_extension_length(const char *name) {
    static const char *const extensions[] = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp",
                                             ".gif", ".avif", ".heic", ".ppm", ".pgm",  ".pbm", ".pnm"};
    for (size_t i = 0; i < sizeof extensions / sizeof *extensions; i++)
        if (kd_ends_with(name, extensions[i]))
            return strlen(extensions[i]);
    return 0;
}

bool kd_parse_index(size_t *out, const char *string) {
    const char *cursor = string;
    uint64_t value = 0;
    for (; *cursor >= '0' && *cursor <= '9' && value <= UINT32_MAX; cursor++)
        value = value * 10 + (uint64_t)(*cursor - '0');
    if (cursor == string || value > UINT32_MAX)
        return false;
    /* "3.000" and "3,000" are rejected, because they may contain a thousands separator. */
    if ((*cursor == '.' || *cursor == ',') && strcmp(cursor + 1, "000") != 0)
        cursor += 1 + strspn(cursor + 1, "0");
    *out = (size_t)value;
    return *cursor == '\0';
}

kd_count_text kd_with_commas(size_t count) {
    kd_count_text out = {};
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%zu", count);
    for (int i = 0, position = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            out.text[position++] = ',';
        out.text[position++] = digits[i];
    }
    return out;
}

kd_count_text kd_format_count(size_t count, const char *noun) {
    kd_count_text out = kd_with_commas(count);
    snprintf(out.text + strlen(out.text), sizeof out.text - strlen(out.text), " %s%s", noun, count == 1 ? "" : "s");
    return out;
}

locale_t kd_push_c_locale(void) {
    return uselocale(newlocale(LC_ALL_MASK, "C", nullptr));
}

void kd_pop_locale(locale_t previous_locale) {
    locale_t c_locale = uselocale(previous_locale);
    if (c_locale != previous_locale)
        freelocale(c_locale);
}

int kd_find_choice(const char *choices, kd_string_view word) {
    for (int position = 0;; position++) {
        size_t length = strcspn(choices, "|");
        if (kd_are_strings_equal((kd_string_view){choices, length}, word))
            return position;
        if (!choices[length])
            return -1;
        choices += length + 1;
    }
}
