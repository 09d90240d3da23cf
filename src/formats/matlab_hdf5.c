/* MATLAB 7.3, which is HDF5 with the axes reversed. A struct is a group. A cell array, and each field of a struct
 * array, is a dataset of references. */
#include "formats/hdf5_objects.h"
#include "formats/matlab.h"

static bool has_class(hid_t object, const char *class_name) {
    return strcmp(kd_hdf5_get_object_attribute(object, "MATLAB_class").text, class_name) == 0;
}

/* An empty array stores its dimensions in place of its data. */
static bool is_empty(hid_t object) {
    return H5Aexists(object, "MATLAB_empty") > 0;
}

static void reverse_axes(kd_array *array) {
    kd_shape stored = array->shape;
    for (size_t axis = 0; axis < stored.rank; axis++)
        array->shape.dimensions[axis] = stored.dimensions[stored.rank - 1 - axis];
    array->is_column_major = true;
}

static hid_t open_reference(const kd_container *container, hobj_ref_t reference) {
    return H5Rdereference2(kd_hdf5_get_id(container->file), H5P_DEFAULT, H5R_OBJECT, &reference);
}

static kd_status read_object(kd_array *out, kd_arena *arena, kd_container *container, hid_t object, const char *name,
                             kd_error *error) {
    KD_CHECK(kd_hdf5_read_object(out, arena, container->file, object, name, error));
    reverse_axes(out);
    return KD_OK;
}

static kd_status read_entry(kd_array *out, kd_arena *arena, kd_container *container, size_t index, kd_error *error) {
    const char *name = kd_ids_get(container->names, index);
    if (container->entries[index].kind == KD_UNREADABLE_ENTRY)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: variable \"%.200s\" " KD_UNSUPPORTED_VARIABLE, container->path,
                       name);
    [[gnu::cleanup(kd_hdf5_release)]] hid_t object = open_reference(container, container->entries[index].address);
    return read_object(out, arena, container, object, name, error);
}

/* Sets *out to the rows of a character matrix, of which there are *row_count. */
static kd_status read_rows(kd_string_view **out, size_t *row_count, kd_arena *arena, kd_container *container,
                           hid_t object, const char *name, kd_error *error) {
    kd_array characters = {.shape = {2, {1, 0}}};
    if (!is_empty(object))
        KD_CHECK(read_object(&characters, arena, container, object, name, error));
    if (characters.kind != KD_UNSIGNED || characters.shape.rank != 2 || characters.shape.dimensions[1] == 0)
        characters = (kd_array){.shape = {2, {1, 0}}};
    KD_CHECK(kd_container_charge(container, kd_shape_count_elements(characters.shape), error));
    *row_count = characters.shape.dimensions[0];
    return KD_ALLOCATED(*out = kd_matlab_decode_rows(arena, &characters), error);
}

static kd_status add_strings(kd_container *container, const char *name, const kd_string_view *strings,
                             size_t string_count, kd_error *error) {
    kd_entry entry = {};
    KD_CHECK(kd_container_pack_strings(&entry.array, container, strings, (kd_shape){1, {string_count}}, error));
    return kd_container_add(container, name, entry, error);
}

/* Adds a cell array as one text array, and sets *is_text, if each of its cells is one string. */
static kd_status add_text_cells(bool *is_text, kd_container *container, const kd_array *references, const char *name,
                                kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t cell_count = kd_shape_count_elements(references->shape);
    kd_string_view *strings = KD_NEW(&arena, kd_string_view, cell_count);
    KD_CHECK(KD_ALLOCATED(strings, error));
    for (size_t i = 0; i < cell_count; i++) {
        [[gnu::cleanup(kd_hdf5_release)]] hid_t cell =
            open_reference(container, ((const hobj_ref_t *)references->data)[i]);
        kd_string_view *rows;
        size_t row_count = 0;
        if (has_class(cell, "char"))
            KD_CHECK(read_rows(&rows, &row_count, &arena, container, cell, name, error));
        if (row_count != 1)
            return KD_OK;
        strings[i] = *rows;
    }
    *is_text = true;
    return add_strings(container, name, strings, cell_count, error);
}

// NOLINTBEGIN(misc-no-recursion): bounded by KD_MAX_NESTING_DEPTH
static kd_status add_object(kd_container *container, hid_t object, const char *name, int depth, kd_error *error);

static kd_status add_elements(kd_container *container, hid_t object, const char *name, int depth, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    kd_array references;
    KD_CHECK(read_object(&references, &arena, container, object, name, error));
    bool is_cell = has_class(object, "cell"), is_text = false;
    if (is_cell)
        KD_CHECK(add_text_cells(&is_text, container, &references, name, error));
    const char *field = !is_cell && strchr(name, '/') ? strrchr(name, '/') : name + strlen(name);
    const char *array_name = kd_arena_format(&arena, "%.*s", (int)(field - name), name);
    for (size_t i = 0; array_name && !is_text && i < kd_shape_count_elements(references.shape); i++) {
        const char *element_name = kd_matlab_name_element(&arena, array_name, references.shape, i);
        KD_CHECK(
            KD_ALLOCATED(element_name && (element_name = kd_arena_format(&arena, "%s%s", element_name, field)), error));
        [[gnu::cleanup(kd_hdf5_release)]] hid_t element =
            open_reference(container, ((const hobj_ref_t *)references.data)[i]);
        KD_CHECK(add_object(container, element, element_name, depth + 1, error));
    }
    return KD_ARENA_STATUS(&arena, error);
}

static kd_status add_members(kd_container *container, hid_t group, const char *name, int depth, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    [[gnu::cleanup(kd_ids_release)]] kd_ids *members = nullptr;
    KD_CHECK(kd_hdf5_list_members(&members, container->file, group, false, error));
    for (size_t i = 0; i < kd_ids_count(members); i++) {
        const char *member = kd_ids_get(members, i);
        if (*member == '#') /* the targets of references, and the data of objects */
            continue;
        const char *member_name = kd_arena_format(&arena, "%s%s%s", name, *name ? "/" : "", member);
        KD_CHECK(KD_ALLOCATED(member_name, error));
        [[gnu::cleanup(kd_hdf5_release)]] hid_t object = H5Oopen(group, member, H5P_DEFAULT);
        KD_CHECK(add_object(container, object, member_name, depth + 1, error));
    }
    return KD_OK;
}

static kd_status add_object(kd_container *container, hid_t object, const char *name, int depth, kd_error *error) {
    constexpr size_t OBJECT_COST = 1 << 16; /* an object takes over 100 bytes, so this stops only reference cycles */
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    KD_CHECK(kd_container_charge(container, OBJECT_COST, error));
    bool is_supported = depth <= KD_MAX_NESTING_DEPTH && !is_empty(object) && H5Aexists(object, "MATLAB_sparse") == 0 &&
                        H5Aexists(object, "MATLAB_object_decode") == 0;
    if (is_supported && H5Iget_type(object) == H5I_GROUP)
        return add_members(container, object, name, depth, error);
    if (is_supported && kd_hdf5_holds_references(object))
        return add_elements(container, object, name, depth, error);
    if (has_class(object, "char")) {
        kd_string_view *rows;
        size_t row_count;
        KD_CHECK(read_rows(&rows, &row_count, &arena, container, object, name, error));
        return add_strings(container, name, rows, row_count, error);
    }
    kd_entry entry = {};
    if (!is_supported || !kd_hdf5_describe_object(&entry.array, container->file, object) ||
        H5Rcreate(&entry.address, object, ".", H5R_OBJECT, -1) < 0)
        entry.kind = KD_UNREADABLE_ENTRY;
    reverse_axes(&entry.array);
    return kd_container_add(container, name, entry, error);
}
// NOLINTEND(misc-no-recursion)

static void close_file(void *file) {
    kd_hdf5_close(file);
}

kd_status kd_matlab_list_hdf5(kd_container *container, kd_error *error) {
    kd_hdf5 *file;
    KD_CHECK(kd_hdf5_open(&file, container->path, error));
    container->file = file;
    container->read = read_entry;
    container->close = close_file;
    return add_members(container, kd_hdf5_get_id(file), "", 0, error);
}
