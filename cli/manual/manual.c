/* Writes the man page, the command reference and the shells' completions, all from the jobs' own tables.
 *
 * usage: kindred-manual man|markdown|bash|zsh|fish FILE */
#include "../command.h"

#include <string.h>

#define EACH_JOB(job) for (const kd_job *(job) = kd_job_at(0); (job); (job) = get_next_job(job))
#define EACH_OPTION(option, table) for (const kd_option *(option) = (table); (option) && (option)->name; (option)++)

static const kd_job *get_next_job(const kd_job *job) {
    size_t i = 0;
    while (kd_job_at(i++) != job)
        continue;
    return kd_job_at(i);
}

/* Prints `text`, which may be NULL, with special_characters[i] replaced by replacements[i]. */
static void print_escaped(const char *text, const char *special_characters, const char *const *replacements) {
    for (const char *cursor = text ? text : ""; *cursor; cursor++)
        if (strchr(special_characters, *cursor))
            fputs(replacements[strchr(special_characters, *cursor) - special_characters], stdout);
        else
            putchar(*cursor);
}

static bool is_output(const kd_option *option) {
    return strcmp(option->name, "output") == 0;
}

static bool is_choice(const kd_option *option) {
    return option->value && strchr(option->value, '|');
}

static void print_choices(const kd_option *option) {
    print_escaped(option->value, "|", (const char *[]){" "});
}

static void print_roff(const char *prefix, const char *text, const char *suffix) {
    printf("%s\\&", prefix);
    print_escaped(text, "\\-\n", (const char *[]){"\\e", "\\-", "\n\\&"});
    fputs(suffix, stdout);
}

static void print_man_options(const kd_option *options) {
    EACH_OPTION (option, options) {
        print_roff(is_output(option) ? ".TP\n\\fB\\-o\\fR, \\fB\\-\\-" : ".TP\n\\fB\\-\\-", option->name, "\\fR");
        print_roff(" \\fI", option->value, "\\fR\n");
        print_roff("", option->help, "\n");
    }
}

static void write_man(void) {
    puts(".TH KINDRED 1 \"\" \"Kindred " KD_VERSION
         "\"\n.SH NAME\nkindred \\- make visual representations agree with people, and measure it\n"
         ".SH SYNOPSIS\n.B kindred\n.I COMMAND\n\\&...\n.SH OPTIONS\nEvery command takes these.");
    print_man_options(common_options);
    puts(".SH COMMANDS");
    EACH_JOB (job) {
        printf(".SS kindred %s ", job->name);
        print_roff("", job->operands, "\n");
        print_roff("", job->description, "\n");
        print_man_options(job->options);
        print_roff(".PP\nExample:\n.EX\n", job->example, "\n.EE\n");
    }
    puts(".SH EXIT STATUS\n0 for success, 1 for bad input or a failure, and 2 for bad usage.");
}

static void print_markdown_options(const kd_option *options) {
    if (options)
        puts("\n| option | meaning |\n|---|---|");
    EACH_OPTION (option, options) {
        printf("| `%s--%s%s", is_output(option) ? "-o, " : "", option->name, option->value ? " " : "");
        print_escaped(option->value, "|", (const char *[]){"\\|"});
        printf("` | %s |\n", option->help);
    }
}

static void write_markdown(void) {
    puts("# The command\n\nThis is what `kindred COMMAND --help` and `man kindred` say; `make docs` writes it from the "
         "same tables. Results go to\n"
         "standard output, and progress to standard error. The exit status is 0, 1 for bad input or a failure, or 2 "
         "for bad usage.\nEvery command takes these:");
    print_markdown_options(common_options);
    EACH_JOB (job) {
        printf("\n## %s\n\n```\nkindred %s %s\n\n%s\n\nExample: %s\n```\n", job->name, job->name, job->operands,
               job->description, job->example);
        print_markdown_options(job->options);
    }
}

static int measure_first_word(const kd_job *job) {
    return (int)strcspn(job->name, " ");
}

/* Prints the words that may follow `kindred`, or that may follow the first word of the name of `group` unless it is
 * NULL. */
static void print_job_names(const kd_job *group) {
    const kd_job *previous = nullptr;
    EACH_JOB (job) {
        int length = measure_first_word(job);
        if (group && strncmp(job->name, group->name, (size_t)measure_first_word(group) + 1) == 0)
            printf(" %s", job->name + length + 1);
        if (!group && !(previous && strncmp(job->name, previous->name, (size_t)length + 1) == 0))
            printf(" %.*s", length, job->name);
        previous = job;
    }
}

/* Returns whether the job has a two-word name, and is the last with that first word. */
static bool is_last_in_group(const kd_job *job) {
    return job->name[measure_first_word(job)] &&
           !(get_next_job(job) &&
             strncmp(get_next_job(job)->name, job->name, (size_t)measure_first_word(job) + 1) == 0);
}

static void write_bash(void) {
    printf("_kindred() {\n    local word=${COMP_WORDS[COMP_CWORD]} words=\n    case \"${COMP_WORDS[*]:1:COMP_CWORD-1} "
           "\" in\n    ' ') words='");
    print_job_names(nullptr);
    puts("' ;;");
    EACH_JOB (job) {
        EACH_OPTION (option, job->options) {
            if (!is_choice(option))
                continue;
            printf("    '%s '*'--%s ') words='", job->name, option->name);
            print_choices(option);
            puts("' ;;");
        }
        printf("    '%s '*) [[ $word == -* ]] && words='", job->name);
        for (int is_common = 0; is_common < 2; is_common++)
            EACH_OPTION (option, is_common ? common_options : job->options) {
                printf(" --%s", option->name);
            }
        puts("' ;;");
        if (is_last_in_group(job)) {
            printf("    '%.*s ') words='", measure_first_word(job), job->name);
            print_job_names(job);
            puts("' ;;");
        }
    }
    puts("    esac\n    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n}\ncomplete -o default -F "
         "_kindred kindred");
}

static void print_zsh_options(const kd_option *options) {
    EACH_OPTION (option, options) {
        printf(" \\\n    %s%s'%s%s%s[", option->repeats ? "'*'" : "", is_output(option) ? "{-o+,--output=}" : "",
               is_output(option) ? "" : "--", is_output(option) ? "" : option->name,
               option->value && !is_output(option) ? "=" : "");
        print_escaped(option->help, "'[]", (const char *[]){"'\\''", "\\[", "\\]"});
        putchar(']');
        if (is_choice(option)) {
            printf(":value:(");
            print_choices(option);
            putchar(')');
        } else if (option->value) {
            printf(":value:_files");
        }
        putchar('\'');
    }
}

static void write_zsh(void) {
    printf("#compdef kindred\ncase \"${words[2,CURRENT-1]} \" in\n' ') compadd");
    print_job_names(nullptr);
    puts(" ;;");
    EACH_JOB (job) {
        int word_count = job->name[measure_first_word(job)] ? 2 : 1;
        printf("'%s '*) shift %d words; (( CURRENT -= %d )); _arguments '*:file:_files'", job->name, word_count,
               word_count);
        print_zsh_options(job->options);
        print_zsh_options(common_options);
        puts(" ;;");
        if (is_last_in_group(job)) {
            printf("'%.*s ') compadd", measure_first_word(job), job->name);
            print_job_names(job);
            puts(" ;;");
        }
    }
    puts("esac");
}

static void write_fish(void) {
    printf("function __kindred_is\n    set -l words (commandline -opc)\n    string match -q -- \"$argv\" \"$words[2..] "
           "\"\nend\n"
           "complete -c kindred -f -n \"__kindred_is ' '\" -a '");
    print_job_names(nullptr);
    puts("'");
    EACH_JOB (job) {
        for (int is_common = 0; is_common < 2; is_common++)
            EACH_OPTION (option, is_common ? common_options : job->options) {
                printf("complete -c kindred -n \"__kindred_is '%s *'\" -l %s%s", job->name, option->name,
                       is_output(option) ? " -s o" : "");
                if (is_choice(option)) {
                    printf(" -x -a '");
                    print_choices(option);
                    putchar('\'');
                } else if (option->value) {
                    printf(" -r");
                }
                printf(" -d '");
                print_escaped(option->help, "'", (const char *[]){"\\'"});
                puts("'");
            }
        if (is_last_in_group(job)) {
            printf("complete -c kindred -f -n \"__kindred_is '%.*s '\" -a '", measure_first_word(job), job->name);
            print_job_names(job);
            puts("'");
        }
    }
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*write)(void);
    } formats[] = {{"man", write_man},
                   {"markdown", write_markdown},
                   {"bash", write_bash},
                   {"zsh", write_zsh},
                   {"fish", write_fish}};
    for (size_t i = 0; argc == 3 && i < sizeof formats / sizeof *formats; i++)
        if (strcmp(argv[1], formats[i].name) == 0 && freopen(argv[2], "w", stdout)) {
            formats[i].write();
            return fclose(stdout) != 0;
        }
    fputs("usage: kindred-manual man|markdown|bash|zsh|fish FILE\n", stderr);
    return 2;
}
