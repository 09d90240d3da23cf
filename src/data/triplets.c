#include "data/triplets.h"

#include "core/context.h"
#include "core/join.h"
#include "data/triplet_formats.h"

const kd_triplet_layout kd_odd_one_out_layout = {.image_columns = {"image1|img1|item1|stimulus1|stim1;image1_path",
                                                                   "image2|img2|item2|stimulus2|stim2;image2_path",
                                                                   "image3|img3|item3|stimulus3|stim3;image3_path"},
                                                 .choice_column = "choice|odd_one_out|odd|selected_image|response"};

enum { FIRST_IMAGE_COLUMN, CHOICE_COLUMN = 3, PARTICIPANT_COLUMN, GROUP_COLUMN, TRIAL_TYPE_COLUMN, COLUMN_COUNT };

/* What a level of the choice column means, apart from the positions 0 to 2. */
static constexpr uint32_t UNANSWERED = 3;
static constexpr uint32_t IMAGE_NAME = KD_NONE;

static constexpr size_t MAX_GROUP_COUNT = 1000;

typedef struct triplet_reader {
    kd_triplets *out;
    const kd_triplet_layout *layout;
    kd_coded_table table;
    bool has_position_choices; /* whether the choice column holds positions, and not names */
} triplet_reader;

static bool parse_position(size_t *position, const char *cell) {
    return kd_parse_index(position, cell) && *position <= 3;
}

/* Choices are positions if the majority of the distinct ones are, so that one stray value is reported as such. */
static bool are_choices_positions(const kd_coded_column *choices) {
    size_t position_count = 0, name_count = 0, position;
    for (size_t level = 0; level < kd_ids_count(choices->levels); level++) {
        const char *cell = kd_ids_get(choices->levels, level);
        if (parse_position(&position, cell))
            position_count++;
        else
            name_count += !kd_cell_is_missing(cell);
    }
    return name_count == 0 || position_count > name_count;
}

/* Finds whether positions count from 0 or 1. They can do so differently from the images' indices. */
static kd_status detect_position_base(size_t *base, const triplet_reader *reader, kd_error *error) {
    const kd_coded_column *choices = &reader->table.columns[CHOICE_COLUMN];
    int given_base = reader->out->stimuli.given_base;
    bool is_seen[4] = {};
    size_t position;
    for (size_t level = 0; level < kd_ids_count(choices->levels); level++)
        if (parse_position(&position, kd_ids_get(choices->levels, level)))
            is_seen[position] = true;
    if (is_seen[0] && is_seen[3])
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: column \"%s\" has both 0 and 3, but a choice is one of three positions; write a missed "
                       "response as NA",
                       reader->table.name, choices->name);
    if (!is_seen[0] && !is_seen[3] && (is_seen[1] || is_seen[2]) && given_base == KD_UNKNOWN_BASE)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: column \"%s\" has neither 0 nor 3, so positions may count from 0 or 1; add --index-base",
                       reader->table.name, choices->name);
    *base = is_seen[3] || (!is_seen[0] && given_base == 1);
    return KD_OK;
}

/* Sets the choice column's `level_values` to a position, UNANSWERED or IMAGE_NAME. */
static kd_status interpret_choices(triplet_reader *reader, kd_error *error) {
    const kd_coded_column *choices = &reader->table.columns[CHOICE_COLUMN];
    size_t base = 0, position;
    reader->has_position_choices = !reader->layout->has_anchor && are_choices_positions(choices);
    if (reader->has_position_choices)
        KD_CHECK(detect_position_base(&base, reader, error));
    for (size_t level = 0; level < kd_ids_count(choices->levels); level++) {
        const char *cell = kd_ids_get(choices->levels, level);
        if (reader->has_position_choices && parse_position(&position, cell))
            choices->level_values[level] = (uint32_t)(position - base);
        else
            choices->level_values[level] = kd_cell_is_missing(cell) ? UNANSWERED : IMAGE_NAME;
    }
    return KD_OK;
}

typedef enum match_rule { MATCH_EXACT_NAME, MATCH_FILE_NAME, MATCH_LABEL, MATCH_RULE_COUNT } match_rule;

static bool matches_choice(const triplet_reader *reader, const kd_triplet *trial, uint32_t position, const char *cell,
                           match_rule rule) {
    const char *name = kd_ids_get(reader->out->stimuli.images, trial->images[position]);
    const char *labels = reader->layout->choice_labels[position];
    switch (rule) {
    case MATCH_EXACT_NAME:
        return kd_are_strings_equal(kd_view_string(name), kd_parse_image_name(cell));
    case MATCH_FILE_NAME:
        return kd_is_same_file_name(name, cell);
    default:
        return labels && kd_match_column_name(kd_view_string(cell), labels);
    }
}

/* Returns the position that `cell` names by the first rule that gives just one, or KD_NONE. */
static uint32_t find_named_choice(const triplet_reader *reader, const kd_triplet *trial, const char *cell) {
    for (match_rule rule = 0; rule < MATCH_RULE_COUNT; rule++) {
        uint32_t match_count = 0, choice = 0;
        for (uint32_t position = 0; position < 3; position++)
            if (matches_choice(reader, trial, position, cell, rule)) {
                choice = position;
                match_count++;
            }
        if (match_count == 1)
            return choice;
    }
    return KD_NONE;
}

static kd_status resolve_named_choice(uint32_t *choice, const triplet_reader *reader, const kd_triplet *trial,
                                      size_t row, kd_error *error) {
    const char *cell = kd_get_cell(&reader->table.columns[CHOICE_COLUMN], row);
    const char *fault = "none of the trial's images, and the column does not hold positions alone";
    bool has_anchor = reader->layout->has_anchor;
    *choice = reader->has_position_choices ? KD_NONE : find_named_choice(reader, trial, cell);
    if (*choice != KD_NONE && !(has_anchor && *choice == 0))
        return KD_OK;
    if (has_anchor)
        fault =
            *choice == 0 ? "the anchor, and not an option" : "neither of the trial's options, nor the letter a or b";
    if (reader->has_position_choices)
        fault = "not one of the three positions";
    return KD_TABLE_FAIL(&reader->table, row, error, "the choice \"%.200s\" is %s; write a missed response as NA", cell,
                         fault);
}

static kd_status read_trial(kd_triplet *trial, triplet_reader *reader, size_t row, uint32_t choice, kd_error *error) {
    kd_stimuli *stimuli = &reader->out->stimuli;
    uint32_t *images = trial->images;
    for (size_t i = 0; i < 3; i++)
        KD_CHECK(kd_stimuli_read_cell(&images[i], stimuli, &reader->table, FIRST_IMAGE_COLUMN + i, row, error));
    if (images[0] == images[1] || images[0] == images[2] || images[1] == images[2])
        return KD_TABLE_FAIL(&reader->table, row, error, "image \"%.200s\" is shown twice in one triplet",
                             kd_ids_get(stimuli->images, images[1] == images[2] ? images[1] : images[0]));
    if (choice == IMAGE_NAME)
        KD_CHECK(resolve_named_choice(&choice, reader, trial, row, error));
    const kd_coded_column *groups = &reader->table.columns[GROUP_COLUMN];
    trial->group = groups->levels ? groups->codes[row] & 0xffffU : 0;
    trial->choice = choice % 4;
    return KD_OK;
}

static uint32_t get_participant(const kd_coded_table *table, size_t row) {
    const kd_coded_column *participants = &table->columns[PARTICIPANT_COLUMN];
    return participants->levels ? participants->codes[row] : 0;
}

static kd_status allocate_triplets(kd_triplets *out, const kd_coded_table *table, kd_error *error) {
    const kd_ids *participants = table->columns[PARTICIPANT_COLUMN].levels,
                 *groups = table->columns[GROUP_COLUMN].levels;
    if (groups && kd_ids_count(groups) > MAX_GROUP_COUNT)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: column \"%s\" is past the limit of %zu groups", table->name,
                       table->columns[GROUP_COLUMN].name, MAX_GROUP_COUNT);
    out->is_anonymous = !participants;
    out->participants = participants ? kd_ids_copy(participants) : kd_ids_new();
    out->groups = groups ? kd_ids_copy(groups) : nullptr;
    KD_CHECK(KD_ALLOCATED(out->participants && (out->groups || !groups), error));
    if (!participants)
        KD_CHECK(KD_ALLOCATED(kd_ids_add(out->participants, kd_view_string("all")) != KD_NONE, error));
    out->starts = KD_NEW(&out->stimuli.arena, size_t, kd_ids_count(out->participants) + 2);
    out->trials = KD_NEW(&out->stimuli.arena, kd_triplet, table->row_count);
    return KD_ARENA_STATUS(&out->stimuli.arena, error);
}

static kd_status read_trials(triplet_reader *reader, kd_error *error) {
    kd_triplets *out = reader->out;
    const kd_coded_table *table = &reader->table;
    const kd_coded_column *choices = &table->columns[CHOICE_COLUMN];
    KD_CHECK(kd_coded_table_check_spellings(table, GROUP_COLUMN, error));
    KD_CHECK(allocate_triplets(out, table, error));
    KD_CHECK(interpret_choices(reader, error));

    /* A counting sort by participant, whose cursors end up as the starts. */
    size_t *cursors = out->starts + 1, participant_count = kd_ids_count(out->participants);
    for (size_t row = 0; row < table->row_count; row++) {
        if (choices->level_values[choices->codes[row]] == UNANSWERED)
            continue;
        uint32_t participant = get_participant(table, row);
        if (cursors[participant + 1]++ == 0 && kd_cell_is_missing(kd_ids_get(out->participants, participant)))
            return KD_TABLE_FAIL(table, row, error, "the trial has a choice, but no participant under \"%s\"",
                                 table->columns[PARTICIPANT_COLUMN].name);
    }
    for (size_t participant = 0; participant < participant_count; participant++)
        cursors[participant + 1] += cursors[participant];
    out->trial_count = cursors[participant_count];
    out->unanswered_count = table->row_count - out->trial_count;
    if (out->trial_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: no trial has a choice under \"%s\"", table->name, choices->name);
    for (size_t row = 0; row < table->row_count; row++) {
        uint32_t choice = choices->level_values[choices->codes[row]];
        if (choice != UNANSWERED)
            KD_CHECK(read_trial(&out->trials[cursors[get_participant(table, row)]++], reader, row, choice, error));
    }
    return KD_OK;
}

static kd_status read_table(kd_coded_table *table, const kd_input *input, const kd_column_request *requests,
                            bool has_anchor, const kd_context *context, kd_error *error) {
    if (!has_anchor && kd_is_file_input(input) && kd_file_starts_with(input->name, "\x80")) {
        KD_CHECK(kd_read_levels_pickle(table, input->name, requests, COLUMN_COUNT, PARTICIPANT_COLUMN, error));
        return kd_mark_rows(table, error);
    }
    kd_status status = kd_coded_table_query(
        table, input, &(kd_table_query){requests, COLUMN_COUNT, false, KD_TRIAL_IDENTITY_NAMES}, error);
    bool needs_header = has_anchor || !requests[PARTICIPANT_COLUMN].is_optional || !requests[GROUP_COLUMN].is_optional;
    if (status != KD_ERROR_INPUT || table->has_header || needs_header || input->table)
        return status;
    kd_coded_table_free(table);
    KD_CHECK(kd_read_index_triplets(table, input, COLUMN_COUNT, context, error));
    return table->row_count > 0 ? KD_OK : status;
}

/* In an odd-one-out task every position is chosen, unless the odd one is always stored in the same position. */
static void check_chosen_positions(const kd_triplets *triplets, const kd_context *context) {
    constexpr size_t MIN_CHOICE_COUNT = 15;
    size_t counts[3] = {};
    for (size_t trial = 0; trial < triplets->trial_count; trial++)
        counts[triplets->trials[trial].choice]++;
    for (size_t position = 0; position < 3; position++)
        if (counts[position] == 0 && kd_min(counts[(position + 1) % 3], counts[(position + 2) % 3]) >= MIN_CHOICE_COUNT)
            kd_emit_warning(context,
                            "%s: image %zu of a triplet is never chosen. If participants chose the option more similar "
                            "to that image, these scores are wrong, and `eval anchor` gives the right ones",
                            triplets->stimuli.path, position + 1);
}

/* Without response times, a participant whose trials were saved twice can be suspected but not shown to be. */
static void check_repeated_halves(const kd_triplets *triplets, const kd_context *context) {
    constexpr size_t MIN_HALF_LENGTH = 25;
    size_t repeated_count = 0, example = 0;
    for (size_t participant = 0; participant < kd_ids_count(triplets->participants); participant++) {
        const kd_triplet *trials = triplets->trials + triplets->starts[participant];
        size_t half = (triplets->starts[participant + 1] - triplets->starts[participant]) / 2;
        if (half >= MIN_HALF_LENGTH && memcmp(trials, trials + half, half * sizeof *trials) == 0 &&
            repeated_count++ == 0)
            example = participant;
    }
    if (repeated_count > 0)
        kd_emit_warning(context,
                        "%s: for %s, such as \"%.100s\", the second half of the trials is identical to the first, "
                        "including every choice. If they were saved twice, remove the duplicates",
                        triplets->stimuli.path, kd_format_count(repeated_count, "participant").text,
                        kd_ids_get(triplets->participants, example));
}

kd_status kd_triplets_load(kd_triplets *out, const kd_input *input, const kd_triplet_layout *layout,
                           const char *group_column, const kd_eval *eval, const kd_context *context, kd_error *error) {
    const kd_column_request requests[COLUMN_COUNT] = {
        {.names = layout->image_columns[0]},
        {.names = layout->image_columns[1]},
        {.names = layout->image_columns[2]},
        kd_request_choices(eval, layout->choice_column),
        kd_request_participants(eval, KD_PARTICIPANT_NAMES, true),
        {group_column ? group_column : "triplet_type|triplet_class", !group_column, "Name the right one with --by."},
        {.names = "exp_trial_type", .is_optional = true}};
    kd_status status;
    triplet_reader reader = {.out = out, .layout = layout};
    *out = (kd_triplets){};
    KD_TRY(kd_stimuli_new(&out->stimuli, input->name, eval, error));
    KD_TRY(read_table(&reader.table, input, requests, layout->has_anchor, context, error));
    KD_TRY(kd_clean_trial_table(out->dropped_counts, &reader.table, PARTICIPANT_COLUMN, error));
    KD_TRY(read_trials(&reader, error));
    KD_TRY(kd_stimuli_resolve_ids(&out->stimuli, error));
    check_repeated_halves(out, context);
    if (!layout->has_anchor)
        check_chosen_positions(out, context);
done:
    kd_coded_table_free(&reader.table);
    return status;
}

void kd_triplets_free(kd_triplets *triplets) {
    kd_stimuli_free(&triplets->stimuli);
    kd_ids_free(triplets->participants);
    kd_ids_free(triplets->groups);
}
