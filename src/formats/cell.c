#include "formats/cell.h"

#include "formats/from_chars.h"

#include <assert.h>
#include <locale.h>
#include <strings.h>

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

/* Consumes `name` up to its next significant character, and returns that in lower case. Returns 0 at the end. */
static int take_significant_character(kd_string_view *name) {
    while (name->length > 0) {
        unsigned char character = (unsigned char)*name->start;
        *name = (kd_string_view){name->start + 1, name->length - 1};
        if (character >= 'A' && character <= 'Z')
            return character - 'A' + 'a';
        if ((character >= 'a' && character <= 'z') || is_digit((char)character) || character > 127)
            return character;
    }
    return 0;
}

static bool are_names_equivalent(kd_string_view left, kd_string_view right) {
    int character;
    do {
        character = take_significant_character(&left);
        if (character != take_significant_character(&right))
            return false;
    } while (character != 0);
    return true;
}

int kd_match_column_name(kd_string_view cell, const char *names) {
    constexpr size_t MAX_NAME_LENGTH = 1024;
    if (cell.length > MAX_NAME_LENGTH)
        return 0;
    for (int rank = 1; *names; rank++) {
        size_t length = strcspn(names, "|;");
        if (are_names_equivalent((kd_string_view){names, length}, cell))
            return rank;
        names += length + (names[length] != '\0');
    }
    return 0;
}

bool kd_is_summary_label(const char *cell) {
    return !is_digit(*cell) &&
           kd_match_column_name(kd_view_string(cell),
                                "total|totals|grand_total|subtotal|sum|mean|average|median|std|stdev");
}

bool kd_needs_formula_escape(const char *text) {
    text += strspn(text, "'");
    return *text && strchr("=+-@\t\r", *text);
}

bool kd_cell_is_missing(const char *cell) {
    static const char *const markers[] = {"", "NA", "N/A", "#N/A", "<NA>", "NaN", "None", "null"};
    for (size_t i = 0; !is_digit(*cell) && i < KD_LENGTH(markers); i++)
        if (strcasecmp(cell, markers[i]) == 0)
            return true;
    return false;
}

/* Handles what from_chars() rejects: a plus sign, leading blanks, hexadecimal notation, overflow and underflow. */
static bool parse_with_strtod(double *out, kd_string_view cell) {
    char copy[512];
    const char *text = cell.start;
    const char *comma = memchr(cell.start, ',', cell.length);
    if (comma && cell.length < sizeof copy) {
        text = memcpy(copy, cell.start, cell.length + 1);
        copy[comma - cell.start] = '.';
    }
    locale_t c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!c_locale)
        return false;
    char *end;
    *out = strtod_l(text, &end, c_locale);
    freelocale(c_locale);
    return end != text && *end == '\0';
}

bool kd_parse_number_view(double *out, kd_string_view cell) {
    const char *end = cell.start + cell.length;
    assert(*end == '\0');
    if (cell.length == 0)
        return false;
    return kd_double_from_chars(out, cell.start, end, '.') || kd_double_from_chars(out, cell.start, end, ',') ||
           parse_with_strtod(out, cell);
}

bool kd_parse_number(double *out, const char *cell) {
    return kd_parse_number_view(out, kd_view_string(cell));
}

int kd_parse_flag(const char *cell) {
    double value;
    if (kd_parse_number(&value, cell))
        return value == 0 || value == 1 ? (int)value : -1;
    if (kd_match_column_name(kd_view_string(cell), "true|yes|t|y"))
        return 1;
    return kd_match_column_name(kd_view_string(cell), "false|no|f|n") ? 0 : -1;
}

/* Whether `separator` follows one to three `digits` without a leading zero, and exactly three digits follow it. */
static bool may_separate_thousands(const char *digits, const char *separator) {
    bool has_leading_group = separator > digits && separator <= digits + 3 && *digits != '0';
    return has_leading_group && strspn(separator + 1, "0123456789") == 3 && separator[4] == '\0';
}

void kd_decimal_separators_record(kd_decimal_separators *separators, const char *number) {
    const char *digits = number + (*number == '-' || *number == '+');
    const char *separator = digits;
    while (is_digit(*separator))
        separator++;
    separators->has_integer |= *separator == '\0' && separator != digits;
    bool is_point = *separator == '.';
    if (!is_point && *separator != ',')
        return;
    bool *is_decimal = is_point ? &separators->has_decimal_point : &separators->has_decimal_comma;
    if (*is_decimal)
        return;
    char *example = is_point ? separators->point_example : separators->comma_example;
    if (!*example)
        snprintf(example, sizeof separators->point_example, "%s", number);
    *is_decimal = !may_separate_thousands(digits, separator);
}

bool kd_parse_and_record_number(double *out, kd_decimal_separators *separators, kd_string_view cell) {
    /* Once a character is known to be the decimal separator, further numbers that use it add no information. */
    if (separators->has_decimal_point || separators->has_decimal_comma) {
        char decimal_separator = separators->has_decimal_point ? '.' : ',';
        if (kd_double_from_chars(out, cell.start, cell.start + cell.length, decimal_separator))
            return true;
    }
    kd_decimal_separators_record(separators, cell.start);
    return kd_parse_number_view(out, cell);
}

void kd_decimal_separators_merge(kd_decimal_separators *separators, const kd_decimal_separators *other) {
    if (!*separators->point_example)
        memcpy(separators->point_example, other->point_example, sizeof other->point_example);
    if (!*separators->comma_example)
        memcpy(separators->comma_example, other->comma_example, sizeof other->comma_example);
    separators->has_decimal_point |= other->has_decimal_point;
    separators->has_decimal_comma |= other->has_decimal_comma;
    separators->has_integer |= other->has_integer;
}

kd_status kd_decimal_separators_check(const kd_decimal_separators *separators, bool expects_decimal_comma,
                                      const char *path, kd_error *error) {
    const char *point_example = separators->point_example;
    const char *comma_example = separators->comma_example;
    if (*comma_example && *point_example)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the file has both %s and %s, so the point or the comma may separate thousands; save it "
                       "without thousands separators",
                       path, point_example, comma_example);
    if (*comma_example && !separators->has_decimal_comma && !expects_decimal_comma)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the comma in %s may separate thousands or decimals; save the file with decimal points and "
                       "without thousands separators",
                       path, comma_example);
    if (*point_example && !separators->has_decimal_point && separators->has_integer && expects_decimal_comma)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the point in %s may separate thousands or decimals; save the file comma-delimited and "
                       "without thousands separators",
                       path, point_example);
    return KD_OK;
}
