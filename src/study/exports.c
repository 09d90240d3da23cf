#include "study/exports.h"

#include "core/context.h"
#include "formats/content_hash.h"
#include "formats/file.h"
#include "study/study.h"

#include <ctype.h>
#include <dirent.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

static constexpr size_t MAX_NAME_LENGTH = 60;

/* A manifest is an object with a key "SHA256 NAME" for each copy. */
typedef struct output_exporter {
    kd_call *call;
    const char *directory, *manifest_path;
    json_t *names;    /* of this run's copies, as keys */
    json_t *manifest; /* this run's copies */
    json_t *known;    /* those and the copies of earlier runs */
} output_exporter;

/* Returns a file name without extension for a step's output, such as "THINGS.clip.seed0". */
static const char *format_file_stem(kd_arena *arena, const kd_step *step) {
    const kd_listing *listing = &step->listing;
    const char *parts[] = {listing->name, listing->encoder, listing->learner};
    char stem[KD_LENGTH(parts) * (MAX_NAME_LENGTH + 1) + 1] = "", *end = stem;
    for (size_t i = 0; i < KD_LENGTH(parts); i++) {
        for (size_t k = 0; parts[i][k] && k < MAX_NAME_LENGTH; k++) {
            bool is_safe = isalnum((unsigned char)parts[i][k]) || (k > 0 && parts[i][k] == '-');
            *end++ = (char)(is_safe ? parts[i][k] : '_');
        }
        if (*parts[i])
            *end++ = '.';
    }
    if (listing->has_seed)
        return kd_arena_format(arena, "%sseed%" PRIu64, stem, step->listed_seed);
    return kd_arena_format(arena, "%s" KD_BASE_NAME, stem);
}

static kd_status choose_name(output_exporter *exporter, kd_step *step) {
    kd_arena *arena = &exporter->call->arena;
    const char *subdirectory = step->job == &kd_train_job ? KD_MODELS_DIRECTORY : KD_TABLES_DIRECTORY;
    const char *stem = format_file_stem(arena, step), *extension = strrchr(step->output, '.');
    KD_CHECK(KD_ALLOCATED(stem, exporter->call->error));
    const char *name = kd_arena_format(arena, "%s/%s%s", subdirectory, stem, extension);
    for (unsigned number = 2; name && json_object_get(exporter->names, name); number++)
        name = kd_arena_format(arena, "%s/%s.%u%s", subdirectory, stem, number, extension);
    step->exported_name = name;
    return KD_ALLOCATED(name && json_object_set_new(exporter->names, name, json_true()) == 0, exporter->call->error);
}

/* Sets *key to the manifest key that the file at `path` has under `name`. */
static kd_status make_key(const char **key, kd_call *call, const char *path, const char *name) {
    kd_hash hash;
    KD_CHECK(KD_ALLOCATED(path, call->error));
    KD_CHECK(kd_hash_tree(&hash, (kd_tree){.path = path}, true, call->context, call->error));
    return KD_ALLOCATED(*key = kd_arena_format(&call->arena, "%s %s", hash.digits, name), call->error);
}

static const char *get_source_path(kd_call *call, const kd_step *step) {
    return kd_arena_format(&call->arena, "%s/%s", step->directory, step->output);
}

static const char *get_copy_path(const output_exporter *exporter, const char *name) {
    return kd_arena_format(&exporter->call->arena, "%s/%s", exporter->directory, name);
}

/* Kindred 0.2 linked to the cache instead of copying from it. */
static bool is_cache_link(const char *path) {
    static const char prefix[] = "../" KD_STEPS_DIRECTORY "/";
    char target[sizeof prefix] = "";
    return readlink(path, target, sizeof target - 1) > 0 && strcmp(target, prefix) == 0;
}

/* Adds the step's output to the manifest, and sets *needs_copy unless an identical copy exists. */
static kd_status plan_copy(bool *needs_copy, output_exporter *exporter, kd_step *step) {
    kd_call *call = exporter->call;
    const char *key, *existing_key;
    KD_CHECK(choose_name(exporter, step));
    const char *path = get_copy_path(exporter, step->exported_name);
    KD_CHECK(KD_ALLOCATED(path, call->error));
    KD_CHECK(make_key(&key, call, get_source_path(call, step), step->exported_name));
    KD_CHECK(KD_ALLOCATED(json_object_set_new(exporter->manifest, key, json_true()) == 0 &&
                              json_object_set_new(exporter->known, key, json_true()) == 0,
                          call->error));
    *needs_copy = true;
    struct stat link_stat;
    if (lstat(path, &link_stat) != 0 || is_cache_link(path))
        return KD_OK;
    KD_CHECK(make_key(&existing_key, call, path, step->exported_name));
    *needs_copy = strcmp(key, existing_key) != 0 || S_ISLNK(link_stat.st_mode);
    if (json_object_get(exporter->known, existing_key))
        return KD_OK;
    return KD_FAIL(call->error, KD_ERROR_INPUT,
                   "%s was changed or is not from a study, and this one would replace it. Move or delete it, and "
                   "repeat the command.",
                   path);
}

static kd_status copy_output(const output_exporter *exporter, const kd_step *step) {
    kd_call *call = exporter->call;
    [[gnu::cleanup(kd_release_mapping)]] kd_string_view contents = {};
    [[gnu::cleanup(kd_output_release)]] kd_output output = {};
    const char *source = get_source_path(call, step), *path = get_copy_path(exporter, step->exported_name);
    KD_CHECK(KD_ALLOCATED(source && path, call->error));
    KD_CHECK(kd_file_map(&contents, source, call->error));
    KD_CHECK(kd_make_parent_directories(path, call->error));
    KD_CHECK(kd_output_open_nofollow(&output, path, call->error));
    output.context = call->context;
    kd_output_write(&output, contents.start, contents.length);
    return kd_output_commit(&output, call->error);
}

/* Removes the file if it is an earlier run's copy, and neither changed nor write-protected. */
static kd_status remove_if_stale(const output_exporter *exporter, const char *name) {
    kd_call *call = exporter->call;
    const char *key, *path = name ? get_copy_path(exporter, name) : nullptr;
    KD_CHECK(KD_ALLOCATED(path, call->error));
    if (json_object_get(exporter->names, name))
        return KD_OK;
    bool is_stale = is_cache_link(path);
    if (!is_stale && kd_check_writable(path, nullptr) == KD_OK && make_key(&key, call, path, name) == KD_OK)
        is_stale = json_object_get(exporter->known, key);
    if (is_stale)
        unlink(path);
    return KD_OK;
}

static kd_status remove_stale_copies(const output_exporter *exporter, const char *subdirectory) {
    const char *path = get_copy_path(exporter, subdirectory);
    kd_status status = KD_ALLOCATED(path, exporter->call->error);
    DIR *entries = path ? opendir(path) : nullptr;
    for (const struct dirent *entry; !status && entries && (entry = readdir(entries));)
        status =
            remove_if_stale(exporter, kd_arena_format(&exporter->call->arena, "%s/%s", subdirectory, entry->d_name));
    if (entries)
        closedir(entries);
    return status;
}

/* needs_copy: [the number of steps]. The first manifest covers both runs, in case this one is killed. */
static kd_status replace_copies(const output_exporter *exporter, const kd_step *steps, const bool *needs_copy) {
    const kd_context *context = exporter->call->context;
    kd_error *error = exporter->call->error;
    KD_CHECK(KD_WRITE(context, error, kd_json_save(exporter->known, exporter->manifest_path, error)));
    for (const kd_step *step = steps; step; step = step->next)
        if (*needs_copy++)
            KD_CHECK(KD_WRITE(context, error, copy_output(exporter, step)));
    KD_CHECK(remove_stale_copies(exporter, KD_MODELS_DIRECTORY));
    KD_CHECK(remove_stale_copies(exporter, KD_TABLES_DIRECTORY));
    return KD_WRITE(context, error, kd_json_save(exporter->manifest, exporter->manifest_path, error));
}

kd_status kd_export_outputs(kd_call *call, const char *directory, kd_step *steps) {
    json_auto_t *names = json_object(), *manifest = json_object(), *known = nullptr;
    size_t step_count = 0;
    for (const kd_step *step = steps; step; step = step->next)
        step_count++;
    bool *needs_copy = KD_NEW(&call->arena, bool, step_count);
    const char *manifest_path = kd_arena_format(&call->arena, "%s/" KD_MANIFEST_FILE_NAME, directory);
    KD_CHECK(KD_ALLOCATED(names && manifest && needs_copy && manifest_path, call->error));
    KD_CHECK(kd_file_exists(manifest_path) ? kd_json_load(&known, manifest_path, call->error)
                                           : KD_ALLOCATED(known = json_object(), call->error));
    output_exporter exporter = {call, directory, manifest_path, names, manifest, known};
    size_t index = 0;
    for (kd_step *step = steps; step; step = step->next, index++)
        if (step->listing.list)
            KD_CHECK(plan_copy(&needs_copy[index], &exporter, step));
    return replace_copies(&exporter, steps, needs_copy);
}
