/* A check of the memory limit that runs before the libraries' constructors, because OpenBLAS's allocates a buffer for
 * each thread, and never returns if it cannot. */
#include "core/memory.h"
#include "core/memory_limit.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* For the other libraries' constructors, and for printing the help. */
static constexpr size_t STARTUP_HEADROOM = 16 << 20;

/* getenv() does not work yet. */
static size_t count_blas_threads(char **environment) {
    static const char prefix[] = "OMP_NUM_THREADS=";
    size_t count = kd_min((size_t)sysconf(_SC_NPROCESSORS_CONF), KD_MAX_BLAS_THREAD_COUNT), requested_count = 0;
    for (; *environment; environment++)
        if (strncmp(*environment, prefix, strlen(prefix)) == 0)
            requested_count = strtoul(*environment + strlen(prefix), nullptr, 10);
    return requested_count > 0 ? kd_min(count, requested_count) : count;
}

static void check_memory_limit(int, char **, char **environment) {
    if (!kd_has_memory_limit())
        return;
    size_t thread_count = count_blas_threads(environment);
    if (kd_can_map(thread_count * KD_BLAS_BUFFER_SIZE + STARTUP_HEADROOM))
        return;
    dprintf(STDERR_FILENO,
            "kindred: out of memory: OpenBLAS needs %zu MiB to load, %zu for each thread.\n"
            "         Raise the limit (`ulimit -v` or `-d`), or lower OMP_NUM_THREADS.\n",
            thread_count * KD_BLAS_BUFFER_SIZE >> 20, KD_BLAS_BUFFER_SIZE >> 20);
    _exit(EXIT_FAILURE);
}

typedef void startup_function(int, char **, char **);
[[gnu::used, gnu::section(".preinit_array")]] static startup_function *const startup_hook = check_memory_limit;
