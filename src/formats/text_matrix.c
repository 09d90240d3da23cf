#include "formats/text_matrix.h"

#include "formats/cell.h"
#include "formats/table_labels.h"
#include "formats/tokenizer.h"

#include <assert.h>
#include <math.h>

/* The names of a leading column that labels the rows, whether or not it is numeric. */
static const char ID_NAMES[] = KD_ID_COLUMN_NAMES "|index|unnamed0|participant|participant_id|subject|subject_id";

/* Labels are the fields in front of the values: row numbers, and then ids. */
static constexpr size_t MAX_LABEL_COUNT = 2;
static constexpr size_t NO_FIELD = SIZE_MAX;

typedef struct matrix_reader {
    kd_text_matrix *matrix;
    const char *path;
    bool has_indices;
    kd_decimal_separators separators;

    /* The layout, which the header and the first data row determine. */
    size_t field_count;
    bool *is_value;                       /* [field_count] */
    size_t id_field;                      /* or NO_FIELD */
    bool is_unconfirmed[MAX_LABEL_COUNT]; /* whether only text in the first row makes that field a label */
    size_t first_line;
    bool has_named_ids, may_have_row_numbers, is_native;
} matrix_reader;

static bool is_number(kd_string_view cell) {
    double value;
    return kd_parse_number_view(&value, cell);
}

/* An id may begin with '#' too, as a colour code does. A comment has a space after it, or does not end in a number. */
static bool is_comment(const kd_row *row, bool may_start_with_id) {
    const char *text = row->cells[0].start;
    if (text[0] != '#')
        return false;
    return !may_start_with_id || !text[1] || text[1] == ' ' || !is_number(row->cells[row->trimmed_count - 1]);
}

static bool is_integer(double value) {
    return value == floor(value);
}

/* Whether `row` is the header that Kindred writes: f0, f1 and so on, optionally after "id". */
static bool is_native_header(const kd_row *row) {
    size_t first_field = row->cell_count > 0 && strcmp(row->cells[0].start, "id") == 0;
    for (size_t field = first_field; field < row->cell_count; field++) {
        char name[24];
        snprintf(name, sizeof name, "f%zu", field - first_field);
        if (strcmp(row->cells[field].start, name) != 0)
            return false;
    }
    return row->cell_count > first_field;
}

/* Whether `previous_row` is a header that has an id column first, and that fits `row`. */
static bool follows_id_header(const kd_row *row, const kd_row *previous_row) {
    return previous_row->cells && previous_row->cell_count == row->cell_count &&
           (previous_row->cells[0].length == 0 || kd_match_column_name(previous_row->cells[0], ID_NAMES));
}

static bool has_fraction(const kd_row *row) {
    double value;
    for (size_t i = 0; i < row->trimmed_count; i++)
        if (kd_parse_number_view(&value, row->cells[i]) && !is_integer(value))
            return true;
    return false;
}

/* Whether the cells are 0, 1, 2... or 1, 2, 3..., which are the default column names of pandas and R. */
static bool has_default_column_names(const kd_row *row) {
    size_t first_number = strcmp(row->cells[0].start, "1") == 0;
    for (size_t i = 0; i < row->trimmed_count; i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", first_number + i);
        if (strcmp(row->cells[i].start, number) != 0)
            return false;
    }
    return row->trimmed_count >= 2;
}

/* Whether `row` is data rather than a title or a header. A row in which about half of the cells are numbers counts as
 * data, so that an invalid cell in the first row is reported instead of skipped. */
static bool is_data_row(const kd_row *row, const kd_row *previous_row, char delimiter, bool has_indices) {
    if (kd_match_column_name(row->cells[0], ID_NAMES) && !follows_id_header(row, previous_row) && !has_fraction(row))
        return false;
    bool may_be_header = !has_indices && previous_row->cell_count != row->cell_count;
    if (may_be_header && (row->cells[0].length == 0 || has_default_column_names(row)))
        return false;
    size_t number_count = 0, present_count = 0;
    for (size_t i = 0; i < row->trimmed_count; i++) {
        number_count += is_number(row->cells[i]);
        present_count += !kd_cell_is_missing(row->cells[i].start);
    }
    if (present_count == 1 && row->cell_count > 2 && follows_id_header(row, previous_row) && row->cells[0].length > 0)
        return !kd_match_column_name(row->cells[0], ID_NAMES); /* an id without values, or the name of pandas' index */
    if (number_count == 0 || 2 * number_count + MAX_LABEL_COUNT < present_count)
        return false;
    return delimiter == ' ' ? number_count + 1 >= present_count : row->cell_count > 1;
}

/* Returns the name of `field`. R's write.table() omits the first name, so `header` may be one cell short. */
static kd_string_view get_field_name(const matrix_reader *reader, const kd_row *header, size_t field) {
    size_t omitted_count = reader->field_count - header->trimmed_count;
    assert(omitted_count <= 1 && field < reader->field_count);
    return field < omitted_count ? kd_view_string("") : header->cells[field - omitted_count];
}

static bool is_text(kd_string_view cell) {
    return !is_number(cell) && !kd_cell_is_missing(cell.start);
}

/* Returns how strongly a field that is not a value suggests the ids. Text beats numbers, and then the name decides. */
static int score_id_field(kd_string_view name, kd_string_view cell) {
    constexpr int NAME_SCORE = 100;
    int rank = kd_match_column_name(name, KD_ID_COLUMN_NAMES);
    if (rank)
        return (is_number(cell) ? 2 : 4) * NAME_SCORE - rank;
    return is_number(cell) ? 1 : (kd_is_label_name(name) ? 1 : 2) * NAME_SCORE;
}

/* Sets which fields are values, and which holds the ids. `header` is NULL if the file has none. */
static void classify_fields(matrix_reader *reader, const kd_row *header, const kd_row *first_row) {
    int best_score = 0;
    bool is_leading = true;
    for (size_t field = 0; field < reader->field_count; field++) {
        kd_string_view cell = first_row->cells[field];
        kd_string_view name = header ? get_field_name(reader, header, field) : kd_view_string("");
        is_leading &= field < MAX_LABEL_COUNT && field + 1 < reader->field_count;
        is_leading &= is_text(cell) || (header && (name.length == 0 || kd_match_column_name(name, ID_NAMES)));
        bool has_id_name = kd_match_column_name(name, is_text(cell) ? ID_NAMES : KD_NUMERIC_ID_COLUMN_NAMES);
        reader->is_value[field] = !is_leading && !has_id_name && !(is_text(cell) && kd_is_label_name(name));
        reader->matrix->column_count += reader->is_value[field];
        if (is_leading)
            reader->is_unconfirmed[field] = is_text(cell) && !has_id_name && !kd_is_label_name(name);
        int score = is_leading || has_id_name ? score_id_field(name, cell) : 0;
        if (score > 0 && score >= best_score) {
            best_score = score;
            reader->id_field = field;
            reader->has_named_ids = kd_match_column_name(name, KD_ID_COLUMN_NAMES);
            reader->may_have_row_numbers = name.length == 0 || kd_match_column_name(name, "index|unnamed0");
        }
    }
}

static kd_status read_column_names(const matrix_reader *reader, const kd_row *header, kd_error *error) {
    kd_text_matrix *matrix = reader->matrix;
    matrix->names = kd_ids_new();
    KD_CHECK(KD_ALLOCATED(matrix->names, error));
    for (size_t field = 0; field < reader->field_count; field++) {
        kd_string_view name = get_field_name(reader, header, field);
        if (field == 0 && kd_starts_with(name, "# ")) /* as numpy.savetxt() writes a header */
            name = kd_view_string(name.start + 2);
        if (reader->is_value[field] && kd_ids_add(matrix->names, name) == KD_NONE)
            return KD_NO_MEMORY(error);
    }
    if (kd_ids_count(matrix->names) != matrix->column_count) {
        kd_ids_free(matrix->names);
        matrix->names = nullptr;
    }
    return KD_OK;
}

/* `previous_row` precedes the first data row, and is the header if its field count fits. */
static kd_status set_layout(matrix_reader *reader, const kd_row *previous_row, const kd_row *first_row,
                            kd_error *error) {
    size_t name_count = previous_row->trimmed_count;
    bool has_header =
        name_count > 0 && (kd_row_has_field_count(first_row, name_count) || name_count + 1 == first_row->trimmed_count);
    reader->field_count = kd_max(first_row->trimmed_count, has_header ? name_count : 0);
    if (!has_header && first_row->trimmed_count == 1) /* a lower triangle, with empty cells above the diagonal */
        reader->field_count = first_row->cell_count;
    const kd_row *header = has_header ? previous_row : nullptr;
    KD_CHECK(KD_ALLOCATED(reader->is_value = kd_alloc(reader->field_count, sizeof *reader->is_value), error));
    classify_fields(reader, header, first_row);
    reader->first_line = first_row->line;
    reader->is_native = header && is_native_header(header);
    if (reader->matrix->column_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: there are no columns of values", reader->path);
    return header ? read_column_names(reader, header, error) : KD_OK;
}

static bool names_each_column(const kd_row *row) {
    for (size_t i = 1; i < row->cell_count; i++)
        if (row->cells[i].length == 0 || kd_are_strings_equal(row->cells[i], row->cells[i - 1]))
            return false;
    return row->cell_count > 2 && !is_comment(row, false);
}

/* Advances `text` past comments, titles and the header, to the first data row, and sets the layout. */
static kd_status read_preamble(matrix_reader *reader, kd_delimited_text *text, kd_error *error) {
    [[gnu::cleanup(kd_tokenizer_free)]] kd_tokenizer tokenizer = kd_tokenizer_create(text);
    [[gnu::cleanup(kd_row_free)]] kd_row row = {};
    [[gnu::cleanup(kd_row_free)]] kd_row previous_row = {};
    for (; kd_tokenizer_read_row(&tokenizer, &row); *text = tokenizer.text) {
        bool may_start_with_id = follows_id_header(&row, &previous_row) ||
                                 (row.cells[0].length > 1 && !is_number(kd_view_string(row.cells[0].start + 1)));
        if (is_native_header(&previous_row) && row.cell_count == previous_row.cell_count)
            return set_layout(reader, &previous_row, &row, error);
        if (is_comment(&row, may_start_with_id && text->delimiter != ' ')) {
            bool may_be_header = !reader->has_indices && text->delimiter != ' ' && row.trimmed_count > 2 &&
                                 previous_row.cell_count != row.cell_count && !has_fraction(&row);
            if (!may_be_header)
                continue;
        } else if (is_data_row(&row, &previous_row, text->delimiter, reader->has_indices)) {
            return set_layout(reader, &previous_row, &row, error);
        }
        if (text->delimiter != ' ' && row.cell_count == previous_row.cell_count && names_each_column(&previous_row))
            continue; /* a row of units, or another level of the header */
        kd_row reusable_row = previous_row;
        previous_row = row;
        row = reusable_row;
    }
    KD_CHECK(kd_tokenizer_check(&tokenizer, error));
    return KD_FAIL(error, KD_ERROR_INPUT, "%s: there are no rows of numbers", reader->path);
}

/* The last line is data, whatever precedes it. Spaces are the default, and Kindred's own header means commas. */
static kd_status score_delimiter(uint64_t *score, const kd_delimited_text *text, void *, kd_error *) {
    bool is_native = text->delimiter == ',' && kd_starts_with(text->remaining, "id,f0");
    *score = is_native + (text->delimiter == ' ' || kd_last_line_has_delimiter(text));
    return KD_OK;
}

typedef struct matrix_chunk {
    const matrix_reader *reader;
    kd_text_matrix matrix;
    size_t value_capacity, line_capacity;
    kd_decimal_separators separators;
} matrix_chunk;

static kd_status init_chunk(void *state, const void *reader, kd_error *error) {
    matrix_chunk *chunk = state;
    chunk->reader = reader;
    chunk->matrix.column_count = chunk->reader->matrix->column_count;
    if (chunk->reader->id_field == NO_FIELD)
        return KD_OK;
    chunk->matrix.ids = kd_ids_new();
    return KD_ALLOCATED(chunk->matrix.ids, error);
}

static void free_chunk(void *state) {
    matrix_chunk *chunk = state;
    kd_text_matrix_free(&chunk->matrix);
}

static kd_status reserve_rows(matrix_chunk *chunk, size_t row_count, kd_error *error) {
    kd_text_matrix *matrix = &chunk->matrix;
    size_t value_count = row_count * matrix->column_count;
    if (!kd_reserve(&matrix->values, &chunk->value_capacity, value_count, sizeof *matrix->values))
        return KD_NO_MEMORY(error);
    return KD_ALLOCATED(kd_reserve(&matrix->lines, &chunk->line_capacity, row_count, sizeof *matrix->lines), error);
}

/* Appends the id and the line of a row whose values are already stored. `id` is ignored without an id column. */
static kd_status finish_row(matrix_chunk *chunk, const char *id, size_t line, kd_error *error) {
    kd_text_matrix *matrix = &chunk->matrix;
    if (matrix->ids) {
        uint32_t index = kd_ids_add(matrix->ids, kd_view_string(id));
        KD_CHECK(KD_ALLOCATED(index != KD_NONE, error));
        if (strpbrk(id, "\r\n"))
            return KD_FAIL(error, KD_ERROR_INPUT, "%s, line %zu: an id must not have a line break", chunk->reader->path,
                           line);
        if (index != matrix->row_count || !*id)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s, line %zu: the id \"%.200s\" is empty or a duplicate",
                           chunk->reader->path, line, id);
    }
    matrix->lines[matrix->row_count++] = (uint32_t)line;
    return KD_OK;
}

static kd_status add_row(void *state, const kd_row *row, kd_error *error) {
    matrix_chunk *chunk = state;
    const matrix_reader *reader = chunk->reader;
    kd_text_matrix *matrix = &chunk->matrix;
    bool has_all_fields = kd_row_has_field_count(row, reader->field_count);
    bool may_start_with_id = has_all_fields && !reader->is_value[0];
    if (is_comment(row, may_start_with_id) && !(may_start_with_id && reader->is_native))
        return KD_OK;
    if (!has_all_fields)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s, line %zu: the row has %zu fields, and the first has %zu",
                       reader->path, row->line, row->cell_count, reader->field_count);
    for (size_t field = 0; field < MAX_LABEL_COUNT; field++)
        if (reader->is_unconfirmed[field] && field != reader->id_field && is_number(row->cells[field]))
            return KD_FAIL(error, KD_ERROR_INPUT, "%s, line %zu: field %zu is not a number, as it is in line %zu",
                           reader->path, reader->first_line, field + 1, row->line);
    KD_CHECK(reserve_rows(chunk, matrix->row_count + 1, error));
    double *value = matrix->values + matrix->row_count * matrix->column_count;
    for (size_t field = 0; field < reader->field_count; field++) {
        if (!reader->is_value[field])
            continue;
        kd_string_view cell = row->cells[field];
        if (!kd_parse_and_record_number(value, &chunk->separators, cell)) {
            if (!kd_cell_is_missing(cell.start))
                return KD_FAIL(error, KD_ERROR_INPUT, "%s, line %zu: \"%.100s\" is not a number", reader->path,
                               row->line, cell.start);
            *value = NAN;
        }
        value++;
    }
    const char *id = matrix->ids ? kd_unescape_formula(row->cells[reader->id_field]).start : "";
    return finish_row(chunk, id, row->line, error);
}

static kd_status append_chunk(matrix_chunk *merged, const kd_chunk *source, kd_error *error) {
    matrix_chunk *chunk = source->state;
    kd_text_matrix *rows = &chunk->matrix;
    if (rows->row_count == 0)
        return KD_OK;
    KD_CHECK(reserve_rows(merged, merged->matrix.row_count + rows->row_count, error));
    memcpy(merged->matrix.values + merged->matrix.row_count * rows->column_count, rows->values,
           rows->row_count * rows->column_count * sizeof *rows->values);
    for (size_t i = 0; i < rows->row_count; i++) {
        const char *id = rows->ids ? kd_ids_get(rows->ids, i) : "";
        KD_CHECK(finish_row(merged, id, source->line_offset + rows->lines[i], error));
    }
    kd_decimal_separators_merge(&merged->separators, &chunk->separators);
    kd_text_matrix_free(rows); /* limits the peak memory */
    return KD_OK;
}

/* Appends the other chunks to the first, and moves its rows to reader->matrix. */
static kd_status merge_chunks(void *state, const kd_chunk *chunks, size_t chunk_count, kd_error *error) {
    matrix_reader *reader = state;
    matrix_chunk *merged = chunks[0].state;
    for (size_t i = 1; i < chunk_count; i++)
        KD_CHECK(append_chunk(merged, &chunks[i], error));
    merged->matrix.names = reader->matrix->names;
    *reader->matrix = merged->matrix;
    merged->matrix = (kd_text_matrix){};
    reader->separators = merged->separators;
    return KD_OK;
}

/* One invalid cell in the first row makes a column of values look like ids. Fails if over half of the ids are
 * fractions, or if only the first of many is not a number. */
static kd_status check_ids(const kd_text_matrix *matrix, const char *path, kd_error *error) {
    constexpr size_t MIN_ROW_COUNT = 8;
    size_t fraction_count = 0, number_count = 0;
    for (size_t i = 0; i < matrix->row_count; i++) {
        const char *id = kd_ids_get(matrix->ids, i);
        double value;
        fraction_count += strpbrk(id, ".,") && kd_parse_number(&value, id) && !is_integer(value);
        number_count += kd_parse_number(&value, id);
    }
    bool is_first_odd = number_count + 1 == matrix->row_count && !is_number(kd_view_string(kd_ids_get(matrix->ids, 0)));
    if (2 * fraction_count > matrix->row_count || (is_first_odd && matrix->row_count >= MIN_ROW_COUNT))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s, line %u: \"%.100s\" is not a number", path, matrix->lines[0],
                       kd_ids_get(matrix->ids, 0));
    return KD_OK;
}

/* Numeric ids look like values. Fails if the first column has ascending integers and another has a fraction. */
static kd_status check_first_column(const kd_text_matrix *matrix, const char *path, kd_error *error) {
    constexpr size_t MIN_ROW_COUNT = 5;
    if (matrix->row_count < MIN_ROW_COUNT ||
        (matrix->names && kd_is_label_name(kd_view_string(kd_ids_get(matrix->names, 0)))))
        return KD_OK;
    for (size_t i = 0; i < matrix->row_count; i++) {
        const double *row = matrix->values + i * matrix->column_count;
        bool is_ascending = i == 0 || row[0] > *(row - matrix->column_count);
        if (!is_integer(row[0]) || !is_ascending)
            return KD_OK;
    }
    for (size_t i = 0; i < matrix->row_count * matrix->column_count; i++)
        if (matrix->values[i] > floor(matrix->values[i]))
            return KD_FAIL(error, KD_ERROR_INPUT,
                           "%s: the first column has ascending integers, so it may be ids and not values; name it "
                           "\"id\" in the header, remove it, or save the matrix as .npy if it is a measurement",
                           path);
    return KD_OK;
}

static void free_reader(const matrix_reader *reader) {
    free(reader->is_value);
}

kd_status kd_text_matrix_parse(kd_text_matrix *out, kd_string_view contents, bool has_indices, const char *path,
                               kd_error *error) {
    static const kd_row_consumer consumer = {sizeof(matrix_chunk), init_chunk, add_row, merge_chunks, free_chunk};
    [[gnu::cleanup(free_reader)]] matrix_reader reader = {
        .matrix = out, .path = path, .has_indices = has_indices, .id_field = NO_FIELD};
    kd_delimited_text text;
    *out = (kd_text_matrix){};
    KD_CHECK(kd_delimited_text_init(&text, contents, path, error));
    KD_CHECK(kd_detect_delimiter(&text, score_delimiter, nullptr, error));
    text.drops_empty_cells = text.delimiter == ' ';
    KD_CHECK(read_preamble(&reader, &text, error));
    KD_CHECK(kd_consume_rows(&text, &consumer, &reader, error));
    if (out->row_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: there are no rows of numbers", path);
    out->may_have_row_numbers = reader.may_have_row_numbers;
    out->is_native = reader.is_native;

    if (out->ids && !reader.has_named_ids)
        KD_CHECK(check_ids(out, path, error));
    else if (!out->ids && !has_indices && !reader.is_native)
        KD_CHECK(check_first_column(out, path, error));
    KD_CHECK(kd_decimal_separators_check(&reader.separators, text.delimiter == ';', path, error));
    if (reader.may_have_row_numbers && kd_are_row_numbers(out->ids)) {
        kd_ids_free(out->ids);
        out->ids = nullptr;
    }
    return KD_OK;
}

void kd_text_matrix_free(kd_text_matrix *matrix) {
    free(matrix->values);
    free(matrix->lines);
    kd_ids_free(matrix->ids);
    kd_ids_free(matrix->names);
    *matrix = (kd_text_matrix){};
}
