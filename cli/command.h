/* A command line: a call of one of the library's jobs, and how to run and print it. */
#ifndef KINDRED_CLI_COMMAND_H
#define KINDRED_CLI_COMMAND_H

#include <kindred/kindred.h>
#include <stdio.h>

typedef struct command_line {
    const kd_job *job;
    kd_call *call;
    const char *output, *report; /* the values of those options, or NULL */
    bool prints_json, is_quiet, shows_help;
    bool is_silent; /* true on every rank but rank 0 */
    kd_context context;
    kd_error error;
} command_line;

/* The options that every job accepts. The table ends with a zeroed entry. */
extern const kd_option common_options[];

/* Parses the arguments that follow the job's name, which is argv[0]. The caller frees command->call. */
kd_status parse_arguments(command_line *command, int argc, char **argv);

/* Prints the job's result as text, or as JSON with --json. */
kd_status print_result(command_line *command, const char *json);

void print_overview(FILE *stream);
void print_help(const kd_job *job);

/* Formats command->error and returns `status`. KD_ERROR_OPTION is a usage error. */
[[gnu::format(printf, 3, 4)]] kd_status set_command_error(command_line *command, kd_status status, const char *format,
                                                          ...);

#endif
