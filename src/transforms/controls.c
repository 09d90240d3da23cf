/* The controls: untrained baselines for a learned representation. */
#include "transforms/controls.h"
#include "core/columns.h"
#include "core/context.h"
#include "core/random.h"
#include "stats/linear.h"
#include "transforms/affine.h"

#include <kindred/eval.h>
#include <math.h>

enum { CENTRED, STANDARDISED, PCA, WHITENED, RANDOM };
static constexpr int REDUCED_WIDTH = 128;
static constexpr int MAX_RANK = 1 << 14;

const char *const kd_control_names[KD_CONTROLS] = {"centred", "standardised", "pca", "whitened", "random projection"};

typedef struct principal_components {
    double *mean, *deviation;
    double *axes, *variances; /* [rank, width], of length 1, and [rank] */
    size_t rank;
} principal_components;

/* With more columns than rows, the axes come from the rows' Gram matrix. */
static kd_status fit_from_gram(principal_components *pca, kd_arena *arena, const kd_features *training,
                               kd_error *error) {
    size_t row_count = training->row_count, width = training->width;
    double *x = KD_NEW(arena, double, kd_multiply_saturating(row_count, width)),
           *gram = KD_NEW(arena, double, row_count *row_count);
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    for (size_t i = 0; i < row_count * width; i++)
        x[i] = training->values[i];
    kd_centre_rows(pca->mean, x, nullptr, row_count, width);
    kd_compute_gram(gram, x, false, row_count, width);
    KD_CHECK(kd_decompose_symmetric(pca->variances, gram, row_count, error));
    for (size_t i = 0; i < row_count * row_count; i++)
        gram[i] /= sqrt(fmax(pca->variances[i / row_count], 1e-300));
    kd_multiply_doubles(pca->axes, gram, false, x, false, row_count, width, row_count);
    for (size_t k = 0; k < row_count; k++)
        pca->variances[k] /= (double)(row_count - 1);
    return KD_OK;
}

static kd_status fit_components(principal_components *pca, kd_arena *arena, const kd_features *training,
                                kd_error *error) {
    size_t row_count = training->row_count, width = training->width, max_rank = kd_min(row_count, width);
    if (row_count < 2 || max_rank > MAX_RANK)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s: controls need row_count >= 2 and min(row_count, width) <= %d",
                       training->name, MAX_RANK);
    const uint32_t *order = kd_ids_argsort(arena, training->ids, row_count);
    *pca = (principal_components){KD_NEW(arena, double, width), KD_NEW(arena, double, width),
                                  KD_NEW(arena, double, kd_multiply_saturating(max_rank, width)),
                                  KD_NEW(arena, double, max_rank), 0};
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    if (width > row_count) {
        KD_CHECK(fit_from_gram(pca, arena, training, error));
    } else {
        KD_CHECK(kd_compute_covariance(pca->mean, pca->axes, training, order, row_count, error));
        KD_CHECK(kd_decompose_symmetric(pca->variances, pca->axes, width, error));
    }
    for (size_t row = 0; row < row_count; row++)
        for (size_t i = 0; i < width; i++)
            pca->deviation[i] += pow(kd_features_get_row(training, row)[i] - pca->mean[i], 2);
    for (size_t i = 0; i < width; i++)
        pca->deviation[i] = pca->deviation[i] > 1e-20 * (double)row_count * pca->mean[i] * pca->mean[i]
                                ? sqrt(pca->deviation[i] / (double)(row_count - 1))
                                : 1;
    /* Exclude directions that contain only rounding error, such as the one that a layer norm removes. */
    while (pca->rank < max_rank && pca->variances[pca->rank] > 1e-6 * pca->variances[0])
        pca->rank++;
    return pca->rank ? KD_OK : KD_FAIL(error, KD_ERROR_INPUT, "%s: its images do not differ", training->name);
}

/* Defines each control, in the order of kd_control_names. The maps borrow from `pca` and `arena`. */
static kd_status define_maps(kd_centred_map maps[KD_CONTROLS], kd_arena *arena, const principal_components *pca,
                             size_t width, uint64_t seed, kd_error *error) {
    size_t reduced_width = kd_min(REDUCED_WIDTH, (width + 1) / 2);
    double *directions = KD_NEW(arena, double, reduced_width *width);
    double *axis_deviations = KD_NEW(arena, double, pca->rank);
    KD_CHECK(KD_ARENA_STATUS(arena, error));
    kd_random random = {.key = kd_derive_key(seed, KD_FOR_CONTROLS)};
    for (size_t i = 0; i < reduced_width * width; i++)
        directions[i] = kd_random_normal(&random) / sqrt((double)reduced_width);
    for (size_t i = 0; i < pca->rank; i++)
        axis_deviations[i] = sqrt(pca->variances[i]);
    maps[CENTRED] = (kd_centred_map){width, width, .mean = pca->mean};
    maps[STANDARDISED] = (kd_centred_map){width, width, .mean = pca->mean, .divisors = pca->deviation};
    maps[PCA] = (kd_centred_map){width, kd_min(reduced_width, pca->rank), .mean = pca->mean, .weight = pca->axes};
    maps[WHITENED] =
        (kd_centred_map){width, pca->rank, .mean = pca->mean, .weight = pca->axes, .divisors = axis_deviations};
    maps[RANDOM] = (kd_centred_map){width, reduced_width, .mean = pca->mean, .weight = directions};
    return KD_OK;
}

kd_status kd_controls(kd_representation out[KD_CONTROLS], const kd_features *features, const kd_features *training,
                      const kd_context *context, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    kd_features *outputs[KD_CONTROLS] = {};
    principal_components pca;
    int previous_thread_count = kd_threads_apply(context);
    KD_TRY(kd_origin_check(&training->origin, training->name, &features->origin, features->name, error));
    if (training->width != features->width)
        KD_RAISE(error, KD_ERROR_INPUT,
                 "%s has width %zu, but the controls are for the first representation, %s, of width %zu",
                 training->name, training->width, features->name, features->width);
    KD_TRY(kd_features_align_columns(nullptr, training, features->column_names, features->name, error));
    KD_TRY(fit_components(&pca, &arena, training, error));
    kd_centred_map maps[KD_CONTROLS];
    KD_TRY(define_maps(maps, &arena, &pca, features->width, context->seed, error));
    for (size_t i = 0; i < KD_CONTROLS; i++) {
        kd_centred_transform transform = kd_make_centred_transform(maps[i]);
        KD_TRY(kd_transform_apply(&outputs[i], &transform.base, features, context, error));
    }
    for (size_t i = 0; i < KD_CONTROLS; i++) {
        out[i] = (kd_representation){kd_control_names[i], outputs[i]};
        outputs[i] = nullptr;
    }
done:
    for (size_t i = 0; i < KD_CONTROLS; i++)
        kd_features_free(outputs[i]);
    kd_arena_free(&arena);
    kd_threads_restore(previous_thread_count);
    return status;
}
