#include "core/error.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Precedes each option of a format string while it is being formatted. */
static constexpr char MENTION_MARKER = '\x01';
static constexpr size_t MAX_FORMAT_LENGTH = 1024;

/* Copies `format` with a marker before each --option, except inside backticks, which quote a literal command. Marking
 * the format, and not the result, leaves users' text alone. */
static void mark_options(char marked[static 2 * MAX_FORMAT_LENGTH], const char *format) {
    assert(strlen(format) < MAX_FORMAT_LENGTH);
    bool is_quoted = false;
    for (const char *cursor = format; *cursor; cursor++) {
        is_quoted ^= *cursor == '`';
        bool starts_word = cursor == format || strchr(" \n(", cursor[-1]);
        if (!is_quoted && starts_word && cursor[0] == '-' && cursor[1] == '-' &&
            (islower((unsigned char)cursor[2]) || cursor[2] == '%'))
            *marked++ = MENTION_MARKER;
        *marked++ = *cursor;
    }
    *marked = '\0';
}

size_t kd_measure_option_name(const char *name) {
    return strspn(name, "abcdefghijklmnopqrstuvwxyz-");
}

static void record_mention(kd_error *error, size_t offset, const char *name) {
    if (!*error->option)
        snprintf(error->option, sizeof error->option, "%.*s", (int)kd_measure_option_name(name), name);
    if (error->mention_count < KD_MAX_OPTION_MENTIONS)
        error->mention_offsets[error->mention_count++] = (uint16_t)offset;
}

static void clear_error(kd_error *error) {
    error->message[0] = error->option[0] = '\0';
    error->system_error = 0;
    error->mention_count = 0;
}

[[gnu::format(printf, 2, 0)]] static void append_formatted(kd_error *error, const char *format, va_list arguments) {
    char marked[2 * MAX_FORMAT_LENGTH];
    mark_options(marked, format);
    size_t length = strlen(error->message);
    vsnprintf(error->message + length, sizeof error->message - length, marked, arguments);
    for (const char *cursor = error->message + length; *cursor; cursor++) {
        if (*cursor == MENTION_MARKER && cursor[1] == '-' && cursor[2] == '-')
            record_mention(error, length, cursor + 3);
        else
            error->message[length++] = (unsigned char)*cursor < ' ' && *cursor != '\n' ? ' ' : *cursor;
    }
    error->message[length] = '\0';
}

void kd_error_set_va(kd_error *error, const char *format, va_list arguments) {
    if (!error)
        return;
    clear_error(error);
    append_formatted(error, format, arguments);
}

void kd_error_set(kd_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments);
    kd_error_set_va(error, format, arguments);
    va_end(arguments);
}

void kd_error_append(kd_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments);
    if (error)
        append_formatted(error, format, arguments);
    va_end(arguments);
}

void kd_error_prepend(kd_error *error, const char *format, ...) {
    if (!error)
        return;
    kd_error cause = *error;
    va_list arguments;
    va_start(arguments);
    kd_error_set_va(error, format, arguments);
    va_end(arguments);
    size_t prefix_length = strlen(error->message);
    kd_error_append(error, "%s", cause.message);
    for (size_t i = 0; i < cause.mention_count; i++) {
        size_t offset = prefix_length + cause.mention_offsets[i];
        if (offset + 2 < strlen(error->message))
            record_mention(error, offset, error->message + offset + 2);
    }
    if (*cause.option)
        memcpy(error->option, cause.option, sizeof cause.option);
    error->system_error = cause.system_error;
}

void kd_error_set_system(kd_error *error, int system_error, const char *verb, const char *path) {
    kd_error_set(error, "%s: cannot %s: %s", path, verb,
                 system_error == ENOMEM ? "out of memory" : strerror(system_error));
    if (error)
        error->system_error = system_error;
}

void kd_error_copy(kd_error *error, const kd_error *cause) {
    if (error)
        *error = *cause;
}

kd_status kd_check_range(const char *name, double value, double min, double max, kd_error *error) {
    if (value >= min && value <= max)
        return KD_OK;
    bool is_option = strncmp(name, "--", 2) == 0;
    kd_error_set(error, is_option ? "--%s" : "%s", is_option ? name + 2 : name);
    kd_error_append(error, " must be between %.10g and %.10g, not %.10g", min, max, value);
    return KD_ERROR_OPTION;
}
