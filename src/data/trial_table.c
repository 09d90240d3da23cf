#include "data/trial_table.h"

#include "core/context.h"
#include "core/numbering.h"
#include "core/random.h"

kd_column_request kd_request_participants(const kd_eval *eval, const char *names, bool is_optional) {
    if (eval->participant_column)
        return (kd_column_request){.names = eval->participant_column};
    return (kd_column_request){names, is_optional, "Name the right one with --participant-column."};
}

kd_column_request kd_request_choices(const kd_eval *eval, const char *names) {
    return (kd_column_request){eval->choice_column ? eval->choice_column : names, false,
                               "Name the one with the participants' choices with --choice-column."};
}

static kd_status mark_summary_rows(kd_coded_table *table, const kd_coded_column *participants, kd_error *error) {
    for (size_t level = 0; level < kd_ids_count(participants->levels); level++) {
        if (!kd_is_summary_label(kd_ids_get(participants->levels, level)))
            continue;
        for (size_t row = 0; row < table->row_count; row++)
            if (participants->codes[row] == level)
                KD_CHECK(kd_mark_row(table, row, KD_ROW_EXCLUDED, error));
    }
    return KD_OK;
}

/* Returns the first column with one of `names` and more than `min_level_count` levels, or NULL. */
static const kd_coded_column *find_column(const kd_coded_table *table, const char *names, size_t min_level_count) {
    for (const kd_coded_column *column = table->columns; column < table->columns + table->column_count; column++)
        if (column->levels && kd_ids_count(column->levels) > min_level_count &&
            kd_match_column_name(kd_view_string(column->name), names))
            return column;
    return nullptr;
}

/* A row is a copy if an earlier one has the same cells, including a response time that is precise enough. */
static kd_status mark_copies(kd_coded_table *table, kd_error *error) {
    constexpr size_t MIN_TIME_COUNT = 100;
    const kd_coded_column *times =
        find_column(table, KD_RESPONSE_TIME_NAMES, kd_min(MIN_TIME_COUNT, table->row_count / 4));
    const kd_coded_column *trial_numbers = find_column(table, KD_TRIAL_NUMBER_NAMES, 1);
    if (!times && !trial_numbers)
        return KD_OK;
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    uint64_t *hashes = KD_NEW(&arena, uint64_t, table->row_count);
    uint32_t *numbers = KD_NEW(&arena, uint32_t, table->row_count);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    for (size_t row = 0; table->row_marks && row < table->row_count; row++)
        hashes[row] = table->row_marks[row]; /* so that an included row is never the copy of a marked one */
    for (const kd_coded_column *column = table->columns; column < table->columns + table->column_count; column++)
        for (size_t row = 0; column->levels && row < table->row_count; row++)
            hashes[row] = kd_derive_key(hashes[row], column->codes[row]);
    size_t distinct_count;
    KD_CHECK(kd_number_hashes(numbers, &distinct_count, hashes, table->row_count, error));
    for (size_t row = 0, seen_count = 0; row < table->row_count; row++) {
        bool is_copy = numbers[row] < seen_count;
        seen_count += !is_copy;
        if (!is_copy || (table->row_marks && table->row_marks[row] != KD_ROW_INCLUDED))
            continue;
        if (!times)
            return KD_TABLE_FAIL(table, row, error,
                                 "the row repeats an earlier one, including trial %.20s under \"%s\". Remove the "
                                 "duplicate, or add a column \"session\" if the trials were given twice.",
                                 kd_get_cell(trial_numbers, row), trial_numbers->name);
        if (!kd_cell_is_missing(kd_get_cell(times, row)))
            KD_CHECK(kd_mark_row(table, row, KD_ROW_COPY, error));
    }
    return KD_OK;
}

kd_status kd_clean_trial_table(size_t *counts, kd_coded_table *table, size_t participant_column, kd_error *error) {
    const kd_coded_column *participants = &table->columns[participant_column];
    if (participants->levels) {
        KD_CHECK(mark_summary_rows(table, participants, error));
        KD_CHECK(mark_copies(table, error));
    }
    KD_CHECK(kd_drop_marked_rows(counts, table, error));
    return kd_coded_table_check_spellings(table, participant_column, error);
}

void kd_count_dropped_trials(kd_result *result, const size_t *counts, const char *path, const kd_context *context) {
    kd_result_count_exclusion(result, "excluded_trials", counts[KD_ROW_EXCLUDED],
                              "rows that a column such as \"include\" excludes, or that are totals");
    kd_result_count_exclusion(result, "practice_trials", counts[KD_ROW_PRACTICE], "practice and catch trials");
    kd_result_count_exclusion(result, "duplicate_trials", counts[KD_ROW_COPY], "rows that are copies of earlier ones");
    if (counts[KD_ROW_COPY] > 0)
        kd_emit_warning(context, "%s has %s of earlier rows, including the response time; each counts once", path,
                        kd_format_count(counts[KD_ROW_COPY], "duplicate").text);
}
