/* Each penalty costs one product with the basis of ridge_basis.h, in which every target can have a different one. */
#include "stats/ridge.h"

#include "core/context.h"
#include "stats/linear.h"
#include "stats/ridge_basis.h"

#include <assert.h>
#include <math.h>
#include <string.h>

enum { MAX_BATCH_SIZE = 1024, MAX_ITERATION_COUNT = 12, PROBE_COUNT = 8 };

typedef struct ridge_fold {
    const kd_ridge *ridge;
    kd_arena arena;
    kd_ridge_basis basis;

    /* For a batch of targets. */
    size_t first_target;
    kd_mixed_array y, coordinates, shrunk, fitted;
    double *means; /* [batch_size, block_count], of the training observations */
    double *squares;
    double *scores, *estimates; /* [batch_size, alpha_count]; a score is NaN until it is computed */
    uint32_t *active, *alpha_indices;
} ridge_fold;

static void multiply_arrays(ridge_fold *fold, kd_mixed_array out, kd_mixed_array left, kd_mixed_array right,
                            bool is_right_transposed, size_t m, size_t n, size_t k) {
    if (out.floats)
        fold->arena.has_failed |=
            !kd_multiply_floats(out.floats, left.floats, right.floats, is_right_transposed, m, n, k);
    else
        kd_multiply_doubles(out.doubles, left.doubles, false, right.doubles, is_right_transposed, m, n, k);
}

/* Returns the observations of a target of the batch. */
static const float *get_observations(const ridge_fold *fold, size_t target) {
    return fold->ridge->y + (fold->first_target + target) * fold->ridge->row_starts[fold->ridge->row_count];
}

/* Sets means: [block_count] to those of the training observations in `y`. */
static void average_training_blocks(double *means, const ridge_fold *fold, const float *y) {
    const kd_ridge *ridge = fold->ridge;
    const kd_ridge_basis *basis = &fold->basis;
    size_t test_start = ridge->row_starts[basis->test_start];
    size_t test_end = ridge->row_starts[basis->test_start + basis->test_count];
    memset(means, 0, ridge->block_count * sizeof *means);
    if (ridge->block_count == 1) {
        double sum = 0;
#pragma omp simd reduction(+ : sum)
        for (size_t i = 0; i < test_start; i++)
            sum += y[i];
#pragma omp simd reduction(+ : sum)
        for (size_t i = test_end; i < ridge->row_starts[ridge->row_count]; i++)
            sum += y[i];
        means[0] = sum;
    } else { /* each block sums to 0, so its training part sums to minus its test part */
        for (size_t i = test_start; i < test_end; i++)
            means[ridge->blocks[i]] -= y[i];
    }
    for (size_t block = 0; block < ridge->block_count; block++)
        means[block] /= fmax(basis->block_sizes[block], 1);
}

static void load_batch(ridge_fold *fold, size_t target_count) {
    const kd_ridge *ridge = fold->ridge;
    const kd_ridge_basis *basis = &fold->basis;
#pragma omp parallel for schedule(static)
    for (size_t target = 0; target < target_count; target++) {
        const float *y = get_observations(fold, target);
        double *means = fold->means + target * ridge->block_count, squares = 0;
        kd_mixed_array out = fold->y;
        average_training_blocks(means, fold, y);
        for (size_t i = 0; i < basis->row_count; i++) {
            size_t row = kd_get_source_row(basis, i), j = ridge->row_starts[row];
            double value = y[j] - means[ridge->blocks[j]];
            while (++j < ridge->row_starts[row + 1])
                value += y[j] - means[ridge->blocks[j]];
            value *= basis->inverse_roots[i];
            kd_set_mixed(out, target * basis->row_count + i, value);
            squares += value * value;
        }
        fold->squares[target] = squares;
    }
    multiply_arrays(fold, fold->coordinates, fold->y, basis->duals, false, target_count, basis->rank, basis->row_count);
    for (size_t i = 0; i < target_count * ridge->alpha_count; i++)
        fold->scores[i] = NAN;
}

/* Sets row j of fold->shrunk to the coordinates of target active[j] shrunk by penalty alpha_indices[j], or with
 * `is_complement` to the part that the shrinkage removes. */
static void shrink_coordinates(ridge_fold *fold, size_t target_count, bool is_complement) {
#pragma omp parallel for schedule(static)
    for (size_t j = 0; j < target_count; j++)
        for (size_t k = 0; k < fold->basis.rank; k++) {
            double fraction = fold->basis.shrinkage[fold->alpha_indices[j] * fold->basis.rank + k];
            kd_set_mixed(fold->shrunk, j * fold->basis.rank + k,
                         (is_complement ? fraction : 1 - fraction) *
                             kd_get_mixed(fold->coordinates, fold->active[j] * fold->basis.rank + k));
        }
}

static void score_active(ridge_fold *fold, size_t target_count) {
    shrink_coordinates(fold, target_count, fold->basis.is_interpolating);
    multiply_arrays(fold, fold->fitted, fold->shrunk, fold->basis.vectors, true, target_count, fold->basis.row_count,
                    fold->basis.rank);
#pragma omp parallel for schedule(static)
    for (size_t j = 0; j < target_count; j++) {
        const double *weights = fold->basis.weights + fold->alpha_indices[j] * fold->basis.row_count;
        kd_mixed_array y = fold->y, fitted = fold->fitted;
        size_t row_count = fold->basis.row_count;
        size_t target_offset = fold->active[j] * row_count;
        double sum = 0, response_weight = !fold->basis.is_interpolating;
#pragma omp simd reduction(+ : sum)
        for (size_t i = 0; i < row_count; i++) {
            double residual =
                response_weight * kd_get_mixed(y, target_offset + i) - kd_get_mixed(fitted, j * row_count + i);
            sum += weights[i] * residual * residual;
        }
        fold->scores[fold->active[j] * fold->ridge->alpha_count + fold->alpha_indices[j]] = sum;
    }
}

static void score_all(ridge_fold *fold, size_t target_count, size_t alpha) {
    for (uint32_t target = 0; target < target_count; target++) {
        fold->active[target] = target;
        fold->alpha_indices[target] = (uint32_t)alpha;
    }
    score_active(fold, target_count);
}

/* Generalised cross-validation, which gives every row the mean leverage and needs no product with U. */
static void estimate_scores(ridge_fold *fold, size_t target_count) {
    size_t alpha_count = fold->ridge->alpha_count;
#pragma omp parallel for schedule(static)
    for (size_t target = 0; target < target_count; target++) {
        kd_mixed_array coordinates = fold->coordinates;
        double unspanned_squares = fold->squares[target];
        for (size_t k = 0; k < fold->basis.rank; k++)
            unspanned_squares -= pow(kd_get_mixed(coordinates, target * fold->basis.rank + k), 2);
        unspanned_squares = fold->basis.is_interpolating ? 0 : fmax(unspanned_squares, 1e-9 * fold->squares[target]);
        for (size_t alpha_index = 0; alpha_index < alpha_count; alpha_index++) {
            double sum = unspanned_squares;
#pragma omp simd reduction(+ : sum)
            for (size_t k = 0; k < fold->basis.rank; k++)
                sum += pow(fold->basis.shrinkage[alpha_index * fold->basis.rank + k] *
                               kd_get_mixed(coordinates, target * fold->basis.rank + k),
                           2);
            fold->estimates[target * alpha_count + alpha_index] =
                sum / (fold->basis.residual_dof[alpha_index] * fold->basis.residual_dof[alpha_index]);
        }
    }
}

/* Returns the index of the penalty to score next, or alpha_count if the search is finished. The ratio of score to
 * estimate changes slowly, so it is interpolated between the scored penalties. The search ends at a minimum whose
 * neighbours are scored too, or have almost the same degrees of freedom. */
static size_t select_next_penalty(const ridge_fold *fold, const double *scores, const double *estimates) {
    size_t alpha_count = fold->ridge->alpha_count, best = 0;
    double min_score = INFINITY;
    for (size_t alpha_index = 0, below = alpha_count, above = 0; alpha_index < alpha_count; alpha_index++) {
        for (above = kd_max(above, alpha_index); above < alpha_count && isnan(scores[above]);)
            above++;
        below = above == alpha_index ? alpha_index : below;
        double ratio = 1;
        size_t nearest = below < alpha_count ? below : above;
        if (nearest < alpha_count)
            ratio = scores[nearest] / estimates[nearest];
        double span = below < alpha_count && above < alpha_count
                          ? fold->basis.residual_dof[above] - fold->basis.residual_dof[below]
                          : 0;
        if (span > 0) {
            double offset = fold->basis.residual_dof[alpha_index] - fold->basis.residual_dof[below];
            ratio += (scores[above] / estimates[above] - ratio) * offset / span;
        }
        if (estimates[alpha_index] * ratio < min_score) {
            min_score = estimates[alpha_index] * ratio;
            best = alpha_index;
        }
    }
    if (isnan(scores[best]))
        return best;
    size_t next = alpha_count;
    for (size_t alpha_index = best ? best - 1 : 1; alpha_index <= best + 1 && alpha_index < alpha_count;
         alpha_index += 2)
        if (isnan(scores[alpha_index]) &&
            fabs(fold->basis.residual_dof[alpha_index] - fold->basis.residual_dof[best]) >
                1e-6 * fold->basis.residual_dof[best] &&
            (next == alpha_count || estimates[alpha_index] < estimates[next]))
            next = alpha_index;
    return next;
}

static void search_penalties(ridge_fold *fold, size_t target_count) {
    size_t alpha_count = fold->ridge->alpha_count;
    estimate_scores(fold, target_count);
    /* With large leverages the estimate can miss a local minimum, so a few penalties are scored for every target. */
    for (size_t probe = 0; fold->basis.residual_dof[0] < 2 / 3. && probe < PROBE_COUNT; probe++)
        score_all(fold, target_count, probe * (alpha_count - 1) / (PROBE_COUNT - 1));
    for (int iteration = 0; iteration < MAX_ITERATION_COUNT; iteration++) {
        size_t active_count = 0;
        for (uint32_t target = 0; target < target_count; target++) {
            fold->active[active_count] = target;
            fold->alpha_indices[active_count] = (uint32_t)select_next_penalty(fold, fold->scores + target * alpha_count,
                                                                              fold->estimates + target * alpha_count);
            active_count += fold->alpha_indices[active_count] < alpha_count;
        }
        if (active_count == 0)
            return;
        score_active(fold, active_count);
    }
}

/* Gives each target its best penalty, and sets fold->shrunk to the coordinates of its model. */
static void select_penalties(uint32_t *alpha_indices, ridge_fold *fold, size_t target_count) {
    const kd_ridge *ridge = fold->ridge;
    if (ridge->uses_approximation)
        search_penalties(fold, target_count);
    for (size_t alpha_index = 0; !ridge->uses_approximation && alpha_index < ridge->alpha_count; alpha_index++)
        score_all(fold, target_count, alpha_index);
    for (uint32_t target = 0; target < target_count; target++) {
        const double *scores = fold->scores + target * ridge->alpha_count;
        uint32_t best = 0;
        for (uint32_t alpha_index = 1; alpha_index < ridge->alpha_count; alpha_index++)
            best = scores[alpha_index] < scores[best] || isnan(scores[best]) ? alpha_index : best;
        fold->active[target] = target;
        fold->alpha_indices[target] = alpha_indices[fold->first_target + target] = best;
    }
    shrink_coordinates(fold, target_count, false);
}

/* Sets fold->fitted to the product of fold->shrunk with rows: [row_count, rank]. */
static void predict_rows(ridge_fold *fold, kd_mixed_array rows, size_t row_count, size_t target_count) {
    multiply_arrays(fold, fold->fitted, fold->shrunk, rows, true, target_count, row_count, fold->basis.rank);
}

static void write_errors(double *errors, ridge_fold *fold, size_t target_count) {
    const kd_ridge_basis *basis = &fold->basis;
    assert(fold->ridge->block_count == 1 && fold->ridge->row_starts[fold->ridge->row_count] == fold->ridge->row_count);
    predict_rows(fold, basis->test, basis->test_count, target_count);
    for (size_t target = 0; target < target_count; target++) {
        const float *y = get_observations(fold, target) + basis->test_start;
        double sum = 0;
        for (size_t i = 0; i < basis->test_count; i++)
            sum += pow(y[i] - fold->means[target] - kd_get_mixed(fold->fitted, target * basis->test_count + i), 2);
        errors[fold->first_target + target] = sum;
    }
}

static void write_predictions(float *predictions, ridge_fold *fold, size_t target_count) {
    const kd_ridge_basis *basis = &fold->basis;
    predict_rows(fold, basis->raw_test, basis->test_count, target_count);
    for (size_t target = 0; target < target_count; target++)
        for (size_t i = 0; i < basis->test_count; i++)
            predictions[(fold->first_target + target) * fold->ridge->row_count + basis->test_start + i] =
                (float)kd_get_mixed(fold->fitted, target * basis->test_count + i);
}

/* Replaces fold->coordinates by minus the gradient of the squared test error with respect to fold->shrunk. */
static void differentiate_test_error(ridge_fold *fold, size_t target_count) {
    const kd_ridge_basis *basis = &fold->basis;
    const size_t *starts = fold->ridge->row_starts + basis->test_start;
    predict_rows(fold, basis->test, basis->test_count, target_count);
    for (size_t target = 0; target < target_count; target++) {
        const float *y = get_observations(fold, target);
        for (size_t i = 0; i < basis->test_count; i++) {
            double prediction = kd_get_mixed(fold->fitted, target * basis->test_count + i), residual_sum = 0;
            for (size_t j = starts[i]; j < starts[i + 1]; j++)
                residual_sum += y[j] - prediction;
            kd_set_mixed(fold->fitted, target * basis->test_count + i, 2 * residual_sum);
        }
    }
    multiply_arrays(fold, fold->coordinates, fold->fitted, basis->test, false, target_count, basis->rank,
                    basis->test_count);
}

/* More weight on a training row moves the model by the row's residual times its shrunk row of U. The influence is the
 * product of that with the gradient. Overwrites fold->y, fold->coordinates and fold->shrunk. */
static void add_influences(const kd_ridge_output *out, ridge_fold *fold, size_t target_count) {
    enum { CHUNK_SIZE = 512 };
    const kd_ridge_basis *basis = &fold->basis;
    kd_mixed_array residuals = fold->y, fitted = fold->fitted;
    differentiate_test_error(fold, target_count);
    predict_rows(fold, basis->vectors, basis->row_count, target_count);
#pragma omp parallel for simd schedule(static) firstprivate(residuals, fitted)
    for (size_t i = 0; i < target_count * basis->row_count; i++)
        kd_set_mixed(residuals, i, kd_get_mixed(residuals, i) - kd_get_mixed(fitted, i));
    shrink_coordinates(fold, target_count, false);
    predict_rows(fold, basis->vectors, basis->row_count, target_count);
    const size_t ends[] = {0, basis->test_start, basis->row_count}; /* of the rows before and after the test rows */
#pragma omp parallel firstprivate(residuals, fitted)
    for (size_t part = 0; part < 2; part++)
#pragma omp for schedule(static, 1) nowait
        for (size_t first = ends[part]; first < ends[part + 1]; first += CHUNK_SIZE)
            for (size_t target = 0; target < target_count; target++) {
                double influences[CHUNK_SIZE];
                size_t count = kd_min(CHUNK_SIZE, ends[part + 1] - first), offset = target * basis->row_count + first;
                const float *scales = basis->residual_scales + fold->alpha_indices[target] * basis->row_count + first;
#pragma omp simd
                for (size_t i = 0; i < count; i++)
                    influences[i] = scales[i] * kd_get_mixed(residuals, offset + i) * kd_get_mixed(fitted, offset + i);
                kd_add_to_groups(out->influences + kd_get_source_row(basis, first), fold->ridge->row_count,
                                 out->memberships, fold->first_target + target, influences, count);
            }
}

static kd_status fit_batches(const kd_ridge_output *out, ridge_fold *fold, kd_error *error) {
    const kd_ridge *ridge = fold->ridge;
    const kd_ridge_basis *basis = &fold->basis;
    kd_arena *arena = &fold->arena;
    size_t batch_count = (ridge->target_count + MAX_BATCH_SIZE - 1) / MAX_BATCH_SIZE;
    size_t batch_size = (ridge->target_count + batch_count - 1) / batch_count;
    fold->y = kd_allocate_mixed(arena, ridge, kd_multiply_saturating(batch_size, basis->row_count));
    fold->fitted = kd_allocate_mixed(arena, ridge,
                                     kd_multiply_saturating(batch_size, kd_max(basis->row_count, basis->test_count)));
    fold->coordinates = kd_allocate_mixed(arena, ridge, batch_size * basis->rank);
    fold->shrunk = kd_allocate_mixed(arena, ridge, batch_size * basis->rank);
    fold->means = KD_NEW(arena, double, batch_size * ridge->block_count);
    fold->squares = KD_NEW(arena, double, batch_size);
    fold->scores = KD_NEW(arena, double, batch_size * ridge->alpha_count);
    fold->estimates = KD_NEW(arena, double, batch_size * ridge->alpha_count);
    fold->active = KD_NEW(arena, uint32_t, batch_size);
    fold->alpha_indices = KD_NEW(arena, uint32_t, batch_size);
    for (; !arena->has_failed && fold->first_target < ridge->target_count; fold->first_target += batch_size) {
        kd_progress progress = ridge->progress;
        progress.done += fold->first_target;
        KD_CHECK(kd_report_progress(ridge->context, progress, error));
        size_t target_count = kd_min(batch_size, ridge->target_count - fold->first_target);
        load_batch(fold, target_count);
        select_penalties(out->alpha_indices, fold, target_count);
        if (out->errors) {
            write_errors(out->errors, fold, target_count);
        } else {
            write_predictions(out->predictions, fold, target_count);
            add_influences(out, fold, target_count);
        }
    }
    return KD_ARENA_STATUS(arena, error);
}

kd_status kd_ridge_fit_fold(const kd_ridge_output *out, const kd_ridge *ridge, size_t test_start, size_t test_end,
                            kd_error *error) {
    kd_status status;
    ridge_fold fold = {.ridge = ridge};
    KD_TRY(kd_ridge_basis_new(&fold.basis, &fold.arena, ridge, test_start, test_end, !out->errors, error));
    KD_TRY(fit_batches(out, &fold, error));
done:
    kd_arena_free(&fold.arena);
    return status;
}
