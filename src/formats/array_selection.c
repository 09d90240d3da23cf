#include "formats/array_selection.h"

#include "core/join.h"
#include "formats/cell.h"
#include "formats/ids_file.h"

#include <limits.h>
#include <strings.h>

static const char MATRIX_NAMES[] = "features|representations|embeddings|rdms|betas";
static const char COLUMN_NAMES[] = "columns|column_names|colnames|feature_names|dimension_names|dim_names|"
                                   "voxel_id|voxel_ids|voxel_names";

/* The arrays that must be the ids, in the order of preference. */
static const char ID_NAMES[] = "ids|file_names|image_names|names|paths|images";

/* The words of which other names of ids consist, as in "stimuli_name". */
static const char ID_WORDS[] = "id|ids|file|files|filename|filenames|name|names|image|images|img|imgs|path|paths|stim|"
                               "stimulus|stimuli|item|items|concept|concepts|row|rownames|unique|list";

static const char *get_name(const kd_container *container, size_t index) {
    return kd_ids_get(container->names, index);
}

static kd_string_view get_leaf(const char *name) {
    return kd_view_string(name + kd_get_directory_length(name));
}

/* Removes the next word from *cursor. It is empty at the end. */
static kd_string_view take_word(const char **cursor) {
    *cursor += strspn(*cursor, "/_");
    kd_string_view word = {*cursor, strcspn(*cursor, "/_")};
    *cursor += word.length;
    return word;
}

static bool has_word(const char *name, kd_string_view word) {
    for (kd_string_view other; (other = take_word(&name)).length > 0;)
        if (other.length == word.length && strncasecmp(other.start, word.start, word.length) == 0)
            return true;
    return false;
}

static bool is_in_group(const char *name, const char *group) {
    return !group || (kd_starts_with(kd_view_string(name), group) && name[strlen(group)] == '/');
}

static bool is_numeric(const kd_entry *entry) {
    return entry->kind == KD_ARRAY_ENTRY && !kd_array_is_text(&entry->array);
}

typedef struct array_selector {
    kd_container *container;
    const char *group; /* or NULL for the whole file */
    const kd_array_request *request;
    kd_array_choice choice;
} array_selector;

typedef bool entry_predicate(const array_selector *selector, size_t index);

/* Sets the choice to the entries of the group that satisfy `predicate`, and returns their number. */
static size_t collect_entries(array_selector *selector, entry_predicate *predicate) {
    const kd_container *container = selector->container;
    selector->choice.entry_count = 0;
    for (uint32_t i = 0; i < kd_ids_count(container->names); i++)
        if (container->entries[i].kind != KD_FRAME_PART_ENTRY && is_in_group(get_name(container, i), selector->group) &&
            predicate(selector, i))
            selector->choice.entries[selector->choice.entry_count++] = i;
    return selector->choice.entry_count;
}

static bool is_any(const array_selector *, size_t) {
    return true;
}

static bool is_candidate(const array_selector *selector, size_t index) {
    const kd_entry *entry = &selector->container->entries[index];
    size_t min_axis_count = selector->request->accepts_vectors ? 1 : 2;
    return entry->kind == KD_FRAME_ENTRY ||
           (is_numeric(entry) && kd_shape_count_long_axes(entry->array.shape) >= min_axis_count);
}

static bool is_accepted(const array_selector *selector, size_t index) {
    const kd_entry *entry = &selector->container->entries[index];
    const kd_array_request *request = selector->request;
    return is_candidate(selector, index) &&
           (entry->kind == KD_FRAME_ENTRY || !request->accepts || request->accepts(&entry->array, request->state));
}

/* An unreadable array counts, so that no other is selected in its place. */
static bool is_conventional(const array_selector *selector, size_t index) {
    const char *names = selector->request->names ? selector->request->names : MATRIX_NAMES;
    return kd_match_column_name(get_leaf(get_name(selector->container, index)), names) &&
           (is_candidate(selector, index) || selector->container->entries[index].kind == KD_UNREADABLE_ENTRY);
}

static bool is_meadows_participant(const array_selector *selector, size_t index) {
    return kd_starts_with(kd_view_string(get_name(selector->container, index)), "rdmutv_");
}

/* Whether the names are equal except for one component, which is a number in both. */
static bool differ_by_index(const char *first, const char *second) {
    size_t start = 0;
    for (size_t i = 0; first[i] && first[i] == second[i]; i++)
        start = first[i] == '/' ? i + 1 : start;
    const char *first_end = first + start + strspn(first + start, "0123456789");
    const char *second_end = second + start + strspn(second + start, "0123456789");
    return first_end > first + start && second_end > second + start && (*first_end == '/' || !*first_end) &&
           strcmp(first_end, second_end) == 0;
}

static bool is_resolved(const array_selector *selector) {
    const kd_array_choice *choice = &selector->choice;
    if (choice->entry_count <= 1 || !selector->request->accepts_series)
        return choice->entry_count == 1;
    for (size_t i = 1; i < choice->entry_count; i++)
        if (!differ_by_index(get_name(selector->container, choice->entries[0]),
                             get_name(selector->container, choice->entries[i])))
            return false;
    return true;
}

/* Whether the group consists of vectors of one length that are named after images. A few vectors with other names may
 * as well be columns. */
static bool holds_rows(array_selector *selector) {
    constexpr size_t MIN_UNCONFIRMED_COUNT = 16;
    const kd_container *container = selector->container;
    size_t entry_count = collect_entries(selector, is_any);
    const uint32_t *entries = selector->choice.entries;
    for (size_t i = 0; i < entry_count; i++) {
        const kd_entry *entry = &container->entries[entries[i]];
        if (!is_numeric(entry) || kd_shape_count_long_axes(entry->array.shape) > 1 ||
            kd_shape_count_elements(entry->array.shape) !=
                kd_shape_count_elements(container->entries[entries[0]].array.shape))
            return false;
    }
    if (entry_count < 2)
        return false;
    char path[4096];
    snprintf(path, sizeof path, "%.*s" KD_SHARED_IDS_FILE_NAME, kd_get_directory_length(container->path),
             container->path);
    const char *first_name = get_name(container, entries[0]);
    return entry_count >= MIN_UNCONFIRMED_COUNT || kd_get_image_extension_length(first_name) > 0 ||
           differ_by_index(first_name, get_name(container, entries[1])) || kd_file_exists(path);
}

static kd_status report_candidates(array_selector *selector, kd_error *error) {
    constexpr size_t MAX_LISTED_COUNT = 12;
    const kd_container *container = selector->container;
    if (collect_entries(selector, is_any) == 0) {
        selector->group = nullptr;
        collect_entries(selector, is_any);
    }
    size_t entry_count = selector->choice.entry_count;
    if (entry_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: the file has no arrays", container->path);
    kd_error_set(error, "%s: name the array to read, as %s:NAME. The file has: ", container->path, container->path);
    for (size_t i = 0; i < kd_min(entry_count, MAX_LISTED_COUNT); i++)
        kd_error_append(error, "%s%.60s", i ? ", " : "", get_name(container, selector->choice.entries[i]));
    if (entry_count > MAX_LISTED_COUNT)
        kd_error_append(error, " and %zu more", entry_count - MAX_LISTED_COUNT);
    return KD_ERROR_INPUT;
}

static bool find_data(array_selector *selector) {
    if (selector->request->accepts_series && collect_entries(selector, is_meadows_participant) > 0)
        return true;
    if (collect_entries(selector, is_conventional) > 0)
        return is_resolved(selector);
    if (!selector->request->accepts_vectors && holds_rows(selector))
        return selector->choice.are_rows = true;
    if (collect_entries(selector, is_accepted) > 0 || collect_entries(selector, is_candidate) > 0)
        return is_resolved(selector);
    return collect_entries(selector, is_any) == 1;
}

/* Returns `key` as the listing spells it: without HDF5's leading slash, and with slashes for MATLAB's dots. */
static const char *normalize_key(kd_container *container, const char *key) {
    char *normalized = kd_arena_format(&container->arena, "%s", key + (*key == '/'));
    for (size_t i = 0; normalized && i < kd_ids_count(container->names); i++)
        if (strcmp(get_name(container, i), normalized) == 0 || is_in_group(get_name(container, i), normalized))
            return normalized;
    for (char *dot = normalized; dot && (dot = strchr(dot, '.'));)
        *dot = '/';
    return normalized;
}

kd_status kd_select_arrays(kd_array_choice *out, kd_container *container, const char *key,
                           const kd_array_request *request, kd_error *error) {
    if (container->kindred_kind && !key)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: this is a Kindred %.40s, not a matrix of data", container->path,
                       container->kindred_kind);
    array_selector selector = {container,
                               key ? normalize_key(container, key) : nullptr,
                               request,
                               {KD_NEW(&container->arena, uint32_t, kd_ids_count(container->names) + 1), 1, false}};
    KD_CHECK(KD_ARENA_STATUS(&container->arena, error));
    selector.choice.entries[0] = key ? kd_ids_find(container->names, kd_view_string(selector.group)) : KD_NONE;
    if (selector.choice.entries[0] == KD_NONE && !find_data(&selector))
        return report_candidates(&selector, error);
    *out = selector.choice;
    return KD_OK;
}

/* How well the name of one array suggests that it holds the ids of another. */
typedef struct id_affinity {
    bool has_id_name;    /* whether it has only ID_WORDS and words of the other's name, as "train_ids" for "train_x" */
    size_t shared_count; /* the number of those shared words */
    int rank;            /* in ID_NAMES, from 1, or INT_MAX */
} id_affinity;

static id_affinity measure_affinity(const char *candidate, const char *array_name) {
    int rank = kd_match_column_name(get_leaf(candidate), ID_NAMES);
    id_affinity affinity = {.has_id_name = true, .rank = rank ? rank : INT_MAX};
    bool has_id_word = rank > 0;
    const char *leaf = get_leaf(candidate).start;
    for (kd_string_view word; (word = take_word(&candidate)).length > 0;) {
        bool is_id_word = kd_match_column_name(word, ID_WORDS) || (rank > 0 && word.start >= leaf);
        bool is_shared = !is_id_word && has_word(array_name, word);
        has_id_word |= is_id_word;
        affinity.shared_count += is_shared;
        affinity.has_id_name &= is_id_word || is_shared || kd_match_column_name(word, "pattern|descriptors");
    }
    affinity.has_id_name &= has_id_word;
    return affinity;
}

typedef struct id_candidate {
    uint32_t index;
    id_affinity affinity;
    kd_array array;
    kd_ids *ids;       /* NULL if they repeat */
    const char *rival; /* the name of an equally good candidate that contradicts this one, or NULL */
} id_candidate;

/* Returns a positive number if `first` is preferred, and 0 if only their rank could decide. */
static int compare_candidates(const id_candidate *first, const id_candidate *second) {
    if (first->affinity.shared_count != second->affinity.shared_count)
        return first->affinity.shared_count > second->affinity.shared_count ? 1 : -1;
    if ((first->affinity.rank == 1) != (second->affinity.rank == 1))
        return first->affinity.rank == 1 ? 1 : -1;
    return !second->ids - !first->ids;
}

/* Makes `best` the better of the two candidates, and leaves the other in `candidate`. Two lists that label the rows
 * differently are both right, but two that put the same ids in different rows contradict each other. */
static kd_status keep_better(id_candidate *best, id_candidate *candidate, const kd_container *container,
                             kd_error *error) {
    int order = best->index == KD_NONE ? 1 : compare_candidates(candidate, best);
    if (order == 0 && best->ids) {
        kd_id_agreement agreement;
        KD_CHECK(kd_compare_id_lists(&agreement, best->ids, candidate->ids, error));
        if (agreement == KD_IDS_CONFLICT) {
            best->rival = get_name(container, candidate->index);
            return KD_OK;
        }
    }
    if (order > 0 || (order == 0 && !best->rival && candidate->affinity.rank < best->affinity.rank)) {
        id_candidate previous = *best;
        *best = *candidate;
        *candidate = previous;
    }
    return KD_OK;
}

static bool is_vector_of(const kd_entry *entry, size_t length) {
    return entry->kind == KD_ARRAY_ENTRY && kd_shape_count_long_axes(entry->array.shape) <= 1 &&
           kd_shape_count_elements(entry->array.shape) == length;
}

/* Whether `name` is in the group of `array_name`, in a group above it, or among its rsatoolbox pattern descriptors. */
static bool is_in_scope(const char *name, const char *array_name) {
    const char *descriptors = strstr(name, "pattern_descriptors/");
    size_t length = descriptors ? (size_t)(descriptors - name) : (size_t)kd_get_directory_length(name);
    return strncmp(name, array_name, length) == 0;
}

/* Whether the entry at `candidate` is named as the ids of another array, as "train_ids" is if there is a "train_x". */
static bool names_another_array(const kd_container *container, size_t candidate) {
    for (size_t i = 0; i < kd_ids_count(container->names); i++)
        if (is_numeric(&container->entries[i]) &&
            measure_affinity(get_name(container, candidate), get_name(container, i)).has_id_name)
            return true;
    return false;
}

/* Considers only the arrays that are named like ids if `needs_id_name`, and otherwise only the others. */
static kd_status find_row_names(id_candidate *best, kd_container *container, size_t index, size_t id_count,
                                bool needs_id_name, kd_error *error) {
    uint32_t misfit = KD_NONE; /* an array that must be the ids, and has another length or cannot be read */
    for (uint32_t i = 0; i < kd_ids_count(container->names); i++) {
        const kd_entry *entry = &container->entries[i];
        const char *name = get_name(container, i), *array_name = get_name(container, index);
        id_candidate candidate = {i, .affinity = measure_affinity(name, array_name)};
        bool has_id_name = candidate.affinity.has_id_name;
        bool may_be_numeric = has_word(name, kd_view_string("ids")) || has_word(name, kd_view_string("id"));
        if (i == index || has_id_name != needs_id_name || entry->kind == KD_FRAME_PART_ENTRY ||
            (!has_id_name && !is_in_scope(name, array_name)) ||
            (is_numeric(entry) && !(has_id_name && may_be_numeric)) ||
            kd_match_column_name(get_leaf(name), COLUMN_NAMES))
            continue;
        if (!is_vector_of(entry, id_count)) {
            size_t long_axis_count = kd_shape_count_long_axes(entry->array.shape);
            bool is_list = entry->kind == KD_ARRAY_ENTRY &&
                           (long_axis_count == 1 || (long_axis_count == 0 && candidate.affinity.rank == 1));
            bool is_unreadable = entry->kind == KD_UNREADABLE_ENTRY && !has_word(name, kd_view_string("images"));
            if (has_id_name && candidate.affinity.rank < INT_MAX && (is_list || is_unreadable))
                misfit = i;
            continue;
        }
        if (!has_id_name && names_another_array(container, i))
            continue;
        KD_CHECK(kd_container_read(&candidate.array, &container->arena, container, i, error));
        KD_CHECK(kd_array_to_names(&candidate.ids, &candidate.array, error));
        bool is_usable = has_id_name || (candidate.ids && id_count > 1);
        kd_status status = is_usable ? keep_better(best, &candidate, container, error) : KD_OK;
        kd_ids_free(candidate.ids);
        KD_CHECK(status);
    }
    if (misfit == KD_NONE || best->index != KD_NONE)
        return KD_OK;
    best->index = misfit; /* the caller reports its length */
    best->affinity.has_id_name = true;
    return kd_container_read(&best->array, &container->arena, container, misfit, error);
}

kd_status kd_select_names(kd_array_names *out, kd_container *container, size_t index, size_t id_count,
                          size_t column_count, kd_error *error) {
    id_candidate best = {.index = KD_NONE};
    kd_status status = find_row_names(&best, container, index, id_count, true, error);
    if (status == KD_OK && best.index == KD_NONE)
        status = find_row_names(&best, container, index, id_count, false, error);
    kd_ids_free(best.ids);
    KD_CHECK(status);
    if (best.rival)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: \"%.100s\" and \"%.100s\" list the images in different orders; name the right one \"ids\"",
                       container->path, get_name(container, best.index), best.rival);
    *out = (kd_array_names){};
    if (best.index != KD_NONE)
        *out = (kd_array_names){best.array, get_name(container, best.index), !best.affinity.has_id_name, {}};
    for (size_t i = 0; i < kd_ids_count(container->names); i++) {
        const char *name = get_name(container, i);
        if (is_vector_of(&container->entries[i], column_count) && kd_match_column_name(get_leaf(name), COLUMN_NAMES) &&
            is_in_scope(name, get_name(container, index)))
            return kd_container_read(&out->columns, &container->arena, container, i, error);
    }
    return KD_OK;
}
