/* Loading a participant: fitting the tables to the responses, and excluding unusable trials and voxels. */
#include "data/fmri_data.h"

#include "core/context.h"
#include "data/fmri_tables.h"
#include "data/trial_table.h"

#include <math.h>

void kd_fmri_compact_voxels(kd_fmri_data *data) {
    data->voxel_count = 0;
    for (uint32_t stored = 0; stored < data->stored_voxel_count; stored++) {
        uint32_t previous_index = data->kept_indices[stored];
        if (previous_index == KD_NONE)
            continue;
        if (data->responses && previous_index != data->voxel_count)
            memcpy(kd_get_voxel_responses(data, data->voxel_count), kd_get_voxel_responses(data, previous_index),
                   data->trial_count * sizeof(float));
        data->stored_indices[data->voxel_count] = stored;
        data->kept_indices[stored] = (uint32_t)data->voxel_count++;
    }
}

static kd_status check_voxel_count(const kd_fmri_data *data, double min_percent, kd_error *error) {
    if (data->voxel_count > 0)
        return KD_OK;
    return KD_FAIL(error, KD_ERROR_INPUT,
                   "%s: no voxel is left: each is masked, NaN, constant, or has a noise ceiling of at most %g%% (see "
                   "--min-ceiling)",
                   data->sources->responses.name, min_percent);
}

kd_status kd_fmri_drop_low_ceilings(kd_fmri_data *data, double min_percent, kd_result *result, kd_error *error) {
    /* A threshold of 0 asks for no selection, and negative estimates balance those that are too high by chance. */
    bool keeps_negative = min_percent == 0 && !kd_follows_paper(data);
    size_t dropped_count = 0;
    for (size_t stored = 0; data->ceilings && stored < data->stored_voxel_count; stored++) {
        bool is_kept = data->ceilings[stored] > min_percent / 100 || (keeps_negative && data->ceilings[stored] < 0);
        if (data->kept_indices[stored] != KD_NONE && !is_kept) {
            data->kept_indices[stored] = KD_NONE;
            dropped_count++;
        }
    }
    kd_result_count_exclusion(result, "low_ceiling_voxels", dropped_count, "voxels whose noise ceiling is too low");
    kd_fmri_compact_voxels(data);
    return check_voxel_count(data, min_percent, error);
}

typedef struct fmri_loader {
    kd_fmri_data *data;
    const kd_fmri_options *options;
    kd_result *result;
    const kd_context *context;
    kd_axis_table trials, voxels;
    kd_fmri_responses responses;
    kd_response_layout *layout;
    const kd_response_layout *rival_layout; /* one that fits the tables equally well, or NULL */
} fmri_loader;

static void free_loader(fmri_loader *loader) {
    kd_fmri_responses_close(&loader->responses);
    kd_coded_table_free(&loader->trials.cells);
    kd_coded_table_free(&loader->voxels.cells);
}

static kd_status set_shape_error(const fmri_loader *loader, kd_error *error) {
    const kd_fmri_responses *responses = &loader->responses;
    const kd_response_axis trials = responses->layouts->trials;
    size_t row_count = loader->trials.cells.row_count;
    if (responses->array.shape.rank > 0)
        kd_error_set(error, "%s has shape %s", responses->name, kd_shape_format(responses->array.shape).text);
    else
        kd_error_set(error, "%s has %zu volumes", responses->name, trials.length);
    kd_error_append(error, ", but %s lists %zu trials", loader->trials.cells.name, row_count);
    if (loader->data->sources->voxels)
        kd_error_append(error, " and %s lists %zu voxels", loader->voxels.cells.name, loader->voxels.cells.row_count);
    if (loader->options->trial_axis != KD_ANY_AXIS)
        kd_error_append(error, " (see --trial-axis)");
    if (responses->directory.file_count > 0 && trials.names && trials.length > row_count)
        kd_error_append(
            error,
            ". If some are nuisance regressors or constants, add a column with each trial's file name, such "
            "as \"%.200s\"; files without a row are then excluded.",
            trials.names[0]);
    return KD_ERROR_INPUT;
}

static kd_status select_layout(fmri_loader *loader, kd_error *error) {
    kd_fmri_responses *responses = &loader->responses;
    unsigned best_score = 0;
    for (kd_response_layout *layout = responses->layouts; layout < responses->layouts + responses->layout_count;
         layout++) {
        kd_trial_axis other_axis = layout->has_trials_last ? KD_FIRST_AXIS : KD_LAST_AXIS;
        if (responses->layout_count > 1 && loader->options->trial_axis == other_axis)
            continue;
        bool has_voxels = layout->voxels.length > 0 && layout->voxels.length <= INT32_MAX;
        kd_axis_fit trial_fit, voxel_fit = has_voxels ? KD_FITS_BY_LENGTH : KD_FITS_NOT;
        KD_CHECK(kd_measure_axis_fit(&trial_fit, &loader->trials, layout->trials, error));
        if (loader->data->sources->voxels && has_voxels && trial_fit != KD_FITS_NOT)
            KD_CHECK(kd_measure_axis_fit(&voxel_fit, &loader->voxels, layout->voxels, error));
        unsigned score = trial_fit * voxel_fit;
        if (score > 0 && score == best_score) {
            loader->rival_layout = layout;
        } else if (score > best_score) {
            loader->layout = layout;
            best_score = score;
        }
    }
    return loader->layout ? KD_OK : set_shape_error(loader, error);
}

/* Where both axes fit the tables, keeps the conventional layout with a warning, unless the repeats contradict it. */
static kd_status check_orientation(const fmri_loader *loader, kd_error *error) {
    constexpr double MIN_ADVANTAGE = 0.05;
    const kd_fmri_responses *responses = &loader->responses;
    const char *axis = loader->layout->has_trials_last ? "last" : "first";
    kd_shape_text shape = kd_shape_format(responses->array.shape);
    double reliability, rival_reliability;
    KD_CHECK(kd_measure_repeat_reliability(&reliability, responses, loader->layout, loader->data, error));
    KD_CHECK(kd_measure_repeat_reliability(&rival_reliability, responses, loader->rival_layout, loader->data, error));
    if (rival_reliability > reliability + MIN_ADVANTAGE)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: with the square shape %s, the trials may be the first axis or the last. The convention is "
                       "the %s, but repeats agree better in the transposed array. Choose with --trial-axis.",
                       responses->name, shape.text, axis);
    kd_emit_warning(loader->context,
                    "%s has the square shape %s, and is read with the trials on the %s axis; --trial-axis chooses",
                    responses->name, shape.text, axis);
    kd_result_add_note(loader->result, "Order: %s is square, and its %s axis is taken to have the trials.",
                       responses->name, axis);
    return KD_OK;
}

/* Sets the grid index of each voxel, if the table's coordinates have not. */
static kd_status locate_voxels(fmri_loader *loader, kd_error *error) {
    kd_fmri_data *data = loader->data;
    const kd_fmri_responses *responses = &loader->responses;
    kd_shape_text shape = kd_shape_format(responses->array.shape);
    if (!data->space.path && responses->reader.stored_rank == 3 && responses->array.shape.rank == 3)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s has shape %s, and responses are a matrix of trials by voxels or a 4-D array of volumes",
                       responses->name, shape.text);
    if (!data->space.path || data->grid_indices)
        return KD_OK;
    if (!kd_fit_responses_to_space(loader->layout, responses, &data->space))
        return KD_FAIL(
            error, KD_ERROR_INPUT,
            "%s: the order of its voxels in %s, of shape %s, is unknown. --mask and ROI images need an image "
            "or an array [x, y, z, trials] on their grid, or a table with voxel_x, voxel_y and voxel_z.",
            data->space.path, responses->name, shape.text);
    return KD_ALLOCATED(data->grid_indices = kd_ids_argsort(&data->arena, nullptr, data->stored_voxel_count), error);
}

static kd_status select_voxels(fmri_loader *loader, kd_error *error) {
    kd_fmri_data *data = loader->data;
    const char *reference_path;
    KD_CHECK(kd_fmri_find_reference_image(&reference_path, data, loader->options, error));
    if (reference_path && !loader->responses.image)
        KD_CHECK(kd_brain_image_open(&data->space, reference_path, error));
    data->grid = data->space.volume;
    data->stored_voxel_count = loader->layout->voxels.length;
    data->rois = KD_NEW(&data->arena, kd_roi, KD_MAX_ROI_COUNT);
    data->kept_indices = KD_NEW(&data->arena, uint32_t, data->stored_voxel_count);
    data->stored_indices = KD_NEW(&data->arena, uint32_t, data->stored_voxel_count);
    KD_CHECK(KD_ARENA_STATUS(&data->arena, error));
    if (data->sources->voxels)
        KD_CHECK(kd_fmri_assign_voxels(data, &loader->voxels, loader->layout->voxels, loader->result, error));
    KD_CHECK(locate_voxels(loader, error));
    KD_CHECK(kd_fmri_select_voxels(data, loader->options, loader->result, error));
    return kd_fmri_drop_low_ceilings(data, loader->options->min_ceiling, loader->result, error);
}

static kd_status read_participant(fmri_loader *loader, const kd_eval *eval, kd_error *error) {
    kd_fmri_data *data = loader->data;
    KD_CHECK(kd_fmri_load_trial_table(&loader->trials, data, loader->options, eval, error));
    KD_CHECK(kd_fmri_responses_open(&loader->responses, data, &loader->trials, loader->context, error));
    if (data->sources->voxels && (data->space.volume || loader->responses.array.shape.rank > 2))
        return KD_FAIL(error, KD_ERROR_OPTION,
                       "%s: volumes take --mask and --roi images, not --voxels, as the order of the rows of %s in the "
                       "volume is unknown",
                       loader->responses.name, data->sources->voxels->name);
    if (data->sources->voxels)
        KD_CHECK(kd_fmri_load_voxel_table(&loader->voxels, data, error));
    KD_CHECK(select_layout(loader, error));
    KD_CHECK(
        kd_fmri_assign_trials(data, &loader->trials, loader->layout->trials, loader->options, loader->result, error));
    KD_CHECK(kd_stimuli_join(&data->stimuli, loader->context, error));
    if (loader->rival_layout)
        KD_CHECK(check_orientation(loader, error));
    KD_CHECK(select_voxels(loader, error));
    data->responses = KD_NEW(&data->arena, float, kd_multiply_saturating(data->voxel_count, data->trial_count));
    KD_CHECK(KD_ALLOCATED(data->responses, error));
    return kd_fmri_responses_read(data, &loader->responses, loader->layout, loader->context, error);
}

static bool are_all_responses_nan(const kd_fmri_data *data, size_t trial) {
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++)
        if (!isnan(kd_get_voxel_responses(data, voxel)[trial]))
            return false;
    return data->voxel_count > 0;
}

static void drop_unusable_trials(kd_fmri_data *data, kd_result *result) {
    size_t blank_count = 0, unmatched_count = 0;
    for (size_t trial = 0; trial < data->trial_count; trial++) {
        uint32_t *image = &data->trial_images[trial];
        if (*image == KD_NONE)
            continue;
        bool is_blank = are_all_responses_nan(data, trial);
        bool is_unmatched = !is_blank && data->stimuli.is_missing[*image];
        blank_count += is_blank;
        unmatched_count += is_unmatched;
        if (is_blank || is_unmatched)
            *image = KD_NONE;
    }
    kd_count_blank_trials(result, blank_count);
    kd_result_count_exclusion(result, "unmatched_trials", unmatched_count, "trials with an image that has no features");
}

static void drop_unusable_voxels(kd_fmri_data *data, kd_result *result) {
    size_t not_finite_count = 0, constant_count = 0;
#pragma omp parallel for schedule(static) reduction(+ : not_finite_count, constant_count)
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++) {
        const float *responses = kd_get_voxel_responses(data, voxel);
        float min = INFINITY, max = -INFINITY;
        bool is_finite = true;
        for (size_t trial = 0; trial < data->trial_count; trial++) {
            bool is_used = data->trial_images[trial] != KD_NONE;
            is_finite &= !is_used || isfinite(responses[trial]);
            min = is_used && responses[trial] < min ? responses[trial] : min;
            max = is_used && responses[trial] > max ? responses[trial] : max;
        }
        not_finite_count += !is_finite;
        constant_count += is_finite && !(min < max);
        data->kept_indices[data->stored_indices[voxel]] = is_finite && min < max ? (uint32_t)voxel : KD_NONE;
    }
    kd_fmri_compact_voxels(data);
    kd_result_count_exclusion(result, "nan_voxels", not_finite_count, "voxels with NaN or an infinite response");
    kd_count_constant_voxels(result, constant_count);
}

/* A float32 of 2^23 or more is an integer whatever it measures, so it does not count as one. */
static bool has_only_integers(const kd_fmri_data *data, size_t voxel) {
    const float *responses = kd_get_voxel_responses(data, voxel);
    for (size_t trial = 0; trial < data->trial_count; trial++)
        if (data->trial_images[trial] != KD_NONE &&
            (responses[trial] != truncf(responses[trial]) || fabsf(responses[trial]) >= 0x1p23F))
            return false;
    return true;
}

/* Excludes the columns that describe the trials: those whose `names`, which may be NULL, are of times, and a few
 * columns of integers among real numbers. */
static void drop_label_columns(kd_fmri_data *data, const char **names, kd_result *result) {
    constexpr size_t MIN_TRIAL_COUNT = 16;
    constexpr size_t MAX_LABEL_COUNT = 16;
    size_t integer_count = 0, previous_count = data->voxel_count;
    for (size_t voxel = 0; voxel < data->voxel_count && integer_count <= MAX_LABEL_COUNT; voxel++)
        integer_count += has_only_integers(data, voxel);
    bool are_integers_labels =
        data->trial_count >= MIN_TRIAL_COUNT && integer_count <= kd_min(MAX_LABEL_COUNT, data->voxel_count / 3);
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++) {
        uint32_t stored = data->stored_indices[voxel];
        if ((are_integers_labels && has_only_integers(data, voxel)) ||
            (names &&
             kd_match_column_name(kd_view_string(names[stored]), "onset|duration|time|" KD_RESPONSE_TIME_NAMES)))
            data->kept_indices[stored] = KD_NONE;
    }
    kd_fmri_compact_voxels(data);
    kd_result_count_exclusion(result, "label_columns", previous_count - data->voxel_count,
                              "columns of the responses that are not voxels, as they hold labels, counts or times");
}

kd_status kd_fmri_data_load(kd_fmri_data *data, const kd_fmri_sources *sources, const kd_fmri_options *options,
                            const kd_eval *eval, kd_result *result, const kd_context *context, kd_error *error) {
    *data = (kd_fmri_data){.sources = sources, .block_count = 1};
    [[gnu::cleanup(free_loader)]] fmri_loader loader = {data, options, result, .context = context};
    KD_CHECK(read_participant(&loader, eval, error));
    drop_unusable_trials(data, result); /* first, or a trial of NaNs would take every voxel with it */
    drop_unusable_voxels(data, result);
    bool are_voxels_declared = sources->voxels || data->space.path || loader.responses.array.shape.rank > 2;
    if (!are_voxels_declared)
        drop_label_columns(data, loader.layout->voxels.names, result);
    data->trial_blocks = KD_NEW(&data->arena, uint32_t, data->trial_count);
    data->block_sizes = KD_NEW(&data->arena, double, data->trial_count);
    KD_CHECK(KD_ARENA_STATUS(&data->arena, error));
    for (size_t trial = 0; trial < data->trial_count; trial++)
        data->block_sizes[0] += data->trial_images[trial] != KD_NONE;
    return check_voxel_count(data, options->min_ceiling, error);
}

kd_status kd_fmri_select_trials(kd_fmri_data *data, const uint32_t *trials, size_t trial_count, kd_error *error) {
    float *selected_responses = KD_NEW(&data->arena, float, trial_count);
    uint32_t *selected_codes = KD_NEW(&data->arena, uint32_t, trial_count);
    KD_CHECK(KD_ARENA_STATUS(&data->arena, error));
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++) {
        for (size_t i = 0; i < trial_count; i++)
            selected_responses[i] = kd_get_voxel_responses(data, voxel)[trials[i]];
        memcpy(data->responses + voxel * trial_count, selected_responses, trial_count * sizeof *selected_responses);
    }
    uint32_t *columns[] = {data->trial_images, data->trial_folds, data->trial_blocks, data->sessions.codes,
                           data->runs.codes};
    for (size_t column = 0; column < KD_LENGTH(columns); column++) {
        if (!columns[column])
            continue;
        for (size_t i = 0; i < trial_count; i++)
            selected_codes[i] = columns[column][trials[i]];
        memcpy(columns[column], selected_codes, trial_count * sizeof *selected_codes);
    }
    data->trial_count = trial_count;
    return KD_OK;
}

void kd_fmri_data_free(kd_fmri_data *data) {
    kd_brain_image_close(&data->space);
    kd_stimuli_free(&data->stimuli);
    kd_arena_free(&data->arena);
    *data = (kd_fmri_data){};
}
