/* The kindred command: finds the subcommand, runs it, and turns its status into a message and an exit code. */

#include "ranks.h"
#include "signals.h"
#include "slurm.h"
#include "terminal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static constexpr int EXIT_USAGE = 2;

/* Returns the number of leading arguments that match the words of a job's `name`. */
static int count_matching_words(const char *name, int argc, char **argv) {
    size_t length = strcspn(name, " ");
    if (strlen(argv[1]) != length || strncmp(name, argv[1], length) != 0)
        return 0;
    return name[length] && argc > 2 && strcmp(name + length + 1, argv[2]) == 0 ? 2 : 1;
}

static bool is_help_request(const char *argument) {
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0 || strcmp(argument, "help") == 0;
}

static kd_status run_job(command_line *command) {
    char *json = nullptr;
    attach_terminal(command);
    handle_signals(command);
    kd_status status = claim_slurm_outputs(command);
    if (status == KD_OK)
        status = kd_call_run(&json, command->call, &command->context, &command->error);
    clear_progress();
    if (status == KD_OK && !command->is_silent)
        status = print_result(command, json);
    free(json);
    return status;
}

static kd_status dispatch_job(command_line *command, int argc, char **argv) {
    bool matches_group = false;
    for (size_t i = 0; (command->job = kd_job_at(i)); i++) {
        int word_count = count_matching_words(command->job->name, argc, argv);
        matches_group |= word_count > 0;
        if (word_count != (strchr(command->job->name, ' ') ? 2 : 1))
            continue;
        kd_status status = parse_arguments(command, argc - word_count, argv + word_count);
        if (status == KD_OK && command->shows_help && !command->is_silent)
            print_help(command->job);
        return status || command->shows_help ? status : run_job(command);
    }
    if (command->is_silent)
        return KD_OK;
    if (strcmp(argv[1], "--version") == 0)
        puts("kindred " KD_VERSION);
    else if (is_help_request(argv[matches_group && argc > 2 ? 2 : 1]))
        print_overview(stdout);
    else
        return set_command_error(command, KD_ERROR_OPTION, "unknown command \"%s%s%s\"", argv[1],
                                 matches_group && argc > 2 ? " " : "", matches_group && argc > 2 ? argv[2] : "");
    return KD_OK;
}

/* Prints any error, and returns the exit code. Only rank 0 reports a failure, in its exit code too. */
static int report_outcome(command_line *command, kd_status status) {
    if (status == KD_OK && (fflush(stdout) != 0 || ferror(stdout)))
        status = set_command_error(command, KD_ERROR_SYSTEM, "cannot write to standard output: %s", strerror(errno));
    if (status == KD_OK || command->is_silent)
        return EXIT_SUCCESS;
    print_message(command->error.message);
    if (status != KD_ERROR_OPTION)
        return EXIT_FAILURE;
    fprintf(stderr, "         See `kindred %s%s--help`.\n", command->job ? command->job->name : "",
            command->job ? " " : "");
    return EXIT_USAGE;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    command_line command = {};
    kd_status status = initialize_ranks(&command, argc, argv);
    if (status == KD_OK)
        status = dispatch_job(&command, argc, argv);
    int exit_code = report_outcome(&command, status);
    kd_call_free(command.call);
    finalize_ranks();
    return exit_code;
}
