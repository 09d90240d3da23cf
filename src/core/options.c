#include "core/options.h"

#include "core/string_view.h"

#include <assert.h>
#include <errno.h>
#include <math.h>

const kd_option *kd_find_option(const kd_option *table, const char *name) {
    for (const kd_option *option = table; option && option->name; option++)
        if (strcmp(option->name, name) == 0)
            return option;
    return nullptr;
}

bool kd_is_input_option(const kd_option *option) {
    return option->type >= KD_OPTION_PATH;
}

static bool parse_count(size_t *out, const char *text) {
    char *end;
    errno = 0;
    long long count = strtoll(text, &end, 10);
    *out = (size_t)count;
    return end != text && !*end && !errno && count >= 0;
}

static bool parse_number(double *out, const char *text) {
    char *end;
    locale_t previous_locale = kd_push_c_locale();
    *out = strtod(text, &end);
    kd_pop_locale(previous_locale);
    return end != text && !*end && isfinite(*out);
}

static kd_status check_text(const kd_option *option, const char *text, kd_error *error) {
    if (!text)
        return KD_FAIL(error, KD_ERROR_OPTION, "--%s needs a value", option->name);
    if (!*text || (option->type == KD_OPTION_CHOICE && kd_find_choice(option->value, kd_view_string(text)) < 0))
        return KD_FAIL(error, KD_ERROR_OPTION, "--%s takes %s, not \"%s\"", option->name, option->value, text);
    return KD_OK;
}

kd_status kd_option_parse(kd_option_value *out, const kd_option *option, const char *text, kd_error *error) {
    const char *name = option->name;
    *out = (kd_option_value){.name = name, .text = text, .input.name = text};
    if (option->type == KD_OPTION_SWITCH)
        return text ? KD_FAIL(error, KD_ERROR_OPTION, "--%s takes no value", name) : KD_OK;
    if (text && option->type == KD_OPTION_COUNT && !parse_count(&out->count, text))
        return KD_FAIL(error, KD_ERROR_OPTION, "--%s takes a whole number from 0 up, not \"%s\"", name, text);
    if (text && option->type == KD_OPTION_NUMBER && !parse_number(&out->number, text))
        return KD_FAIL(error, KD_ERROR_OPTION, "--%s takes a number%s, not \"%s\"", name,
                       strchr(text, ',') ? " with a decimal point" : "", text);
    return check_text(option, text, error);
}

kd_status kd_option_check(const kd_option *option, const char *value, kd_error *error) {
    return kd_option_parse(&(kd_option_value){}, option, value, error);
}

static bool accepts_input(kd_option_type type, const kd_input *input) {
    switch (type) {
    case KD_OPTION_DATA:
        return input->table || input->array;
    case KD_OPTION_FEATURES:
        return input->features || input->array;
    case KD_OPTION_TASKS:
        return input->tasks;
    case KD_OPTION_IDS:
        return input->ids;
    default:
        return false;
    }
}

kd_status kd_option_list_check_next(kd_option_list list, const kd_option_value *value, kd_error *error) {
    const kd_option *option = kd_find_option(list.table, value->name);
    if (!option)
        return KD_FAIL(error, KD_ERROR_OPTION, "unknown option --%s", value->name);
    if (option->type == KD_OPTION_SWITCH)
        return KD_OK;
    if (!option->repeats && kd_has_option(list, option->name))
        return KD_FAIL(error, KD_ERROR_OPTION, "--%s is given twice", option->name);
    if (option->type == KD_OPTION_NUMBER && !isfinite(value->number))
        return KD_FAIL(error, KD_ERROR_OPTION, "--%s takes a finite number, not %g", option->name, value->number);
    if (option->type == KD_OPTION_COUNT || option->type == KD_OPTION_NUMBER)
        return KD_OK;
    if (!kd_is_input_option(option))
        return check_text(option, value->text, error);
    KD_CHECK(check_text(option, value->input.name, error));
    if (!kd_is_file_input(&value->input) && !accepts_input(option->type, &value->input))
        return KD_FAIL(error, KD_ERROR_OPTION, "--%s takes %s, and %s is another kind of object", option->name,
                       option->value, value->input.name);
    return KD_OK;
}

static const kd_option_value *find_value(kd_option_list list, const char *name) {
    for (size_t i = 0; i < list.value_count; i++)
        if (strcmp(list.values[i].name, name) == 0)
            return &list.values[i];
    return nullptr;
}

bool kd_has_option(kd_option_list list, const char *name) {
    return find_value(list, name) != nullptr;
}

size_t kd_get_count_option(kd_option_list list, const char *name, size_t default_value) {
    const kd_option_value *value = find_value(list, name);
    return value ? value->count : default_value;
}

double kd_get_number_option(kd_option_list list, const char *name, double default_value) {
    const kd_option_value *value = find_value(list, name);
    return value ? value->number : default_value;
}

int kd_get_choice_option(kd_option_list list, const char *name, int default_value) {
    const kd_option_value *value = find_value(list, name);
    if (!value)
        return default_value;
    int index = kd_find_choice(kd_find_option(list.table, name)->value, kd_view_string(value->text));
    assert(index >= 0);
    return index;
}

const char *kd_get_text_option(kd_option_list list, const char *name) {
    const kd_option_value *value = find_value(list, name);
    return value ? value->text : nullptr;
}

const kd_input *kd_get_input_option(kd_option_list list, const char *name) {
    const kd_option_value *value = find_value(list, name);
    return value ? &value->input : nullptr;
}

kd_input_list kd_list_option_inputs(kd_option_list list, const char *name, kd_arena *arena) {
    kd_input *inputs = KD_NEW(arena, kd_input, list.value_count);
    size_t count = 0;
    for (size_t i = 0; inputs && i < list.value_count; i++) {
        const kd_option_value *value = &list.values[i];
        if (strcmp(value->name, name) == 0)
            inputs[count++] = value->input.name ? value->input : (kd_input){.name = value->text};
    }
    return (kd_input_list){inputs, count};
}
