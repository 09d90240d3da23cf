#include "formats/tokenizer.h"

#include "core/ids.h"

#include <assert.h>
#include <omp.h>

kd_status kd_delimited_text_init(kd_delimited_text *out, kd_string_view contents, const char *path, kd_error *error) {
    *out = (kd_delimited_text){.path = path};
    KD_CHECK(kd_decode_text(&out->remaining, contents, path, error));
    out->line_end = kd_detect_line_end(out->remaining);
    return KD_OK;
}

kd_status kd_detect_delimiter(kd_delimited_text *text, kd_delimiter_scorer *scorer, void *state, kd_error *error) {
    static const char delimiters[] = "\t;|, ";
    kd_delimited_text candidate = *text;
    uint64_t best_score = 0;
    text->delimiter = delimiters[0];
    for (const char *delimiter = delimiters; *delimiter; delimiter++) {
        uint64_t score = 0;
        candidate.delimiter = *delimiter;
        KD_CHECK(scorer(&score, &candidate, state, error));
        if (score > best_score) {
            best_score = score;
            text->delimiter = *delimiter;
        }
    }
    return KD_OK;
}

bool kd_last_line_has_delimiter(const kd_delimited_text *text) {
    kd_string_view trimmed = kd_trim_string(text->remaining);
    const char *previous_line_end = memrchr(trimmed.start, text->line_end, trimmed.length);
    const char *line_start = previous_line_end ? previous_line_end : trimmed.start;
    bool is_quoted = false;
    for (const char *cursor = line_start; cursor < trimmed.start + trimmed.length; cursor++) {
        if (*cursor == text->delimiter && !is_quoted)
            return true;
        is_quoted ^= *cursor == '"';
    }
    return false;
}

void kd_row_free(kd_row *row) {
    free(row->cells);
    free(row->buffer);
    *row = (kd_row){};
}

kd_tokenizer kd_tokenizer_create(const kd_delimited_text *text) {
    assert(text->delimiter && text->line_end);
    kd_tokenizer tokenizer = {.text = *text};
    csv_init(&tokenizer.parser, 0);
    csv_set_delim(&tokenizer.parser, (unsigned char)text->delimiter);
    return tokenizer;
}

void kd_tokenizer_free(kd_tokenizer *tokenizer) {
    csv_free(&tokenizer->parser);
}

/* Makes room for `cell_count` cells in the row. Returns false when out of memory. */
static bool reserve_cells(kd_tokenizer *tokenizer, size_t cell_count) {
    kd_row *row = tokenizer->row;
    if (cell_count <= row->cell_capacity ||
        kd_reserve(&row->cells, &row->cell_capacity, cell_count, sizeof *row->cells))
        return true;
    tokenizer->status = KD_ERROR_MEMORY;
    return false;
}

/* Appends `text` and a NUL to the row's buffer, which may move. Returns false when out of memory. */
static bool append_to_buffer(kd_tokenizer *tokenizer, kd_string_view text) {
    kd_row *row = tokenizer->row;
    size_t new_length = row->buffer_length + text.length + 1;
    if (new_length > row->buffer_capacity && !kd_reserve(&row->buffer, &row->buffer_capacity, new_length, 1)) {
        tokenizer->status = KD_ERROR_MEMORY;
        return false;
    }
    if (text.length > 0)
        memcpy(row->buffer + row->buffer_length, text.start, text.length);
    row->buffer[new_length - 1] = '\0';
    row->buffer_length = new_length;
    return true;
}

static bool is_blank(char character) {
    return character == ' ' || character == '\t';
}

/* The fast path for a complete row without quotes. It gives the same cells as libcsv. */
static void split_unquoted_row(kd_tokenizer *tokenizer, kd_string_view text) {
    kd_row *row = tokenizer->row;
    assert(row->buffer_length == 0 && row->cell_count == 0);
    if (!append_to_buffer(tokenizer, text))
        return;
    /* The search reads `text`, because a vector load from the buffer can stall on a preceding store to it. */
    const char delimiter = tokenizer->text.delimiter;
    char *buffer = row->buffer;
    size_t cell_count = 0;
    for (size_t start = 0, next_start; start <= text.length; start = next_start) {
        const char *match = memchr(text.start + start, delimiter, text.length - start);
        size_t end = match ? (size_t)(match - text.start) : text.length;
        next_start = end + 1;
        while (end > start && is_blank(text.start[end - 1]))
            end--;
        while (start < end && is_blank(text.start[start]))
            start++;
        if (start == end && tokenizer->text.drops_empty_cells)
            continue;
        if (!reserve_cells(tokenizer, cell_count + 1))
            return;
        buffer[end] = '\0';
        row->cells[cell_count++] = (kd_string_view){buffer + start, end - start};
    }
    row->cell_count = cell_count;
    tokenizer->is_row_complete = true;
}

/* libcsv's field callback. The buffer can still move, so complete_parsed_row() sets the cell's start. */
static void append_parsed_cell(void *text, size_t length, void *state) {
    kd_tokenizer *tokenizer = state;
    if (length == 0 && tokenizer->text.drops_empty_cells)
        return;
    kd_row *row = tokenizer->row;
    if (append_to_buffer(tokenizer, (kd_string_view){text, length}) && reserve_cells(tokenizer, row->cell_count + 1))
        row->cells[row->cell_count++] = (kd_string_view){.length = length};
}

/* libcsv's row callback. */
static void complete_parsed_row(int, void *state) {
    kd_tokenizer *tokenizer = state;
    kd_row *row = tokenizer->row;
    size_t offset = 0;
    for (size_t i = 0; i < row->cell_count; i++) {
        row->cells[i].start = row->buffer + offset;
        offset += row->cells[i].length + 1;
    }
    tokenizer->is_row_complete = true;
}

/* Passes `segment`, which holds at most one row terminator, to libcsv. */
static void parse_quoted_segment(kd_tokenizer *tokenizer, kd_string_view segment) {
    struct csv_parser *parser = &tokenizer->parser;
    size_t parsed_length =
        csv_parse(parser, segment.start, segment.length, append_parsed_cell, complete_parsed_row, tokenizer);
    if (parsed_length != segment.length) {
        tokenizer->status = csv_error(parser) == CSV_EPARSE ? KD_ERROR_INPUT : KD_ERROR_MEMORY;
        return;
    }
    if (tokenizer->text.remaining.length > 0)
        return;
    /* libcsv reports an unclosed quote only in strict mode, which would also reject a quote inside a word. */
    csv_set_opts(parser, CSV_STRICT | CSV_STRICT_FINI);
    if (csv_fini(parser, append_parsed_cell, complete_parsed_row, tokenizer) != 0)
        tokenizer->status = KD_ERROR_INPUT;
}

static void start_line(kd_tokenizer *tokenizer) {
    kd_string_view remaining = tokenizer->text.remaining;
    tokenizer->line_remainder = kd_take_line(&remaining, tokenizer->text.line_end).length;
    /* A cell that spans lines must be strictly quoted; otherwise a stray quote would absorb rows up to the next one. */
    csv_set_opts(&tokenizer->parser, tokenizer->parser.quoted ? CSV_STRICT : 0);
}

/* Consumes the text up to and including the next CR, LF or CRLF. */
static void read_segment(kd_tokenizer *tokenizer) {
    kd_delimited_text *text = &tokenizer->text;
    if (tokenizer->line_remainder == 0)
        start_line(tokenizer);
    kd_string_view segment = {text->remaining.start, tokenizer->line_remainder};
    kd_string_view content = segment;
    content.length -= content.start[content.length - 1] == '\n';
    const char *carriage_return = memchr(content.start, '\r', content.length);
    if (carriage_return) {
        size_t offset = (size_t)(carriage_return - content.start);
        if (offset + 1 < content.length)
            segment.length = offset + 1;
        content.length = offset;
    }

    tokenizer->row->line = text->line_count + 1;
    tokenizer->line_remainder -= segment.length;
    text->line_count += segment.start[segment.length - 1] == text->line_end;
    text->remaining = (kd_string_view){segment.start + segment.length, text->remaining.length - segment.length};

    bool is_inside_quotes = tokenizer->parser.quoted;
    if (!is_inside_quotes)
        tokenizer->row_start_line = tokenizer->row->line;
    if (is_inside_quotes || memchr(content.start, '"', content.length))
        parse_quoted_segment(tokenizer, segment);
    else
        split_unquoted_row(tokenizer, content);
}

bool kd_tokenizer_read_row(kd_tokenizer *tokenizer, kd_row *row) {
    tokenizer->row = row;
    do {
        row->cell_count = row->trimmed_count = row->buffer_length = 0;
        tokenizer->is_row_complete = false;
        while (!tokenizer->is_row_complete && !tokenizer->status && tokenizer->text.remaining.length > 0)
            read_segment(tokenizer);
        if (tokenizer->status || !tokenizer->is_row_complete)
            return false;
        row->trimmed_count = row->cell_count;
        while (row->trimmed_count > 0 && row->cells[row->trimmed_count - 1].length == 0)
            row->trimmed_count--;
    } while (row->trimmed_count == 0);
    return true;
}

kd_status kd_tokenizer_check(const kd_tokenizer *tokenizer, kd_error *error) {
    if (tokenizer->status == KD_ERROR_INPUT)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s, line %zu: a quote is opened and never closed", tokenizer->text.path,
                       tokenizer->row_start_line);
    return KD_ALLOCATED(tokenizer->status == KD_OK, error);
}

static size_t count_quotes(kd_string_view text) {
    if (!memchr(text.start, '"', text.length))
        return 0;
    size_t quote_count = 0;
    for (size_t i = 0; i < text.length; i++)
        quote_count += text.start[i] == '"';
    return quote_count;
}

/* Removes at least `min_length` bytes from `text`, up to a line end that follows an even number of quotes. A quote
 * inside a word can make the result end within a cell, which then fails to tokenize. */
static kd_string_view take_chunk(kd_string_view *text, size_t min_length, char line_end) {
    assert(min_length <= text->length);
    kd_string_view chunk = {text->start, min_length};
    *text = (kd_string_view){text->start + min_length, text->length - min_length};
    if (text->length == 0)
        return chunk;
    size_t quote_count = count_quotes(chunk);
    do {
        kd_string_view line = kd_take_line(text, line_end);
        quote_count += count_quotes(line);
        chunk.length += line.length;
    } while (quote_count % 2 && text->length > 0);
    return chunk;
}

/* Passes the rows of `text` to the consumer, and advances `text` past them. */
static kd_status consume_chunk(kd_chunk *chunk, kd_delimited_text *text, const kd_row_consumer *consumer,
                               kd_error *error) {
    [[gnu::cleanup(kd_tokenizer_free)]] kd_tokenizer tokenizer = kd_tokenizer_create(text);
    [[gnu::cleanup(kd_row_free)]] kd_row row = {};
    size_t row_count = 0;
    for (; kd_tokenizer_read_row(&tokenizer, &row); row_count++)
        KD_CHECK(consumer->add_row(chunk->state, &row, error));
    chunk->row_count = row_count;
    *text = tokenizer.text;
    return kd_tokenizer_check(&tokenizer, error);
}

/* Fills chunks: [chunk_count], whose states are allocated. Reports an error message only for a single chunk. */
static kd_status consume_chunks(kd_chunk *chunks, size_t chunk_count, const kd_delimited_text *text,
                                const kd_row_consumer *consumer, const void *reader, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    kd_delimited_text *texts = KD_NEW(&arena, kd_delimited_text, chunk_count);
    KD_CHECK(KD_ALLOCATED(texts, error));
    kd_string_view remaining = text->remaining;
    for (size_t i = 0; i < chunk_count; i++) {
        texts[i] = *text;
        texts[i].remaining = take_chunk(&remaining, remaining.length / (chunk_count - i), text->line_end);
        KD_CHECK(consumer->init_chunk(chunks[i].state, reader, error));
    }

    if (chunk_count == 1) {
        KD_CHECK(consume_chunk(chunks, texts, consumer, error));
    } else {
        bool has_failed = false;
#pragma omp parallel for schedule(static) reduction(| : has_failed)
        for (size_t i = 0; i < chunk_count; i++)
            has_failed |= consume_chunk(&chunks[i], &texts[i], consumer, nullptr) != KD_OK;
        if (has_failed)
            return KD_ERROR_INPUT;
    }

    size_t line_offset = 0;
    for (size_t i = 0; i < chunk_count; i++) {
        chunks[i].line_offset = line_offset;
        line_offset += texts[i].line_count - text->line_count;
    }
    if (text->line_count + line_offset >= KD_NONE - 1)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: exceeds the limit of %u lines", text->path, KD_NONE - 2);
    return KD_OK;
}

/* Sets *is_consumed if every chunk succeeded, so that the result is that of the merge. */
static kd_status consume_and_merge(bool *is_consumed, const kd_delimited_text *text, size_t chunk_count,
                                   const kd_row_consumer *consumer, void *reader, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    constexpr size_t CACHE_LINE_SIZE = 64;
    size_t state_stride = kd_round_up(consumer->state_size, CACHE_LINE_SIZE);
    char *states = kd_arena_alloc(&arena, chunk_count, state_stride);
    kd_chunk *chunks = KD_NEW(&arena, kd_chunk, chunk_count);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    for (size_t i = 0; i < chunk_count; i++)
        chunks[i].state = states + i * state_stride;

    kd_status status = consume_chunks(chunks, chunk_count, text, consumer, reader, error);
    *is_consumed = status == KD_OK;
    if (status == KD_OK)
        status = consumer->merge_chunks(reader, chunks, chunk_count, error);
    for (size_t i = 0; i < chunk_count; i++)
        consumer->free_chunk(chunks[i].state);
    return status;
}

kd_status kd_consume_rows(const kd_delimited_text *text, const kd_row_consumer *consumer, void *reader,
                          kd_error *error) {
    constexpr size_t BYTES_PER_THREAD = 1 << 20;
    size_t chunk_count = kd_min((size_t)omp_get_max_threads(), text->remaining.length / BYTES_PER_THREAD + 1);
    bool is_consumed = false;
    kd_status status = consume_and_merge(&is_consumed, text, chunk_count, consumer, reader, error);
    if (is_consumed || chunk_count == 1)
        return status;
    return consume_and_merge(&is_consumed, text, 1, consumer, reader, error);
}
