/* Encoding the rows of a text table. Each chunk of rows has its own levels, which are then merged in file order. */
#include "formats/table_header.h"

typedef struct selected_field {
    size_t field, column;
} selected_field;

typedef struct table_reader {
    kd_coded_table *table;
    const kd_header *header;
    const selected_field *selected;
    size_t selected_count;
    char delimiter;
} table_reader;

typedef struct table_chunk {
    const table_reader *reader;
    kd_ids **levels;   /* [selected_count] */
    uint32_t *records; /* [row_count, selected_count + 1]: a row's codes, and then its line */
    size_t record_length, record_capacity;
} table_chunk;

static kd_status init_chunk(void *state, const void *reader, kd_error *error) {
    table_chunk *chunk = state;
    chunk->reader = reader;
    chunk->levels = kd_alloc(chunk->reader->selected_count, sizeof *chunk->levels);
    KD_CHECK(KD_ALLOCATED(chunk->levels, error));
    for (size_t i = 0; i < chunk->reader->selected_count; i++) {
        chunk->levels[i] = kd_ids_new();
        KD_CHECK(KD_ALLOCATED(chunk->levels[i], error));
    }
    return KD_OK;
}

static void free_chunk(void *state) {
    table_chunk *chunk = state;
    for (size_t i = 0; chunk->levels && i < chunk->reader->selected_count; i++)
        kd_ids_free(chunk->levels[i]);
    free(chunk->levels);
    free(chunk->records);
}

static kd_status report_field_count(const table_reader *reader, const kd_row *row, kd_error *error) {
    size_t field_count = reader->header->field_count;
    kd_error_set(error, "%s, line %zu: the row has %zu fields, and the header has %zu", reader->table->name, row->line,
                 row->cell_count, field_count);
    if (row->cell_count > field_count && reader->delimiter == ',')
        kd_error_append(error, "; a decimal comma needs quotes, and row names need a header");
    return KD_ERROR_INPUT;
}

static kd_status add_row(void *state, const kd_row *row, kd_error *error) {
    table_chunk *chunk = state;
    const table_reader *reader = chunk->reader;
    if (!kd_row_has_field_count(row, reader->header->field_count))
        return report_field_count(reader, row, error);
    size_t new_length = chunk->record_length + reader->selected_count + 1;
    if (!kd_reserve(&chunk->records, &chunk->record_capacity, new_length, sizeof *chunk->records))
        return KD_NO_MEMORY(error);
    uint32_t *record = chunk->records + chunk->record_length;
    for (size_t i = 0; i < reader->selected_count; i++) {
        record[i] =
            kd_ids_add(chunk->levels[i], kd_trim_string(kd_unescape_formula(row->cells[reader->selected[i].field])));
        KD_CHECK(KD_ALLOCATED(record[i] != KD_NONE, error));
    }
    record[reader->selected_count] = (uint32_t)row->line;
    chunk->record_length = new_length;
    return KD_OK;
}

/* Adds `chunk_levels` to `levels`, and sets *out to the index in `levels` of each, allocated in `arena`. */
static kd_status merge_levels(uint32_t **out, kd_arena *arena, kd_ids *levels, const kd_ids *chunk_levels,
                              kd_error *error) {
    size_t level_count = kd_ids_count(chunk_levels);
    uint32_t *codes = KD_NEW(arena, uint32_t, level_count);
    KD_CHECK(KD_ALLOCATED(codes, error));
    for (size_t i = 0; i < level_count; i++) {
        codes[i] = kd_ids_add(levels, kd_view_string(kd_ids_get(chunk_levels, i)));
        KD_CHECK(KD_ALLOCATED(codes[i] != KD_NONE, error));
    }
    *out = codes;
    return KD_OK;
}

static kd_status append_chunk(const table_reader *reader, const kd_chunk *source, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    const table_chunk *chunk = source->state;
    kd_coded_table *table = reader->table;
    size_t selected_count = reader->selected_count;
    uint32_t **code_maps = KD_NEW(&arena, uint32_t *, selected_count);
    uint32_t **output_codes = KD_NEW(&arena, uint32_t *, selected_count);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    for (size_t i = 0; i < selected_count; i++) {
        kd_coded_column *column = &table->columns[reader->selected[i].column];
        KD_CHECK(merge_levels(&code_maps[i], &arena, column->levels, chunk->levels[i], error));
        output_codes[i] = column->codes + table->row_count;
    }
    for (size_t row = 0; row < source->row_count; row++) {
        const uint32_t *record = chunk->records + row * (selected_count + 1);
        for (size_t i = 0; i < selected_count; i++)
            output_codes[i][row] = code_maps[i][record[i]];
        table->lines[table->row_count + row] = (uint32_t)source->line_offset + record[selected_count];
    }
    table->row_count += source->row_count;
    return KD_OK;
}

static kd_status merge_chunks(void *state, const kd_chunk *chunks, size_t chunk_count, kd_error *error) {
    const table_reader *reader = state;
    kd_coded_table *table = reader->table;
    size_t row_count = 0;
    for (size_t i = 0; i < chunk_count; i++)
        row_count += chunks[i].row_count;
    if (row_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: there are no rows below the header", table->name);
    table->lines = KD_NEW(&table->arena, uint32_t, row_count);
    KD_CHECK(KD_ALLOCATED(table->lines, error));
    for (size_t i = 0; i < reader->selected_count; i++) {
        const char *name = reader->header->names[reader->selected[i].field];
        KD_CHECK(kd_coded_table_add_column(table, reader->selected[i].column, name, row_count, error));
    }
    for (size_t i = 0; i < chunk_count; i++)
        KD_CHECK(append_chunk(reader, &chunks[i], error));
    return KD_OK;
}

kd_status kd_encode_text_table(kd_coded_table *table, const kd_delimited_text *body, const kd_header *header,
                               const int *field_columns, kd_error *error) {
    static const kd_row_consumer consumer = {sizeof(table_chunk), init_chunk, add_row, merge_chunks, free_chunk};
    selected_field *selected = KD_NEW(&table->arena, selected_field, table->column_count);
    KD_CHECK(KD_ALLOCATED(selected, error));
    table_reader reader = {.table = table, .header = header, .selected = selected, .delimiter = body->delimiter};
    for (size_t field = 0; field < header->field_count; field++)
        if (field_columns[field] != KD_ABSENT)
            selected[reader.selected_count++] = (selected_field){field, (size_t)field_columns[field]};
    return kd_consume_rows(body, &consumer, &reader, error);
}
