/* The rows of a representation whose images were training images of its model. Outside a kd_features, they are known
 * by the hashes of their values, which stay valid when rows are reordered, selected or stacked. */
#include "core/features.h"

/* Sidecar files store these hashes, so the function must not change. */
static uint64_t hash_row(const kd_features *features, size_t row) {
    constexpr size_t MAX_COLUMN_COUNT = 32;
    size_t byte_count = kd_min(features->width, MAX_COLUMN_COUNT) * sizeof(float);
    return kd_hash_string((kd_string_view){(const char *)kd_features_get_row(features, row), byte_count});
}

kd_status kd_features_allocate_training_rows(kd_features *features, kd_error *error) {
    if (!features->is_training_row)
        features->is_training_row = kd_alloc(features->row_count, sizeof *features->is_training_row);
    return KD_ALLOCATED(features->is_training_row, error);
}

kd_status kd_features_mark_training_row(kd_features *features, size_t row, kd_error *error) {
    KD_CHECK(kd_features_allocate_training_rows(features, error));
    features->is_training_row[row] = true;
    return KD_OK;
}

kd_status kd_features_copy_training_rows(kd_features *features, size_t first_row, const kd_features *source,
                                         kd_error *error) {
    if (!source->is_training_row)
        return KD_OK;
    KD_CHECK(kd_features_allocate_training_rows(features, error));
    memcpy(features->is_training_row + first_row, source->is_training_row, source->row_count * sizeof(bool));
    return KD_OK;
}

kd_status kd_features_mark_training_rows(kd_features *features, const uint64_t *hashes, size_t hash_count,
                                         kd_error *error) {
    for (size_t row = 0; hash_count > 0 && row < features->row_count; row++)
        if (bsearch(&(uint64_t){hash_row(features, row)}, hashes, hash_count, sizeof *hashes, kd_compare_uint64))
            KD_CHECK(kd_features_mark_training_row(features, row, error));
    return KD_OK;
}

bool kd_features_is_training_row(const kd_features *features, size_t row) {
    return features->is_training_row && features->is_training_row[row];
}

size_t kd_features_hash_training_rows(uint64_t *hashes, const kd_features *features) {
    size_t count = 0;
    for (size_t row = 0; features->is_training_row && row < features->row_count; row++) {
        if (hashes && features->is_training_row[row])
            hashes[count] = hash_row(features, row);
        count += features->is_training_row[row];
    }
    return count;
}
