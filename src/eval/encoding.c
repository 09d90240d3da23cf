#include "eval/encoding.h"

#include "stats/linear.h"
#include "stats/ridge.h"
#include "stats/tests.h"

#include <math.h>

static constexpr size_t DEFAULT_ALPHA_COUNT = 100;
static constexpr size_t MAX_RANK = 1 << 15;

/* A pass over the residuals takes as long as this many more columns of a matrix product. */
static constexpr size_t RESIDUAL_PASS_COST = 40;

/* Above this much arithmetic, which takes a second or two, the search for penalties takes its shortcut. */
static constexpr double MAX_EXACT_FLOP = 2e11;

static double count_trials(const kd_encoding *encoding, size_t row) {
    return (double)(encoding->row_starts[row + 1] - encoding->row_starts[row]);
}

/* By default the penalties follow the features' total sum of squares, so that the features' scale has no effect. */
static kd_status create_alphas(kd_ridge *ridge, kd_arena *arena, const kd_encoding_fit *fit, kd_error *error) {
    const kd_brain_options *options = fit->options;
    double squares = 0, min_alpha = options->lowest_alpha, max_alpha = options->highest_alpha;
    for (size_t row = 0; row < ridge->row_count; row++)
        squares += count_trials(fit->encoding, row) *
                   kd_compute_dot(ridge->x + row * ridge->width, ridge->x + row * ridge->width, ridge->width);
    if (options->alphas == 0) {
        bool is_absolute = kd_follows_paper(fit->encoding->data) || squares == 0;
        min_alpha = is_absolute ? 1e-6 : 1e-7 * squares;
        max_alpha = is_absolute ? 1e3 : 1e2 * squares;
    }
    ridge->alpha_count = options->alphas > 0 ? options->alphas : DEFAULT_ALPHA_COUNT;
    double *alphas = KD_NEW(arena, double, ridge->alpha_count);
    for (size_t i = 0; alphas && i < ridge->alpha_count; i++)
        alphas[i] = min_alpha * pow(max_alpha / min_alpha, (double)i / (double)kd_max(ridge->alpha_count - 1, 1));
    ridge->alphas = alphas;
    return KD_ALLOCATED(alphas, error);
}

static kd_status create_ridge(kd_ridge *ridge, kd_arena *arena, const kd_encoding_fit *fit, kd_error *error) {
    const kd_encoding *encoding = fit->encoding;
    const kd_fmri_data *data = encoding->data;
    const kd_features *features = data->stimuli.features[fit->representation_index];
    size_t row_count = encoding->row_count;
    double *x = KD_NEW(arena, double, kd_multiply_saturating(row_count + 1, features->width));
    double *trial_counts = KD_NEW(arena, double, row_count);
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    *ridge = (kd_ridge){.row_count = row_count,
                        .width = features->width,
                        .target_count = data->voxel_count,
                        .block_count = data->block_count,
                        .x = x,
                        .row_starts = encoding->row_starts,
                        .blocks = data->trial_blocks,
                        .y = data->responses,
                        .context = fit->context,
                        .progress = fit->progress};
    for (size_t row = 0; row < row_count; row++)
        trial_counts[row] = count_trials(encoding, row);
    kd_stimuli_gather(x, &data->stimuli, fit->representation_index, encoding->images, row_count);
    kd_centre_rows(x + row_count * ridge->width, x, trial_counts, row_count, ridge->width);
    KD_CHECK(kd_reduce_width(x, row_count, &ridge->width, error));
    KD_CHECK(create_alphas(ridge, arena, fit, error));
    double exact_flop = 2 * (double)(row_count * (ridge->width + RESIDUAL_PASS_COST)) *
                        (double)(data->voxel_count * ridge->alpha_count * encoding->fold_count);
    ridge->uses_approximation = !fit->options->exact && exact_flop > MAX_EXACT_FLOP;
    return KD_OK;
}

/* Fits every fold. If `out` has errors, they receive [folds, voxels]. */
static kd_status fit_folds(kd_ridge_output out, const kd_encoding_fit *fit, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    const kd_encoding *encoding = fit->encoding;
    const kd_features *features = encoding->data->stimuli.features[fit->representation_index];
    size_t voxel_count = encoding->data->voxel_count;
    kd_penalty_search *search = fit->search;
    if (kd_min(encoding->row_count, features->width) > MAX_RANK)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: min(row_count=%zu, width=%zu) is past the limit of %zu for the rank of an encoding model",
                       features->name, encoding->row_count, features->width, MAX_RANK);
    kd_ridge ridge;
    KD_CHECK(KD_ALLOCATED(out.alpha_indices = KD_NEW(&arena, uint32_t, voxel_count), error));
    KD_CHECK(create_ridge(&ridge, &arena, fit, error));
    search->took_shortcut |= ridge.uses_approximation;
    for (size_t fold = 0; fold < encoding->fold_count; fold++, ridge.progress.done += voxel_count) {
        kd_status status =
            kd_ridge_fit_fold(&out, &ridge, encoding->fold_starts[fold], encoding->fold_starts[fold + 1], error);
        if (status != KD_OK)
            return kd_error_prepend(error, "%s: ", features->name), status;
        for (size_t voxel = 0; voxel < voxel_count; voxel++) {
            search->lowest_count += out.alpha_indices[voxel] == 0;
            search->highest_count += out.alpha_indices[voxel] + 1 == ridge.alpha_count;
        }
        search->fit_count += voxel_count;
        if (out.errors)
            out.errors += voxel_count;
    }
    return KD_OK;
}

/* Returns the sum of squares of `values` around their mean, or NaN if they are constant. */
static double sum_squared_deviations(const float *values, size_t value_count) {
    double sum = 0, squares = 0;
    for (size_t i = 0; i < value_count; i++)
        sum += values[i];
    for (size_t i = 0; i < value_count; i++)
        squares += pow(values[i] - sum / (double)value_count, 2);
    return squares > 1e-24 * sum * sum ? squares : NAN;
}

kd_status kd_compute_fold_r2(double *r2, const kd_encoding_fit *fit, kd_error *error) {
    const kd_fmri_data *data = fit->encoding->data;
    const size_t *starts = fit->encoding->fold_starts;
    KD_CHECK(fit_folds((kd_ridge_output){.errors = r2}, fit, error));
    for (size_t fold = 0; fold < fit->encoding->fold_count; fold++)
        for (size_t voxel = 0; voxel < data->voxel_count; voxel++, r2++)
            *r2 = 1 - *r2 / sum_squared_deviations(kd_get_voxel_responses(data, voxel) + starts[fold],
                                                   starts[fold + 1] - starts[fold]);
    return KD_OK;
}

/* The arrays for scoring one voxel. */
typedef struct voxel_scorer {
    const kd_encoding *encoding;
    double *block_means;              /* of the predictions */
    double *row_squares, *influences; /* [rows]: of the responses, and on R2 */
} voxel_scorer;

/* Returns the R2 of predictions: [rows], after centring them in each block as the responses are. Sets the influences
 * that the rows have as test data. */
static double score_predictions(const voxel_scorer *scorer, const float *responses, const float *predictions) {
    const kd_encoding *encoding = scorer->encoding;
    const kd_fmri_data *data = encoding->data;
    double total_squares = 0, total_error = 0, *row_errors = scorer->influences;
    memset(scorer->block_means, 0, data->block_count * sizeof *scorer->block_means);
    for (size_t row = 0; row < encoding->row_count; row++)
        for (size_t trial = encoding->row_starts[row]; trial < encoding->row_starts[row + 1]; trial++)
            scorer->block_means[data->trial_blocks[trial]] += predictions[row];
    for (size_t block = 0; block < data->block_count; block++)
        scorer->block_means[block] /= data->block_sizes[block];
    for (size_t row = 0; row < encoding->row_count; row++) {
        double squares = 0, row_error = 0;
        for (size_t trial = encoding->row_starts[row]; trial < encoding->row_starts[row + 1]; trial++) {
            double response = responses[trial];
            squares += response * response;
            row_error += pow(response - predictions[row] + scorer->block_means[data->trial_blocks[trial]], 2);
        }
        total_squares += scorer->row_squares[row] = squares;
        total_error += row_errors[row] = row_error;
    }
    double unexplained = total_error / total_squares;
    for (size_t row = 0; row < encoding->row_count; row++)
        scorer->influences[row] = (unexplained * scorer->row_squares[row] - row_errors[row]) / total_squares;
    return 1 - unexplained;
}

/* Centring makes the trials of a block dependent, and influences: [group_count, rows] are scaled to have the variance
 * that independent rows would need. They are also shifted to a sum of 0: more weight on every training row acts like a
 * lower penalty, which is not an effect of which images were sampled. */
static void adjust_influences(double *influences, size_t group_count, const kd_encoding *encoding) {
    const kd_fmri_data *data = encoding->data;
    size_t row_count = encoding->row_count;
    for (size_t row = 0; row < row_count; row++) {
        double dof = 0;
        for (size_t trial = encoding->row_starts[row]; trial < encoding->row_starts[row + 1]; trial++)
            dof += 1 - 1 / data->block_sizes[data->trial_blocks[trial]];
        double scale = sqrt(count_trials(encoding, row) * (1 - 1 / (double)data->trial_count) / dof);
        for (size_t group = 0; group < group_count; group++)
            influences[group * row_count + row] *= scale;
    }
    for (size_t group = 0; group < group_count; group++, influences += row_count) {
        double per_trial = kd_compute_mean(influences, row_count) * (double)row_count / (double)data->trial_count;
        for (size_t row = 0; row < row_count; row++)
            influences[row] -= per_trial * count_trials(encoding, row);
    }
}

kd_status kd_compute_pooled_r2(double *r2, double *influences, const kd_memberships *memberships,
                               const kd_encoding_fit *fit, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    const kd_encoding *encoding = fit->encoding;
    const kd_fmri_data *data = encoding->data;
    size_t row_count = encoding->row_count;
    float *predictions = KD_NEW(&arena, float, kd_multiply_saturating(data->voxel_count, row_count));
    voxel_scorer scorer = {encoding, KD_NEW(&arena, double, data->block_count), KD_NEW(&arena, double, row_count),
                           KD_NEW(&arena, double, row_count)};
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    memset(influences, 0, memberships->group_count * row_count * sizeof *influences);
    KD_CHECK(
        fit_folds((kd_ridge_output){.predictions = predictions, .influences = influences, .memberships = memberships},
                  fit, error));
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++) {
        r2[voxel] = score_predictions(&scorer, kd_get_voxel_responses(data, voxel), predictions + voxel * row_count);
        kd_add_to_groups(influences, row_count, memberships, voxel, scorer.influences, row_count);
    }
    adjust_influences(influences, memberships->group_count, encoding);
    return KD_OK;
}
