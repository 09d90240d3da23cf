#include "net/hub.h"

#include "core/context.h"
#include "formats/file.h"
#include "net/hub_api.h"
#include "net/retry.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

/* NULL when out of memory, which the arena records. */
#define FORMAT(source, ...) kd_arena_format(&(source)->arena, __VA_ARGS__)

/* Formats a path in the model's directory of the cache. */
#define FORMAT_ENTRY_PATH(source, format, ...)                                                                         \
    FORMAT(source, "%s/%s/" format, (source)->settings.cache_directory, (source)->entry, __VA_ARGS__)

/* A revision is a relative path below refs/. As in git, no component may be empty or begin with a dot. */
static bool is_valid_revision(const char *revision) {
    for (;; revision++) {
        size_t length = strcspn(revision, "/");
        if (length == 0 || *revision == '.')
            return false;
        revision += length;
        if (!*revision)
            return true;
    }
}

bool kd_is_hub_name(const char *name) {
    size_t owner_length = kd_measure_safe_name(name);
    if (owner_length == 0 || name[owner_length] != '/')
        return false;
    size_t model_length = kd_measure_safe_name(name + owner_length + 1);
    const char *suffix = name + owner_length + 1 + model_length;
    return model_length && (!*suffix || (*suffix == '@' && is_valid_revision(suffix + 1))) && !kd_file_exists(name);
}

/* Makes all further files come from `commit`. */
static kd_status select_commit(kd_source *source, const char *commit, kd_error *error) {
    source->revision = commit;
    source->directory = FORMAT_ENTRY_PATH(source, "snapshots/%s", commit);
    return KD_ARENA_STATUS(&source->arena, error);
}

kd_status kd_source_open(kd_source *source, const char *name, const kd_context *context, kd_error *error) {
    *source = (kd_source){.context = context};
    if (!kd_is_hub_name(name)) {
        if (!kd_is_directory(name))
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: neither a directory nor a Hub name of the form OWNER/MODEL",
                           name);
        source->name = source->directory = kd_arena_adopt(&source->arena, realpath(name, nullptr));
        return KD_ARENA_STATUS(&source->arena, error);
    }
    int owner_length = (int)strcspn(name, "/");
    int length = (int)strcspn(name, "@");
    source->name = FORMAT(source, "%s", name);
    source->repository = FORMAT(source, "%.*s", length, name);
    source->revision = FORMAT(source, "%s", name[length] ? name + length + 1 : "main");
    source->entry =
        FORMAT(source, "models--%.*s--%.*s", owner_length, name, length - owner_length - 1, name + owner_length + 1);
    KD_CHECK(kd_hub_settings_load(&source->settings, &source->arena, error));
    const char *commit = source->revision;
    if (!kd_is_hash(commit, KD_SHA1_DIGIT_COUNT))
        commit = kd_read_small_file(&source->arena, FORMAT_ENTRY_PATH(source, "refs/%s", source->revision));
    KD_CHECK(KD_ARENA_STATUS(&source->arena, error));
    return kd_is_hash(commit, KD_SHA1_DIGIT_COUNT) ? select_commit(source, commit, error) : KD_OK;
}

void kd_source_close(kd_source *source) {
    kd_arena_free(&source->arena);
}

/* Writes a record that saves later requests. It ignores errors, because a read-only cache is still usable. */
static void write_cache_record(const char *path, const char *text) {
    kd_output output = {};
    if (path && kd_make_parent_directories(path, nullptr) == KD_OK && kd_output_open(&output, path, nullptr) == KD_OK) {
        kd_output_print(&output, "%s", text);
        (void)kd_output_commit(&output, nullptr);
    }
    kd_output_release(&output);
}

/* Returns the path of the empty file that records that the selected commit has no `file_name`. */
static const char *format_absence_path(kd_source *source, const char *file_name) {
    return FORMAT_ENTRY_PATH(source, ".no_exist/%s/%s", source->revision, file_name);
}

static kd_status fetch_blob(kd_source *source, const char *file_name, const kd_hub_file *file, kd_error *error) {
    kd_status status;
    int lock = -1;
    const char *blob_path = FORMAT_ENTRY_PATH(source, "blobs/%s", file->etag);
    const char *partial_path = FORMAT_ENTRY_PATH(source, "blobs/%s.incomplete", file->etag);
    const char *lock_path =
        FORMAT(source, "%s/.locks/%s/%s.lock", source->settings.cache_directory, source->entry, file->etag);
    KD_TRY(KD_ARENA_STATUS(&source->arena, error));
    KD_TRY(kd_make_parent_directories(blob_path, error));
    KD_TRY(kd_make_parent_directories(lock_path, error));
    lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    /* Where the file system has no locks, the checksum still guards the result. */
    while (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        KD_TRY(kd_sleep_and_poll(source->context, "waiting for another process's download", error));
    if (kd_file_exists(blob_path))
        goto done;
    KD_TRY(kd_hub_download_file(partial_path, source, file_name, file, error));
    if (rename(partial_path, blob_path) != 0)
        KD_TRY(KD_FAIL_SYSTEM(error, errno, "write", blob_path));
done:
    if (lock >= 0)
        close(lock);
    return status;
}

/* Returns the path of `file_name` in the model's directory, or NULL if it is not there. */
static const char *find_local_file(kd_source *source, const char *file_name) {
    const char *path = source->directory ? FORMAT(source, "%s/%s", source->directory, file_name) : nullptr;
    return path && kd_file_exists(path) ? path : nullptr;
}

/* Adds the commit of `file` to the cache, and its contents if it exists. */
static kd_status cache_file(kd_source *source, const char *file_name, const kd_hub_file *file, kd_error *error) {
    if (!file->commit)
        return KD_OK;
    if (!source->directory) {
        write_cache_record(FORMAT_ENTRY_PATH(source, "refs/%s", source->revision), file->commit);
        KD_CHECK(select_commit(source, file->commit, error));
    }
    if (!file->etag || find_local_file(source, file_name))
        return KD_OK;
    KD_CHECK(fetch_blob(source, file_name, file, error));
    const char *link = FORMAT(source, "%s/%s", source->directory, file_name);
    const char *target = FORMAT(source, "../../blobs/%s", file->etag);
    KD_CHECK(KD_ARENA_STATUS(&source->arena, error));
    KD_CHECK(kd_make_parent_directories(link, error));
    if (symlink(target, link) != 0 && errno != EEXIST)
        return KD_FAIL_SYSTEM(error, errno, "write", link);
    return KD_OK;
}

/* Downloads `file_name` if the model has it.
 *
 * cached_path: a cached file of lower priority, or NULL. If there is one, a failed query causes only a warning. */
static kd_status fetch_file(kd_source *source, const char *file_name, const char *cached_path, kd_error *error) {
    const char *absence_path = source->directory ? format_absence_path(source, file_name) : nullptr;
    if ((absence_path && kd_file_exists(absence_path)) || (cached_path && source->has_failed_query))
        return KD_OK;
    const char *offline_variable = source->settings.offline_variable;
    if (offline_variable && !cached_path)
        return KD_OK;
    kd_hub_file file;
    kd_error cause;
    kd_status status = offline_variable ? KD_FAIL(&cause, KD_ERROR_INPUT, "%s enables offline mode", offline_variable)
                                        : kd_hub_query_file(&file, source, file_name, !cached_path, &cause);
    if (status == KD_OK)
        return cache_file(source, file_name, &file, error);
    if (!cached_path || status == KD_CANCELLED || status == KD_ERROR_MEMORY) {
        kd_error_copy(error, &cause);
        return status;
    }
    source->has_failed_query = true;
    kd_emit_warning(source->context,
                    "%s: using the cached %s. The cache does not record whether the model has %s, which would take "
                    "priority, and the Hub is unavailable: %s",
                    source->name, cached_path + kd_get_directory_length(cached_path), file_name, cause.message);
    return KD_OK;
}

/* Returns the first of the '|'-separated *file_names, and advances past it. */
static const char *take_file_name(kd_source *source, const char **file_names) {
    int length = (int)strcspn(*file_names, "|");
    const char *file_name = FORMAT(source, "%.*s", length, *file_names);
    *file_names += length + ((*file_names)[length] == '|');
    return file_name;
}

/* Sets *path to the first of `file_names` that is in the model's directory, or to NULL. */
static kd_status find_first_local_file(const char **path, kd_source *source, const char *file_names, kd_error *error) {
    for (*path = nullptr; *file_names && !*path;) {
        const char *file_name = take_file_name(source, &file_names);
        KD_CHECK(KD_ALLOCATED(file_name, error));
        if (!*file_name || file_name[kd_measure_safe_name(file_name)])
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: \"%.200s\" is not a plain file name", source->name, file_name);
        *path = find_local_file(source, file_name);
    }
    return KD_ARENA_STATUS(&source->arena, error);
}

/* Records the absence of the `file_names` before `found_name`. A mirror's HTTP 404 may name no commit, so this follows
 * the download of `found_name`. */
static void record_absent_files(kd_source *source, const char *file_names, const char *found_name) {
    for (const char *name; (name = take_file_name(source, &file_names)) && strcmp(name, found_name) != 0;) {
        const char *path = format_absence_path(source, name);
        if (path && !kd_file_exists(path))
            write_cache_record(path, "");
    }
}

kd_status kd_source_resolve_file(const char **path, kd_source *source, const char *file_names, kd_error *error) {
    for (const char *remaining = file_names; *remaining;) {
        const char *cached_path;
        KD_CHECK(find_first_local_file(&cached_path, source, remaining, error));
        const char *file_name = take_file_name(source, &remaining);
        KD_CHECK(KD_ALLOCATED(file_name, error));
        if (source->repository && !find_local_file(source, file_name))
            KD_CHECK(fetch_file(source, file_name, cached_path, error));
        *path = find_local_file(source, file_name);
        if (*path && source->repository && !source->has_failed_query)
            record_absent_files(source, file_names, file_name);
        KD_CHECK(KD_ARENA_STATUS(&source->arena, error));
        if (*path)
            return KD_OK;
    }
    if (source->settings.offline_variable)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the cache at %s has none of %s, and %s enables offline mode. Run once without it.",
                       source->name, source->settings.cache_directory, file_names, source->settings.offline_variable);
    if (!source->directory)
        return kd_hub_report_missing_model(source, 404, error);
    return KD_FAIL(error, KD_ERROR_INPUT, "%s: the model has none of the files %s", source->name, file_names);
}
