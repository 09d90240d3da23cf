#include "encoders/images.h"

#include "core/context.h"
#include "encoders/bitmap.h"
#include "formats/file.h"

#include <errno.h>
#include <fts.h>
#include <libgen.h>

bool kd_holds_images(const char *path) {
    return kd_is_directory(path) || kd_is_image(path);
}

/* Returns the absolute form of `path`, without resolving its last component if that is a link. A directory's path
 * ends in a slash. */
static const char *make_absolute_path(kd_arena *arena, const char *path) {
    char *name_buffer = kd_arena_format(arena, "%s", path), *parent_buffer = kd_arena_format(arena, "%s", path);
    if (arena->has_failed)
        return nullptr;
    const char *name = basename(name_buffer);
    bool is_dot_path = strspn(name, "./") == strlen(name);
    const char *parent = kd_arena_adopt(arena, realpath(is_dot_path ? path : dirname(parent_buffer), nullptr));
    if (!parent)
        return nullptr;
    const char *directory = parent[1] ? parent : ""; /* the root adds no slash */
    const char *suffix = kd_is_directory(path) ? "/" : "";
    return is_dot_path ? kd_arena_format(arena, "%s%s", directory, suffix)
                       : kd_arena_format(arena, "%s/%s%s", directory, name, suffix);
}

/* Sets prefixes[i] to the part of paths[i] below the deepest directory that contains all the paths. Its images' ids
 * start with it. */
static kd_status find_prefixes(const char **prefixes, kd_arena *arena, const char *const *paths, size_t path_count,
                               kd_error *error) {
    size_t common_length = SIZE_MAX;
    for (size_t i = 0; i < path_count; i++) {
        if (!kd_file_exists(paths[i]))
            return KD_FAIL_SYSTEM(error, errno, "read", paths[i]);
        prefixes[i] = make_absolute_path(arena, paths[i]);
        KD_CHECK(KD_ALLOCATED(prefixes[i], error));
        size_t directory_length = 0;
        for (size_t c = 0; c < common_length && prefixes[i][c] && prefixes[i][c] == prefixes[0][c]; c++)
            directory_length = prefixes[i][c] == '/' ? c + 1 : directory_length;
        common_length = directory_length;
    }
    for (size_t i = 0; i < path_count; i++)
        prefixes[i] += common_length;
    return KD_OK;
}

static kd_status add_file(kd_images *images, const FTSENT *entry, const char *prefix, const char *relative_path,
                          kd_error *error) {
    kd_image_file file;
    if (!kd_reserve(&images->files, &images->capacity, images->file_count + 1, sizeof file) ||
        asprintf(&file.path, "%s%c%s%s", entry->fts_path, '\0', prefix, relative_path) < 0)
        return KD_NO_MEMORY(error);
    file.id = file.path + strlen(file.path) + 1;
    images->files[images->file_count++] = file;
    return KD_OK;
}

static kd_status visit_entry(kd_images *images, FTS *walk, FTSENT *entry, size_t root_length, const char *prefix,
                             kd_error *error) {
    if (entry->fts_info == FTS_DP || entry->fts_info == FTS_DC)
        return KD_OK;
    if (entry->fts_level > 0 && entry->fts_name[0] == '.') {
        images->hidden_file_count++;
        fts_set(walk, entry, FTS_SKIP);
        return KD_OK;
    }
    if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS)
        return KD_FAIL_SYSTEM(error, entry->fts_errno, "read", entry->fts_path);
    if (entry->fts_info == FTS_D)
        return KD_OK;
    if (!kd_is_image(entry->fts_path)) {
        if (images->other_file_count++ == 0)
            snprintf(images->other_file_example, sizeof images->other_file_example, "%s", entry->fts_path);
        return KD_OK;
    }
    const char *relative_path = entry->fts_path + kd_min(root_length, entry->fts_pathlen);
    return prefix ? add_file(images, entry, prefix, relative_path + strspn(relative_path, "/"), error)
                  : add_file(images, entry, "", entry->fts_path, error);
}

static kd_status search_path(kd_images *images, const char *path, const char *prefix, const kd_context *context,
                             kd_error *error) {
    FTS *walk = fts_open((char *[]){(char *)path, nullptr}, FTS_LOGICAL | FTS_NOCHDIR, nullptr);
    kd_status status = KD_ALLOCATED(walk, error);
    for (FTSENT *entry; !status && (entry = fts_read(walk));) {
        status = visit_entry(images, walk, entry, strlen(path), prefix, error);
        status = status ? status : kd_report_progress(context, (kd_progress){"finding images", "images", 0, 1}, error);
    }
    if (walk)
        fts_close(walk);
    return status;
}

static int compare_ids(const void *left, const void *right) {
    return strcmp(((const kd_image_file *)left)->id, ((const kd_image_file *)right)->id);
}

/* Sorts the files by id, and removes duplicates of a file that several paths reach. */
static void sort_files(kd_images *images) {
    qsort(images->files, images->file_count, sizeof *images->files, compare_ids);
    size_t unique_count = 1;
    for (size_t i = 1; i < images->file_count; i++) {
        if (compare_ids(&images->files[i], &images->files[unique_count - 1]) != 0)
            images->files[unique_count++] = images->files[i];
        else
            free(images->files[i].path);
    }
    images->file_count = unique_count;
}

kd_status kd_images_find(kd_images **out, const char *const *paths, size_t path_count, bool ids_as_given,
                         const kd_context *context, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    kd_images *images = kd_alloc(1, sizeof *images);
    const char **prefixes = KD_NEW(&arena, const char *, path_count);
    KD_TRY(KD_ALLOCATED(images && prefixes, error));
    KD_TRY(find_prefixes(prefixes, &arena, paths, path_count, error));
    for (size_t i = 0; i < path_count; i++)
        KD_TRY(search_path(images, paths[i], ids_as_given ? nullptr : prefixes[i], context, error));
    if (images->file_count == 0)
        KD_RAISE(error, KD_ERROR_INPUT, "%s: no images were found (%zu hidden and %zu other files were ignored)",
                 path_count ? paths[0] : "", images->hidden_file_count, images->other_file_count);
    if (images->hidden_file_count || images->other_file_count)
        kd_emit_warning(context, "ignored %zu hidden files and %zu other files that are not images%s%s",
                        images->hidden_file_count, images->other_file_count,
                        images->other_file_count ? ", such as " : "", images->other_file_example);
    sort_files(images);
    *out = images;
    images = nullptr;
done:
    kd_images_free(images);
    kd_arena_free(&arena);
    return status;
}

size_t kd_images_count(const kd_images *images) {
    return images->file_count;
}

kd_ids *kd_images_collect_ids(const kd_images *images) {
    kd_ids *ids = kd_ids_new();
    for (size_t i = 0; ids && i < images->file_count; i++)
        if (kd_ids_add(ids, kd_view_string(images->files[i].id)) == KD_NONE) {
            kd_ids_free(ids);
            return nullptr;
        }
    return ids;
}

void kd_images_free(kd_images *images) {
    if (!images)
        return;
    for (size_t i = 0; i < images->file_count; i++)
        free(images->files[i].path);
    free(images->files);
    free(images);
}
