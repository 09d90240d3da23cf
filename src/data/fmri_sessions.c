#include "data/fmri_sessions.h"

#include <math.h>

/* From this many trials, a block's variance says something about the scanner and not only about its images. */
static constexpr double MIN_VARIANCE_TRIAL_COUNT = 10;

/* Numbers the distinct pairs of `first` and `second`, which have a code for each trial or are NULL, in order of
 * appearance. The numbers go to codes: [trial_count], with 0 for an excluded trial. */
static kd_status number_pairs(uint32_t *codes, size_t *code_count, const kd_fmri_data *data, const uint32_t *first,
                              const uint32_t *second, kd_error *error) {
    kd_ids *pairs = kd_ids_new();
    bool is_valid = pairs;
    for (size_t trial = 0; is_valid && trial < data->trial_count; trial++) {
        char pair[24];
        snprintf(pair, sizeof pair, "%x %x", first ? first[trial] : 0, second ? second[trial] : 0);
        codes[trial] = data->trial_images[trial] == KD_NONE ? 0 : kd_ids_add(pairs, kd_view_string(pair));
        is_valid = codes[trial] != KD_NONE;
    }
    *code_count = is_valid ? kd_ids_count(pairs) : 0;
    kd_ids_free(pairs);
    return KD_ALLOCATED(is_valid, error);
}

/* Sets sizes: [label_count] to the number of trials with each label. */
static void count_labels(double *sizes, const kd_fmri_data *data, const uint32_t *labels, size_t label_count) {
    memset(sizes, 0, label_count * sizeof *sizes);
    for (size_t trial = 0; trial < data->trial_count; trial++)
        sizes[labels[trial]] += data->trial_images[trial] != KD_NONE;
}

/* Makes a block of each pair of session and run. Either may be NULL. */
static kd_status set_blocks(kd_fmri_data *data, const uint32_t *sessions, const uint32_t *runs, kd_error *error) {
    KD_CHECK(number_pairs(data->trial_blocks, &data->block_count, data, sessions, runs, error));
    count_labels(data->block_sizes, data, data->trial_blocks, data->block_count);
    return KD_OK;
}

/* Sets has_contrast: [block_count] to whether a block has several images. Returns the fraction of the trials that are
 * in the other blocks, where an offset cannot be told from a response. first_images: [block_count] is scratch. */
static double find_isolated_trials(bool *has_contrast, uint32_t *first_images, const kd_fmri_data *data) {
    double isolated_count = 0, used_count = 0;
    memset(has_contrast, 0, data->block_count * sizeof *has_contrast);
    memset(first_images, 0xff, data->block_count * sizeof *first_images);
    for (size_t trial = 0; trial < data->trial_count; trial++) {
        uint32_t image = data->trial_images[trial], block = data->trial_blocks[trial];
        if (first_images[block] == KD_NONE)
            first_images[block] = image;
        has_contrast[block] |= image != KD_NONE && image != first_images[block];
    }
    for (size_t block = 0; block < data->block_count; block++) {
        isolated_count += has_contrast[block] ? 0 : data->block_sizes[block];
        used_count += data->block_sizes[block];
    }
    return isolated_count / used_count;
}

/* Defines the finest blocks that isolate at most `max_isolated_fraction` of the trials: runs within sessions, sessions,
 * or one block. Excludes the isolated trials, and adds their number to `isolated_count`. */
static kd_status define_blocks(size_t *isolated_count, kd_fmri_data *data, double max_isolated_fraction,
                               kd_error *error) {
    bool *has_contrast = KD_NEW(&data->arena, bool, data->trial_count);
    uint32_t *first_images = KD_NEW(&data->arena, uint32_t, data->trial_count);
    KD_CHECK(KD_ARENA_STATUS(&data->arena, error));
    const kd_trial_labels *sessions = &data->sessions, *runs = &data->runs;
    for (int depth = !!sessions->codes + !!runs->codes; depth > 0; depth--) {
        const uint32_t *run_codes = depth > 1 ? runs->codes : nullptr;
        KD_CHECK(set_blocks(data, sessions->codes, run_codes, error));
        if (!(find_isolated_trials(has_contrast, first_images, data) <= max_isolated_fraction))
            continue;
        for (size_t trial = 0; trial < data->trial_count; trial++)
            if (data->trial_images[trial] != KD_NONE && !has_contrast[data->trial_blocks[trial]]) {
                data->trial_images[trial] = KD_NONE;
                ++*isolated_count;
            }
        data->centred_by =
            run_codes ? kd_arena_format(&data->arena, "%s and %s", sessions->column, runs->column) : sessions->column;
        KD_CHECK(KD_ARENA_STATUS(&data->arena, error));
        return set_blocks(data, sessions->codes, run_codes, error);
    }
    return set_blocks(data, nullptr, nullptr, error);
}

/* A partition of the trials, and one voxel's moments in each part. */
typedef struct label_moments {
    const uint32_t *labels;
    size_t label_count;
    double *sizes, *means, *squares;         /* [label_count]; the squares are around the means */
    double used_count, mean, within_squares; /* over all trials */
} label_moments;

static kd_status create_moments(label_moments *out, kd_fmri_data *data, const uint32_t *labels, size_t label_count,
                                kd_error *error) {
    *out = (label_moments){.labels = labels,
                           .label_count = label_count,
                           .sizes = KD_NEW(&data->arena, double, label_count),
                           .means = KD_NEW(&data->arena, double, label_count),
                           .squares = KD_NEW(&data->arena, double, label_count)};
    KD_CHECK(KD_ARENA_STATUS(&data->arena, error));
    count_labels(out->sizes, data, labels, label_count);
    for (size_t label = 0; label < label_count; label++)
        out->used_count += out->sizes[label];
    return KD_OK;
}

/* Updates the moments to those of values: [trial_count]. */
static void compute_moments(label_moments *moments, const kd_fmri_data *data, const float *values) {
    const uint32_t *labels = moments->labels;
    moments->mean = moments->within_squares = 0;
    memset(moments->means, 0, moments->label_count * sizeof *moments->means);
    memset(moments->squares, 0, moments->label_count * sizeof *moments->squares);
    for (size_t trial = 0; trial < data->trial_count; trial++)
        if (data->trial_images[trial] != KD_NONE)
            moments->means[labels[trial]] += values[trial];
    for (size_t label = 0; label < moments->label_count; label++) {
        moments->mean += moments->means[label] / moments->used_count;
        moments->means[label] /= fmax(moments->sizes[label], 1);
    }
    for (size_t trial = 0; trial < data->trial_count; trial++)
        if (data->trial_images[trial] != KD_NONE)
            moments->squares[labels[trial]] += pow(values[trial] - moments->means[labels[trial]], 2);
    for (size_t label = 0; label < moments->label_count; label++)
        moments->within_squares += moments->squares[label];
}

/* Sets `*out` to whether the variance between the labels' means is over twice what their images explain by chance. */
static kd_status detect_offsets(bool *out, kd_fmri_data *data, const uint32_t *labels, size_t label_count,
                                kd_error *error) {
    label_moments moments;
    size_t cell_count;
    uint32_t *cells = KD_NEW(&data->arena, uint32_t, data->trial_count);
    KD_CHECK(create_moments(&moments, data, labels, label_count, error));
    KD_CHECK(number_pairs(cells, &cell_count, data, labels, data->trial_images, error));
    double between = 0, within = 0; /* as fractions of each voxel's variance */
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++) {
        double squares = 0;
        compute_moments(&moments, data, kd_get_voxel_responses(data, voxel));
        for (size_t label = 0; label < label_count; label++)
            squares += moments.sizes[label] * pow(moments.means[label] - moments.mean, 2);
        between += squares / (squares + moments.within_squares);
        within += moments.within_squares / (squares + moments.within_squares);
    }
    double between_dof = (double)label_count - 1, within_dof = (double)cell_count - (double)label_count;
    *out = label_count > 1 && between * within_dof > 2 * within * between_dof;
    return KD_OK;
}

/* Centres each voxel in each block, scales it to a sum of squares of 1, and excludes it if it is constant in all blocks
 * or in a large one. */
static kd_status standardise_voxels(kd_fmri_data *data, kd_result *result, kd_error *error) {
    label_moments moments;
    size_t constant_count = 0;
    KD_CHECK(create_moments(&moments, data, data->trial_blocks, data->block_count, error));
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++) {
        float *responses = kd_get_voxel_responses(data, voxel);
        compute_moments(&moments, data, responses);
        bool is_constant = moments.within_squares == 0;
        for (size_t block = 0; block < data->block_count; block++)
            is_constant |= moments.squares[block] == 0 && moments.sizes[block] >= MIN_VARIANCE_TRIAL_COUNT;
        double scale = is_constant ? 0 : 1 / sqrt(moments.within_squares);
        for (size_t trial = 0; trial < data->trial_count; trial++)
            responses[trial] = data->trial_images[trial] == KD_NONE
                                   ? 0
                                   : (float)(scale * (responses[trial] - moments.means[data->trial_blocks[trial]]));
        constant_count += is_constant;
        if (is_constant)
            data->kept_indices[data->stored_indices[voxel]] = KD_NONE;
    }
    kd_fmri_compact_voxels(data);
    kd_count_constant_voxels(result, constant_count);
    return KD_OK;
}

/* Sets scales: [sessions] to the factors that equalise the sessions' power, given its moments over their trials.
 * Returns false if the differences are within 6 SD of chance. A small session gets a factor of 1. */
static bool compute_gain_scales(double *scales, const label_moments *power) {
    double mean_log = 0, relative_squares = 0, trial_count = 0, session_count = 0, log_squares = 0;
    for (size_t session = 0; session < power->label_count; session++)
        if (power->sizes[session] >= MIN_VARIANCE_TRIAL_COUNT) {
            mean_log += power->sizes[session] * log(power->means[session]);
            relative_squares += power->squares[session] / pow(power->means[session], 2);
            trial_count += power->sizes[session];
            session_count++;
        }
    if (session_count < 2)
        return false;
    for (size_t session = 0; session < power->label_count; session++) {
        bool is_large = power->sizes[session] >= MIN_VARIANCE_TRIAL_COUNT;
        double deviation = is_large ? log(power->means[session]) - mean_log / trial_count : 0;
        log_squares += power->sizes[session] * deviation * deviation;
        scales[session] = exp(-deviation / 2);
    }
    double chi_squared = log_squares * (trial_count - session_count) / relative_squares, dof = session_count - 1;
    return chi_squared > dof + 6 * sqrt(2 * dof);
}

/* A session's gain is common to all voxels, because one voxel's SD in a session also depends on the images in it. */
static kd_status equalise_gains(kd_fmri_data *data, kd_result *result, kd_error *error) {
    label_moments moments;
    float *power = KD_NEW(&data->arena, float, data->trial_count);
    double *scales = KD_NEW(&data->arena, double, data->sessions.count);
    KD_CHECK(create_moments(&moments, data, data->sessions.codes, data->sessions.count, error));
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++) {
        const float *responses = kd_get_voxel_responses(data, voxel);
        for (size_t trial = 0; trial < data->trial_count; trial++)
            power[trial] += responses[trial] * responses[trial];
    }
    for (size_t trial = 0; trial < data->trial_count; trial++) /* centring took this fraction of the power */
        power[trial] /= (float)(1 - 1 / data->block_sizes[data->trial_blocks[trial]]);
    compute_moments(&moments, data, power);
    if (!compute_gain_scales(scales, &moments))
        return KD_OK;
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++)
        for (size_t trial = 0; trial < data->trial_count; trial++)
            kd_get_voxel_responses(data, voxel)[trial] *= (float)scales[data->sessions.codes[trial]];
    kd_result_add_note(result, "Gain: the responses of %s differ in scale by \"%s\", and were rescaled to match.",
                       data->sources->participant, data->sessions.column);
    return standardise_voxels(data, result, error);
}

kd_status kd_standardise_responses(kd_fmri_data *data, kd_result *result, kd_error *error) {
    size_t isolated_count = 0;
    KD_CHECK(define_blocks(&isolated_count, data, 0.5, error));
    kd_result_count_exclusion(result, "isolated_trials", isolated_count,
                              "trials in a session or run with only one image, whose offset is unknown");
    KD_CHECK(standardise_voxels(data, result, error));
    if (data->voxel_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: every voxel is constant in some session or run",
                       data->sources->responses.name);
    if (data->centred_by)
        return equalise_gains(data, result, error);
    bool has_offsets = false;
    if (data->sessions.codes)
        kd_result_add_note(result, "Offsets: not removed for %s, as most values of \"%s\" have only one image.",
                           data->sources->participant, data->sessions.column);
    else if (data->fold_column)
        KD_CHECK(detect_offsets(&has_offsets, data, data->trial_folds, data->fold_count, error));
    if (has_offsets)
        kd_result_add_note(result,
                           "Offsets: the mean responses of %s differ by \"%s\". If its values are sessions or runs, "
                           "the scores are too low; name it with the option \"centre-by\".",
                           data->sources->participant, data->fold_column);
    return KD_OK;
}

kd_status kd_align_block_means(kd_fmri_data *data, kd_result *result, kd_error *error) {
    label_moments moments;
    size_t isolated_count = 0;
    bool has_offsets = false;
    KD_CHECK(define_blocks(&isolated_count, data, 0, error));
    if (data->centred_by)
        KD_CHECK(detect_offsets(&has_offsets, data, data->trial_blocks, data->block_count, error));
    if (!has_offsets)
        return KD_OK;
    KD_CHECK(create_moments(&moments, data, data->trial_blocks, data->block_count, error));
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++) {
        float *responses = kd_get_voxel_responses(data, voxel);
        compute_moments(&moments, data, responses);
        for (size_t trial = 0; trial < data->trial_count; trial++)
            responses[trial] = (float)(responses[trial] + moments.mean - moments.means[data->trial_blocks[trial]]);
    }
    kd_result_add_note(result, "Offsets: the mean responses of %s differ by %s, and were made equal.",
                       data->sources->participant, data->centred_by);
    return KD_OK;
}
