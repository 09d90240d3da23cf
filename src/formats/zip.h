/* Reading the members of a ZIP archive, the container of .npz files and torch checkpoints. */
#ifndef KD_FORMATS_ZIP_H
#define KD_FORMATS_ZIP_H

#include "formats/file.h"

#define KD_ZIP_MAGIC "PK\x03\x04"

/* The maximum compression ratio of Deflate. Data that declares a higher one is rejected before it is allocated. */
enum { KD_MAX_COMPRESSION_RATIO = 1040 };

typedef struct kd_zip kd_zip;

/* `contents` and `path` must outlive the archive. */
kd_status kd_zip_open(kd_zip **out, kd_string_view contents, const char *path, kd_error *error);
void kd_zip_close(kd_zip *zip);

const char *kd_zip_get_member_name(const kd_zip *zip, size_t index); /* NULL past the last */
bool kd_zip_has_member(const kd_zip *zip, const char *name);

/* Sets *out to at most the first `max_size` bytes of the member `name`. `arena` owns them. */
kd_status kd_zip_read(kd_string_view *out, kd_arena *arena, kd_zip *zip, const char *name, size_t max_size,
                      kd_error *error);

#endif
