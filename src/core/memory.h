/* Allocation with checked sizes, and arenas that free many allocations at once. */
#ifndef KD_CORE_MEMORY_H
#define KD_CORE_MEMORY_H

#include "core/error.h"

#include <stdlib.h>

#define KD_LENGTH(array) (sizeof(array) / sizeof *(array))

static inline size_t kd_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t kd_max(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t kd_round_up(size_t value, size_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

/* Returns a * b, or SIZE_MAX on overflow, which exceeds any allocation or file size. */
static inline size_t kd_multiply_saturating(size_t a, size_t b) {
    size_t product;
    return __builtin_mul_overflow(a, b, &product) ? SIZE_MAX : product;
}

/* Orders uint64_t elements, for qsort() and bsearch(). */
static inline int kd_compare_uint64(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Returns zeroed memory that is aligned to a cache line, or NULL. Free it with free(). */
void *kd_alloc(size_t count, size_t size);

/* Like malloc(), but it keeps the headroom under a memory limit, as kd_alloc() does. */
void *kd_alloc_uninitialized(size_t byte_count);

/* Ensures that the array to which `array` points can hold `min_capacity` elements, at least doubling it if it grows.
 * Returns false when out of memory. */
bool kd_reserve(void *array, size_t *capacity, size_t min_capacity, size_t size);

/* Owns the blocks allocated from it. It records a failure, so that a sequence of allocations needs only one check. */
typedef struct kd_arena {
    void **blocks;
    size_t block_count, block_capacity;
    bool has_failed;
} kd_arena;

#define KD_NEW(arena, type, count) ((type *)kd_arena_alloc((arena), (count), sizeof(type)))
#define KD_ARENA_STATUS(arena, error) KD_ALLOCATED(!(arena)->has_failed, (error))

void *kd_arena_alloc(kd_arena *arena, size_t count, size_t size);
char *kd_arena_format(kd_arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Takes ownership of a block from malloc() and returns it. NULL is recorded as a failure. */
void *kd_arena_adopt(kd_arena *arena, void *block);
void kd_arena_free(kd_arena *arena);

#endif
