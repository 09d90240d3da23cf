#include "learn/warm_start.h"

#include "core/random.h"
#include "stats/linear.h"

#include <math.h>

/* The root mean square of the initial weights. A step changes a weight by about the learning rate, so at this scale
 * training refines the initialisation. At a quarter of it, training overwrites the initialisation, and agreement
 * with human choices falls. */
static constexpr double WEIGHT_RMS = 0.4;

/* The mean of a narrow task has a large norm, and would dominate the broad tasks. Each mean is therefore divided by
 * this power of its norm. */
static constexpr double NORM_EXPONENT = 0.8;

/* Computes means: [task_count, input_count], each task's mean positive image minus `overall_mean`. The rarest image
 * has twice the weight of the most common. */
static void compute_task_means(double *means, const kd_corpus *corpus, const double *overall_mean,
                               const double *ranks) {
    const kd_task_set *set = &corpus->tasks;
    size_t input_count = corpus->features->width;
#pragma omp parallel for schedule(dynamic, 8)
    for (size_t task = 0; task < set->task_count; task++) {
        size_t first = set->positives.starts[set->latents[task]],
               positive_count = kd_sparse_count_row_entries(&set->positives, set->latents[task]);
        double *mean = means + task * input_count, total = 0;
        for (size_t entry = first; entry < first + positive_count; entry++) {
            uint32_t image = set->positives.indices[entry];
            total += 1 + ranks[image];
            const float *x = kd_features_get_row(corpus->features, corpus->rows[image]);
            for (size_t c = 0; c < input_count; c++)
                mean[c] += (1 + ranks[image]) * (x[c] - overall_mean[c]);
        }
        for (size_t c = 0; c < input_count; c++)
            mean[c] /= total;
    }
}

static void equalise_norms(double *rows, size_t row_count, size_t width) {
    for (double *row = rows; row < rows + row_count * width; row += width) {
        double length = pow(kd_compute_dot(row, row, width), NORM_EXPONENT / 2);
        for (size_t c = 0; length > 0 && c < width; c++)
            row[c] /= length;
    }
}

kd_status kd_compute_warm_start(float *embedding, const kd_corpus *corpus, const kd_whitening *whitening,
                                const double *ranks, const kd_train_options *options, uint64_t seed, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    size_t input_count = corpus->features->width, task_count = corpus->tasks.task_count, width = options->width,
           rank = kd_min(width, input_count);
    double *means = KD_NEW(&arena, double, kd_multiply_saturating(task_count, input_count)),
           *whitened = KD_NEW(&arena, double, kd_multiply_saturating(task_count, input_count));
    double *axes = KD_NEW(&arena, double, kd_multiply_saturating(input_count, input_count)),
           *eigenvalues = KD_NEW(&arena, double, input_count);
    double *rotation = KD_NEW(&arena, double, kd_multiply_saturating(rank, width)),
           *weight = KD_NEW(&arena, double, kd_multiply_saturating(width, input_count));
    KD_TRY(KD_ARENA_STATUS(&arena, error));

    compute_task_means(means, corpus, whitening->mean, ranks);
    kd_multiply_doubles(whitened, means, false, whitening->matrix, false, task_count, input_count, input_count);
    equalise_norms(whitened, task_count, input_count);
    kd_multiply_doubles(axes, whitened, true, whitened, false, input_count, input_count, task_count);
    KD_TRY(kd_decompose_symmetric(eigenvalues, axes, input_count, error));
    if (!(eigenvalues[0] > 0))
        KD_RAISE(error, KD_ERROR_INPUT, "%s: the tasks' mean images do not differ", corpus->features->name);
    double squares = 0;
    for (size_t i = 0; i < rank; i++) {
        double scale = pow(fmax(eigenvalues[i], 0) / eigenvalues[0], options->power);
        squares += scale * scale;
        for (size_t c = 0; c < input_count; c++)
            axes[i * input_count + c] *= scale;
    }

    /* A rotation preserves all similarities, and spreads the dominant directions over all channels and heads. */
    kd_random random = {.key = kd_derive_key(seed, KD_FOR_ROTATION)};
    for (size_t i = 0; i < rank * width; i++)
        rotation[i] = kd_random_normal(&random);
    KD_TRY(kd_orthonormalise(rotation, rank, width, error));
    kd_multiply_doubles(weight, rotation, true, axes, false, width, input_count, rank);

    double scale = WEIGHT_RMS / sqrt(squares / (double)(width * input_count));
    for (size_t r = 0; r < width; r++) {
        float *row = embedding + r * (input_count + 2) + 1;
        for (size_t c = 0; c < input_count; c++)
            row[c] = (float)(scale * weight[r * input_count + c]);
        row[input_count] = 0;
    }
done:
    kd_arena_free(&arena);
    return status;
}
