/* Naming a directory in a file that may be shared, without disclosing the directories above it. */
#ifndef KD_FORMATS_PORTABLE_PATH_H
#define KD_FORMATS_PORTABLE_PATH_H

#include "core/memory.h"

/* Rewrites the absolute `path` in place, without making it longer: as "./PATH" within the working directory, else as
 * "~/PATH" within the home directory, else as "./NAME". Any other text is left as it is. */
void kd_make_path_portable(char *path);

/* Returns whether `name` is a path, as opposed to a Hub name or a short name. */
bool kd_is_explicit_path(const char *name);

/* Returns the directory that `path`, which may be portable, denotes for the file at `referrer`. It looks for the path,
 * and then for its last component, in and above the directory of `referrer` and the working directory. Returns NULL if
 * there is none, or if `arena` has failed. */
const char *kd_find_portable_directory(kd_arena *arena, const char *path, const char *referrer);

#endif
