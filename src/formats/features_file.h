/* Writing a feature matrix row by row, so that it need not fit in memory. */
#ifndef KD_FORMATS_FEATURES_FILE_H
#define KD_FORMATS_FEATURES_FILE_H

#include "core/features.h"

typedef struct kd_row_source {
    size_t row_count, width;
    const kd_ids *ids; /* or NULL */
    const kd_origin *origin;
    kd_status (*read)(float *out, const void *state, size_t row, kd_error *error);
    const void *state;         /* passed to `read` as `state` */
    const kd_features *marked; /* the matrix, if it may have training rows; or NULL */
    const kd_context *context; /* for progress and cancellation; or NULL */
} kd_row_source;

/* Like kd_features_save(), for the rows of `source`. */
kd_status kd_rows_save(const kd_row_source *source, const char *path, kd_error *error);

/* Like kd_features_save(), with progress and cancellation. `context` may be NULL. */
kd_status kd_features_write(const kd_features *features, const char *path, const kd_context *context, kd_error *error);

#endif
