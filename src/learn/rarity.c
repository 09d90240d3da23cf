#include "learn/rarity.h"

#include "stats/linear.h"
#include "stats/ranks.h"

static constexpr int BLOCK_SIZE = 1024;

static constexpr double RARE_QUANTILE = 0.9;

/* Computes the squared Mahalanobis distance of each training image. */
static kd_status compute_squared_distances(double *squared_distances, const kd_corpus *corpus,
                                           const kd_whitening *whitening, kd_error *error) {
    size_t width = corpus->features->width;
    float *matrix = kd_alloc(width * (width + 2 * (size_t)BLOCK_SIZE), sizeof *matrix);
    KD_CHECK(KD_ALLOCATED(matrix, error));
    float *centred = matrix + width * width, *whitened = centred + BLOCK_SIZE * width;
    for (size_t i = 0; i < width * width; i++)
        matrix[i] = (float)whitening->matrix[i];
    bool is_allocated = true;
    for (size_t first = 0; is_allocated && first < corpus->training_count; first += BLOCK_SIZE) {
        size_t block_row_count = kd_min(BLOCK_SIZE, corpus->training_count - first);
        for (size_t i = 0; i < block_row_count; i++)
            for (size_t c = 0; c < width; c++)
                centred[i * width + c] =
                    (float)(kd_features_get_row(corpus->features, corpus->rows[first + i])[c] - whitening->mean[c]);
        is_allocated = kd_multiply_floats(whitened, centred, matrix, false, block_row_count, width, width);
        for (size_t i = 0; i < block_row_count; i++)
            for (size_t c = 0; c < width; c++)
                squared_distances[first + i] += whitened[i * width + c] * whitened[i * width + c];
    }
    free(matrix);
    return KD_ALLOCATED(is_allocated, error);
}

kd_status kd_rarity_fit(kd_rarity *out, kd_arena *arena, const kd_corpus *corpus, const kd_whitening *whitening,
                        kd_error *error) {
    size_t width = corpus->features->width, image_count = corpus->training_count;
    *out = (kd_rarity){KD_NEW(arena, double, image_count), KD_NEW(arena, double, width)};
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    KD_CHECK(compute_squared_distances(out->ranks, corpus, whitening, error));
    KD_CHECK(KD_ALLOCATED(kd_compute_centred_ranks(out->ranks, image_count), error));
    double rare_count = 0;
    for (size_t i = 0; i < image_count; i++) {
        out->ranks[i] = 0.5 + out->ranks[i] / (double)image_count;
        const float *x = kd_features_get_row(corpus->features, corpus->rows[i]);
        rare_count += out->ranks[i] > RARE_QUANTILE;
        for (size_t c = 0; out->ranks[i] > RARE_QUANTILE && c < width; c++)
            out->centre[c] += x[c];
    }
    for (size_t c = 0; c < width; c++) /* with many ties, no rank may exceed RARE_QUANTILE */
        out->centre[c] = rare_count > 0 ? out->centre[c] / rare_count : whitening->mean[c];
    return KD_OK;
}
