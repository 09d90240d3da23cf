/* Describing failures and propagating them. */
#ifndef KD_CORE_ERROR_H
#define KD_CORE_ERROR_H

#include <kindred/core.h>
#include <stdarg.h>

/* Propagates a failure from a function that has nothing to free. */
#define KD_CHECK(call)                                                                                                 \
    do {                                                                                                               \
        kd_status checked = (call);                                                                                    \
        if (checked != KD_OK)                                                                                          \
            return checked;                                                                                            \
    } while (0)

/* The same for a function with a `status` variable, whose cleanup follows the label `done`. */
#define KD_TRY(call)                                                                                                   \
    do {                                                                                                               \
        status = (call);                                                                                               \
        if (status != KD_OK)                                                                                           \
            goto done;                                                                                                 \
    } while (0)

/* KD_FAIL describes a failure and evaluates to its status; KD_RAISE also goes to `done`. */
#define KD_FAIL(error, status, ...) (kd_error_set((error), __VA_ARGS__), (status))
#define KD_RAISE(error, status, ...) KD_TRY(KD_FAIL((error), (status), __VA_ARGS__))
#define KD_NO_MEMORY(error) KD_FAIL((error), KD_ERROR_MEMORY, "out of memory")
#define KD_ALLOCATED(pointer, error) ((pointer) ? KD_OK : KD_NO_MEMORY(error))

#define KD_FAIL_SYSTEM(error, system_error, verb, path)                                                                \
    (kd_error_set_system((error), (system_error), (verb), (path)), KD_ERROR_SYSTEM)

/* These format a message. `error` may be NULL.
 *
 * Write an option as its flag, such as --index-base, in the format string itself: its position is recorded, so that
 * each client can spell it in its own style. Backticks quote a literal command, whose flags are left as they are.
 * Control characters other than line breaks become spaces, because messages quote users' files. */
__attribute__((format(printf, 2, 3))) void kd_error_set(kd_error *error, const char *format, ...);
__attribute__((format(printf, 2, 0))) void kd_error_set_va(kd_error *error, const char *format, va_list arguments);
__attribute__((format(printf, 2, 3))) void kd_error_append(kd_error *error, const char *format, ...);
__attribute__((format(printf, 2, 3))) void kd_error_prepend(kd_error *error, const char *format, ...);

/* Sets "PATH: cannot VERB: REASON" and records the errno `system_error`. */
void kd_error_set_system(kd_error *error, int system_error, const char *verb, const char *path);

/* Copies `cause`, with its options and errno, unless `error` is NULL. */
void kd_error_copy(kd_error *error, const kd_error *cause);

/* Returns the length of the option name at the start of `name`. */
size_t kd_measure_option_name(const char *name);

/* Fails with KD_ERROR_OPTION unless min <= value <= max. `name` is a flag, such as "--folds", or a noun phrase. */
kd_status kd_check_range(const char *name, double value, double min, double max, kd_error *error);

#endif
