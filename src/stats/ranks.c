#include "stats/ranks.h"

#include "core/half.h"

#include <assert.h>

enum { DIGIT_BITS = 11, DIGIT_COUNT = 3, BUCKET_COUNT = 1 << DIGIT_BITS, MAX_INSERTION_SORT_LENGTH = 16 };

/* Radix-sorts `unsorted`, which it overwrites, into `entries`. An entry has a key that is monotonic in the value in its
 * high 32 bits, and the value's index in its low 32 bits. */
static void sort_by_key(uint64_t *entries, uint64_t *unsorted, size_t value_count) {
    uint32_t starts[DIGIT_COUNT][BUCKET_COUNT] = {{0}};
    for (size_t i = 0; i < value_count; i++)
        for (int digit = 0; digit < DIGIT_COUNT; digit++)
            starts[digit][unsorted[i] >> (32 + digit * DIGIT_BITS) & (BUCKET_COUNT - 1)]++;
    for (int digit = 0; digit < DIGIT_COUNT; digit++) {
        const uint64_t *source = digit % 2 ? entries : unsorted;
        uint64_t *destination = digit % 2 ? unsorted : entries;
        for (uint32_t bucket = 0, total = 0; bucket < BUCKET_COUNT; bucket++) {
            total += starts[digit][bucket];
            starts[digit][bucket] = total - starts[digit][bucket];
        }
        for (size_t i = 0; i < value_count; i++)
            destination[starts[digit][source[i] >> (32 + digit * DIGIT_BITS) & (BUCKET_COUNT - 1)]++] = source[i];
    }
}

static int compare_values(const void *left, const void *right, void *values) {
    double x = ((double *)values)[(uint32_t)*(const uint64_t *)left];
    double y = ((double *)values)[(uint32_t)*(const uint64_t *)right];
    return (x > y) - (x < y);
}

/* Sorts a run of entries with equal keys by their values. */
static void sort_run(uint64_t *run, size_t value_count, double *values) {
    if (value_count > MAX_INSERTION_SORT_LENGTH)
        qsort_r(run, value_count, sizeof *run, compare_values, values);
    for (size_t i = 1; i < value_count && value_count <= MAX_INSERTION_SORT_LENGTH; i++)
        for (size_t j = i; j > 0 && compare_values(&run[j - 1], &run[j], values) > 0; j--) {
            uint64_t moved = run[j];
            run[j] = run[j - 1];
            run[j - 1] = moved;
        }
}

bool kd_compute_centred_ranks(double *values, size_t value_count) {
    assert(value_count > 0);
    uint64_t *entries = value_count < UINT32_MAX ? kd_alloc(2 * value_count, sizeof *entries) : nullptr;
    if (!entries)
        return false;
    double min_value = values[0], max_value = min_value;
    for (size_t i = 0; i < value_count; i++) {
        min_value = values[i] < min_value ? values[i] : min_value;
        max_value = values[i] > max_value ? values[i] : max_value;
    }
    double scale = max_value - min_value > 1e-290 ? 0x1p31 / (max_value / 2 - min_value / 2) * 0.999 : 0;
    for (size_t i = 0; i < value_count; i++)
        entries[value_count + i] = (uint64_t)((values[i] / 2 - min_value / 2) * scale) << 32 | i;
    sort_by_key(entries, entries + value_count, value_count);
    for (size_t first = 0, end; first < value_count; first = end) {
        for (end = first + 1; end < value_count && entries[end] >> 32 == entries[first] >> 32;)
            end++;
        if (end - first == 1) {
            values[(uint32_t)entries[first]] = (double)first - ((double)value_count - 1) / 2;
            continue;
        }
        sort_run(entries + first, end - first, values);
        for (size_t tie_start = first, tie_end; tie_start < end; tie_start = tie_end) {
            for (tie_end = tie_start + 1;
                 tie_end < end && compare_values(&entries[tie_start], &entries[tie_end], values) == 0;)
                tie_end++;
            for (size_t i = tie_start; i < tie_end; i++)
                values[(uint32_t)entries[i]] = ((double)(tie_start + tie_end) - (double)value_count) / 2;
        }
    }
    free(entries);
    return true;
}
