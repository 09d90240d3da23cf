/* The tokenizer for delimited text (CSV, TSV and similar). Tables and numeric matrices are both read through it. */
#ifndef KD_FORMATS_TOKENIZER_H
#define KD_FORMATS_TOKENIZER_H

#include "formats/file.h"

#include <csv.h>

/* A position in delimited text, with the dialect of that text. A copy can be tokenized independently. */
typedef struct kd_delimited_text {
    kd_string_view remaining;
    const char *path;  /* for error messages */
    size_t line_count; /* the number of line terminators before `remaining` */
    char delimiter, line_end;
    bool drops_empty_cells; /* treats consecutive delimiters as one */
} kd_delimited_text;

/* Validates the encoding of `contents`, skips a byte-order mark and detects the line terminator. The caller sets the
 * delimiter, usually with kd_detect_delimiter(). `contents` and `path` must outlive `out`. */
kd_status kd_delimited_text_init(kd_delimited_text *out, kd_string_view contents, const char *path, kd_error *error);

/* Sets *score to the plausibility of text->delimiter. `state` is the argument of kd_detect_delimiter(). */
typedef kd_status kd_delimiter_scorer(uint64_t *score, const kd_delimited_text *text, void *state, kd_error *error);

/* Tries tab, semicolon, vertical bar, comma and space, in that order, and sets text->delimiter to the first one with
 * the highest score. */
kd_status kd_detect_delimiter(kd_delimited_text *text, kd_delimiter_scorer *scorer, void *state, kd_error *error);

/* Whether text->delimiter occurs outside quotes in the last line that is not blank. */
bool kd_last_line_has_delimiter(const kd_delimited_text *text);

/* One row, without quotes and without the blanks around its cells. Initialise it with {}; reading reuses its memory. */
typedef struct kd_row {
    kd_string_view *cells; /* each is followed by a NUL */
    size_t cell_count;
    size_t trimmed_count; /* cell_count without the trailing empty cells */
    size_t line;          /* the line on which the row ends, from 1 */
    char *buffer;
    size_t buffer_length, buffer_capacity, cell_capacity;
} kd_row;

void kd_row_free(kd_row *row);

/* Whether the row has `field_count` cells, followed by any number of empty ones. */
static inline bool kd_row_has_field_count(const kd_row *row, size_t field_count) {
    return row->cell_count >= field_count && row->trimmed_count <= field_count;
}

typedef struct kd_tokenizer {
    kd_delimited_text text; /* the position after the last row that was read */
    kd_status status;       /* KD_ERROR_INPUT for an unclosed quote, or KD_ERROR_MEMORY */

    struct csv_parser parser;
    kd_row *row;
    size_t line_remainder; /* the unread length of the current line */
    size_t row_start_line;
    bool is_row_complete;
} kd_tokenizer;

/* Returns a tokenizer positioned at the start of `text`. Free it with kd_tokenizer_free(). */
kd_tokenizer kd_tokenizer_create(const kd_delimited_text *text);
void kd_tokenizer_free(kd_tokenizer *tokenizer);

/* Reads the next row with a non-empty cell into `row`. Returns false at the end of the text and on failure. */
bool kd_tokenizer_read_row(kd_tokenizer *tokenizer, kd_row *row);

/* Returns tokenizer->status, and describes a failure in `error`. */
kd_status kd_tokenizer_check(const kd_tokenizer *tokenizer, kd_error *error);

/* Consecutive rows that one thread has consumed. */
typedef struct kd_chunk {
    void *state;
    size_t row_count;
    size_t line_offset; /* converts the kd_row.line values of this chunk to lines of the file */
} kd_chunk;

/* The callbacks of kd_consume_rows(). `state` is a chunk's block of `state_size` bytes, which starts zeroed. */
typedef struct kd_row_consumer {
    size_t state_size;
    kd_status (*init_chunk)(void *state, const void *reader, kd_error *error);
    kd_status (*add_row)(void *state, const kd_row *row, kd_error *error); /* runs concurrently for different chunks */
    kd_status (*merge_chunks)(void *reader, const kd_chunk *chunks, size_t chunk_count, kd_error *error);
    void (*free_chunk)(void *state); /* also called if init_chunk failed or did not run */
} kd_row_consumer;

/* Splits `text` into one chunk per thread, passes each row to consumer->add_row, and then merges the chunks once, in
 * file order. If any chunk fails, the text is consumed again as a single chunk, so that the reported error is the first
 * in the file and kd_row.line is its line. `reader` is passed to the callbacks. */
kd_status kd_consume_rows(const kd_delimited_text *text, const kd_row_consumer *consumer, void *reader,
                          kd_error *error);

#endif
