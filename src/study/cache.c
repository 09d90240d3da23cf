#include "study/cache.h"

#include "core/context.h"
#include "formats/file.h"
#include "study/cache_key.h"

/* The checksum ties the result and the output files to each other and to the cache key. */
static kd_status compute_checksum(kd_hash *out, kd_cache *cache, const kd_step *step, kd_error *error) {
    kd_file_version outputs;
    KD_CHECK(kd_hash_index_look_up(&outputs, &cache->index, step->directory, KD_HASHED_GENERATED, error));
    json_auto_t *parts = json_pack("[s, s, O?, O?]", strrchr(step->directory, '/'), outputs.hash.digits,
                                   json_object_get(step->record, "answer"), json_object_get(step->record, "notes"));
    char *text;
    KD_CHECK(kd_json_dump(&text, json_incref(parts), error));
    *out = kd_compute_sha256(kd_view_string(text));
    free(text);
    return KD_ALLOCATED(*out->digits, error);
}

static kd_status check_entry(bool *is_intact, kd_cache *cache, const kd_step *step, kd_error *error) {
    kd_hash checksum;
    KD_CHECK(compute_checksum(&checksum, cache, step, error));
    *is_intact = strcmp(checksum.digits, kd_get_json_string(step->record, "checksum")) == 0;
    return KD_OK;
}

static void get_record_path(char path[static PATH_MAX], const kd_step *step) {
    snprintf(path, PATH_MAX, "%s/" KD_RECORD_FILE_NAME, step->directory);
}

kd_status kd_cache_look_up(kd_cache *cache, kd_step *step, kd_error *error) {
    for (const kd_argument *argument = step->arguments.first; argument; argument = argument->next)
        if (argument->producer && !argument->producer->record)
            return KD_OK;
    kd_hash key;
    json_decref(step->input_stamps);
    KD_CHECK(KD_ALLOCATED(step->input_stamps = json_object(), error));
    KD_CHECK(kd_compute_cache_key(&key, step->input_stamps, &cache->index, step, error));
    const char *job_name = step->job->name;
    step->directory = kd_arena_format(cache->arena, "%s/%.*s-%.20s", cache->index.cache_directory,
                                      (int)strcspn(job_name, " "), job_name, key.digits);
    KD_CHECK(KD_ALLOCATED(step->directory, error));

    char path[PATH_MAX];
    get_record_path(path, step);
    if (kd_json_load(&step->record, path, nullptr) != KD_OK)
        return KD_OK;
    KD_CHECK(check_entry(&step->is_cached, cache, step, error));
    if (step->is_cached)
        return KD_OK;
    kd_emit_warning(cache->index.context, "%s: the cache entry %s has changed, so the step runs again", step->label,
                    step->directory);
    json_decref(step->record);
    step->record = nullptr;
    if (!cache->index.is_read_only)
        kd_remove_tree(step->directory);
    return KD_OK;
}

/* Returns the first input in `stamps` that `other_stamps` lacks or has with another value, or NULL. */
static const char *find_changed_input(json_t *stamps, json_t *other_stamps) {
    const char *name;
    json_t *stamp;
    json_object_foreach(stamps, name, stamp) {
        if (!json_equal(stamp, json_object_get(other_stamps, name)))
            return name;
    }
    return nullptr;
}

static kd_status check_inputs_unchanged(kd_cache *cache, const kd_step *step, kd_error *error) {
    kd_hash key;
    json_auto_t *stamps = json_object();
    KD_CHECK(KD_ALLOCATED(stamps, error));
    KD_CHECK(kd_compute_cache_key(&key, stamps, &cache->index, step, error));
    const char *name = find_changed_input(stamps, step->input_stamps);
    name = name ? name : find_changed_input(step->input_stamps, stamps);
    return name ? kd_report_changed_input(name, error) : KD_OK;
}

kd_status kd_cache_store(kd_cache *cache, kd_step *step, json_t *record, kd_error *error) {
    KD_CHECK(KD_ALLOCATED(step->record = record, error));
    kd_status status = check_inputs_unchanged(cache, step, error);
    if (status == KD_ERROR_INPUT)
        kd_remove_tree(step->directory);
    KD_CHECK(status);
    kd_hash checksum;
    char path[PATH_MAX];
    get_record_path(path, step);
    KD_CHECK(compute_checksum(&checksum, cache, step, error));
    KD_CHECK(KD_ALLOCATED(json_object_set_new(record, "checksum", json_string(checksum.digits)) == 0, error));
    return KD_WRITE(cache->index.context, error, kd_json_save(record, path, error));
}

kd_status kd_cache_verify(kd_cache *cache, const kd_step *step, kd_error *error) {
    bool is_intact;
    KD_CHECK(check_entry(&is_intact, cache, step, error));
    return is_intact ? KD_OK : kd_report_changed_input(step->directory, error);
}
