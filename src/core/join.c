#include "core/join.h"

#include <ctype.h>
#include <limits.h>
#include <strings.h>
#include <uninorm.h>
#include <unistr.h>

/* Ids that differ as text are compared by their last path components: first three, then two, then the file name. */
static constexpr int MAX_DEPTH = 3;
static constexpr size_t MAX_KEY_LENGTH = 1024;

static bool is_separator(char character) {
    return character == '/' || character == '\\';
}

static bool is_utf8(kd_string_view text) {
    return !u8_check((const uint8_t *)text.start, text.length);
}

/* Only an image's extension counts, or "scene.1" and "scene.2" would be one image. */
static kd_string_view strip_extension(const char *id) {
    return (kd_string_view){id, strlen(id) - kd_get_image_extension_length(id)};
}

static kd_string_view get_last_components(kd_string_view path, int depth) {
    size_t start = path.length;
    while (start > 0 && (!is_separator(path.start[start - 1]) || --depth > 0))
        start--;
    return (kd_string_view){path.start + start, path.length - start};
}

/* Composes accents, which macOS stores decomposed in file names. Returns `text` itself if it is ASCII, too long or not
 * UTF-8. `text` may point into `buffer`. */
static kd_string_view normalize_to_nfc(char buffer[MAX_KEY_LENGTH], kd_string_view text) {
    uint8_t result[3 * MAX_KEY_LENGTH];
    size_t length = sizeof result, ascii_length = 0;
    while (ascii_length < text.length && !(text.start[ascii_length] & 0x80))
        ascii_length++;
    if (ascii_length == text.length || text.length > MAX_KEY_LENGTH || !is_utf8(text) ||
        !u8_normalize(UNINORM_NFC, (const uint8_t *)text.start, text.length, result, &length) ||
        length > MAX_KEY_LENGTH)
        return text;
    return (kd_string_view){memcpy(buffer, result, length), length};
}

/* Returns the last `depth` components of `id`, without an image extension and with forward slashes. */
static kd_string_view make_join_key(char buffer[MAX_KEY_LENGTH], const char *id, int depth) {
    kd_string_view key = get_last_components(strip_extension(id), depth);
    if (key.length > MAX_KEY_LENGTH)
        return key;
    for (size_t i = 0; i < key.length; i++)
        buffer[i] = (char)(is_separator(key.start[i]) ? '/' : key.start[i]);
    return normalize_to_nfc(buffer, (kd_string_view){buffer, key.length});
}

kd_string_view kd_get_directory_name(const char *id) {
    kd_string_view path = strip_extension(id), name = get_last_components(path, 1);
    return name.start == id ? name : get_last_components((kd_string_view){id, (size_t)(name.start - id) - 1}, 1);
}

/* Returns the name of the directory above the last `depth` components of `id`, which is empty if there is none. */
static kd_string_view get_parent_name(char buffer[MAX_KEY_LENGTH], const char *id, int depth) {
    kd_string_view suffix = get_last_components(strip_extension(id), depth);
    size_t length = suffix.start == id ? 0 : (size_t)(suffix.start - id) - 1;
    kd_string_view name = get_last_components((kd_string_view){id, length}, 1);
    return kd_are_strings_equal(name, kd_view_string(".")) ? kd_view_string("") : normalize_to_nfc(buffer, name);
}

/* Sets *is_shared if some directory above the last `depth` components has the same name in both lists. */
static kd_status find_shared_parent(bool *is_shared, const kd_ids *query_ids, const kd_ids *row_ids, int depth,
                                    kd_error *error) {
    [[gnu::cleanup(kd_ids_release)]] kd_ids *parents = kd_ids_new();
    char buffer[MAX_KEY_LENGTH];
    KD_CHECK(KD_ALLOCATED(parents, error));
    for (size_t i = 0; i < kd_ids_count(query_ids); i++) {
        kd_string_view parent = get_parent_name(buffer, kd_ids_get(query_ids, i), depth);
        KD_CHECK(KD_ALLOCATED(parent.length == 0 || kd_ids_add(parents, parent) != KD_NONE, error));
    }
    *is_shared = false;
    for (size_t i = 0; !*is_shared && kd_ids_count(parents) > 0 && i < kd_ids_count(row_ids); i++)
        *is_shared = kd_ids_find(parents, get_parent_name(buffer, kd_ids_get(row_ids, i), depth)) != KD_NONE;
    return KD_OK;
}

/* Two ids with the same suffix in different directories are one image only if the directory was renamed. That is not
 * so if the lists share another directory at that level, and a mere number, as in "cats/1.jpg", is no evidence of it.
 */
static bool are_parents_compatible(const char *query_id, const char *row_id, int depth, bool has_shared_parent) {
    char buffers[2][MAX_KEY_LENGTH];
    kd_string_view first = get_parent_name(buffers[0], query_id, depth);
    kd_string_view second = get_parent_name(buffers[1], row_id, depth);
    if (first.length == 0 || second.length == 0 || kd_are_strings_equal(first, second))
        return true;
    kd_string_view suffix = get_last_components(strip_extension(query_id), depth);
    return !has_shared_parent && strspn(suffix.start, "0123456789") < suffix.length;
}

/* Joins the unmatched queries whose key at this depth occurs once in each list. */
static kd_status join_by_suffix(uint32_t *rows, const kd_ids *query_ids, const kd_ids *row_ids, int depth,
                                kd_error *error) {
    typedef struct {
        uint32_t count[2], position[2];
    } key_matches;
    kd_status status;
    const kd_ids *lists[2] = {query_ids, row_ids};
    kd_ids *keys = kd_ids_new();
    key_matches *matches = kd_alloc(kd_ids_count(query_ids) + kd_ids_count(row_ids), sizeof *matches);
    bool has_shared_parent;
    KD_TRY(KD_ALLOCATED(keys && matches, error));
    KD_TRY(find_shared_parent(&has_shared_parent, query_ids, row_ids, depth, error));
    for (int list = 0; list < 2; list++)
        for (uint32_t i = 0; i < kd_ids_count(lists[list]); i++) {
            char buffer[MAX_KEY_LENGTH];
            uint32_t key = kd_ids_add(keys, make_join_key(buffer, kd_ids_get(lists[list], i), depth));
            KD_TRY(KD_ALLOCATED(key != KD_NONE, error));
            matches[key].count[list]++;
            matches[key].position[list] = i;
        }
    for (const key_matches *match = matches; match < matches + kd_ids_count(keys); match++)
        if (match->count[0] == 1 && match->count[1] == 1 && rows[match->position[0]] == KD_NONE &&
            are_parents_compatible(kd_ids_get(query_ids, match->position[0]), kd_ids_get(row_ids, match->position[1]),
                                   depth, has_shared_parent))
            rows[match->position[0]] = match->position[1];
done:
    free(matches);
    kd_ids_free(keys);
    return status;
}

static bool are_all_joined(const uint32_t *rows, size_t count) {
    while (count > 0 && rows[count - 1] != KD_NONE)
        count--;
    return count == 0;
}

kd_status kd_join_ids(uint32_t *rows, const kd_ids *query_ids, const kd_ids *row_ids, kd_match match, kd_error *error) {
    size_t count = kd_ids_count(query_ids);
    for (size_t i = 0; i < count; i++) {
        const char *id = kd_ids_get(query_ids, i);
        char buffer[MAX_KEY_LENGTH];
        rows[i] = kd_ids_find(row_ids, match == KD_MATCH_FOLDER ? normalize_to_nfc(buffer, kd_get_directory_name(id))
                                                                : kd_view_string(id));
    }
    for (int depth = MAX_DEPTH; match == KD_MATCH_NAME && depth > 0 && !are_all_joined(rows, count); depth--)
        KD_CHECK(join_by_suffix(rows, query_ids, row_ids, depth, error));
    return KD_OK;
}

static kd_status compare_by_join(kd_id_agreement *out, const kd_ids *first, const kd_ids *second, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    uint32_t *rows = KD_NEW(&arena, uint32_t, kd_ids_count(first));
    KD_CHECK(KD_ALLOCATED(rows, error));
    KD_CHECK(kd_join_ids(rows, first, second, KD_MATCH_NAME, error));
    *out = KD_IDS_UNRELATED;
    for (size_t i = 0; i < kd_ids_count(first) && *out != KD_IDS_CONFLICT; i++)
        if (rows[i] != KD_NONE)
            *out = rows[i] == i ? KD_IDS_AGREE : KD_IDS_CONFLICT;
    return KD_OK;
}

/* Sets *out to the file names of `ids` without what a header often loses: letter case, punctuation, and the "X" that R
 * puts before a digit. Names that become equal are merged. */
static kd_status simplify_ids(kd_ids **out, const kd_ids *ids, kd_error *error) {
    KD_CHECK(KD_ALLOCATED(*out = kd_ids_new(), error));
    for (size_t i = 0; i < kd_ids_count(ids); i++) {
        char buffer[MAX_KEY_LENGTH];
        kd_string_view name = get_last_components(strip_extension(kd_ids_get(ids, i)), 1);
        size_t length = 0;
        bool has_prefix = name.length > 1 && name.start[0] == 'X' && isdigit((unsigned char)name.start[1]);
        for (size_t j = has_prefix; j < kd_min(name.length, MAX_KEY_LENGTH); j++) {
            unsigned char character = (unsigned char)name.start[j];
            if (character > SCHAR_MAX || isalnum(character))
                buffer[length++] = (char)(character > SCHAR_MAX ? character : tolower(character));
        }
        KD_CHECK(KD_ALLOCATED(kd_ids_add(*out, (kd_string_view){buffer, length}) != KD_NONE, error));
    }
    return KD_OK;
}

kd_status kd_compare_id_lists(kd_id_agreement *out, const kd_ids *first, const kd_ids *second, kd_error *error) {
    KD_CHECK(compare_by_join(out, first, second, error));
    if (*out != KD_IDS_UNRELATED)
        return KD_OK;
    [[gnu::cleanup(kd_ids_release)]] kd_ids *simple_first = nullptr;
    [[gnu::cleanup(kd_ids_release)]] kd_ids *simple_second = nullptr;
    KD_CHECK(simplify_ids(&simple_first, first, error));
    KD_CHECK(simplify_ids(&simple_second, second, error));
    bool are_distinct =
        kd_ids_count(simple_first) == kd_ids_count(first) && kd_ids_count(simple_second) == kd_ids_count(second);
    return are_distinct ? compare_by_join(out, simple_first, simple_second, error) : KD_OK;
}

bool kd_is_same_file_name(const char *first_id, const char *second_id) {
    char buffers[2][MAX_KEY_LENGTH];
    return kd_are_strings_equal(make_join_key(buffers[0], first_id, 1), make_join_key(buffers[1], second_id, 1));
}

void kd_join_explain(kd_error *error, const char *id, size_t missing_count, size_t total_count, const kd_ids *row_ids,
                     const char *matrix_name) {
    kd_error_append(error, "%s has no row for image \"%.200s\" (%zu of %zu images are missing).\n", matrix_name, id,
                    missing_count, total_count);
    for (size_t i = 0; i < kd_ids_count(row_ids); i++)
        if (kd_is_same_file_name(id, kd_ids_get(row_ids, i))) {
            kd_error_append(error,
                            "It has \"%.200s\", but that file name alone does not identify the image, so the "
                            "directories must agree.",
                            kd_ids_get(row_ids, i));
            return;
        }
    for (size_t i = 0; i < kd_ids_count(row_ids); i++)
        if (strcasecmp(id, kd_ids_get(row_ids, i)) == 0) {
            kd_error_append(error, "It has \"%.200s\", and letter case counts.", kd_ids_get(row_ids, i));
            return;
        }
    if (!is_utf8(kd_view_string(id)))
        kd_error_append(error, "That name is not in UTF-8; save the file that has it as UTF-8. ");
    kd_error_append(error, "Its ids look like \"%.200s\".", kd_ids_get(row_ids, 0));
}

bool kd_join_would_match_by_directory(const char *id, const kd_ids *row_ids) {
    for (size_t i = 0; i < kd_ids_count(row_ids); i++)
        if (kd_are_strings_equal(kd_get_directory_name(id), kd_get_directory_name(kd_ids_get(row_ids, i))))
            return true;
    return false;
}

kd_status kd_features_group_by_directory(kd_features **out, const kd_features *features, kd_per_id per_id,
                                         kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    kd_ids *directories = kd_ids_new();
    const uint32_t *order = kd_ids_argsort(&arena, features->ids, features->row_count);
    uint32_t *directory_indices = KD_NEW(&arena, uint32_t, features->row_count),
             *group_sizes = KD_NEW(&arena, uint32_t, features->row_count);
    KD_TRY(KD_ALLOCATED(directories && !arena.has_failed, error));
    for (size_t i = 0; i < features->row_count; i++) {
        const char *id = kd_ids_get(features->ids, order[i]);
        char buffer[MAX_KEY_LENGTH];
        uint32_t directory_index = kd_ids_add(directories, normalize_to_nfc(buffer, kd_get_directory_name(id)));
        KD_TRY(KD_ALLOCATED(directory_index != KD_NONE, error));
        if (group_sizes[directory_index] && per_id == KD_PER_ID_REFUSE)
            KD_RAISE(error, KD_ERROR_INPUT,
                     "%s: the directory of \"%.200s\" has several rows; add --per-id first or --per-id mean",
                     features->name, id);
        directory_indices[i] = group_sizes[directory_index] && per_id == KD_PER_ID_FIRST ? KD_NONE : directory_index;
        group_sizes[directory_index] += directory_indices[i] != KD_NONE;
    }
    KD_TRY(kd_features_allocate(out, kd_ids_count(directories), features->width, directories, features->name, error));
    for (size_t i = 0; i < features->row_count; i++)
        for (size_t column = 0; directory_indices[i] != KD_NONE && column < features->width; column++)
            kd_features_get_row(*out, directory_indices[i])[column] +=
                kd_features_get_row(features, order[i])[column] / (float)group_sizes[directory_indices[i]];
    for (size_t i = 0; i < features->row_count; i++)
        if (directory_indices[i] != KD_NONE && kd_features_is_training_row(features, order[i]))
            KD_TRY(kd_features_mark_training_row(*out, directory_indices[i], error));
done:
    kd_ids_free(directories);
    kd_arena_free(&arena);
    return status;
}
