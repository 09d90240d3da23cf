/* Staying within RLIMIT_AS and RLIMIT_DATA. oneDNN, OpenBLAS, libgomp and jansson crash, hang or exit if an allocation
 * fails, so Kindred's own allocations fail first, while there is still headroom for theirs. */
#ifndef KD_CORE_MEMORY_LIMIT_H
#define KD_CORE_MEMORY_LIMIT_H

#include <stddef.h>

/* The size of each buffer that OpenBLAS maps. It retries forever if that fails. */
static constexpr size_t KD_BLAS_BUFFER_SIZE = (128 << 20) + 4096;
static constexpr size_t KD_MAX_BLAS_THREAD_COUNT = 64;

bool kd_has_memory_limit(void);

/* Returns whether `byte_count` more bytes can be mapped. It calls nothing that needs a library's constructor. */
bool kd_can_map(size_t byte_count);

/* Returns whether the headroom remains after allocating `byte_count` bytes. Without a limit, it is always true. */
bool kd_has_headroom(size_t byte_count);

/* The same after starting `thread_count` threads, each with its stack and its heap. */
bool kd_has_headroom_for_threads(size_t thread_count);

#endif
