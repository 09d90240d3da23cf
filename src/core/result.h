/* Building a kd_result. */
#ifndef KD_CORE_RESULT_H
#define KD_CORE_RESULT_H

#include "core/ids.h"
#include "core/input.h"

#include <kindred/result.h>

/* A value with its 95% interval, and the p-value of its being 0. The last three are NaN where there is no interval. */
typedef struct kd_estimate {
    double value, low, high, p;
} kd_estimate;

typedef struct kd_string_list {
    const char **strings;
    size_t count, capacity;
} kd_string_list;

enum { KD_MAX_RESULT_COLUMN_COUNT = 12 };

/* The arena records any allocation that fails, so the functions that add to a result return nothing. They copy their
 * strings. kd_result_finish() reports the failure. */
struct kd_result {
    kd_arena arena;
    const char *summary;
    kd_string_list representations, ranking, notes;
    kd_string_list exclusion_descriptions; /* one for each field of the row of exclusions */

    struct kd_stored_row *rows;
    size_t row_count, row_capacity;
    kd_ids *row_keys; /* the hash of each row's coordinates */

    kd_ids *interned_keys; /* each distinct string, with its stable copy in `interned` */
    kd_string_list interned;

    kd_column columns[KD_MAX_RESULT_COLUMN_COUNT];
    kd_table table;
};

kd_status kd_result_new(kd_result **out, kd_error *error);

/* Adds a note for each exclusion. Fails if any allocation has failed. */
kd_status kd_result_finish(kd_result *result, kd_error *error);

/* Appends a representation, and its row of scores. */
void kd_result_add_representation(kd_result *result, const char *name);

/* Appends a copy of `text` to one of the result's lists. */
void kd_result_append_string(kd_result *result, kd_string_list *list, const char *text);

static inline kd_coordinates kd_make_coordinates(kd_section section) {
    return (kd_coordinates){.section = section};
}

static inline kd_coordinates kd_make_score_coordinates(const kd_result *result, size_t representation_index) {
    return (kd_coordinates){.representation = result->representations.strings[representation_index]};
}

/* Returns the name that a row of scores or differences is about. */
static inline const char *kd_get_subject_name(kd_coordinates coordinates) {
    return coordinates.condition ? coordinates.condition : coordinates.representation;
}

/* Adds the row, without fields, unless it exists. */
void kd_result_add_row(kd_result *result, kd_coordinates coordinates);

/* Returns the index of the row, or KD_NONE. */
uint32_t kd_result_find_row(const kd_result *result, kd_coordinates coordinates);

/* Returns the row's field of this name, or NULL. */
const kd_field *kd_row_find_field(const kd_result_row *row, const char *name);

/* Each adds or replaces a field, and adds its row if necessary. An estimate's p is not stored. */
void kd_result_set_field(kd_result *result, kd_coordinates coordinates, kd_field field);
void kd_result_set_estimate(kd_result *result, kd_coordinates coordinates, const char *name, kd_estimate estimate);
void kd_result_set_number(kd_result *result, kd_coordinates coordinates, const char *name, double value);
void kd_result_set_count(kd_result *result, kd_coordinates coordinates, const char *name, size_t count);
void kd_result_set_flag(kd_result *result, kd_coordinates coordinates, const char *name, bool flag);
void kd_result_set_text(kd_result *result, kd_coordinates coordinates, const char *name, const char *text);

/* Sets every field of the row at `source` in the row at `destination`. */
void kd_result_copy_row(kd_result *result, kd_coordinates destination, kd_coordinates source);

[[gnu::format(printf, 2, 3)]] void kd_result_set_summary(kd_result *result, const char *format, ...);
[[gnu::format(printf, 2, 3)]] void kd_result_add_note(kd_result *result, const char *format, ...);

/* Sets the diagnostic "intervals", and a note, to the `method` of the intervals. */
void kd_result_describe_intervals(kd_result *result, const char *method);

/* The same for intervals that generalise over participants, stimuli, both or neither. */
void kd_describe_sampling(kd_result *result, bool samples_participants, bool samples_stimuli);

/* Adds `count` to the exclusion `name`. In a note, `description` follows the count. */
void kd_result_count_exclusion(kd_result *result, const char *name, size_t count, const char *description);

/* Starts the tidy table. */
void kd_result_begin_table(kd_result *result, size_t row_count);

/* Appends a column whose name is static, and whose arrays belong to the result. */
void kd_result_add_column(kd_result *result, kd_column column);

/* Append a column in which row r has value number r / repeat_count % value_count. `name` must be static. `numbers` must
 * belong to the result's arena, and may be filled in later; `texts` are copied. */
void kd_result_add_number_column(kd_result *result, const char *name, const double *numbers, size_t value_count,
                                 size_t repeat_count);
void kd_result_add_text_column(kd_result *result, const char *name, const char *const *texts, size_t value_count,
                               size_t repeat_count);

/* Starts a table with `rows_per_representation` consecutive rows for each representation, and adds their column. */
void kd_result_begin_representation_table(kd_result *result, size_t rows_per_representation);

/* Appends a column that counts 0 .. count - 1 repeatedly. */
void kd_result_add_index_column(kd_result *result, const char *name, size_t count);

#endif
