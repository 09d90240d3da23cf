#include "learn/whitening.h"

#include "stats/linear.h"
#include "stats/tests.h"

#include <math.h>

/* Variances are clamped to at least this fraction of the largest, so that whitening does not amplify noise. */
static constexpr double VARIANCE_FLOOR = 1e-4;

/* With few images for each dimension, the small variances are mostly noise. A ridge term is therefore added: the
 * mean variance at this many images for each dimension, and a quarter of it at twice as many. */
static constexpr double RIDGE_IMAGES_PER_DIMENSION = 6.0;

kd_status kd_whitening_fit(kd_whitening *out, kd_arena *arena, const kd_corpus *corpus, kd_error *error) {
    kd_status status;
    kd_arena scratch = {};
    size_t width = corpus->features->width;
    double *axes = KD_NEW(&scratch, double, kd_multiply_saturating(width, width)),
           *variances = KD_NEW(&scratch, double, width);
    *out = (kd_whitening){KD_NEW(arena, double, width), KD_NEW(arena, double, kd_multiply_saturating(width, width))};
    KD_TRY(KD_ALLOCATED(!scratch.has_failed && !arena->has_failed, error));
    KD_TRY(kd_compute_covariance(out->mean, axes, corpus->features, corpus->rows, corpus->training_count, error));
    KD_TRY(kd_decompose_symmetric(variances, axes, width, error));
    if (!(variances[0] > 1e-60))
        KD_RAISE(error, KD_ERROR_INPUT, "%s: the rows do not differ, so there is nothing to learn",
                 corpus->features->name);
    double ridge = pow(RIDGE_IMAGES_PER_DIMENSION * (double)width / (double)corpus->training_count, 2) *
                   kd_compute_mean(variances, width);
    for (size_t i = 0; i < width; i++) {
        double scale = pow(fmax(variances[i], VARIANCE_FLOOR * variances[0]) + ridge, -0.25);
        for (size_t c = 0; c < width; c++)
            axes[i * width + c] *= scale;
    }
    kd_multiply_doubles(out->matrix, axes, true, axes, false, width, width, width);
done:
    kd_arena_free(&scratch);
    return status;
}

/* Packs the whitening `matrix` with a border, so that the first and last columns of an image's row pass through.
 * `zeros` is zeroed scratch memory of the bordered size. */
static void pack_whitening(kd_weights *weights, kd_device *device, const double *matrix, float *zeros) {
    size_t padded_width = weights->input_count, width = padded_width - 2;
    kd_matrix bordered = kd_device_allocate_matrix(device, padded_width, padded_width, KD_F32);
    for (size_t r = 0; r < width; r++)
        for (size_t c = 0; c < width; c++)
            zeros[(r + 1) * padded_width + c + 1] = (float)matrix[r * width + c];
    zeros[0] = zeros[padded_width * padded_width - 1] = 1;
    KD_RUN(device, upload, bordered, zeros);
    KD_RUN(device, pack_weights, weights, bordered, false);
}

static void fill_row(float *out, size_t row, const double *mean, const kd_corpus *corpus) {
    size_t width = corpus->features->width;
    memset(out, 0, (width + 2) * sizeof *out);
    out[row == KD_FEEDBACK_ROW ? 0 : width + 1] = 1;
    if (row == KD_FEEDBACK_ROW)
        return;
    const float *x = kd_features_get_row(corpus->features, corpus->rows[row - 1]);
    for (size_t c = 0; c < width; c++)
        out[1 + c] = mean ? (float)(x[c] - mean[c]) : x[c];
}

kd_status kd_whitening_upload(kd_matrix *images, kd_device *device, const kd_whitening *whitening,
                              const kd_corpus *corpus, kd_error *error) {
    size_t padded_width = corpus->features->width + 2, row_count = corpus->features->row_count + 1,
           block_size = kd_min(row_count, 1024);
    *images = kd_device_allocate_matrix(device, row_count, padded_width, device->compute_dtype);
    kd_matrix staged = kd_device_allocate_matrix(device, block_size, padded_width, KD_F32);
    kd_matrix whitened =
        whitening->matrix ? kd_device_allocate_matrix(device, block_size, padded_width, KD_F32) : staged;
    kd_weights weights = {.output_count = padded_width, .input_count = padded_width};
    float *host = kd_alloc(kd_max(block_size, padded_width) * padded_width, sizeof *host);
    KD_CHECK(KD_ALLOCATED(host, error));
    if (whitening->matrix)
        pack_whitening(&weights, device, whitening->matrix, host);
    for (size_t first = 0; first < row_count; first += block_size) {
        size_t block_row_count = kd_min(block_size, row_count - first);
        for (size_t i = 0; i < block_row_count; i++)
            fill_row(host + i * padded_width, first + i, whitening->mean, corpus);
        KD_RUN(device, upload, staged, host);
        if (whitening->matrix)
            KD_RUN(device, apply_linear, whitened, staged, &weights, false);
        KD_RUN(device, copy_matrix, kd_slice_rows(*images, first, block_row_count),
               kd_slice_rows(whitened, 0, block_row_count));
    }
    free(host);
    return kd_device_get_status(device, error);
}

kd_status kd_whitening_fold(float *embedding, size_t width, size_t input_count, const kd_whitening *whitening,
                            kd_error *error) {
    if (!whitening->matrix)
        return KD_OK;
    double *whitened_weights = kd_alloc(2 * width * input_count, sizeof *whitened_weights);
    KD_CHECK(KD_ALLOCATED(whitened_weights, error));
    double *folded_weights = whitened_weights + width * input_count;
    for (size_t r = 0; r < width; r++)
        for (size_t c = 0; c < input_count; c++)
            whitened_weights[r * input_count + c] = embedding[r * (input_count + 2) + 1 + c];
    kd_multiply_doubles(folded_weights, whitened_weights, false, whitening->matrix, false, width, input_count,
                        input_count);
    for (size_t r = 0; r < width; r++) {
        float *row = embedding + r * (input_count + 2) + 1;
        double bias = row[input_count];
        for (size_t c = 0; c < input_count; c++) {
            row[c] = (float)folded_weights[r * input_count + c];
            bias -= row[c] * whitening->mean[c];
        }
        row[input_count] = (float)bias;
    }
    free(whitened_weights);
    return KD_OK;
}
