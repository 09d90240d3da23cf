/* Rewriting the flags in a message as Python keywords or as the keys of a study file. */
#include "core/options.h"
#include "core/string_view.h"

#include <ctype.h>
#include <stdio.h>

/* A flag in a message, as in "--match folder". */
typedef struct option_mention {
    char name[64];
    bool is_switch;
    kd_string_view value; /* empty if the next word is not a value of the option */
    bool is_choice;       /* whether the value is a choice that Python must quote */
    const char *end;
} option_mention;

/* A value is one of the option's choices, a number, or a placeholder in capitals. */
static option_mention parse_mention(const char *flag, const kd_option *options) {
    option_mention mention = {};
    size_t name_length = kd_measure_option_name(flag + 2);
    snprintf(mention.name, sizeof mention.name, "%.*s", (int)name_length, flag + 2);
    mention.end = flag + 2 + name_length;
    const kd_option *option = kd_find_option(options, mention.name);
    mention.is_switch = option && option->type == KD_OPTION_SWITCH;
    if (mention.is_switch || *mention.end != ' ')
        return mention;

    kd_string_view word = {mention.end + 1, 0};
    while (isalnum((unsigned char)word.start[word.length]))
        word.length++;
    bool is_number = word.length > 0 && strspn(word.start, "0123456789") == word.length;
    bool is_placeholder = word.length > 1 && strspn(word.start, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == word.length;
    mention.is_choice =
        !is_number && option && option->type == KD_OPTION_CHOICE && kd_find_choice(option->value, word) >= 0;
    if (is_number || is_placeholder || mention.is_choice) {
        mention.value = word;
        mention.end = word.start + word.length;
    }
    return mention;
}

static void append_keyword(kd_error *out, option_mention mention) {
    for (char *dash = mention.name; (dash = strchr(dash, '-'));)
        *dash = '_';
    const char *quote = mention.is_choice ? "\"" : "";
    kd_string_view value = mention.is_switch ? kd_view_string("True") : mention.value;
    kd_error_append(out, "%s=%s%.*s%s", mention.name, quote, (int)value.length, value.length ? value.start : "", quote);
}

static void append_key(kd_error *out, option_mention mention) {
    kd_string_view value = mention.is_switch ? kd_view_string("yes") : mention.value;
    if (value.length)
        kd_error_append(out, "`%s: %.*s`", mention.name, (int)value.length, value.start);
    else
        kd_error_append(out, "`%s`", mention.name);
}

void kd_error_spell_options(kd_error *error, kd_option_style style, const kd_option *options) {
    if (!error || style == KD_OPTION_STYLE_FLAG)
        return;
    kd_error spelled = {};
    const char *cursor = error->message;
    for (size_t i = 0; i < error->mention_count; i++) {
        const char *flag = error->message + error->mention_offsets[i];
        kd_error_append(&spelled, "%.*s", (int)(flag - cursor), cursor);
        option_mention mention = parse_mention(flag, options);
        (style == KD_OPTION_STYLE_KEYWORD ? append_keyword : append_key)(&spelled, mention);
        cursor = mention.end;
    }
    kd_error_append(&spelled, "%s", cursor);
    memcpy(error->message, spelled.message, sizeof spelled.message);
    error->mention_count = 0;
}
