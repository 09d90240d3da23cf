/* Model files store the keys, so the way in which a row becomes a key must not change. */
#include "stats/signature.h"

#include "stats/quantiles.h"

#include <assert.h>
#include <float.h>
#include <math.h>

enum {
    COORDINATE_COUNT = KD_SIGNATURE_COORDINATE_COUNT,
    MAX_COLUMN_COUNT = 4 * COORDINATE_COUNT,
    CELL_COUNT = 16,
    CELL_BIT_COUNT = 4,
    BUCKET_SHIFT = 48,
    BUCKET_COUNT = 1 << (64 - BUCKET_SHIFT),
    SAMPLE_SIZE = 2000,
    MAX_REFINEMENT_COUNT = 4
};

/* With cells of this many standard deviations, two independent normal rows match with probability 3e-14. */
static constexpr double CELL_SIZE = 1.0 / 3;

/* If a larger fraction of the rows match a key other than their own, the cells are halved. */
static constexpr double MAX_AMBIGUOUS_FRACTION = 0.02;

typedef float float4 [[gnu::vector_size(16)]];
typedef uint32_t bits4 [[gnu::vector_size(16)]];

/* For each coordinate, the cells a quarter of a cell below and above it. */
typedef struct cell_range {
    uint64_t low, high;
} cell_range;

static inline void compute_coordinates(float *restrict coordinates, const float *restrict row, size_t width) {
    memcpy(coordinates, row, COORDINATE_COUNT * sizeof *row);
    for (size_t end = 2 * (size_t)COORDINATE_COUNT; end <= kd_min(width, MAX_COLUMN_COUNT); end += COORDINATE_COUNT)
        for (size_t i = 0; i < COORDINATE_COUNT; i++)
            coordinates[i] += row[end - COORDINATE_COUNT + i];
}

/* Returns the key of `coordinates` after adding `offset` cells to each. */
static inline uint64_t compute_key(const kd_signature *signature, const float *coordinates, float offset) {
    /* After adding this, the mantissa ends in the nearest integer. Unlike a cast, that is defined for any value. */
    constexpr float ROUNDING_BIAS = 0x1.8p23F;
    bits4 quarters[4];
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
        float4 values, scales;
        memcpy(&values, coordinates + 4 * i, sizeof values);
        memcpy(&scales, signature->scales + 4 * i, sizeof scales);
        quarters[i] = ((bits4)((values * scales + offset) + ROUNDING_BIAS) & (CELL_COUNT - 1))
                      << (uint32_t)(CELL_BIT_COUNT * i);
    }
    bits4 cells = quarters[0] | quarters[1] | quarters[2] | quarters[3];
    return (uint64_t)(cells[3] << 16 | cells[2]) << 32 | (cells[1] << 16 | cells[0]);
}

/* Returns the mask of one key, as in kd_signature.bucket_masks. */
static inline uint64_t compute_mask(uint64_t key) {
    uint64_t mask = 0;
#pragma GCC unroll 4
    for (size_t lane = 0; lane < 4; lane++)
        mask |= UINT64_C(1) << (CELL_COUNT * lane + (key >> (32 + CELL_BIT_COUNT * lane)) % CELL_COUNT);
    return mask;
}

/* Returns a word with the lowest bit of each cell set if that cell of `bits` is not zero. */
static uint64_t mark_nonzero_cells(uint64_t bits) {
    bits |= bits >> 2;
    return (bits | bits >> 1) & 0x1111111111111111;
}

/* Returns the number of keys that `row` matches, or any number from `max_count` up if there are that many. */
#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
static size_t count_matches(const kd_signature *signature, const float *row, size_t width, size_t max_count) {
    constexpr uint64_t LANE_LOW_BITS = 0x0001000100010001;
    constexpr uint64_t LANE_HIGH_BITS = LANE_LOW_BITS << 15;
    float coordinates[COORDINATE_COUNT];
    compute_coordinates(coordinates, row, width);
    cell_range range = {compute_key(signature, coordinates, -0.25F), compute_key(signature, coordinates, 0.25F)};
    uint64_t query_mask = compute_mask(range.low) | compute_mask(range.high);
    uint64_t difference = (range.low ^ range.high) >> BUCKET_SHIFT, choices = mark_nonzero_cells(difference);
    size_t match_count = 0;
    uint64_t choice = 0; /* runs through the subsets of `choices` */
    do {
        uint64_t bucket = range.low >> BUCKET_SHIFT ^ (difference & choice * (CELL_COUNT - 1));
        uint64_t shared = signature->bucket_masks[bucket] & query_mask;
        bool has_empty_lane = (shared - LANE_LOW_BITS) & ~shared & LANE_HIGH_BITS;
        if (!has_empty_lane)
            for (size_t i = signature->bucket_starts[bucket];
                 i < signature->bucket_starts[bucket + 1] && match_count < max_count; i++)
                match_count += !(mark_nonzero_cells(signature->keys[i] ^ range.low) &
                                 mark_nonzero_cells(signature->keys[i] ^ range.high));
        choice = (choice - choices) & choices;
    } while (choice != 0);
    return match_count;
}

kd_status kd_signature_index(kd_signature *signature, kd_arena *arena, kd_error *error) {
    signature->bucket_starts = KD_NEW(arena, uint32_t, BUCKET_COUNT + 1);
    signature->bucket_masks = KD_NEW(arena, uint64_t, BUCKET_COUNT);
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    for (size_t i = 0; i < signature->key_count; i++) {
        size_t bucket = signature->keys[i] >> BUCKET_SHIFT;
        signature->bucket_starts[bucket + 1]++;
        signature->bucket_masks[bucket] |= compute_mask(signature->keys[i]);
    }
    for (size_t bucket = 0; bucket < BUCKET_COUNT; bucket++)
        signature->bucket_starts[bucket + 1] += signature->bucket_starts[bucket];
    return KD_OK;
}

size_t kd_signature_match(bool *is_match, const kd_signature *signature, const kd_features *features) {
    constexpr size_t MIN_PARALLEL_ROW_COUNT = 4096;
    constexpr size_t PREFETCH_DISTANCE = 4;
    assert(signature->bucket_starts && features->width >= COORDINATE_COUNT);
    size_t match_count = 0, row_count = features->row_count, width = features->width;
#pragma omp parallel for schedule(static) reduction(+ : match_count) if (row_count >= MIN_PARALLEL_ROW_COUNT)
    for (size_t row = 0; row < row_count; row++) {
        for (size_t c = 0; c < kd_min(width, MAX_COLUMN_COUNT); c += COORDINATE_COUNT)
            __builtin_prefetch(kd_features_get_row(features, kd_min(row + PREFETCH_DISTANCE, row_count - 1)) + c);
        is_match[row] = count_matches(signature, kd_features_get_row(features, row), width, 1) > 0;
        match_count += is_match[row];
    }
    return match_count;
}

/* Returns false if a coordinate is constant in most of the rows. */
static bool fit_scales(kd_signature *signature, kd_row_set sample) {
    double values[SAMPLE_SIZE];
    float coordinates[COORDINATE_COUNT];
    for (size_t index = 0; index < COORDINATE_COUNT; index++) {
        for (size_t i = 0; i < sample.count; i++) {
            compute_coordinates(coordinates, kd_row_set_get(sample, i), sample.features->width);
            values[i] = coordinates[index];
        }
        double scale = 1 / (CELL_SIZE * kd_fit_robust_normal(values, sample.count).deviation);
        if (!(scale >= FLT_MIN && ldexp(scale, MAX_REFINEMENT_COUNT) <= FLT_MAX))
            return false;
        signature->scales[index] = (float)scale;
    }
    return true;
}

/* Sets the distinct keys of `set`. signature->keys has room for set.count. */
static void compute_keys(kd_signature *signature, kd_row_set set) {
    float coordinates[COORDINATE_COUNT];
    for (size_t i = 0; i < set.count; i++) {
        compute_coordinates(coordinates, kd_row_set_get(set, i), set.features->width);
        signature->keys[i] = compute_key(signature, coordinates, 0);
    }
    qsort(signature->keys, set.count, sizeof *signature->keys, kd_compare_uint64);
    signature->key_count = 0;
    for (size_t i = 0; i < set.count; i++)
        if (i == 0 || signature->keys[i] != signature->keys[i - 1])
            signature->keys[signature->key_count++] = signature->keys[i];
}

kd_status kd_signature_fit(kd_signature *out, kd_arena *arena, kd_row_set set, kd_error *error) {
    size_t width = set.features->width, sample_size = kd_min(set.count, SAMPLE_SIZE);
    kd_row_set sample = {set.features, kd_sample_rows(arena, set, sample_size), sample_size};
    *out = (kd_signature){.keys = KD_NEW(arena, uint64_t, set.count)};
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    if (width < COORDINATE_COUNT || !fit_scales(out, sample))
        return KD_OK;
    for (size_t refinement = 0;; refinement++) {
        compute_keys(out, set);
        KD_CHECK(kd_signature_index(out, arena, error));
        size_t ambiguous_count = 0;
        for (size_t i = 0; i < sample_size; i++)
            ambiguous_count += count_matches(out, kd_row_set_get(sample, i), width, 2) >= 2;
        if (refinement == MAX_REFINEMENT_COUNT ||
            (double)ambiguous_count <= MAX_AMBIGUOUS_FRACTION * (double)sample_size)
            return KD_OK;
        for (size_t i = 0; i < COORDINATE_COUNT; i++)
            out->scales[i] *= 2;
    }
}
