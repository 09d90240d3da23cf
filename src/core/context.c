#include "core/context.h"

#include <omp.h>
#include <stdarg.h>
#include <stdio.h>

int kd_threads_apply(const kd_context *context) {
    int previous_count = omp_get_max_threads();
    if (context->threads > 0)
        omp_set_num_threads(context->threads);
    return previous_count;
}

void kd_threads_restore(int thread_count) {
    omp_set_num_threads(thread_count);
}

int kd_get_thread_count(const kd_context *context) {
    return context->threads > 0 ? context->threads : omp_get_max_threads();
}

kd_status kd_report_progress(const kd_context *context, kd_progress progress, kd_error *error) {
    if (!context->progress || context->progress(context->user, &progress))
        return KD_OK;
    return KD_FAIL(error, KD_CANCELLED, "interrupted while %s", progress.stage);
}

bool kd_notify_writing(const kd_context *context, bool is_writing) {
    return !context->writing || context->writing(context->user, is_writing);
}

bool kd_is_writing_cancelled(const kd_context *context) {
    kd_notify_writing(context, true);
    return !kd_notify_writing(context, false);
}

void kd_emit_warning(const kd_context *context, const char *format, ...) {
    if (!context->note)
        return;
    kd_error warning;
    va_list arguments;
    va_start(arguments);
    kd_error_set_va(&warning, format, arguments);
    va_end(arguments);
    kd_error_spell_options(&warning, context->option_style, context->options);
    context->note(context->user, warning.message);
}

const char *kd_version(void) {
    return KD_VERSION;
}
