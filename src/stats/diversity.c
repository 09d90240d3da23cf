#include "stats/diversity.h"

#include "stats/linear.h"

#include <assert.h>
#include <math.h>

static constexpr size_t SAMPLE_SIZE = 3000;

static double compute_effective_rank(const double *variances, size_t width, double total_variance) {
    double entropy = 0;
    for (size_t i = 0; i < width && variances[i] > 0; i++)
        entropy -= variances[i] / total_variance * log(variances[i] / total_variance);
    return exp(entropy);
}

/* Returns the mean cubed dot product between the two halves of rows: [count, KD_DIVERSITY_AXIS_COUNT], after it has
 * scaled the rows so that those products have about unit variance. products: [count / 2, count / 2] is scratch. */
static double compute_skewness(double *rows, size_t count, double *products) {
    constexpr size_t WIDTH = KD_DIVERSITY_AXIS_COUNT;
    for (double *row = rows; row < rows + count * WIDTH; row += WIDTH) {
        double squared_norm = kd_compute_dot(row, row, WIDTH);
        double scale = squared_norm > 0 ? sqrt(sqrt(WIDTH) / squared_norm) : 0;
        for (size_t c = 0; c < WIDTH; c++)
            row[c] *= scale;
    }
    size_t half = count / 2;
    kd_multiply_doubles(products, rows, false, rows + half * WIDTH, true, half, half, WIDTH);
    double sum = 0;
    for (size_t i = 0; i < half * half; i++)
        sum += products[i] * products[i] * products[i];
    return sum / (double)(half * half);
}

kd_status kd_measure_diversity(kd_diversity *out, kd_row_set set, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    size_t width = set.features->width, count = kd_min(set.count, SAMPLE_SIZE);
    assert(width > KD_DIVERSITY_AXIS_COUNT && count > KD_DIVERSITY_AXIS_COUNT);
    kd_row_set sample = {set.features, kd_sample_rows(&arena, set, count), count};
    double *whitened = KD_NEW(&arena, double, kd_multiply_saturating(count, KD_DIVERSITY_AXIS_COUNT));
    double *products = KD_NEW(&arena, double, (count / 2) * (count / 2));
    kd_principal_axes axes;
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    KD_CHECK(kd_fit_principal_axes(&axes, &arena, sample, error));
    KD_CHECK(kd_whiten_rows(whitened, sample, &axes, KD_DIVERSITY_AXIS_COUNT, error));
    double total_variance = 0;
    for (size_t i = 0; i < width; i++)
        total_variance += axes.variances[i];
    *out = (kd_diversity){.effective_rank = compute_effective_rank(axes.variances, width, total_variance),
                          .skewness = compute_skewness(whitened, count, products),
                          .concentration = kd_compute_dot(axes.mean, axes.mean, width) / total_variance};
    return KD_OK;
}
