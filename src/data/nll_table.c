#include "data/nll_table.h"

#include <math.h>

enum { PARTICIPANT, MODEL, NLL, COLUMN_COUNT };

typedef struct nll_entry {
    uint32_t model, participant;
    double nll;
} nll_entry;

typedef struct nll_reader {
    kd_nll_table *out;
    nll_entry *entries;
    size_t entry_count, entry_capacity;
} nll_reader;

static kd_status add_entry(nll_reader *reader, const kd_coded_table *table, size_t row, size_t column,
                           kd_string_view model, kd_error *error) {
    const char *participant = kd_get_cell(&table->columns[PARTICIPANT], row);
    if (kd_cell_is_missing(participant) || model.length == 0)
        return KD_TABLE_FAIL(table, row, error, "there is no %s", model.length ? "participant" : "model");
    nll_entry entry = {kd_ids_add(reader->out->models, model),
                       kd_ids_add(reader->out->participants, kd_parse_image_name(participant)), NAN};
    KD_CHECK(
        KD_ALLOCATED(entry.model != KD_NONE && entry.participant != KD_NONE &&
                         kd_reserve(&reader->entries, &reader->entry_capacity, reader->entry_count + 1, sizeof entry),
                     error));
    if (kd_cell_is_missing(kd_get_cell(&table->columns[column], row)))
        return KD_OK;
    KD_CHECK(kd_coded_table_get_number(&entry.nll, table, column, row, error));
    reader->entries[reader->entry_count++] = entry;
    reader->out->is_all_negative &= entry.nll < 0;
    return KD_OK;
}

static bool has_only_integers(const kd_coded_column *column) {
    size_t integer;
    for (size_t level = 0; level < kd_ids_count(column->levels); level++)
        if (!kd_parse_index(&integer, kd_ids_get(column->levels, level)) &&
            !kd_cell_is_missing(kd_ids_get(column->levels, level)))
            return false;
    return kd_ids_count(column->levels) > 1 || !kd_cell_is_missing(kd_ids_get(column->levels, 0));
}

/* In a table with a column for each model, other columns count, label or summarise the rows. */
static bool is_model_column(const kd_coded_column *column) {
    return !kd_is_summary_label(column->name) &&
           !kd_match_column_name(kd_view_string(column->name),
                                 "|unnamed0|index|id|trials|n|n_trials|age|sex|gender|group|condition|session");
}

static kd_status check_model_columns(const kd_coded_table *table, kd_error *error) {
    const kd_coded_column *examples[2] = {}; /* with fractions, and with only integers */
    for (size_t i = COLUMN_COUNT; i < table->column_count; i++)
        if (is_model_column(&table->columns[i]))
            examples[has_only_integers(&table->columns[i])] = &table->columns[i];
    if (!examples[0] || !examples[1])
        return KD_OK;
    return KD_FAIL(
        error, KD_ERROR_INPUT,
        "%s: column \"%.100s\" has only integers, unlike \"%.100s\", so it may be a count and not a model's NLL. "
        "Remove it, or use the columns participant, model and nll.",
        table->name, examples[1]->name, examples[0]->name);
}

static kd_status read_table(nll_reader *reader, const kd_input *input, const kd_eval *eval, kd_error *error) {
    const kd_column_request requests[COLUMN_COUNT] = {kd_request_participants(eval, KD_PARTICIPANT_NAMES ";id", false),
                                                      {.names = "representation|model;name", .is_optional = true},
                                                      {.names = "nll|negative_log_likelihood", .is_optional = true}};
    [[gnu::cleanup(kd_coded_table_free)]] kd_coded_table table = {};
    KD_CHECK(kd_coded_table_load(&table, input, requests, COLUMN_COUNT, true, error));
    KD_CHECK(kd_clean_trial_table(reader->out->dropped_counts, &table, PARTICIPANT, error));
    const kd_coded_column *models = &table.columns[MODEL];
    bool has_nll_column = table.columns[NLL].levels;
    const char *name = input->name, *extension = strrchr(name, '.');
    kd_string_view stem = {name, extension && extension > name ? (size_t)(extension - name) : strlen(name)};
    if (models->levels && !has_nll_column)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: there is a column \"%s\", but none named \"nll\"", name,
                       models->name);
    bool *is_model = KD_NEW(&table.arena, bool, table.column_count);
    KD_CHECK(KD_ALLOCATED(is_model, error));
    for (size_t column = COLUMN_COUNT; !has_nll_column && column < table.column_count; column++)
        is_model[column] = is_model_column(&table.columns[column]);
    for (size_t row = 0; row < table.row_count; row++) {
        if (has_nll_column)
            KD_CHECK(add_entry(reader, &table, row, NLL,
                               models->levels ? kd_view_string(kd_get_cell(models, row)) : stem, error));
        for (size_t column = COLUMN_COUNT; column < table.column_count; column++)
            if (is_model[column])
                KD_CHECK(add_entry(reader, &table, row, column, kd_view_string(table.columns[column].name), error));
    }
    return has_nll_column ? KD_OK : check_model_columns(&table, error);
}

/* Fills out->nll from the entries, with NaN where there is none. */
static kd_status build_matrix(const nll_reader *reader, const char *name, kd_error *error) {
    kd_nll_table *out = reader->out;
    size_t model_count = kd_ids_count(out->models), participant_count = kd_ids_count(out->participants);
    if (model_count < 2)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: a comparison needs two models or more, and there is %s", name,
                       model_count ? "one" : "none");
    if (model_count * participant_count / 100 > reader->entry_count)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: only %zu NLL values for %zu models and %zu participants; at least 1%% of the "
                       "model-participant pairs need one",
                       name, reader->entry_count, model_count, participant_count);
    KD_CHECK(KD_ALLOCATED(out->nll = KD_NEW(&out->arena, double, model_count *participant_count), error));
    for (size_t i = 0; i < model_count * participant_count; i++)
        out->nll[i] = NAN;
    for (size_t i = 0; i < reader->entry_count; i++) {
        nll_entry entry = reader->entries[i];
        double *cell = &out->nll[entry.model * participant_count + entry.participant];
        if (!isnan(*cell))
            return KD_FAIL(error, KD_ERROR_INPUT,
                           "%s: participant \"%.100s\" has two NLLs under \"%.100s\"; give each one's total", name,
                           kd_ids_get(out->participants, entry.participant), kd_ids_get(out->models, entry.model));
        *cell = entry.nll;
    }
    return KD_OK;
}

/* Moves the participants who have an NLL under every model to the front. */
static kd_status keep_complete_participants(kd_nll_table *out, const char *name, bool skips_missing, kd_error *error) {
    size_t model_count = kd_ids_count(out->models), participant_count = kd_ids_count(out->participants);
    KD_CHECK(KD_ALLOCATED(out->complete_ids = KD_NEW(&out->arena, const char *, participant_count), error));
    for (size_t participant = 0; participant < participant_count; participant++) {
        size_t model = 0;
        for (; model < model_count && !isnan(out->nll[model * participant_count + participant]); model++)
            out->nll[model * participant_count + out->complete_count] =
                out->nll[model * participant_count + participant];
        if (model < model_count && !skips_missing)
            return KD_FAIL(
                error, KD_ERROR_INPUT,
                "%s: participant \"%.100s\" has no NLL under \"%.100s\". To leave such participants out, add "
                "--skip-missing.",
                name, kd_ids_get(out->participants, participant), kd_ids_get(out->models, model));
        out->complete_ids[out->complete_count] = kd_ids_get(out->participants, participant);
        out->complete_count += model == model_count;
    }
    return out->complete_count
               ? KD_OK
               : KD_FAIL(error, KD_ERROR_INPUT, "%s: no participant has an NLL under every model", name);
}

kd_status kd_nll_table_load(kd_nll_table *out, kd_input_list inputs, const kd_eval *eval, kd_error *error) {
    kd_status status;
    nll_reader reader = {.out = out};
    const char *name = inputs.count == 1 ? inputs.inputs->name : "the tables";
    *out = (kd_nll_table){.models = kd_ids_new(), .participants = kd_ids_new(), .is_all_negative = true};
    KD_TRY(KD_ALLOCATED(out->models && out->participants, error));
    for (size_t i = 0; i < inputs.count; i++)
        KD_TRY(read_table(&reader, &inputs.inputs[i], eval, error));
    KD_TRY(build_matrix(&reader, name, error));
    KD_TRY(keep_complete_participants(out, name, eval->join.skip_missing, error));
done:
    free(reader.entries);
    return status;
}

void kd_nll_table_free(kd_nll_table *table) {
    kd_ids_free(table->models);
    kd_ids_free(table->participants);
    kd_arena_free(&table->arena);
}
