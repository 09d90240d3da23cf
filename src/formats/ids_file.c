#include "formats/ids_file.h"

#include "core/join.h"
#include "formats/cell.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

static int get_stem_length(const char *path) {
    const char *dot = strrchr(path + kd_get_directory_length(path), '.');
    return dot ? (int)(dot - path) : (int)strlen(path);
}

char *kd_ids_path(const char *path) {
    char *ids;
    return asprintf(&ids, "%.*s.ids.txt", get_stem_length(path), path) < 0 ? nullptr : ids;
}

static kd_status parse_ids(kd_ids *ids, kd_string_view text, const char *path, kd_error *error) {
    char line_end = kd_detect_line_end(text);
    size_t duplicate_count = 0;
    for (size_t line = 1; text.length > 0; line++) {
        kd_string_view id = kd_trim_string(kd_take_line(&text, line_end));
        if (id.length == 0)
            continue;
        size_t previous_count = kd_ids_count(ids);
        uint32_t index = kd_ids_add(ids, id);
        KD_CHECK(KD_ALLOCATED(index != KD_NONE, error));
        if (index < previous_count && duplicate_count++ == 0)
            kd_error_set(error, "%s, line %zu: duplicate id \"%.200s\"", path, line, kd_ids_get(ids, index));
    }
    if (duplicate_count) {
        kd_error_append(error, " (%zu of %zu ids repeat an earlier one)", duplicate_count,
                        duplicate_count + kd_ids_count(ids));
        return KD_ERROR_INPUT;
    }
    return kd_ids_count(ids) ? KD_OK : KD_FAIL(error, KD_ERROR_INPUT, "%s: the file lists no ids", path);
}

static kd_status read_ids(kd_ids **out, const char *path, kd_error *error) {
    kd_status status;
    kd_string_view contents = {}, text;
    kd_ids *ids = kd_ids_new();
    KD_TRY(KD_ALLOCATED(ids, error));
    KD_TRY(kd_file_map(&contents, path, error));
    KD_TRY(kd_decode_text(&text, contents, path, error));
    KD_TRY(parse_ids(ids, text, path, error));
    *out = ids;
    ids = nullptr;
done:
    kd_ids_free(ids);
    kd_file_unmap(contents);
    return status;
}

static bool starts_with_header(const kd_ids *ids) {
    return kd_match_column_name(
        kd_view_string(kd_ids_get(ids, 0)),
        "id|ids|unique_id|image_id|image|images|image_name|file_name|file_names|name|names|stimulus|"
        "stimuli|item|items|concept|concepts");
}

/* A header is rejected, because reading it as an id would shift every index by one. */
kd_status kd_ids_load(kd_ids **out, const char *path, kd_error *error) {
    kd_ids *ids;
    KD_CHECK(read_ids(&ids, path, error));
    kd_status status =
        starts_with_header(ids)
            ? KD_FAIL(error, KD_ERROR_INPUT, "%s: \"%.100s\" in the first line looks like a header; list the ids alone",
                      path, kd_ids_get(ids, 0))
            : KD_OK;
    if (status == KD_OK)
        *out = ids;
    else
        kd_ids_free(ids);
    return status;
}

/* A list that claims to name a matrix's rows. */
typedef struct id_source {
    kd_ids *ids;      /* NULL if there is no such list */
    const char *path; /* NULL for the items */
} id_source;

static void free_source(const id_source *source) {
    kd_ids_free(source->ids);
}

static kd_status read_source(id_source *out, const char *path, kd_error *error) {
    struct stat link_status;
    KD_CHECK(KD_ALLOCATED(out->path = path, error));
    if (kd_file_exists(path))
        return read_ids(&out->ids, path, error);
    if (lstat(path, &link_status) == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: this link to a list of ids is broken; repair or remove it", path);
    return KD_OK;
}

/* Fails if `first` and `second` put some image in different rows. */
static kd_status check_sources_agree(const id_source *first, const id_source *second, const char *matrix_path,
                                     kd_error *error) {
    kd_id_agreement agreement = KD_IDS_UNRELATED;
    if (first->ids && second->ids && kd_ids_count(first->ids) == kd_ids_count(second->ids))
        KD_CHECK(kd_compare_id_lists(&agreement, first->ids, second->ids, error));
    if (agreement != KD_IDS_CONFLICT)
        return KD_OK;
    if (second->path)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: %s and %s list its ids in different orders; remove the list that is out of date",
                       matrix_path, first->path, second->path);
    return KD_FAIL(error, KD_ERROR_INPUT,
                   "%s: %s and --items list the images in different orders; copy the one that names its rows to "
                   "%.*s.ids.txt",
                   matrix_path, first->path, get_stem_length(matrix_path), matrix_path);
}

static bool is_newer(const char *path, const char *other_path) {
    struct stat status, other;
    if (stat(path, &status) != 0 || stat(other_path, &other) != 0)
        return false;
    return status.st_mtim.tv_sec != other.st_mtim.tv_sec ? status.st_mtim.tv_sec > other.st_mtim.tv_sec
                                                         : status.st_mtim.tv_nsec > other.st_mtim.tv_nsec;
}

typedef struct id_search {
    kd_arena arena;
    size_t row_count;
    const kd_ids *items;
} id_search;

static void free_search(id_search *search) {
    kd_arena_free(&search->arena);
}

/* Finds the list next to the matrix at `path`. thingsvision writes file_names.txt for its features.*, so for any other
 * matrix in that directory the list is only a guess, which must not contradict the items. */
static kd_status find_adjacent_list(id_source *out, id_search *search, const char *path, kd_error *error) {
    [[gnu::cleanup(free_source)]] id_source shared = {};
    int directory_length = kd_get_directory_length(path);
    const char *shared_path = kd_arena_format(&search->arena, "%.*s" KD_SHARED_IDS_FILE_NAME, directory_length, path);
    bool is_thingsvision = kd_starts_with(kd_view_string(path + directory_length), "features.");
    KD_CHECK(KD_ALLOCATED(shared_path, error));
    KD_CHECK(read_source(out, kd_arena_adopt(&search->arena, kd_ids_path(path)), error));
    if (out->ids && !(is_thingsvision && is_newer(shared_path, out->path)))
        return KD_OK;
    KD_CHECK(read_source(&shared, shared_path, error));
    if (out->ids)
        return check_sources_agree(out, &shared, path, error);
    if (shared.ids && !is_thingsvision && search->items && kd_ids_count(search->items) == search->row_count) {
        kd_id_agreement agreement;
        KD_CHECK(check_sources_agree(&shared, &(id_source){(kd_ids *)search->items, nullptr}, path, error));
        KD_CHECK(kd_compare_id_lists(&agreement, shared.ids, search->items, error));
        if (agreement == KD_IDS_UNRELATED || kd_ids_count(shared.ids) != search->row_count)
            return KD_OK;
    }
    *out = shared;
    shared.ids = nullptr;
    return KD_OK;
}

/* A symbolic link has the ids of its target, unless it has a list of its own. */
static kd_status find_list(id_source *out, id_search *search, const char *path, kd_error *error) {
    [[gnu::cleanup(free_source)]] id_source of_target = {};
    struct stat link_status;
    char target[PATH_MAX];
    KD_CHECK(find_adjacent_list(out, search, path, error));
    if (lstat(path, &link_status) != 0 || !S_ISLNK(link_status.st_mode) || !realpath(path, target))
        return KD_OK;
    KD_CHECK(find_adjacent_list(&of_target, search, target, error));
    if (out->ids)
        return check_sources_agree(out, &of_target, path, error);
    *out = of_target;
    of_target.ids = nullptr;
    return KD_OK;
}

static kd_status load_external_ids(kd_ids **out, bool *uses_items, const char *path, bool is_file, size_t row_count,
                                   const kd_ids *items, kd_error *error) {
    [[gnu::cleanup(free_search)]] id_search search = {.row_count = row_count, .items = items};
    [[gnu::cleanup(free_source)]] id_source source = {};
    if (is_file)
        KD_CHECK(find_list(&source, &search, path, error));
    *uses_items = !source.ids && items;
    if (*uses_items)
        KD_CHECK(KD_ALLOCATED(source.ids = kd_ids_copy(items), error));
    if (source.ids && kd_ids_count(source.ids) != row_count) {
        const char *hint = starts_with_header(source.ids) ? "; remove its header" : "";
        if (*uses_items)
            return KD_FAIL(error, KD_ERROR_INPUT, "%s has %zu rows, but --items lists %zu ids%s", path, row_count,
                           kd_ids_count(source.ids), hint);
        return KD_FAIL(error, KD_ERROR_INPUT, "%s has %zu rows, but %s lists %zu ids%s", path, row_count, source.path,
                       kd_ids_count(source.ids), hint);
    }
    *out = source.ids;
    source.ids = nullptr;
    return KD_OK;
}

kd_status kd_ids_load_sidecar(kd_ids **out, const kd_input *matrix, size_t row_count, const kd_ids *items,
                              kd_error *error) {
    bool uses_items;
    return load_external_ids(out, &uses_items, matrix->name, kd_is_file_input(matrix), row_count, items, error);
}

kd_status kd_resolve_ids(bool *uses_items, kd_array_reader *reader, size_t row_count, const kd_ids *items,
                         kd_error *error) {
    *uses_items = false;
    if (reader->ids)
        return KD_OK;
    bool is_file = reader->contents.start != nullptr;
    if (reader->tentative_ids && items && kd_ids_count(items) != row_count)
        items = nullptr; /* they are for another input */
    KD_CHECK(load_external_ids(&reader->ids, uses_items, reader->path, is_file, row_count, items, error));
    kd_id_agreement agreement = KD_IDS_CONFLICT;
    if (reader->ids && reader->tentative_ids)
        KD_CHECK(kd_compare_id_lists(&agreement, reader->tentative_ids, reader->ids, error));
    if (reader->tentative_ids && agreement == KD_IDS_CONFLICT) {
        kd_ids_free(reader->ids);
        reader->ids = reader->tentative_ids;
        reader->tentative_ids = nullptr;
        *uses_items = false;
    }
    return KD_OK;
}

kd_status kd_ids_file_compare(bool *is_equal, const char *path, const kd_ids *ids, kd_error *error) {
    kd_ids *listed_ids = nullptr;
    kd_status status = ids && kd_file_exists(path) ? read_ids(&listed_ids, path, error) : KD_OK;
    *is_equal = ids ? listed_ids && kd_ids_count(listed_ids) == kd_ids_count(ids) : !kd_file_exists(path);
    for (size_t i = 0; ids && *is_equal && i < kd_ids_count(ids); i++)
        *is_equal = strcmp(kd_ids_get(listed_ids, i), kd_ids_get(ids, i)) == 0;
    kd_ids_free(listed_ids);
    return status == KD_ERROR_INPUT ? KD_OK : status;
}

/* Sets *uses_sidecar if `path` is a readable matrix without internal ids. */
static kd_status check_uses_sidecar(bool *uses_sidecar, const char *path, kd_error *error) {
    kd_array_reader reader = {};
    kd_status status =
        kd_file_exists(path) ? kd_array_reader_open(&reader, &(kd_input){.name = path}, error) : KD_ERROR_INPUT;
    *uses_sidecar = status == KD_OK && !reader.ids;
    kd_array_reader_close(&reader);
    return status == KD_ERROR_INPUT ? KD_OK : status;
}

/* Fails if writing the sidecar would change another matrix's ids. All matrices with stem X share X.ids.txt, and any
 * matrix without ids uses its directory's file_names.txt. Creating X.ids.txt next to a non-NumPy file is allowed,
 * because a conversion does that. */
static kd_status check_sibling_files(kd_arena *arena, const char *path, const char *sidecar_path, const kd_ids *ids,
                                     kd_error *error) {
    static const char *const extensions[] = {".npy", ".npz",         ".mat", ".h5",  ".hdf5", ".pt",
                                             ".pth", ".safetensors", ".csv", ".tsv", ".txt"};
    const char *shared_path =
        kd_arena_format(arena, "%.*s" KD_SHARED_IDS_FILE_NAME, kd_get_directory_length(path), path);
    bool matches_shared;
    bool replaces_sidecar = kd_file_exists(sidecar_path);
    KD_CHECK(KD_ALLOCATED(shared_path, error));
    KD_CHECK(kd_ids_file_compare(&matches_shared, shared_path, ids, error));
    for (size_t i = 0; i < KD_LENGTH(extensions); i++) {
        const char *sibling_path = kd_arena_format(arena, "%.*s%s", get_stem_length(path), path, extensions[i]);
        KD_CHECK(KD_ALLOCATED(sibling_path, error));
        bool is_numpy = i < 2;
        bool is_affected = is_numpy && (replaces_sidecar || (ids && !matches_shared)) && kd_file_exists(sibling_path);
        if (!is_numpy && replaces_sidecar)
            KD_CHECK(check_uses_sidecar(&is_affected, sibling_path, error));
        if (is_affected && !kd_ends_with(path, extensions[i]))
            return KD_FAIL(error, KD_ERROR_INPUT, "%s: writing it would change the ids of %s; choose another name",
                           path, sibling_path);
    }
    if (!ids && !matches_shared)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: the matrix has no ids, and would be read with those in %s; choose another directory", path,
                       shared_path);
    return KD_OK;
}

kd_status kd_ids_write_sidecar(kd_output *output, kd_arena *arena, const kd_ids *ids, const char *matrix_path,
                               kd_error *error) {
    bool is_equal;
    const char *path = kd_arena_adopt(arena, kd_ids_path(matrix_path));
    KD_CHECK(KD_ALLOCATED(path, error));
    KD_CHECK(kd_ids_file_compare(&is_equal, path, ids, error));
    if (ids && is_equal)
        return KD_OK;
    KD_CHECK(check_sibling_files(arena, matrix_path, path, ids, error));
    if (!ids)
        return kd_output_init_removal(output, path, error);
    KD_CHECK(kd_output_open_nofollow(output, path, error));
    for (size_t i = 0; i < kd_ids_count(ids); i++) {
        kd_output_write(output, kd_ids_get(ids, i), strlen(kd_ids_get(ids, i)));
        kd_output_write(output, "\n", 1);
    }
    return KD_OK;
}
