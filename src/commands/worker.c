/* Running a call on a thread of its own. */
#include "commands/call.h"
#include "core/context.h"
#include "core/memory_limit.h"

#include <omp.h>
#include <pthread.h>
#include <time.h>

static constexpr size_t STACK_BYTE_COUNT = 8 << 20;

/* A kd_progress that owns its strings. */
typedef struct progress_snapshot {
    char stage[128], unit[128];
    size_t done, total;
} progress_snapshot;

struct kd_worker {
    pthread_t thread;
    kd_call *call;
    kd_context context, caller_context;
    progress_snapshot returned_progress; /* what kd_worker_wait() last returned */

    pthread_mutex_t mutex; /* guards this group */
    pthread_cond_t ended;
    progress_snapshot latest_progress;
    bool is_cancelled, has_ended;
    int writer_count; /* the sections in progress that write files */

    /* Only the thread uses these until it has ended. */
    json_t *warnings;
    char *json;
    kd_status status;
    kd_error error;
};

static bool record_progress(void *user, const kd_progress *progress) {
    kd_worker *worker = user;
    progress_snapshot *latest = &worker->latest_progress;
    pthread_mutex_lock(&worker->mutex);
    snprintf(latest->stage, sizeof latest->stage, "%s", progress->stage);
    snprintf(latest->unit, sizeof latest->unit, "%s", progress->unit);
    latest->done = progress->done;
    latest->total = progress->total;
    bool is_cancelled = worker->is_cancelled;
    pthread_mutex_unlock(&worker->mutex);
    return !is_cancelled;
}

static bool record_writing(void *user, bool is_writing) {
    kd_worker *worker = user;
    bool is_allowed = kd_notify_writing(&worker->caller_context, is_writing);
    pthread_mutex_lock(&worker->mutex);
    worker->writer_count += is_writing ? 1 : -1;
    is_allowed &= !worker->is_cancelled;
    pthread_mutex_unlock(&worker->mutex);
    return is_allowed;
}

static void record_warning(void *user, const char *text) {
    kd_worker *worker = user;
    worker->warnings = kd_json_append(worker->warnings, kd_json_from_text(text));
}

static void *run_call(void *state) {
    kd_worker *worker = state;
    omp_set_num_threads(worker->context.threads);
    worker->status = kd_call_run(&worker->json, worker->call, &worker->context, &worker->error);
    pthread_mutex_lock(&worker->mutex);
    worker->has_ended = true;
    pthread_cond_signal(&worker->ended);
    pthread_mutex_unlock(&worker->mutex);
    return nullptr;
}

kd_status kd_worker_spawn(kd_worker **out, kd_call *call, const kd_context *context, kd_error *error) {
    KD_CHECK(kd_check_range("--threads", context->threads, 0, KD_MAX_THREADS, error));
    kd_worker *worker = kd_has_headroom_for_threads(1) ? kd_alloc(1, sizeof *worker) : nullptr;
    KD_CHECK(KD_ALLOCATED(worker, error));
    *worker = (kd_worker){.call = call,
                          .context = {.seed = context->seed,
                                      .threads = kd_get_thread_count(context),
                                      .progress = record_progress,
                                      .note = record_warning,
                                      .user = worker,
                                      .device = context->device,
                                      .gpu = context->gpu,
                                      .option_style = context->option_style,
                                      .writing = record_writing},
                          .caller_context = *context,
                          .mutex = PTHREAD_MUTEX_INITIALIZER,
                          .ended = PTHREAD_COND_INITIALIZER,
                          .warnings = json_array()};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTE_COUNT);
    int system_error = pthread_create(&worker->thread, &attributes, run_call, worker);
    pthread_attr_destroy(&attributes);
    if (system_error == 0) {
        *out = worker;
        return KD_OK;
    }
    json_decref(worker->warnings);
    free(worker);
    return KD_FAIL_SYSTEM(error, system_error, "start a thread", call->job->name);
}

bool kd_worker_wait(kd_progress *progress, kd_worker *worker, double seconds) {
    constexpr long long NANOSECONDS_PER_SECOND = 1'000'000'000;
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    long long nanoseconds = deadline.tv_nsec + (long long)(seconds * 1e9);
    deadline =
        (struct timespec){deadline.tv_sec + nanoseconds / NANOSECONDS_PER_SECOND, nanoseconds % NANOSECONDS_PER_SECOND};
    pthread_mutex_lock(&worker->mutex);
    while (!worker->has_ended &&
           pthread_cond_clockwait(&worker->ended, &worker->mutex, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    bool has_ended = worker->has_ended;
    progress_snapshot *snapshot = &worker->returned_progress;
    *snapshot = worker->latest_progress;
    pthread_mutex_unlock(&worker->mutex);
    *progress = (kd_progress){snapshot->stage, snapshot->unit, snapshot->done, snapshot->total};
    return has_ended;
}

void kd_worker_cancel(kd_worker *worker) {
    pthread_mutex_lock(&worker->mutex);
    worker->is_cancelled = true;
    pthread_mutex_unlock(&worker->mutex);
}

static bool is_writing_file(kd_worker *worker) {
    pthread_mutex_lock(&worker->mutex);
    bool is_writing = worker->writer_count > 0;
    pthread_mutex_unlock(&worker->mutex);
    return is_writing;
}

bool kd_worker_stop(kd_worker *worker, double seconds) {
    constexpr double POLL_INTERVAL_SECONDS = 0.01;
    kd_progress progress;
    kd_worker_cancel(worker);
    bool has_ended = kd_worker_wait(&progress, worker, seconds);
    while (!has_ended && is_writing_file(worker))
        has_ended = kd_worker_wait(&progress, worker, POLL_INTERVAL_SECONDS);
    return has_ended;
}

kd_status kd_worker_join(char **json, char **warnings, kd_worker *worker, kd_error *error) {
    pthread_join(worker->thread, nullptr);
    kd_status status = worker->status;
    *json = worker->json;
    *warnings = nullptr;
    kd_json_dump(warnings, worker->warnings, nullptr);
    if (status != KD_OK)
        kd_error_copy(error, &worker->error);
    free(worker);
    return status;
}
