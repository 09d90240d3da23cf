#include "formats/torch.h"

#include "formats/pickle_arrays.h"
#include "formats/zip.h"

#include <math.h>
#include <unistr.h>

/* A pickle of the number that marks the format of torch before 1.6. */
#define LEGACY_MAGIC "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20"

typedef struct torch_storage {
    kd_string_view bytes; /* `start` is NULL until the storage is read */
    size_t item_size;
} torch_storage;

typedef struct torch_reader {
    kd_arena *arena, scratch;
    const char *path;
    kd_zip *zip;
    const char *directory;   /* the common prefix of the archive's members */
    kd_ids *keys;            /* the keys of the storages found so far */
    torch_storage *storages; /* in the order of `keys` */
    size_t storage_capacity, copy_budget;
    const kd_py *root, *entries; /* the whole pickle, and the part of it that has the tensors */
} torch_reader;

bool kd_is_torch(kd_string_view contents) {
    enum { SEARCH_LENGTH = 1024 };
    return kd_starts_with(contents, LEGACY_MAGIC) ||
           (kd_starts_with(contents, KD_ZIP_MAGIC) &&
            memmem(contents.start, kd_min(contents.length, SEARCH_LENGTH), "/data.pkl", 9));
}

static kd_status report_unreadable(const torch_reader *reader, const char *reason, kd_error *error) {
    return KD_FAIL(error, KD_ERROR_INPUT, "%s: the torch file cannot be read: %s", reader->path, reason);
}

/* Returns a tensor's constructor arguments (storage, offset, dimensions, strides), or NULL if `value` is not a tensor.
 */
static const kd_py *get_tensor_arguments(const kd_py *value) {
    if (kd_py_matches(value, KD_PY_CALL, "_rebuild_parameter") ||
        kd_py_matches(value, KD_PY_CALL, "_rebuild_parameter_with_state"))
        value = kd_py_get_item(value->arguments, 0);
    if (kd_py_matches(value, KD_PY_CALL, "_rebuild_from_type_v2") && /* (function, type, arguments, attributes) */
        kd_py_matches(kd_py_get_item(value->arguments, 0), KD_PY_GLOBAL, "_rebuild_tensor_v2"))
        return kd_py_get_item(value->arguments, 2);
    return kd_py_matches(value, KD_PY_CALL, "_rebuild_tensor_v2") ? value->arguments : nullptr;
}

/* A storage is a reference to ("storage", its class, its key, ...). */
static kd_status identify_storage(uint32_t *index, kd_array *array, torch_reader *reader, const kd_py *arguments,
                                  kd_error *error) {
    static const struct {
        const char *name;
        kd_kind kind;
        size_t size;
    } types[] = {{"FloatStorage", KD_FLOAT, 4},  {"DoubleStorage", KD_FLOAT, 8},    {"HalfStorage", KD_FLOAT, 2},
                 {"LongStorage", KD_SIGNED, 8},  {"BFloat16Storage", KD_BFLOAT, 2}, {"IntStorage", KD_SIGNED, 4},
                 {"ShortStorage", KD_SIGNED, 2}, {"CharStorage", KD_SIGNED, 1},     {"ByteStorage", KD_UNSIGNED, 1},
                 {"BoolStorage", KD_UNSIGNED, 1}};
    const kd_py *storage = kd_py_get_item(arguments, 0);
    const kd_py *descriptor = kd_py_matches(storage, KD_PY_PERSISTENT, nullptr) ? storage->arguments : nullptr;
    *array = (kd_array){};
    for (size_t i = 0; i < KD_LENGTH(types); i++)
        if (kd_py_matches(kd_py_get_item(descriptor, 1), KD_PY_GLOBAL, types[i].name))
            *array = (kd_array){.kind = types[i].kind, .item_size = types[i].size};
    if (!array->item_size || !kd_py_matches(kd_py_get_item(descriptor, 2), KD_PY_TEXT, nullptr))
        return report_unreadable(reader, "a tensor is of an unknown type", error);
    size_t key_count = kd_ids_count(reader->keys);
    if (!kd_reserve(&reader->storages, &reader->storage_capacity, key_count + 1, sizeof *reader->storages))
        return KD_NO_MEMORY(error);
    reader->storages[key_count] = (torch_storage){};
    *index = kd_ids_add(reader->keys, kd_py_get_item(descriptor, 2)->text);
    KD_CHECK(KD_ALLOCATED(*index != KD_NONE, error));
    reader->storages[*index].item_size = array->item_size;
    return KD_OK;
}

static kd_status make_contiguous(kd_array *array, const size_t *strides, torch_reader *reader, kd_error *error) {
    size_t element_count = kd_shape_count_elements(array->shape);
    size_t size = array->item_size;
    if (element_count * size > reader->copy_budget)
        return report_unreadable(reader, "its tensors declare far more values than it contains", error);
    reader->copy_budget -= element_count * size;
    char *copy = kd_arena_alloc(reader->arena, element_count, size);
    KD_CHECK(KD_ALLOCATED(copy, error));
    for (size_t i = 0; i < element_count; i++) {
        size_t source_index = 0;
        for (size_t axis = array->shape.rank, quotient = i; axis-- > 0; quotient /= array->shape.dimensions[axis])
            source_index += quotient % array->shape.dimensions[axis] * strides[axis];
        memcpy(copy + i * size, array->data + source_index * size, size);
    }
    array->data = copy;
    return KD_OK;
}

/* Leaves `out` unchanged if the tensor has no elements. */
static kd_status read_tensor(kd_array *out, torch_reader *reader, const kd_py *arguments, kd_error *error) {
    kd_array array;
    uint32_t index;
    KD_CHECK(identify_storage(&index, &array, reader, arguments, error));
    kd_string_view *storage = &reader->storages[index].bytes;
    if (!storage->start && reader->zip) {
        const char *member =
            kd_arena_format(&reader->scratch, "%sdata/%s", reader->directory, kd_ids_get(reader->keys, index));
        KD_CHECK(KD_ALLOCATED(member, error));
        KD_CHECK(kd_zip_read(storage, reader->arena, reader->zip, member, SIZE_MAX, error));
    }
    const kd_py *dimension_list = kd_py_get_item(arguments, 2);
    size_t offset, strides[KD_MAX_RANK], element_count = 1;
    bool is_valid = kd_py_parse_count(&offset, kd_py_get_item(arguments, 1)) && dimension_list &&
                    dimension_list->item_count <= KD_MAX_RANK;
    bool is_contiguous = true;
    double last_index = (double)offset;
    array.shape.rank = is_valid ? dimension_list->item_count : 0;
    for (size_t axis = array.shape.rank; is_valid && axis-- > 0;
         element_count = kd_multiply_saturating(element_count, array.shape.dimensions[axis])) {
        is_valid = kd_py_parse_count(&array.shape.dimensions[axis], kd_py_get_item(dimension_list, axis)) &&
                   kd_py_parse_count(&strides[axis], kd_py_get_item(kd_py_get_item(arguments, 3), axis));
        last_index += is_valid ? ((double)array.shape.dimensions[axis] - 1) * (double)strides[axis] : 0;
        is_contiguous &= is_valid && (strides[axis] == element_count || array.shape.dimensions[axis] == 1);
    }
    if (is_valid && element_count == 0)
        return KD_OK;
    if (!is_valid || !storage->start || (last_index + 1) * (double)array.item_size > (double)storage->length ||
        element_count >> 50 != 0)
        return report_unreadable(reader, "a tensor lies outside its storage, or has more than four dimensions", error);
    array.data = storage->start + offset * array.item_size;
    if (!is_contiguous)
        KD_CHECK(make_contiguous(&array, strides, reader, error));
    *out = array;
    return KD_OK;
}

/* In the old format a list of keys follows the pickle, and then each storage: a count of items, and the items. */
static kd_status locate_storages(torch_reader *reader, kd_string_view remaining, kd_error *error) {
    const kd_py *keys, *entries = reader->entries;
    for (size_t i = 0; i <= entries->item_count; i++) {
        const kd_py *arguments = get_tensor_arguments(i < entries->item_count ? entries->items[i] : entries);
        kd_array array;
        uint32_t index;
        if (arguments)
            KD_CHECK(identify_storage(&index, &array, reader, arguments, error));
    }
    KD_CHECK(kd_pickle_parse(&keys, &reader->scratch, &remaining, reader->path, error));
    for (size_t i = 0; i < keys->item_count; i++) {
        uint32_t index = kd_py_matches(keys->items[i], KD_PY_TEXT, nullptr)
                             ? kd_ids_find(reader->keys, keys->items[i]->text)
                             : KD_NONE;
        if (index == KD_NONE)
            return report_unreadable(
                reader, "it is in the format before torch 1.6 and holds more than weights; save it again", error);
        uint64_t item_count = UINT64_MAX;
        if (remaining.length >= sizeof item_count)
            memcpy(&item_count, remaining.start, sizeof item_count);
        size_t size = kd_multiply_saturating(item_count, reader->storages[index].item_size);
        if (size == SIZE_MAX || size > remaining.length - sizeof item_count)
            return report_unreadable(reader, "it is truncated", error);
        reader->storages[index].bytes = (kd_string_view){remaining.start + sizeof item_count, size};
        remaining =
            (kd_string_view){remaining.start + sizeof item_count + size, remaining.length - sizeof item_count - size};
    }
    return KD_OK;
}

static bool is_text(const kd_py *value) {
    return value->kind == KD_PY_TEXT && value->text.length <= 512 &&
           !memchr(value->text.start, 0, value->text.length) &&
           !u8_check((const uint8_t *)value->text.start, value->text.length);
}

/* Converts the short strings and the numbers in a dict or an object to JSON. With `includes_nested`, it also converts
 * one level of nested dicts. Returns NULL when out of memory. */
static json_t *convert_settings(const kd_py *container, bool includes_nested) { // NOLINT(misc-no-recursion): one level
    enum { MAX_SETTING_COUNT = 512 };
    json_t *settings = json_object();
    container = container->item_count == 0 && container->state ? container->state : container;
    for (size_t i = 0; settings && i + 1 < container->item_count && i / 2 < MAX_SETTING_COUNT; i += 2) {
        const kd_py *key = container->items[i];
        const kd_py *value = container->items[i + 1];
        bool is_dict = includes_nested && value->kind == KD_PY_DICT;
        if (!is_text(key) || !(is_dict || is_text(value) || value->kind == KD_PY_NUMBER || value->kind == KD_PY_NONE))
            continue;
        json_t *setting = json_null();
        if (is_dict)
            setting = convert_settings(value, false);
        else if (is_text(value))
            setting = json_stringn(value->text.start, value->text.length);
        else if (value->kind == KD_PY_NUMBER)
            setting = kd_json_from_number(value->number);
        if (json_object_update_new(settings, json_pack("{s%:o}", key->text.start, key->text.length, setting)) != 0) {
            json_decref(settings);
            return nullptr;
        }
    }
    return settings;
}

static kd_status add_entries(kd_tensors *tensors, torch_reader *reader, kd_error *error) {
    kd_py single_name = {.kind = KD_PY_TEXT, .text = kd_view_string("tensor")};
    kd_py single_entry = {.items = (kd_py *[]){&single_name, (kd_py *)reader->root}, .item_count = 2};
    const kd_py *entries = get_tensor_arguments(reader->root) ? &single_entry : reader->entries;
    const kd_py *config = kd_py_get_entry(reader->root, "cfg");
    for (size_t i = 0; i + 1 < entries->item_count; i += 2) {
        const kd_py *key = entries->items[i];
        const kd_py *arguments = get_tensor_arguments(entries->items[i + 1]);
        if (!arguments || key->kind != KD_PY_TEXT)
            continue;
        if (!is_text(key))
            return report_unreadable(reader, "a tensor's name is not short UTF-8 text", error);
        const char *name = kd_arena_format(&reader->scratch, "%.*s", (int)key->text.length, key->text.start);
        KD_CHECK(KD_ALLOCATED(name, error));
        /* Strip the prefixes that DistributedDataParallel and torch.compile add. */
        while (kd_starts_with(kd_view_string(name), "module.") || kd_starts_with(kd_view_string(name), "_orig_mod."))
            name = strchr(name, '.') + 1;
        kd_array array = {};
        KD_CHECK(read_tensor(&array, reader, arguments, error));
        if (array.data)
            KD_CHECK(kd_tensors_put(tensors, name, array, error));
    }
    if (kd_ids_count(kd_tensors_get_names(tensors)) == 0)
        return report_unreadable(
            reader, "it holds neither a tensor nor a state dict; of a whole model, save its state_dict()", error);
    config = config ? config : kd_py_get_entry(reader->root, "config");
    return config ? kd_tensors_annotate(tensors, json_pack("{s:o}", "config", convert_settings(config, true)), error)
                  : KD_OK;
}

static kd_status open_archive(kd_string_view *pickle, torch_reader *reader, kd_string_view contents, kd_error *error) {
    KD_CHECK(kd_zip_open(&reader->zip, contents, reader->path, error));
    const char *first = kd_zip_get_member_name(reader->zip, 0) ? kd_zip_get_member_name(reader->zip, 0) : "";
    reader->directory = kd_arena_format(&reader->scratch, "%.*s/", (int)strcspn(first, "/"), first);
    const char *member =
        reader->directory ? kd_arena_format(&reader->scratch, "%sdata.pkl", reader->directory) : nullptr;
    KD_CHECK(KD_ALLOCATED(member, error));
    return kd_zip_read(pickle, reader->arena, reader->zip, member, kd_multiply_saturating(contents.length, 16),
                       error); /* torch does not compress */
}

static void close_reader(torch_reader *reader) {
    kd_ids_free(reader->keys);
    free(reader->storages);
    kd_zip_close(reader->zip);
    kd_arena_free(&reader->scratch);
}

/* `arena` receives the tensors' data. Close `reader` whether or not this succeeds. */
static kd_status open_reader(torch_reader *reader, kd_arena *arena, kd_string_view contents, const char *path,
                             kd_error *error) {
    enum { LEGACY_PREAMBLE_COUNT = 3 }; /* pickles: the magic, a version, and the machine's sizes */
    *reader = (torch_reader){
        .arena = arena, .path = path, .keys = kd_ids_new(), .copy_budget = kd_multiply_saturating(contents.length, 16)};
    KD_CHECK(KD_ALLOCATED(reader->keys, error));
    if (kd_starts_with(contents, KD_ZIP_MAGIC))
        KD_CHECK(open_archive(&contents, reader, contents, error));
    for (int i = 0; i <= (reader->zip ? 0 : LEGACY_PREAMBLE_COUNT); i++)
        KD_CHECK(kd_pickle_parse(&reader->root, &reader->scratch, &contents, path, error));
    const kd_py *model = kd_py_get_entry(reader->root, "model");
    const kd_py *state_dict = kd_py_get_entry(reader->root, "state_dict");
    reader->entries = state_dict ? state_dict : reader->root;
    if (model && model->item_count > 0)
        reader->entries = model;
    return reader->zip ? KD_OK : locate_storages(reader, contents, error);
}

kd_status kd_torch_parse(kd_tensors *tensors, kd_arena *arena, kd_string_view contents, kd_error *error) {
    [[gnu::cleanup(close_reader)]] torch_reader reader = {};
    KD_CHECK(open_reader(&reader, arena, contents, kd_tensors_get_name(tensors), error));
    return add_entries(tensors, &reader, error);
}

static kd_status decode_tensor(kd_array *out, void *reader, const kd_py *value, kd_error *error) {
    const kd_py *arguments = get_tensor_arguments(value), *dimension_list = kd_py_get_item(arguments, 2);
    return dimension_list && dimension_list->item_count <= KD_MAX_RANK ? read_tensor(out, reader, arguments, error)
                                                                       : KD_OK;
}

kd_status kd_torch_list_arrays(kd_container *container, kd_string_view contents, kd_error *error) {
    [[gnu::cleanup(close_reader)]] torch_reader reader = {};
    KD_CHECK(open_reader(&reader, &container->arena, contents, container->path, error));
    return kd_pickle_add_arrays(container, reader.entries, "", &(kd_array_decoder){decode_tensor, &reader}, error);
}
