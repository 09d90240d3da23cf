/* Extracting files from an untrusted ZIP archive. */
#ifndef KD_FORMATS_UNPACK_H
#define KD_FORMATS_UNPACK_H

#include "core/error.h"

/* Extracts the file or directory named `member`, at any depth in `archive`, to `target`. An empty `member` selects the
 * whole archive. Only regular files are created, and an absolute name or one with a ".." component is an error. */
kd_status kd_unpack_archive(const char *archive, const char *member, const char *target, const kd_context *context,
                            kd_error *error);

#endif
