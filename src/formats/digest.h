/* Fingerprints of the data that a result was made from. */
#ifndef KD_FORMATS_DIGEST_H
#define KD_FORMATS_DIGEST_H

#include "core/features.h"
#include "core/sparse.h"
#include "formats/json.h"

/* Both return {"rows", "width", "sha256"}, or NULL when out of memory. The hash covers the ids and values in id order,
 * so it is independent of the file name and the row order. */
json_t *kd_digest_features(const kd_features *features);
json_t *kd_digest_sparse(const kd_sparse *matrix, const kd_ids *ids);

/* A hash in hexadecimal. It is empty when out of memory. */
typedef struct kd_hash {
    char digits[65];
} kd_hash;

kd_hash kd_compute_sha256(kd_string_view bytes);

/* Returns the SHA-1 that git assigns to a blob with these `bytes`. */
kd_hash kd_compute_git_hash(kd_string_view bytes);

#endif
