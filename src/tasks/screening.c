#include "tasks/screening.h"

#include "core/context.h"
#include "stats/duplicates.h"
#include "stats/quantiles.h"

#include <math.h>
#include <stdio.h>

/* With fewer rows or columns, extreme norms and close pairs occur by chance. */
static constexpr size_t MIN_ROW_COUNT = 100;
static constexpr size_t MIN_WIDTH = 16;

/* A norm is extreme beyond both this ratio to the median and this many robust standard deviations of the logarithm. */
static constexpr double MIN_NORM_RATIO = 3;
static constexpr double MIN_NORM_DEVIATION = 8;

/* Collections of distinct photographs have some close pairs, which do no harm. So a level applies only if it would
 * remove more than `min_fraction` of the images. It also needs `min_width` columns, since with few the
 * members of a cluster are that close. The last level that applies is used. */
static const struct {
    double threshold, min_fraction;
    size_t min_width;
} DUPLICATE_LEVELS[] = {{0.02, 0.01, MIN_WIDTH}, {0.1, 0.2, 257}};

/* A row is foreign if its score exceeds this, which is above the limit for one row because a collection has many. */
static constexpr double FOREIGN_SCORE = 1.6;

/* If a larger fraction exceeds the limit for one row, they are a population, and the limit for many rows applies. */
static constexpr double FOREIGN_POPULATION_FRACTION = 0.005;

typedef struct screening {
    kd_screening_request request;
    kd_verdict *verdicts; /* [request.images.count] */

    /* Set by select_kept(). `values` is scratch memory. All have room for request.images.count elements. */
    kd_row_set kept;
    uint32_t *rows, *positions; /* of the kept images, in the matrix and in the request */
    double *values;
} screening;

/* Lists the images that are not yet excluded, and whose rows are below `row_limit`. */
static void select_kept(screening *state, size_t row_limit) {
    kd_row_set images = state->request.images;
    state->kept = (kd_row_set){images.features, state->rows, 0};
    for (uint32_t i = 0; i < images.count; i++)
        if (state->verdicts[i] == KD_VERDICT_KEPT && kd_row_set_get_index(images, i) < row_limit) {
            state->rows[state->kept.count] = kd_row_set_get_index(images, i);
            state->positions[state->kept.count++] = i;
        }
}

static double compute_log_norm(const screening *state, size_t index) {
    return log(kd_compute_squared_norm(kd_row_set_get(state->kept, index), state->kept.features->width)) / 2;
}

static void mark_extreme_norms(screening *state) {
    size_t nonzero_count = 0;
    for (size_t i = 0; i < state->kept.count; i++) {
        state->values[nonzero_count] = compute_log_norm(state, i);
        nonzero_count += isfinite(state->values[nonzero_count]) != 0;
    }
    if (nonzero_count == 0)
        return;
    kd_robust_normal fit = kd_fit_robust_normal(state->values, nonzero_count);
    double tolerance = fmax(log(MIN_NORM_RATIO), MIN_NORM_DEVIATION * fit.deviation);
    for (size_t i = 0; i < state->kept.count; i++) {
        double deviation = compute_log_norm(state, i) - fit.median;
        if (isinf(deviation))
            state->verdicts[state->positions[i]] = KD_VERDICT_ZERO;
        else if (fabs(deviation) > tolerance)
            state->verdicts[state->positions[i]] = deviation > 0 ? KD_VERDICT_LARGE : KD_VERDICT_SMALL;
    }
}

static kd_status mark_duplicates(screening *state, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t count = state->kept.count;
    kd_duplicate_search searches[KD_LENGTH(DUPLICATE_LEVELS)];
    for (size_t level = 0; level < KD_LENGTH(searches); level++)
        searches[level] = (kd_duplicate_search){DUPLICATE_LEVELS[level].threshold, KD_NEW(&arena, uint32_t, count)};
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    KD_CHECK(kd_find_duplicates(searches, KD_LENGTH(searches), state->kept, error));

    /* Each level is judged by what it adds to the one before, so that exact copies do not widen the threshold. */
    const uint32_t *representatives = nullptr;
    for (size_t level = 0, previous_count = count; level < KD_LENGTH(searches); level++) {
        size_t distinct_count = 0;
        for (size_t i = 0; i < count; i++)
            distinct_count += searches[level].representatives[i] == i;
        if (state->kept.features->width >= DUPLICATE_LEVELS[level].min_width &&
            (double)distinct_count < (1 - DUPLICATE_LEVELS[level].min_fraction) * (double)previous_count)
            representatives = searches[level].representatives;
        if (distinct_count == 1) /* the rows do not differ, which training reports */
            return KD_OK;
        previous_count = distinct_count;
    }
    for (size_t i = 0; representatives && i < count; i++)
        if (representatives[i] != i)
            state->verdicts[state->positions[i]] = KD_VERDICT_DUPLICATE;
    return KD_OK;
}

static void mark_foreign_rows(screening *state, const kd_profile *profile) {
    size_t count = state->kept.count, foreign_count = 0;
    double limit = kd_profile_get_limit(1);
#pragma omp parallel for schedule(static) reduction(+ : foreign_count)
    for (size_t i = 0; i < count; i++) {
        state->values[i] = kd_profile_score(profile, kd_profile_measure(profile, kd_row_set_get(state->kept, i), 1));
        foreign_count += state->values[i] > limit;
    }
    limit = FOREIGN_SCORE;
    if ((double)foreign_count > FOREIGN_POPULATION_FRACTION * (double)count)
        limit = kd_profile_get_limit((double)count);
    for (size_t i = 0; i < count; i++)
        if (state->values[i] > limit)
            state->verdicts[state->positions[i]] = KD_VERDICT_FOREIGN;
}

/* Warns about each kind of verdict among the images that select_kept() listed. */
static void warn_about_exclusions(const screening *state, const kd_context *context) {
    static const char *const descriptions[KD_VERDICT_COUNT] = {
        [KD_VERDICT_DUPLICATE] = "duplicates: identical or nearly identical to a row that is kept",
        [KD_VERDICT_ZERO] = "outliers: all zero",
        [KD_VERDICT_LARGE] = "outliers: far larger than the others",
        [KD_VERDICT_SMALL] = "outliers: far smaller than the others",
        [KD_VERDICT_FOREIGN] = "outliers: unlike the others, as if from another encoder, pooling or normalisation"};
    const kd_features *features = state->kept.features;
    for (kd_verdict verdict = KD_VERDICT_DUPLICATE; verdict < KD_VERDICT_COUNT; verdict++) {
        size_t count = 0, first_row = SIZE_MAX;
        for (size_t i = 0; i < state->kept.count; i++)
            if (state->verdicts[state->positions[i]] == verdict) {
                count++;
                first_row = kd_min(first_row, state->rows[i]);
            }
        if (count == 0)
            continue;
        char example[256];
        if (features->ids)
            snprintf(example, sizeof example, "\"%.200s\"", kd_ids_get(features->ids, first_row));
        else
            snprintf(example, sizeof example, "row %zu, counting from 0", first_row);
        kd_emit_warning(context, "%s: left out %s of %s as %s. The first is %s. --keep-all-rows keeps them.",
                        features->name, kd_with_commas(count).text,
                        kd_format_count(state->request.images.count, "row").text, descriptions[verdict], example);
    }
}

kd_status kd_screen_images(kd_verdict *verdicts, kd_profile *profile, kd_arena *arena, kd_screening_request request,
                           const kd_context *context, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena scratch = {};
    size_t count = request.images.count;
    screening state = {request, verdicts, .rows = KD_NEW(&scratch, uint32_t, count),
                       .positions = KD_NEW(&scratch, uint32_t, count), .values = KD_NEW(&scratch, double, count)};
    KD_CHECK(KD_ARENA_STATUS(&scratch, error));
    *profile = (kd_profile){};
    if (count < MIN_ROW_COUNT || request.images.features->width < MIN_WIDTH)
        return KD_OK;
    select_kept(&state, SIZE_MAX);
    mark_extreme_norms(&state);
    warn_about_exclusions(&state, context);

    select_kept(&state, request.deduplicated_count);
    if (state.kept.count > 1)
        KD_CHECK(mark_duplicates(&state, error));
    warn_about_exclusions(&state, context);

    select_kept(&state, SIZE_MAX);
    KD_CHECK(kd_profile_fit(profile, arena, state.kept, error));
    if (profile->vectors)
        mark_foreign_rows(&state, profile);
    warn_about_exclusions(&state, context);
    return KD_OK;
}

kd_status kd_screen_features(kd_features **out, const kd_features *features, const kd_context *context,
                             kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t count = features->row_count, excluded_count = 0;
    kd_row_set images = {features, kd_ids_argsort(&arena, features->ids, count), count};
    kd_verdict *verdicts = KD_NEW(&arena, kd_verdict, count);
    bool *is_excluded = KD_NEW(&arena, bool, count);
    kd_profile profile;
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    int previous_thread_count = kd_threads_apply(context);
    kd_status status =
        kd_screen_images(verdicts, &profile, &arena, (kd_screening_request){images, count}, context, error);
    kd_threads_restore(previous_thread_count);
    KD_CHECK(status);
    for (size_t i = 0; i < count; i++) {
        is_excluded[images.rows[i]] = verdicts[i] != KD_VERDICT_KEPT;
        excluded_count += verdicts[i] != KD_VERDICT_KEPT;
    }
    *out = nullptr;
    return excluded_count > 0 ? kd_features_drop_rows(out, features, is_excluded, error) : KD_OK;
}
