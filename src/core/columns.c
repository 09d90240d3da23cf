#include "core/columns.h"

/* Returns the number in a name such as "3", "f3" or "V3", or SIZE_MAX. */
static size_t parse_default_name(const char *name) {
    size_t number;
    return kd_parse_index(&number, name + (*name && strchr("fVX", *name))) ? number : SIZE_MAX;
}

bool kd_are_default_column_names(const kd_ids *names) {
    size_t first = kd_ids_count(names) > 0 ? parse_default_name(kd_ids_get(names, 0)) : 0;
    for (size_t i = 0; i < kd_ids_count(names); i++)
        if (first > 1 || parse_default_name(kd_ids_get(names, i)) != first + i)
            return false;
    return true;
}

/* Whether `names` are default names that have been reordered. They are distinct, so their range decides. */
static bool are_shuffled_default_names(const kd_ids *names) {
    for (size_t i = 0; i < kd_ids_count(names); i++)
        if (parse_default_name(kd_ids_get(names, i)) > kd_ids_count(names))
            return false;
    return !kd_are_default_column_names(names);
}

static kd_status report_order(const kd_features *features, const char *target_name, kd_error *error) {
    return KD_FAIL(error, KD_ERROR_INPUT, "%s has the same columns as %s, but in another order; reorder them",
                   features->name, target_name);
}

static kd_status gather_columns(kd_features *out, const kd_features *features, const uint32_t *sources,
                                const kd_ids *names, kd_error *error) {
    out->origin = features->origin;
    for (size_t row = 0; row < features->row_count; row++)
        for (size_t column = 0; column < features->width; column++)
            kd_features_get_row(out, row)[column] = kd_features_get_row(features, row)[sources[column]];
    KD_CHECK(KD_ALLOCATED(out->column_names = kd_ids_copy(names), error));
    return kd_features_copy_training_rows(out, 0, features, error);
}

kd_status kd_features_align_columns(kd_features **out, const kd_features *features, const kd_ids *names,
                                    const char *target_name, kd_error *error) {
    const kd_ids *own_names = features->column_names;
    if (out)
        *out = nullptr;
    if (own_names && !names && are_shuffled_default_names(own_names))
        return report_order(features, target_name, error);
    if (!own_names || !names || kd_ids_count(names) != features->width)
        return KD_OK;
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    uint32_t *sources = KD_NEW(&arena, uint32_t, features->width);
    KD_CHECK(KD_ALLOCATED(sources, error));
    bool is_aligned = true;
    for (size_t column = 0; column < features->width; column++) {
        sources[column] = kd_ids_find(own_names, kd_view_string(kd_ids_get(names, column)));
        is_aligned &= sources[column] == column;
        if (sources[column] == KD_NONE)
            return KD_FAIL(error, KD_ERROR_INPUT,
                           "%s has no column \"%.100s\", which %s has. Rename its columns, or give it without names "
                           "to match them by position.",
                           features->name, kd_ids_get(names, column), target_name);
    }
    if (is_aligned || !out)
        return is_aligned ? KD_OK : report_order(features, target_name, error);
    KD_CHECK(kd_features_allocate(out, features->row_count, features->width, features->ids, features->name, error));
    kd_status status = gather_columns(*out, features, sources, names, error);
    if (status != KD_OK) {
        kd_features_free(*out);
        *out = nullptr;
    }
    return status;
}
