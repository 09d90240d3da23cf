/* Reading each trial's image, fold, session and run from the table of trials. */
#include "data/fmri_tables.h"
#include "data/trial_table.h"

#include <limits.h>

enum { ID_COLUMN, IMAGE_COLUMN, FOLD_COLUMN, COLUMN_COUNT };

#define INDEX_NAMES "row;trial_id|volume"
#define ID_NAMES INDEX_NAMES ";beta_index;beta_number;beta;" KD_TRIAL_NUMBER_NAMES
#define IMAGE_NAMES "stimulus|image|stim_file|filename|image_file|image_name;item|concept|condition|category"

kd_status kd_fmri_load_trial_table(kd_axis_table *table, kd_fmri_data *data, const kd_fmri_options *options,
                                   const kd_eval *eval, kd_error *error) {
    const char *image_column = options->image_column, *fold_column = options->fold_column;
    /* The image column may have a name that would otherwise be an id's. */
    bool are_images_ids = image_column && kd_match_column_name(kd_view_string(image_column), ID_NAMES);
    const kd_column_request requests[COLUMN_COUNT] = {
        {are_images_ids ? "row" : ID_NAMES, true, "Name the one with the indices of the responses \"row\"."},
        {image_column ? image_column : IMAGE_NAMES, false, "Name the one that identifies images with --image-column."},
        {fold_column ? fold_column : "session;fold;set;run", !fold_column, nullptr}};
    const kd_input *trials = data->sources->trials;
    if (!trials)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: add --trials, a table that says which image each response is to",
                       data->sources->responses.name);
    if (data->sources->rival_trials)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s and %s could both be the table of trials; choose one with --trials",
                       trials->name, data->sources->rival_trials->name);
    kd_coded_table *cells = &table->cells;
    *table = (kd_axis_table){.noun = "trial", .id_names = ID_NAMES, .index_names = INDEX_NAMES};
    KD_CHECK(kd_stimuli_new(&data->stimuli, trials->name, eval, error));
    KD_CHECK(kd_coded_table_load(cells, trials, requests, COLUMN_COUNT, true, error));
    KD_CHECK(kd_coded_table_check_spellings(cells, FOLD_COLUMN, error));
    table->image_cells = &cells->columns[IMAGE_COLUMN];
    uint32_t *images = KD_NEW(&cells->arena, uint32_t, cells->row_count);
    KD_CHECK(KD_ALLOCATED(images, error));
    for (size_t row = 0; row < cells->row_count; row++) {
        images[row] = KD_NONE;
        if (!kd_is_row_marked(cells, row) && !kd_cell_is_missing(kd_get_cell(table->image_cells, row)))
            KD_CHECK(kd_stimuli_read_cell(&images[row], &data->stimuli, cells, IMAGE_COLUMN, row, error));
    }
    if (kd_ids_count(data->stimuli.images) == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: no trial%s has an image under \"%s\"", cells->name,
                       cells->row_marks ? " that is not excluded" : "", table->image_cells->name);
    KD_CHECK(kd_stimuli_resolve_ids(&data->stimuli, error));
    table->images = (kd_coded_column){data->stimuli.images, images, .name = table->image_cells->name};
    return KD_OK;
}

/* trials: [row_count] has the trial of each row, or KD_NONE. A missing cell is a label like any other. */
static kd_status read_labels(kd_trial_labels *out, kd_fmri_data *data, const kd_coded_table *table, size_t column,
                             const uint32_t *trials, kd_error *error) {
    const kd_coded_column *cells = &table->columns[column];
    *out = (kd_trial_labels){kd_arena_format(&data->arena, "%s", cells->name),
                             KD_NEW(&data->arena, uint32_t, data->trial_count), kd_ids_count(cells->levels)};
    KD_CHECK(KD_ARENA_STATUS(&data->arena, error));
    for (size_t row = 0; row < table->row_count; row++)
        if (trials[row] != KD_NONE)
            out->codes[trials[row]] = cells->codes[row];
    return kd_coded_table_check_spellings(table, column, error);
}

/* Returns the index of the column that matches `names` best, or KD_NONE. It may be the column of folds too. */
static uint32_t find_column(const kd_coded_table *table, const char *names) {
    uint32_t best_column = KD_NONE;
    int best_rank = INT_MAX;
    for (uint32_t column = 0; column < table->column_count; column++) {
        const kd_coded_column *cells = &table->columns[column];
        int rank = cells->levels ? kd_match_column_name(kd_view_string(cells->name), names) : 0;
        if (rank > 0 && rank < best_rank) {
            best_column = column;
            best_rank = rank;
        }
    }
    return best_column;
}

/* `name` is the column to use instead of the usual ones, or NULL. */
static kd_status read_sessions(kd_fmri_data *data, const kd_coded_table *table, const char *name,
                               const uint32_t *trials, kd_error *error) {
    uint32_t sessions = find_column(table, name ? name : "session|session_id|ses|day");
    uint32_t runs = name ? KD_NONE : find_column(table, "run|run_id|scan");
    if (name && sessions == KD_NONE)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: there is no column \"%s\" for --centre-by", table->name, name);
    if (sessions != KD_NONE)
        KD_CHECK(read_labels(&data->sessions, data, table, sessions, trials, error));
    if (runs != KD_NONE)
        KD_CHECK(read_labels(sessions != KD_NONE ? &data->runs : &data->sessions, data, table, runs, trials, error));
    return KD_OK;
}

/* Only the folds of trials with an image count. They are numbered by their names, so that the order of the table's rows
 * has no effect. */
static kd_status read_folds(kd_fmri_data *data, const kd_axis_table *table, const uint32_t *trials, kd_error *error) {
    const kd_coded_column *folds = &table->cells.columns[FOLD_COLUMN];
    const uint32_t *images = table->images.codes;
    size_t level_count = kd_ids_count(folds->levels);
    const uint32_t *level_order = kd_ids_argsort(&data->arena, folds->levels, level_count);
    uint32_t *level_folds = KD_NEW(&data->arena, uint32_t, level_count);
    bool *is_used = KD_NEW(&data->arena, bool, level_count);
    data->fold_column = kd_arena_format(&data->arena, "%s", folds->name);
    KD_CHECK(KD_ARENA_STATUS(&data->arena, error));
    for (size_t row = 0; row < table->cells.row_count; row++) {
        if (images[row] != KD_NONE && kd_cell_is_missing(kd_get_cell(folds, row)))
            return KD_TABLE_FAIL(&table->cells, row, error, "there is no fold under \"%s\"", folds->name);
        is_used[folds->codes[row]] |= images[row] != KD_NONE;
    }
    for (size_t i = 0; i < level_count; i++)
        if (is_used[level_order[i]])
            level_folds[level_order[i]] = (uint32_t)data->fold_count++;
    for (size_t row = 0; row < table->cells.row_count; row++)
        if (images[row] != KD_NONE)
            data->trial_folds[trials[row]] = level_folds[folds->codes[row]];
    return KD_OK;
}

static void count_excluded_trials(const kd_fmri_data *data, const kd_axis_table *table, kd_result *result) {
    const kd_coded_table *cells = &table->cells;
    size_t mark_counts[KD_ROW_MARK_COUNT] = {};
    for (size_t row = 0; row < cells->row_count; row++)
        if (table->images.codes[row] == KD_NONE)
            mark_counts[cells->row_marks ? cells->row_marks[row] : KD_ROW_INCLUDED]++;
    kd_count_dropped_trials(result, mark_counts, cells->name, nullptr);
    kd_count_blank_trials(result, mark_counts[KD_ROW_INCLUDED]);
    if (data->trial_count > cells->row_count)
        kd_result_count_exclusion(result, "unlisted_trials", data->trial_count - cells->row_count,
                                  "responses whose id is not in the table of trials");
}

kd_status kd_fmri_assign_trials(kd_fmri_data *data, const kd_axis_table *table, kd_response_axis axis,
                                const kd_fmri_options *options, kd_result *result, kd_error *error) {
    const kd_coded_table *cells = &table->cells;
    uint32_t *trials = KD_NEW(&data->arena, uint32_t, cells->row_count);
    data->trial_count = axis.length;
    data->trial_images = KD_NEW(&data->arena, uint32_t, axis.length);
    data->trial_folds = KD_NEW(&data->arena, uint32_t, axis.length);
    KD_CHECK(KD_ARENA_STATUS(&data->arena, error));
    KD_CHECK(kd_align_rows(trials, table, axis, data->sources->responses.name, result, error));
    memset(data->trial_images, 0xff, axis.length * sizeof *data->trial_images);
    for (size_t row = 0; row < cells->row_count; row++)
        if (trials[row] != KD_NONE)
            data->trial_images[trials[row]] = table->images.codes[row];
    count_excluded_trials(data, table, result);

    bool is_default = !kd_follows_paper(data);
    if (cells->columns[FOLD_COLUMN].levels && options->random_fold_count == 0)
        KD_CHECK(read_folds(data, table, trials, error));
    if (is_default && !options->fold_column && data->fold_count == 1) {
        data->fold_count = 0;
        data->fold_column = nullptr;
    }
    bool is_centred = is_default && !(options->centring_column && strcmp(options->centring_column, "none") == 0);
    return is_centred ? read_sessions(data, cells, options->centring_column, trials, error) : KD_OK;
}
