#include "stats/clusters.h"

#include "core/numbering.h"
#include "core/random.h"

#include <assert.h>
#include <math.h>
#include <string.h>

static constexpr size_t PREFETCH_DISTANCE = 32;

/* A pair is numbered by its position in a triangle, unless most of the triangle would be unused. */
static kd_status number_pairs(kd_clusters *clusters, kd_arena *arena, kd_error *error) {
    size_t count = 3 * kd_count_observations(clusters);
    size_t triangle_size = clusters->element_count * (clusters->element_count + 1) / 2;
    bool is_sparse = triangle_size > count;
    uint32_t *pairs = KD_NEW(arena, uint32_t, count);
    uint64_t *hashes = kd_alloc(is_sparse ? count : 0, sizeof *hashes);
    for (size_t first = 0; pairs && hashes && first < count; first += 3)
        for (size_t i = 0; i < 3; i++) {
            size_t a = clusters->elements[first + i], b = clusters->elements[first + (i + 1) % 3];
            size_t position = kd_max(a, b) * (kd_max(a, b) + 1) / 2 + kd_min(a, b);
            pairs[first + i] = (uint32_t)position;
            if (is_sparse)
                hashes[first + i] = kd_mix_bits(position);
        }
    clusters->pairs = pairs;
    clusters->pair_count = triangle_size;
    kd_status status = KD_ALLOCATED(pairs && hashes, error);
    if (status == KD_OK && is_sparse)
        status = kd_number_hashes(pairs, &clusters->pair_count, hashes, count, error);
    free(hashes);
    return status;
}

kd_status kd_clusters_set_elements(kd_clusters *clusters, kd_arena *arena, const uint32_t *elements, size_t item_size,
                                   size_t element_count, kd_error *error) {
    assert(item_size >= 1 && item_size <= KD_MAX_ITEM_SIZE);
    size_t count = kd_count_observations(clusters);
    uint32_t *items = KD_NEW(arena, uint32_t, count);
    KD_CHECK(KD_ALLOCATED(items, error));
    uint64_t *hashes = kd_alloc(count, sizeof *hashes);
    KD_CHECK(KD_ALLOCATED(hashes, error));
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < item_size; k++)
            hashes[i] += kd_mix_bits(elements[i * item_size + k] + 1ULL);
    kd_status status = kd_number_hashes(items, &clusters->item_count, hashes, count, error);
    free(hashes);
    clusters->item = items;
    clusters->item_size = item_size;
    clusters->element_count = element_count;
    clusters->elements = elements;
    return status == KD_OK && item_size == 3 ? number_pairs(clusters, arena, error) : status;
}

kd_status kd_clusters_select(kd_clusters *out, kd_arena *arena, const kd_clusters *clusters, const size_t *indices,
                             size_t index_count, kd_error *error) {
    bool has_elements = clusters->item_size > 0;
    size_t item_size = has_elements ? clusters->item_size : clusters->item_count > 0;
    const uint32_t *source = has_elements ? clusters->elements : clusters->item;
    size_t *starts = KD_NEW(arena, size_t, kd_min(clusters->block_count, index_count) + 1);
    uint32_t *elements = KD_NEW(arena, uint32_t, index_count *item_size);
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    *out = (kd_clusters){.starts = starts, .is_unadjusted = clusters->is_unadjusted};
    for (size_t i = 0, block = 0; i < index_count; i++) {
        out->block_count += i == 0 || indices[i] >= clusters->starts[block + 1];
        while (indices[i] >= clusters->starts[block + 1])
            block++;
        starts[out->block_count] = i + 1;
        for (size_t k = 0; k < item_size; k++)
            elements[i * item_size + k] = source[indices[i] * item_size + k];
    }
    if (item_size == 0)
        return KD_OK;
    return kd_clusters_set_elements(out, arena, elements, item_size,
                                    has_elements ? clusters->element_count : clusters->item_count, error);
}

/* Over the ordered pairs of observations that are dependent in some way. */
typedef struct pair_sums {
    double products; /* of their residuals */
    double count;
} pair_sums;

typedef struct dependence_sums {
    pair_sums by_block, by_item, by_both;
    pair_sums by_element; /* as by_item, but a pair counts once for each element that it shares */
    double effective_block_count, effective_item_count; /* the numbers of equal clusters that would be as informative */
} dependence_sums;

/* Residuals are summed over the observations that have one key, and over those of the latest block. */
typedef struct key_sums {
    double total, block_total;
    uint32_t count, block_count, block;
} key_sums;

typedef struct residual_source {
    const double *values, *baseline;
    const size_t *indices;
    double mean;
} residual_source;

static double get_residual(const residual_source *source, size_t observation) {
    if (!source->values)
        return 0;
    size_t index = source->indices ? source->indices[observation] : observation;
    return source->values[index] - (source->baseline ? source->baseline[index] : 0) - source->mean;
}

/* Adds `sign` times the sums over the pairs of observations that share one of keys: [observations, width]. Sets
 * by_element and effective_item_count. */
static kd_status add_shared_keys(dependence_sums *sums, const residual_source *source, const kd_clusters *clusters,
                                 const uint32_t *keys, size_t width, size_t key_count, double sign, kd_error *error) {
    key_sums *table = kd_alloc(key_count, sizeof *table);
    KD_CHECK(KD_ALLOCATED(table, error));
    double block_products = 0, products = 0, squares = 0, fourth_powers = 0;
    size_t block_pair_count = 0, end = kd_count_observations(clusters) * width;
    for (uint32_t block = 0; block < clusters->block_count; block++)
        for (size_t i = clusters->starts[block]; i < clusters->starts[block + 1]; i++) {
            double residual = get_residual(source, i);
            for (size_t k = i * width; k < (i + 1) * width; k++) {
                __builtin_prefetch(&table[keys[kd_min(k + PREFETCH_DISTANCE, end - 1)]]);
                key_sums *key = &table[keys[k]];
                uint32_t is_same_block = key->block == block, block_count = is_same_block * key->block_count;
                double block_total = is_same_block * key->block_total;
                block_products += residual * (2 * block_total + residual);
                block_pair_count += 2 * (size_t)block_count + 1;
                *key =
                    (key_sums){key->total + residual, block_total + residual, key->count + 1, block_count + 1, block};
            }
        }
    for (const key_sums *key = table; key < table + key_count; key++) {
        double square = (double)key->count * key->count;
        products += key->total * key->total;
        squares += square;
        fourth_powers += square * square;
    }
    free(table);
    sums->by_item = (pair_sums){sums->by_item.products + sign * products, sums->by_item.count + sign * squares};
    sums->by_both = (pair_sums){sums->by_both.products + sign * block_products,
                                sums->by_both.count + sign * (double)block_pair_count};
    sums->by_element = (pair_sums){products, squares};
    sums->effective_item_count = squares * squares / fourth_powers;
    return KD_OK;
}

/* By inclusion and exclusion, two observations share an element once, however many elements they share. */
static kd_status sum_dependent_pairs(dependence_sums *sums, const residual_source *source, const kd_clusters *clusters,
                                     kd_error *error) {
    double fourth_powers = 0;
    *sums = (dependence_sums){};
    for (size_t block = 0; block < clusters->block_count; block++) {
        double total = 0, size = (double)(clusters->starts[block + 1] - clusters->starts[block]);
        for (size_t i = clusters->starts[block]; i < clusters->starts[block + 1]; i++)
            total += get_residual(source, i);
        sums->by_block = (pair_sums){sums->by_block.products + total * total, sums->by_block.count + size * size};
        fourth_powers += size * size * size * size;
    }
    sums->effective_block_count = sums->by_block.count * sums->by_block.count / fourth_powers;
    if (clusters->item_count == 0)
        return KD_OK;
    size_t item_size = clusters->item_size;
    KD_CHECK(add_shared_keys(sums, source, clusters, clusters->item, 1, clusters->item_count, item_size == 2 ? -1 : 1,
                             error));
    if (item_size == 3)
        KD_CHECK(add_shared_keys(sums, source, clusters, clusters->pairs, 3, clusters->pair_count, -1, error));
    if (item_size > 1)
        KD_CHECK(
            add_shared_keys(sums, source, clusters, clusters->elements, item_size, clusters->element_count, 1, error));
    return KD_OK;
}

/* Returns the variance of the mean, or 0 if no pair is independent. Residuals sum to 0, which lowers the products by
 * the dependent share of all pairs. */
static double compute_mean_variance(pair_sums dependent, double observation_count) {
    double independent_count = observation_count * observation_count - dependent.count;
    return independent_count > 0 ? fmax(dependent.products, 0) / independent_count : 0;
}

/* Returns a variance's upper confidence bound at one standard error, by Wilson and Hilferty's approximation. */
static double compute_upper_bound(double variance, double degrees_of_freedom) {
    double spread = 2 / (9 * degrees_of_freedom);
    return variance / pow(1 - spread - sqrt(spread), 3);
}

/* Where an item has several elements, its variance is the jackknife variance over the elements minus the part that the
 * jackknife counts twice. It has the sampling error of that larger term. Returns the excess, as a square over its
 * degrees of freedom. */
static double compute_excess_error(double item_variance, const dependence_sums *sums, double count, size_t item_size) {
    /* Degrees of freedom fall with the estimated variance, so the full excess makes small designs' tests conservative.
     */
    constexpr double EXCESS_WEIGHT = 0.5;
    if (item_size < 2)
        return 0;
    double size = (double)item_size, element_count = size * size * count * count / sums->by_element.count;
    double jackknife_variance = sums->by_element.products / (count * count) * element_count * (element_count - 1) /
                                pow(fmax(element_count - size, 1), 2);
    return EXCESS_WEIGHT * fmax(jackknife_variance * jackknife_variance - item_variance * item_variance, 0) /
           (element_count - 1);
}

static kd_estimate make_adjusted_estimate(double mean, const dependence_sums *sums, double count, size_t item_size) {
    pair_sums by_either = {sums->by_block.products + sums->by_item.products - sums->by_both.products,
                           sums->by_block.count + sums->by_item.count - sums->by_both.count};
    bool has_blocks = sums->by_block.count < count * count;
    bool has_items = sums->by_item.count > 0 && sums->by_item.count < count * count;
    if (!has_blocks && !has_items)
        return (kd_estimate){mean, NAN, NAN, NAN};
    double block_variance = compute_mean_variance(sums->by_block, count);
    double item_variance = compute_mean_variance(sums->by_item, count);
    double crossed_variance = compute_mean_variance(by_either, count);

    double block_dof = fmax(sums->effective_block_count - 1, 1), item_dof = fmax(sums->effective_item_count - 1, 1);

    /* The blocks' and the items' variance each include that of their interaction. Sampling error can make its estimate
     * exceed theirs. So can negative correlations within a block, which is why only the blocks' error is made up for.
     */
    double interaction_variance = fmax(block_variance + item_variance - crossed_variance, 0);
    double block_part = fmax(
        block_variance, fmin(interaction_variance, has_blocks ? compute_upper_bound(block_variance, block_dof) : 0));
    double variance = block_part + fmax(item_variance - (has_blocks ? interaction_variance : 0), 0);
    if (variance == 0)
        return kd_make_student_estimate(mean, 0, 1);

    double squared_errors = block_variance * block_variance / block_dof + item_variance * item_variance / item_dof +
                            compute_excess_error(item_variance, sums, count, has_items ? item_size : 0);
    return kd_make_student_estimate(mean, sqrt(variance), fmax(variance * variance / squared_errors, 1));
}

static double scale_by_cluster_count(double products, size_t cluster_count) {
    return cluster_count > 1 ? products * (double)cluster_count / (double)(cluster_count - 1) : 0;
}

static kd_estimate make_unadjusted_estimate(double mean, const dependence_sums *sums, const kd_clusters *clusters) {
    double by_block = scale_by_cluster_count(sums->by_block.products, clusters->block_count);
    double by_item = scale_by_cluster_count(sums->by_item.products, clusters->item_count);
    bool has_both = clusters->block_count > 1 && clusters->item_count > 1;
    double products = fmax(has_both ? by_block + by_item - sums->by_both.products : 0, fmax(by_block, by_item));
    size_t cluster_count = (has_both ? kd_min : kd_max)(clusters->block_count, clusters->item_count);
    return kd_make_student_estimate(mean, sqrt(products) / (double)kd_count_observations(clusters),
                                    (double)cluster_count - 1);
}

kd_status kd_estimate_clustered_mean(kd_estimate *out, const double *values, const double *baseline,
                                     const size_t *indices, const kd_clusters *clusters, kd_error *error) {
    size_t count = kd_count_observations(clusters);
    residual_source source = {values, baseline, indices, 0};
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += get_residual(&source, i);
    source.mean = total / (double)count;
    dependence_sums sums;
    KD_CHECK(sum_dependent_pairs(&sums, &source, clusters, error));
    *out = clusters->is_unadjusted ? make_unadjusted_estimate(source.mean, &sums, clusters)
                                   : make_adjusted_estimate(source.mean, &sums, (double)count, clusters->item_size);
    return KD_OK;
}

static bool is_disjoint_from_first(const kd_clusters *clusters, size_t observation) {
    size_t size = clusters->item_size;
    bool is_disjoint = clusters->item[observation] != clusters->item[0];
    for (size_t i = 0; i < size * size; i++)
        is_disjoint &= clusters->elements[observation * size + i / size] != clusters->elements[i % size];
    return is_disjoint;
}

kd_status kd_has_independent_items(bool *out, const kd_clusters *clusters, kd_error *error) {
    double count = (double)kd_count_observations(clusters);
    *out = clusters->item_count > 0;
    for (size_t i = 1; *out && i < kd_count_observations(clusters); i++)
        if (is_disjoint_from_first(clusters, i))
            return KD_OK;
    dependence_sums sums;
    KD_CHECK(sum_dependent_pairs(&sums, &(residual_source){}, clusters, error));
    *out &= sums.by_item.count < count * count;
    return KD_OK;
}
