#include "formats/container.h"

#include "formats/frame.h"
#include "formats/matlab.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/pickle_arrays.h"
#include "formats/torch.h"

kd_status kd_container_charge(kd_container *container, size_t size, kd_error *error) {
    if (size > container->budget)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the arrays declare more values than the file could hold",
                       container->path);
    container->budget -= size;
    return KD_OK;
}

kd_status kd_container_allocate(char **data, kd_array *array, kd_container *container, kd_error *error) {
    size_t size = kd_multiply_saturating(kd_shape_count_elements(array->shape), array->item_size);
    KD_CHECK(kd_container_charge(container, size, error));
    array->data = *data = KD_NEW(&container->arena, char, size);
    return KD_ALLOCATED(*data, error);
}

kd_status kd_container_pack_strings(kd_array *out, kd_container *container, const kd_string_view *strings,
                                    kd_shape shape, kd_error *error) {
    size_t string_count = kd_shape_count_elements(shape);
    *out = (kd_array){.kind = KD_CHARACTERS, .item_size = 1, .shape = shape};
    for (size_t i = 0; i < string_count; i++)
        out->item_size = kd_max(out->item_size, strings[i].length);
    char *data;
    KD_CHECK(kd_container_allocate(&data, out, container, error));
    for (size_t i = 0; i < string_count; i++)
        if (strings[i].length > 0)
            memcpy(data + i * out->item_size, strings[i].start, strings[i].length);
    return KD_OK;
}

kd_status kd_container_add(kd_container *container, const char *name, kd_entry entry, kd_error *error) {
    bool has_capacity =
        kd_reserve(&container->entries, &container->entry_capacity, kd_ids_count(container->names) + 1, sizeof entry);
    uint32_t index = has_capacity ? kd_ids_add(container->names, kd_view_string(name)) : KD_NONE;
    KD_CHECK(KD_ALLOCATED(index != KD_NONE, error));
    container->entries[index] = entry;
    return KD_OK;
}

uint32_t kd_container_find(const kd_container *container, const char *format, ...) {
    char name[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    return kd_ids_find(container->names, kd_view_string(name));
}

kd_status kd_container_read(kd_array *out, kd_arena *arena, kd_container *container, size_t index, kd_error *error) {
    *out = container->entries[index].array;
    if (out->data)
        return KD_OK;
    if (container->read)
        return container->read(out, arena, container, index, error);
    return KD_FAIL(error, KD_ERROR_INPUT, "%s: \"%.200s\" is not an array of numbers or text with up to %d dimensions",
                   container->path, kd_ids_get(container->names, index), KD_MAX_RANK);
}

static kd_status read_npz_entry(kd_array *out, kd_arena *, kd_container *container, size_t index, kd_error *error) {
    return kd_npz_read(out, &container->arena, container->file, kd_ids_get(container->names, index), error);
}

static void close_npz(void *file) {
    kd_npz_close(file);
}

static kd_status list_npz_member(kd_container *container, const char *key, kd_error *error) {
    kd_entry entry = {};
    kd_status status = kd_npz_describe(&entry.array, container->file, key, error);
    if (status != KD_ERROR_INPUT)
        return status ? status : kd_container_add(container, key, entry, error);
    kd_string_view pickle;
    KD_CHECK(kd_npz_read_pickle(&pickle, &container->arena, container->file, key, error));
    return pickle.start ? kd_pickle_list_arrays(container, pickle, key, error)
                        : kd_container_add(container, key, (kd_entry){.kind = KD_UNREADABLE_ENTRY}, error);
}

static kd_status list_npz(kd_container *container, kd_error *error) {
    kd_npz *npz;
    KD_CHECK(kd_npz_open(&npz, container->path, error));
    container->file = npz;
    container->read = read_npz_entry;
    container->close = close_npz;
    if (kd_npz_is_sparse(npz))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: this is a sparse matrix, as tasks are, and a dense one is needed",
                       container->path);
    for (size_t i = 0; i < kd_ids_count(kd_npz_get_keys(npz)); i++)
        KD_CHECK(list_npz_member(container, kd_ids_get(kd_npz_get_keys(npz), i), error));
    return KD_OK;
}

static void close_tensors(void *file) {
    kd_tensors_free(file);
}

static kd_status list_safetensors(kd_container *container, kd_string_view contents, kd_error *error) {
    kd_tensors *tensors;
    KD_CHECK(kd_tensors_view(&tensors, contents, container->path, nullptr, error));
    container->file = tensors;
    container->close = close_tensors;
    container->kindred_kind = kd_tensors_get_kind(tensors);
    const kd_ids *names = kd_tensors_get_names(tensors), *unsupported = kd_tensors_get_unsupported_names(tensors);
    for (size_t i = 0; i < kd_ids_count(names); i++) {
        const char *name = kd_ids_get(names, i);
        KD_CHECK(kd_container_add(container, name, (kd_entry){.array = *kd_tensors_find(tensors, name)}, error));
    }
    for (size_t i = 0; unsupported && i < kd_ids_count(unsupported); i++)
        KD_CHECK(
            kd_container_add(container, kd_ids_get(unsupported, i), (kd_entry){.kind = KD_UNREADABLE_ENTRY}, error));
    return KD_OK;
}

static kd_status read_hdf5_entry(kd_array *out, kd_arena *arena, kd_container *container, size_t index,
                                 kd_error *error) {
    return kd_hdf5_read(out, arena, container->hdf5, kd_ids_get(container->names, index), error);
}

/* Lists a file whose datasets are the vectors "0", "1" and so on, without opening each. Does nothing for other files.
 */
static kd_status list_numbered_rows(kd_container *container, kd_error *error) {
    size_t row_count = kd_hdf5_count_numbered_rows(container->hdf5);
    kd_entry entry = {};
    char name[24];
    snprintf(name, sizeof name, "%zu", row_count - 1);
    if (row_count == 0 || !kd_hdf5_describe(&entry.array, container->hdf5, name) ||
        kd_shape_count_long_axes(entry.array.shape) > 1)
        return KD_OK;
    for (size_t row = 0; row < row_count; row++) {
        snprintf(name, sizeof name, "%zu", row);
        KD_CHECK(kd_container_charge(container, sizeof entry, error));
        KD_CHECK(kd_container_add(container, name, entry, error));
    }
    return KD_OK;
}

static kd_status list_hdf5(kd_container *container, kd_error *error) {
    [[gnu::cleanup(kd_ids_release)]] kd_ids *names = nullptr;
    KD_CHECK(kd_hdf5_open(&container->hdf5, container->path, error));
    container->read = read_hdf5_entry;
    KD_CHECK(list_numbered_rows(container, error));
    if (kd_ids_count(container->names) > 0)
        return KD_OK;
    KD_CHECK(kd_hdf5_list_datasets(&names, container->hdf5, true, error));
    for (size_t i = 0; i < kd_ids_count(names); i++) {
        const char *name = kd_ids_get(names, i);
        kd_entry entry = {};
        if (!kd_hdf5_describe(&entry.array, container->hdf5, name))
            entry = (kd_entry){.kind = KD_UNREADABLE_ENTRY};
        if (entry.kind == KD_ARRAY_ENTRY || !kd_hdf5_is_group(container->hdf5, name))
            KD_CHECK(kd_container_add(container, name, entry, error));
    }
    return KD_OK;
}

static bool is_pickle(kd_string_view contents) {
    return contents.length > 2 && contents.start[0] == '\x80' && contents.start[1] >= 2 && contents.start[1] <= 5;
}

bool kd_is_container(kd_string_view contents) {
    if (kd_starts_with(contents, KD_NPY_MAGIC))
        return kd_npy_get_pickle(contents).start != nullptr;
    return kd_is_safetensors(contents) || is_pickle(contents) || kd_starts_with(contents, KD_ZIP_MAGIC) ||
           kd_is_matlab(contents) || kd_is_hdf5(contents);
}

static kd_status list_by_format(kd_container *container, kd_string_view contents, kd_error *error) {
    if (kd_is_torch(contents))
        return kd_torch_list_arrays(container, contents, error);
    if (kd_is_safetensors(contents))
        return list_safetensors(container, contents, error);
    if (kd_starts_with(contents, KD_ZIP_MAGIC))
        return list_npz(container, error);
    if (kd_starts_with(contents, KD_NPY_MAGIC))
        return kd_pickle_list_arrays(container, kd_npy_get_pickle(contents), "", error);
    if (is_pickle(contents))
        return kd_pickle_list_arrays(container, contents, "", error);
    if (!kd_is_matlab(contents))
        return list_hdf5(container, error);
    return kd_is_hdf5(contents) ? kd_matlab_list_hdf5(container, error) : kd_matlab_list(container, contents, error);
}

kd_status kd_container_open(kd_container *container, kd_string_view contents, const char *path, kd_error *error) {
    *container = (kd_container){.path = path,
                                .names = kd_ids_new(),
                                .budget = kd_multiply_saturating(contents.length, KD_MAX_COMPRESSION_RATIO)};
    KD_CHECK(KD_ALLOCATED(container->names, error));
    KD_CHECK(list_by_format(container, contents, error));
    return kd_list_frames(container, error);
}

void kd_container_close(kd_container *container) {
    if (container->close)
        container->close(container->file);
    kd_hdf5_close(container->hdf5);
    kd_ids_free(container->names);
    free(container->entries);
    kd_arena_free(&container->arena);
    *container = (kd_container){};
}
