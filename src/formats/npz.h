/* NumPy's .npz format: a ZIP archive of .npy files. */
#ifndef KD_FORMATS_NPZ_H
#define KD_FORMATS_NPZ_H

#include "core/ids.h"
#include "formats/array.h"
#include "formats/zip.h"

typedef struct kd_npz kd_npz;

/* `path` must outlive the archive. */
kd_status kd_npz_open(kd_npz **out, const char *path, kd_error *error);
const kd_ids *kd_npz_get_keys(const kd_npz *npz);
bool kd_npz_is_sparse(const kd_npz *npz); /* as written by scipy.sparse.save_npz() */

/* Reads the array `key`. `arena` owns its data, and must be the same in every call for one archive. */
kd_status kd_npz_read(kd_array *out, kd_arena *arena, kd_npz *npz, const char *key, kd_error *error);
kd_status kd_npz_describe(kd_array *out, kd_npz *npz, const char *key, kd_error *error); /* reads only the header */

/* Like kd_npy_get_pickle(), for the array `key`. `arena` owns the bytes. */
kd_status kd_npz_read_pickle(kd_string_view *out, kd_arena *arena, kd_npz *npz, const char *key, kd_error *error);
void kd_npz_close(kd_npz *npz);

typedef struct kd_npz_entry {
    const char *key;
    kd_array array;
} kd_npz_entry;

/* Writes entries: [entry_count] to `output` as an uncompressed archive. */
kd_status kd_npz_write(kd_output *output, const kd_npz_entry *entries, size_t entry_count, kd_error *error);

#endif
