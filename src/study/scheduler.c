/* The ranks synchronize every few milliseconds: those that have finished a step send its record to rank 0, which
 * broadcasts new assignments. Only rank 0 reads or writes the cache's records, so nothing depends on how promptly a
 * network file system shows changes to a directory. */
#include "study/scheduler.h"

#include "core/communicator.h"
#include "core/context.h"
#include "formats/file.h"

#include <assert.h>
#include <unistd.h>

static constexpr double POLL_INTERVAL_SECONDS = 0.005;
static constexpr size_t IDLE = SIZE_MAX;

typedef struct directory_name {
    char text[64]; /* relative to the cache directory; empty until rank 0 has computed it */
} directory_name;

typedef struct step_scheduler {
    kd_arena arena;
    kd_cache *cache;
    const kd_reader *reader;
    const kd_context *context;
    kd_error *error;
    kd_step **steps;
    size_t step_count, rank_count;

    /* Broadcast by rank 0. */
    size_t finished_count;
    directory_name *directory_names; /* [step_count] */
    size_t *assignments;             /* [rank_count]: the index of each rank's step, or IDLE */

    /* The step that this rank is running. */
    size_t local_step_index;
    kd_call *call;
    kd_worker *worker;
} step_scheduler;

static kd_status add_step_to_error(const step_scheduler *scheduler, const kd_step *step, kd_status status) {
    if (status == KD_OK || status == KD_CANCELLED)
        return status;
    kd_error_append(scheduler->error, "\nThat was in the step \"%s\".", step->label);
    return kd_add_error_location(scheduler->reader, step->line, status);
}

static kd_status start_step(step_scheduler *scheduler, const kd_step *step) {
    assert(!scheduler->worker && step->directory);
    kd_error *error = scheduler->error;
    kd_context context = *scheduler->context;
    context.seed = step->seed;
    context.option_style = KD_OPTION_STYLE_KEY;
    if (!kd_is_directory(step->directory))
        return KD_FAIL(error, KD_ERROR_INPUT, "%s is not visible to this rank; all ranks must share that directory",
                       scheduler->cache->index.cache_directory);
    KD_CHECK(kd_step_create_call(&scheduler->call, step, error));
    const char *checkpoint = kd_arena_format(&scheduler->call->arena, "%s.checkpoint", scheduler->call->output);
    KD_CHECK(KD_ALLOCATED(checkpoint, error));
    if (kd_file_exists(checkpoint))
        KD_CHECK(kd_call_option(scheduler->call, "resume", nullptr, error));
    return kd_worker_spawn(&scheduler->worker, scheduler->call, &context, error);
}

/* Joins this rank's worker, if any. Unless `record` is NULL, it receives the step's JSON, which the caller frees. */
static kd_status finish_step(char **record, step_scheduler *scheduler, kd_error *error) {
    char *result_json = nullptr, *warnings_json = nullptr;
    kd_status status =
        scheduler->worker ? kd_worker_join(&result_json, &warnings_json, scheduler->worker, error) : KD_OK;
    if (record && status == KD_OK &&
        (!warnings_json || asprintf(record, "{\"answer\": %s, \"notes\": %s}", result_json, warnings_json) < 0))
        status = KD_NO_MEMORY(error);
    free(result_json);
    free(warnings_json);
    kd_call_free(scheduler->call);
    scheduler->worker = nullptr;
    scheduler->call = nullptr;
    scheduler->local_step_index = IDLE;
    return status;
}

/* Waits up to POLL_INTERVAL_SECONDS for this rank's worker. If its step has finished, sets `*record` to the step's
 * JSON. */
static kd_status poll_worker(char **record, step_scheduler *scheduler) {
    kd_progress progress = {"waiting for other ranks", "steps", scheduler->finished_count, scheduler->step_count};
    if (!scheduler->worker) {
        usleep((useconds_t)(POLL_INTERVAL_SECONDS * 1e6));
        return kd_report_progress(scheduler->context, progress, scheduler->error);
    }
    const kd_step *step = scheduler->steps[scheduler->local_step_index];
    bool has_finished = kd_worker_wait(&progress, scheduler->worker, POLL_INTERVAL_SECONDS);
    char stage[256];
    snprintf(stage, sizeof stage, "[%zu/%zu] %s", scheduler->local_step_index + 1, scheduler->step_count,
             *progress.stage ? progress.stage : "starting");
    progress = (kd_progress){stage, progress.unit, progress.done, kd_max(progress.total, 1)};
    KD_CHECK(kd_report_progress(scheduler->context, progress, scheduler->error));
    if (!has_finished)
        return KD_OK;
    return add_step_to_error(scheduler, step, finish_step(record, scheduler, scheduler->error));
}

static kd_status store_step_result(step_scheduler *scheduler, kd_step *step, const char *record_json) {
    json_t *record = json_loads(record_json, 0, nullptr), *warnings = json_object_get(record, "notes");
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        const char *warning = json_string_value(json_array_get(warnings, i));
        kd_emit_warning(scheduler->context, "%s: %s", step->label, warning);
        if (strstr(warning, step->directory)) /* it concerns the checkpoint, not the result */
            json_array_remove(warnings, i--);
    }
    scheduler->finished_count++;
    return kd_cache_store(scheduler->cache, step, record, scheduler->error);
}

/* Steps with the same cache key share a directory, so the later one waits and then finds its result in the cache. */
static bool is_running(const step_scheduler *scheduler, const kd_step *step) {
    for (size_t rank = 0; step->directory && rank < scheduler->rank_count; rank++) {
        size_t index = scheduler->assignments[rank];
        if (index != IDLE && strcmp(scheduler->steps[index]->directory, step->directory) == 0)
            return true;
    }
    return false;
}

/* Assigns the first runnable steps to the idle ranks. */
static kd_status assign_steps(step_scheduler *scheduler) {
    kd_error *error = scheduler->error;
    for (size_t i = 0, rank = 0; i < scheduler->step_count; i++) {
        kd_step *step = scheduler->steps[i];
        while (rank < scheduler->rank_count && scheduler->assignments[rank] != IDLE)
            rank++;
        if (rank == scheduler->rank_count)
            break;
        if (step->record || is_running(scheduler, step))
            continue;
        KD_CHECK(kd_add_error_location(scheduler->reader, step->line, kd_cache_look_up(scheduler->cache, step, error)));
        if (!step->directory)
            continue;
        directory_name *name = &scheduler->directory_names[i];
        snprintf(name->text, sizeof name->text, "%s", strrchr(step->directory, '/') + 1);
        scheduler->finished_count += step->is_cached;
        if (step->is_cached || is_running(scheduler, step))
            continue;
        const char *output = kd_arena_format(&scheduler->arena, "%s/%s", step->directory, step->output);
        KD_CHECK(KD_ALLOCATED(output, error));
        KD_CHECK(kd_make_parent_directories(output, error));
        scheduler->assignments[rank] = i;
    }
    return KD_OK;
}

/* Collective. Distributes rank 0's new assignments, and starts this rank's step if it was idle. */
static kd_status broadcast_assignments(step_scheduler *scheduler) {
    kd_team *communicator = scheduler->context->team;
    kd_cache *cache = scheduler->cache;
    kd_error *error = scheduler->error;
    directory_name *names = scheduler->directory_names;
    if (kd_is_root_rank(communicator))
        KD_CHECK(assign_steps(scheduler));
    KD_CHECK(kd_broadcast_bytes(communicator, &scheduler->finished_count, sizeof scheduler->finished_count, error));
    KD_CHECK(kd_broadcast_bytes(communicator, names, scheduler->step_count * sizeof *names, error));
    KD_CHECK(kd_broadcast_bytes(communicator, scheduler->assignments, scheduler->rank_count * sizeof(size_t), error));
    for (size_t i = 0; i < scheduler->step_count; i++)
        if (!scheduler->steps[i]->directory && *names[i].text)
            scheduler->steps[i]->directory =
                kd_arena_format(cache->arena, "%s/%s", cache->index.cache_directory, names[i].text);
    KD_CHECK(KD_ARENA_STATUS(cache->arena, error));
    size_t index = scheduler->assignments[kd_get_rank(communicator)];
    if (scheduler->worker || index == IDLE)
        return KD_OK;
    scheduler->local_step_index = index;
    return add_step_to_error(scheduler, scheduler->steps[index], start_step(scheduler, scheduler->steps[index]));
}

/* Collective. Gathers the records of finished steps on rank 0, and reassigns if there are any. */
static kd_status synchronize_ranks(step_scheduler *scheduler) {
    kd_status status;
    char *record = nullptr, *records = nullptr;
    size_t stride;
    KD_TRY(poll_worker(&record, scheduler));
    size_t record_size = record ? strlen(record) + 1 : 0;
    KD_TRY(kd_gather_bytes(&records, &stride, scheduler->context->team, record, record_size, scheduler->error));
    for (size_t rank = 0; records && rank < scheduler->rank_count; rank++) {
        if (!records[rank * stride])
            continue;
        assert(scheduler->assignments[rank] != IDLE);
        KD_TRY(store_step_result(scheduler, scheduler->steps[scheduler->assignments[rank]], records + rank * stride));
        scheduler->assignments[rank] = IDLE;
    }
    if (stride > 0)
        KD_TRY(broadcast_assignments(scheduler));
done:
    free(record);
    free(records);
    return status;
}

kd_status kd_scheduler_run(kd_step *steps, kd_cache *cache, const kd_reader *reader, const kd_context *context) {
    kd_status status;
    step_scheduler scheduler = {.cache = cache,
                                .reader = reader,
                                .context = context,
                                .error = reader->error,
                                .rank_count = kd_get_rank_count(context->team),
                                .local_step_index = IDLE};
    for (const kd_step *step = steps; step; step = step->next)
        scheduler.step_count++;
    scheduler.steps = KD_NEW(&scheduler.arena, kd_step *, scheduler.step_count);
    scheduler.directory_names = KD_NEW(&scheduler.arena, directory_name, scheduler.step_count);
    scheduler.assignments = KD_NEW(&scheduler.arena, size_t, scheduler.rank_count);
    KD_TRY(KD_ARENA_STATUS(&scheduler.arena, scheduler.error));
    for (size_t i = 0; steps; steps = steps->next)
        scheduler.steps[i++] = steps;
    for (size_t rank = 0; rank < scheduler.rank_count; rank++)
        scheduler.assignments[rank] = IDLE;
    KD_TRY(broadcast_assignments(&scheduler));
    while (scheduler.finished_count < scheduler.step_count)
        KD_TRY(synchronize_ranks(&scheduler));
done:
    if (status == KD_CANCELLED)
        kd_error_set(scheduler.error, "interrupted in step %zu of %zu. Repeat the command to resume.",
                     scheduler.finished_count + 1, scheduler.step_count);
    /* Synchronize before cancelling, so that all ranks write their checkpoints concurrently. */
    status = kd_synchronize_status(context->team, status, scheduler.error);
    if (scheduler.worker)
        kd_worker_cancel(scheduler.worker);
    finish_step(nullptr, &scheduler, nullptr);
    kd_arena_free(&scheduler.arena);
    return status;
}
