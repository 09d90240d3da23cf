/* A directory whose brain images hold one participant's responses. */
#ifndef KD_FORMATS_BETA_DIRECTORY_H
#define KD_FORMATS_BETA_DIRECTORY_H

#include "core/memory.h"

typedef struct kd_beta_directory {
    size_t file_count;
    const char **paths; /* [file_count], in the natural order of the names */
    const char **names; /* [file_count]: the file names without their extensions */
} kd_beta_directory;

/* Lists the NIfTI, CIFTI and GIFTI files in the directory `path`, except masks and SPM's other outputs. If any name
 * contains "beta", only such files are listed. The list belongs to `arena`, and may be empty. */
kd_status kd_list_beta_directory(kd_beta_directory *out, kd_arena *arena, const char *path, kd_error *error);

#endif
