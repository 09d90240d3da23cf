/* The environment variables of huggingface_hub, with its priorities. An empty variable counts as unset. */
#ifndef KD_NET_HUB_SETTINGS_H
#define KD_NET_HUB_SETTINGS_H

#include "core/memory.h"

typedef struct kd_hub_settings {
    const char *cache_directory;
    const char *endpoint;         /* without a trailing slash */
    const char *offline_variable; /* the name of the variable that enables offline mode, or NULL */
    const char *token;            /* or NULL */
    const char *token_source;     /* the variable or file that has `token` */
    long head_timeout_seconds, download_timeout_seconds;
} kd_hub_settings;

/* Reads the settings from the environment and the token file. `arena` owns the strings. */
kd_status kd_hub_settings_load(kd_hub_settings *out, kd_arena *arena, kd_error *error);

/* Returns up to 4,096 bytes of the trimmed text at `path`, or NULL if `path` is NULL or cannot be read. */
const char *kd_read_small_file(kd_arena *arena, const char *path);

#endif
