/* Selecting columns from a kd_table, by the rules that apply to the header and the cells of a text file. */
#include "formats/from_chars.h"
#include "formats/table_header.h"

#include <math.h>

static constexpr size_t NUMBER_BUFFER_SIZE = 32;

/* Returns the text that a CSV file would have for a value. `buffer` backs it if the value is a number. */
static kd_string_view format_value(char buffer[static NUMBER_BUFFER_SIZE], const kd_column *column, size_t index) {
    if (column->texts)
        return kd_trim_string(kd_view_string(column->texts[index] ? column->texts[index] : ""));
    double number = column->numbers[index];
    return (kd_string_view){buffer, isnan(number) ? 0 : kd_double_to_chars(buffer, number)};
}

static kd_status encode_column(kd_coded_column *out, const kd_column *column, const kd_coded_table *table,
                               kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t value_count = column->codes ? column->value_count : table->row_count;
    uint32_t *levels = KD_NEW(&arena, uint32_t, value_count); /* each value's level + 1, once a row has used it */
    KD_CHECK(KD_ALLOCATED(levels, error));
    for (size_t row = 0; row < table->row_count; row++) {
        size_t index = kd_column_get_code(column, row);
        if (index >= value_count)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: column \"%.100s\" has code %zu in row %zu, but value_count=%zu",
                           table->name, out->name, index, row, value_count);
        if (levels[index] == 0) {
            char buffer[NUMBER_BUFFER_SIZE];
            uint32_t level = kd_ids_add(out->levels, format_value(buffer, column, index));
            KD_CHECK(KD_ALLOCATED(level != KD_NONE, error));
            levels[index] = level + 1;
        }
        out->codes[row] = levels[index] - 1;
    }
    return KD_OK;
}

kd_status kd_encode_memory_table(kd_coded_table *table, const kd_table *source, const int *field_columns,
                                 kd_error *error) {
    if (source->row_count == 0 || source->row_count >= KD_NONE - 1)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the table has %zu rows; it needs 1 to %u", table->name,
                       source->row_count, KD_NONE - 2);
    table->row_count = source->row_count;
    for (size_t field = 0; field < source->column_count; field++) {
        const kd_column *column = &source->columns[field];
        if (field_columns[field] == KD_ABSENT)
            continue;
        if (!column->numbers == !column->texts)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: column \"%.100s\" must set either numbers or texts", table->name,
                           column->name);
        size_t column_index = (size_t)field_columns[field];
        KD_CHECK(kd_coded_table_add_column(table, column_index, column->name, table->row_count, error));
        KD_CHECK(encode_column(&table->columns[column_index], column, table, error));
    }
    table->lines = KD_NEW(&table->arena, uint32_t, table->row_count);
    KD_CHECK(KD_ALLOCATED(table->lines, error));
    for (uint32_t row = 0; row < table->row_count; row++)
        table->lines[row] = row + 2; /* as in the CSV file that the table would be saved as */
    return KD_OK;
}
