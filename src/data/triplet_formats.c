#include "data/triplet_formats.h"

#include "core/context.h"
#include "formats/array_reader.h"
#include "formats/npy.h"
#include "formats/pickle.h"

#include <math.h>

/* Anything but a number, or text that could be a name, is a missing value. `buffer` backs a number's text. */
static kd_string_view format_cell(char buffer[static 32], const kd_py *value) {
    constexpr size_t MAX_CELL_LENGTH = 4096;
    if (value && value->kind == KD_PY_TEXT && value->text.length <= MAX_CELL_LENGTH &&
        !memchr(value->text.start, 0, value->text.length))
        return value->text;
    bool is_number = value && value->kind == KD_PY_NUMBER;
    return (kd_string_view){buffer, is_number ? (size_t)snprintf(buffer, 32, "%.17g", value->number) : 0};
}

/* Returns the value of the first key of `dict` that is one of `names`, or NULL. */
static const kd_py *find_value(const kd_py *dict, const char *names) {
    constexpr size_t MAX_KEY_COUNT = 256;
    for (size_t i = 0; i + 1 < dict->item_count && i / 2 < MAX_KEY_COUNT; i += 2)
        if (kd_match_column_name(dict->items[i]->text, names))
            return dict->items[i + 1];
    return nullptr;
}

static kd_status append_trial(kd_coded_table *table, const kd_py *trial, const kd_py *participant,
                              const kd_column_request *requests, size_t participant_column, kd_error *error) {
    for (size_t column = 0; column < table->column_count; column++) {
        const kd_py *value = column == participant_column ? participant : find_value(trial, requests[column].names);
        char buffer[32];
        KD_CHECK(kd_coded_table_set_cell(table, column, format_cell(buffer, value), error));
    }
    table->row_count++;
    return KD_OK;
}

static size_t get_list_length(const kd_py *value) {
    return value->kind == KD_PY_LIST ? value->item_count : 0;
}

kd_status kd_read_levels_pickle(kd_coded_table *table, const char *path, const kd_column_request *requests,
                                size_t request_count, size_t participant_column, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    kd_string_view contents = {};
    const kd_py *root; /* a dict, whose items alternate between keys and values */
    *table = (kd_coded_table){};
    KD_TRY(kd_file_map(&contents, path, error));
    KD_TRY(kd_pickle_parse(&root, &arena, &(kd_string_view){contents.start, contents.length}, path, error));
    size_t row_count = 0;
    for (size_t i = 1; i < root->item_count; i += 2)
        row_count += get_list_length(root->items[i]);
    if (root->kind == KD_PY_LIST || row_count == 0 || row_count > contents.length)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: a pickle of choices is a dict from each participant to a list of trials",
                 path);
    KD_TRY(kd_coded_table_new(table, path, requests, request_count, row_count, error));
    for (size_t i = 1; i < root->item_count; i += 2)
        for (size_t trial = 0; trial < get_list_length(root->items[i]); trial++)
            KD_TRY(append_trial(table, root->items[i]->items[trial], root->items[i - 1], requests, participant_column,
                                error));
    KD_TRY(kd_coded_table_drop_empty(table, requests, error));
done:
    kd_arena_free(&arena);
    kd_file_unmap(contents);
    return status;
}

/* Several times faster than snprintf(), which would dominate the time to read millions of indices. */
static kd_string_view format_index(char buffer[static 10], uint32_t index) {
    char *end = buffer + 10, *start = end;
    do
        *--start = (char)('0' + index % 10);
    while (index /= 10);
    return (kd_string_view){start, (size_t)(end - start)};
}

static double get_value(const kd_array *array, size_t row, size_t column) {
    const size_t *dimensions = array->shape.dimensions;
    return kd_array_get_element(array,
                                array->is_column_major ? column * dimensions[0] + row : row * dimensions[1] + column);
}

static size_t count_runs(const kd_coded_column *column, size_t row_count) {
    size_t run_count = 1;
    for (size_t row = 1; row < row_count; row++)
        run_count += column->codes[row] != column->codes[row - 1];
    return run_count;
}

/* A fourth column could also be a chosen position, a fourth image or a response time. It numbers participants if each
 * has consecutive rows, or if it counts up to a number that is neither that of the positions nor that of the images. */
static bool has_participant_numbers(const kd_coded_table *table) {
    constexpr size_t MIN_MEAN_TRIAL_COUNT = 3;
    const kd_coded_column *images = &table->columns[0], *participants = &table->columns[4];
    size_t count = kd_ids_count(participants->levels), image_count = kd_ids_count(table->columns[1].levels);
    size_t max_number = 0, number = 0;
    for (size_t level = 0; level < count; level++)
        max_number =
            kd_parse_index(&number, kd_ids_get(participants->levels, level)) ? kd_max(max_number, number) : max_number;
    if (count * MIN_MEAN_TRIAL_COUNT > table->row_count)
        return false;
    if (count_runs(participants, table->row_count) == count)
        return true;
    bool is_like_images = 5 * count > 4 * image_count && 4 * count < 5 * image_count;
    return max_number > 3 && max_number <= count && !is_like_images &&
           count_runs(images, table->row_count) > kd_ids_count(images->levels);
}

/* `lines` has each row's line in the file, or is NULL. */
static kd_status convert_indices(kd_coded_table *table, const kd_array *array, const uint32_t *lines, const char *name,
                                 size_t column_count, kd_error *error) {
    static const kd_column_request columns[] = {
        {.names = "first"}, {.names = "second"}, {.names = "odd"}, {.names = "choice"}, {.names = "participant"}};
    size_t row_count = array->shape.dimensions[0], width = array->shape.dimensions[1];
    if (array->shape.rank != 2 || row_count == 0 || width < 3 || width > 4 || kd_array_is_text(array))
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: without a header, triplets are rows of three indices with the odd one last, and optionally "
                       "a participant's number, not %s",
                       name, kd_shape_format(array->shape).text);
    KD_CHECK(kd_coded_table_new(table, name, columns, width + 1, row_count, error));
    for (size_t row = 0; row < row_count; row++, table->row_count++) {
        if (lines)
            table->lines[row] = lines[row];
        for (size_t column = 0; column < width; column++) {
            char buffer[10];
            double value = get_value(array, row, column);
            if (!(value >= 0 && value < UINT32_MAX && value == floor(value)))
                return KD_TABLE_FAIL(table, row, error, "%g is not an index", value);
            KD_CHECK(
                kd_coded_table_set_cell(table, column + (column == 3), format_index(buffer, (uint32_t)value), error));
        }
        KD_CHECK(kd_coded_table_set_cell(table, 3, kd_view_string("3"), error));
    }
    if (width == 4 && !has_participant_numbers(table))
        return KD_FAIL(
            error, KD_ERROR_INPUT,
            "%s: the column after the three indices may be participants, chosen positions or something else. "
            "Save it as a table with a header, such as image1,image2,image3,choice,participant.",
            name);
    return kd_coded_table_widen(table, column_count, error);
}

/* pandas writes the column numbers as a header, with commas. */
static bool has_pandas_header(kd_string_view contents) {
    kd_string_view line = kd_trim_string(kd_take_line(&contents, '\n'));
    return kd_find_choice("0,1,2|0,1,2,3", line) >= 0;
}

static kd_status read_index_text(kd_coded_table *table, const char *path, size_t column_count,
                                 const kd_context *context, kd_error *error) {
    kd_string_view contents = {};
    kd_text_matrix matrix = {};
    kd_error parse_error;
    KD_CHECK(kd_file_map(&contents, path, error));
    kd_status status = kd_text_matrix_parse(&matrix, contents, true, path, &parse_error);
    size_t header_count = status == KD_OK && matrix.row_count > 1 && has_pandas_header(contents);
    if (header_count > 0)
        kd_emit_warning(context, "%s: line 1 is taken for the header that pandas writes, and not for a trial", path);
    kd_array array = {.kind = KD_FLOAT,
                      .item_size = sizeof(double),
                      .shape = {2, {matrix.row_count - header_count, matrix.column_count}},
                      .data = (const char *)(header_count ? matrix.values + matrix.column_count : matrix.values)};
    if (matrix.row_count == 0 || matrix.names || matrix.ids)
        status = KD_OK;
    else if (status == KD_OK)
        status = convert_indices(table, &array, matrix.lines + header_count, path, column_count, error);
    else
        kd_error_copy(error, &parse_error);
    kd_text_matrix_free(&matrix);
    kd_file_unmap(contents);
    return status;
}

kd_status kd_read_index_triplets(kd_coded_table *table, const kd_input *input, size_t column_count,
                                 const kd_context *context, kd_error *error) {
    *table = (kd_coded_table){};
    if (kd_is_file_input(input) && !kd_file_starts_with(input->name, KD_NPY_MAGIC))
        return read_index_text(table, input->name, column_count, context, error);
    [[gnu::cleanup(kd_array_reader_close)]] kd_array_reader reader = {};
    KD_CHECK(kd_array_reader_open(&reader, input, error));
    return convert_indices(table, &reader.array, nullptr, input->name, column_count, error);
}
