#include "formats/origin.h"

#include "formats/portable_path.h"

#include <inttypes.h>

static json_t *format_hexadecimal(uint64_t value) {
    return json_sprintf("%016" PRIx64, value);
}

json_t *kd_origin_to_json(const kd_origin *origin) {
    if (!*origin->encoder)
        return json_null();
    json_t *record =
        json_pack("{s:o, s:o, s:s, s:o, s:b}", "encoder", kd_json_from_text(origin->encoder), "fingerprint",
                  format_hexadecimal(origin->fingerprint), "pool", kd_pooling_name(origin->tap.pooling), "layer",
                  origin->tap.layer == KD_FINAL ? json_null() : kd_json_from_count(origin->tap.layer), "plain_pixels",
                  origin->plain_pixels);
    if (origin->preprocessing &&
        json_object_set_new(record, "preprocessing", format_hexadecimal(origin->preprocessing)) != 0) {
        json_decref(record);
        return nullptr;
    }
    return record;
}

json_t *kd_origin_to_portable_json(const kd_origin *origin) {
    kd_origin portable = *origin;
    kd_make_path_portable(portable.encoder);
    return kd_origin_to_json(&portable);
}

bool kd_are_origins_equivalent(json_t *origin, json_t *other) {
    const char *key;
    json_t *value;
    json_object_foreach(other, key, value) {
        if (strcmp(key, "encoder") != 0 && !json_equal(value, json_object_get(origin, key)))
            return false;
    }
    return json_is_object(origin) && json_is_object(other);
}

kd_origin kd_origin_from_json(json_t *value) {
    const char *encoder, *fingerprint, *pooling;
    json_t *layer;
    int has_plain_pixels;
    kd_origin origin = {};
    if (json_unpack(value, "{s:s, s:s, s:s, s:o, s:b}", "encoder", &encoder, "fingerprint", &fingerprint, "pool",
                    &pooling, "layer", &layer, "plain_pixels", &has_plain_pixels) != 0)
        return origin;
    for (kd_pooling candidate = KD_POOL_CLS; candidate <= KD_POOL_HEAD; candidate++)
        if (strcmp(pooling, kd_pooling_name(candidate)) == 0) {
            origin =
                (kd_origin){.fingerprint = strtoull(fingerprint, nullptr, 16),
                            .tap = {candidate, json_is_integer(layer) ? (size_t)json_integer_value(layer) : KD_FINAL},
                            .plain_pixels = has_plain_pixels};
            origin.preprocessing = strtoull(kd_get_json_string(value, "preprocessing"), nullptr, 16);
            snprintf(origin.encoder, sizeof origin.encoder, "%s", encoder);
        }
    return origin;
}

kd_status kd_origin_describe(char **json, const kd_origin *origin, kd_error *error) {
    json_t *value = kd_origin_to_json(origin);
    *json = json_dumps(value, JSON_ENCODE_ANY);
    json_decref(value);
    return KD_ALLOCATED(*json, error);
}

kd_status kd_origin_parse(kd_origin *out, const char *json, kd_error *error) {
    json_error_t json_error;
    json_t *value = json_loads(json, JSON_DECODE_ANY, &json_error);
    if (!value)
        return KD_FAIL(error, KD_ERROR_INPUT, "the origin is not valid JSON: %s", json_error.text);
    *out = kd_origin_from_json(value);
    json_decref(value);
    return KD_OK;
}

static json_t *hash_first_row(const float *first_row, size_t width) {
    return format_hexadecimal(kd_hash_string((kd_string_view){(const char *)first_row, width * sizeof *first_row}));
}

/* An element of `list` that is not a hash matches no row. */
static kd_status mark_training_rows(kd_features *features, kd_arena *arena, json_t *list, kd_error *error) {
    size_t count = json_array_size(list);
    if (count == 0)
        return KD_OK;
    uint64_t *hashes = KD_NEW(arena, uint64_t, count);
    KD_CHECK(KD_ALLOCATED(hashes, error));
    for (size_t i = 0; i < count; i++) {
        const char *text = json_string_value(json_array_get(list, i));
        hashes[i] = text ? strtoull(text, nullptr, 16) : 0;
    }
    qsort(hashes, count, sizeof *hashes, kd_compare_uint64);
    return kd_features_mark_training_rows(features, hashes, count, error);
}

kd_status kd_origin_load_sidecar(kd_features *features, const char *path, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    json_t *record = nullptr;
    json_t *row_hash = hash_first_row(features->values, features->width);
    const char *sidecar_path = kd_arena_format(&arena, "%s.origin.json", path);
    KD_TRY(KD_ALLOCATED(sidecar_path && row_hash, error));
    if (kd_file_exists(sidecar_path))
        KD_TRY(kd_json_load(&record, sidecar_path, error));
    if (json_equal(json_object_get(record, "first_row"), row_hash))
        features->origin = kd_origin_from_json(record);
    KD_TRY(mark_training_rows(features, &arena, json_object_get(record, "training_rows"), error));
done:
    json_decref(row_hash);
    json_decref(record);
    kd_arena_free(&arena);
    return status;
}

/* Returns an array of the hashes of the `count` training rows, or NULL when out of memory. */
static json_t *list_training_rows(kd_arena *arena, const kd_features *features, size_t count) {
    uint64_t *hashes = KD_NEW(arena, uint64_t, count);
    if (!hashes)
        return nullptr;
    kd_features_hash_training_rows(hashes, features);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        list = kd_json_append(list, format_hexadecimal(hashes[i]));
    return list;
}

kd_status kd_origin_write_sidecar(kd_output *output, kd_arena *arena, kd_sidecar sidecar, const char *path,
                                  kd_error *error) {
    const char *sidecar_path = kd_arena_format(arena, "%s.origin.json", path);
    KD_CHECK(KD_ALLOCATED(sidecar_path, error));
    size_t training_count = sidecar.marked ? kd_features_hash_training_rows(nullptr, sidecar.marked) : 0;
    if (!*sidecar.origin->encoder && training_count == 0)
        return kd_output_init_removal(output, sidecar_path, error);
    char *text;
    json_t *record = *sidecar.origin->encoder ? kd_origin_to_json(sidecar.origin) : json_object();
    bool is_complete = json_object_set_new(record, "first_row", hash_first_row(sidecar.first_row, sidecar.width)) == 0;
    if (training_count > 0)
        is_complete &= json_object_set_new(record, "training_rows",
                                           list_training_rows(arena, sidecar.marked, training_count)) == 0;
    KD_CHECK(kd_json_dump(&text, record, error));
    KD_CHECK(KD_ALLOCATED(kd_arena_adopt(arena, text) && is_complete, error));
    KD_CHECK(kd_output_open_nofollow(output, sidecar_path, error));
    kd_output_print(output, "%s\n", text);
    return KD_OK;
}
