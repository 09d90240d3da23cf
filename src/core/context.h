/* Applying a kd_context's thread count, and calling its callbacks. */
#ifndef KD_CORE_CONTEXT_H
#define KD_CORE_CONTEXT_H

#include "core/error.h"

/* Applies the context's thread count to the calling thread, and returns the previous count for kd_threads_restore(). */
int kd_threads_apply(const kd_context *context);
void kd_threads_restore(int thread_count);

/* Returns the context's thread count, or the calling thread's default if it sets none. */
int kd_get_thread_count(const kd_context *context);

/* Calls the progress callback. Returns KD_CANCELLED if it requests cancellation. */
kd_status kd_report_progress(const kd_context *context, kd_progress progress, kd_error *error);

/* Calls the `writing` callback. Returns false if it requests cancellation. */
bool kd_notify_writing(const kd_context *context, bool is_writing);

/* Returns whether that callback requests cancellation. */
bool kd_is_writing_cancelled(const kd_context *context);

/* Evaluates `call`, which writes files and returns a status, between two notifications. After a cancellation, it is
 * KD_CANCELLED instead. */
#define KD_WRITE(context, error, call)                                                                                 \
    kd_end_writing((context), kd_notify_writing((context), true)                                                       \
                                  ? (call)                                                                             \
                                  : KD_FAIL((error), KD_CANCELLED, "interrupted before writing"))

static inline kd_status kd_end_writing(const kd_context *context, kd_status status) {
    kd_notify_writing(context, false);
    return status;
}

void kd_emit_warning(const kd_context *context, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
