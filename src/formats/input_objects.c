#include "formats/input_objects.h"

#include "core/columns.h"
#include "formats/ids_file.h"
#include "formats/origin.h"

static kd_status view_features(kd_features **out, const kd_input *input, const kd_ids *items, kd_error *error) {
    const kd_features *features = input->features;
    KD_CHECK(kd_features_wrap(out, features->values, features->row_count, features->width, features->ids, input->name,
                              error));
    KD_CHECK(kd_features_copy_description(*out, features, error));
    (*out)->is_named_by_items = !features->ids && items;
    if (!features->ids)
        KD_CHECK(kd_ids_load_sidecar(&(*out)->ids, input, features->row_count, items, error));
    return kd_features_copy_training_rows(*out, 0, features, error);
}

static kd_status convert_matrix(kd_features **out, kd_array_reader *reader, const kd_input *input, const kd_ids *items,
                                kd_error *error) {
    const kd_array *array = &reader->array;
    if (array->shape.rank != 2)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the array has shape %s, but features are a matrix with a row per image", input->name,
                       kd_shape_format(array->shape).text);
    bool can_borrow = input->array && array->data == input->array->values && array->item_size == sizeof(float) &&
                      !array->is_column_major;
    KD_CHECK(kd_features_wrap(out, can_borrow ? input->array->values : nullptr, array->shape.dimensions[0],
                              array->shape.dimensions[1], nullptr, input->name, error));
    kd_features *features = *out;
    KD_CHECK(kd_resolve_ids(&features->is_named_by_items, reader, features->row_count, items, error));
    features->ids = reader->ids;
    reader->ids = nullptr;
    if (reader->column_names && !kd_are_default_column_names(reader->column_names)) {
        features->column_names = reader->column_names;
        reader->column_names = nullptr;
    }
    if (!can_borrow)
        kd_array_to_floats(features->values, array);
    return kd_features_check_finite(features, error);
}

static kd_status read_matrix(kd_features **out, const kd_input *input, const kd_ids *items, kd_error *error) {
    [[gnu::cleanup(kd_array_reader_close)]] kd_array_reader reader = {};
    uint64_t stamp = kd_is_file_input(input) ? kd_get_file_stamp(input->name) : 0;
    KD_CHECK(kd_array_reader_open(&reader, input, error));
    KD_CHECK(convert_matrix(out, &reader, input, items, error));
    if (kd_is_file_input(input)) {
        KD_CHECK(kd_origin_load_sidecar(*out, reader.path, error));
        return kd_check_unchanged(input->name, stamp, error); /* otherwise the ids may come from another run */
    }
    if (input->origin)
        (*out)->origin = *input->origin;
    return kd_features_mark_training_rows(*out, input->training_hashes, input->training_hash_count, error);
}

kd_status kd_features_read_input(kd_features **out, const kd_input *input, const kd_ids *items, kd_error *error) {
    [[gnu::cleanup(kd_features_release)]] kd_features *features = nullptr;
    KD_CHECK(input->features ? view_features(&features, input, items, error)
                             : read_matrix(&features, input, items, error));
    *out = features;
    features = nullptr;
    return KD_OK;
}

kd_status kd_ids_read_input(kd_ids **out, const kd_input *input, kd_error *error) {
    *out = nullptr;
    if (!input)
        return KD_OK;
    if (!input->ids)
        return kd_ids_load(out, input->name, error);
    return KD_ALLOCATED(*out = kd_ids_copy(input->ids), error);
}
