#include "stats/ridge_basis.h"

#include "core/disjoint_sets.h"
#include "core/ids.h"
#include "stats/linear.h"
#include "stats/tests.h"

#include <math.h>
#include <string.h>

typedef struct basis_builder {
    kd_ridge_basis *basis;
    const kd_ridge *ridge;
    kd_arena *basis_arena;
    double *rows, *projected; /* [all rows, width] and [all rows, rank] */
    double *block_means;      /* [block_count, width] */
    double *axes, *lambda;    /* [width, width] and [width] */
    double *diagonal;         /* [row_count]: of M */
    bool has_spanning_row;    /* whether some training row is in several blocks */
    size_t max_rank;          /* that of M */
} basis_builder;

/* Sets block_means and sizes: [block_count] from the training rows, or with `includes_test` from all rows. */
static void average_blocks(const basis_builder *builder, double *sizes, bool includes_test) {
    const kd_ridge *ridge = builder->ridge;
    size_t width = ridge->width;
    memset(builder->block_means, 0, ridge->block_count * width * sizeof *builder->block_means);
    memset(sizes, 0, ridge->block_count * sizeof *sizes);
    for (size_t i = 0; i < (includes_test ? ridge->row_count : builder->basis->row_count); i++) {
        size_t row = includes_test ? i : kd_get_source_row(builder->basis, i);
        for (size_t j = ridge->row_starts[row]; j < ridge->row_starts[row + 1]; j++) {
            double *sum = builder->block_means + ridge->blocks[j] * width;
            sizes[ridge->blocks[j]]++;
#pragma omp simd
            for (size_t column = 0; column < width; column++)
                sum[column] += ridge->x[row * width + column];
        }
    }
    for (size_t block = 0; block < ridge->block_count; block++)
        for (size_t column = 0; column < width; column++)
            builder->block_means[block * width + column] /= fmax(sizes[block], 1);
}

/* Sets out: [width] to `scale` times the sum over the observations of `row` of x minus their block's mean. */
static void centre_row(double *out, const basis_builder *builder, size_t row, double scale) {
    const kd_ridge *ridge = builder->ridge;
    const double *x = ridge->x + row * ridge->width;
    memset(out, 0, ridge->width * sizeof *out);
    for (size_t j = ridge->row_starts[row]; j < ridge->row_starts[row + 1]; j++) {
        const double *mean = builder->block_means + ridge->blocks[j] * ridge->width;
#pragma omp simd
        for (size_t column = 0; column < ridge->width; column++)
            out[column] += scale * (x[column] - mean[column]);
    }
}

/* Sets the inverse roots, and what depends on the blocks of the training rows. `counts` is zeroed scratch, and
 * `parents` a partition into single blocks; both have an element for each block. */
static void analyse_blocks(basis_builder *builder, double *counts, uint32_t *parents) {
    const kd_ridge *ridge = builder->ridge;
    kd_ridge_basis *basis = builder->basis;
    size_t component_count = 0; /* of the blocks, which rows connect */
    for (size_t block = 0; block < ridge->block_count; block++)
        component_count += basis->block_sizes[block] > 0;
    for (size_t i = 0; i < basis->row_count; i++) {
        size_t row = kd_get_source_row(basis, i), count = ridge->row_starts[row + 1] - ridge->row_starts[row];
        const uint32_t *blocks = ridge->blocks + ridge->row_starts[row];
        basis->inverse_roots[i] = 1 / sqrt((double)count);
        builder->diagonal[i] = 1;
        for (size_t j = 0; j < count; j++) {
            counts[blocks[j]]++;
            builder->has_spanning_row |= blocks[j] != blocks[0];
            component_count -= kd_merge_sets(parents, blocks[0], blocks[j]);
        }
        for (size_t j = 0; j < count; j++) {
            builder->diagonal[i] -=
                counts[blocks[j]] * counts[blocks[j]] / basis->block_sizes[blocks[j]] / (double)count;
            counts[blocks[j]] = 0;
        }
    }
    builder->max_rank = basis->row_count - component_count;
}

/* Returns the coordinates of rows: [row_count, width], which are also left in builder->projected. */
static kd_mixed_array project_rows(const basis_builder *builder, const double *rows, size_t row_count) {
    size_t rank = builder->basis->rank;
    kd_mixed_array out = kd_allocate_mixed(builder->basis_arena, builder->ridge, row_count * rank);
    kd_multiply_doubles(builder->projected, rows, false, builder->axes, true, row_count, rank, builder->ridge->width);
    for (size_t i = 0; (out.floats || out.doubles) && i < row_count * rank; i++)
        kd_set_mixed(out, i, builder->projected[i]);
    return out;
}

/* Returns inflation^(3/4), where `inflation` is 1 / (1 - leverage) without the intercepts' part. Of the usual
 * exponents, 1/2 (HC2) makes intervals too narrow in simulations with wide features, and 1 (HC3) makes them too wide.
 */
static float compute_residual_scale(double inflation) {
    float root = sqrtf((float)inflation);
    return root * sqrtf(root);
}

/* builder->projected must hold U, and is overwritten. */
static void tabulate_penalties(const basis_builder *builder) {
    const kd_ridge *ridge = builder->ridge;
    const kd_ridge_basis *basis = builder->basis;
    double *squares = builder->projected;
    for (size_t alpha_index = 0; alpha_index < ridge->alpha_count; alpha_index++)
        for (size_t k = 0; k < basis->rank; k++)
            basis->shrinkage[alpha_index * basis->rank + k] =
                ridge->alphas[alpha_index] / (builder->lambda[k] + ridge->alphas[alpha_index]);
    for (size_t i = 0; i < basis->row_count * basis->rank; i++)
        squares[i] *= squares[i];
    kd_multiply_doubles(basis->weights, basis->shrinkage, false, squares, true, ridge->alpha_count, basis->row_count,
                        basis->rank);
    for (size_t i = 0; i < basis->row_count; i++) {
        double unspanned =
            builder->diagonal[i] - kd_compute_mean(squares + i * basis->rank, basis->rank) * (double)basis->rank;
        bool is_alone = builder->diagonal[i] < 1e-9; /* in its blocks, so that their intercepts fit it exactly */
        for (size_t alpha_index = 0; alpha_index < ridge->alpha_count; alpha_index++) {
            double *weight = &basis->weights[alpha_index * basis->row_count + i];
            double complement = *weight + (basis->is_interpolating ? 0 : fmax(unspanned, 1e-12));
            *weight = is_alone ? 0 : 1 / (complement * complement);
            basis->residual_scales[alpha_index * basis->row_count + i] =
                is_alone ? 0 : compute_residual_scale(builder->diagonal[i] / complement);
            basis->residual_dof[alpha_index] += complement / (double)basis->row_count;
        }
    }
}

/* Sets the axes, their eigenvalues and the rank. builder->rows must hold M X. `uncentred` is X, or NULL if no row spans
 * blocks, where M is a projection. */
static kd_status find_axes(const basis_builder *builder, const double *uncentred, kd_error *error) {
    const kd_ridge *ridge = builder->ridge;
    kd_ridge_basis *basis = builder->basis;
    size_t width = ridge->width;
    double *lambda = builder->lambda, total_squares = 0;
    if (uncentred)
        kd_multiply_doubles(builder->axes, uncentred, true, builder->rows, false, width, width, basis->row_count);
    else
        kd_compute_gram(builder->axes, builder->rows, true, width, basis->row_count);
    KD_CHECK(kd_decompose_symmetric(lambda, builder->axes, width, error));
    for (size_t row = 0; row < ridge->row_count; row++)
        total_squares += kd_compute_dot(ridge->x + row * width, ridge->x + row * width, width);
    if (!(lambda[0] > 1e-24 * total_squares) || builder->max_rank == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "the training images all have the same features%s",
                       ridge->block_count > 1 ? ", within each session or run" : "");
    for (; basis->rank < kd_min(width, builder->max_rank) && lambda[basis->rank] > 1e-11 * lambda[0]; basis->rank++)
        for (size_t column = 0; column < width; column++)
            builder->axes[basis->rank * width + column] /= sqrt(lambda[basis->rank]);
    basis->is_interpolating = basis->rank == builder->max_rank;
    return KD_OK;
}

static kd_status decompose_training_rows(const basis_builder *builder, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    const kd_ridge *ridge = builder->ridge;
    kd_ridge_basis *basis = builder->basis;
    size_t width = ridge->width;
    double *uncentred = builder->has_spanning_row ? KD_NEW(&arena, double, basis->row_count *width) : nullptr;
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    for (size_t i = 0; i < basis->row_count; i++) {
        size_t row = kd_get_source_row(basis, i);
        centre_row(builder->rows + i * width, builder, row, basis->inverse_roots[i]);
        for (size_t column = 0; uncentred && column < width; column++)
            uncentred[i * width + column] = ridge->x[row * width + column] / basis->inverse_roots[i];
    }
    KD_CHECK(find_axes(builder, uncentred, error));
    if (uncentred)
        basis->duals = project_rows(builder, uncentred, basis->row_count);
    basis->vectors = project_rows(builder, builder->rows, basis->row_count);
    if (!uncentred)
        basis->duals = basis->vectors;
    basis->shrinkage = KD_NEW(builder->basis_arena, double, ridge->alpha_count * basis->rank);
    basis->weights = KD_NEW(builder->basis_arena, double, ridge->alpha_count * basis->row_count);
    basis->residual_scales = KD_NEW(builder->basis_arena, float, ridge->alpha_count * basis->row_count);
    basis->residual_dof = KD_NEW(builder->basis_arena, double, ridge->alpha_count);
    KD_CHECK(KD_ARENA_STATUS(builder->basis_arena, error));
    tabulate_penalties(builder);
    return KD_OK;
}

kd_status kd_ridge_basis_new(kd_ridge_basis *basis, kd_arena *arena, const kd_ridge *ridge, size_t test_start,
                             size_t test_end, bool is_for_predictions, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena scratch = {};
    size_t width = ridge->width, test_count = test_end - test_start, row_count = ridge->row_count - test_count;
    *basis = (kd_ridge_basis){.test_start = test_start,
                              .test_count = test_count,
                              .row_count = row_count,
                              .block_sizes = KD_NEW(arena, double, ridge->block_count),
                              .inverse_roots = KD_NEW(arena, double, row_count)};
    basis_builder builder = {.basis = basis,
                             .ridge = ridge,
                             .basis_arena = arena,
                             .rows = KD_NEW(&scratch, double, kd_multiply_saturating(ridge->row_count, width)),
                             .projected = KD_NEW(&scratch, double, kd_multiply_saturating(ridge->row_count, width)),
                             .block_means = KD_NEW(&scratch, double, ridge->block_count *width),
                             .axes = KD_NEW(&scratch, double, kd_multiply_saturating(width, width)),
                             .lambda = KD_NEW(&scratch, double, width),
                             .diagonal = KD_NEW(&scratch, double, row_count)};
    double *counts = KD_NEW(&scratch, double, ridge->block_count);
    uint32_t *parents = kd_ids_argsort(&scratch, nullptr, ridge->block_count);
    KD_CHECK(KD_ALLOCATED(!arena->has_failed && !scratch.has_failed, error));
    average_blocks(&builder, basis->block_sizes, false);
    analyse_blocks(&builder, counts, parents);
    KD_CHECK(decompose_training_rows(&builder, error));
    if (is_for_predictions) {
        basis->raw_test = project_rows(&builder, ridge->x + test_start * width, test_count);
        average_blocks(&builder, counts, true);
    }
    for (size_t row = test_start; row < test_end; row++)
        centre_row(builder.rows + (row - test_start) * width, &builder, row,
                   1 / (double)(ridge->row_starts[row + 1] - ridge->row_starts[row]));
    basis->test = project_rows(&builder, builder.rows, test_count);
    return KD_ARENA_STATUS(arena, error);
}
