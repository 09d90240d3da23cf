#include "stats/influences.h"

#include "stats/clusters.h"

/* Each pair of block and item becomes an observation. The observations have the mean of the statistics, and their
 * deviations sum to a block's, or an item's, part in the error of that mean. */
kd_status kd_estimate_linearised_mean(kd_estimate *out, const kd_linearised *blocks, size_t block_count,
                                      kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t observation_count = 0, max_item = 0;
    double mean = 0;
    for (const kd_linearised *block = blocks; block < blocks + block_count; block++) {
        observation_count += block->item_count;
        mean += block->value / (double)block_count;
        for (size_t i = 0; i < block->item_count; i++)
            max_item = kd_max(max_item, block->items[i]);
    }
    double *values = KD_NEW(&arena, double, observation_count);
    size_t *starts = KD_NEW(&arena, size_t, block_count + 1);
    uint32_t *items = KD_NEW(&arena, uint32_t, observation_count);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    kd_clusters clusters = {.block_count = block_count, .starts = starts, .item_count = max_item + 1, .item = items};
    double scale = (double)observation_count / (double)block_count;
    for (size_t b = 0; b < block_count; b++) {
        const kd_linearised *block = &blocks[b];
        double deviation = (block->value - mean) / (double)block->item_count;
        for (size_t i = 0; i < block->item_count; i++) {
            double influence =
                (double)block->influences[i] - (block->baseline_influences ? block->baseline_influences[i] : 0);
            values[starts[b] + i] = mean + scale * (deviation + influence);
            items[starts[b] + i] = block->items[i];
        }
        starts[b + 1] = starts[b] + block->item_count;
    }
    KD_CHECK(kd_estimate_clustered_mean(out, values, nullptr, nullptr, &clusters, error));
    out->value = mean; /* without the influences' rounding errors */
    return KD_OK;
}
