#include "formats/table_labels.h"

#include "formats/cell.h"

#include <math.h>

static const char SUMMARY_NAMES[] = "total|totals|grand total|subtotal|sum|all|overall|mean|means|grand mean|average|"
                                    "avg|median|sd|std|stdev|sem|min|max|count";

/* The first names can only be labels. The others are also words, which a table of counts could have as features. */
static const char COUNTER_NAMES[] = "id|ids|index|idx|level_0|row_number|rowid|nr|voxel|vertex";
static const char CLASS_NAMES[] = "label|labels|class|classes|category|target|condition";
static const char DESIGN_NAMES[] =
    "y|participant|subject|worker|rater|trial|run|session|block|fold|split|group|cluster|"
    "repetition|row|no|number|item|image|stimulus";

/* Whether `name` ends in a word such as "id", as "worker_id" and "workerId" do, and "humid" does not. */
static bool has_counter_suffix(kd_string_view name) {
    for (size_t start = 1; start < name.length; start++) {
        char previous = name.start[start - 1], current = name.start[start];
        bool starts_word = strchr("_ .-", previous) || (previous >= 'a' && current >= 'A' && current <= 'Z');
        kd_string_view suffix = {name.start + start, name.length - start};
        if (starts_word && kd_match_column_name(suffix, "id|ids|idx|index|label|nr"))
            return true;
    }
    return false;
}

static bool is_counter_name(kd_string_view name) {
    return kd_starts_with(name, "Unnamed: 0") || kd_match_column_name(name, COUNTER_NAMES) || has_counter_suffix(name);
}

bool kd_is_label_name(kd_string_view name) {
    return is_counter_name(name) || kd_match_column_name(name, CLASS_NAMES) || kd_match_column_name(name, DESIGN_NAMES);
}

bool kd_are_row_numbers(const kd_ids *ids) {
    size_t first_number;
    if (kd_ids_count(ids) == 0 || !kd_parse_index(&first_number, kd_ids_get(ids, 0)) || first_number > 1)
        return false;
    for (size_t i = 1; i < kd_ids_count(ids); i++) {
        size_t number;
        if (!kd_parse_index(&number, kd_ids_get(ids, i)) || number != first_number + i)
            return false;
    }
    return true;
}

static bool is_summary_name(const kd_ids *names, size_t index) {
    const char *name = kd_ids_get(names, index);
    return !strpbrk(name, "0123456789/") && kd_match_column_name(kd_view_string(name), SUMMARY_NAMES);
}

/* Removes the rows (axis 0) or the columns (axis 1) that `is_removed` marks, and their names. */
static kd_status remove_slices(kd_array_reader *reader, int axis, const bool *is_removed, kd_error *error) {
    kd_ids **names = axis == 0 ? &reader->ids : &reader->column_names;
    kd_array source = reader->array, *array = &reader->array;
    uint32_t *kept = KD_NEW(&reader->arena, uint32_t, source.shape.dimensions[axis]);
    KD_CHECK(KD_ALLOCATED(kept, error));
    size_t kept_count = 0;
    for (uint32_t i = 0; i < source.shape.dimensions[axis]; i++)
        if (!is_removed[i])
            kept[kept_count++] = i;
    if (kept_count == source.shape.dimensions[axis])
        return KD_OK;
    [[gnu::cleanup(kd_ids_release)]] kd_ids *previous_names = *names;
    KD_CHECK(KD_ALLOCATED(*names = kd_ids_new(), error));
    for (size_t i = 0; i < kept_count; i++)
        KD_CHECK(
            KD_ALLOCATED(kd_ids_add(*names, kd_view_string(kd_ids_get(previous_names, kept[i]))) != KD_NONE, error));
    array->shape.dimensions[axis] = kept_count;
    if (!source.data) {
        for (size_t i = 0; i < kept_count; i++)
            reader->frame.columns[i] = reader->frame.columns[kept[i]];
        reader->frame.column_count = kept_count;
        return KD_OK;
    }
    char *data = kd_arena_alloc(&reader->arena, kd_shape_count_elements(array->shape), source.item_size);
    KD_CHECK(KD_ALLOCATED(data, error));
    array->data = data;
    array->is_column_major = false;
    for (size_t row = 0; row < array->shape.dimensions[0]; row++)
        for (size_t column = 0; column < array->shape.dimensions[1]; column++, data += source.item_size) {
            size_t index =
                kd_array_get_cell_index(&source, axis == 0 ? kept[row] : row, axis == 1 ? kept[column] : column);
            memcpy(data, source.data + index * source.item_size, source.item_size);
        }
    return KD_OK;
}

/* Whether the row or column at `index` is mostly the sum, or mostly the mean, of those that `is_excluded` does not
 * mark. The tolerance allows for a spreadsheet's rounding. */
static bool is_summary(const kd_array *array, int axis, size_t index, const bool *is_excluded) {
    size_t length = array->shape.dimensions[1 - axis], sum_count = 0, mean_count = 0, compared_count = 0;
    for (size_t position = 0; position < length; position++) {
        double sum = 0, magnitude = 0, count = 0, stated = NAN;
        for (size_t i = 0; i < array->shape.dimensions[axis]; i++) {
            double value = axis == 0 ? kd_array_get_cell(array, i, position) : kd_array_get_cell(array, position, i);
            stated = i == index ? value : stated;
            if (is_excluded[i] || isnan(value))
                continue;
            sum += value;
            magnitude += fabs(value);
            count++;
        }
        if (isnan(stated) || magnitude == 0 || count < 2)
            continue;
        double tolerance = 0.01 * magnitude / count;
        compared_count++;
        sum_count += fabs(stated - sum) <= tolerance * sqrt(count);
        mean_count += fabs(stated - sum / count) <= tolerance;
    }
    return 4 * kd_max(sum_count, mean_count) > 3 * compared_count;
}

static kd_status remove_summaries(kd_array_reader *reader, int axis, kd_error *error) {
    constexpr size_t MAX_SUMMARY_COUNT = 64;
    const kd_ids *names = axis == 0 ? reader->ids : reader->column_names;
    size_t count = reader->array.shape.dimensions[axis], named_count = 0;
    if (!names || kd_ids_count(names) != count || !reader->array.data)
        return KD_OK;
    bool *is_named = KD_NEW(&reader->arena, bool, count), *is_removed = KD_NEW(&reader->arena, bool, count);
    KD_CHECK(KD_ALLOCATED(is_named && is_removed, error));
    for (size_t i = 0; i < count; i++)
        named_count += is_named[i] = is_summary_name(names, i);
    if (named_count == 0 || named_count > MAX_SUMMARY_COUNT)
        return KD_OK;
    size_t first_trailing = count;
    while (first_trailing > 0 && is_named[first_trailing - 1])
        first_trailing--;
    for (size_t i = 0; i < count; i++) {
        is_removed[i] = is_named[i] && is_summary(&reader->array, axis, i, is_named);
        if (axis == 0 && i >= first_trailing && !is_removed[i])
            return KD_FAIL(error, KD_ERROR_INPUT,
                           "%s: the row \"%.100s\" at the end looks like a summary of the others; remove it, or move "
                           "it up if it is an image",
                           reader->path, kd_ids_get(names, i));
    }
    return remove_slices(reader, axis, is_removed, error);
}

/* The first rows of the matrix, from which the kind of the other columns is judged. */
typedef struct column_checker {
    kd_array_reader *reader;
    const float *sample;
    size_t sample_row_count, row_count, width;
    bool has_fraction, is_binary;
    float *values; /* [row_count]; a buffer for one column */
} column_checker;

static bool counts_rows(const float *values, size_t count, size_t stride) {
    constexpr size_t MIN_ROW_COUNT = 6;
    for (size_t row = 1; row < count; row++)
        if (values[row * stride] != values[0] + (float)row)
            return false;
    return count >= MIN_ROW_COUNT && values[0] == floorf(values[0]);
}

static kd_status check_column(bool *is_label, const column_checker *checker, uint32_t column, kd_error *error) {
    kd_array_reader *reader = checker->reader;
    const char *text = reader->column_names ? kd_ids_get(reader->column_names, column) : "";
    kd_string_view name = kd_view_string(text);
    bool has_label_name = kd_is_label_name(name);
    if (!has_label_name && !counts_rows(checker->sample + column, checker->sample_row_count, checker->width))
        return KD_OK;
    KD_CHECK(kd_array_reader_read_slices(checker->values, reader, 1, &column, 1, error));
    for (size_t row = 0; row < checker->row_count; row++)
        if (checker->values[row] > floorf(checker->values[row]))
            return KD_OK;
    bool is_counter = counts_rows(checker->values, checker->row_count, 1);
    if (!has_label_name && is_counter)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: column %s%.100s%s%.0u counts the rows, like an index; remove it or name it \"index\", or "
                       "save the matrix as .npy if it is a measurement",
                       reader->path, *text ? "\"" : "", text, *text ? "\"" : "", *text ? 0 : column + 1);
    const char *id_names = reader->request.id_column_names;
    if (id_names && kd_match_column_name(name, id_names) && (!reader->ids || kd_are_row_numbers(reader->ids))) {
        kd_ids_free(reader->ids);
        *is_label = true;
        kd_array ids = {KD_FLOAT, sizeof(float), .shape = {1, {checker->row_count}}, .data = (char *)checker->values};
        return kd_array_to_names(&reader->ids, &ids, error);
    }
    if (kd_match_column_name(name, KD_NUMERIC_ID_COLUMN_NAMES) && (!reader->ids || kd_are_row_numbers(reader->ids)))
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: column \"%.100s\" is not a feature; if it holds the ids, make it the index", reader->path,
                       text);
    *is_label = has_label_name && (is_counter || is_counter_name(name) || checker->has_fraction);
    bool is_indicator = checker->is_binary && kd_match_column_name(name, CLASS_NAMES) != 1;
    if (has_label_name && !*is_label && !is_indicator)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: column \"%.100s\" may label the rows or be a measurement, since all columns hold integers; "
                       "remove it, or rename it to keep it",
                       reader->path, text);
    return KD_OK;
}

static kd_status remove_label_columns(kd_array_reader *reader, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    uint32_t rows[64];
    size_t row_count = reader->array.shape.dimensions[0], width = reader->array.shape.dimensions[1];
    size_t sample_row_count = kd_min(row_count, KD_LENGTH(rows));
    float *sample = KD_NEW(&arena, float, sample_row_count *width);
    bool *is_label = KD_NEW(&arena, bool, width);
    column_checker checker = {reader,
                              sample,
                              sample_row_count,
                              row_count,
                              width,
                              .is_binary = true,
                              .values = KD_NEW(&arena, float, row_count)};
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    for (uint32_t row = 0; row < sample_row_count; row++)
        rows[row] = row;
    KD_CHECK(kd_array_reader_read_slices(sample, reader, 0, rows, sample_row_count, error));
    for (size_t i = 0; i < sample_row_count * width; i++) {
        checker.has_fraction |= sample[i] > floorf(sample[i]);
        checker.is_binary &= sample[i] == 0 || sample[i] == 1;
    }
    for (uint32_t column = 0; width > 1 && column < width; column++)
        KD_CHECK(check_column(&is_label[column], &checker, column, error));
    return remove_slices(reader, 1, is_label, error);
}

kd_status kd_remove_table_labels(kd_array_reader *reader, kd_error *error) {
    KD_CHECK(remove_summaries(reader, 0, error));
    if (!reader->request.keeps_all_columns)
        KD_CHECK(remove_label_columns(reader, error));
    return remove_summaries(reader, 1, error);
}
