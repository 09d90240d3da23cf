#include "study/keys.h"

#include "formats/file.h"
#include "formats/settings.h"
#include "net/data_sets.h"

#include <ctype.h>

static constexpr size_t MAX_KEY_LENGTH = 40;
static constexpr size_t MAX_TYPO_DISTANCE = 2;

#define DATA_VARIABLE "$DATA"

typedef struct normalized_key {
    char text[MAX_KEY_LENGTH + 1];
} normalized_key;

static normalized_key normalize_key(const char *key) {
    normalized_key out = {""};
    for (size_t i = 0; key[i] && i < MAX_KEY_LENGTH; i++)
        out.text[i] = (char)(key[i] == '_' || key[i] == ' ' ? '-' : tolower((unsigned char)key[i]));
    return out;
}

kd_status kd_add_error_location(const kd_reader *reader, size_t line, kd_status status) {
    if (status == KD_OK || status == KD_CANCELLED)
        return status;
    kd_error_prepend(reader->error, "%s, line %zu: ", reader->path, line);
    return status == KD_ERROR_OPTION ? KD_ERROR_INPUT : status;
}

const kd_node *kd_find_value(const kd_node *mapping, const char *key) {
    KD_EACH_NODE (entry, mapping) {
        if (entry->key && strcmp(normalize_key(entry->key).text, key) == 0)
            return entry;
    }
    return nullptr;
}

const char *kd_get_entry_name(const kd_node *entry) {
    if (entry->key)
        return entry->key;
    return entry->text ? entry->text : "";
}

const kd_node *kd_find_entry(const kd_node *collection, const char *name) {
    KD_EACH_NODE (entry, collection) {
        if (strcmp(kd_get_entry_name(entry), name) == 0)
            return entry;
    }
    return nullptr;
}

kd_status kd_read_text(const char **out, const kd_reader *reader, const kd_node *node) {
    if (!node)
        return KD_OK;
    if (node->kind == KD_SCALAR && *node->text) {
        *out = node->text;
        return KD_OK;
    }
    const char *found = "none";
    if (node->kind == KD_LIST)
        found = "a list";
    else if (node->kind == KD_MAPPING)
        found = "keys under it";
    return KD_FAIL_AT_LINE(reader, node, "%s takes one value, and has %s", node->key ? node->key : "each item", found);
}

/* Returns 0 for no, 1 for yes, and -1 for any other text. */
static int parse_boolean(const char *text) {
    int position = kd_find_choice("no|yes|false|true|off|on", kd_view_string(normalize_key(text).text));
    return position < 0 ? -1 : position % 2;
}

kd_status kd_read_flag(bool *out, const kd_reader *reader, const kd_node *node) {
    if (!node)
        return KD_OK;
    const char *text = "";
    KD_CHECK(kd_read_text(&text, reader, node));
    int value = parse_boolean(text);
    *out = value == 1;
    return value >= 0 ? KD_OK : KD_FAIL_AT_LINE(reader, node, "%s takes yes or no, not \"%.200s\"", node->key, text);
}

/* Returns the rest of a path that begins with $DATA, or NULL for any other path. */
static const char *skip_data_variable(const char *text) {
    size_t length = strlen(DATA_VARIABLE);
    return strncmp(text, DATA_VARIABLE, length) == 0 && (!text[length] || text[length] == '/') ? text + length
                                                                                               : nullptr;
}

const char *kd_resolve_path(const kd_reader *reader, const char *text) {
    const char *home = getenv("HOME");
    if (skip_data_variable(text))
        return kd_arena_format(reader->arena, "%s%s", reader->data_directory, skip_data_variable(text));
    if (home && strncmp(text, "~/", 2) == 0)
        return kd_arena_format(reader->arena, "%s%s", home, text + 1);
    return kd_arena_format(reader->arena, "%.*s%s", text[0] == '/' ? 0 : kd_get_directory_length(reader->path),
                           reader->path, text);
}

/* Resolves `text` with its backslashes read as Windows separators. Returns NULL if it has none, or when out of memory.
 */
static const char *resolve_windows_path(const kd_reader *reader, const char *text) {
    char *converted = strchr(text, '\\') ? kd_arena_format(reader->arena, "%s", text) : nullptr;
    if (!converted)
        return nullptr;
    for (char *backslash = converted; (backslash = strchr(backslash, '\\'));)
        *backslash = '/';
    return kd_resolve_path(reader, converted);
}

static kd_status find_file(const char **out, const kd_reader *reader, const kd_node *node, const char *text) {
    *out = kd_resolve_path(reader, text);
    const char *file = *out ? kd_arena_adopt(reader->arena, kd_file_of(*out)) : nullptr;
    KD_CHECK(KD_ALLOCATED(file, reader->error));
    if (kd_file_exists(file))
        return KD_OK;
    const char *windows_path = resolve_windows_path(reader, text);
    if (windows_path && kd_file_exists(windows_path)) {
        *out = windows_path;
        return KD_OK;
    }
    kd_status status = KD_FAIL_AT_LINE(reader, node, "there is no file or directory %s", *out);
    const char *data_path = skip_data_variable(text);
    const kd_data_set *data_set = data_path ? kd_find_data_set_by_path(data_path) : nullptr;
    if (data_set)
        kd_error_append(reader->error, ".\nRun `kindred fetch %s`, or set the data directory with --data.",
                        data_set->name);
    else if (data_path)
        kd_error_append(reader->error, ".\nSet the data directory with --data.");
    return status;
}

kd_status kd_read_path(const char **out, const kd_reader *reader, const kd_node *node) {
    const char *text = nullptr;
    KD_CHECK(kd_read_text(&text, reader, node));
    return text ? find_file(out, reader, node, text) : KD_OK;
}

/* Returns the Levenshtein distance. `second` is truncated to MAX_KEY_LENGTH. */
static size_t compute_edit_distance(const char *first, kd_string_view second) {
    size_t row[MAX_KEY_LENGTH + 1];
    second.length = kd_min(second.length, MAX_KEY_LENGTH);
    for (size_t j = 0; j <= second.length; j++)
        row[j] = j;
    for (; *first; first++)
        for (size_t j = 1, diagonal = row[0]++; j <= second.length; j++) {
            size_t best = kd_min(kd_min(row[j], row[j - 1]) + 1, diagonal + (*first != second.start[j - 1]));
            diagonal = row[j];
            row[j] = best;
        }
    return row[second.length];
}

bool kd_is_probable_typo(const char *key, const char *word) {
    return compute_edit_distance(normalize_key(key).text, kd_view_string(word)) <= MAX_TYPO_DISTANCE;
}

static bool contains_word(const char *words, const char *word) {
    return words && kd_find_choice(words, kd_view_string(word)) >= 0;
}

/* Returns the valid keys, separated by '|', or NULL when out of memory. */
static char *list_valid_keys(kd_arena *arena, kd_key_spec spec) {
    char *keys = kd_arena_format(arena, "%s", spec.reserved_keys);
    for (const kd_option *option = spec.job ? spec.job->options : nullptr; keys && option && option->name; option++)
        if (!contains_word(spec.excluded_options, option->name) && !contains_word(keys, option->name))
            keys = kd_arena_format(arena, "%s|%s", keys, option->name);
    return keys;
}

static kd_status report_unknown_key(const kd_reader *reader, const kd_node *entry, kd_key_spec spec) {
    char *valid_keys = list_valid_keys(reader->arena, spec);
    KD_CHECK(KD_ALLOCATED(valid_keys, reader->error));
    kd_string_view nearest = {"", 0};
    size_t min_distance = MAX_TYPO_DISTANCE + 1;
    for (char *cursor = valid_keys; *cursor;) {
        kd_string_view candidate = {cursor, strcspn(cursor, "|")};
        size_t distance = compute_edit_distance(normalize_key(entry->key).text, candidate);
        if (distance < min_distance) {
            nearest = candidate;
            min_distance = distance;
        }
        cursor += candidate.length;
        if (*cursor)
            *cursor++ = ' ';
    }
    if (nearest.length > 0)
        return KD_FAIL_AT_LINE(reader, entry, "unknown key \"%.200s\". Did you mean \"%.*s\"?", entry->key,
                               (int)nearest.length, nearest.start);
    return KD_FAIL_AT_LINE(reader, entry, "unknown key \"%.200s\". The keys here are: %s", entry->key, valid_keys);
}

kd_status kd_check_key_value(const kd_reader *reader, size_t line, const kd_option *option, const char *text) {
    kd_status status = kd_option_check(option, text, reader->error);
    if (status != KD_OK)
        kd_error_spell_options(reader->error, KD_OPTION_STYLE_KEY, nullptr);
    return kd_add_error_location(reader, line, status);
}

static kd_status read_value(kd_arguments *out, const kd_reader *reader, const kd_option *option, const kd_node *node) {
    kd_argument argument = {.option = option->name};
    size_t count;
    const char *text = "";
    KD_CHECK(kd_read_text(&text, reader, node));
    const char *equals = option->type == KD_OPTION_SELECTOR ? strchr(text, '=') : nullptr;
    if (equals || kd_is_input_option(option)) {
        argument.kind = KD_FILE;
        argument.name = equals ? kd_arena_format(reader->arena, "%.*s", (int)(equals - text), text) : nullptr;
        KD_CHECK(find_file(&text, reader, node, equals ? equals + 1 : text));
    } else if (option->type == KD_OPTION_COUNT && kd_parse_index(&count, text)) {
        text = kd_arena_format(reader->arena, "%zu", count);
        KD_CHECK(KD_ALLOCATED(text, reader->error));
    } else if (option->type == KD_OPTION_CHOICE) {
        int boolean = parse_boolean(text);
        if (boolean < 0)
            text = kd_arena_format(reader->arena, "%s", normalize_key(text).text);
        else
            text = boolean ? "yes" : "no";
        KD_CHECK(KD_ALLOCATED(text, reader->error));
    }
    KD_CHECK(kd_check_key_value(reader, node->line, option, text));
    argument.text = text;
    kd_arguments_add(out, reader->arena, argument);
    return KD_OK;
}

static kd_status read_option(kd_arguments *out, const kd_reader *reader, const kd_option *option, const kd_node *node) {
    bool is_enabled = false;
    kd_arguments_remove(out, option->name);
    if (!option->value) {
        KD_CHECK(kd_read_flag(&is_enabled, reader, node));
        if (is_enabled)
            kd_arguments_add(out, reader->arena, (kd_argument){.option = option->name});
        return KD_OK;
    }
    if (!option->repeats)
        return read_value(out, reader, option, node);
    KD_EACH_ITEM (item, node) {
        KD_CHECK(read_value(out, reader, option, item));
    }
    return KD_OK;
}

kd_status kd_read_keys(kd_arguments *out, const kd_reader *reader, const kd_node *mapping, kd_key_spec spec) {
    if (mapping && mapping->kind != KD_MAPPING && mapping->kind != KD_NULL_NODE)
        return KD_FAIL_AT_LINE(reader, mapping, "%.200s takes keys and values, as in `key: value`",
                               mapping->key ? mapping->key : "a study");
    KD_EACH_NODE (entry, mapping) {
        normalized_key key = normalize_key(entry->key);
        const kd_option *option =
            spec.job && !contains_word(spec.excluded_options, key.text) ? kd_job_option(spec.job, key.text) : nullptr;
        if (kd_find_value(mapping, key.text) != entry)
            return KD_FAIL_AT_LINE(reader, entry, "\"%.200s\" is given twice", entry->key);
        if (!contains_word(spec.reserved_keys, key.text))
            KD_CHECK(option ? read_option(out, reader, option, entry) : report_unknown_key(reader, entry, spec));
    }
    return KD_ARENA_STATUS(reader->arena, reader->error);
}

kd_status kd_report_unknown_name(const kd_reader *reader, const kd_node *name, const kd_node *collection,
                                 const char *plural_noun) {
    kd_status status = KD_FAIL_AT_LINE(reader, name, "\"%.200s\" is not among the %s", name->text, plural_noun);
    KD_EACH_NODE (entry, collection) {
        kd_error_append(reader->error, "%s\"%.100s\"", entry == collection->first_child ? ", which are " : ", ",
                        kd_get_entry_name(entry));
    }
    return status;
}
