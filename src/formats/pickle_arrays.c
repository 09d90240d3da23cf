#include "formats/pickle_arrays.h"

#include "formats/npy.h"

#include <math.h>
#include <unistr.h>

/* The parts of a pickled NumPy array or scalar. */
typedef struct numpy_parts {
    const kd_py *shape, *dtype, *data; /* `shape` is NULL for a scalar, and `data` is a list for the object dtype */
    bool is_column_major;
} numpy_parts;

static numpy_parts get_numpy_parts(const kd_py *value) {
    if (kd_py_matches(value, KD_PY_CALL, "_reconstruct")) {
        const kd_py *state = value->state, *is_fortran = kd_py_get_item(state, 3);
        return (numpy_parts){kd_py_get_item(state, 1), kd_py_get_item(state, 2), kd_py_get_item(state, 4),
                             is_fortran && is_fortran->number != 0};
    }
    const kd_py *arguments = value->arguments, *order = kd_py_get_item(arguments, 3);
    bool is_column_major = kd_py_matches(order, KD_PY_TEXT, "F");
    if (kd_py_matches(value, KD_PY_CALL, "_frombuffer") && (is_column_major || kd_py_matches(order, KD_PY_TEXT, "C")))
        return (numpy_parts){kd_py_get_item(arguments, 2), kd_py_get_item(arguments, 1), kd_py_get_item(arguments, 0),
                             is_column_major};
    if (kd_py_matches(value, KD_PY_CALL, "scalar"))
        return (numpy_parts){.dtype = kd_py_get_item(arguments, 0), .data = kd_py_get_item(arguments, 1)};
    return (numpy_parts){};
}

static bool parse_shape(kd_shape *out, const kd_py *list) {
    *out = (kd_shape){};
    if (list && list->item_count > KD_MAX_RANK)
        return false;
    for (; list && out->rank < list->item_count; out->rank++)
        if (!kd_py_parse_count(&out->dimensions[out->rank], list->items[out->rank]))
            return false;
    return true;
}

/* A dtype is dtype("f8", ...), with the byte order in its state. */
static bool parse_dtype(kd_array *out, const kd_py *dtype) {
    if (!kd_py_matches(dtype, KD_PY_CALL, "dtype"))
        return false;
    const kd_py *code = kd_py_get_item(dtype->arguments, 0), *order = kd_py_get_item(dtype->state, 1);
    if (!kd_py_matches(code, KD_PY_TEXT, nullptr) || !kd_py_matches(order, KD_PY_TEXT, nullptr))
        return false;
    char descriptor[32];
    snprintf(descriptor, sizeof descriptor, "'%.*s%.*s", (int)kd_min(order->text.length, 1), order->text.start,
             (int)kd_min(code->text.length, 24), code->text.start);
    return kd_npy_parse_type(out, descriptor);
}

/* Protocol 2 has no bytes type, and stores _codecs.encode(text, "latin1"). `out` stays empty for any other `value`. */
static kd_status decode_bytes(kd_string_view *out, kd_container *container, const kd_py *value, kd_error *error) {
    *out = kd_py_matches(value, KD_PY_TEXT, nullptr) ? value->text : (kd_string_view){};
    const kd_py *text = kd_py_matches(value, KD_PY_CALL, "encode") ? kd_py_get_item(value->arguments, 0) : nullptr;
    if (!text || !kd_py_matches(text, KD_PY_TEXT, nullptr))
        return KD_OK;
    char *bytes;
    KD_CHECK(kd_container_allocate(&bytes, &(kd_array){.item_size = text->text.length}, container, error));
    *out = (kd_string_view){bytes, 0};
    for (size_t offset = 0; offset < text->text.length;) {
        ucs4_t code_point;
        offset +=
            (size_t)u8_mbtouc(&code_point, (const uint8_t *)text->text.start + offset, text->text.length - offset);
        bytes[out->length++] = (char)code_point;
    }
    return KD_OK;
}

static kd_status decode_buffer(kd_array *out, kd_container *container, numpy_parts parts, kd_error *error) {
    *out = (kd_array){.is_column_major = parts.is_column_major};
    if (!parse_dtype(out, parts.dtype) || !parse_shape(&out->shape, parts.shape))
        return KD_OK;
    kd_string_view bytes;
    KD_CHECK(decode_bytes(&bytes, container, parts.data, error));
    if (bytes.length == kd_multiply_saturating(kd_shape_count_elements(out->shape), out->item_size))
        out->data = bytes.start;
    return KD_OK;
}

/* Views a string, a number or None as an array of one element. */
static kd_status decode_scalar(kd_array *out, kd_container *container, const kd_py *value, kd_error *error) {
    static const double missing = NAN;
    *out = (kd_array){.kind = KD_FLOAT, .item_size = sizeof(double)};
    if (value->kind == KD_PY_NUMBER || value->kind == KD_PY_NONE)
        out->data = (const char *)(value->kind == KD_PY_NUMBER ? &value->number : &missing);
    else if (value->kind == KD_PY_TEXT)
        *out = (kd_array){.kind = KD_CHARACTERS, .item_size = value->text.length, .data = value->text.start};
    else if (kd_py_matches(value, KD_PY_CALL, "scalar"))
        return decode_buffer(out, container, get_numpy_parts(value), error);
    return KD_OK;
}

static kd_status convert_to_text(kd_array *out, kd_container *container, const kd_array *scalars, kd_shape shape,
                                 kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t item_count = kd_shape_count_elements(shape), buffer_size = 0;
    for (size_t i = 0; i < item_count; i++)
        buffer_size += scalars[i].item_size + KD_NUMBER_TEXT_SIZE;
    KD_CHECK(kd_container_charge(container, buffer_size, error));
    kd_string_view *strings = KD_NEW(&arena, kd_string_view, item_count);
    char *buffer = KD_NEW(&arena, char, buffer_size);
    KD_CHECK(KD_ALLOCATED(strings && buffer, error));
    for (size_t i = 0; i < item_count; buffer += scalars[i++].item_size + KD_NUMBER_TEXT_SIZE)
        strings[i] = kd_array_get_text(buffer, &scalars[i], 0);
    return kd_container_pack_strings(out, container, strings, shape, error);
}

static kd_status decode_items(kd_array *out, kd_container *container, const kd_py *list, kd_shape shape,
                              kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    *out = (kd_array){.kind = KD_FLOAT, .item_size = sizeof(double), .shape = shape};
    if (list->item_count != kd_shape_count_elements(shape))
        return KD_OK;
    KD_CHECK(kd_container_charge(container, list->item_count * sizeof(kd_array), error));
    kd_array *scalars = KD_NEW(&arena, kd_array, list->item_count);
    KD_CHECK(KD_ALLOCATED(scalars, error));
    bool has_text = false;
    for (size_t i = 0; i < list->item_count; i++) {
        KD_CHECK(decode_scalar(&scalars[i], container, list->items[i], error));
        if (!scalars[i].data)
            return KD_OK;
        has_text |= kd_array_is_text(&scalars[i]);
    }
    if (has_text)
        return convert_to_text(out, container, scalars, shape, error);
    char *values;
    KD_CHECK(kd_container_allocate(&values, out, container, error));
    for (size_t i = 0; i < list->item_count; i++)
        ((double *)values)[i] = kd_array_get_element(&scalars[i], 0);
    return KD_OK;
}

kd_status kd_pickle_decode_array(kd_array *out, kd_container *container, const kd_py *value, kd_error *error) {
    numpy_parts parts = get_numpy_parts(value);
    kd_shape shape;
    if (value->kind == KD_PY_LIST)
        return decode_items(out, container, value, (kd_shape){1, {value->item_count}}, error);
    if (kd_py_matches(parts.data, KD_PY_LIST, nullptr) && parse_shape(&shape, parts.shape))
        return decode_items(out, container, parts.data, shape, error);
    return decode_buffer(out, container, parts, error);
}

/* Returns the dict or the list that holds the members of `value`, or NULL. */
static const kd_py *get_members(const kd_py *value) {
    const kd_py *objects = get_numpy_parts(value).data;
    if (kd_py_matches(objects, KD_PY_LIST, nullptr))
        return objects;
    if (value->item_count > 0)
        return value;
    bool has_attributes = kd_py_matches(value->state, KD_PY_DICT, nullptr) && !kd_py_get_entry(value, "_mgr");
    return has_attributes ? value->state : nullptr; /* "_mgr" marks the internals of a pandas object */
}

static const char *name_member(kd_arena *arena, const char *name, const kd_py *key, size_t index) {
    const char *separator = *name ? "/" : "";
    if (key && kd_py_matches(key, KD_PY_TEXT, nullptr))
        return kd_arena_format(arena, "%s%s%.*s", name, separator, (int)kd_min(key->text.length, 1024),
                               key->text.start);
    return kd_arena_format(arena, "%s%s%.17g", name, separator, key ? key->number : (double)index);
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by KD_MAX_NESTING_DEPTH
static kd_status add_value(kd_container *container, const kd_py *value, const char *name,
                           const kd_array_decoder *decoder, int depth, kd_error *error) {
    constexpr size_t VALUE_COST = 512; /* bounds the work on a pickle that refers to the same values many times */
    KD_CHECK(kd_container_charge(container, VALUE_COST + strlen(name), error));
    if (value->kind != KD_PY_LIST && value->kind != KD_PY_DICT && value->kind != KD_PY_CALL)
        return KD_OK;
    kd_entry entry = {};
    if (decoder)
        KD_CHECK(decoder->decode(&entry.array, decoder->state, value, error));
    if (!entry.array.data)
        KD_CHECK(kd_pickle_decode_array(&entry.array, container, value, error));
    const kd_py *members = entry.array.data || depth == KD_MAX_NESTING_DEPTH ? nullptr : get_members(value);
    if (!members) {
        const char *root_name = decoder ? "tensor" : "array";
        entry.kind = entry.array.data ? KD_ARRAY_ENTRY : KD_UNREADABLE_ENTRY;
        return kd_container_add(container, *name ? name : root_name, entry, error);
    }
    size_t step = members->kind == KD_PY_LIST ? 1 : 2;
    bool is_wrapper = members != value && members->item_count == 1; /* as numpy.save() makes around a dict */
    for (size_t i = 0; i + step <= members->item_count; i += step) {
        [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
        const char *member_name =
            is_wrapper ? name : name_member(&arena, name, step == 2 ? members->items[i] : nullptr, i);
        KD_CHECK(KD_ALLOCATED(member_name, error));
        KD_CHECK(add_value(container, members->items[i + step - 1], member_name, decoder, depth + 1, error));
    }
    return KD_OK;
}

kd_status kd_pickle_add_arrays(kd_container *container, const kd_py *value, const char *name,
                               const kd_array_decoder *decoder, kd_error *error) {
    return add_value(container, value, name, decoder, 0, error);
}

kd_status kd_pickle_list_arrays(kd_container *container, kd_string_view pickle, const char *name, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    const kd_py *root;
    KD_CHECK(kd_pickle_parse(&root, &arena, &pickle, container->path, error));
    return kd_pickle_add_arrays(container, root, name, nullptr, error);
}
