/* The hashes of the files that one run of a study reads. A file is hashed again only if it may have changed. */
#ifndef KD_STUDY_HASH_INDEX_H
#define KD_STUDY_HASH_INDEX_H

#include "formats/content_hash.h"

#define KD_RECORD_FILE_NAME "step.json"

typedef struct kd_hash_index {
    const char *cache_directory;
    bool is_read_only;
    const kd_context *context;
    json_t *entries; /* an object, which is private */
    json_t *inputs;  /* an array of the hashed files that are not outputs of steps */
} kd_hash_index;

typedef enum kd_hashed_kind {
    KD_HASHED_INPUT,
    KD_HASHED_IMAGES,   /* an input of which only the images are read */
    KD_HASHED_GENERATED /* a step's output, or its directory without the record and the temporary files */
} kd_hashed_kind;

typedef struct kd_file_version {
    kd_hash hash;
    uint64_t stamp; /* taken before the hash */
} kd_file_version;

/* Describes the current contents of `path`. Fails if an input differs from its first look-up, because the study's
 * results would then mix two versions of it. */
kd_status kd_hash_index_look_up(kd_file_version *out, kd_hash_index *index, const char *path, kd_hashed_kind kind,
                                kd_error *error);

/* Fails with the message that the input `name` has changed. */
kd_status kd_report_changed_input(const char *name, kd_error *error);

#endif
