/* Running a call. */
#include "commands/evaluation.h"
#include "compute/device.h"
#include "compute/threads.h"
#include "core/communicator.h"
#include "core/context.h"

#include <unistd.h>

kd_status kd_call_check(kd_call *call, kd_error *error) {
    const kd_evaluation *evaluation = call->job->evaluation;
    call->error = error;
    if (evaluation)
        return evaluation->check ? evaluation->check(call->options, error) : KD_OK;
    return call->job->check ? call->job->check(call) : KD_OK;
}

/* Opens the GPU once, so that one which cannot be used is reported before any work. */
static kd_status probe_device(const kd_call *call) {
    if (kd_get_choice_option(call->options, "device", KD_DEVICE_CPU) != KD_DEVICE_CUDA)
        return KD_OK;
    kd_device *device = nullptr;
    kd_status status = kd_device_open_for_context(&device, call->context, KD_BF16, call->error);
    kd_device_close(device);
    return status;
}

static kd_status run_job(kd_call *call, bool is_participating, kd_error *error) {
    const kd_job *job = call->job;
    if (call->has_run)
        return KD_FAIL(error, KD_ERROR_OPTION, "the call has already run");
    call->has_run = true;
    if (call->operand_count < job->fewest_operands || (job->needs_output && !call->output && !call->keeps_outputs))
        return KD_FAIL(error, KD_ERROR_OPTION, "usage: kindred %s %s", job->name, job->operands);
    KD_CHECK(kd_call_check(call, error));
    if (!is_participating)
        return KD_OK;
    KD_CHECK(job->is_blas_free ? kd_start_threads(call->context, error) : kd_reserve_threads(call->context, error));
    KD_CHECK(probe_device(call));
    return job->evaluation ? kd_run_evaluation_command(call) : job->run(call);
}

kd_status kd_call_run(char **json, kd_call *call, const kd_context *context, kd_error *error) {
    kd_context job_context = *context;
    job_context.device = (kd_device_kind)kd_get_choice_option(call->options, "device", (int)context->device);
    job_context.team = call->job->spreads ? context->team : nullptr;
    job_context.options = call->job->options;
    call->context = &job_context;
    int previous_thread_count = kd_threads_apply(context); /* for the readers too, which take no context */
    locale_t previous_locale = kd_push_c_locale();
    kd_status status = run_job(call, job_context.team || kd_is_root_rank(context->team), error);
    kd_pop_locale(previous_locale);
    kd_threads_restore(previous_thread_count);
    call->context = nullptr;
    call->items = nullptr;
    for (kd_call_slot *slot = call->first_slot; slot; slot = slot->next)
        if (status != KD_OK || !slot->is_output)
            kd_call_clear_slot(slot);
    if (status != KD_OK)
        kd_error_spell_options(error, context->option_style, call->job->options);
    KD_CHECK(kd_synchronize_status(context->team, status, error));
    for (size_t i = 0; kd_is_root_rank(context->team) && i < kd_ids_count(call->checkpoints); i++)
        unlink(kd_ids_get(call->checkpoints, i));
    return kd_json_dump(json, json_incref(call->json), error);
}
