#include "data/labels.h"

#include "core/join.h"
#include "formats/array_reader.h"
#include "formats/ids_file.h"

#include <math.h>

enum { LABEL_COLUMN, IMAGE_COLUMN, COLUMN_COUNT };

/* A `class` of KD_NONE, from kd_ids_add(), is reported as a failed allocation. */
static kd_status add_membership(kd_labels *labels, uint32_t class, size_t image, kd_error *error) {
    kd_membership membership = {class, (uint32_t)image};
    bool has_room =
        kd_reserve(&labels->memberships, &labels->capacity, labels->membership_count + 1, sizeof membership);
    KD_CHECK(KD_ALLOCATED(class != KD_NONE && has_room, error));
    labels->memberships[labels->membership_count++] = membership;
    return KD_OK;
}

/* Takes the rows of `input` as the images. `ids` are those that it holds itself, or NULL. */
static kd_status name_rows(kd_labels *labels, const kd_input *input, const kd_ids *ids, size_t row_count,
                           const kd_eval *eval, kd_error *error) {
    kd_ids *sidecar_ids = nullptr;
    if (!ids)
        KD_CHECK(kd_ids_load_sidecar(&sidecar_ids, input, row_count, eval->items, error));
    kd_status status =
        kd_stimuli_from_rows(&labels->stimuli, input->name, ids ? ids : sidecar_ids, row_count, eval, error);
    kd_ids_free(sidecar_ids);
    return status;
}

static kd_status read_table(kd_labels *labels, const kd_input *input, const kd_coded_table *table, const kd_eval *eval,
                            kd_error *error) {
    const kd_coded_column *classes = &table->columns[LABEL_COLUMN];
    bool has_image_column = table->columns[IMAGE_COLUMN].levels;
    KD_CHECK(kd_coded_table_check_spellings(table, LABEL_COLUMN, error));
    KD_CHECK(has_image_column ? kd_stimuli_new(&labels->stimuli, input->name, eval, error)
                              : name_rows(labels, input, nullptr, table->row_count, eval, error));
    for (uint32_t row = 0; row < table->row_count; row++) {
        uint32_t image = row;
        if (table->row_marks && table->row_marks[row] != KD_ROW_INCLUDED)
            continue;
        if (has_image_column)
            KD_CHECK(kd_stimuli_read_cell(&image, &labels->stimuli, table, IMAGE_COLUMN, row, error));
        if (!kd_cell_is_missing(kd_get_cell(classes, row)))
            KD_CHECK(add_membership(labels, classes->codes[row], image, error));
    }
    return has_image_column ? kd_stimuli_resolve_ids(&labels->stimuli, error) : KD_OK;
}

/* A single column holds each image's class. Several columns hold 0 or 1, for a class each. */
static kd_status read_array(kd_labels *labels, const kd_input *input, kd_ids *classes, const kd_eval *eval,
                            kd_error *error) {
    [[gnu::cleanup(kd_array_reader_close)]] kd_array_reader reader = {};
    kd_status status = kd_array_reader_open(&reader, input, error);
    if (status == KD_ERROR_INPUT)
        kd_error_append(error, "\nA table of labels has the columns \"image\" and \"label\".");
    KD_CHECK(status);
    const kd_array *array = &reader.array;
    kd_input container = *input;
    container.name = reader.path;
    size_t row_count = array->shape.dimensions[0],
           column_count = array->shape.rank == 2 ? array->shape.dimensions[1] : 1;
    if (array->shape.rank < 1 || array->shape.rank > 2 || row_count * column_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: labels cannot have shape %s", reader.path,
                       kd_shape_format(array->shape).text);
    KD_CHECK(name_rows(labels, &container, reader.ids, row_count, eval, error));
    for (size_t row = 0; row < row_count; row++)
        for (uint32_t column = 0; column < column_count; column++) {
            size_t position = array->is_column_major ? column * row_count + row : row * column_count + column;
            double value = kd_array_get_element(array, position) + 0; /* which turns -0 into 0 */
            if (isnan(value) || (column_count > 1 && value == 0))
                continue;
            if (column_count > 1 && value != 1)
                return KD_FAIL(error, KD_ERROR_INPUT,
                               "%s: a matrix of classes holds 0 and 1, not %g; or else name a column \"label\"",
                               reader.path, value);
            kd_string_view value_bytes = {(const char *)&value, sizeof value};
            KD_CHECK(add_membership(labels, column_count > 1 ? column : kd_ids_add(classes, value_bytes), row, error));
        }
    return KD_OK;
}

static kd_status read_lines(kd_labels *labels, const kd_input *input, kd_string_view contents, kd_ids *classes,
                            const kd_eval *eval, kd_error *error) {
    kd_string_view text;
    KD_CHECK(kd_decode_text(&text, contents, input->name, error));
    size_t row_count = 0;
    for (char line_end = kd_detect_line_end(text); text.length > 0;) {
        kd_string_view label = kd_trim_string(kd_take_line(&text, line_end));
        if (label.length > 0)
            KD_CHECK(add_membership(labels, kd_ids_add(classes, label), row_count++, error));
    }
    return name_rows(labels, input, nullptr, row_count, eval, error);
}

static bool is_single_text_column(kd_string_view contents) {
    static const char delimiters[] = "\t,;|"; /* with its NUL, which marks a binary file */
    for (size_t i = 0; i < sizeof delimiters; i++)
        if (memchr(contents.start, delimiters[i], contents.length))
            return false;
    kd_string_view first_line = kd_trim_string(kd_take_line(&contents, kd_detect_line_end(contents)));
    for (size_t i = 0; i < first_line.length; i++)
        if (!strchr("0123456789.e+- ", first_line.start[i]))
            return true;
    return false;
}

static kd_status read_without_header(kd_labels *labels, const kd_input *input, const kd_eval *eval, kd_error *error) {
    kd_string_view contents = {};
    kd_ids *classes = kd_ids_new();
    KD_CHECK(KD_ALLOCATED(classes, error));
    bool has_label_per_line = kd_is_file_input(input) && kd_file_map(&contents, input->name, nullptr) == KD_OK &&
                              is_single_text_column(contents);
    kd_status status = has_label_per_line ? read_lines(labels, input, contents, classes, eval, error)
                                          : read_array(labels, input, classes, eval, error);
    kd_file_unmap(contents);
    kd_ids_free(classes);
    return status;
}

static int compare_memberships(const void *first_pointer, const void *second_pointer) {
    const kd_membership *first = first_pointer, *second = second_pointer;
    if (first->class != second->class)
        return first->class < second->class ? -1 : 1;
    return (first->image > second->image) - (first->image < second->image);
}

static void sort_and_deduplicate(kd_labels *labels) {
    kd_membership *memberships = labels->memberships;
    size_t kept_count = 0;
    if (labels->membership_count > 0)
        qsort(memberships, labels->membership_count, sizeof *memberships, compare_memberships);
    for (size_t i = 0; i < labels->membership_count; i++)
        if (kept_count == 0 || compare_memberships(&memberships[i], &memberships[kept_count - 1]) != 0)
            memberships[kept_count++] = memberships[i];
    labels->membership_count = kept_count;
}

kd_status kd_labels_load(kd_labels *labels, const kd_input *input, const kd_eval *eval, kd_error *error) {
    static const kd_column_request requests[COLUMN_COUNT] = {
        {.names = "label|class|category"},
        {.names = "image;id;stimulus;item;concept;name;unique_id;filename", .is_optional = true}};
    [[gnu::cleanup(kd_coded_table_free)]] kd_coded_table table = {};
    *labels = (kd_labels){};
    kd_status status = kd_coded_table_load(&table, input, requests, COLUMN_COUNT, false, error);
    if (table.has_header || input->table) {
        KD_CHECK(status);
        KD_CHECK(read_table(labels, input, &table, eval, error));
    } else {
        KD_CHECK(read_without_header(labels, input, eval, error));
    }
    sort_and_deduplicate(labels);
    return KD_OK;
}

kd_status kd_labels_from_directories(kd_labels *labels, const kd_eval *eval, kd_error *error) {
    kd_status status;
    const kd_features *features = eval->representations->features;
    kd_ids *classes = kd_ids_new();
    *labels = (kd_labels){};
    KD_TRY(KD_ALLOCATED(classes, error));
    if (!features->ids || eval->join.match == KD_MATCH_FOLDER)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: --label-by-folder needs ids, and does not go with --match folder",
                 features->name);
    KD_TRY(kd_stimuli_from_rows(&labels->stimuli, features->name, features->ids, features->row_count, eval, error));
    for (size_t row = 0; row < features->row_count; row++)
        KD_TRY(add_membership(labels, kd_ids_add(classes, kd_get_directory_name(kd_ids_get(features->ids, row))), row,
                              error));
    sort_and_deduplicate(labels);
done:
    kd_ids_free(classes);
    return status;
}

void kd_labels_free(kd_labels *labels) {
    kd_stimuli_free(&labels->stimuli);
    free(labels->memberships);
}
