/* A profile describes what rows from one encoder have in common, whatever their images show:
 *
 * - A final layer norm leaves all tokens, and so their means, in one hyperplane.
 * - Their radius varies within bounds. For a single token it is constant, once the norm's gain and bias are undone.
 * - Little of their distance from the mean lies along the minor axes, which are those of least variance. */
#ifndef KD_STATS_PROFILE_H
#define KD_STATS_PROFILE_H

#include "stats/row_set.h"

/* The rows of kd_profile.vectors. Model files store them, as they do the scalars, so the order must not change. */
enum {
    KD_PROFILE_MEAN,
    KD_PROFILE_NORMAL,           /* of the hyperplane; zero if there is none */
    KD_PROFILE_RADIUS_QUADRATIC, /* the squared radius of x is the sum of x (quadratic x + linear) */
    KD_PROFILE_RADIUS_LINEAR,
    KD_PROFILE_FIRST_MINOR_AXIS
};

/* The elements of kd_profile.scalars. Locations are medians, and tolerances are in natural logarithms. */
enum {
    KD_PROFILE_RMS,         /* of a row's values */
    KD_PROFILE_PLANE_NOISE, /* the standard deviation along the normal; zero if there is no hyperplane */
    KD_PROFILE_RADIUS,
    KD_PROFILE_RADIUS_TOLERANCE,
    KD_PROFILE_DISTANCE,    /* from the mean */
    KD_PROFILE_MINOR_SHARE, /* the RMS of the coordinates on the minor axes, over that distance */
    KD_PROFILE_MINOR_TOLERANCE,
    KD_PROFILE_SCALAR_COUNT
};

typedef struct kd_profile {
    size_t width, minor_axis_count;
    float *vectors; /* [KD_PROFILE_FIRST_MINOR_AXIS + minor_axis_count, width]; NULL if there is no profile */
    float scalars[KD_PROFILE_SCALAR_COUNT];
} kd_profile;

static inline float *kd_profile_get_vector(const kd_profile *profile, size_t index) {
    return profile->vectors + index * profile->width;
}

static inline bool kd_profile_has_plane(const kd_profile *profile) {
    return profile->scalars[KD_PROFILE_PLANE_NOISE] > 0;
}

/* Returns whether the scalars are finite, and positive where they must be. */
bool kd_profile_has_valid_scalars(const kd_profile *profile);

/* Fits a sample of `set`, of which a minority may be outliers. The vectors belong to `arena`. They are NULL if the rows
 * are too few or too short to describe. */
kd_status kd_profile_fit(kd_profile *out, kd_arena *arena, kd_row_set set, kd_error *error);

/* The quantities of one row that a profile bounds. */
typedef struct kd_row_measures {
    double rms, plane_offset, radius, distance, minor_share;
} kd_row_measures;

/* Measures `scale` times row: [profile->width]. */
kd_row_measures kd_profile_measure(const kd_profile *profile, const float *row, float scale);

/* Returns the row's largest deviation from the profile, in units of the tolerance. The median over rows from the
 * profile's encoder is below 1. */
double kd_profile_score(const kd_profile *profile, kd_row_measures measures);

/* Returns the deviation from the hyperplane alone, in the same units. */
double kd_profile_score_plane(kd_row_measures measures);

/* Returns the median score above which `row_count` independent rows do not match the profile. */
double kd_profile_get_limit(double row_count);

#endif
