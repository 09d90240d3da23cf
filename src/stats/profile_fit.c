/* Fitting a profile: its vectors to one sample of the rows, and its scalars to another. */
#include "stats/linear.h"
#include "stats/profile.h"
#include "stats/quantiles.h"

#include <math.h>

enum {
    MIN_ROW_COUNT = 200,
    MIN_WIDTH = 32,
    MAX_DECOMPOSED_WIDTH = 2048,
    FIT_ROW_COUNT = 3000,
    MAX_HELD_OUT_COUNT = 1000,
    HOLD_OUT_DIVISOR = 5,
    MAX_TRIMMING_ROUND_COUNT = 8,
    MAX_NULL_AXIS_COUNT = 4,
    MAX_MINOR_AXIS_COUNT = 32,
    MIN_MINOR_AXIS_COUNT = 4,
    COLUMNS_PER_MINOR_AXIS = 12
};

/* In robust standard deviations. If any row is beyond the first, or a large fraction beyond the second, all beyond
 * the second leave the sample. */
static constexpr double GROSS_DEVIATION = 6;
static constexpr double TRIMMED_DEVIATION = 3.5;
static constexpr double MAX_TAIL_FRACTION = 0.015;

/* An axis is null if the next one has this many times its variance, and its standard deviation is at most this
 * fraction of the RMS. */
static constexpr double NULL_VARIANCE_GAP = 50;
static constexpr double MAX_NULL_NOISE = 0.01;

/* As a fraction of the RMS: about the rounding error of float16. */
static constexpr double MIN_PLANE_NOISE = 5e-4;

/* A tolerance is this many robust standard deviations of a logarithm, and at least the logarithm of a ratio. The ratios
 * admit gratings, noise and text when the profile is of photographs; see docs/training.md. */
static constexpr double TOLERATED_DEVIATION = 4.5;
static constexpr double MIN_RADIUS_RATIO = 1.75;
static constexpr double MIN_CONSTANT_RADIUS_RATIO = 1.05;
static constexpr double MIN_MINOR_SHARE_RATIO = 2.7;
static constexpr double MIN_CONSTANT_RADIUS_SHARE_RATIO = 4.5; /* that radius already identifies the pooling */

/* A radius counts as constant if the standard deviation of its logarithm is below this. */
static constexpr double CONSTANT_RADIUS_DEVIATION = 0.004;

/* Raises each of deviations: [count] to at least that of values: [count]. scratch: [count]. */
static void accumulate_deviations(double *deviations, const double *values, double *scratch, size_t count) {
    constexpr double MIN_DEVIATION = 1e-3;
    memcpy(scratch, values, count * sizeof *values);
    kd_robust_normal fit = kd_fit_robust_normal(scratch, count);
    for (size_t i = 0; i < count; i++)
        deviations[i] = fmax(deviations[i], fabs(values[i] - fit.median) / fmax(fit.deviation, MIN_DEVIATION));
}

/* Removes rows with an extreme norm, Mahalanobis distance or last coordinate from rows: [set->count], which are those
 * of `set`. It removes none from an uncontaminated sample. */
static kd_status trim_sample(kd_row_set *set, uint32_t *rows, const kd_principal_axes *axes, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t width = set->features->width, count = set->count, kept_count = 0;
    double *whitened = KD_NEW(&arena, double, kd_multiply_saturating(count, width));
    double *log_norms = KD_NEW(&arena, double, count), *log_distances = KD_NEW(&arena, double, count);
    double *last_coordinates = KD_NEW(&arena, double, count), *deviations = KD_NEW(&arena, double, count);
    double *scratch = KD_NEW(&arena, double, count);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    KD_CHECK(kd_whiten_rows(whitened, *set, axes, width, error));
    for (size_t i = 0; i < count; i++) {
        const double *coordinates = whitened + i * width;
        log_norms[i] = log(kd_compute_squared_norm(kd_row_set_get(*set, i), width));
        log_distances[i] = log(kd_compute_dot(coordinates, coordinates, width));
        last_coordinates[i] = coordinates[width - 1];
    }
    accumulate_deviations(deviations, log_norms, scratch, count);
    accumulate_deviations(deviations, log_distances, scratch, count);
    accumulate_deviations(deviations, last_coordinates, scratch, count);
    bool has_gross_outlier = false;
    for (size_t i = 0; i < count; i++) {
        has_gross_outlier |= deviations[i] > GROSS_DEVIATION;
        kept_count += deviations[i] <= TRIMMED_DEVIATION;
    }
    bool has_heavy_tail = (double)(count - kept_count) > MAX_TAIL_FRACTION * (double)count;
    if (!(has_gross_outlier || has_heavy_tail) || kept_count <= width + width / 2)
        return KD_OK;
    set->count = 0;
    for (size_t i = 0; i < count; i++)
        if (deviations[i] <= TRIMMED_DEVIATION)
            rows[set->count++] = rows[i];
    return KD_OK;
}

/* Fits `axes`, whose arrays belong to `arena`, to the rows of `set` that remain after trimming. */
static kd_status fit_trimmed_axes(kd_principal_axes *axes, kd_arena *arena, kd_row_set *set, uint32_t *rows,
                                  kd_error *error) {
    for (size_t round = 0;; round++) {
        size_t previous_count = set->count;
        KD_CHECK(kd_fit_principal_axes(axes, arena, *set, error));
        if (round < MAX_TRIMMING_ROUND_COUNT)
            KD_CHECK(trim_sample(set, rows, axes, error));
        if (set->count == previous_count)
            return KD_OK;
    }
}

static size_t count_null_axes(const kd_principal_axes *axes, size_t width, double rms) {
    for (size_t count = MAX_NULL_AXIS_COUNT; count > 0; count--) {
        double variance = fmax(axes->variances[width - count], pow(MIN_PLANE_NOISE * rms, 2));
        if (variance <= pow(MAX_NULL_NOISE * rms, 2) &&
            axes->variances[width - count - 1] > NULL_VARIANCE_GAP * variance)
            return count;
    }
    return 0;
}

/* The normal of a layer norm's hyperplane is the reciprocal of its gain, so it also weights the radius. A null axis
 * that lies along one column is no such normal, but a constant column, which other images may change. */
static void set_plane(kd_profile *profile, const kd_principal_axes *axes, size_t null_count) {
    constexpr double MAX_COLUMN_WEIGHT = 0.45;
    size_t width = profile->width;
    const double *null_axes = axes->axes + (width - null_count) * width;
    for (size_t i = 0; i < null_count * width; i++)
        if (null_axes[i] * null_axes[i] > MAX_COLUMN_WEIGHT)
            return;
    float *quadratic = kd_profile_get_vector(profile, KD_PROFILE_RADIUS_QUADRATIC);
    memset(quadratic, 0, width * sizeof *quadratic);
    for (size_t i = 0; i < null_count * width; i++)
        quadratic[i % width] += (float)(null_axes[i] * null_axes[i] * (double)width);
    for (size_t c = 0; c < width; c++)
        kd_profile_get_vector(profile, KD_PROFILE_NORMAL)[c] = (float)null_axes[c];
    profile->scalars[KD_PROFILE_PLANE_NOISE] = (float)fmax(sqrt(fmax(axes->variances[width - null_count], 0)),
                                                           MIN_PLANE_NOISE * profile->scalars[KD_PROFILE_RMS]);
}

/* Sets the linear term of the radius, which undoes a layer norm's bias, by regressing the quadratic term on the first
 * `axis_count` axes. covariances: [width] is zeroed scratch memory. */
static void fit_linear_term(kd_profile *profile, kd_row_set set, const kd_principal_axes *axes, size_t axis_count,
                            double *covariances) {
    size_t width = profile->width;
    const float *quadratic = kd_profile_get_vector(profile, KD_PROFILE_RADIUS_QUADRATIC);
    float *linear = kd_profile_get_vector(profile, KD_PROFILE_RADIUS_LINEAR);
    for (size_t i = 0; i < set.count; i++) {
        const float *row = kd_row_set_get(set, i);
        double term = 0;
        for (size_t c = 0; c < width; c++)
            term += (double)quadratic[c] * row[c] * row[c];
        for (size_t c = 0; c < width; c++)
            covariances[c] += term * (row[c] - axes->mean[c]) / (double)(set.count - 1);
    }
    for (size_t index = 0; index < axis_count; index++) {
        const double *axis = axes->axes + index * width;
        double coefficient = kd_compute_dot(axis, covariances, width) / axes->variances[index];
        for (size_t c = 0; c < width; c++)
            linear[c] -= (float)(coefficient * axis[c]);
    }
}

/* Sets the vectors that need the covariance of rows: [count], which it trims. */
static kd_status fit_axes(kd_profile *profile, const kd_features *features, uint32_t *rows, size_t count,
                          kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t width = profile->width;
    kd_row_set set = {features, rows, count};
    kd_principal_axes axes;
    double *scratch = KD_NEW(&arena, double, width);
    KD_CHECK(fit_trimmed_axes(&axes, &arena, &set, rows, error));
    for (size_t c = 0; c < width; c++)
        kd_profile_get_vector(profile, KD_PROFILE_MEAN)[c] = (float)axes.mean[c];
    size_t null_count = count_null_axes(&axes, width, profile->scalars[KD_PROFILE_RMS]);
    if (null_count > 0)
        set_plane(profile, &axes, null_count);
    if (kd_profile_has_plane(profile))
        fit_linear_term(profile, set, &axes, width - null_count, scratch);
    profile->minor_axis_count =
        kd_min(kd_max(width / COLUMNS_PER_MINOR_AXIS, MIN_MINOR_AXIS_COUNT), MAX_MINOR_AXIS_COUNT);
    const double *minor_axes = axes.axes + (width - null_count - profile->minor_axis_count) * width;
    for (size_t i = 0; i < profile->minor_axis_count * width; i++)
        kd_profile_get_vector(profile, KD_PROFILE_FIRST_MINOR_AXIS)[i] = (float)minor_axes[i];
    return KD_OK;
}

/* The robust fits of the logarithms of each measure. */
typedef struct measure_fits {
    kd_robust_normal rms, radius, distance, minor_share;
} measure_fits;

static measure_fits fit_measures(const kd_profile *profile, kd_row_set held_out) {
    double rms[MAX_HELD_OUT_COUNT], radii[MAX_HELD_OUT_COUNT], distances[MAX_HELD_OUT_COUNT];
    double minor_shares[MAX_HELD_OUT_COUNT];
    size_t count = held_out.count;
    for (size_t i = 0; i < count; i++) {
        kd_row_measures measures = kd_profile_measure(profile, kd_row_set_get(held_out, i), 1);
        rms[i] = log(measures.rms);
        radii[i] = log(measures.radius);
        distances[i] = log(measures.distance);
        minor_shares[i] = log(measures.minor_share);
    }
    return (measure_fits){kd_fit_robust_normal(rms, count), kd_fit_robust_normal(radii, count),
                          kd_fit_robust_normal(distances, count), kd_fit_robust_normal(minor_shares, count)};
}

static void calibrate_scalars(kd_profile *profile, kd_row_set held_out) {
    float *scalars = profile->scalars;
    measure_fits fits = fit_measures(profile, held_out);
    bool has_constant_radius = fits.radius.deviation < CONSTANT_RADIUS_DEVIATION;
    if (!has_constant_radius)
        memset(kd_profile_get_vector(profile, KD_PROFILE_RADIUS_LINEAR), 0, profile->width * sizeof(float));
    scalars[KD_PROFILE_DISTANCE] = (float)exp(fits.distance.median);
    fits = fit_measures(profile, held_out);
    double min_radius_ratio = MIN_RADIUS_RATIO, min_share_ratio = MIN_MINOR_SHARE_RATIO;
    if (has_constant_radius) {
        min_radius_ratio = MIN_CONSTANT_RADIUS_RATIO;
        min_share_ratio = MIN_CONSTANT_RADIUS_SHARE_RATIO;
    }
    scalars[KD_PROFILE_RADIUS] = (float)exp(fits.radius.median);
    scalars[KD_PROFILE_RADIUS_TOLERANCE] =
        (float)fmax(TOLERATED_DEVIATION * fits.radius.deviation, log(min_radius_ratio));
    scalars[KD_PROFILE_MINOR_SHARE] = (float)exp(fits.minor_share.median);
    scalars[KD_PROFILE_MINOR_TOLERANCE] =
        (float)fmax(TOLERATED_DEVIATION * fits.minor_share.deviation, log(min_share_ratio));
}

kd_status kd_profile_fit(kd_profile *out, kd_arena *arena, kd_row_set set, kd_error *error) {
    size_t width = set.features->width;
    *out = (kd_profile){};
    if (set.count < MIN_ROW_COUNT || width < MIN_WIDTH)
        return KD_OK;
    size_t held_out_count = kd_min(set.count / HOLD_OUT_DIVISOR, MAX_HELD_OUT_COUNT);
    size_t fit_count = kd_min(set.count - held_out_count, kd_max(FIT_ROW_COUNT, 4 * width));
    uint32_t *rows = kd_sample_rows(arena, set, held_out_count + fit_count);
    double *mean = KD_NEW(arena, double, width);
    kd_profile profile = {
        width, .vectors = KD_NEW(arena, float, (KD_PROFILE_FIRST_MINOR_AXIS + MAX_MINOR_AXIS_COUNT) * width)};
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    kd_row_set held_out = {set.features, rows + fit_count, held_out_count};

    kd_compute_total_variance(mean, (kd_row_set){set.features, rows, fit_count});
    for (size_t c = 0; c < width; c++) {
        kd_profile_get_vector(&profile, KD_PROFILE_MEAN)[c] = (float)mean[c];
        kd_profile_get_vector(&profile, KD_PROFILE_RADIUS_QUADRATIC)[c] = 1;
    }
    profile.scalars[KD_PROFILE_RMS] = (float)exp(fit_measures(&profile, held_out).rms.median);
    if (fit_count >= 2 * width && width <= MAX_DECOMPOSED_WIDTH)
        KD_CHECK(fit_axes(&profile, set.features, rows, fit_count, error));
    calibrate_scalars(&profile, held_out);
    if (kd_profile_has_valid_scalars(&profile))
        *out = profile;
    return KD_OK;
}
