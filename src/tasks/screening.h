/* Finding the images of a collection that would distort its tasks and its statistics: outliers and duplicates. */
#ifndef KD_TASKS_SCREENING_H
#define KD_TASKS_SCREENING_H

#include "stats/profile.h"

typedef enum kd_verdict : uint8_t {
    KD_VERDICT_KEPT,
    KD_VERDICT_DUPLICATE,
    KD_VERDICT_ZERO, /* this and the following are outliers */
    KD_VERDICT_LARGE,
    KD_VERDICT_SMALL,
    KD_VERDICT_FOREIGN,
    KD_VERDICT_COUNT
} kd_verdict;

typedef struct kd_screening_request {
    kd_row_set images;         /* in the order of preference among duplicates */
    size_t deduplicated_count; /* only rows of the matrix below this index can be duplicates */
} kd_screening_request;

/* Updates verdicts: [request.images.count], and warns about each kind that it adds. It ignores the images that are
 * already excluded. Small or narrow matrices are checked only in part.
 *
 * profile: receives that of the remaining images. Its vectors belong to `arena`. */
kd_status kd_screen_images(kd_verdict *verdicts, kd_profile *profile, kd_arena *arena, kd_screening_request request,
                           const kd_context *context, kd_error *error);

/* Sets *out to a copy of `features` without its outliers and duplicates, or to NULL if it has none. Free it with
 * kd_features_free(). */
kd_status kd_screen_features(kd_features **out, const kd_features *features, const kd_context *context,
                             kd_error *error);

#endif
