/* Prints the CPU's peak FLOP/s in large matrix products, as JSON. Other benchmarks are reported as fractions of it. */
#include "compute/device.h"
#include "core/random.h"
#include <math.h>
#include <omp.h>
#include <stdio.h>

static constexpr int ROW_COUNT = 2048;
static constexpr int WIDTH = 768;
static constexpr int REPEAT_COUNT = 200;

static double measure_peak_rate(kd_type compute_dtype) {
    kd_device *device;
    float *values = kd_alloc((size_t)ROW_COUNT * WIDTH, sizeof *values);
    if (!values || kd_device_open(&device, kd_make_host_plan(kd_select_backend(), compute_dtype), nullptr) != KD_OK)
        abort();
    kd_random random = {};
    for (size_t i = 0; i < (size_t)ROW_COUNT * WIDTH; i++)
        values[i] = (float)kd_random_normal(&random);
    kd_matrix staged = kd_device_allocate_matrix(device, ROW_COUNT, WIDTH, KD_F32),
              out = kd_device_allocate_matrix(device, ROW_COUNT, WIDTH, KD_F32);
    kd_weights weights = {.output_count = WIDTH, .input_count = WIDTH, .type = compute_dtype};
    KD_RUN(device, upload, staged, values);
    KD_RUN(device, pack_weights, &weights, kd_slice_rows(staged, 0, WIDTH), false);
    kd_matrix x =
        kd_device_convert_matrix(device, staged, kd_device_allocate_conversion_buffer(device, ROW_COUNT, WIDTH));
    double min_seconds = INFINITY;
    for (int repeat = 0; repeat < REPEAT_COUNT; repeat++) {
        double start_time = omp_get_wtime();
        KD_RUN(device, apply_linear, out, x, &weights, false);
        min_seconds = fmin(min_seconds, omp_get_wtime() - start_time);
    }
    double rate = device->flop / REPEAT_COUNT / min_seconds;
    kd_device_close(device);
    free(values);
    return rate;
}

int main(void) {
    printf("{\"f32\": %.0f", measure_peak_rate(KD_F32));
    if (kd_select_compute_dtype(KD_PRECISION_AUTO, &(kd_context){}) == KD_BF16)
        printf(", \"bf16\": %.0f", measure_peak_rate(KD_BF16));
    puts("}");
    return 0;
}
