/* Dictionary-encoded tables, read from delimited text or from memory, and CSV output. */
#ifndef KD_FORMATS_CODED_TABLE_H
#define KD_FORMATS_CODED_TABLE_H

#include "core/ids.h"
#include "core/input.h"
#include "formats/cell.h"

enum { KD_TABLE_MAX_REQUESTS = 12, KD_TABLE_MAX_COLUMNS = 4096 /* if all columns are read */ };

typedef struct kd_column_request {
    /* The accepted header names, as for kd_match_column_name(). A ';' starts a tier of names that count only if no
     * earlier tier's does. Two columns of one tier are an error, unless they agree or one is empty. */
    const char *names;
    bool is_optional;
    const char *advice; /* a format without conversions that ends that error; may be NULL */
} kd_column_request;

typedef struct kd_table_query {
    /* [request_count]. The header is the first row with every required column, or with any requested column if none is
     * required. Rows above it are skipped. */
    const kd_column_request *requests;
    size_t request_count;
    bool reads_all_columns;  /* also reads the columns that were not requested, except flags that mark rows */
    const char *extra_names; /* otherwise it also reads those with these names; may be NULL */
} kd_table_query;

typedef enum kd_row_mark : uint8_t {
    KD_ROW_INCLUDED,
    KD_ROW_EXCLUDED,
    KD_ROW_PRACTICE, /* a practice or catch trial */
    KD_ROW_COPY,
    KD_ROW_MARK_COUNT
} kd_row_mark;

/* A column stores each distinct cell once, so that the caller interprets it once. */
typedef struct kd_coded_column {
    kd_ids *levels;         /* the distinct cells in order of appearance; NULL if the table lacks the column */
    uint32_t *codes;        /* each row's index in `levels` */
    const char *name;       /* as the header spells it */
    uint32_t *level_values; /* one zeroed value per level, for the caller's use */
    kd_decimal_separators *separators; /* NULL if no cell has a point or a comma */
} kd_coded_column;

typedef struct kd_coded_table {
    kd_arena arena;
    const char *name;
    bool expects_decimal_comma;     /* see kd_decimal_separators_check() */
    bool has_header;                /* also set if loading failed after the header */
    size_t row_count, column_count; /* empty rows are not counted */
    uint32_t *lines;                /* the line on which each row ends, from 1 */
    kd_coded_column *columns;       /* the requested columns in order, and then any others in file order */
    kd_row_mark
        *row_marks; /* NULL if every row is included. A reader must skip the others, or call kd_drop_marked_rows() */
} kd_coded_table;

/* Reads the columns of `query` from `input`, a text file or a kd_table that must outlive `table`. Free `table` whether
 * or not this succeeds. */
kd_status kd_coded_table_query(kd_coded_table *table, const kd_input *input, const kd_table_query *query,
                               kd_error *error);

/* The same for a query without `extra_names`. */
kd_status kd_coded_table_load(kd_coded_table *table, const kd_input *input, const kd_column_request *requests,
                              size_t request_count, bool reads_all_columns, kd_error *error);
void kd_coded_table_free(kd_coded_table *table);

/* Creates an empty table for a reader of another format, with one column per request and capacity for `row_capacity`
 * rows, whose lines are numbered from 1. `path` names the table in error messages. */
kd_status kd_coded_table_new(kd_coded_table *table, const char *path, const kd_column_request *requests,
                             size_t request_count, size_t row_capacity, kd_error *error);

/* Sets the cell of `column` in row table->row_count. The caller increments row_count when the row is complete. */
kd_status kd_coded_table_set_cell(kd_coded_table *table, size_t column, kd_string_view cell, kd_error *error);

/* Appends absent columns until the table has `column_count`, and resets every column's `level_values`. */
kd_status kd_coded_table_widen(kd_coded_table *table, size_t column_count, kd_error *error);

/* Marks the columns whose cells are all empty as absent. Fails if `requests` requires such a column. */
kd_status kd_coded_table_drop_empty(kd_coded_table *table, const kd_column_request *requests, kd_error *error);

/* Like KD_FAIL with KD_ERROR_INPUT, with the table's name and the line of `row` in front of the message. */
#define KD_TABLE_FAIL(table, row, error, format, ...)                                                                  \
    KD_FAIL((error), KD_ERROR_INPUT, "%s, line %u: " format, (table)->name, (table)->lines[row], __VA_ARGS__)

/* Fails if two levels of the categorical `column` differ only in letter case, spaces, a final full stop, Unicode
 * normalisation, or as 3 and 3.0 do, because they probably denote one category. An absent column passes. */
kd_status kd_coded_table_check_spellings(const kd_coded_table *table, size_t column, kd_error *error);

/* Parses the cell at `column` and `row` into *out. Fails unless it is an unambiguous, finite number. */
kd_status kd_coded_table_get_number(double *out, const kd_coded_table *table, size_t column, size_t row,
                                    kd_error *error);

/* Returns the text of `row` in a column that is present. */
static inline const char *kd_get_cell(const kd_coded_column *column, size_t row) {
    return kd_ids_get(column->levels, column->codes[row]);
}

/* Writes `text` as one CSV cell, quoted if necessary, and escaped so that a spreadsheet does not run it as a formula.
 */
void kd_csv_write_text(kd_output *output, const char *text);

/* Writes values: [value_count] as CSV cells, each preceded by a comma. NaN is written as an empty cell. */
void kd_csv_write_numbers(kd_output *output, const double *values, size_t value_count);

/* Writes `table` to `path` as a CSV file. `context`, which may be NULL, can cancel it. */
kd_status kd_table_save(const kd_table *table, const char *path, const kd_context *context, kd_error *error);

#endif
