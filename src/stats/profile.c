/* Scoring rows against a profile. profile_fit.c creates one. */
#include "stats/profile.h"

#include <math.h>

/* As a fraction of a row's RMS. Rounding to 8 bits gives about 0.01, and unrelated features 0.3 or more. */
static constexpr double PLANE_TOLERANCE = 0.15;

/* As a fraction of the profile's RMS. It is added in quadrature along the minor axes, so that noise from a lower
 * precision does not count there. */
static constexpr double NOISE_ALLOWANCE = 0.02;

/* A single row may exceed the tolerance by this fraction. */
static constexpr double SINGLE_ROW_ALLOWANCE = 0.35;

bool kd_profile_has_valid_scalars(const kd_profile *profile) {
    for (size_t i = 0; i < KD_PROFILE_SCALAR_COUNT; i++) {
        float value = profile->scalars[i];
        if (!isfinite(value) || value < 0 || (value == 0 && i != KD_PROFILE_PLANE_NOISE))
            return false;
    }
    return true;
}

/* Returns the coordinate of `scale` times `row` on one of the profile's axes, about its mean. */
#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
static double compute_coordinate(const kd_profile *profile, size_t vector_index, const float *row, float scale) {
    const float *axis = kd_profile_get_vector(profile, vector_index);
    const float *mean = kd_profile_get_vector(profile, KD_PROFILE_MEAN);
    typedef float float8 [[gnu::vector_size(32)]];
    constexpr size_t LANE_COUNT = 8;
    constexpr size_t CHAIN_COUNT = 4; /* independent sums, which hide the latency of an addition */
    float8 partial_sums[CHAIN_COUNT] = {};
    size_t c = 0;
    for (; c + CHAIN_COUNT * LANE_COUNT <= profile->width; c += CHAIN_COUNT * LANE_COUNT)
#pragma GCC unroll 4
        for (size_t chain = 0; chain < CHAIN_COUNT; chain++) {
            float8 weights, values, centres;
            memcpy(&weights, axis + c + chain * LANE_COUNT, sizeof weights);
            memcpy(&values, row + c + chain * LANE_COUNT, sizeof values);
            memcpy(&centres, mean + c + chain * LANE_COUNT, sizeof centres);
            partial_sums[chain] += weights * (scale * values - centres);
        }
    float8 sums = (partial_sums[0] + partial_sums[1]) + (partial_sums[2] + partial_sums[3]);
    float sum = ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
    for (; c < profile->width; c++)
        sum += axis[c] * (scale * row[c] - mean[c]);
    return sum;
}

kd_row_measures kd_profile_measure(const kd_profile *profile, const float *row, float scale) {
    const float *mean = kd_profile_get_vector(profile, KD_PROFILE_MEAN);
    const float *quadratic = kd_profile_get_vector(profile, KD_PROFILE_RADIUS_QUADRATIC);
    const float *linear = kd_profile_get_vector(profile, KD_PROFILE_RADIUS_LINEAR);
    double squared_norm = 0, squared_radius = 0, squared_distance = 0;
#pragma omp simd reduction(+ : squared_norm, squared_radius, squared_distance)
    for (size_t c = 0; c < profile->width; c++) {
        double value = (double)scale * row[c];
        squared_norm += value * value;
        squared_radius += value * (quadratic[c] * value + linear[c]);
        squared_distance += (value - mean[c]) * (value - mean[c]);
    }
    double minor_variance = pow(NOISE_ALLOWANCE * profile->scalars[KD_PROFILE_RMS], 2);
    for (size_t axis = 0; axis < profile->minor_axis_count; axis++) {
        double coordinate = compute_coordinate(profile, KD_PROFILE_FIRST_MINOR_AXIS + axis, row, scale);
        minor_variance += coordinate * coordinate / (double)profile->minor_axis_count;
    }
    double distance = sqrt(squared_distance);
    return (kd_row_measures){.rms = sqrt(squared_norm / (double)profile->width),
                             .plane_offset = compute_coordinate(profile, KD_PROFILE_NORMAL, row, scale),
                             .radius = sqrt(fmax(squared_radius, 0)),
                             .distance = distance,
                             .minor_share =
                                 sqrt(minor_variance) / fmax(distance, profile->scalars[KD_PROFILE_DISTANCE])};
}

double kd_profile_score_plane(kd_row_measures measures) {
    return measures.rms > 0 ? fabs(measures.plane_offset) / (PLANE_TOLERANCE * measures.rms) : 0;
}

double kd_profile_score(const kd_profile *profile, kd_row_measures measures) {
    const float *scalars = profile->scalars;
    double radius_score =
        fabs(log(measures.radius / scalars[KD_PROFILE_RADIUS])) / scalars[KD_PROFILE_RADIUS_TOLERANCE];
    double minor_score =
        log(measures.minor_share / scalars[KD_PROFILE_MINOR_SHARE]) / scalars[KD_PROFILE_MINOR_TOLERANCE];
    return fmax(fmax(radius_score, kd_profile_score_plane(measures)), profile->minor_axis_count > 0 ? minor_score : 0);
}

double kd_profile_get_limit(double row_count) {
    return 1 + SINGLE_ROW_ALLOWANCE / sqrt(row_count);
}
