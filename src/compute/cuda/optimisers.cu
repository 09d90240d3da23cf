#include "compute/cuda/kernels.cuh"

static void sum_squares(kd_device *device, double *sum, kd_matrix vector) {
    enum { PARTITION_COUNT = 1024 };
    kd_workspace workspace(device);
    size_t chunk_length = vector.column_count / PARTITION_COUNT + LANES,
           chunk_count = (vector.column_count + chunk_length - 1) / chunk_length;
    kd_matrix chunk_sums = workspace.allocate_matrix(1, chunk_count);
    float host_sums[PARTITION_COUNT] = {0};
    for_each_row(
        device, chunk_count, ON_GPU(size_t chunk) {
            float squares = sum_columns(chunk_length, [&](size_t i) {
                float x = chunk * chunk_length + i < vector.column_count
                              ? load_element(vector, 0, chunk * chunk_length + i)
                              : 0;
                return x * x;
            });
            if (is_first_lane())
                store_element(chunk_sums, 0, chunk, squares);
        });
    KD_RUN(device, download, host_sums, chunk_sums);
    *sum = 0;
    for (float squares : host_sums)
        *sum += squares;
}

__device__ static float update_denominator(const kd_matrix &v, size_t r, size_t c, float gradient, float beta2,
                                           float bias_correction) {
    float mean = beta2 * load_element(v, r, c) + (1 - beta2) * gradient * gradient;
    store_element(v, r, c, mean);
    return sqrtf(mean * bias_correction) + KD_ADAM_EPSILON;
}

static void step_schedule_free(kd_device *device, kd_matrix y, kd_matrix z, kd_matrix v, kd_matrix gradient,
                               kd_schedule_free step) {
    for_each_element(
        device, 1, y.column_count, ON_GPU(size_t, size_t c) {
            float g = load_element(gradient, 0, c) * step.clip;
            float u = g / update_denominator(v, 0, c, g, step.beta2, step.bias_correction) +
                      step.decay * load_element(y, 0, c);
            add_element(y, 0, c, step.mix * (load_element(z, 0, c) - load_element(y, 0, c)) + step.y_rate * u);
            add_element(z, 0, c, -step.z_rate * u);
        });
}

static void interpolate_vectors(kd_device *device, kd_matrix out, kd_matrix a, kd_matrix b, float fraction) {
    for_each_element(
        device, 1, out.column_count, ON_GPU(size_t, size_t c) {
            store_element(out, 0, c,
                          load_element(a, 0, c) + fraction * (load_element(b, 0, c) - load_element(a, 0, c)));
        });
}

static void step_adam(kd_device *device, kd_matrix values, kd_matrix m, kd_matrix v, kd_matrix gradient, kd_adam step) {
    for_each_element(
        device, values.row_count, values.column_count, ON_GPU(size_t r, size_t c) {
            float g = load_element(gradient, r, c), mean = step.beta1 * load_element(m, r, c) + (1 - step.beta1) * g;
            store_element(m, r, c, mean);
            add_element(values, r, c,
                        -step.rate * mean / update_denominator(v, r, c, g, step.beta2, step.bias_correction));
        });
    for_each_row(
        device, step.normalise_rows ? values.row_count : 0, ON_GPU(size_t r) {
            float length = sqrtf(sum_columns(values.column_count, [&](size_t c) {
                return load_element(values, r, c) * load_element(values, r, c);
            }));
            EACH_COLUMN (c, length > 0 ? values.column_count : 0)
                store_element(values, r, c, load_element(values, r, c) / length);
        });
}

void kd_cuda_install_optimisers(kd_ops *ops) {
    ops->sum_squares = sum_squares;
    ops->step_schedule_free = step_schedule_free;
    ops->interpolate_vectors = interpolate_vectors;
    ops->step_adam = step_adam;
}
