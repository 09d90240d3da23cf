/* Help text, generated from the jobs' tables. */
#include "command.h"

#include <string.h>

void print_overview(FILE *stream) {
    fputs("Kindred makes a vision model's features agree with people, without human data, and measures how well\n"
          "any representation agrees with human choices and brains.\n\nUsage: kindred COMMAND ...\n\nCommands:\n",
          stream);
    for (size_t i = 0; kd_job_at(i); i++)
        fprintf(stream, "  %-16s%s\n", kd_job_at(i)->name, kd_job_at(i)->summary);
    fputs("\n`kindred COMMAND --help` describes one. To see the whole job on simulated data:\n  kindred demo\n",
          stream);
}

static void print_options(const kd_option *option) {
    constexpr int HELP_COLUMN = 31;
    for (; option && option->name; option++) {
        int column = printf("  %s--%s %s", strcmp(option->name, "output") == 0 ? "-o, " : "", option->name,
                            option->value ? option->value : "");
        bool needs_new_line = column + 2 > HELP_COLUMN;
        printf("%s%*s%s\n", needs_new_line ? "\n" : "", needs_new_line ? HELP_COLUMN : HELP_COLUMN - column, "",
               option->help);
    }
}

void print_help(const kd_job *job) {
    printf("Usage: kindred %s %s\n\n%s\n\nOptions:\n", job->name, job->operands, job->description);
    print_options(job->options);
    print_options(common_options);
    printf("\nExample:\n  %s\n", job->example);
}
