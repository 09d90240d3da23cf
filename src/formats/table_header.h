/* Internals of the table reader: matching a header to the requested columns, and filling coded columns. */
#ifndef KD_FORMATS_TABLE_HEADER_H
#define KD_FORMATS_TABLE_HEADER_H

#include "formats/coded_table.h"
#include "formats/tokenizer.h"

enum { KD_ABSENT = -1 };

/* A field is a column of the source; a column is one of the kd_coded_table. */
typedef struct kd_header {
    long request_fields[KD_TABLE_MAX_REQUESTS]; /* each request's field index, or KD_ABSENT */
    size_t field_count;                         /* the field count, without trailing unnamed fields */
    const char **names;                         /* [fields] */
} kd_header;

/* Finds the header among the first rows of `text`, sets text->delimiter, and advances `text` past the header. Fails
 * unless each required entry of requests: [request_count] matches exactly one field. `arena` owns the names. */
kd_status kd_find_header(kd_header *out, kd_arena *arena, kd_delimited_text *text, const kd_column_request *requests,
                         size_t request_count, kd_error *error);

/* Like kd_find_header(), with the column names of `source` as the header. `name` identifies it in error messages. */
kd_status kd_match_header(kd_header *out, kd_arena *arena, const kd_table *source, const kd_column_request *requests,
                          size_t request_count, const char *name, kd_error *error);

/* Allocates the table's columns, and sets *out to each field's column index or KD_ABSENT. They include the synonyms of
 * the requested columns, and the columns that mark rows. */
kd_status kd_assign_columns(int **out, kd_coded_table *table, const kd_header *header, const kd_table_query *query,
                            kd_error *error);

/* Call once the columns are filled. Sets the row marks, chooses among synonyms, and removes the columns that `query`
 * did not ask for. */
kd_status kd_resolve_columns(kd_coded_table *table, const kd_header *header, const kd_table_query *query,
                             kd_error *error);

/* Allocates table->columns[column] with `row_count` codes and no levels. `name` must outlive the table. */
kd_status kd_coded_table_add_column(kd_coded_table *table, size_t column, const char *name, size_t row_count,
                                    kd_error *error);

/* Fills table->columns[field_columns[i]] from source->columns[i], unless field_columns[i] is KD_ABSENT. */
kd_status kd_encode_memory_table(kd_coded_table *table, const kd_table *source, const int *field_columns,
                                 kd_error *error);

/* Like kd_encode_memory_table(), for the rows of `body`, which follows `header` in a text file. */
kd_status kd_encode_text_table(kd_coded_table *table, const kd_delimited_text *body, const kd_header *header,
                               const int *field_columns, kd_error *error);

#endif
