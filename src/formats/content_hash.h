/* Hashing the contents of a file or a directory, and detecting changes to them. */
#ifndef KD_FORMATS_CONTENT_HASH_H
#define KD_FORMATS_CONTENT_HASH_H

#include "formats/digest.h"

/* A file, or the files in a directory that are not hidden. */
typedef struct kd_tree {
    const char *path;
    bool (*is_included)(const char *path); /* selects a directory's files; NULL selects all */
    const char *cache_directory;           /* stores the hashes of large trees, and is part of none; or NULL */
} kd_tree;

typedef struct kd_tree_stamp {
    uint64_t value; /* differs after any change, even one that was undone, because it covers the inodes' ctime */
    size_t byte_count;
    bool is_settled; /* false if the tree could change again within the resolution of its timestamps */
} kd_tree_stamp;

/* Reads only metadata. */
kd_status kd_stamp_tree(kd_tree_stamp *out, kd_tree tree, kd_error *error);

/* Sets *out to the SHA-256 of a file. For a directory, it hashes the relative paths and hashes of its files.
 *
 * is_read_only: uses the tree's cache directory without adding to it. */
kd_status kd_hash_tree(kd_hash *out, kd_tree tree, bool is_read_only, const kd_context *context, kd_error *error);

#endif
