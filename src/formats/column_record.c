#include "formats/column_record.h"

#include "core/columns.h"

bool kd_record_columns(json_t *record, const kd_features *features) {
    if (!features->column_names)
        return true;
    json_t *names = json_array();
    for (size_t i = 0; i < features->width; i++)
        names = kd_json_append(names, kd_json_from_text(kd_ids_get(features->column_names, i)));
    return json_object_set_new(record, "columns", names) == 0;
}

kd_status kd_align_with_record(kd_features **out, const kd_features *features, const kd_tensors *tensors,
                               kd_error *error) {
    json_t *list = json_object_get(kd_tensors_get_record(tensors), "columns");
    [[gnu::cleanup(kd_ids_release)]] kd_ids *names = list ? kd_ids_new() : nullptr;
    KD_CHECK(KD_ALLOCATED(names || !list, error));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *name = json_string_value(json_array_get(list, i));
        KD_CHECK(KD_ALLOCATED(kd_ids_add(names, kd_view_string(name ? name : "")) != KD_NONE, error));
    }
    return kd_features_align_columns(out, features, names, kd_tensors_get_name(tensors), error);
}
