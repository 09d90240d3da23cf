/* Parsing the command-line arguments into a call. */
#include "command.h"

#include "core/options.h"

#include <assert.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static constexpr int MAX_OPTION_COUNT = 64;
static constexpr int FIRST_LONG_CODE = 256; /* getopt_long() returns this plus the index of a long option */
enum { SEED, THREADS, QUIET, JSON, HELP, COMMON_OPTION_COUNT };

const kd_option common_options[] = {
    KD_COUNT_OPTION("seed", "seed of every random draw (default 0)"),
    KD_COUNT_OPTION("threads", "threads to use (default: one a core)"),
    KD_SWITCH_OPTION("quiet", "print no progress, and no summary of a file that is written"),
    KD_SWITCH_OPTION("json", "print the result as JSON"),
    KD_SWITCH_OPTION("help", "print this help"),
    {}};

kd_status set_command_error(command_line *command, kd_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command->error.message, sizeof command->error.message, format, arguments);
    va_end(arguments);
    return status;
}

static kd_status parse_common_option(command_line *command, int index, bool is_given[COMMON_OPTION_COUNT]) {
    if (optarg && is_given[index])
        return set_command_error(command, KD_ERROR_OPTION, "--%s is given twice", common_options[index].name);
    is_given[index] = true;
    kd_status status = kd_option_check(&common_options[index], optarg, &command->error);
    if (status != KD_OK || !optarg)
        return status;
    uint64_t value = strtoull(optarg, nullptr, 10);
    if (index == SEED)
        command->context.seed = value;
    else if (value > KD_MAX_THREADS)
        return set_command_error(command, KD_ERROR_OPTION, "--threads must be at most %d", KD_MAX_THREADS);
    else if (value > 0)
        command->context.threads = (int)value;
    return KD_OK;
}

/* Fills getopt_long()'s table with the common options and then the job's. Returns the code of --output, or '?' if the
 * job has none. */
static int list_long_options(struct option long_options[static MAX_OPTION_COUNT], const kd_job *job) {
    const kd_option *tables[] = {common_options, job->options};
    int option_count = 0, output_code = '?';
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        for (const kd_option *option = tables[i]; option && option->name; option++) {
            assert(option_count < MAX_OPTION_COUNT);
            int code = FIRST_LONG_CODE + option_count;
            long_options[option_count++] =
                (struct option){option->name, option->value ? required_argument : no_argument, nullptr, code};
            if (strcmp(option->name, "output") == 0)
                output_code = code;
        }
    return output_code;
}

kd_status parse_arguments(command_line *command, int argc, char **argv) {
    struct option long_options[MAX_OPTION_COUNT + 1] = {};
    bool is_given[COMMON_OPTION_COUNT] = {};
    int output_code = list_long_options(long_options, command->job);
    const char *short_options = output_code == '?' ? ":h" : ":ho:";
    kd_status status = kd_call_new(&command->call, command->job, &command->error);
    while (status == KD_OK && !is_given[HELP]) {
        int code = getopt_long(argc, argv, short_options, long_options, nullptr);
        if (code == -1)
            break;
        if (code == 'o')
            code = output_code;
        else if (code == 'h')
            code = FIRST_LONG_CODE + HELP;
        if (code == ':')
            return set_command_error(command, KD_ERROR_OPTION, "%s needs a value", argv[optind - 1]);
        if (code < FIRST_LONG_CODE && optopt > 0 && optopt < FIRST_LONG_CODE)
            return set_command_error(command, KD_ERROR_OPTION, "unknown option -%c", optopt);
        if (code < FIRST_LONG_CODE)
            return set_command_error(command, KD_ERROR_OPTION, "unknown option %s", argv[optind - 1]);
        if (code == output_code)
            command->output = optarg;
        int index = code - FIRST_LONG_CODE;
        if (long_options[index].name && strcmp(long_options[index].name, "report") == 0)
            command->report = optarg;
        if (index < COMMON_OPTION_COUNT)
            status = parse_common_option(command, index, is_given);
        else
            status = kd_call_option(command->call, long_options[index].name, optarg, &command->error);
    }
    command->is_quiet = is_given[QUIET];
    command->prints_json = is_given[JSON];
    command->shows_help = is_given[HELP];
    for (int i = optind; status == KD_OK && !command->shows_help && i < argc; i++)
        status = kd_call_operand(command->call, argv[i], &command->error);
    return status;
}
