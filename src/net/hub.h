/* Locating a model's files: in a local directory, or on the Hugging Face Hub through the cache of its Python library.
 */
#ifndef KD_NET_HUB_H
#define KD_NET_HUB_H

#include "net/hub_settings.h"

typedef struct kd_source {
    kd_arena arena;
    const char *name;      /* the Hub name, or the absolute path of a directory */
    const char *directory; /* the directory of the files; NULL until a Hub model's commit is known */

    /* Set only for a Hub model. */
    const char *repository;
    const char *revision; /* the commit, once that is known */
    const char *entry;    /* the name of the model's directory in the cache */
    kd_hub_settings settings;
    bool has_failed_query; /* a cached file was used without the Hub's confirmation of its priority */
    const kd_context *context;
} kd_source;

/* Whether `name` has the form OWNER/MODEL[@REVISION] and is not an existing path. */
bool kd_is_hub_name(const char *name);

/* Opens the directory or Hub model `name`, without network access. Close `source` whether or not this succeeds. */
kd_status kd_source_open(kd_source *source, const char *name, const kd_context *context, kd_error *error);
void kd_source_close(kd_source *source);

/* Sets *path to the first of `file_names`, which are separated by '|', that the model has, and downloads it unless it
 * is cached. Fails if there is none. If the Hub is unavailable, it selects the first cached file, with a warning. */
kd_status kd_source_resolve_file(const char **path, kd_source *source, const char *file_names, kd_error *error);

#endif
