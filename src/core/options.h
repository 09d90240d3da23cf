/* Tables of typed options, and the values given for them. */
#ifndef KD_CORE_OPTIONS_H
#define KD_CORE_OPTIONS_H

#include "core/input.h"

// clang-format off
#define KD_OPTION(type, name, placeholder, help) {(name), (placeholder), (help), false, KD_OPTION_##type}
#define KD_REPEATED_OPTION(type, name, placeholder, help) {(name), (placeholder), (help), true, KD_OPTION_##type}
#define KD_SWITCH_OPTION(name, help) KD_OPTION(SWITCH, name, nullptr, help)
#define KD_COUNT_OPTION(name, help) KD_OPTION(COUNT, name, "N", help)
#define KD_NUMBER_OPTION(name, help) KD_OPTION(NUMBER, name, "X", help)
#define KD_CHOICE_OPTION(name, choices, help) KD_OPTION(CHOICE, name, choices, help)
// clang-format on

/* Returns the entry of `table` with this name, or NULL. `table` may be NULL. */
const kd_option *kd_find_option(const kd_option *table, const char *name);

/* Whether the option's value is a kd_input. */
bool kd_is_input_option(const kd_option *option);

/* Converts `text`, which is NULL for a switch, to the option's type. The value borrows `text`. */
kd_status kd_option_parse(kd_option_value *out, const kd_option *option, const char *text, kd_error *error);

/* The values that a caller gave, in their order. */
typedef struct kd_option_list {
    const kd_option *table;
    const kd_option_value *values;
    size_t value_count;
} kd_option_list;

/* Fails with KD_ERROR_OPTION unless `value` is valid for an option of list.table, and can be appended to the list. */
kd_status kd_option_list_check_next(kd_option_list list, const kd_option_value *value, kd_error *error);

/* Each getter returns `default_value`, or NULL, if the option was not given. A choice is its index in the table's list.
 */
bool kd_has_option(kd_option_list list, const char *name);
size_t kd_get_count_option(kd_option_list list, const char *name, size_t default_value);
double kd_get_number_option(kd_option_list list, const char *name, double default_value);
int kd_get_choice_option(kd_option_list list, const char *name, int default_value);
const char *kd_get_text_option(kd_option_list list, const char *name);
const kd_input *kd_get_input_option(kd_option_list list, const char *name);

/* Returns every value of a repeated option, allocated in `arena`. Text becomes the input's name. The list is empty if
 * the arena fails. */
kd_input_list kd_list_option_inputs(kd_option_list list, const char *name, kd_arena *arena);

#endif
