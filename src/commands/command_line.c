/* A call as a POSIX shell command. */
#include "commands/call.h"

#include <inttypes.h>

static void write_quoted(FILE *line, const char *word) {
    static const char safe_characters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-+/:,=@";
    const char *quote = *word && !word[strspn(word, safe_characters)] ? "" : "'";
    fprintf(line, " %s", quote);
    for (const char *cursor = word; *cursor; cursor++)
        fprintf(line, *cursor == '\'' ? "'\\''" : "%c", *cursor);
    fputs(quote, line);
}

static void write_options(FILE *line, kd_option_list options, uint64_t seed) {
    for (size_t i = 0; i < options.value_count; i++) {
        const kd_option_value *value = &options.values[i];
        fprintf(line, " --%s", value->name);
        if (value->input.name)
            write_quoted(line, value->input.name);
    }
    if (seed != 0)
        fprintf(line, " --seed %" PRIu64, seed);
}

const char *kd_format_command_line(kd_call *call, uint64_t seed) {
    bool needs_separator = false; /* whether an operand could pass for an option */
    const char **operands = KD_NEW(&call->arena, const char *, call->operand_count);
    for (size_t i = 0; operands && i < call->operand_count; i++) {
        const char *label = call->operand_labels[i], *name = call->operands[i].name;
        operands[i] = label ? kd_arena_format(&call->arena, "%s=%s", label, name) : name;
        if (!operands[i])
            return nullptr;
        needs_separator |= operands[i][0] == '-';
    }
    char *text = nullptr;
    size_t length;
    FILE *line = operands && !call->arena.has_failed ? open_memstream(&text, &length) : nullptr;
    if (!line)
        return kd_arena_adopt(&call->arena, nullptr);
    fprintf(line, "kindred %s", call->job->name);
    if (needs_separator) {
        write_options(line, call->options, seed);
        fputs(" --", line);
    }
    for (size_t i = 0; i < call->operand_count; i++)
        write_quoted(line, operands[i]);
    if (!needs_separator)
        write_options(line, call->options, seed);
    fclose(line);
    return kd_arena_adopt(&call->arena, text);
}
