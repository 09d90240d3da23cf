/* Parsing the keys and values of a study file. Every error message includes the line number. */
#ifndef KD_STUDY_KEYS_H
#define KD_STUDY_KEYS_H

#include "formats/yaml_file.h"
#include "study/step.h"

typedef struct kd_reader {
    kd_arena *arena;
    const char *path;           /* of the study file */
    const char *data_directory; /* the value of $DATA */
    kd_error *error;
} kd_reader;

#define KD_FAIL_AT_LINE(reader, node, format, ...)                                                                     \
    KD_FAIL((reader)->error, KD_ERROR_INPUT, "%s, line %zu: " format, (reader)->path, (node)->line, __VA_ARGS__)

/* Prepends the path and `line` to the message of a failure, and converts KD_ERROR_OPTION to KD_ERROR_INPUT. */
kd_status kd_add_error_location(const kd_reader *reader, size_t line, kd_status status);

/* Returns the value of `key`, ignoring letter case and accepting '_' or ' ' for '-'. Returns NULL if `mapping` is NULL
 * or has no such key. */
const kd_node *kd_find_value(const kd_node *mapping, const char *key);

/* Returns the entry of a list or mapping whose name is exactly `name`, or NULL. */
const kd_node *kd_find_entry(const kd_node *collection, const char *name);
const char *kd_get_entry_name(const kd_node *entry);

/* Each leaves `*out` unchanged if `node` is NULL. A path is relative to the study file or to $DATA, and must exist. */
kd_status kd_read_text(const char **out, const kd_reader *reader, const kd_node *node);
kd_status kd_read_flag(bool *out, const kd_reader *reader, const kd_node *node);
kd_status kd_read_path(const char **out, const kd_reader *reader, const kd_node *node);

/* Expands $DATA and ~ in `text`, or makes it relative to the study file. Returns NULL when out of memory. */
const char *kd_resolve_path(const kd_reader *reader, const char *text);

/* Iterates over the items of a list. Any other node is treated as a list of one item. */
#define KD_EACH_ITEM(item, node)                                                                                       \
    for (const kd_node *(item) = (node) && (node)->kind == KD_LIST ? (node)->first_child : (node); (item);             \
         (item) = (item) == (node) ? nullptr : (item)->next)

typedef struct kd_key_spec {
    const char *reserved_keys;    /* the keys that the caller reads itself, separated by '|' */
    const kd_job *job;            /* the job whose options are also valid keys, or NULL */
    const char *excluded_options; /* options of `job` that the study sets itself, separated by '|' */
} kd_key_spec;

/* Validates every key of `mapping`, which may be NULL or empty. The job's options are stored in `out`, where they
 * replace earlier values. */
kd_status kd_read_keys(kd_arguments *out, const kd_reader *reader, const kd_node *mapping, kd_key_spec spec);

/* Fails unless `text`, which is on `line`, is a valid value for `option`. */
kd_status kd_check_key_value(const kd_reader *reader, size_t line, const kd_option *option, const char *text);

/* Returns whether `key` is within a small edit distance of `word`. */
bool kd_is_probable_typo(const char *key, const char *word);

/* Returns KD_ERROR_INPUT with a message that `name` is not in `collection`, whose entries it lists as `plural_noun`. */
kd_status kd_report_unknown_name(const kd_reader *reader, const kd_node *name, const kd_node *collection,
                                 const char *plural_noun);

#endif
