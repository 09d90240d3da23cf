#include "study/hash_index.h"

#include "encoders/bitmap.h"
#include "formats/file.h"

static bool is_step_output(const char *path) {
    static const char *const other_suffixes[] = {KD_RECORD_FILE_NAME, ".part", ".old", ".checkpoint"};
    for (size_t i = 0; i < KD_LENGTH(other_suffixes); i++)
        if (kd_ends_with(path, other_suffixes[i]))
            return false;
    return true;
}

kd_status kd_report_changed_input(const char *name, kd_error *error) {
    return KD_FAIL(error, KD_ERROR_INPUT, "%s changed while the study was running. Repeat the command.", name);
}

static kd_status record_input(kd_hash_index *index, json_t *previous_entry, const char *path, kd_hash hash,
                              kd_error *error) {
    if (previous_entry)
        return strcmp(kd_get_json_string(previous_entry, "sha256"), hash.digits) == 0
                   ? KD_OK
                   : kd_report_changed_input(path, error);
    json_t *input = json_pack("{s:o, s:s}", "file", kd_json_from_text(path), "sha256", hash.digits);
    return KD_ALLOCATED(json_array_append_new(index->inputs, input) == 0, error);
}

kd_status kd_hash_index_look_up(kd_file_version *out, kd_hash_index *index, const char *path, kd_hashed_kind kind,
                                kd_error *error) {
    static bool (*const filters[])(const char *) = {[KD_HASHED_IMAGES] = kd_is_image,
                                                    [KD_HASHED_GENERATED] = is_step_output};
    kd_tree tree = {path, filters[kind], index->cache_directory};
    kd_tree_stamp stamp;
    KD_CHECK(kd_stamp_tree(&stamp, tree, error));
    out->stamp = stamp.value;

    char key[PATH_MAX + 16];
    snprintf(key, sizeof key, "%d %s", (int)kind, path);
    json_t *entry = json_object_get(index->entries, key), *settled_stamp = json_object_get(entry, "stamp");
    if (settled_stamp && (uint64_t)json_integer_value(settled_stamp) == stamp.value) {
        snprintf(out->hash.digits, sizeof out->hash.digits, "%s", kd_get_json_string(entry, "sha256"));
        return KD_OK;
    }
    KD_CHECK(kd_hash_tree(&out->hash, tree, index->is_read_only, index->context, error));
    if (kind != KD_HASHED_GENERATED)
        KD_CHECK(record_input(index, entry, path, out->hash, error));
    entry = json_pack("{s:s, s:o*}", "sha256", out->hash.digits, "stamp",
                      stamp.is_settled ? json_integer((json_int_t)stamp.value) : nullptr);
    return KD_ALLOCATED(json_object_set_new_nocheck(index->entries, key, entry) == 0, error);
}
