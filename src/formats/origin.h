/* The provenance of features as JSON, in the record of a model or an SAE, or in a sidecar file. */
#ifndef KD_FORMATS_ORIGIN_H
#define KD_FORMATS_ORIGIN_H

#include "core/features.h"
#include "formats/file.h"
#include "formats/json.h"

/* Returns JSON null for an unknown origin, and NULL when out of memory. */
json_t *kd_origin_to_json(const kd_origin *origin);

/* The same for a file that may be shared: a local encoder has a portable path instead of its absolute one. */
json_t *kd_origin_to_portable_json(const kd_origin *origin);

/* Returns whether two known origins differ in nothing but the encoder's name. `other` may be NULL. */
bool kd_are_origins_equivalent(json_t *origin, json_t *other);

/* The inverse of kd_origin_to_json(). Any other `value` gives an unknown origin. */
kd_origin kd_origin_from_json(json_t *value);

/* Sets the origin and the training rows of `features` from PATH.origin.json, if that exists. The origin is ignored if
 * its hash of the first row does not match. Each training row is found by its own hash. */
kd_status kd_origin_load_sidecar(kd_features *features, const char *path, kd_error *error);

typedef struct kd_sidecar {
    const kd_origin *origin;
    const float *first_row; /* [width] */
    size_t width;
    const kd_features *marked; /* the matrix, if it may have training rows; or NULL */
} kd_sidecar;

/* Writes the sidecar of the matrix at `path` to `output`. The caller commits it with the matrix. `arena` owns its name.
 */
kd_status kd_origin_write_sidecar(kd_output *output, kd_arena *arena, kd_sidecar sidecar, const char *path,
                                  kd_error *error);

#endif
