/* A call written as one line: the job's name, and then operands and --option=value, all separated by tabs. */
#ifndef KD_TESTS_LINE_H
#define KD_TESTS_LINE_H

#include <kindred/kindred.h>
#include <stdio.h>
#include <string.h>

/* Runs the call. Without --output, its outputs are kept in memory. */
static inline kd_status run_line(char **json, const char *line, kd_error *error) {
    char copy[4096], *cursor = copy;
    kd_call *call = nullptr;
    snprintf(copy, sizeof copy, "%s", line);
    kd_status status = kd_call_new(&call, kd_job_named(strsep(&cursor, "\t")), error);
    for (char *word; !status && (word = strsep(&cursor, "\t"));) {
        const char *option = word[0] == '-' ? strsep(&word, "=") + 2 : nullptr;
        status = option ? kd_call_option(call, option, word, error) : kd_call_operand(call, word, error);
    }
    if (!status && !strstr(line, "--output"))
        kd_call_keep(call);
    if (!status)
        status = kd_call_run(json, call, &(kd_context){.threads = 1}, error);
    kd_call_free(call);
    return status;
}

#endif
