/* Parses a YAML file into a tree of strings with line numbers. */
#ifndef KD_FORMATS_YAML_FILE_H
#define KD_FORMATS_YAML_FILE_H

#include "core/memory.h"

typedef enum kd_node_kind { KD_NULL_NODE, KD_SCALAR, KD_LIST, KD_MAPPING } kd_node_kind;

typedef struct kd_node {
    kd_node_kind kind;
    size_t line;      /* the line of its key, if it has one */
    const char *key;  /* set for a child of a mapping */
    const char *text; /* set for a scalar */
    struct kd_node *first_child, *next;
    size_t child_count;
} kd_node;

#define KD_EACH_NODE(child, node)                                                                                      \
    for (const kd_node *(child) = (node) ? (node)->first_child : NULL; (child); (child) = (child)->next)

/* Sets *root to the tree of the file at `path`, and *text to its source. `arena` owns both. A duplicate key is an
 * error. */
kd_status kd_yaml_load(const kd_node **root, const char **text, kd_arena *arena, const char *path, kd_error *error);

#endif
