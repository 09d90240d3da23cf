#include "formats/content_hash.h"

#include "core/context.h"
#include "formats/file.h"

#include <errno.h>
#include <fts.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <time.h>

enum { SETTLING_SECONDS = 3, MIN_CACHED_SIZE = 8 << 20 };

typedef struct tree_walk {
    kd_tree tree;
    kd_tree_stamp stamp;
    time_t start_time;

    /* Set only in the pass that reads the contents. */
    const kd_context *context;
    FILE *hashes;
    size_t hashed_size;
    kd_hash last_hash;
} tree_walk;

static int compare_names(const FTSENT **left, const FTSENT **right) {
    return strcmp((*left)->fts_name, (*right)->fts_name);
}

static void add_to_stamp(tree_walk *walk, const char *relative_path, const struct stat *file_stat) {
    const uint64_t metadata[] = {kd_hash_string(kd_view_string(relative_path)),
                                 file_stat->st_ino,
                                 (uint64_t)file_stat->st_size,
                                 (uint64_t)file_stat->st_mtim.tv_sec,
                                 (uint64_t)file_stat->st_mtim.tv_nsec,
                                 (uint64_t)file_stat->st_ctim.tv_sec,
                                 (uint64_t)file_stat->st_ctim.tv_nsec};
    kd_tree_stamp *stamp = &walk->stamp;
    stamp->value =
        kd_derive_key(stamp->value, kd_hash_string((kd_string_view){(const char *)metadata, sizeof metadata}));
    stamp->byte_count += S_ISREG(file_stat->st_mode) ? (size_t)file_stat->st_size : 0;
    stamp->is_settled &= walk->start_time - file_stat->st_ctim.tv_sec >= SETTLING_SECONDS;
}

static kd_status hash_file(tree_walk *walk, const char *path, const char *relative_path, const struct stat *file_stat,
                           kd_error *error) {
    kd_string_view contents = {};
    KD_CHECK(kd_report_progress(
        walk->context,
        (kd_progress){"hashing inputs", "MB", walk->hashed_size >> 20, (walk->stamp.byte_count >> 20) + 1}, error));
    KD_CHECK(file_stat->st_size ? kd_file_map(&contents, path, error) : KD_OK);
    walk->last_hash = kd_compute_sha256(contents);
    walk->hashed_size += contents.length;
    kd_file_unmap(contents);
    fprintf(walk->hashes, "%s %s%c", walk->last_hash.digits, relative_path, 0);
    return KD_ALLOCATED(*walk->last_hash.digits, error);
}

static bool is_excluded(const tree_walk *walk, const FTSENT *entry) {
    const kd_tree *tree = &walk->tree;
    if (entry->fts_level == 0)
        return false;
    if (entry->fts_name[0] == '.')
        return true;
    if (entry->fts_info == FTS_D)
        return tree->cache_directory && kd_is_same_file(entry->fts_path, tree->cache_directory);
    return entry->fts_info == FTS_F && tree->is_included && !tree->is_included(entry->fts_path);
}

static kd_status walk_tree(tree_walk *walk, kd_error *error) {
    const char *path = walk->tree.path;
    FTS *entries = fts_open((char *[]){(char *)path, nullptr}, FTS_LOGICAL | FTS_NOCHDIR, compare_names);
    kd_status status = entries ? KD_OK : KD_FAIL_SYSTEM(error, errno, "read", path);
    for (FTSENT *entry; !status && (entry = fts_read(entries));) {
        const char *relative_path = entry->fts_path + kd_min(strlen(path), entry->fts_pathlen);
        relative_path += strspn(relative_path, "/");
        if (is_excluded(walk, entry))
            fts_set(entries, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS)
            status = KD_FAIL_SYSTEM(error, entry->fts_errno, "read", entry->fts_path);
        else if (walk->hashes && entry->fts_info == FTS_F)
            status = hash_file(walk, entry->fts_path, relative_path, entry->fts_statp, error);
        else if (!walk->hashes && (entry->fts_info == FTS_F || entry->fts_info == FTS_D))
            add_to_stamp(walk, relative_path, entry->fts_statp);
    }
    if (entries)
        fts_close(entries);
    return status;
}

/* Pointing a symbolic link elsewhere and back changes no timestamp of its target. */
static void add_links_to_stamp(tree_walk *walk) {
    const char *path = walk->tree.path;
    for (const char *end = path; *end;) {
        char prefix[PATH_MAX];
        struct stat link_stat;
        end = strchrnul(end + 1, '/');
        snprintf(prefix, sizeof prefix, "%.*s", (int)(end - path), path);
        if (lstat(prefix, &link_stat) == 0 && S_ISLNK(link_stat.st_mode))
            add_to_stamp(walk, "", &link_stat);
    }
}

kd_status kd_stamp_tree(kd_tree_stamp *out, kd_tree tree, kd_error *error) {
    tree_walk walk = {.tree = tree, .stamp.is_settled = true, .start_time = time(nullptr)};
    add_links_to_stamp(&walk);
    KD_CHECK(walk_tree(&walk, error));
    *out = walk.stamp;
    return KD_OK;
}

static kd_status hash_files(kd_hash *out, tree_walk *walk, kd_error *error) {
    const char *path = walk->tree.path;
    char *list = nullptr;
    size_t length = 0;
    KD_CHECK(KD_ALLOCATED(walk->hashes = open_memstream(&list, &length), error));
    kd_status status = walk_tree(walk, error);
    bool is_list_complete = fclose(walk->hashes) == 0;
    if (!kd_is_directory(path))
        *out = walk->last_hash;
    else
        *out = is_list_complete ? kd_compute_sha256((kd_string_view){list, length}) : (kd_hash){""};
    free(list);
    return status || *out->digits ? status
                                  : KD_FAIL(error, KD_ERROR_INPUT, "%s: is a device or a pipe, not a file", path);
}

kd_status kd_hash_tree(kd_hash *out, kd_tree tree, bool is_read_only, const kd_context *context, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    json_auto_t *cache_entry = nullptr;
    tree_walk walk = {.tree = tree, .context = context};
    KD_CHECK(kd_stamp_tree(&walk.stamp, tree, error));
    if (!tree.cache_directory || walk.stamp.byte_count < MIN_CACHED_SIZE || !walk.stamp.is_settled)
        return hash_files(out, &walk, error);

    const char *cache_path =
        kd_arena_format(&arena, "%s/hashes/%016" PRIx64 ".json", tree.cache_directory, walk.stamp.value);
    const char *digits;
    KD_CHECK(KD_ALLOCATED(cache_path, error));
    if (kd_json_load(&cache_entry, cache_path, nullptr) == KD_OK &&
        json_unpack(cache_entry, "{s:s}", "sha256", &digits) == 0) {
        snprintf(out->digits, sizeof out->digits, "%s", digits);
        return KD_OK;
    }
    kd_tree_stamp final_stamp;
    KD_CHECK(hash_files(out, &walk, error));
    KD_CHECK(kd_stamp_tree(&final_stamp, tree, error));
    if (is_read_only || final_stamp.value != walk.stamp.value)
        return KD_OK;
    json_decref(cache_entry);
    cache_entry = json_pack("{s:s}", "sha256", out->digits);
    KD_CHECK(KD_ALLOCATED(cache_entry, error));
    KD_CHECK(kd_make_parent_directories(cache_path, error));
    return KD_WRITE(context, error, kd_json_save(cache_entry, cache_path, error));
}
