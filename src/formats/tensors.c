#include "formats/tensors.h"

#include "core/features.h"
#include "formats/file.h"
#include "formats/torch.h"

#include <sys/mman.h>

enum { MAX_HEADER_LENGTH = 100 * 1000 * 1000 }; /* the limit in the safetensors specification */

struct kd_tensors {
    kd_arena arena;
    kd_string_view contents;
    const char *name, *kind;
    kd_ids *names, *unsupported_names;
    kd_array *arrays; /* in the order of the names */
    size_t capacity;
    json_t *record;
};

static const struct {
    const char *name;
    kd_kind kind;
    size_t size;
} dtypes[] = {{"F32", KD_FLOAT, 4},    {"F64", KD_FLOAT, 8},    {"F16", KD_FLOAT, 2},    {"BF16", KD_BFLOAT, 2},
              {"I64", KD_SIGNED, 8},   {"I32", KD_SIGNED, 4},   {"I16", KD_SIGNED, 2},   {"I8", KD_SIGNED, 1},
              {"U64", KD_UNSIGNED, 8}, {"U32", KD_UNSIGNED, 4}, {"U16", KD_UNSIGNED, 2}, {"U8", KD_UNSIGNED, 1},
              {"BOOL", KD_UNSIGNED, 1}};

kd_status kd_tensors_new(kd_tensors **out, const char *kind, kd_error *error) {
    kd_tensors *tensors = kd_alloc(1, sizeof *tensors);
    KD_CHECK(KD_ALLOCATED(tensors, error));
    *tensors = (kd_tensors){.name = kind, .kind = kind, .names = kd_ids_new(), .record = json_object()};
    if (!tensors->names || !tensors->record) {
        kd_tensors_free(tensors);
        return KD_NO_MEMORY(error);
    }
    *out = tensors;
    return KD_OK;
}

void kd_tensors_free(kd_tensors *tensors) {
    if (!tensors)
        return;
    kd_arena_free(&tensors->arena);
    kd_file_unmap(tensors->contents);
    kd_ids_free(tensors->names);
    kd_ids_free(tensors->unsupported_names);
    free(tensors->arrays);
    json_decref(tensors->record);
    free(tensors);
}

kd_status kd_tensors_put(kd_tensors *tensors, const char *name, kd_array array, kd_error *error) {
    bool has_capacity =
        kd_reserve(&tensors->arrays, &tensors->capacity, kd_ids_count(tensors->names) + 1, sizeof array);
    uint32_t index = has_capacity ? kd_ids_add(tensors->names, kd_view_string(name)) : KD_NONE;
    KD_CHECK(KD_ALLOCATED(index != KD_NONE, error));
    tensors->arrays[index] = array;
    return KD_OK;
}

static kd_status add_unsupported_name(kd_tensors *tensors, const char *name, kd_error *error) {
    if (!tensors->unsupported_names)
        KD_CHECK(KD_ALLOCATED(tensors->unsupported_names = kd_ids_new(), error));
    return KD_ALLOCATED(kd_ids_add(tensors->unsupported_names, kd_view_string(name)) != KD_NONE, error);
}

static kd_status parse_tensor(kd_tensors *tensors, const char *name, json_t *entry, kd_string_view data,
                              kd_error *error) {
    const char *type = "";
    json_t *dimension_list = nullptr;
    json_int_t start = 0, end = 0;
    kd_array array = {};
    bool is_valid = json_unpack(entry, "{s:s, s:o, s:[II]}", "dtype", &type, "shape", &dimension_list, "data_offsets",
                                &start, &end) == 0 &&
                    json_is_array(dimension_list) && start >= 0 && end >= start;
    for (size_t i = 0; is_valid && i < kd_min(json_array_size(dimension_list), KD_MAX_RANK); i++) {
        json_t *dimension = json_array_get(dimension_list, i);
        is_valid = json_is_integer(dimension) && json_integer_value(dimension) >= 0;
        array.shape.dimensions[array.shape.rank++] = (size_t)json_integer_value(dimension);
    }
    for (size_t i = 0; is_valid && i < KD_LENGTH(dtypes); i++)
        if (strcmp(type, dtypes[i].name) == 0) {
            array.kind = dtypes[i].kind;
            array.item_size = dtypes[i].size;
        }
    bool is_supported = array.item_size && json_array_size(dimension_list) <= KD_MAX_RANK;
    size_t size = kd_multiply_saturating(kd_shape_count_elements(array.shape), array.item_size);
    if (!is_valid || (is_supported && size != (size_t)(end - start)))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: tensor \"%.200s\" is corrupt", tensors->name, name);
    if ((size_t)end > data.length)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the file is truncated, inside tensor \"%.200s\"", tensors->name,
                       name);
    array.data = data.start + start;
    return is_supported ? kd_tensors_put(tensors, name, array, error) : add_unsupported_name(tensors, name, error);
}

/* The format allows only strings as metadata, so the record is JSON within JSON. */
static kd_status parse_metadata(kd_tensors *tensors, json_t *metadata, kd_error *error) {
    const char *kind, *version, *record;
    size_t version_number;
    if (json_unpack(metadata, "{s:s, s:s}", "kindred", &kind, "format_version", &version) != 0)
        return KD_OK;
    if (!kd_parse_index(&version_number, version) || version_number < 1 || version_number > KD_FORMAT_VERSION)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: it has format version %.20s, and this Kindred reads up to %d; upgrade", tensors->name,
                       version, KD_FORMAT_VERSION);
    tensors->kind = kd_arena_format(&tensors->arena, "%s", kind);
    json_decref(tensors->record);
    tensors->record = json_unpack(metadata, "{s:s}", "record", &record) == 0 ? json_loads(record, 0, nullptr) : nullptr;
    if (!json_is_object(tensors->record))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the metadata is corrupt", tensors->name);
    return KD_ARENA_STATUS(&tensors->arena, error);
}

static kd_status parse_safetensors(kd_tensors *tensors, kd_string_view bytes, kd_error *error) {
    uint64_t length = UINT64_MAX;
    if (bytes.length > sizeof length && bytes.start[sizeof length] == '{')
        memcpy(&length, bytes.start, sizeof length);
    if (length > MAX_HEADER_LENGTH)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: not a safetensors file or a torch checkpoint", tensors->name);
    if (length > bytes.length - sizeof length)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the file is truncated, inside its header", tensors->name);

    kd_status status = KD_OK;
    kd_string_view data = {bytes.start + sizeof length + length, bytes.length - sizeof length - length};
    json_error_t parse_error;
    json_t *header = json_loadb(bytes.start + sizeof length, length, JSON_REJECT_DUPLICATES, &parse_error);
    json_t *entry;
    const char *name;
    if (!header)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: the header is corrupt: %s", tensors->name, parse_error.text);
    json_object_foreach(header, name, entry) {
        bool is_metadata = strcmp(name, "__metadata__") == 0;
        KD_TRY(is_metadata ? parse_metadata(tensors, entry, error) : parse_tensor(tensors, name, entry, data, error));
    }
done:
    json_decref(header);
    return status;
}

bool kd_is_safetensors(kd_string_view contents) {
    return contents.length > 8 && contents.start[7] == '\0' && contents.start[8] == '{';
}

kd_status kd_tensors_view(kd_tensors **out, kd_string_view contents, const char *name, const char *kind,
                          kd_error *error) {
    kd_status status;
    kd_tensors *tensors = nullptr;
    KD_TRY(kd_tensors_new(&tensors, nullptr, error));
    tensors->name = kd_arena_format(&tensors->arena, "%s", name);
    KD_TRY(KD_ALLOCATED(tensors->name, error));
    KD_TRY(kd_is_torch(contents) ? kd_torch_parse(tensors, &tensors->arena, contents, error)
                                 : parse_safetensors(tensors, contents, error));
    if (kind && tensors->unsupported_names)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: tensor \"%.200s\" has an unsupported type or rank", name,
                 kd_ids_get(tensors->unsupported_names, 0));
    if (kind && tensors->kind && strcmp(tensors->kind, kind) != 0)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: expected a Kindred %s file, but its kind is \"%.40s\"", name, kind,
                 tensors->kind);
    *out = tensors;
    tensors = nullptr;
done:
    kd_tensors_free(tensors);
    return status;
}

/* Parses `contents` and takes ownership of the mapping, also on failure. */
static kd_status adopt_mapping(kd_tensors **out, kd_string_view contents, const char *name, const char *kind,
                               kd_error *error) {
    kd_status status = kd_tensors_view(out, contents, name, kind, error);
    if (status == KD_OK)
        (*out)->contents = contents;
    else
        kd_file_unmap(contents);
    return status;
}

kd_status kd_tensors_load(kd_tensors **out, const char *path, const char *kind, kd_error *error) {
    kd_string_view contents;
    KD_CHECK(kd_file_map(&contents, path, error));
    return adopt_mapping(out, contents, path, kind, error);
}

static size_t get_byte_count(const kd_array *array) {
    return kd_shape_count_elements(array->shape) * array->item_size;
}

static const char *get_dtype_name(const kd_array *array) {
    size_t i = 0;
    while (i + 1 < KD_LENGTH(dtypes) && (dtypes[i].kind != array->kind || dtypes[i].size != array->item_size))
        i++;
    return dtypes[i].name;
}

static json_t *build_header(const kd_tensors *tensors) {
    char *record = kd_json_serialize(tensors->record, JSON_COMPACT);
    json_t *header = tensors->kind
                         ? json_pack("{s:{s:s, s:o, s:s}}", "__metadata__", "kindred", tensors->kind, "format_version",
                                     json_sprintf("%d", KD_FORMAT_VERSION), "record", record)
                         : json_object();
    free(record);
    for (size_t i = 0, offset = 0; header && i < kd_ids_count(tensors->names); i++) {
        kd_shape shape = tensors->arrays[i].shape;
        size_t end = offset + get_byte_count(&tensors->arrays[i]);
        json_t *dimension_list = json_array();
        for (size_t axis = 0; axis < shape.rank; axis++)
            dimension_list = kd_json_append(dimension_list, kd_json_from_count(shape.dimensions[axis]));
        json_t *entry = json_pack("{s:s, s:o, s:[II]}", "dtype", get_dtype_name(&tensors->arrays[i]), "shape",
                                  dimension_list, "data_offsets", (json_int_t)offset, (json_int_t)end);
        if (json_object_set_new(header, kd_ids_get(tensors->names, i), entry) != 0) {
            json_decref(header);
            return nullptr;
        }
        offset = end;
    }
    return header;
}

static kd_status write_tensors(kd_output *output, const kd_tensors *tensors, kd_error *error) {
    json_t *header = build_header(tensors);
    char *text = kd_json_serialize(header, JSON_COMPACT);
    json_decref(header);
    KD_CHECK(KD_ALLOCATED(text, error));
    uint64_t length = kd_round_up(strlen(text), sizeof length);
    kd_output_write(output, &length, sizeof length);
    kd_output_print(output, "%-*s", (int)length, text);
    free(text);
    for (size_t i = 0; i < kd_ids_count(tensors->names); i++)
        kd_output_write(output, tensors->arrays[i].data, get_byte_count(&tensors->arrays[i]));
    return KD_OK;
}

kd_status kd_tensors_save(const kd_tensors *tensors, const char *path, kd_error *error) {
    kd_status status;
    kd_output output;
    KD_TRY(kd_output_open(&output, path, error));
    KD_TRY(write_tensors(&output, tensors, error));
    KD_TRY(kd_output_commit(&output, error));
done:
    kd_output_release(&output);
    return status;
}

kd_status kd_tensors_serialize(char **bytes, size_t *size, const kd_tensors *tensors, kd_error *error) {
    char *buffer = nullptr;
    kd_output output = {.file = open_memstream(&buffer, size)};
    KD_CHECK(KD_ALLOCATED(output.file, error));
    kd_status status = write_tensors(&output, tensors, error);
    bool is_complete = fclose(output.file) == 0 && !output.write_errno && buffer;
    status = status ? status : KD_ALLOCATED(is_complete, error);
    if (status == KD_OK)
        *bytes = buffer;
    else
        free(buffer);
    return status;
}

kd_status kd_tensors_deserialize(kd_tensors **out, kd_string_view bytes, const char *name, const char *kind,
                                 kd_error *error) {
    /* An anonymous mapping, which kd_tensors_free() releases like a file's. */
    char *copy = mmap(nullptr, kd_max(bytes.length, 1), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    KD_CHECK(KD_ALLOCATED(copy != MAP_FAILED, error));
    memcpy(copy, bytes.start, bytes.length);
    return adopt_mapping(out, (kd_string_view){copy, kd_max(bytes.length, 1)}, name, kind, error);
}

const char *kd_tensors_get_name(const kd_tensors *tensors) {
    return tensors->name;
}

const char *kd_tensors_get_kind(const kd_tensors *tensors) {
    return tensors->kind;
}

const kd_ids *kd_tensors_get_names(const kd_tensors *tensors) {
    return tensors->names;
}

const kd_ids *kd_tensors_get_unsupported_names(const kd_tensors *tensors) {
    return tensors->unsupported_names;
}

const kd_array *kd_tensors_find(const kd_tensors *tensors, const char *name) {
    uint32_t index = kd_ids_find(tensors->names, kd_view_string(name));
    return index == KD_NONE ? nullptr : &tensors->arrays[index];
}

kd_status kd_tensors_read(float *out, const kd_tensors *tensors, const char *name, kd_shape shape, kd_error *error) {
    const kd_array *array = kd_tensors_find(tensors, name);
    if (!array)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: there is no tensor \"%s\"", tensors->name, name);
    if (array->shape.rank != shape.rank ||
        memcmp(array->shape.dimensions, shape.dimensions, shape.rank * sizeof(size_t)) != 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: tensor \"%s\" has shape %s, not %s", tensors->name, name,
                       kd_shape_format(array->shape).text, kd_shape_format(shape).text);
    kd_array_to_floats(out, array);
    return kd_count_not_finite(out, kd_shape_count_elements(shape)) == 0
               ? KD_OK
               : KD_FAIL(error, KD_ERROR_INPUT, "%s: tensor \"%s\" holds NaN or an infinite value", tensors->name,
                         name);
}

kd_status kd_tensors_put_copy(kd_tensors *tensors, const char *name, kd_array array, kd_error *error) {
    char *copy = KD_NEW(&tensors->arena, char, get_byte_count(&array));
    KD_CHECK(KD_ALLOCATED(copy, error));
    array.data = memcpy(copy, array.data, get_byte_count(&array));
    return kd_tensors_put(tensors, name, array, error);
}

kd_status kd_tensors_write(float **out, kd_tensors *tensors, const char *name, kd_shape shape, kd_error *error) {
    const kd_array *existing = kd_tensors_find(tensors, name);
    bool is_writable =
        existing && (uintptr_t)existing->data - (uintptr_t)tensors->contents.start > tensors->contents.length;
    bool can_reuse = is_writable && get_byte_count(existing) == kd_shape_count_elements(shape) * sizeof(float);
    *out = can_reuse ? (float *)existing->data : KD_NEW(&tensors->arena, float, kd_shape_count_elements(shape));
    KD_CHECK(KD_ALLOCATED(*out, error));
    return kd_tensors_put(
        tensors, name, (kd_array){.kind = KD_FLOAT, .item_size = sizeof(float), .shape = shape, .data = (char *)*out},
        error);
}

json_t *kd_tensors_get_record(const kd_tensors *tensors) {
    return tensors->record;
}

kd_status kd_tensors_annotate(kd_tensors *tensors, json_t *entries, kd_error *error) {
    return KD_ALLOCATED(json_object_update_new(tensors->record, entries) == 0, error);
}
