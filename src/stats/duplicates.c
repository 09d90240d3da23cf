/* Rows are sorted by several locality-sensitive hashes, and each is compared with its predecessors in every order. */
#include "stats/duplicates.h"

#include "core/disjoint_sets.h"
#include "core/random.h"

enum { HASH_COUNT = 8, HASH_BIT_COUNT = 32, SKETCH_WIDTH = 64, WINDOW_SIZE = 4 };

/* Computes hashes: [HASH_COUNT] of `row`. Its centred columns are summed with random `signs` into a sketch, and each
 * bit is the sign of a sum or difference of two of the sketch's elements. */
static void hash_row(uint32_t *hashes, const float *row, const double *mean, const double *signs, size_t width) {
    double sketch[SKETCH_WIDTH] = {};
    size_t sketch_width = kd_min(width, SKETCH_WIDTH);
    for (size_t first = 0; first < width; first += SKETCH_WIDTH)
        for (size_t c = first; c < kd_min(first + SKETCH_WIDTH, width); c++)
            sketch[c - first] += signs[c] * (row[c] - mean[c]);
    for (size_t bit = 0; bit < (size_t)HASH_COUNT * HASH_BIT_COUNT; bit++) {
        uint64_t random = kd_mix_bits(bit + 1);
        double left = sketch[(random & UINT16_MAX) * sketch_width >> 16];
        double right = sketch[(random >> 16 & UINT16_MAX) * sketch_width >> 16];
        uint32_t *hash = &hashes[bit / HASH_BIT_COUNT];
        *hash = *hash << 1 | (left > (random >> 63 ? right : -right));
    }
}

/* Returns the squared distance, or a partial sum as soon as that exceeds `limit`. */
static double compute_bounded_distance(const float *left, const float *right, size_t width, double limit) {
    constexpr size_t BLOCK_WIDTH = 32;
    double sum = 0;
    for (size_t first = 0; first < width && sum <= limit; first += BLOCK_WIDTH) {
        size_t end = kd_min(first + BLOCK_WIDTH, width);
#pragma omp simd reduction(+ : sum)
        for (size_t c = first; c < end; c++)
            sum += ((double)left[c] - right[c]) * ((double)left[c] - right[c]);
    }
    return sum;
}

/* order: [set.count] has each row's position in the low half of an element. */
static void link_neighbours(const kd_duplicate_search *searches, size_t search_count, kd_row_set set,
                            const uint64_t *order, double pair_distance) {
    double limit = searches[search_count - 1].threshold * pair_distance;
    for (size_t i = 1; i < set.count; i++)
        for (size_t j = i - kd_min(i, WINDOW_SIZE); j < i; j++) {
            uint32_t left = (uint32_t)order[i], right = (uint32_t)order[j];
            double distance = compute_bounded_distance(kd_row_set_get(set, left), kd_row_set_get(set, right),
                                                       set.features->width, limit);
            for (size_t search = 0; search < search_count; search++)
                if (distance <= searches[search].threshold * pair_distance)
                    kd_merge_sets(searches[search].representatives, left, right);
        }
}

kd_status kd_find_duplicates(const kd_duplicate_search *searches, size_t search_count, kd_row_set set,
                             kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t width = set.features->width;
    double *mean = KD_NEW(&arena, double, width), *signs = KD_NEW(&arena, double, width);
    uint32_t *hashes = KD_NEW(&arena, uint32_t, kd_multiply_saturating(set.count, HASH_COUNT));
    uint64_t *order = KD_NEW(&arena, uint64_t, set.count);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    double pair_distance = 2 * kd_compute_total_variance(mean, set);
    for (size_t c = 0; c < width; c++)
        signs[c] = kd_derive_key(0, c) & 1 ? 1 : -1;
#pragma omp parallel for schedule(static)
    for (size_t i = 0; i < set.count; i++) {
        hash_row(hashes + i * HASH_COUNT, kd_row_set_get(set, i), mean, signs, width);
        for (size_t search = 0; search < search_count; search++)
            searches[search].representatives[i] = (uint32_t)i;
    }
    for (size_t hash = 0; hash < HASH_COUNT; hash++) {
        for (size_t i = 0; i < set.count; i++)
            order[i] = (uint64_t)hashes[i * HASH_COUNT + hash] << HASH_BIT_COUNT | i;
        qsort(order, set.count, sizeof *order, kd_compare_uint64);
        link_neighbours(searches, search_count, set, order, pair_distance);
    }
    for (size_t search = 0; search < search_count; search++)
        for (uint32_t i = 0; i < set.count; i++)
            searches[search].representatives[i] = kd_find_set(searches[search].representatives, i);
    return KD_OK;
}
