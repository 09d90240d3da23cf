#include "data/fmri_ceilings.h"

#include "stats/linear.h"

#include <math.h>

/* With fewer repeats, the estimate's error is too large a part of a typical ceiling to divide by. */
static constexpr size_t MIN_REPEAT_COUNT = 100;

typedef enum ceiling_unit { FRACTION, PERCENT, AMBIGUOUS } ceiling_unit;

/* An estimated fraction can exceed 1, but seldom by much. */
static ceiling_unit detect_unit(const kd_fmri_data *data, const char *column) {
    bool is_things = kd_match_column_name(kd_view_string(column), "nc_singletrial");
    size_t positive_count = 0, large_count = 0;
    double max = 0;
    for (size_t voxel = 0; voxel < data->stored_voxel_count; voxel++) {
        positive_count += data->ceilings[voxel] > 0;
        large_count += data->ceilings[voxel] > 1.2;
        max = fmax(max, data->ceilings[voxel]);
    }
    if (kd_match_column_name(kd_view_string(column), "ceiling_percent"))
        return PERCENT;
    if (kd_match_column_name(kd_view_string(column), "ceiling_fraction"))
        return FRACTION;
    if (kd_follows_paper(data))
        return is_things || max > 1 ? PERCENT : FRACTION;
    if (large_count == 0)
        return FRACTION;
    if (is_things || max > 10 || 4 * large_count >= positive_count)
        return PERCENT;
    return max <= 2 ? FRACTION : AMBIGUOUS;
}

kd_status kd_convert_ceilings(kd_fmri_data *data, const char *column, kd_error *error) {
    ceiling_unit unit = detect_unit(data, column);
    if (unit == AMBIGUOUS)
        return KD_FAIL(error, KD_ERROR_INPUT,
                       "%s: most values of \"%s\" are below 1.2 and the largest is between 2 and 10, so they may be "
                       "fractions or percentages; rename the column to ceiling_fraction or ceiling_percent",
                       data->sources->voxels->name, column);
    for (size_t voxel = 0; unit == PERCENT && voxel < data->stored_voxel_count; voxel++)
        data->ceilings[voxel] /= 100;
    data->ceiling_source =
        kd_arena_format(&data->arena, "from the column \"%s\", read as %s of a single trial's variance", column,
                        unit == PERCENT ? "percentages" : "fractions");
    return KD_ARENA_STATUS(&data->arena, error);
}

/* The model response = image's mean + block's offset + noise. The offsets are fitted to the differences among the
 * repeats of each image, because the blocks' plain means also depend on the images that they show. */
typedef struct noise_model {
    const kd_fmri_data *data;
    size_t image_count, used_count, repeat_count, repeated_image_count;
    double *trial_counts, *total_dofs; /* [images]; the second is each one's part of total_dof */
    double total_dof, noise_dof;
    double *axes; /* [rank, blocks]: axes^T axes is the pseudo-inverse of the offsets' normal matrix */
    size_t rank;

    /* For one voxel. */
    double *image_means, *noise_squares, *total_squares; /* [images] */
    double *offsets, *block_sums;                        /* [blocks] */
} noise_model;

static void count_repeats(noise_model *model) {
    const kd_fmri_data *data = model->data;
    for (size_t trial = 0; trial < data->trial_count; trial++) {
        uint32_t image = data->trial_images[trial];
        if (image == KD_NONE)
            continue;
        model->used_count++;
        model->repeat_count += model->trial_counts[image]++ > 0;
        model->repeated_image_count += model->trial_counts[image] == 2;
        model->total_dofs[image] += 1 - 1 / data->block_sizes[data->trial_blocks[trial]];
    }
    model->total_dof = (double)(model->used_count - data->block_count);
}

/* Sets the axes and their rank. */
static kd_status invert_normal_matrix(noise_model *model, kd_arena *arena, kd_error *error) {
    const kd_fmri_data *data = model->data;
    size_t block_count = data->block_count;
    double *matrix = model->axes = KD_NEW(arena, double, kd_multiply_saturating(block_count, block_count));
    double *eigenvalues = KD_NEW(arena, double, block_count);
    uint32_t *last_trials = KD_NEW(arena, uint32_t, model->image_count);
    uint32_t *previous_trials = KD_NEW(arena, uint32_t, data->trial_count); /* of the same image */
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    memset(last_trials, 0xff, model->image_count * sizeof *last_trials);
    for (uint32_t trial = 0; trial < data->trial_count; trial++) {
        uint32_t image = data->trial_images[trial];
        if (image == KD_NONE)
            continue;
        previous_trials[trial] = last_trials[image];
        last_trials[image] = trial;
        for (uint32_t other = previous_trials[trial]; other != KD_NONE; other = previous_trials[other]) {
            size_t first = data->trial_blocks[trial], second = data->trial_blocks[other];
            double weight = first == second ? 0 : 1 / model->trial_counts[image];
            matrix[first * block_count + first] += weight;
            matrix[second * block_count + second] += weight;
            matrix[first * block_count + second] -= weight;
            matrix[second * block_count + first] -= weight;
        }
    }
    KD_CHECK(kd_decompose_symmetric(eigenvalues, matrix, block_count, error));
    for (; model->rank < block_count && eigenvalues[model->rank] > 1e-10 * eigenvalues[0]; model->rank++)
        for (size_t block = 0; block < block_count; block++)
            matrix[model->rank * block_count + block] /= sqrt(eigenvalues[model->rank]);
    return KD_OK;
}

/* Sets the images' means, and the sums of the residuals, given the current offsets. */
static void fit_images(const noise_model *model, const float *responses) {
    const kd_fmri_data *data = model->data;
    const uint32_t *images = data->trial_images, *blocks = data->trial_blocks;
    memset(model->image_means, 0, model->image_count * sizeof *model->image_means);
    memset(model->noise_squares, 0, model->image_count * sizeof *model->noise_squares);
    memset(model->block_sums, 0, data->block_count * sizeof *model->block_sums);
    for (size_t trial = 0; trial < data->trial_count; trial++)
        if (images[trial] != KD_NONE)
            model->image_means[images[trial]] += responses[trial] - model->offsets[blocks[trial]];
    for (size_t image = 0; image < model->image_count; image++)
        model->image_means[image] /= fmax(model->trial_counts[image], 1);
    for (size_t trial = 0; trial < data->trial_count; trial++)
        if (images[trial] != KD_NONE) {
            double residual = responses[trial] - model->offsets[blocks[trial]] - model->image_means[images[trial]];
            model->noise_squares[images[trial]] += residual * residual;
            model->block_sums[blocks[trial]] += residual;
        }
}

/* Returns a voxel's ceiling, and sets influences: [images]. With several blocks, the mean in each must be 0. */
static double estimate_ceiling(double *influences, const noise_model *model, const float *responses) {
    const kd_fmri_data *data = model->data;
    memset(model->offsets, 0, data->block_count * sizeof *model->offsets);
    fit_images(model, responses);
    for (const double *axis = model->axes; axis < model->axes + model->rank * data->block_count;
         axis += data->block_count) {
        double coordinate = kd_compute_dot(axis, model->block_sums, data->block_count);
        for (size_t block = 0; block < data->block_count; block++)
            model->offsets[block] += coordinate * axis[block];
    }
    if (model->rank > 0)
        fit_images(model, responses);
    double mean = 0, noise_variance = 0, total_variance = 0;
    for (size_t trial = 0; trial < data->trial_count; trial++)
        mean += data->trial_images[trial] != KD_NONE ? responses[trial] : 0;
    mean /= (double)model->used_count;
    memset(model->total_squares, 0, model->image_count * sizeof *model->total_squares);
    for (size_t trial = 0; trial < data->trial_count; trial++)
        if (data->trial_images[trial] != KD_NONE)
            model->total_squares[data->trial_images[trial]] += pow(responses[trial] - mean, 2);
    for (size_t image = 0; image < model->image_count; image++) {
        noise_variance += model->noise_squares[image];
        total_variance += model->total_squares[image];
    }
    noise_variance /= model->noise_dof;
    total_variance /= model->total_dof;
    for (size_t image = 0; image < model->image_count; image++) {
        double repeat_fraction = fmax(model->trial_counts[image] - 1, 0) / (double)model->repeat_count;
        double on_noise = model->noise_squares[image] / model->noise_dof - noise_variance * repeat_fraction;
        double on_total = (model->total_squares[image] - total_variance * model->total_dofs[image]) / model->total_dof;
        influences[image] = (noise_variance / total_variance * on_total - on_noise) / total_variance;
    }
    return 1 - noise_variance / total_variance;
}

kd_status kd_estimate_ceilings(kd_fmri_data *data, double **influences, const kd_memberships *memberships,
                               kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t image_count = kd_ids_count(data->stimuli.images);
    noise_model model = {.data = data,
                         .image_count = image_count,
                         .trial_counts = KD_NEW(&arena, double, image_count),
                         .total_dofs = KD_NEW(&arena, double, image_count),
                         .image_means = KD_NEW(&arena, double, image_count),
                         .noise_squares = KD_NEW(&arena, double, image_count),
                         .total_squares = KD_NEW(&arena, double, image_count),
                         .offsets = KD_NEW(&arena, double, data->block_count),
                         .block_sums = KD_NEW(&arena, double, data->block_count)};
    double *voxel_influences = KD_NEW(&arena, double, image_count);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    count_repeats(&model);
    size_t min_repeat_count = kd_min(MIN_REPEAT_COUNT, (model.used_count + 1) / 2);
    if (model.repeat_count < min_repeat_count)
        return KD_OK;
    KD_CHECK(invert_normal_matrix(&model, &arena, error));
    model.noise_dof = (double)model.repeat_count - (double)model.rank;
    if (4 * model.noise_dof < (double)min_repeat_count) /* the offsets use up the repeats */
        return KD_OK;
    data->ceilings = KD_NEW(&data->arena, double, data->stored_voxel_count);
    data->ceiling_source = kd_arena_format(&data->arena, "estimated from the variance among %zu trials of %s",
                                           model.repeat_count + model.repeated_image_count,
                                           kd_format_count(model.repeated_image_count, "repeated image").text);
    data->has_estimated_ceilings = true;
    if (influences)
        *influences = KD_NEW(&data->arena, double, memberships->group_count *image_count);
    KD_CHECK(KD_ARENA_STATUS(&data->arena, error));
    for (size_t voxel = 0; voxel < data->voxel_count; voxel++) {
        data->ceilings[data->stored_indices[voxel]] =
            estimate_ceiling(voxel_influences, &model, kd_get_voxel_responses(data, voxel));
        if (influences)
            kd_add_to_groups(*influences, image_count, memberships, voxel, voxel_influences, image_count);
    }
    return KD_OK;
}
