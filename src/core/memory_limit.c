#include "core/memory_limit.h"

#include "core/memory.h"

#include <omp.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

/* glibc reserves a heap of this size for each thread, and another whenever one is full. */
static constexpr size_t THREAD_HEAP_SIZE = 64 << 20;

/* For generated kernels, and for the packed panels of each thread's matrix product. */
static constexpr size_t SHARED_HEADROOM = 32 << 20;
static constexpr size_t THREAD_HEADROOM = 16 << 20;

static size_t get_limit(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur : SIZE_MAX;
}

bool kd_has_memory_limit(void) {
    return get_limit(RLIMIT_AS) < SIZE_MAX || get_limit(RLIMIT_DATA) < SIZE_MAX;
}

/* Only RLIMIT_AS counts `reserved_size`, which is not writable. */
static bool probe_mapping(size_t writable_size, size_t reserved_size) {
    size_t size;
    if (__builtin_add_overflow(writable_size, reserved_size, &size))
        return false;
    void *start = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return false;
    bool is_writable = mprotect(start, writable_size, PROT_READ | PROT_WRITE) == 0;
    munmap(start, size);
    return is_writable;
}

bool kd_can_map(size_t byte_count) {
    return probe_mapping(byte_count, 0);
}

/* Returns an upper bound on the stack size of a new thread. OMP_STACKSIZE is in KiB unless it has a unit. */
static size_t get_stack_size(void) {
    static const char units[] = "bkmgBKMG";
    size_t limit = get_limit(RLIMIT_STACK), size = kd_max(limit < SIZE_MAX ? limit : 0, 8 << 20);
    char *suffix = getenv("OMP_STACKSIZE");
    if (!suffix)
        return size;
    size_t count = strtoull(suffix, &suffix, 10);
    while (*suffix == ' ')
        suffix++;
    const char *unit = strchr(units, *suffix ? *suffix : 'K');
    return unit ? kd_max(size, kd_multiply_saturating(count, (size_t)1 << 10 * ((unit - units) % 4))) : size;
}

static bool probe_headroom(size_t byte_count, size_t new_thread_count) {
    if (!kd_has_memory_limit())
        return true;
    /* libgomp ends idle threads when a team shrinks, so each thread may need a new stack at any time. */
    size_t thread_count = kd_max((size_t)omp_get_max_threads(), (size_t)omp_get_num_threads());
    size_t stack_size = kd_min(get_stack_size(), (size_t)1 << 40);
    size_t headroom = SHARED_HEADROOM + thread_count * THREAD_HEADROOM + (thread_count + new_thread_count) * stack_size;
    return byte_count <= PTRDIFF_MAX && probe_mapping(byte_count + headroom, (1 + new_thread_count) * THREAD_HEAP_SIZE);
}

bool kd_has_headroom(size_t byte_count) {
    return probe_headroom(byte_count, 0);
}

bool kd_has_headroom_for_threads(size_t thread_count) {
    return probe_headroom(0, thread_count);
}
