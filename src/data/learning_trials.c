#include "data/learning_trials.h"

#include <strings.h>

enum { PARTICIPANT, TRIAL, CHOICE, IMAGE, OUTCOME, SECOND_IMAGE, SECOND_OUTCOME, COLUMN_COUNT };

typedef struct row_key {
    uint32_t participant, row;
    double trial_number;
} row_key;

static int compare_row_keys(const void *first, const void *second) {
    const row_key *a = first, *b = second;
    if (a->participant != b->participant)
        return a->participant < b->participant ? -1 : 1;
    if (a->trial_number != b->trial_number)
        return a->trial_number < b->trial_number ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

/* Fails if `column` holds trial numbers too, and orders a participant's rows differently from `keys`. */
static kd_status check_other_numbers(const row_key *keys, const kd_coded_table *table, size_t column, kd_error *error) {
    const char *name = table->columns[column].name;
    double previous = 0, number;
    for (size_t i = 0; kd_match_column_name(kd_view_string(name), KD_TRIAL_NUMBER_NAMES) && i < table->row_count; i++) {
        if (!kd_parse_number(&number, kd_get_cell(&table->columns[column], keys[i].row)))
            return KD_OK;
        bool is_restart = number <= 1; /* as at the start of a block */
        if (i > 0 && keys[i].participant == keys[i - 1].participant && number < previous && !is_restart)
            return KD_TABLE_FAIL(table, keys[i].row, error,
                                 "the columns \"%s\" and \"%s\" order the trials differently. Rename or remove the one "
                                 "that is not the order of presentation.",
                                 table->columns[TRIAL].name, name);
        previous = number;
    }
    return KD_OK;
}

/* Lists the rows by participant and trial number, or in the table's order if it has no trial numbers. */
static kd_status sort_rows(row_key *keys, const kd_coded_table *table, kd_error *error) {
    const kd_coded_column *participants = &table->columns[PARTICIPANT];
    size_t count = table->row_count;
    for (uint32_t row = 0; row < count; row++) {
        if (kd_cell_is_missing(kd_get_cell(participants, row)))
            return KD_TABLE_FAIL(table, row, error, "there is no participant under \"%s\"", participants->name);
        keys[row] = (row_key){participants->codes[row], row, row};
        if (table->columns[TRIAL].levels)
            KD_CHECK(kd_coded_table_get_number(&keys[row].trial_number, table, TRIAL, row, error));
    }
    qsort(keys, count, sizeof *keys, compare_row_keys);
    for (size_t i = 1; i < count; i++)
        if (keys[i].participant == keys[i - 1].participant && keys[i].trial_number == keys[i - 1].trial_number)
            return KD_TABLE_FAIL(table, keys[i].row, error,
                                 "participant \"%.100s\" has a second trial %g, so their order is unclear",
                                 kd_get_cell(participants, keys[i].row), keys[i].trial_number);
    for (size_t column = TRIAL + 1; column < table->column_count; column++)
        KD_CHECK(check_other_numbers(keys, table, column, error));
    return KD_OK;
}

/* Cells are equivalent as flags, as numbers, or as text in any letter case. */
static bool are_cells_equivalent(const char *a, const char *b) {
    if (kd_parse_flag(a) >= 0 && kd_parse_flag(b) >= 0)
        return kd_parse_flag(a) == kd_parse_flag(b);
    double x, y;
    return kd_parse_number(&x, a) && kd_parse_number(&y, b) ? x == y : strcasecmp(a, b) == 0;
}

/* The two categories are the first two values of their column, which this records in `choice_names`. */
static kd_status read_label(double *label, const char *choice_names[2], const kd_coded_table *table, size_t row,
                            kd_error *error) {
    const char *cell = kd_get_cell(&table->columns[OUTCOME], row);
    for (size_t i = 0; i < 2 && !kd_cell_is_missing(cell); i++)
        if (!choice_names[i] || are_cells_equivalent(choice_names[i], cell)) {
            choice_names[i] = cell;
            *label = (double)i;
            return KD_OK;
        }
    return KD_TABLE_FAIL(table, row, error, "\"%.100s\" is not one of two categories under \"%s\"", cell,
                         table->columns[OUTCOME].name);
}

static kd_status read_choice(uint8_t *choice, const char *const choice_names[2], kd_learning_task task,
                             const kd_coded_table *table, size_t row, kd_error *error) {
    static const char *const screen_positions[] = {"left", "right"};
    bool is_reward = task == KD_REWARD_LEARNING;
    const char *cell = kd_get_cell(&table->columns[CHOICE], row);
    for (*choice = 0; *choice < KD_NO_CHOICE; ++*choice)
        if ((choice_names[*choice] && are_cells_equivalent(choice_names[*choice], cell)) ||
            (is_reward && are_cells_equivalent(screen_positions[*choice], cell)))
            return KD_OK;
    if (kd_cell_is_missing(cell))
        return KD_OK;
    return KD_TABLE_FAIL(table, row, error,
                         "the choice \"%.100s\" is neither %.100s nor %.100s%s; write a missed response as NA", cell,
                         choice_names[0], choice_names[1] ? choice_names[1] : "another category of the table",
                         is_reward ? " (left and right)" : "");
}

static kd_status read_trials(kd_learning_trials *out, const kd_coded_table *table, const row_key *keys,
                             kd_learning_task task, kd_error *error) {
    bool is_reward = task == KD_REWARD_LEARNING;
    const char *choice_names[2] = {is_reward ? "0" : nullptr, is_reward ? "1" : nullptr};
    for (size_t i = 0; i < out->trial_count * task; i++) {
        size_t row = keys[i / task].row, column_offset = (SECOND_IMAGE - IMAGE) * (i % task);
        KD_CHECK(kd_stimuli_read_cell(&out->images[i], &out->stimuli, table, IMAGE + column_offset, row, error));
        KD_CHECK(is_reward ? kd_coded_table_get_number(&out->outcomes[i], table, OUTCOME + column_offset, row, error)
                           : read_label(&out->outcomes[i], choice_names, table, row, error));
    }
    for (size_t trial = 0; trial < out->trial_count; trial++) {
        out->participants[trial] = keys[trial].participant;
        KD_CHECK(read_choice(&out->choices[trial], choice_names, task, table, keys[trial].row, error));
    }
    return kd_stimuli_resolve_ids(&out->stimuli, error);
}

kd_status kd_learning_trials_load(kd_learning_trials *out, const kd_input *input, kd_learning_task task,
                                  const kd_eval *eval, kd_error *error) {
    bool is_reward = task == KD_REWARD_LEARNING;
    const kd_column_request requests[COLUMN_COUNT] = {
        kd_request_participants(eval, KD_PARTICIPANT_NAMES, false),
        {.names = KD_TRIAL_NUMBER_NAMES, .is_optional = true},
        kd_request_choices(eval, "choice|response"),
        {.names = is_reward ? "left_image|image_left" : "image|stimulus;item"},
        {.names = is_reward ? "left_reward|reward_left" : "true_category_binary|true_category;label|category"},
        {.names = "right_image|image_right"},
        {.names = "right_reward|reward_right"}};
    kd_table_query query = {requests, is_reward ? COLUMN_COUNT : SECOND_IMAGE, false, KD_TRIAL_IDENTITY_NAMES};
    [[gnu::cleanup(kd_coded_table_free)]] kd_coded_table table = {};
    *out = (kd_learning_trials){};
    KD_CHECK(kd_stimuli_new(&out->stimuli, input->name, eval, error));
    KD_CHECK(kd_coded_table_query(&table, input, &query, error));
    size_t participant_count = kd_ids_count(table.columns[PARTICIPANT].levels);
    KD_CHECK(kd_clean_trial_table(out->dropped_counts, &table, PARTICIPANT, error));
    out->dropped_participant_count = participant_count - kd_ids_count(table.columns[PARTICIPANT].levels);

    kd_arena *arena = &out->stimuli.arena;
    row_key *keys = KD_NEW(&table.arena, row_key, table.row_count);
    out->participant_ids = kd_ids_copy(table.columns[PARTICIPANT].levels);
    out->participants = KD_NEW(arena, uint32_t, table.row_count);
    out->images = KD_NEW(arena, uint32_t, table.row_count *task);
    out->outcomes = KD_NEW(arena, double, table.row_count *task);
    out->choices = KD_NEW(arena, uint8_t, table.row_count);
    KD_CHECK(KD_ALLOCATED(keys && out->participant_ids && !arena->has_failed, error));
    KD_CHECK(sort_rows(keys, &table, error));
    out->trial_count = table.row_count;
    return read_trials(out, &table, keys, task, error);
}

void kd_learning_trials_free(kd_learning_trials *trials) {
    kd_stimuli_free(&trials->stimuli);
    kd_ids_free(trials->participant_ids);
}
