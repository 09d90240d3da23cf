#include "formats/array_reader.h"

#include "formats/npy.h"
#include "formats/table_labels.h"

static void remove_unit_axes(kd_array_reader *reader) {
    kd_shape *shape = &reader->array.shape;
    reader->stored_rank = shape->rank;
    reader->stored_row_count = shape->dimensions[0];
    for (size_t axis = shape->rank; axis-- > 0 && shape->rank > 2;) {
        if (shape->dimensions[axis] != 1)
            continue;
        shape->rank--;
        memmove(&shape->dimensions[axis], &shape->dimensions[axis + 1],
                (shape->rank - axis) * sizeof *shape->dimensions);
    }
}

static kd_status check_numeric(const kd_array_reader *reader, kd_error *error) {
    if (kd_array_is_text(&reader->array))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the array holds text, and must be numeric", reader->path);
    return KD_OK;
}

static size_t count_expected_ids(const kd_array_reader *reader) {
    const kd_array_request *request = &reader->request;
    return request->count_ids ? request->count_ids(&reader->array, request->state) : reader->array.shape.dimensions[0];
}

static kd_status report_id_count(const kd_array_reader *reader, size_t id_count, kd_error *error) {
    return KD_FAIL(error, KD_ERROR_INPUT, "%s: the array has shape %s, but the file lists %zu ids", reader->path,
                   kd_shape_format(reader->array.shape).text, id_count);
}

static kd_status read_ids(kd_array_reader *reader, const kd_array *names, const char *source, kd_error *error) {
    size_t id_count = kd_shape_count_elements(names->shape);
    if (reader->request.allows_repeated_ids) {
        KD_CHECK(kd_array_to_names(&reader->ids, names, error));
        reader->repeated_ids = reader->ids ? (kd_array){} : *names;
        return KD_OK;
    }
    char *text = KD_NEW(&reader->arena, char, id_count ? names->item_size + KD_NUMBER_TEXT_SIZE : 0);
    reader->ids = kd_ids_new();
    KD_CHECK(KD_ALLOCATED(text && reader->ids, error));
    for (size_t i = 0; i < id_count; i++) {
        kd_string_view id = kd_trim_string(kd_array_get_text(text, names, i));
        uint32_t index = kd_ids_add(reader->ids, id);
        KD_CHECK(KD_ALLOCATED(index != KD_NONE, error));
        if (index != i || id.length == 0 || strpbrk(kd_ids_get(reader->ids, i), "\r\n"))
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: empty, multi-line or duplicate id \"%.200s\" in \"%s\"",
                           reader->path, kd_ids_get(reader->ids, index), source);
    }
    return KD_OK;
}

/* Finds the arrays that name the rows and columns of the entry at `index`, and reads the ids. */
static kd_status find_names(kd_array_names *names, kd_array_reader *reader, size_t index, kd_error *error) {
    if (count_expected_ids(reader) == 0) /* the caller reports the shape */
        return KD_OK;
    KD_CHECK(kd_select_names(names, &reader->container, index, count_expected_ids(reader),
                             reader->array.shape.dimensions[1], error));
    size_t id_count = kd_shape_count_elements(names->rows.shape);
    bool needs_exact_count = reader->request.count_ids || reader->array.shape.rank == 2;
    if (!names->rows.data)
        return KD_OK;
    if (names->is_tentative)
        return kd_array_to_names(&reader->tentative_ids, &names->rows, error);
    if (needs_exact_count && id_count != count_expected_ids(reader))
        return report_id_count(reader, id_count, error);
    return read_ids(reader, &names->rows, names->source, error);
}

static void drop_row_numbers(kd_array_reader *reader) {
    if (reader->ids && kd_are_row_numbers(reader->ids)) {
        kd_ids_free(reader->ids);
        reader->ids = nullptr;
    }
}

static kd_status read_frame(kd_array_reader *reader, size_t index, kd_error *error) {
    kd_frame *frame = &reader->frame;
    kd_status status = kd_frame_open(frame, &reader->container, index, error);
    reader->column_names = frame->column_names;
    KD_CHECK(status);
    reader->array = (kd_array){KD_FLOAT, sizeof(float), .shape = {2, {frame->row_count, frame->column_count}}};
    if (!reader->request.defers_data || !reader->container.hdf5)
        KD_CHECK(kd_frame_read(&reader->array, &reader->arena, frame, error));
    remove_unit_axes(reader);
    if (frame->row_names.data)
        KD_CHECK(read_ids(reader, &frame->row_names, reader->array_name, error));
    else
        KD_CHECK(find_names(&(kd_array_names){}, reader, index, error));
    KD_CHECK(kd_remove_table_labels(reader, error));
    drop_row_numbers(reader);
    return KD_OK;
}

static kd_status read_entry(kd_array_reader *reader, size_t index, kd_error *error) {
    kd_container *container = &reader->container;
    const kd_entry *entry = &container->entries[index];
    reader->array = entry->array;
    bool is_deferred =
        reader->request.defers_data && container->hdf5 && entry->kind == KD_ARRAY_ENTRY && entry->array.shape.rank == 2;
    if (!is_deferred)
        KD_CHECK(kd_container_read(&reader->array, &reader->arena, container, index, error));
    KD_CHECK(check_numeric(reader, error));
    remove_unit_axes(reader);
    kd_array_names names = {};
    KD_CHECK(find_names(&names, reader, index, error));
    if (!names.columns.data || reader->array.shape.rank != 2)
        return KD_OK;
    KD_CHECK(kd_array_to_names(&reader->column_names, &names.columns, error));
    if (is_deferred) /* only a frame can drop columns without its data */
        KD_CHECK(kd_container_read(&reader->array, &reader->arena, container, index, error));
    return kd_remove_table_labels(reader, error);
}

static void free_names(kd_array_reader *reader) {
    kd_ids_free(reader->ids);
    kd_ids_free(reader->tentative_ids);
    kd_ids_free(reader->column_names);
    reader->ids = reader->tentative_ids = reader->column_names = nullptr;
    reader->repeated_ids = (kd_array){};
}

kd_status kd_array_reader_seek(kd_array_reader *reader, size_t index, kd_error *error) {
    uint32_t entry = reader->choice.entries[index];
    free_names(reader);
    reader->array_name = kd_ids_get(reader->container.names, entry);
    bool is_frame = reader->container.entries[entry].kind == KD_FRAME_ENTRY;
    return is_frame ? read_frame(reader, entry, error) : read_entry(reader, entry, error);
}

/* Returns the row that the entry `name` is, if it is a number below `row_count` in its usual spelling, or KD_NONE. */
static uint32_t parse_row_number(const char *name, size_t row_count) {
    size_t number;
    bool is_plain = name[strspn(name, "0123456789")] == '\0' && (name[0] != '0' || !name[1]);
    return is_plain && kd_parse_index(&number, name) && number < row_count ? (uint32_t)number : KD_NONE;
}

/* Reads the layout that has one array for each row. Their names are the ids, unless they are 0, 1 and so on. */
static kd_status read_rows(kd_array_reader *reader, const char *key, kd_error *error) {
    kd_container *container = &reader->container;
    const uint32_t *entries = reader->choice.entries;
    size_t row_count = reader->choice.entry_count;
    size_t width = kd_shape_count_elements(container->entries[entries[0]].array.shape);
    size_t prefix_length = key ? strlen(key + (*key == '/')) + 1 : 0;
    KD_CHECK(kd_container_charge(container, kd_multiply_saturating(row_count, width), error));
    float *values = KD_NEW(&reader->arena, float, row_count *width);
    KD_CHECK(KD_ALLOCATED(values && (reader->ids = kd_ids_new()), error));
    reader->array = (kd_array){KD_FLOAT, sizeof(float), .shape = {2, {row_count, width}}, .data = (char *)values};
    bool are_numbered = true;
    for (size_t i = 0; i < row_count; i++) {
        const char *name = kd_ids_get(container->names, entries[i]) + prefix_length;
        are_numbered &= parse_row_number(name, row_count) != KD_NONE;
        KD_CHECK(kd_ids_append_unique(reader->ids, name, reader->path, "the names of the arrays", error));
    }
    for (size_t i = 0; i < row_count; i++) {
        [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
        kd_array row;
        KD_CHECK(kd_container_read(&row, &arena, container, entries[i], error));
        if (kd_array_is_text(&row) || kd_shape_count_elements(row.shape) != width)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: \"%.200s\" is not a row of %zu numbers", reader->path,
                           kd_ids_get(reader->ids, i), width);
        size_t row_index = are_numbered ? parse_row_number(kd_ids_get(reader->ids, i), row_count) : i;
        kd_array_to_floats(values + row_index * width, &row);
    }
    if (are_numbered)
        free_names(reader);
    remove_unit_axes(reader);
    return KD_OK;
}

static kd_status read_container(kd_array_reader *reader, const char *key, kd_error *error) {
    KD_CHECK(kd_container_open(&reader->container, reader->contents, reader->path, error));
    KD_CHECK(kd_select_arrays(&reader->choice, &reader->container, key, &reader->request, error));
    if (reader->choice.are_rows)
        return read_rows(reader, key, error);
    reader->series_length = reader->choice.entry_count;
    return kd_array_reader_seek(reader, 0, error);
}

static kd_status read_text(kd_array_reader *reader, kd_error *error) {
    kd_text_matrix *matrix = &reader->text_matrix;
    KD_CHECK(kd_text_matrix_parse(matrix, reader->contents, false, reader->path, error));
    reader->array = (kd_array){KD_FLOAT, sizeof(double), .shape = {2, {matrix->row_count, matrix->column_count}},
                               .data = (char *)matrix->values};
    reader->ids = matrix->ids;
    reader->column_names = matrix->names;
    matrix->ids = matrix->names = nullptr;
    remove_unit_axes(reader);
    if (matrix->is_native)
        return KD_OK;
    KD_CHECK(kd_remove_table_labels(reader, error));
    if (matrix->may_have_row_numbers)
        drop_row_numbers(reader);
    return KD_OK;
}

/* Detects the format from the magic bytes, or else from the extension, so that a corrupt file gets its format's error
 * message. */
static kd_status open_file(kd_array_reader *reader, const char *name, kd_error *error) {
    reader->path = kd_arena_adopt(&reader->arena, kd_file_of(name));
    KD_CHECK(KD_ALLOCATED(reader->path, error));
    KD_CHECK(kd_file_map(&reader->contents, reader->path, error));
    const char *key = name[strlen(reader->path)] == ':' ? name + strlen(reader->path) + 1 : nullptr;
    if (kd_is_container(reader->contents))
        return read_container(reader, key, error);
    if (key)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the file has no named arrays, so none is \"%s\"", reader->path, key);
    if (!kd_starts_with(reader->contents, KD_NPY_MAGIC) && !kd_ends_with(reader->path, ".npy"))
        return read_text(reader, error);
    KD_CHECK(kd_npy_parse(&reader->array, reader->contents, reader->path, error));
    remove_unit_axes(reader);
    return check_numeric(reader, error);
}

static kd_status borrow_array(kd_array_reader *reader, const kd_input *input, kd_error *error) {
    static_assert((size_t)KD_MAX_NDARRAY_RANK == (size_t)KD_MAX_RANK);
    const kd_ndarray *array = input->array;
    reader->path = input->name;
    if (!array || array->rank > KD_MAX_RANK)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: expected a numeric array of up to %d dimensions, or the path of one",
                       input->name, KD_MAX_RANK);
    reader->array = (kd_array){.kind = KD_FLOAT,
                               .item_size = array->dtype == KD_DTYPE_FLOAT32 ? sizeof(float) : sizeof(double),
                               .is_column_major = array->is_column_major,
                               .shape.rank = array->rank,
                               .data = array->values};
    memcpy(reader->array.shape.dimensions, array->dimensions, array->rank * sizeof *array->dimensions);
    remove_unit_axes(reader);
    bool is_matrix = reader->array.shape.rank == 2;
    if (input->ids && is_matrix && kd_ids_count(input->ids) != reader->array.shape.dimensions[0])
        return report_id_count(reader, kd_ids_count(input->ids), error);
    KD_CHECK(KD_ALLOCATED(!input->ids || (reader->ids = kd_ids_copy(input->ids)), error));
    if (!input->column_names)
        return KD_OK;
    if (!is_matrix || kd_ids_count(input->column_names) != reader->array.shape.dimensions[1])
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the array has shape %s, but there are %zu column names", input->name,
                       kd_shape_format(reader->array.shape).text, kd_ids_count(input->column_names));
    KD_CHECK(KD_ALLOCATED(reader->column_names = kd_ids_copy(input->column_names), error));
    return kd_remove_table_labels(reader, error);
}

kd_status kd_array_reader_open_with(kd_array_reader *reader, const kd_input *input, const kd_array_request *request,
                                    kd_error *error) {
    *reader = (kd_array_reader){.request = *request, .series_length = 1};
    return kd_is_file_input(input) ? open_file(reader, input->name, error) : borrow_array(reader, input, error);
}

kd_status kd_array_reader_open(kd_array_reader *reader, const kd_input *input, kd_error *error) {
    return kd_array_reader_open_with(reader, input, &(kd_array_request){}, error);
}

kd_status kd_array_reader_read_slices(float *out, const kd_array_reader *reader, int axis, const uint32_t *indices,
                                      size_t index_count, kd_error *error) {
    kd_selection selection = kd_select_slices(reader->array.shape, axis, indices, index_count);
    if (reader->array.data) {
        kd_array_gather(out, &reader->array, &selection);
        return KD_OK;
    }
    if (reader->frame.container)
        return kd_frame_gather(out, &reader->frame, &selection, error);
    return kd_hdf5_gather(out, reader->container.hdf5, reader->array_name, &selection, error);
}

void kd_array_reader_close(kd_array_reader *reader) {
    free_names(reader);
    kd_text_matrix_free(&reader->text_matrix);
    kd_container_close(&reader->container);
    kd_file_unmap(reader->contents);
    kd_arena_free(&reader->arena);
}
