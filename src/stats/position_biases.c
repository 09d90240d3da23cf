#include "stats/position_biases.h"

#include <math.h>

/* Takes a Newton step for each position's bias. Adding one constant to all three changes nothing, and the curvature in
 * the other directions is about 3 / 2 of the diagonal's. */
static void estimate_biases(kd_position_biases *biases, const kd_choice_data *data, size_t participant, double beta,
                            size_t test_fold) {
    constexpr double MIN_PRECISION = 0.1;
    constexpr double MAX_LOGIT = 300;
    double gradient[3] = {}, curvature[3] = {};
    for (size_t trial = data->starts[participant]; trial < data->starts[participant + 1]; trial++) {
        if (trial % data->fold_count == test_fold)
            continue;
        size_t chosen = data->chosen_positions[trial];
        double odds[3] = {biases->weights[0], biases->weights[1], biases->weights[2]};
        for (size_t r = 0; r < 2; r++)
            odds[(chosen + 1 + r) % 3] *= exp(fmin(beta * data->gaps[2 * trial + r], MAX_LOGIT));
        for (size_t position = 0; position < 3; position++) {
            double probability = odds[position] / (odds[0] + odds[1] + odds[2]);
            gradient[position] += (position == chosen) - probability;
            curvature[position] += probability * (1 - probability);
        }
    }
    for (size_t position = 0; position < 3; position++) {
        double precision = biases->precisions[position] = 1.5 * curvature[position] + MIN_PRECISION;
        biases->estimates[position] = log(biases->weights[position]) + gradient[position] / precision;
    }
}

/* The prior has a mean for each position, and one variance from DerSimonian and Laird's moment estimator. */
void kd_update_position_biases(kd_position_biases *biases, const kd_choice_data *data, const double *betas,
                               size_t test_fold) {
    constexpr double MAX_STEP = 2;
    size_t count = data->participant_count;
#pragma omp parallel for schedule(dynamic, 8) if (data->starts[count] > 20000)
    for (size_t participant = 0; participant < count; participant++)
        estimate_biases(&biases[participant], data, participant, betas[participant], test_fold);
    double means[3], excess_squares = 0, weight = 0;
    for (size_t position = 0; position < 3; position++) {
        double total = 0, squared_total = 0, sum = 0, squares = 0;
        for (const kd_position_biases *participant = biases; participant < biases + count; participant++) {
            double precision = participant->precisions[position], estimate = participant->estimates[position];
            total += precision;
            squared_total += precision * precision;
            sum += precision * estimate;
            squares += precision * estimate * estimate;
        }
        means[position] = sum / total;
        excess_squares += squares - sum * sum / total - 2 * (double)(count - 1) / 3; /* 2 of 3 biases are free */
        weight += total - squared_total / total;
    }
    double variance = count > 1 ? 1.5 * fmax(excess_squares, 0) / weight : 0;
    for (kd_position_biases *participant = biases; participant < biases + count; participant++)
        for (size_t position = 0; position < 3; position++) {
            double reliability = variance / (variance + 1 / participant->precisions[position]);
            double bias = means[position] + reliability * (participant->estimates[position] - means[position]);
            participant->weights[position] *=
                exp(fmin(fmax(bias - log(participant->weights[position]), -MAX_STEP), MAX_STEP));
        }
}
