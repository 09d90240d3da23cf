#include "data/rdm_file.h"

#include "core/columns.h"
#include "core/join.h"
#include "formats/ids_file.h"

#include <math.h>

/* Returns the number of images that form `pair_count` pairs, or 0 if none does. */
static size_t count_images(size_t pair_count) {
    size_t image_count = (size_t)round((1 + sqrt(1 + 8 * (double)pair_count)) / 2);
    return image_count * (image_count - 1) / 2 == pair_count ? image_count : 0;
}

/* Returns the axis of a condensed array that has the pairs. */
static size_t find_pair_axis(kd_shape shape, size_t expected_image_count) {
    if (shape.rank == 1)
        return 0;
    size_t by_rows = count_images(shape.dimensions[0]), by_columns = count_images(shape.dimensions[1]);
    return by_rows >= 4 && (by_columns < 4 || by_rows == expected_image_count) ? 0 : 1;
}

/* Returns a zeroed stack if the shape is not that of RDMs. */
static kd_rdm_stack detect_stack(const kd_array *array, size_t expected_image_count) {
    const size_t *dimensions = array->shape.dimensions;
    size_t rank = array->shape.rank, element_count = kd_shape_count_elements(array->shape);
    bool are_participants_last =
        rank == 3 && dimensions[0] == dimensions[1] && (dimensions[1] != dimensions[2] || array->is_column_major);
    bool is_square = are_participants_last || (rank >= 2 && dimensions[rank - 1] == dimensions[rank - 2]);
    if (rank == 0 || rank > 3 || element_count == 0 || (rank == 3 && !is_square))
        return (kd_rdm_stack){};
    size_t image_count = dimensions[1], entry_count = image_count * image_count;
    if (!is_square) {
        size_t pair_axis = find_pair_axis(array->shape, expected_image_count);
        entry_count = dimensions[pair_axis];
        image_count = count_images(entry_count);
        are_participants_last = pair_axis == 0;
    }
    size_t participant_count = element_count / entry_count;
    bool is_interleaved = are_participants_last != array->is_column_major;
    return (kd_rdm_stack){.participant_count = participant_count,
                          .image_count = image_count,
                          .participant_stride = is_interleaved ? 1 : entry_count,
                          .entry_stride = is_interleaved ? participant_count : 1,
                          .is_condensed = !is_square};
}

static size_t count_ids(const kd_array *array, const void *file) {
    return detect_stack(array, ((const kd_rdm_file *)file)->expected_image_count).image_count;
}

static bool has_rdm_shape(const kd_array *array, const void *file) {
    return count_ids(array, file) >= 4;
}

/* Reads element `index` of the container's `entry` as text, which is empty if there is none. */
static kd_status read_descriptor(kd_string_view *out, kd_array_reader *reader, uint32_t entry, size_t index,
                                 kd_error *error) {
    kd_array array;
    *out = kd_view_string("");
    if (entry == KD_NONE || reader->container.entries[entry].kind != KD_ARRAY_ENTRY)
        return KD_OK;
    KD_CHECK(kd_container_read(&array, &reader->arena, &reader->container, entry, error));
    if (index >= kd_shape_count_elements(array.shape))
        return KD_OK;
    char *buffer = KD_NEW(&reader->arena, char, array.item_size + KD_NUMBER_TEXT_SIZE);
    KD_CHECK(KD_ALLOCATED(buffer, error));
    *out = kd_array_get_text(buffer, &array, index);
    return KD_OK;
}

static kd_status report_mixture(const kd_rdm_file *file, const char *descriptor, kd_error *error) {
    return KD_FAIL(error, KD_ERROR_INPUT,
                   "%s: the RDMs differ in their %s, but each would count as a participant; save those of one %s",
                   file->input->name, descriptor, descriptor);
}

/* rsatoolbox says in `rdm_descriptors` what its RDMs differ in. */
static kd_status check_descriptors(kd_rdm_file *file, kd_error *error) {
    static const char *const names[] = {"time", "times", "roi", "ROI", "region", "layer"};
    kd_array_reader *reader = &file->reader;
    for (size_t i = 0; reader->array_name && i < KD_LENGTH(names); i++) {
        uint32_t entry = kd_container_find(&reader->container, "%.*srdm_descriptors/%s",
                                           kd_get_directory_length(reader->array_name), reader->array_name, names[i]);
        kd_string_view first, other;
        KD_CHECK(read_descriptor(&first, reader, entry, 0, error));
        for (size_t participant = 1; entry != KD_NONE && participant < file->stack.participant_count; participant++) {
            KD_CHECK(read_descriptor(&other, reader, entry, participant, error));
            if (!kd_are_strings_equal(first, other))
                return report_mixture(file, names[i], error);
        }
    }
    return KD_OK;
}

/* The MATLAB RSA toolbox names each RDM as "ROI | subject". Sets *out to the ROI of element `index` of the series. */
static kd_status read_region(kd_string_view *out, kd_array_reader *reader, size_t index, kd_error *error) {
    const char *name = kd_ids_get(reader->container.names, reader->choice.entries[index]);
    uint32_t entry = kd_container_find(&reader->container, "%.*sname", kd_get_directory_length(name), name);
    KD_CHECK(read_descriptor(out, reader, entry, 0, error));
    const char *separator = memchr(out->start, '|', out->length);
    out->length = separator ? (size_t)(separator - out->start) : 0;
    return KD_OK;
}

static kd_status check_series(kd_rdm_file *file, size_t index, kd_error *error) {
    if (file->stack.participant_count > 1)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: \"%.200s\" holds %zu RDMs and is one of %zu such arrays, so there is an axis besides "
                       "participants; name one array, as %s:NAME",
                       file->input->name, file->reader.array_name, file->stack.participant_count,
                       file->reader.series_length, file->reader.path);
    kd_string_view first, current;
    KD_CHECK(read_region(&first, &file->reader, 0, error));
    KD_CHECK(read_region(&current, &file->reader, index, error));
    return kd_are_strings_equal(first, current) ? KD_OK : report_mixture(file, "region", error);
}

/* Whether the first two columns could index the two images of each row, as in a table of pairs. */
static bool lists_pairs(const kd_array *array, size_t image_count) {
    for (size_t row = 0; row < array->shape.dimensions[0]; row++) {
        double first = kd_array_get_cell(array, row, 0), second = kd_array_get_cell(array, row, 1);
        if (first == second || first != floor(first) || second != floor(second) ||
            fmax(first, second) > (double)image_count)
            return false;
    }
    return true;
}

static kd_status check_shape(const kd_rdm_file *file, kd_error *error) {
    const kd_array_reader *reader = &file->reader;
    const kd_rdm_stack *stack = &file->stack;
    const char *name = file->input->name;
    kd_shape shape = reader->array.shape;
    bool has_extra_axis = reader->stored_rank > (stack->is_condensed ? 2 : 3) && stack->participant_count > 1 &&
                          reader->stored_row_count != stack->participant_count;
    if (has_extra_axis || shape.rank > 3)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the array has %zu axes, so one is neither participants nor images. If it is time or "
                       "regions, save the RDMs of one, with shape [participants, images, images].",
                       name, reader->stored_rank);
    if (stack->image_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: shape %s is not that of square or condensed RDMs. If these are responses, add --trials.",
                       name, kd_shape_format(shape).text);
    if (stack->is_condensed && shape.rank == 2 && shape.dimensions[1] == stack->participant_count &&
        shape.dimensions[1] >= 3 && lists_pairs(&reader->array, stack->image_count))
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the first two columns look like the indices of pairs of images; save a square RDM", name);
    return KD_OK;
}

/* A square table may name its rows, its columns or both. */
static kd_status use_column_names(kd_rdm_file *file, kd_error *error) {
    kd_array_reader *reader = &file->reader;
    size_t image_count = file->stack.image_count, matched_count = 0;
    file->columns = nullptr;
    if (!reader->column_names || file->stack.is_condensed)
        return KD_OK;
    if (!reader->ids) {
        if (!reader->tentative_ids && !kd_are_default_column_names(reader->column_names))
            KD_CHECK(KD_ALLOCATED(reader->tentative_ids = kd_ids_copy(reader->column_names), error));
        return KD_OK;
    }
    uint32_t *columns = KD_NEW(&reader->arena, uint32_t, image_count);
    KD_CHECK(KD_ALLOCATED(columns, error));
    KD_CHECK(kd_join_ids(columns, reader->ids, reader->column_names, KD_MATCH_NAME, error));
    bool is_reordered = false;
    for (size_t i = 0; i < image_count; i++) {
        matched_count += columns[i] != KD_NONE;
        is_reordered |= columns[i] != KD_NONE && columns[i] != i;
    }
    if (is_reordered && matched_count < image_count)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the rows and the columns name different images", file->input->name);
    file->columns = is_reordered ? columns : nullptr;
    return KD_OK;
}

kd_status kd_rdm_file_open(kd_rdm_file *file, const kd_input *input, const kd_ids *items, size_t expected_image_count,
                           kd_error *error) {
    *file = (kd_rdm_file){.input = input, .items = items, .expected_image_count = expected_image_count};
    kd_array_request request = {.names = "rdms|rdm|rdmutv|dissimilarities|dissimilarity",
                                .accepts = has_rdm_shape,
                                .count_ids = count_ids,
                                .state = file,
                                .accepts_vectors = true,
                                .accepts_series = true,
                                .keeps_all_columns = true};
    return kd_array_reader_open_with(&file->reader, input, &request, error);
}

void kd_rdm_file_close(kd_rdm_file *file) {
    kd_array_reader_close(&file->reader);
}

kd_status kd_rdm_file_load_stack(kd_rdm_file *file, size_t index, kd_error *error) {
    kd_array_reader *reader = &file->reader;
    if (index > 0)
        KD_CHECK(kd_array_reader_seek(reader, index, error));
    file->stack = detect_stack(&reader->array, file->expected_image_count);
    KD_CHECK(check_shape(file, error));
    KD_CHECK(reader->series_length > 1 ? check_series(file, index, error) : check_descriptors(file, error));
    KD_CHECK(use_column_names(file, error));
    KD_CHECK(kd_resolve_ids(&file->is_named_by_items, reader, file->stack.image_count, file->items, error));
    if (reader->ids && kd_ids_count(reader->ids) != file->stack.image_count)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the RDMs are of %zu images, but there are %zu ids",
                       file->input->name, file->stack.image_count, kd_ids_count(reader->ids));
    return KD_OK;
}

static double get_entry(const kd_rdm_file *file, size_t participant, size_t row, size_t column) {
    const kd_rdm_stack *stack = &file->stack;
    size_t low = kd_min(row, column), high = kd_max(row, column), entry;
    if (stack->is_condensed)
        entry = low * stack->image_count - low * (low + 1) / 2 + high - low - 1;
    else if (file->columns)
        entry = kd_array_get_cell_index(&file->reader.array, row, file->columns[column]);
    else
        entry = row * stack->image_count + column;
    return kd_array_get_element(&file->reader.array,
                                participant * stack->participant_stride + entry * stack->entry_stride);
}

/* A matrix may have just one of its triangles, with zeros or NaN in the other. */
kd_status kd_rdm_file_read(double *out, const kd_rdm_file *file, size_t participant, const uint32_t *images,
                           size_t image_count, kd_error *error) {
    bool is_upper_empty = true, is_lower_empty = true, is_symmetric = true, is_condensed = file->stack.is_condensed;
    double sum = 0, known_count = 0;
    for (int reads_lower = 0; reads_lower <= is_upper_empty; reads_lower++) {
        double *cursor = out;
        sum = known_count = 0;
        for (size_t i = 0; i < image_count; i++)
            for (size_t j = i + 1; j < image_count; j++) {
                size_t low = kd_min(images[i], images[j]), high = kd_max(images[i], images[j]);
                double upper = get_entry(file, participant, low, high);
                double lower = is_condensed ? upper : get_entry(file, participant, high, low);
                is_upper_empty &= upper == 0 || isnan(upper);
                is_lower_empty &= lower == 0 || isnan(lower);
                is_symmetric &= !(fabs(upper - lower) > 1e-3 * (fabs(upper) + fabs(lower)) + 1e-6);
                double value = *cursor++ = reads_lower ? lower : upper;
                sum += isnan(value) ? 0 : value;
                known_count += !isnan(value);
            }
    }
    if (!is_symmetric && !is_upper_empty && !is_lower_empty)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: matrix %zu is not symmetric. If these are responses, add --trials.",
                       file->input->name, participant);
    double diagonal = is_condensed ? 0 : get_entry(file, participant, 0, 0);
    if (diagonal > 0 && diagonal > sum / known_count)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the diagonal is larger than the other entries, as in similarities; give dissimilarities",
                       file->input->name);
    return KD_OK;
}
