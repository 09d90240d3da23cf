#include "learn/optimiser.h"

#include <math.h>

static constexpr double BETA1 = 0.9;
static constexpr double BETA2 = 0.999;

kd_status kd_optimiser_new(kd_optimiser *optimiser, kd_device *device, const float *values, size_t size, double rate,
                           size_t warmup_step_count, kd_error *error) {
    *optimiser = (kd_optimiser){.device = device, .rate = rate, .warmup_step_count = warmup_step_count};
    kd_matrix *vectors[] = {&optimiser->y, &optimiser->z, &optimiser->v, &optimiser->gradients};
    for (size_t i = 0; i < KD_LENGTH(vectors); i++)
        *vectors[i] = kd_device_allocate_matrix(device, 1, size, KD_F32);
    KD_RUN(device, upload, optimiser->y, values);
    KD_RUN(device, upload, optimiser->z, values);
    return kd_device_get_status(device, error);
}

/* Returns the weight of `step` in the average: its squared learning rate, divided by the sum of those up to it. */
static double compute_averaging_weight(double step, double warmup) {
    double warmup_steps_taken = fmin(step, warmup), sum = step - warmup_steps_taken;
    if (warmup_steps_taken > 0)
        sum += warmup_steps_taken * (warmup_steps_taken + 1) * (2 * warmup_steps_taken + 1) / (6 * warmup * warmup);
    return (step < warmup ? step * step / (warmup * warmup) : 1) / sum;
}

bool kd_optimiser_step(kd_optimiser *optimiser) {
    double squares = 0;
    KD_RUN(optimiser->device, sum_squares, &squares, optimiser->gradients);
    if (!isfinite(squares))
        return false;
    double step = (double)++optimiser->step_count, warmup = (double)optimiser->warmup_step_count,
           averaging_weight = compute_averaging_weight(step, warmup);
    double rate = optimiser->rate * (step < warmup ? step / warmup : 1);
    kd_schedule_free settings = {.clip = (float)fmin(1, 1 / (sqrt(squares) + 1e-6)),
                                 .beta2 = (float)BETA2,
                                 .bias_correction = (float)(1 / (1 - pow((float)BETA2, step))),
                                 .mix = (float)averaging_weight,
                                 .y_rate = (float)(rate * (BETA1 * (1 - averaging_weight) - 1)),
                                 .z_rate = (float)rate};
    size_t split = optimiser->decay > 0 ? optimiser->undecayed_count : optimiser->y.column_count;
    for (size_t first = 0, count = split; count > 0; first += count, count = optimiser->y.column_count - first) {
        KD_RUN(optimiser->device, step_schedule_free, kd_slice_columns(optimiser->y, first, count),
               kd_slice_columns(optimiser->z, first, count), kd_slice_columns(optimiser->v, first, count),
               kd_slice_columns(optimiser->gradients, first, count), settings);
        settings.decay = (float)optimiser->decay;
    }
    return true;
}

void kd_optimiser_average(const kd_optimiser *optimiser, kd_matrix out) {
    KD_RUN(optimiser->device, interpolate_vectors, out, optimiser->y, optimiser->z, (float)(1 - 1 / BETA1));
}
