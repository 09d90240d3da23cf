#include "formats/table_header.h"

#include <assert.h>

/* The header must be among this many non-empty rows at the start of the file. */
static constexpr size_t MAX_HEADER_ROW = 100;

/* The best field for one request. */
typedef struct column_match {
    int rank; /* from kd_match_column_name(); 0 if no field matches */
    size_t field;
    bool is_duplicate;
    char spelling[64];
} column_match;

/* How well one row serves as the header. */
typedef struct header_match {
    column_match columns[KD_TABLE_MAX_REQUESTS];
    size_t required_count; /* of required columns that were found */
    size_t field_count;    /* without trailing empty cells */
    char listing[1024];    /* the row's cells, for error messages */
} header_match;

typedef struct header_search {
    const kd_column_request *requests;
    size_t request_count;
    size_t required_count;
    bool accepts_any_column; /* if no request is required, any one of them identifies the header */
    bool has_found_header;   /* with some delimiter */
} header_search;

static header_search create_search(const kd_column_request *requests, size_t request_count) {
    assert(request_count <= KD_TABLE_MAX_REQUESTS);
    size_t required_count = 0;
    for (size_t i = 0; i < request_count; i++)
        required_count += !requests[i].is_optional;
    return (header_search){.requests = requests,
                           .request_count = request_count,
                           .required_count = kd_max(required_count, 1),
                           .accepts_any_column = required_count == 0};
}

/* Adds `cell`, which is followed by a NUL, to `match`. Fields must be added in ascending order. */
static void match_field(header_match *match, const header_search *search, size_t field, kd_string_view cell) {
    if (cell.length == 0)
        return;
    match->field_count = field + 1;
    size_t listing_length = strlen(match->listing);
    snprintf(match->listing + listing_length, sizeof match->listing - listing_length, "%s%.40s",
             listing_length ? ", " : "", cell.start);
    for (size_t i = 0; i < search->request_count; i++) {
        column_match *column = &match->columns[i];
        int rank = kd_match_column_name(cell, search->requests[i].names);
        if (rank == 0 || (column->rank && rank > column->rank))
            continue;
        if (search->accepts_any_column)
            match->required_count = 1;
        else
            match->required_count += !column->rank && !search->requests[i].is_optional;
        column->is_duplicate = rank == column->rank;
        column->rank = rank;
        column->field = field;
        snprintf(column->spelling, sizeof column->spelling, "%s", cell.start);
    }
}

/* The field count breaks ties, because a row that the wrong delimiter leaves unsplit can still match one name. */
static uint64_t score_match(const header_match *match) {
    return (uint64_t)match->required_count << 48 | match->field_count;
}

/* Reads rows until one has every required column, and leaves that one in `row`. Sets *best to the best match, also if
 * there is no such row. An unclosed quote ends the search, as it may be caused by the wrong delimiter. */
static kd_status read_header_row(header_match *best, kd_row *row, kd_tokenizer *tokenizer, const header_search *search,
                                 kd_error *error) {
    *best = (header_match){};
    for (size_t i = 0; i < MAX_HEADER_ROW && kd_tokenizer_read_row(tokenizer, row); i++) {
        header_match match = {};
        for (size_t field = 0; field < row->trimmed_count; field++)
            match_field(&match, search, field, row->cells[field]);
        if (score_match(&match) > score_match(best))
            *best = match;
        if (best->required_count == search->required_count)
            break;
    }
    return KD_ALLOCATED(tokenizer->status != KD_ERROR_MEMORY, error);
}

static kd_status score_delimiter(uint64_t *score, const kd_delimited_text *text, void *state, kd_error *error) {
    header_search *search = state;
    /* Spaces are the last resort, for R's write.table(), which quotes its header. */
    if (text->delimiter == ' ' && (search->has_found_header || !kd_starts_with(text->remaining, "\""))) {
        *score = 0;
        return KD_OK;
    }
    [[gnu::cleanup(kd_tokenizer_free)]] kd_tokenizer tokenizer = kd_tokenizer_create(text);
    [[gnu::cleanup(kd_row_free)]] kd_row row = {};
    header_match match;
    KD_CHECK(read_header_row(&match, &row, &tokenizer, search, error));
    search->has_found_header |= match.required_count == search->required_count;
    *score = score_match(&match);
    return KD_OK;
}

/* Fails unless `match` has each required column, and no requested column twice. */
static kd_status check_match(const header_match *match, const header_search *search, const char *name, bool is_text,
                             kd_error *error) {
    for (size_t i = 0; i < search->request_count; i++) {
        const column_match *column = &match->columns[i];
        const kd_column_request *request = &search->requests[i];
        if (column->is_duplicate)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: two columns are named \"%s\"", name, column->spelling);
        bool is_missing = search->accepts_any_column ? !match->required_count : !column->rank && !request->is_optional;
        if (!is_missing)
            continue;
        kd_error_set(error, "%s: there is no column \"%.*s\". ", name, (int)strcspn(request->names, "|;"),
                     request->names);
        if (is_text)
            kd_error_append(error,
                            "The likeliest header reads: %s\nA table needs a header, and commas, tabs or semicolons "
                            "between its columns.",
                            match->listing);
        else
            kd_error_append(error, "The columns are: %s", match->listing);
        return KD_ERROR_INPUT;
    }
    return KD_OK;
}

/* `field_offset` is the number of fields in front of those that `match` counts. */
static void set_request_fields(kd_header *header, const header_match *match, size_t field_offset) {
    for (size_t i = 0; i < KD_TABLE_MAX_REQUESTS; i++) {
        const column_match *column = &match->columns[i];
        header->request_fields[i] = column->rank ? (long)(column->field + field_offset) : KD_ABSENT;
    }
}

/* R's write.table() writes row names without a header cell. With commas, an extra cell could also come from a decimal
 * comma, so it does not count. */
static kd_status detect_row_names(bool *has_row_names, const kd_row *header_row, const kd_delimited_text *body,
                                  kd_error *error) {
    kd_string_view trimmed_body = kd_trim_string(body->remaining);
    bool starts_with_name = trimmed_body.length > 0 && strchr("\"0123456789", *trimmed_body.start);
    *has_row_names = false;
    if (!starts_with_name || body->delimiter == ',' || header_row->trimmed_count != header_row->cell_count)
        return KD_OK;
    [[gnu::cleanup(kd_tokenizer_free)]] kd_tokenizer tokenizer = kd_tokenizer_create(body);
    [[gnu::cleanup(kd_row_free)]] kd_row row = {};
    *has_row_names = kd_tokenizer_read_row(&tokenizer, &row) && row.trimmed_count == header_row->cell_count + 1;
    return KD_ALLOCATED(tokenizer.status != KD_ERROR_MEMORY, error);
}

kd_status kd_find_header(kd_header *out, kd_arena *arena, kd_delimited_text *text, const kd_column_request *requests,
                         size_t request_count, kd_error *error) {
    header_search search = create_search(requests, request_count);
    KD_CHECK(kd_detect_delimiter(text, score_delimiter, &search, error));

    [[gnu::cleanup(kd_tokenizer_free)]] kd_tokenizer tokenizer = kd_tokenizer_create(text);
    [[gnu::cleanup(kd_row_free)]] kd_row row = {};
    header_match match;
    KD_CHECK(read_header_row(&match, &row, &tokenizer, &search, error));
    KD_CHECK(check_match(&match, &search, text->path, true, error));
    assert(match.required_count == search.required_count); /* so `row` is the header */
    *text = tokenizer.text;

    bool has_row_names;
    KD_CHECK(detect_row_names(&has_row_names, &row, text, error));
    size_t field_count = row.trimmed_count + has_row_names;
    *out = (kd_header){.field_count = field_count, .names = KD_NEW(arena, const char *, field_count)};
    KD_CHECK(KD_ALLOCATED(out->names, error));
    out->names[0] = "";
    for (size_t i = 0; i < row.trimmed_count; i++)
        out->names[i + has_row_names] = kd_arena_format(arena, "%s", kd_unescape_formula(row.cells[i]).start);
    set_request_fields(out, &match, has_row_names);
    return KD_ARENA_STATUS(arena, error);
}

kd_status kd_match_header(kd_header *out, kd_arena *arena, const kd_table *source, const kd_column_request *requests,
                          size_t request_count, const char *name, kd_error *error) {
    header_search search = create_search(requests, request_count);
    header_match match = {};
    *out = (kd_header){.field_count = source->column_count, .names = KD_NEW(arena, const char *, source->column_count)};
    KD_CHECK(KD_ALLOCATED(out->names, error));
    for (size_t field = 0; field < source->column_count; field++) {
        out->names[field] = source->columns[field].name;
        match_field(&match, &search, field, kd_view_string(out->names[field]));
    }
    set_request_fields(out, &match, 0);
    return check_match(&match, &search, name, false, error);
}
