#include "compute/threads.h"

#include "core/context.h"
#include "core/memory.h"
#include "core/memory_limit.h"

#include <cblas.h>
#include <omp.h>

/* OpenBLAS's pool of buffers, which it exports without a header. A buffer stays mapped after it is freed. */
void *blas_memory_alloc(int);
void blas_memory_free(void *);

static kd_status report_low_limit(int thread_count, kd_error *error) {
    if (thread_count == 1)
        return KD_FAIL(error, KD_ERROR_MEMORY, "out of memory: the limit (`ulimit -v` or `-d`) is too low to start");
    return KD_FAIL(error, KD_ERROR_MEMORY,
                   "out of memory: the limit (`ulimit -v` or `-d`) is too low for %d threads. Raise it, or lower "
                   "--threads.",
                   thread_count);
}

kd_status kd_start_threads(const kd_context *context, kd_error *error) {
    if (!kd_has_memory_limit())
        return KD_OK;
    int previous_count = kd_threads_apply(context), thread_count = omp_get_max_threads();
    bool has_headroom = kd_has_headroom_for_threads((size_t)thread_count - 1);
#pragma omp parallel if (has_headroom)
    {
        void *volatile block = malloc(1); /* creates the thread's heap */
        free(block);
    }
    kd_threads_restore(previous_count);
    return has_headroom ? KD_OK : report_low_limit(thread_count, error);
}

/* OpenBLAS keeps a buffer for each of its threads, and takes another for each concurrent call. */
static bool fill_blas_pool(size_t thread_count) {
    void *buffers[2 * KD_MAX_BLAS_THREAD_COUNT];
    int previous_count = omp_get_max_threads();
    size_t held_count = (size_t)openblas_get_num_threads(), buffer_count = 0;
    openblas_set_num_threads((int)held_count); /* takes back the buffers that fork() returned to the pool */
    kd_threads_restore(previous_count);
    size_t required_count = 2 * thread_count - kd_min(held_count, thread_count);
    while (buffer_count < required_count && kd_has_headroom(KD_BLAS_BUFFER_SIZE))
        buffers[buffer_count++] = blas_memory_alloc(0);
    for (size_t i = 0; i < buffer_count; i++)
        blas_memory_free(buffers[i]);
    return buffer_count == required_count;
}

kd_status kd_reserve_threads(const kd_context *context, kd_error *error) {
    KD_CHECK(kd_start_threads(context, error));
    int thread_count = kd_get_thread_count(context);
    if (!kd_has_memory_limit() || fill_blas_pool(kd_min((size_t)thread_count, KD_MAX_BLAS_THREAD_COUNT)))
        return KD_OK;
    return report_low_limit(thread_count, error);
}
