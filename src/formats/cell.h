/* Interpreting the text of a cell: column names, missing values, flags and numbers. */
#ifndef KD_FORMATS_CELL_H
#define KD_FORMATS_CELL_H

#include "formats/file.h"

/* Returns the 1-based index of `cell` in `names`, which are separated by '|' or ';', or 0 if it is not listed. The
 * comparison ignores letter case, and ASCII characters other than letters and digits. */
int kd_match_column_name(kd_string_view cell, const char *names);

/* Whether `cell` is empty or a conventional marker of a missing value, such as NA. */
bool kd_cell_is_missing(const char *cell);

/* Whether `cell` names a row or column that summarises others, such as Total. */
bool kd_is_summary_label(const char *cell);

/* Whether a spreadsheet would run `text` as a formula, or `text` looks like the escaped form of such a text. */
bool kd_needs_formula_escape(const char *text);

/* Removes the apostrophe that kd_csv_write_text() puts in front of such a text. A NUL must follow `cell`. */
static inline kd_string_view kd_unescape_formula(kd_string_view cell) {
    size_t is_escaped = cell.length > 1 && cell.start[0] == '\'' && kd_needs_formula_escape(cell.start + 1);
    return (kd_string_view){cell.start + is_escaped, cell.length - is_escaped};
}

/* Returns 1 for 1, true or yes, and 0 for 0, false or no, in any letter case or as an initial. Returns -1 for any other
 * `cell`. */
int kd_parse_flag(const char *cell);

/* Parses all of `cell` as a number with a decimal point or a decimal comma, independently of the locale, and stores the
 * nearest double in *out. Returns false if `cell` is not a number. */
bool kd_parse_number(double *out, const char *cell);

/* Like kd_parse_number(), for a cell of known length. A NUL must follow it. */
bool kd_parse_number_view(double *out, kd_string_view cell);

/* The use of points and commas in a set of numbers. It detects 1,234 and 1.234, which may mean 1234. */
typedef struct kd_decimal_separators {
    char point_example[32], comma_example[32]; /* the first number with that character, or "" */
    bool has_decimal_point, has_decimal_comma; /* whether some occurrence cannot be a thousands separator */
    bool has_integer; /* whether some number has only digits; valid only without a decimal separator */
} kd_decimal_separators;

/* Adds the text of one number to `separators`. */
void kd_decimal_separators_record(kd_decimal_separators *separators, const char *number);

/* Combines kd_decimal_separators_record() and kd_parse_number_view(), and is faster than they are. */
bool kd_parse_and_record_number(double *out, kd_decimal_separators *separators, kd_string_view cell);

/* Adds the numbers recorded in `other` to `separators`. */
void kd_decimal_separators_merge(kd_decimal_separators *separators, const kd_decimal_separators *other);

/* Fails if a point or a comma may be a thousands separator. `expects_decimal_comma` is true if the file at `path` is
 * delimited by semicolons or has a decimal comma in another column. */
kd_status kd_decimal_separators_check(const kd_decimal_separators *separators, bool expects_decimal_comma,
                                      const char *path, kd_error *error);

#endif
