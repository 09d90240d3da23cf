#include "formats/hdf5_file.h"

#include "formats/hdf5_chunks.h"
#include "formats/hdf5_objects.h"
#include "formats/zip.h"

struct kd_hdf5 {
    const char *path;
    hid_t id;
    H5E_auto2_t error_handler; /* HDF5's handler, which is disabled while the file is open */
    void *error_handler_data;
};

static void disable_error_printing(kd_hdf5 *file) {
    H5Eget_auto2(H5E_DEFAULT, &file->error_handler, &file->error_handler_data);
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

static void release_handle(hid_t id) {
    if (id > 0)
        H5Idec_ref(id);
}

void kd_hdf5_release(const hid_t *id) {
    release_handle(*id);
}

hid_t kd_hdf5_get_id(const kd_hdf5 *file) {
    return file->id;
}

/* A user block of 512 bytes, or of a larger power of two, may precede the signature. */
bool kd_is_hdf5(kd_string_view contents) {
    for (size_t offset = 0; offset < contents.length; offset = kd_max(2 * offset, 512))
        if (kd_starts_with((kd_string_view){contents.start + offset, contents.length - offset}, KD_HDF5_MAGIC))
            return true;
    return false;
}

static void close_file(const kd_hdf5 *file) {
    release_handle(file->id);
    H5Eset_auto2(H5E_DEFAULT, file->error_handler, file->error_handler_data);
}

kd_status kd_hdf5_open(kd_hdf5 **out, const char *path, kd_error *error) {
    kd_hdf5 *file = kd_alloc(1, sizeof *file);
    KD_CHECK(KD_ALLOCATED(file, error));
    disable_error_printing(file);
    file->path = path;
    file->id = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
    if (file->id < 0) {
        kd_hdf5_close(file);
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the HDF5 file is truncated, corrupt, or open for writing elsewhere",
                       path);
    }
    *out = file;
    return KD_OK;
}

void kd_hdf5_close(kd_hdf5 *file) {
    if (file)
        close_file(file);
    free(file);
}

static herr_t add_name(hid_t, const char *name, const H5L_info_t *info, void *names) {
    return info->type == H5L_TYPE_HARD && kd_ids_add(names, kd_view_string(name)) == KD_NONE;
}

kd_status kd_hdf5_list_members(kd_ids **out, kd_hdf5 *file, hid_t group, bool is_recursive, kd_error *error) {
    *out = kd_ids_new();
    KD_CHECK(KD_ALLOCATED(*out, error));
    herr_t result = is_recursive ? H5Lvisit(group, H5_INDEX_NAME, H5_ITER_INC, add_name, *out)
                                 : H5Literate(group, H5_INDEX_NAME, H5_ITER_INC, nullptr, add_name, *out);
    if (result > 0)
        return KD_NO_MEMORY(error);
    return result == 0 ? KD_OK : KD_FAIL(error, KD_ERROR_INPUT, "%s: the HDF5 file is corrupt", file->path);
}

kd_status kd_hdf5_list_datasets(kd_ids **out, kd_hdf5 *file, bool is_recursive, kd_error *error) {
    return kd_hdf5_list_members(out, file, file->id, is_recursive, error);
}

bool kd_hdf5_is_group(kd_hdf5 *file, const char *name) {
    [[gnu::cleanup(kd_hdf5_release)]] hid_t group = H5Gopen2(file->id, name, H5P_DEFAULT);
    return group >= 0;
}

kd_hdf5_attribute kd_hdf5_get_object_attribute(hid_t object, const char *attribute) {
    kd_hdf5_attribute value = {};
    [[gnu::cleanup(kd_hdf5_release)]] hid_t id = H5Aopen(object, attribute, H5P_DEFAULT);
    [[gnu::cleanup(kd_hdf5_release)]] hid_t type = H5Aget_type(id);
    [[gnu::cleanup(kd_hdf5_release)]] hid_t space = H5Aget_space(id);
    if (H5Tget_class(type) != H5T_STRING || H5Sget_simple_extent_npoints(space) != 1)
        return value;
    char *text = nullptr;
    if (H5Tis_variable_str(type) <= 0 && H5Tget_size(type) < sizeof value.text)
        H5Aread(id, type, value.text);
    else if (H5Tis_variable_str(type) > 0 && H5Aread(id, type, (void *)&text) >= 0 && text)
        snprintf(value.text, sizeof value.text, "%s", text);
    H5free_memory(text);
    return value;
}

kd_hdf5_attribute kd_hdf5_get_attribute(kd_hdf5 *file, const char *name, const char *attribute) {
    [[gnu::cleanup(kd_hdf5_release)]] hid_t object = H5Oopen(file->id, name, H5P_DEFAULT);
    return kd_hdf5_get_object_attribute(object, attribute);
}

size_t kd_hdf5_count_numbered_rows(kd_hdf5 *file) {
    H5G_info_t info;
    return H5Lexists(file->id, "0", H5P_DEFAULT) > 0 && H5Gget_info(file->id, &info) >= 0 ? (size_t)info.nlinks : 0;
}

typedef struct hdf5_dataset {
    hid_t id; /* borrowed */
    hid_t type, space;
    hid_t memory_type; /* borrowed; negative if the dataset's type or rank is not supported */
    kd_array array;
    bool is_oversized; /* whether it declares more values than the file could hold */
} hdf5_dataset;

static void close_dataset(const hdf5_dataset *dataset) {
    release_handle(dataset->space);
    release_handle(dataset->type);
}

/* Sets the kind and item size of `array`, and returns the type to read it as. */
static hid_t select_memory_type(kd_array *array, hid_t type) {
    size_t size = H5Tget_size(type);
    *array = (kd_array){.kind = KD_UNSIGNED, .item_size = sizeof(uint64_t)};
    switch (H5Tget_class(type)) {
    case H5T_STRING:
        *array = (kd_array){.kind = KD_CHARACTERS, .item_size = size};
        return type;
    case H5T_FLOAT:
        *array = (kd_array){.kind = KD_FLOAT, .item_size = size <= 4 ? 4 : 8};
        return size <= 4 ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE;
    case H5T_INTEGER:
        array->kind = H5Tget_sign(type) == H5T_SGN_NONE ? KD_UNSIGNED : KD_SIGNED;
        return array->kind == KD_UNSIGNED ? H5T_NATIVE_UINT64 : H5T_NATIVE_INT64;
    case H5T_ENUM:     /* h5py's booleans */
    case H5T_BITFIELD: /* those of PyTables */
        array->item_size = 1;
        return size == 1 ? type : H5I_INVALID_HID;
    case H5T_REFERENCE:
        return H5Tequal(type, H5T_STD_REF_OBJ) > 0 ? type : H5I_INVALID_HID;
    default:
        return H5I_INVALID_HID;
    }
}

static hdf5_dataset open_dataset(const kd_hdf5 *file, hid_t id) {
    hdf5_dataset dataset = {id, H5Dget_type(id), H5Dget_space(id), .memory_type = H5I_INVALID_HID};
    hsize_t dimensions[H5S_MAX_RANK], file_size = 0;
    int rank = H5Sget_simple_extent_dims(dataset.space, dimensions, nullptr);
    if (rank < 0 || rank > KD_MAX_RANK || H5Sget_simple_extent_type(dataset.space) == H5S_NULL)
        return dataset;
    dataset.memory_type = select_memory_type(&dataset.array, dataset.type);
    dataset.array.shape.rank = (size_t)rank;
    for (int axis = 0; axis < rank; axis++)
        dataset.array.shape.dimensions[axis] = (size_t)dimensions[axis];
    H5Fget_filesize(file->id, &file_size);
    size_t element_count = kd_max(kd_shape_count_elements(dataset.array.shape), 1);
    dataset.is_oversized =
        kd_multiply_saturating(element_count, H5Tget_size(dataset.type)) / KD_MAX_COMPRESSION_RATIO > file_size;
    return dataset;
}

bool kd_hdf5_holds_references(hid_t object) {
    [[gnu::cleanup(kd_hdf5_release)]] hid_t type = H5Dget_type(object);
    return H5Tget_class(type) == H5T_REFERENCE;
}

bool kd_hdf5_describe_object(kd_array *out, kd_hdf5 *file, hid_t object) {
    [[gnu::cleanup(close_dataset)]] hdf5_dataset dataset = open_dataset(file, object);
    *out = dataset.array;
    return dataset.memory_type >= 0 && !dataset.is_oversized && H5Tget_class(dataset.type) != H5T_REFERENCE;
}

bool kd_hdf5_describe(kd_array *out, kd_hdf5 *file, const char *name) {
    [[gnu::cleanup(kd_hdf5_release)]] hid_t object = H5Dopen2(file->id, name, H5P_DEFAULT);
    return kd_hdf5_describe_object(out, file, object);
}

static kd_status check_readable(const hdf5_dataset *dataset, const kd_hdf5 *file, const char *name, kd_error *error) {
    if (dataset->id < 0 && H5Lexists(file->id, name, H5P_DEFAULT) <= 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: dataset \"%.200s\" is missing", file->path, name);
    if (dataset->id < 0)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: HDF5 %d.%d cannot open dataset \"%.200s\". If a newer version wrote it with "
                       "libver=\"latest\", save it without that setting.",
                       file->path, H5_VERS_MAJOR, H5_VERS_MINOR, name);
    if (dataset->is_oversized)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: dataset \"%.200s\" declares more values than the file could hold",
                       file->path, name);
    if (dataset->memory_type < 0)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: dataset \"%.200s\" is not an array of numbers or text with up to %d dimensions", file->path,
                       name, KD_MAX_RANK);
    return KD_OK;
}

static kd_status report_failed_read(const hdf5_dataset *dataset, const kd_hdf5 *file, const char *name,
                                    kd_error *error) {
    [[gnu::cleanup(kd_hdf5_release)]] hid_t properties = H5Dget_create_plist(dataset->id);
    for (int i = 0; i < H5Pget_nfilters(properties); i++) {
        char filter_name[32] = "";
        H5Z_filter_t filter = H5Pget_filter2(properties, (unsigned)i, nullptr, nullptr, nullptr, sizeof filter_name,
                                             filter_name, nullptr);
        if (H5Zfilter_avail(filter) <= 0)
            return KD_FAIL(error, KD_ERROR_INPUT,
                           "%s: dataset \"%.200s\" needs the HDF5 filter %d (%s), which is not installed; save it "
                           "with gzip compression or none",
                           file->path, name, filter, filter_name);
    }
    return KD_FAIL(error, KD_ERROR_INPUT, "%s: dataset \"%.200s\" has a short or corrupt chunk of data", file->path,
                   name);
}

/* Variable-length elements point into their own file, so their guarded copy only serves to check the chunks. */
static bool read_variable_length(void *out, const hdf5_dataset *dataset, hid_t memory_type) {
    constexpr size_t STORED_SIZE = 16; /* a length, and the address and index of a heap object */
    [[gnu::cleanup(kd_hdf5_release)]] hid_t stored_type = H5Tcreate(H5T_OPAQUE, STORED_SIZE);
    [[gnu::cleanup(kd_hdf5_release)]] hid_t guarded = kd_hdf5_guard_chunks(dataset->id, stored_type);
    bool is_valid = guarded >= 0;
    if (is_valid && guarded != dataset->id)
        is_valid = H5Dread(guarded, stored_type, H5S_ALL, H5S_ALL, H5P_DEFAULT, out) >= 0;
    return is_valid && H5Dread(dataset->id, memory_type, H5S_ALL, H5S_ALL, H5P_DEFAULT, out) >= 0;
}

/* Reads variable-length strings, and pads them to the maximum length. */
static bool read_strings(hdf5_dataset *dataset, kd_arena *arena, size_t string_count) {
    char **strings = (char **)KD_NEW(arena, hvl_t, string_count);
    if (!strings || !read_variable_length((void *)strings, dataset, dataset->type))
        return false;
    dataset->array.item_size = 1;
    for (size_t i = 0; i < string_count; i++)
        dataset->array.item_size = kd_max(dataset->array.item_size, strings[i] ? strlen(strings[i]) : 0);
    char *data = kd_arena_alloc(arena, string_count, dataset->array.item_size);
    for (size_t i = 0; i < string_count; i++) {
        if (data && strings[i])
            memcpy(data + i * dataset->array.item_size, strings[i], strlen(strings[i]));
        H5free_memory(strings[i]);
    }
    dataset->array.data = data;
    return data != nullptr;
}

kd_status kd_hdf5_read_object(kd_array *out, kd_arena *arena, kd_hdf5 *file, hid_t object, const char *name,
                              kd_error *error) {
    [[gnu::cleanup(close_dataset)]] hdf5_dataset dataset = open_dataset(file, object);
    KD_CHECK(check_readable(&dataset, file, name, error));
    size_t element_count = kd_shape_count_elements(dataset.array.shape);
    bool is_valid;
    if (H5Tis_variable_str(dataset.type) > 0) {
        is_valid = read_strings(&dataset, arena, element_count);
    } else {
        [[gnu::cleanup(kd_hdf5_release)]] hid_t guarded = kd_hdf5_guard_chunks(object, dataset.type);
        void *data = kd_arena_alloc(arena, element_count, dataset.array.item_size);
        is_valid = data && H5Dread(guarded, dataset.memory_type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data) >= 0;
        dataset.array.data = data;
    }
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    *out = dataset.array;
    return is_valid ? KD_OK : report_failed_read(&dataset, file, name, error);
}

kd_status kd_hdf5_read(kd_array *out, kd_arena *arena, kd_hdf5 *file, const char *name, kd_error *error) {
    [[gnu::cleanup(kd_hdf5_release)]] hid_t object = H5Dopen2(file->id, name, H5P_DEFAULT);
    if (kd_hdf5_holds_references(object))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: dataset \"%.200s\" holds references, not data", file->path, name);
    return kd_hdf5_read_object(out, arena, file, object, name, error);
}

kd_status kd_hdf5_read_bytes(kd_string_view *out, kd_arena *arena, kd_hdf5 *file, const char *name, kd_error *error) {
    [[gnu::cleanup(kd_hdf5_release)]] hid_t object = H5Dopen2(file->id, name, H5P_DEFAULT);
    [[gnu::cleanup(kd_hdf5_release)]] hid_t memory_type = H5Tvlen_create(H5T_NATIVE_UINT8);
    [[gnu::cleanup(close_dataset)]] hdf5_dataset dataset = open_dataset(file, object);
    hvl_t sequence = {};
    if (H5Tget_class(dataset.type) != H5T_VLEN || H5Sget_simple_extent_npoints(dataset.space) != 1 ||
        !read_variable_length(&sequence, &dataset, memory_type) || !sequence.p)
        return report_failed_read(&dataset, file, name, error);
    *out = (kd_string_view){kd_arena_adopt(arena, sequence.p), sequence.len};
    return KD_ARENA_STATUS(arena, error);
}

/* Reads `row_count` consecutive rows of `source`, which is the guarded `dataset`, starting at `first_row`. */
static bool read_rows(void *out, hid_t source, const hdf5_dataset *dataset, size_t first_row, size_t row_count) {
    hsize_t start[] = {first_row, 0}, dimensions[] = {row_count, dataset->array.shape.dimensions[1]};
    [[gnu::cleanup(kd_hdf5_release)]] hid_t memory_space = H5Screate_simple(2, dimensions, nullptr);
    return H5Sselect_hyperslab(dataset->space, H5S_SELECT_SET, start, nullptr, dimensions, nullptr) >= 0 &&
           H5Dread(source, dataset->memory_type, memory_space, dataset->space, H5P_DEFAULT, out) >= 0;
}

kd_status kd_hdf5_gather(float *out, kd_hdf5 *file, const char *name, const kd_selection *selection, kd_error *error) {
    constexpr size_t BUFFER_SIZE = 1 << 22;
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    [[gnu::cleanup(kd_hdf5_release)]] hid_t object = H5Dopen2(file->id, name, H5P_DEFAULT);
    [[gnu::cleanup(close_dataset)]] hdf5_dataset dataset = open_dataset(file, object);
    KD_CHECK(check_readable(&dataset, file, name, error));
    if (dataset.array.shape.rank != 2 || kd_array_is_text(&dataset.array))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: dataset \"%.200s\" is not a numeric matrix", file->path, name);
    [[gnu::cleanup(kd_hdf5_release)]] hid_t guarded = kd_hdf5_guard_chunks(object, dataset.type);
    kd_array run = dataset.array;
    size_t row_size = kd_max(kd_multiply_saturating(run.shape.dimensions[1], run.item_size), 1);
    size_t max_run_length = kd_max(kd_min(BUFFER_SIZE / row_size, selection->row_count), 1);
    void *buffer = kd_arena_alloc(&arena, max_run_length, row_size);
    KD_CHECK(KD_ALLOCATED(run.data = buffer, error));
    const uint32_t *rows = selection->rows;
    for (size_t i = 0, length; i < selection->row_count; i += length) {
        size_t limit = kd_min(max_run_length, selection->row_count - i);
        for (length = 1; length < limit && (!rows || rows[i + length] == rows[i] + length);)
            length++;
        if (!read_rows(buffer, guarded, &dataset, rows ? rows[i] : i, length))
            return report_failed_read(&dataset, file, name, error);
        kd_array_gather(out + i * selection->width, &run,
                        &(kd_selection){nullptr, selection->columns, length, selection->width});
    }
    return KD_OK;
}

kd_status kd_hdf5_read_slices(float *out, kd_hdf5 *file, const char *name, int axis, const uint32_t *indices,
                              size_t index_count, kd_error *error) {
    kd_array array;
    kd_hdf5_describe(&array, file, name);
    kd_selection selection = kd_select_slices(array.shape, axis, indices, index_count);
    return kd_hdf5_gather(out, file, name, &selection, error);
}

static bool write_dataset(hid_t file, const char *name, hid_t type, int rank, const hsize_t *dimensions,
                          const void *data) {
    hid_t space = H5Screate_simple(rank, dimensions, nullptr);
    hid_t properties = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_obj_track_times(properties, false); /* makes the output reproducible */
    hid_t id = H5Dcreate2(file, name, type, space, H5P_DEFAULT, properties, H5P_DEFAULT);
    bool is_valid = H5Dwrite(id, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data) >= 0;
    release_handle(id);
    release_handle(properties);
    release_handle(space);
    return is_valid;
}

/* The file is built in memory, because HDF5 cannot close a file on a full disk. */
kd_status kd_hdf5_write(kd_output *output, const float *values, size_t row_count, size_t width, const kd_ids *ids,
                        kd_error *error) {
    kd_arena arena = {};
    kd_hdf5 file;
    disable_error_printing(&file);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    hid_t string_type = H5Tcopy(H5T_C_S1);
    H5Pset_fapl_core(access, 1 << 20, false);
    H5Tset_size(string_type, H5T_VARIABLE);
    H5Tset_cset(string_type, H5T_CSET_UTF8);
    file.id = H5Fcreate(output->temporary, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    const char **names = KD_NEW(&arena, const char *, row_count);
    for (size_t i = 0; names && ids && i < row_count; i++)
        names[i] = kd_ids_get(ids, i);
    const hsize_t dimensions[] = {row_count, width};
    bool is_valid = names && write_dataset(file.id, "features", H5T_NATIVE_FLOAT, 2, dimensions, values) &&
                    (!ids || write_dataset(file.id, "ids", string_type, 1, dimensions, names)) &&
                    H5Fflush(file.id, H5F_SCOPE_LOCAL) >= 0;
    ssize_t size = is_valid ? H5Fget_file_image(file.id, nullptr, 0) : -1;
    char *image = size > 0 ? KD_NEW(&arena, char, (size_t)size) : nullptr;
    is_valid = image && H5Fget_file_image(file.id, image, (size_t)size) == size;
    if (is_valid)
        kd_output_write(output, image, (size_t)size);
    release_handle(string_type);
    release_handle(access);
    close_file(&file);
    kd_arena_free(&arena);
    return KD_ALLOCATED(is_valid, error);
}
