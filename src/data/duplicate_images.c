/* A distance here is a squared distance between standardised rows, as a fraction of its mean over all pairs. */
#include "data/duplicate_images.h"

#include "core/disjoint_sets.h"
#include "core/random.h"

#include <math.h>

static constexpr double IDENTICAL_DISTANCE = 1e-10;
static constexpr double NEAR_DISTANCE = 0.01;

/* Near pairs are copies only if there is a gap above them: at least this many for each pair between NEAR_DISTANCE and
 * GAP_DISTANCE. Rows that are near by chance, as in features of few dimensions, have more pairs in the gap. */
static constexpr size_t MIN_NEAR_PER_GAP_PAIR = 4;
static constexpr double GAP_DISTANCE = 0.04;

/* Features with fewer distinct rows code categories. */
static constexpr size_t MIN_DISTINCT_COUNT = 16;

enum { SKETCH_WIDTH = 16 };

/* A random projection of an image's rows, which rules out most pairs quickly. */
typedef struct sketch {
    float values[SKETCH_WIDTH];
    uint32_t index;
} sketch;

typedef struct duplicate_search {
    const kd_stimuli *stimuli;
    uint32_t *images; /* those with features, by id. An index is a position in this list */
    size_t image_count;
    double **scales; /* [representations][width]: the factors that turn differences of features into distances */
    sketch *sketches;
    bool is_binary; /* whether no column has more than two values */
} duplicate_search;

static const float *get_row(const duplicate_search *search, size_t representation, size_t index) {
    const kd_stimuli *stimuli = search->stimuli;
    return kd_features_get_row(stimuli->features[representation], stimuli->rows[representation][search->images[index]]);
}

/* Sets one representation's scales, and adds it to the sketches. */
static kd_status sketch_representation(duplicate_search *search, size_t representation, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t width = search->stimuli->features[representation]->width, varying_count = 0;
    double *scales = search->scales[representation], *sums = KD_NEW(&arena, double, width);
    double *other_deviations = KD_NEW(&arena, double, width), n = (double)search->image_count;
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    const float *origin = get_row(search, representation, 0);
    for (size_t i = 0; i < search->image_count; i++) {
        const float *row = get_row(search, representation, i);
        for (size_t column = 0; column < width; column++) {
            double deviation = (double)row[column] - origin[column];
            sums[column] += deviation;
            scales[column] += deviation * deviation;
            if (search->is_binary && deviation != 0) {
                search->is_binary = other_deviations[column] == 0 || other_deviations[column] == deviation;
                other_deviations[column] = deviation;
            }
        }
    }
    for (size_t column = 0; column < width; column++)
        varying_count += scales[column] > 0;
    for (size_t column = 0; column < width; column++) {
        double variance = (scales[column] - sums[column] * sums[column] / n) / n;
        double sign = kd_derive_key(representation, column) & 1 ? 1 : -1;
        scales[column] = variance > 0 ? sign / sqrt(2 * variance * (double)varying_count) : 0;
    }
    for (size_t i = 0; i < search->image_count; i++) {
        const float *row = get_row(search, representation, i);
        for (size_t column = 0; column < width; column++)
            search->sketches[i].values[column % SKETCH_WIDTH] +=
                (float)(scales[column] * ((double)row[column] - origin[column]));
    }
    return KD_OK;
}

/* Returns the largest distance between two images in any representation, or one that is above GAP_DISTANCE. */
static double compute_distance(const duplicate_search *search, size_t first, size_t second) {
    double max_distance = 0;
    for (size_t i = 0; i < search->stimuli->eval->count && max_distance <= GAP_DISTANCE; i++) {
        const float *left = get_row(search, i, first), *right = get_row(search, i, second);
        double distance = 0;
        for (size_t column = 0; column < search->stimuli->features[i]->width && distance <= GAP_DISTANCE; column++)
            distance += pow(search->scales[i][column] * ((double)left[column] - right[column]), 2);
        max_distance = fmax(max_distance, distance);
    }
    return max_distance;
}

static int compare_sketches(const void *left, const void *right) {
    const sketch *x = left, *y = right;
    if (x->values[0] != y->values[0])
        return x->values[0] < y->values[0] ? -1 : 1;
    return (x->index > y->index) - (x->index < y->index);
}

static float compute_sketch_distance(const sketch *left, const sketch *right) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < SKETCH_WIDTH; i++)
        sum += (left->values[i] - right->values[i]) * (left->values[i] - right->values[i]);
    return sum;
}

/* Merges the identical images in `identical`, and the near ones in `near`. Returns the partition that applies. */
static uint32_t *partition_images(const duplicate_search *search, uint32_t *identical, uint32_t *near) {
    const sketch *end = search->sketches + search->image_count;
    size_t near_count = 0, gap_count = 0, max_width = 1;
    for (size_t i = 0; i < search->stimuli->eval->count; i++)
        max_width = kd_max(max_width, search->stimuli->features[i]->width);

    /* A sketch's distance is about the sum of the representations'. The window is 4 SD of a near pair's difference. */
    double representation_count = (double)search->stimuli->eval->count;
    double window = 4 * sqrt(NEAR_DISTANCE * representation_count / (double)kd_min(max_width, SKETCH_WIDTH));
    qsort(search->sketches, search->image_count, sizeof *search->sketches, compare_sketches);
    for (const sketch *left = search->sketches; left < end; left++) {
        if (kd_find_set(identical, left->index) != left->index)
            continue;
        for (const sketch *right = left + 1; right < end && right->values[0] - left->values[0] <= window; right++) {
            if (compute_sketch_distance(left, right) > 2 * GAP_DISTANCE * representation_count)
                continue;
            double distance = compute_distance(search, left->index, right->index);
            if (distance <= IDENTICAL_DISTANCE)
                kd_merge_sets(identical, left->index, right->index);
            if (distance <= NEAR_DISTANCE)
                kd_merge_sets(near, left->index, right->index);
            near_count += distance > IDENTICAL_DISTANCE && distance <= NEAR_DISTANCE;
            gap_count += distance > NEAR_DISTANCE && distance <= GAP_DISTANCE;
        }
    }
    return near_count >= MIN_NEAR_PER_GAP_PAIR * gap_count ? near : identical;
}

static uint64_t hash_features(const duplicate_search *search, size_t index) {
    uint64_t hash = 0;
    for (size_t i = 0; i < search->stimuli->eval->count; i++) {
        size_t byte_count = search->stimuli->features[i]->width * sizeof(float);
        hash =
            kd_derive_key(hash, kd_hash_string((kd_string_view){(const char *)get_row(search, i, index), byte_count}));
    }
    return hash;
}

static void set_originals(kd_duplicate_images *out, const duplicate_search *search, uint32_t *parents) {
    size_t distinct_count = 0;
    for (uint32_t i = 0; i < search->image_count; i++)
        distinct_count += kd_find_set(parents, i) == i;
    bool is_categorical =
        distinct_count < search->image_count && (search->is_binary || distinct_count < MIN_DISTINCT_COUNT);
    for (uint32_t i = 0; i < search->image_count; i++) {
        uint32_t image = search->images[i], original = is_categorical ? image : search->images[kd_find_set(parents, i)];
        out->originals[image] = original;
        out->copy_count += original != image;
        if (original == image)
            out->keys[image] = is_categorical
                                   ? kd_hash_string(kd_view_string(kd_ids_get(search->stimuli->images, image)))
                                   : hash_features(search, i);
    }
}

kd_status kd_find_duplicate_images(kd_duplicate_images *out, kd_stimuli *stimuli, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t id_count = kd_ids_count(stimuli->images);
    *out = (kd_duplicate_images){kd_ids_argsort(&stimuli->arena, nullptr, id_count),
                                 KD_NEW(&stimuli->arena, uint64_t, id_count), 0};
    duplicate_search search = {.stimuli = stimuli,
                               .images = kd_ids_argsort(&arena, stimuli->images, id_count),
                               .scales = KD_NEW(&arena, double *, stimuli->eval->count),
                               .sketches = KD_NEW(&arena, sketch, id_count),
                               .is_binary = true};
    uint32_t *identical = kd_ids_argsort(&arena, nullptr, id_count), *near = kd_ids_argsort(&arena, nullptr, id_count);
    KD_CHECK(KD_ALLOCATED(!arena.has_failed && !stimuli->arena.has_failed, error));
    for (uint32_t i = 0; i < id_count; i++) {
        search.sketches[i].index = i;
        if (!stimuli->is_missing[search.images[i]])
            search.images[search.image_count++] = search.images[i];
    }
    if (search.image_count == 0)
        return KD_OK;
    for (size_t i = 0; i < stimuli->eval->count; i++) {
        KD_CHECK(KD_ALLOCATED(search.scales[i] = KD_NEW(&arena, double, stimuli->features[i]->width), error));
        KD_CHECK(sketch_representation(&search, i, error));
    }
    set_originals(out, &search, partition_images(&search, identical, near));
    return KD_OK;
}

void kd_describe_duplicate_images(kd_result *result, const kd_duplicate_images *duplicates, const kd_stimuli *stimuli) {
    if (duplicates->copy_count == 0)
        return;
    uint32_t copy = 0;
    while (duplicates->originals[copy] == copy)
        copy++;
    kd_result_add_note(result,
                       "Duplicates: in %s, images with identical or nearly identical features count as one. This "
                       "merges %s, such as \"%.200s\" into \"%.200s\".",
                       stimuli->path, kd_format_count(duplicates->copy_count, "id").text,
                       kd_ids_get(stimuli->images, copy), kd_ids_get(stimuli->images, duplicates->originals[copy]));
}
