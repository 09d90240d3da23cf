#include "learn/training_summary.h"

#define VECTORS_NAME "training.profile_vectors"
#define SCALARS_NAME "training.profile_scalars"
#define SCALES_NAME "training.signature_scales"
#define KEYS_NAME "training.signature_keys"

static kd_status write_floats(kd_tensors *tensors, const char *name, kd_shape shape, const float *values,
                              kd_error *error) {
    kd_array array = {.kind = KD_FLOAT, .item_size = sizeof(float), .shape = shape, .data = (const char *)values};
    return kd_tensors_put_copy(tensors, name, array, error);
}

kd_status kd_training_summary_export(kd_tensors *tensors, const kd_training_summary *summary, kd_error *error) {
    const kd_profile *profile = &summary->profile;
    const kd_signature *signature = &summary->signature;
    if (profile->vectors) {
        kd_shape shape = {2, {KD_PROFILE_FIRST_MINOR_AXIS + profile->minor_axis_count, profile->width}};
        KD_CHECK(write_floats(tensors, VECTORS_NAME, shape, profile->vectors, error));
        KD_CHECK(
            write_floats(tensors, SCALARS_NAME, (kd_shape){1, {KD_PROFILE_SCALAR_COUNT}}, profile->scalars, error));
    }
    if (signature->key_count == 0)
        return KD_OK;
    KD_CHECK(
        write_floats(tensors, SCALES_NAME, (kd_shape){1, {KD_SIGNATURE_COORDINATE_COUNT}}, signature->scales, error));
    return kd_tensors_put_copy(tensors, KEYS_NAME,
                               (kd_array){.kind = KD_UNSIGNED,
                                          .item_size = 1,
                                          .shape = {2, {signature->key_count, sizeof *signature->keys}},
                                          .data = (const char *)signature->keys},
                               error);
}

static kd_status fail_corrupt(const kd_tensors *tensors, const char *name, kd_error *error) {
    return KD_FAIL(error, KD_ERROR_INPUT, "%s: tensor \"%s\" is corrupt", kd_tensors_get_name(tensors), name);
}

static kd_status import_profile(kd_profile *profile, kd_arena *arena, const kd_tensors *tensors, size_t width,
                                kd_error *error) {
    const kd_array *vectors = kd_tensors_find(tensors, VECTORS_NAME);
    if (!vectors)
        return KD_OK;
    size_t vector_count = vectors->shape.dimensions[0];
    if (vectors->shape.rank != 2 || vector_count < KD_PROFILE_FIRST_MINOR_AXIS || vectors->shape.dimensions[1] != width)
        return fail_corrupt(tensors, VECTORS_NAME, error);
    *profile = (kd_profile){width, vector_count - KD_PROFILE_FIRST_MINOR_AXIS,
                            .vectors = KD_NEW(arena, float, kd_shape_count_elements(vectors->shape))};
    KD_CHECK(KD_ALLOCATED(profile->vectors, error));
    KD_CHECK(kd_tensors_read(profile->vectors, tensors, VECTORS_NAME, vectors->shape, error));
    KD_CHECK(kd_tensors_read(profile->scalars, tensors, SCALARS_NAME, (kd_shape){1, {KD_PROFILE_SCALAR_COUNT}}, error));
    return kd_profile_has_valid_scalars(profile) ? KD_OK : fail_corrupt(tensors, SCALARS_NAME, error);
}

static kd_status import_signature(kd_signature *signature, kd_arena *arena, const kd_tensors *tensors, size_t width,
                                  kd_error *error) {
    const kd_array *keys = kd_tensors_find(tensors, KEYS_NAME);
    if (!keys)
        return KD_OK;
    size_t key_count = keys->shape.dimensions[0];
    bool is_byte_matrix = keys->kind == KD_UNSIGNED && keys->item_size == 1 && keys->shape.rank == 2;
    if (!is_byte_matrix || keys->shape.dimensions[1] != sizeof *signature->keys || key_count == 0 ||
        key_count > KD_MAX_ROWS || width < KD_SIGNATURE_COORDINATE_COUNT)
        return fail_corrupt(tensors, KEYS_NAME, error);
    *signature = (kd_signature){.key_count = key_count, .keys = KD_NEW(arena, uint64_t, key_count)};
    KD_CHECK(KD_ALLOCATED(signature->keys, error));
    memcpy(signature->keys, keys->data, key_count * sizeof *signature->keys);
    for (size_t i = 1; i < key_count; i++)
        if (signature->keys[i] <= signature->keys[i - 1])
            return fail_corrupt(tensors, KEYS_NAME, error);
    KD_CHECK(kd_tensors_read(signature->scales, tensors, SCALES_NAME, (kd_shape){1, {KD_SIGNATURE_COORDINATE_COUNT}},
                             error));
    for (size_t i = 0; i < KD_SIGNATURE_COORDINATE_COUNT; i++)
        if (signature->scales[i] <= 0)
            return fail_corrupt(tensors, SCALES_NAME, error);
    return kd_signature_index(signature, arena, error);
}

kd_status kd_training_summary_import(kd_training_summary *out, kd_arena *arena, const kd_tensors *tensors, size_t width,
                                     kd_error *error) {
    *out = (kd_training_summary){};
    KD_CHECK(import_profile(&out->profile, arena, tensors, width, error));
    return import_signature(&out->signature, arena, tensors, width, error);
}
