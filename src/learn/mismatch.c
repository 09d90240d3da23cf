#include "learn/mismatch.h"

#include "stats/linear.h"
#include "stats/quantiles.h"

#include <math.h>
#include <stdio.h>

enum { SAMPLE_SIZE = 64, MIN_SHIFT_ROW_COUNT = 16 };

/* A fifth of the rows far beyond the tolerance is a mismatch too, as when two kinds of features are stacked. */
static constexpr double MINORITY_QUANTILE = 0.8;
static constexpr double MINORITY_SCORE_LIMIT = 1.5;

/* In standard deviations of the rows' offsets from the hyperplane. */
static constexpr double SHIFT_LIMIT = 6;

typedef struct row_sample {
    kd_row_set set;
    double variance; /* the rows' total variance */
} row_sample;

/* The medians over a sample, and whether it fits the profile. */
typedef struct sample_test {
    double radius, plane_score;
    bool is_match;
} sample_test;

/* Centring or scaling moves rows off the hyperplane by far less than its tolerance, but moves all of them alike.
 * Rounding does that too in rows that are alike, so the limit grows as the rows' variance falls. */
static bool is_shifted(const kd_profile *profile, const row_sample *sample, const kd_row_measures *measures,
                       float scale) {
    size_t count = sample->set.count;
    if (!kd_profile_has_plane(profile) || count < MIN_SHIFT_ROW_COUNT)
        return false;
    double mean = 0, variance = 0, squared_norm = 0;
    for (size_t i = 0; i < count; i++) {
        mean += measures[i].plane_offset / (double)count;
        squared_norm += measures[i].rms * measures[i].rms * (double)profile->width / (double)count;
    }
    for (size_t i = 0; i < count; i++)
        variance += pow(measures[i].plane_offset - mean, 2) / (double)(count - 1);
    double noise = fmax(sqrt(variance), profile->scalars[KD_PROFILE_PLANE_NOISE]);
    return fabs(mean) * scale * sqrt(sample->variance) > SHIFT_LIMIT * noise * sqrt(squared_norm);
}

/* Tests `scale` times the sample. */
static sample_test test_sample(const kd_profile *profile, const row_sample *sample, float scale) {
    size_t count = sample->set.count;
    kd_row_measures measures[SAMPLE_SIZE];
    double scores[SAMPLE_SIZE], radii[SAMPLE_SIZE], plane_scores[SAMPLE_SIZE];
    for (size_t i = 0; i < count; i++) {
        measures[i] = kd_profile_measure(profile, kd_row_set_get(sample->set, i), scale);
        scores[i] = kd_profile_score(profile, measures[i]);
        radii[i] = measures[i].radius;
        plane_scores[i] = kd_profile_score_plane(measures[i]);
    }
    /* Rows that are alike, such as the frames of a video, count as fewer. */
    double relative_variance = sample->variance * pow(scale / profile->scalars[KD_PROFILE_DISTANCE], 2);
    double independent_count = 1 + (double)(count - 1) * fmin(relative_variance, 1);
    bool is_match = kd_select_quantile(scores, count, 0.5) <= kd_profile_get_limit(independent_count) &&
                    kd_select_quantile(scores, count, MINORITY_QUANTILE) <= MINORITY_SCORE_LIMIT &&
                    !is_shifted(profile, sample, measures, scale);
    return (sample_test){kd_select_quantile(radii, count, 0.5), kd_select_quantile(plane_scores, count, 0.5), is_match};
}

static bool has_unit_norms(kd_row_set set) {
    constexpr double TOLERANCE = 0.02;
    for (size_t i = 0; i < set.count; i++)
        if (fabs(kd_compute_squared_norm(kd_row_set_get(set, i), set.features->width) - 1) > TOLERANCE)
            return false;
    return true;
}

/* Returns the normalisation that `features` have evidently had, or NULL. mean: [width] is scratch memory. */
static const char *identify_normalisation(const kd_features *features, const row_sample *sample, double *mean) {
    constexpr double SAMPLING_ALLOWANCE = 1.5;
    constexpr double ROUNDING_ALLOWANCE = 0.01;
    constexpr double UNIT_VARIANCE_TOLERANCE = 0.1;
    size_t count = features->row_count, width = features->width;
    if (has_unit_norms(sample->set))
        return "they were scaled to unit norm";
    double variance = kd_compute_total_variance(mean, (kd_row_set){features, .count = count});
    /* The mean of part of a centred matrix is near zero by sampling error, but so is that of a few class tokens. */
    double allowance = ROUNDING_ALLOWANCE;
    if (count >= SAMPLE_SIZE)
        allowance = SAMPLING_ALLOWANCE;
    if ((double)count * kd_compute_dot(mean, mean, width) >= allowance * variance)
        return nullptr;
    return fabs(variance / (double)width - 1) < UNIT_VARIANCE_TOLERANCE
               ? "their columns were z-scored"
               : "their columns were centred, or they were already projected";
}

/* Returns the factor by which the sample was evidently scaled, or 0. The radius has a linear term, so the factor is
 * found by iteration. */
static double identify_scale(const kd_profile *profile, const row_sample *sample, sample_test test) {
    constexpr double MIN_SCALE_RATIO = 1.4;
    constexpr int ITERATION_COUNT = 4;
    double ratio = 1;
    for (int i = 0; i < ITERATION_COUNT && test.radius > 0; i++) {
        ratio *= test.radius / profile->scalars[KD_PROFILE_RADIUS];
        test = test_sample(profile, sample, (float)(1 / ratio));
    }
    return test.is_match && fabs(log(ratio)) > log(MIN_SCALE_RATIO) ? ratio : 0;
}

static void identify_cause(kd_mismatch *out, const kd_profile *profile, const row_sample *sample, sample_test test,
                           double *scratch) {
    const char *cause = identify_normalisation(sample->set.features, sample, scratch);
    double ratio = cause ? 0 : identify_scale(profile, sample, test);
    bool is_scaled = ratio > 0;
    out->is_normalisation = cause || is_scaled;
    if (is_scaled) {
        snprintf(out->cause, sizeof out->cause, "they were scaled by about %.2g", ratio);
        return;
    }
    if (!cause && !kd_profile_has_plane(profile))
        cause = "they come from another encoder, pooling or layer, or were normalised, reordered by column or already "
                "projected";
    else if (!cause && test.plane_score > 1)
        cause = "they come from another encoder or layer, or were normalised, reordered by column or already projected";
    else if (!cause)
        cause = "they have another pooling (the class token, the patch mean, or an average over images), or were "
                "centred or scaled";
    snprintf(out->cause, sizeof out->cause, "%s", cause);
}

kd_status kd_find_mismatch(kd_mismatch *out, const kd_profile *profile, const kd_features *features, kd_error *error) {
    uint32_t rows[SAMPLE_SIZE];
    row_sample sample = {.set = {features, rows, kd_min(features->row_count, SAMPLE_SIZE)}};
    for (size_t i = 0; i < sample.set.count; i++)
        rows[i] = (uint32_t)((2 * i + 1) * features->row_count / (2 * sample.set.count));
    double *mean = kd_alloc(features->width, sizeof *mean);
    KD_CHECK(KD_ALLOCATED(mean, error));
    sample.variance = kd_compute_total_variance(mean, sample.set);
    sample_test test = test_sample(profile, &sample, 1);
    *out = (kd_mismatch){.is_found = !test.is_match};
    if (out->is_found)
        identify_cause(out, profile, &sample, test, mean);
    free(mean);
    return KD_OK;
}
