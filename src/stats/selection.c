/* Random-effects Bayesian model selection (Stephan and others 2009; Rigoux and others 2014). */
#include "core/memory.h"
#include "stats/special.h"

#include <kindred/eval.h>
#include <math.h>
#include <string.h>

enum { MAX_ITERATION_COUNT = 5000 };

typedef struct model_selection {
    size_t model_count, participant_count;
    double prior;
    double *evidence; /* [participant_count, model_count]: likelihoods, relative to each participant's best */
    double *alpha;    /* the Dirichlet posterior over the models' frequencies */
    double *expected; /* each model's expected log frequency under it */
    double *weight;
    double *previous_alpha, *intermediate_alpha; /* alpha, two updates and one update ago */
} model_selection;

static void update_expectations(model_selection *selection) {
    double total = selection->prior * (double)selection->model_count + (double)selection->participant_count;
    for (size_t model = 0; model < selection->model_count; model++) {
        selection->expected[model] = kd_compute_digamma(selection->alpha[model]) - kd_compute_digamma(total);
        selection->weight[model] = fmax(exp(selection->expected[model]), 1e-300);
    }
}

static double compute_weighted_evidence(const model_selection *selection, size_t participant) {
    double sum = 0;
    for (size_t model = 0; model < selection->model_count; model++)
        sum += selection->evidence[participant * selection->model_count + model] * selection->weight[model];
    return sum;
}

/* Copies alpha to `saved_alpha`, and updates it from each participant's posterior over the models. */
static void update_alpha(model_selection *selection, double *saved_alpha) {
    update_expectations(selection);
    memcpy(saved_alpha, selection->alpha, selection->model_count * sizeof *saved_alpha);
    for (size_t model = 0; model < selection->model_count; model++)
        selection->alpha[model] = selection->prior;
    for (size_t participant = 0; participant < selection->participant_count; participant++) {
        double scale = 1 / compute_weighted_evidence(selection, participant);
        for (size_t model = 0; model < selection->model_count; model++)
            selection->alpha[model] +=
                selection->evidence[participant * selection->model_count + model] * selection->weight[model] * scale;
    }
}

/* With similar models, the plain updates need about as many iterations as there are participants. So two updates are
 * extrapolated (SQUAREM; Varadhan and Roland 2008), by at most a tenth of any alpha, which preserves the fixed point
 * that they approach. Returns the norm of the first update. */
static double take_squarem_step(model_selection *selection) {
    update_alpha(selection, selection->previous_alpha);
    update_alpha(selection, selection->intermediate_alpha);
    double step_squares = 0, curvature_squares = 0;
    for (size_t model = 0; model < selection->model_count; model++) {
        selection->intermediate_alpha[model] -= selection->previous_alpha[model];
        selection->alpha[model] -= selection->previous_alpha[model] + 2 * selection->intermediate_alpha[model];
        step_squares += selection->intermediate_alpha[model] * selection->intermediate_alpha[model];
        curvature_squares += selection->alpha[model] * selection->alpha[model];
    }
    double step_length = curvature_squares > 0 ? fmin(sqrt(step_squares / curvature_squares), 1e6) : 1;
    for (size_t model = 0; model < selection->model_count; model++)
        while (step_length > 1 && step_length * (2 * fabs(selection->intermediate_alpha[model]) +
                                                 step_length * fabs(selection->alpha[model])) >
                                      selection->previous_alpha[model] / 10)
            step_length /= 2;
    step_length = fmax(step_length, 1);
    for (size_t model = 0; model < selection->model_count; model++)
        selection->alpha[model] =
            selection->previous_alpha[model] +
            step_length * (2 * selection->intermediate_alpha[model] + step_length * selection->alpha[model]);
    update_alpha(selection, selection->previous_alpha);
    return sqrt(step_squares);
}

static void fit_frequencies(model_selection *selection) {
    for (size_t model = 0; model < selection->model_count; model++)
        selection->alpha[model] =
            selection->prior + (double)selection->participant_count / (double)selection->model_count;
    for (int iteration = 0; iteration < MAX_ITERATION_COUNT &&
                            take_squarem_step(selection) > 1e-11 * (double)selection->participant_count;)
        iteration++;
    update_expectations(selection);
}

/* The Bayesian omnibus risk: the posterior probability that all models are equally frequent. */
static double compute_omnibus_risk(const model_selection *selection) {
    double model_count = (double)selection->model_count;
    double free_energy_difference = 0; /* the free energy of unequal frequencies over that of equal ones */
    for (size_t participant = 0; participant < selection->participant_count; participant++) {
        double mean = 0;
        for (size_t model = 0; model < selection->model_count; model++)
            mean += selection->evidence[participant * selection->model_count + model] / model_count;
        free_energy_difference += log(compute_weighted_evidence(selection, participant) / mean);
    }
    free_energy_difference +=
        kd_compute_log_gamma(selection->prior * model_count) -
        kd_compute_log_gamma(selection->prior * model_count + (double)selection->participant_count);
    for (size_t model = 0; model < selection->model_count; model++)
        free_energy_difference += (selection->prior - selection->alpha[model]) * selection->expected[model] +
                                  kd_compute_log_gamma(selection->alpha[model]) -
                                  kd_compute_log_gamma(selection->prior);
    return 1 / (1 + exp(free_energy_difference));
}

/* Returns the probability that `model` is the most frequent, that is, that its gamma variate is the largest. The
 * integral is over the variate's logarithm, on a sinh grid that is centred on the mode and scaled to its width. */
static double compute_exceedance_probability(const model_selection *selection, size_t model) {
    enum { STEP_COUNT = 500 };
    const double step = 0.02;
    const double alpha = selection->alpha[model];
    const double width = 1 / sqrt(fmax(alpha, 1));
    const double log_normaliser = kd_compute_log_gamma(alpha);
    double sum = 0;
    for (int i = -STEP_COUNT; i <= STEP_COUNT; i++) {
        double log_x = log(fmax(alpha, 1)) + width * sinh(i * step);
        double term = exp(alpha * log_x - exp(log_x) - log_normaliser) * width * cosh(i * step) * step;
        for (size_t other = 0; other < selection->model_count && term > 1e-18; other++)
            if (other != model)
                term *= kd_compute_gamma_cdf(selection->alpha[other], log_x);
        sum += term;
    }
    return sum;
}

kd_status kd_group_pxp(double *pxp, const double *nll, size_t model_count, size_t participant_count, double prior,
                       kd_error *error) {
    if (model_count == 0 || participant_count == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "a group comparison needs models and participants, but has %zu and %zu",
                       model_count, participant_count);
    if (prior != 0)
        KD_CHECK(kd_check_range("--prior", prior, 0.001, 1000, error));
    for (size_t i = 0; i < model_count * participant_count; i++)
        if (!isfinite(nll[i]))
            return KD_FAIL(error, KD_ERROR_INPUT, "the NLL of model %zu for participant %zu is not finite",
                           i / participant_count, i % participant_count);
    [[gnu::cleanup(kd_arena_free)]] kd_arena arena = {};
    model_selection selection = {.model_count = model_count,
                                 .participant_count = participant_count,
                                 .prior = prior != 0 ? prior : 1 / (double)model_count};
    selection.evidence = KD_NEW(&arena, double, kd_multiply_saturating(model_count, participant_count));
    double **vectors[] = {&selection.alpha, &selection.expected, &selection.weight, &selection.previous_alpha,
                          &selection.intermediate_alpha};
    for (size_t i = 0; i < KD_LENGTH(vectors); i++)
        *vectors[i] = KD_NEW(&arena, double, model_count);
    KD_CHECK(KD_ARENA_STATUS(&arena, error));
    for (size_t participant = 0; participant < participant_count; participant++) {
        double min_nll = INFINITY;
        for (size_t model = 0; model < model_count; model++)
            min_nll = fmin(min_nll, nll[model * participant_count + participant]);
        for (size_t model = 0; model < model_count; model++)
            selection.evidence[participant * model_count + model] =
                exp(min_nll - nll[model * participant_count + participant]);
    }
    fit_frequencies(&selection);
    double risk = compute_omnibus_risk(&selection);
    double total = 0;
    for (size_t model = 0; model < model_count; model++) {
        pxp[model] = compute_exceedance_probability(&selection, model);
        total += pxp[model];
    }
    for (size_t model = 0; model < model_count; model++)
        pxp[model] = (1 - risk) * pxp[model] / total + risk / (double)model_count;
    return KD_OK;
}
