#include "core/memory.h"

#include "core/memory_limit.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static constexpr size_t CACHE_LINE_SIZE = 64;
static constexpr size_t HUGE_PAGE_SIZE = 2 << 20;
static constexpr size_t MMAP_THRESHOLD = 32 << 20; /* from this size on, malloc() always maps new pages */

/* A check costs system calls, so smaller blocks are taken from the headroom. */
static bool is_within_limit(size_t byte_count) {
    constexpr size_t MIN_CHECKED_SIZE = 32 << 10;
    return byte_count < MIN_CHECKED_SIZE || kd_has_headroom(byte_count);
}

void *kd_alloc(size_t count, size_t size) {
    size_t byte_count = kd_max(kd_multiply_saturating(count, size), 1);
    void *block = nullptr;
    if (byte_count > PTRDIFF_MAX || !is_within_limit(byte_count) ||
        posix_memalign(&block, byte_count < HUGE_PAGE_SIZE ? CACHE_LINE_SIZE : HUGE_PAGE_SIZE, byte_count) != 0)
        return nullptr;
#ifdef MADV_HUGEPAGE
    /* Large tables are read in random row order, which would cost a TLB miss for each row with small pages. */
    if (byte_count >= HUGE_PAGE_SIZE)
        madvise(block, byte_count, MADV_HUGEPAGE);
#endif
    /* Discarded pages are zero-filled on first touch, by the thread that uses them. */
    size_t discarded_size = byte_count >= MMAP_THRESHOLD ? byte_count / HUGE_PAGE_SIZE * HUGE_PAGE_SIZE : 0;
    if (discarded_size > 0 && madvise(block, discarded_size, MADV_DONTNEED) != 0)
        discarded_size = 0;
    memset((char *)block + discarded_size, 0, byte_count - discarded_size);
    return block;
}

void *kd_alloc_uninitialized(size_t byte_count) {
    return is_within_limit(byte_count) ? malloc(byte_count) : nullptr;
}

bool kd_reserve(void *array, size_t *capacity, size_t min_capacity, size_t size) {
    if (min_capacity <= *capacity)
        return true;
    size_t new_capacity = kd_max(min_capacity, kd_max(kd_multiply_saturating(*capacity, 2), 16));
    if (!is_within_limit(kd_multiply_saturating(new_capacity - *capacity, size)))
        return false;
    void *block;
    memcpy(&block, array, sizeof block);
    block = reallocarray(block, new_capacity, size);
    if (!block)
        return false;
    memcpy(array, &block, sizeof block);
    *capacity = new_capacity;
    return true;
}

void *kd_arena_adopt(kd_arena *arena, void *block) {
    if (!block || !kd_reserve(&arena->blocks, &arena->block_capacity, arena->block_count + 1, sizeof *arena->blocks)) {
        free(block);
        arena->has_failed = true;
        return nullptr;
    }
    return arena->blocks[arena->block_count++] = block;
}

void *kd_arena_alloc(kd_arena *arena, size_t count, size_t size) {
    return arena->has_failed ? nullptr : kd_arena_adopt(arena, kd_alloc(count, size));
}

char *kd_arena_format(kd_arena *arena, const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return kd_arena_adopt(arena, length < 0 ? nullptr : text);
}

void kd_arena_free(kd_arena *arena) {
    for (size_t i = 0; i < arena->block_count; i++)
        free(arena->blocks[i]);
    free(arena->blocks);
    *arena = (kd_arena){};
}
