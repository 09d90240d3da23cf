#include "formats/unpack.h"

#include "core/context.h"
#include "formats/zip.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zip.h>

enum { MAX_FILE_COUNT = 1 << 20, BUFFER_SIZE = 1 << 20 };

typedef struct extractor {
    const char *path, *member;
    zip_t *archive;
    size_t written_size, total_size;
    char *buffer;
    const kd_context *context;
} extractor;

static bool is_path_traversal(const char *name) {
    for (const char *component = name; *component;
         component += strcspn(component, "/\\"), component += *component != '\0')
        if (strcspn(component, "/\\") == 2 && strncmp(component, "..", 2) == 0)
            return true;
    return name[0] == '/' || name[0] == '\\';
}

/* Returns the path of the file `name` relative to `member`, or NULL if it does not belong to `member`. */
static const char *get_relative_path(const char *name, const char *member) {
    size_t length = strlen(member);
    if (kd_ends_with(name, "/") || kd_starts_with(kd_view_string(name), "__MACOSX/"))
        return nullptr;
    for (const char *component = name; length && *component;
         component += strcspn(component, "/"), component += *component != '\0')
        if (strncmp(component, member, length) == 0 && (!component[length] || component[length] == '/'))
            return component + length + (component[length] == '/');
    return length ? nullptr : name;
}

static kd_status validate_entries(extractor *state, zip_uint64_t entry_count, size_t size, kd_error *error) {
    size_t file_count = 0;
    size_t budget = kd_multiply_saturating(size, KD_MAX_COMPRESSION_RATIO);
    if (entry_count > MAX_FILE_COUNT)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: exceeds the limit of %d files in an archive", state->path,
                       MAX_FILE_COUNT);
    for (zip_uint64_t i = 0; i < entry_count; i++) {
        zip_stat_t entry;
        if (zip_stat_index(state->archive, i, 0, &entry) != 0)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: the archive is corrupt", state->path);
        if (is_path_traversal(entry.name))
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: the name \"%.200s\" points outside the target directory",
                           state->path, entry.name);
        if (!get_relative_path(entry.name, state->member))
            continue;
        if (entry.size > budget - state->total_size)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: \"%.200s\" declares more bytes than the file could hold",
                           state->path, entry.name);
        state->total_size += (size_t)entry.size;
        file_count++;
    }
    struct statvfs disk;
    if (statvfs(state->path, &disk) == 0 && disk.f_blocks > 0 && state->total_size / disk.f_frsize > disk.f_bavail)
        return KD_FAIL(error, KD_ERROR_SYSTEM, "%s: unpacking it takes %s MB, more than the disk has free", state->path,
                       kd_with_commas(state->total_size / 1000000).text);
    return file_count ? KD_OK
                      : KD_FAIL(error, KD_ERROR_INPUT, "%s: the archive has no \"%s\"", state->path, state->member);
}

static kd_status extract_entry(extractor *state, const zip_stat_t *entry, const char *path, kd_error *error) {
    kd_status status;
    zip_file_t *source = zip_fopen_index(state->archive, entry->index, 0);
    FILE *destination = nullptr;
    zip_uint64_t size = 0;
    zip_int64_t read_size = -1;
    KD_TRY(kd_make_parent_directories(path, error));
    destination = fopen(path, "wbe");
    while (source && destination) {
        read_size = zip_fread(source, state->buffer, BUFFER_SIZE);
        if (read_size <= 0)
            break;
        size += (zip_uint64_t)read_size;
        if (size > entry->size || fwrite(state->buffer, 1, (size_t)read_size, destination) != (size_t)read_size)
            break;
        state->written_size += (size_t)read_size;
        kd_progress progress = {"unpacking", "kB", state->written_size / 1000, state->total_size / 1000 + 1};
        KD_TRY(kd_report_progress(state->context, progress, error));
    }
    if (!destination || ferror(destination) || fflush(destination) != 0)
        KD_TRY(KD_FAIL_SYSTEM(error, errno, "write", path));
    if (read_size != 0 || size != entry->size)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: the data of \"%.200s\" is corrupt", state->path, entry->name);
done:
    if (source)
        zip_fclose(source);
    if (destination)
        fclose(destination);
    return status;
}

kd_status kd_unpack_archive(const char *archive, const char *member, const char *target, const kd_context *context,
                            kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    kd_string_view contents = {};
    int zip_error;
    int descriptor = open(archive, O_RDONLY | O_CLOEXEC);
    extractor state = {archive, member, zip_open(archive, ZIP_RDONLY, &zip_error),
                       .buffer = KD_NEW(&arena, char, BUFFER_SIZE), .context = context};
    KD_TRY(KD_ARENA_STATUS(&arena, error));
    KD_TRY(kd_file_map(&contents, archive, error));
    if (!state.archive)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: not a ZIP archive, or a corrupt one", archive);
    zip_uint64_t entry_count = (zip_uint64_t)zip_get_num_entries(state.archive, 0);
    KD_TRY(validate_entries(&state, entry_count, contents.length, error));
    for (zip_uint64_t i = 0; i < entry_count; i++) {
        zip_stat_t entry;
        if (zip_stat_index(state.archive, i, 0, &entry) != 0)
            continue;
        const char *relative_path = get_relative_path(entry.name, member);
        if (!relative_path)
            continue;
        const char *path = kd_arena_format(&arena, "%s%s%s", target, *relative_path ? "/" : "", relative_path);
        KD_TRY(KD_ALLOCATED(path, error));
        KD_TRY(extract_entry(&state, &entry, path, error));
    }
    if (syncfs(descriptor) != 0) /* one sync for all files, because the caller deletes the archive next */
        KD_TRY(KD_FAIL_SYSTEM(error, errno, "write", target));
done:
    if (descriptor >= 0)
        close(descriptor);
    if (state.archive)
        zip_discard(state.archive);
    kd_file_unmap(contents);
    kd_arena_free(&arena);
    return status;
}
