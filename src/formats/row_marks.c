#include "formats/row_marks.h"

typedef enum column_kind {
    INCLUSION_FLAG,
    EXCLUSION_FLAG,
    PRACTICE_FLAG,
    TRIAL_TYPE,
    LEVELS_TRIAL_TYPE,
    KIND_COUNT
} column_kind;

#define PRACTICE_NAMES "practice|practise|practice_trial|warm_up|catch|catch_trial|attention_check"

/* Returns KIND_COUNT for a column that marks nothing. */
static column_kind classify_column(const char *name) {
    static const char *const names[KIND_COUNT] = {
        "include|included|is_included|keep", "exclude|excluded|is_excluded|reject|rejected|is_rejected",
        (PRACTICE_NAMES "|is_practice|is_warm_up|is_practice_trial|is_catch|is_catch_trial|is_attention_check"),
        "trial_type|triplet_type|triplet_class|type|phase|block|block_type|block_name|trial_part|task|condition",
        "exp_trial_type"};
    column_kind kind = 0;
    while (kind < KIND_COUNT && !kd_match_column_name(kd_view_string(name), names[kind]))
        kind++;
    return kind;
}

bool kd_is_mark_column(const char *name) {
    return classify_column(name) < KIND_COUNT;
}

bool kd_is_flag_column(const char *name) {
    return classify_column(name) < TRIAL_TYPE;
}

/* Returns KD_ROW_MARK_COUNT for an invalid flag. An empty flag is false, except that it cannot stand for an exclusion.
 */
static kd_row_mark interpret_cell(const char *cell, column_kind kind) {
    if (kind == TRIAL_TYPE)
        return kd_match_column_name(kd_view_string(cell), PRACTICE_NAMES "|attention") ? KD_ROW_PRACTICE
                                                                                       : KD_ROW_INCLUDED;
    if (kind == LEVELS_TRIAL_TYPE)
        return kd_match_column_name(kd_view_string(cell), "exp_trial") ? KD_ROW_INCLUDED : KD_ROW_PRACTICE;
    int flag = kind != INCLUSION_FLAG && kd_cell_is_missing(cell) ? 0 : kd_parse_flag(cell);
    if (flag < 0)
        return KD_ROW_MARK_COUNT;
    if (flag == (kind == INCLUSION_FLAG))
        return KD_ROW_INCLUDED;
    return kind == PRACTICE_FLAG ? KD_ROW_PRACTICE : KD_ROW_EXCLUDED;
}

kd_status kd_mark_row(kd_coded_table *table, size_t row, kd_row_mark mark, kd_error *error) {
    if (!table->row_marks)
        KD_CHECK(KD_ALLOCATED(table->row_marks = KD_NEW(&table->arena, kd_row_mark, table->row_count), error));
    if (table->row_marks[row] == KD_ROW_INCLUDED)
        table->row_marks[row] = mark;
    return KD_OK;
}

static kd_status apply_column(kd_coded_table *table, const kd_coded_column *column, column_kind kind, kd_error *error) {
    kd_row_mark *marks = KD_NEW(&table->arena, kd_row_mark, kd_ids_count(column->levels));
    KD_CHECK(KD_ALLOCATED(marks, error));
    for (size_t level = 0; level < kd_ids_count(column->levels); level++)
        marks[level] = interpret_cell(kd_ids_get(column->levels, level), kind);
    for (size_t row = 0; row < table->row_count; row++) {
        kd_row_mark mark = marks[column->codes[row]];
        if (mark == KD_ROW_MARK_COUNT)
            return KD_TABLE_FAIL(table, row, error,
                                 "\"%.100s\" under \"%.100s\" is neither true nor false; rename that column if it is "
                                 "not meant to exclude rows",
                                 kd_get_cell(column, row), column->name);
        if (mark != KD_ROW_INCLUDED)
            KD_CHECK(kd_mark_row(table, row, mark, error));
    }
    return KD_OK;
}

kd_status kd_mark_rows(kd_coded_table *table, kd_error *error) {
    for (const kd_coded_column *column = table->columns; column < table->columns + table->column_count; column++)
        if (column->levels && kd_is_mark_column(column->name))
            KD_CHECK(apply_column(table, column, classify_column(column->name), error));
    return KD_OK;
}

static kd_status compact_column(kd_coded_column *column, const kd_coded_table *table, kd_error *error) {
    kd_ids *levels = kd_ids_new();
    uint32_t *new_codes = kd_alloc(kd_ids_count(column->levels), sizeof *new_codes); /* each level's, + 1 */
    bool is_allocated = levels && new_codes;
    for (size_t row = 0, kept_count = 0; is_allocated && row < table->row_count; row++) {
        uint32_t *new_code = &new_codes[column->codes[row]];
        if (table->row_marks[row] != KD_ROW_INCLUDED)
            continue;
        if (*new_code == 0)
            *new_code = kd_ids_add(levels, kd_view_string(kd_get_cell(column, row))) + 1;
        is_allocated = *new_code != 0;
        column->codes[kept_count++] = *new_code - 1;
    }
    free(new_codes);
    kd_ids_free(column->levels);
    column->levels = levels;
    return KD_ALLOCATED(is_allocated, error);
}

kd_status kd_drop_marked_rows(size_t *counts, kd_coded_table *table, kd_error *error) {
    if (!table->row_marks)
        return KD_OK;
    for (size_t i = 0; i < table->column_count; i++)
        if (table->columns[i].levels)
            KD_CHECK(compact_column(&table->columns[i], table, error));
    size_t kept_count = 0;
    for (size_t row = 0; row < table->row_count; row++) {
        if (table->row_marks[row] == KD_ROW_INCLUDED)
            table->lines[kept_count++] = table->lines[row];
        else if (counts)
            counts[table->row_marks[row]]++;
    }
    table->row_count = kept_count;
    table->row_marks = nullptr;
    if (kept_count == 0)
        return KD_FAIL(
            error, KD_ERROR_INPUT,
            "%s: every row is marked as excluded, by a column such as \"include\", or as a practice or catch "
            "trial",
            table->name);
    return KD_OK;
}
