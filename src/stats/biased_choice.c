/* With parameters = (1, first bias, third bias) / temperature, the NLL is convex and the bounds are linear, so Newton's
 * method with a decreasing logarithmic barrier finds the optimum. */
#include "stats/biased_choice.h"

#include "stats/softmax.h"

#include <lapacke.h>
#include <math.h>

static constexpr double BIAS_BOUND = 10;

typedef struct choice_data {
    const double *gaps;
    const uint8_t *chosen_positions;
    size_t trial_count, skip_start, skip_end;
} choice_data;

typedef struct quadratic_model {
    double value, gradient[3], hessian[9];
} quadratic_model;

static void add_rank_one_term(quadratic_model *sum, const double direction[3], double first_derivative,
                              double second_derivative) {
    for (int i = 0; i < 3; i++) {
        sum->gradient[i] += first_derivative * direction[i];
        for (int j = 0; j < 3; j++)
            sum->hessian[3 * i + j] += second_derivative * direction[i] * direction[j];
    }
}

static void add_trial(quadratic_model *sum, const choice_data *data, size_t t, const double parameters[3]) {
    double alternatives[2][3], logits[2], mean[3];
    for (int r = 0, chosen = data->chosen_positions[t]; r < 2; r++) {
        int position = (chosen + 1 + r) % 3;
        alternatives[r][0] = data->gaps[2 * t + r];
        alternatives[r][1] = (position == 0) - (chosen == 0);
        alternatives[r][2] = (position == 2) - (chosen == 2);
        logits[r] = parameters[0] * alternatives[r][0] + parameters[1] * alternatives[r][1] +
                    parameters[2] * alternatives[r][2];
    }
    double max_logit = fmax(0, fmax(logits[0], logits[1]));
    double first = exp(logits[0] - max_logit);
    double second = exp(logits[1] - max_logit);
    double total = exp(-max_logit) + first + second;
    sum->value += max_logit + log(total);
    for (int i = 0; i < 3; i++)
        mean[i] = (first * alternatives[0][i] + second * alternatives[1][i]) / total;
    add_rank_one_term(sum, alternatives[0], 0, first / total);
    add_rank_one_term(sum, alternatives[1], 0, second / total);
    add_rank_one_term(sum, mean, 1, -1);
}

/* The value is infinite outside the bounds. */
static quadratic_model evaluate_objective(const choice_data *data, const double parameters[3], double barrier) {
    const double max_temperature = exp(KD_LOG_TEMPERATURE_BOUND);
    const double constraints[6][4] = {{1, 0, 0, -1 / max_temperature}, {-1, 0, 0, max_temperature},
                                      {BIAS_BOUND, 1, 0, 0},           {BIAS_BOUND, -1, 0, 0},
                                      {BIAS_BOUND, 0, 1, 0},           {BIAS_BOUND, 0, -1, 0}};
    quadratic_model sum = {};
    for (int w = 0; w < 6; w++) {
        double slack = constraints[w][0] * parameters[0] + constraints[w][1] * parameters[1] +
                       constraints[w][2] * parameters[2] + constraints[w][3];
        if (!(slack > 0))
            return (quadratic_model){.value = INFINITY};
        sum.value -= barrier * log(slack);
        add_rank_one_term(&sum, constraints[w], -barrier / slack, barrier / (slack * slack));
    }
    for (size_t t = 0; t < data->trial_count; t++)
        if (t < data->skip_start || t >= data->skip_end)
            add_trial(&sum, data, t, parameters);
    return sum;
}

static void minimise_objective(double parameters[3], const choice_data *data, double barrier) {
    quadratic_model current = evaluate_objective(data, parameters, barrier);
    for (int iteration = 0; iteration < 100; iteration++) {
        double newton_step[3] = {current.gradient[0], current.gradient[1], current.gradient[2]}, next[3], step_size = 1;
        if (LAPACKE_dposv_work(LAPACK_COL_MAJOR, 'L', 3, 1, current.hessian, 3, newton_step, 3) != 0)
            return;
        double decrement = newton_step[0] * current.gradient[0] + newton_step[1] * current.gradient[1] +
                           newton_step[2] * current.gradient[2];
        double previous_value = current.value;
        if (decrement < 1e-3 * barrier)
            return;
        do {
            for (int i = 0; i < 3; i++)
                next[i] = parameters[i] - step_size * newton_step[i];
            current = evaluate_objective(data, next, barrier);
        } while (!(current.value <= previous_value - 0.1 * step_size * decrement) && (step_size /= 2) > 1e-9);
        if (!(current.value <= previous_value))
            return;
        for (int i = 0; i < 3; i++)
            parameters[i] = next[i];
    }
}

double kd_biased_choice_fit(double *nll, const double *gaps, const uint8_t *chosen_positions, size_t trial_count,
                            size_t fold_count) {
    static const double barriers[] = {1e-1, 1e-3, 1e-5, 1e-8};
    double start[3] = {1, 0, 0}, temperature = 1;
    choice_data data = {gaps, chosen_positions, trial_count, 0, 0};
    minimise_objective(start, &data, barriers[0]);
    for (size_t run = 0; run <= (fold_count > 1 ? fold_count : 0); run++) { /* all the trials, and then each fold */
        double parameters[3] = {start[0], start[1], start[2]};
        data.skip_start = run ? trial_count * (run - 1) / fold_count : 0;
        data.skip_end = trial_count * run / fold_count;
        for (size_t i = 0; i < sizeof barriers / sizeof *barriers; i++)
            minimise_objective(parameters, &data, barriers[i]);
        temperature = run ? temperature : 1 / parameters[0];
        for (size_t t = data.skip_start; t < (fold_count > 1 ? data.skip_end : trial_count); t++) {
            quadratic_model trial_term = {};
            add_trial(&trial_term, &data, t, parameters);
            nll[t] = kd_clip_nll(trial_term.value);
        }
    }
    return temperature;
}
