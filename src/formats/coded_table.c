#include "formats/table_header.h"
#include "formats/zip.h"

#include <assert.h>
#include <math.h>
#include <unicase.h>
#include <unistr.h>

kd_status kd_coded_table_add_column(kd_coded_table *table, size_t column, const char *name, size_t row_count,
                                    kd_error *error) {
    assert(column < table->column_count);
    table->columns[column] =
        (kd_coded_column){.levels = kd_ids_new(), .codes = KD_NEW(&table->arena, uint32_t, row_count), .name = name};
    return KD_ALLOCATED(table->columns[column].levels && name && !table->arena.has_failed, error);
}

static kd_status allocate_level_values(kd_coded_table *table, kd_error *error) {
    for (size_t i = 0; i < table->column_count; i++) {
        kd_coded_column *column = &table->columns[i];
        column->level_values = column->levels ? KD_NEW(&table->arena, uint32_t, kd_ids_count(column->levels)) : nullptr;
    }
    return KD_ARENA_STATUS(&table->arena, error);
}

static bool has_point_or_comma(const kd_ids *levels) {
    for (size_t i = 0; i < kd_ids_count(levels); i++)
        if (strpbrk(kd_ids_get(levels, i), ".,"))
            return true;
    return false;
}

static kd_status record_decimal_separators(kd_coded_table *table, kd_error *error) {
    for (kd_coded_column *column = table->columns; column < table->columns + table->column_count; column++) {
        if (!column->levels || !has_point_or_comma(column->levels))
            continue;
        column->separators = KD_NEW(&table->arena, kd_decimal_separators, 1);
        KD_CHECK(KD_ALLOCATED(column->separators, error));
        for (size_t i = 0; i < kd_ids_count(column->levels); i++) {
            const char *level = kd_ids_get(column->levels, i);
            double value;
            if (kd_parse_number(&value, level))
                kd_decimal_separators_record(column->separators, level);
        }
        table->expects_decimal_comma |= column->separators->has_decimal_comma;
    }
    return KD_OK;
}

static kd_status load_from_memory(kd_coded_table *table, kd_header *header, const kd_table *source,
                                  const kd_table_query *query, kd_error *error) {
    int *field_columns;
    KD_CHECK(kd_match_header(header, &table->arena, source, query->requests, query->request_count, table->name, error));
    KD_CHECK(kd_assign_columns(&field_columns, table, header, query, error));
    return kd_encode_memory_table(table, source, field_columns, error);
}

static kd_status load_from_file(kd_coded_table *table, kd_header *header, const kd_table_query *query,
                                kd_error *error) {
    [[gnu::cleanup(kd_release_mapping)]] kd_string_view contents = {};
    KD_CHECK(kd_file_map(&contents, table->name, error));
    if (kd_starts_with(contents, KD_ZIP_MAGIC))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: not UTF-8 text; if it is a spreadsheet, save it as CSV in UTF-8",
                       table->name);
    kd_delimited_text text;
    int *field_columns;
    KD_CHECK(kd_delimited_text_init(&text, contents, table->name, error));
    KD_CHECK(kd_find_header(header, &table->arena, &text, query->requests, query->request_count, error));
    KD_CHECK(kd_assign_columns(&field_columns, table, header, query, error));
    table->expects_decimal_comma = text.delimiter == ';';
    return kd_encode_text_table(table, &text, header, field_columns, error);
}

kd_status kd_coded_table_query(kd_coded_table *table, const kd_input *input, const kd_table_query *query,
                               kd_error *error) {
    kd_header header;
    *table = (kd_coded_table){.name = input->name};
    if (input->table)
        KD_CHECK(load_from_memory(table, &header, input->table, query, error));
    else if (kd_is_file_input(input))
        KD_CHECK(load_from_file(table, &header, query, error));
    else
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: expected a table with named columns, or the path of one",
                       input->name);
    KD_CHECK(kd_resolve_columns(table, &header, query, error));
    KD_CHECK(allocate_level_values(table, error));
    return record_decimal_separators(table, error);
}

kd_status kd_coded_table_load(kd_coded_table *table, const kd_input *input, const kd_column_request *requests,
                              size_t request_count, bool reads_all_columns, kd_error *error) {
    return kd_coded_table_query(table, input, &(kd_table_query){requests, request_count, reads_all_columns, nullptr},
                                error);
}

void kd_coded_table_free(kd_coded_table *table) {
    for (size_t i = 0; i < table->column_count; i++)
        kd_ids_free(table->columns[i].levels);
    kd_arena_free(&table->arena);
    *table = (kd_coded_table){};
}

kd_status kd_coded_table_widen(kd_coded_table *table, size_t column_count, kd_error *error) {
    assert(column_count >= table->column_count);
    kd_coded_column *columns = KD_NEW(&table->arena, kd_coded_column, column_count);
    KD_CHECK(KD_ALLOCATED(columns, error));
    for (size_t i = 0; i < table->column_count; i++)
        columns[i] = table->columns[i];
    table->columns = columns;
    table->column_count = column_count;
    return allocate_level_values(table, error);
}

kd_status kd_coded_table_new(kd_coded_table *table, const char *path, const kd_column_request *requests,
                             size_t request_count, size_t row_capacity, kd_error *error) {
    *table = (kd_coded_table){.name = path};
    table->lines = KD_NEW(&table->arena, uint32_t, row_capacity);
    KD_CHECK(kd_coded_table_widen(table, request_count, error));
    for (size_t row = 0; row < row_capacity; row++)
        table->lines[row] = (uint32_t)row + 1;
    for (size_t i = 0; i < request_count; i++) {
        const char *names = requests[i].names;
        const char *preferred_name = kd_arena_format(&table->arena, "%.*s", (int)strcspn(names, "|;"), names);
        KD_CHECK(kd_coded_table_add_column(table, i, preferred_name, row_capacity, error));
    }
    return KD_OK;
}

kd_status kd_coded_table_set_cell(kd_coded_table *table, size_t column, kd_string_view cell, kd_error *error) {
    uint32_t code = kd_ids_add(table->columns[column].levels, cell);
    table->columns[column].codes[table->row_count] = code;
    return KD_ALLOCATED(code != KD_NONE, error);
}

kd_status kd_coded_table_drop_empty(kd_coded_table *table, const kd_column_request *requests, kd_error *error) {
    for (size_t i = 0; i < table->column_count; i++) {
        kd_coded_column *column = &table->columns[i];
        if (kd_ids_count(column->levels) > 1 || *kd_ids_get(column->levels, 0))
            continue;
        if (!requests[i].is_optional)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: no trial has \"%s\"", table->name, column->name);
        kd_ids_free(column->levels);
        column->levels = nullptr;
    }
    return allocate_level_values(table, error);
}

kd_status kd_coded_table_get_number(double *out, const kd_coded_table *table, size_t column, size_t row,
                                    kd_error *error) {
    const kd_coded_column *source = &table->columns[column];
    const char *cell = kd_get_cell(source, row);
    if (source->separators)
        KD_CHECK(kd_decimal_separators_check(source->separators, table->expects_decimal_comma, table->name, error));
    if (kd_parse_number(out, cell) && isfinite(*out))
        return KD_OK;
    return KD_TABLE_FAIL(table, row, error, "\"%.100s\" under \"%.100s\" is not a number", cell, source->name);
}

/* Adds the normalised form of `cell` to `keys` and returns its index, or KD_NONE when out of memory. */
static uint32_t add_normalised_key(kd_ids *keys, const char *cell) {
    size_t index;
    bool is_index = kd_parse_index(&index, cell);
    size_t length = is_index ? strspn(cell, "0123456789") : strlen(cell);
    const uint8_t *bytes = (const uint8_t *)cell;
    if (is_index || kd_cell_is_missing(cell) || u8_check(bytes, length))
        return kd_ids_add(keys, (kd_string_view){cell, length});
    char *key = (char *)u8_casefold(bytes, length, nullptr, UNINORM_NFKC, nullptr, &length);
    size_t kept_length = 0;
    for (size_t i = 0; key && i < length; i++) {
        key[kept_length] = key[i];
        kept_length += (unsigned char)key[i] > ' ' && !(i + 1 == length && strchr(".,;", key[i]));
    }
    uint32_t key_index = key ? kd_ids_add(keys, (kd_string_view){key, kept_length}) : KD_NONE;
    free(key);
    return key_index;
}

kd_status kd_coded_table_check_spellings(const kd_coded_table *table, size_t column, kd_error *error) {
    const kd_coded_column *source = &table->columns[column];
    if (!source->levels)
        return KD_OK;
    kd_status status;
    kd_ids *keys = kd_ids_new();
    KD_TRY(KD_ALLOCATED(keys, error));
    for (size_t i = 0; i < kd_ids_count(source->levels); i++) {
        const char *level = kd_ids_get(source->levels, i);
        uint32_t first_index = add_normalised_key(keys, level);
        KD_TRY(KD_ALLOCATED(first_index != KD_NONE, error));
        if (first_index != i)
            KD_RAISE(error, KD_ERROR_INPUT,
                     "%s: column \"%.100s\" has both \"%.100s\" and \"%.100s\"; use one spelling, or clearly distinct "
                     "values",
                     table->name, source->name, kd_ids_get(source->levels, first_index), level);
    }
done:
    kd_ids_free(keys);
    return status;
}

void kd_csv_write_text(kd_output *output, const char *text) {
    bool is_formula = kd_needs_formula_escape(text);
    bool needs_quotes = is_formula || strpbrk(text, ",\"\r\n");
    if (!needs_quotes) {
        kd_output_write(output, text, strlen(text));
        return;
    }
    kd_output_print(output, "\"%s", is_formula ? "'" : "");
    for (const char *cursor = text; *cursor; cursor++) {
        if (*cursor == '"')
            kd_output_write(output, "\"", 1);
        kd_output_write(output, cursor, 1);
    }
    kd_output_write(output, "\"", 1);
}

void kd_csv_write_numbers(kd_output *output, const double *values, size_t value_count) {
    for (size_t i = 0; i < value_count; i++)
        kd_output_print(output, isnan(values[i]) ? "," : ",%.10g", values[i]);
}

kd_status kd_table_save(const kd_table *table, const char *path, const kd_context *context, kd_error *error) {
    [[gnu::cleanup(kd_output_release)]] kd_output output = {};
    const kd_column *end = table->columns + table->column_count;
    KD_CHECK(kd_output_open(&output, path, error));
    output.context = context;
    for (const kd_column *column = table->columns; column < end; column++) {
        kd_csv_write_text(&output, column->name);
        kd_output_write(&output, column + 1 < end ? "," : "\n", 1);
    }
    for (size_t row = 0; row < table->row_count && !output.write_errno; row++)
        for (const kd_column *column = table->columns; column < end; column++) {
            size_t index = kd_column_get_code(column, row);
            if (column->texts)
                kd_csv_write_text(&output, column->texts[index]);
            else if (!isnan(column->numbers[index]))
                kd_output_print(&output, "%.15g", column->numbers[index]);
            kd_output_write(&output, column + 1 < end ? "," : "\n", 1);
        }
    return kd_output_commit(&output, error);
}
