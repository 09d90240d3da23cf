/* Parses Python pickles as data. Nothing is imported or executed: a call is only recorded. */
#ifndef KD_FORMATS_PICKLE_H
#define KD_FORMATS_PICKLE_H

#include "core/memory.h"
#include "core/string_view.h"

typedef enum kd_py_kind {
    KD_PY_NONE,
    KD_PY_NUMBER,    /* also a bool */
    KD_PY_TEXT,      /* also bytes */
    KD_PY_LIST,      /* also a tuple or a set */
    KD_PY_DICT,      /* the items alternate between keys and values */
    KD_PY_GLOBAL,    /* `text` is its name, without the module */
    KD_PY_CALL,      /* `text` names the callee. It has items if it made a container, such as an OrderedDict */
    KD_PY_PERSISTENT /* a reference to something outside the pickle, which `arguments` describes */
} kd_py_kind;

/* Values can form reference cycles, so a reader must bound its recursion depth. */
typedef struct kd_py {
    kd_py_kind kind;
    double number;
    kd_string_view text; /* within the pickle's bytes */
    struct kd_py **items, *arguments, *state;
    size_t item_count, capacity;
} kd_py;

/* Reads one pickle of protocol 2 or later, and removes it from `bytes`. The values belong to `arena`. */
kd_status kd_pickle_parse(const kd_py **out, kd_arena *arena, kd_string_view *bytes, const char *path, kd_error *error);

/* These accept a NULL value. The first two return NULL for a missing item. */
const kd_py *kd_py_get_item(const kd_py *list, size_t index);
const kd_py *kd_py_get_entry(const kd_py *container, const char *key); /* from a dict, or an object's attributes */

/* `value` may be NULL, and so may `text`, which then matches any text. */
static inline bool kd_py_matches(const kd_py *value, kd_py_kind kind, const char *text) {
    return value && value->kind == kind && (!text || kd_are_strings_equal(value->text, kd_view_string(text)));
}

/* Returns false unless `value` is a non-negative number that suits a size. */
bool kd_py_parse_count(size_t *out, const kd_py *value);

#endif
