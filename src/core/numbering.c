#include "core/numbering.h"

static constexpr size_t PREFETCH_DISTANCE = 16;

kd_status kd_number_hashes(uint32_t *numbers, size_t *distinct_count, uint64_t *hashes, size_t count, kd_error *error) {
    size_t slot_count = 16, next_number = 0;
    while (slot_count < 2 * count)
        slot_count *= 2;
    uint32_t *slots = kd_alloc(slot_count, sizeof *slots); /* each value's number + 1 */
    KD_CHECK(KD_ALLOCATED(slots, error));
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(&slots[hashes[kd_min(i + PREFETCH_DISTANCE, count - 1)] & (slot_count - 1)]);
        uint64_t hash = hashes[i];
        size_t slot = hash & (slot_count - 1);
        while (slots[slot] && hashes[slots[slot] - 1] != hash)
            slot = (slot + 1) & (slot_count - 1);
        if (!slots[slot]) {
            hashes[next_number++] = hash;
            slots[slot] = (uint32_t)next_number;
        }
        numbers[i] = slots[slot] - 1;
    }
    free(slots);
    *distinct_count = next_number;
    return KD_OK;
}
