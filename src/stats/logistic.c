#include "stats/logistic.h"

#include "stats/linear.h"

#include <cblas.h>
#include <lapacke.h>
#include <math.h>
#include <string.h>

enum { FOLD_COUNT = 5, GRID_SIZE = 10, MAX_ITERATION_COUNT = 200 };

static constexpr double TOLERANCE = 1e-7; /* on the logits */

/* The weights are the points times `dual`. At the optimum, dual = C (label - probability), and it sums to 0. A Newton
 * step solves a system with I + S gram S, where S^2 is the curvature of the loss. Any S gives a descent direction, so a
 * stale one is reused while the steps shrink quickly, and a new point only adds a row to the Cholesky factor. */
typedef struct logistic_fit {
    const double *gram, *labels;
    kd_penalty_criterion criterion;
    size_t stride, point_count, factored_count;
    double inverse_penalty, intercept;
    double *dual, *logits, *root, *factor;     /* root is S's diagonal */
    double *solutions, *logit_step, *residual; /* [2, stride], [stride] and [stride] */
    double *inverse_diagonal; /* of the factored matrix, from the first `inverted_count` rows of the factor's inverse */
    size_t inverted_count;
} logistic_fit;

static double compute_curvature_root(const logistic_fit *fit, double logit) {
    double odds = exp(-fabs(logit));
    return sqrt(fit->inverse_penalty * fmax(odds / ((1 + odds) * (1 + odds)), 1e-14));
}

static void update_factor(logistic_fit *fit) {
    size_t first_new_row = fit->factored_count;
    for (size_t i = first_new_row; i < fit->point_count; i++) {
        double *row = fit->factor + i * fit->stride;
        fit->root[i] = compute_curvature_root(fit, fit->logits[i]);
        for (size_t j = 0; j <= i; j++)
            row[j] = fit->root[i] * fit->root[j] * fit->gram[i * fit->stride + j];
        row[i] += 1;
        if (first_new_row == 0)
            continue;
        cblas_dtrsv(CblasRowMajor, CblasLower, CblasNoTrans, CblasNonUnit, (int)i, fit->factor, (int)fit->stride, row,
                    1);
        row[i] = sqrt(fmax(row[i] - kd_compute_dot(row, row, i), 1));
    }
    if (first_new_row == 0)
        LAPACKE_dpotrf_work(LAPACK_COL_MAJOR, 'U', (int)fit->point_count, fit->factor, (int)fit->stride);
    fit->inverted_count = kd_min(fit->inverted_count, first_new_row);
    fit->factored_count = fit->point_count;
    memcpy(fit->solutions + fit->stride, fit->root, fit->point_count * sizeof *fit->root);
}

static void solve_with_factor(const logistic_fit *fit, double *vector) {
    cblas_dtrsv(CblasRowMajor, CblasLower, CblasNoTrans, CblasNonUnit, (int)fit->point_count, fit->factor,
                (int)fit->stride, vector, 1);
    cblas_dtrsv(CblasRowMajor, CblasLower, CblasTrans, CblasNonUnit, (int)fit->point_count, fit->factor,
                (int)fit->stride, vector, 1);
}

/* Returns the objective's slope at `step_size` along the step in fit->solutions and fit->logit_step. Updates
 * fit->residual. */
static double compute_slope(const logistic_fit *fit, double step_size, double intercept_step) {
    double slope = 0;
    for (size_t i = 0; i < fit->point_count; i++) {
        double optimal_dual =
            fit->inverse_penalty * (fit->labels[i] - 1 / (1 + exp(-fit->logits[i] - step_size * fit->logit_step[i])));
        double dual = fit->dual[i] + step_size * fit->solutions[i];
        fit->residual[i] = optimal_dual - dual;
        slope += dual * (fit->logit_step[i] - intercept_step) - optimal_dual * fit->logit_step[i];
    }
    return slope;
}

/* Returns the maximum change of a logit under the full step. */
static double take_newton_step(logistic_fit *fit) {
    size_t point_count = fit->point_count;
    double *direction = fit->solutions;
    double *intercept_solution = fit->solutions + fit->stride;
    double total = 0;
    double max_change = 0;
    double initial_slope = 0;
    for (size_t i = 0; i < point_count; i++) {
        direction[i] = fit->residual[i] / fit->root[i];
        total += fit->dual[i];
    }
    solve_with_factor(fit, direction);
    double intercept_step = (kd_compute_dot(fit->root, direction, point_count) + total) /
                            kd_compute_dot(fit->root, intercept_solution, point_count);
    for (size_t i = 0; i < point_count; i++)
        direction[i] = fit->root[i] * (direction[i] - intercept_step * intercept_solution[i]);
    cblas_dgemv(CblasRowMajor, CblasNoTrans, (int)point_count, (int)point_count, 1, fit->gram, (int)fit->stride,
                direction, 1, 0, fit->logit_step, 1);
    for (size_t i = 0; i < point_count; i++) {
        fit->logit_step[i] += intercept_step;
        max_change = fabs(fit->logit_step[i]) > max_change ? fabs(fit->logit_step[i]) : max_change;
        initial_slope -= fit->residual[i] * fit->logit_step[i] + fit->dual[i] * intercept_step;
    }
    double step_size = 1;
    while (compute_slope(fit, step_size, intercept_step) > -initial_slope / 2 && step_size * max_change > 1e-3)
        step_size /= 2;
    for (size_t i = 0; i < point_count; i++) {
        fit->dual[i] += step_size * direction[i];
        fit->logits[i] += step_size * fit->logit_step[i];
    }
    fit->intercept += step_size * intercept_step;
    return max_change;
}

static bool run_newton(logistic_fit *fit, double tolerance) {
    compute_slope(fit, 0, 0);
    double previous_change = INFINITY;
    for (int iteration = 0; iteration < MAX_ITERATION_COUNT; iteration++) {
        if (fit->factored_count < fit->point_count) {
            update_factor(fit);
            solve_with_factor(fit, fit->solutions + fit->stride);
        }
        double max_change = take_newton_step(fit);
        if (max_change < tolerance)
            return true;
        fit->factored_count = max_change > 0.25 * previous_change || max_change > 1 ? 0 : fit->factored_count;
        previous_change = fit->factored_count ? max_change : INFINITY;
    }
    return false;
}

static void reset_fit(logistic_fit *fit, const double *gram, const double *labels, size_t point_count) {
    fit->gram = gram;
    fit->labels = labels;
    fit->point_count = point_count;
    fit->factored_count = 0;
    fit->intercept = 0;
    memset(fit->dual, 0, fit->stride * sizeof *fit->dual);
    memset(fit->logits, 0, fit->stride * sizeof *fit->logits);
}

static double predict_logit(const logistic_fit *fit, size_t point) {
    return fit->intercept + kd_compute_dot(fit->gram + point * fit->stride, fit->dual, fit->point_count);
}

/* scratch: [stride, stride]. */
static void update_inverse_diagonal(logistic_fit *fit, double *scratch) {
    size_t count = fit->point_count, stride = fit->stride;
    bool is_new_factor = fit->inverted_count == 0;
    if (is_new_factor) {
        memcpy(scratch, fit->factor, count * stride * sizeof *scratch);
        LAPACKE_dtrtri_work(LAPACK_COL_MAJOR, 'U', 'N', (int)count, scratch, (int)stride);
    }
    for (size_t i = fit->inverted_count; i < count; i++) {
        double *row = scratch + i * stride;
        if (!is_new_factor) {
            memset(row, 0, i * sizeof *row);
            row[i] = 1;
            cblas_dtrsv(CblasRowMajor, CblasLower, CblasTrans, CblasNonUnit, (int)i + 1, fit->factor, (int)stride, row,
                        1);
        }
        fit->inverse_diagonal[i] = 0;
        for (size_t j = 0; j <= i; j++)
            fit->inverse_diagonal[j] += row[j] * row[j];
    }
    fit->inverted_count = count;
}

/* Sets each point's influence on the next point's logit: one Newton step from the fit to the fit without that point. */
static void compute_influences(float *influences, logistic_fit *fit, double *scratch) {
    size_t count = fit->point_count;
    const double *intercept_solution = fit->solutions + fit->stride;
    double *solution = fit->solutions;
    update_inverse_diagonal(fit, scratch);
    for (size_t i = 0; i < count; i++)
        solution[i] = fit->root[i] * fit->gram[count * fit->stride + i];
    solve_with_factor(fit, solution);
    double intercept_precision = kd_compute_dot(fit->root, intercept_solution, count);
    double intercept = (1 - kd_compute_dot(fit->root, solution, count)) / intercept_precision;
    for (size_t i = 0; i < count; i++) {
        double cross_leverage = (solution[i] + intercept * intercept_solution[i]) / fit->root[i];
        double leverage_complement = fit->inverse_diagonal[i] - pow(intercept_solution[i], 2) / intercept_precision;
        influences[i] = (float)(fit->dual[i] * cross_leverage / fmax(leverage_complement, 1e-9));
    }
}

static double get_grid_value(int index) {
    return pow(10, -4 + 8.0 * index / (GRID_SIZE - 1));
}

/* Reproduces scikit-learn's StratifiedKFold without shuffling. The points, sorted by class in order of appearance, are
 * assigned round-robin to give each fold its quota of a class. Each class then fills the folds in order. */
static void assign_folds(size_t *folds, const double *labels, size_t point_count) {
    for (size_t class_index = 0, assigned_count = 0; class_index < 2; class_index++) {
        size_t quota[FOLD_COUNT] = {}, fold = 0;
        for (size_t i = 0; i < point_count; i++)
            if ((labels[i] != labels[0]) == class_index)
                quota[assigned_count++ % FOLD_COUNT]++;
        for (size_t i = 0; i < point_count; i++) {
            if ((labels[i] != labels[0]) != class_index)
                continue;
            while (quota[fold] == 0 && fold + 1 < FOLD_COUNT)
                fold++;
            folds[i] = fold;
            quota[fold]--;
        }
    }
}

static bool has_both_labels(const double *labels, size_t point_count) {
    for (size_t i = 1; i < point_count; i++)
        if (labels[i] != labels[0])
            return true;
    return false;
}

/* Adds the fold's score under each C. The points are reordered so that the held-out ones come last. */
static bool score_fold(double *scores, logistic_fit *fit, const double *gram, const double *labels, const size_t *folds,
                       size_t fold, size_t *order, double *reordered) {
    size_t point_count = fit->stride, training_count = 0, last = point_count;
    double *reordered_labels = reordered + point_count * point_count;
    for (size_t i = 0; i < point_count; i++)
        order[folds[i] == fold ? --last : training_count++] = i;
    for (size_t i = 0; i < point_count; i++) {
        reordered_labels[i] = labels[order[i]];
        for (size_t j = 0; j < training_count; j++)
            reordered[i * point_count + j] = gram[order[i] * point_count + order[j]];
    }
    reset_fit(fit, reordered, reordered_labels, training_count);
    for (int grid_index = 0;
         grid_index < GRID_SIZE && training_count < point_count && has_both_labels(reordered_labels, training_count);
         grid_index++) {
        fit->inverse_penalty = get_grid_value(grid_index);
        fit->factored_count = 0;
        if (!run_newton(fit, 100 * TOLERANCE))
            return false;
        for (size_t i = training_count; i < point_count; i++) {
            double logit = predict_logit(fit, i), margin = reordered_labels[i] > 0 ? logit : -logit;
            scores[grid_index] += fit->criterion == KD_BY_LOG_LOSS ? fmin(margin, 0) - log1p(exp(-fabs(margin)))
                                                                   : ((logit > 0) == (reordered_labels[i] > 0)) /
                                                                         (double)(point_count - training_count);
        }
    }
    return true;
}

kd_status kd_predict_online_logistic(double *logits, float *influences, const double *gram, const double *labels,
                                     size_t point_count, kd_penalty_criterion criterion, kd_error *error) {
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    logistic_fit fit = {.criterion = criterion, .stride = point_count};
    double **vectors[] = {&fit.dual,      &fit.logits,          &fit.root, &fit.logit_step, &fit.residual,
                          &fit.solutions, &fit.inverse_diagonal};
    double scores[GRID_SIZE] = {};
    for (size_t i = 0; i < KD_LENGTH(vectors); i++)
        *vectors[i] = KD_NEW(&arena, double, 2 * point_count);
    fit.factor = KD_NEW(&arena, double, kd_multiply_saturating(point_count, point_count));
    double *reordered = KD_NEW(&arena, double, kd_multiply_saturating(point_count + 1, point_count));
    size_t *folds = KD_NEW(&arena, size_t, 2 * point_count);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    assign_folds(folds, labels, point_count);
    bool has_converged = true;
    int best = 0;
    for (size_t fold = 0; fold < FOLD_COUNT && has_converged; fold++)
        has_converged = score_fold(scores, &fit, gram, labels, folds, fold, folds + point_count, reordered);
    for (int g = 1; g < GRID_SIZE; g++)
        best = scores[g] > scores[best] + 1e-9 ? g : best;
    reset_fit(&fit, gram, labels, 0);
    fit.inverse_penalty = get_grid_value(best);
    for (size_t t = 0; t < point_count && has_converged; t++) {
        fit.point_count = t;
        bool is_fitted = has_both_labels(labels, t);
        has_converged = !is_fitted || run_newton(&fit, TOLERANCE);
        if (influences && is_fitted && has_converged)
            compute_influences(influences + t * (t - 1) / 2, &fit, reordered);
        logits[t] = fit.logits[t] = predict_logit(&fit, t);
    }
    if (!has_converged)
        return KD_FAIL(error, KD_ERROR_NUMERIC,
                       "logistic regression did not converge; are the features on an extreme scale?");
    return KD_OK;
}
