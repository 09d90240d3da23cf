/* Compares every backend with the reference backend: see src/compute/conformance.h. */
#include "compute/conformance.h"
#include "support.h"

#include <omp.h>
#include <string.h>

static void check_all_seeds(kd_device_plan plan) {
    for (uint64_t seed = 0; seed < KD_CONFORMANCE_SEED_COUNT; seed++) {
        omp_set_num_threads(1 + (int)(seed % 3));
        if (kd_check_operations(plan, seed, &test_error) != KD_OK)
            fail_msg("variant %u, type %d: %s", plan.variant, plan.compute_dtype, test_error.message);
    }
}

static void test_simd_operations_match_reference(void **state) {
    (void)state;
    for (unsigned backend = KD_SIMD_BASELINE; backend <= kd_select_backend(); backend++)
        check_all_seeds(kd_make_host_plan(backend, KD_F32));
    if (kd_select_compute_dtype(KD_PRECISION_AUTO, &(kd_context){}) == KD_BF16)
        check_all_seeds(kd_make_host_plan(kd_select_backend(), KD_BF16));
}

/* On the simulated GPU, unless the tests were built for a real one. */
static void test_cuda_operations_match_reference(void **state) {
    (void)state;
#ifndef KD_WITH_CUDA
    skip();
#endif
    check_all_seeds((kd_device_plan){kd_install_cuda, 0, KD_F32});
    check_all_seeds((kd_device_plan){kd_install_cuda, 3, KD_BF16});
}

static constexpr size_t ROW_COUNT = 151;
static constexpr size_t INPUT_COUNT = 389;
static constexpr size_t OUTPUT_COUNT = 77;

/* Returns [row_count, OUTPUT_COUNT]: the first `row_count` rows of x times the weights, in a fixed summation order. */
static float *multiply_in_fixed_order(kd_backend backend, int thread_count, const float *x, size_t row_count,
                                      const float *weight_values) {
    kd_device *device;
    omp_set_num_threads(thread_count);
    assert_ok(kd_device_open(&device, kd_make_host_plan(backend, KD_F32), &test_error));
    kd_weights weights = {.output_count = OUTPUT_COUNT, .input_count = INPUT_COUNT, .has_fixed_summation_order = true};
    kd_matrix input = kd_device_allocate_matrix(device, row_count, INPUT_COUNT, KD_F32);
    kd_matrix output = kd_device_allocate_matrix(device, row_count, OUTPUT_COUNT, KD_F32);
    float *result = TEST_NEW(float, row_count *OUTPUT_COUNT);
    KD_RUN(device, pack_host_weights, &weights, weight_values);
    KD_RUN(device, upload, input, x);
    KD_RUN(device, apply_linear, output, input, &weights, false);
    KD_RUN(device, download, result, output);
    assert_ok(kd_device_get_status(device, &test_error));
    kd_device_close(device);
    return result;
}

static void test_fixed_order_product_is_independent_of_row_order_and_threads(void **state) {
    (void)state;
    kd_random random = {.key = 1};
    const float *x = draw_floats(&random, ROW_COUNT * INPUT_COUNT, 1);
    const float *weights = draw_floats(&random, OUTPUT_COUNT * INPUT_COUNT, 1);
    float *permuted = TEST_NEW(float, ROW_COUNT *INPUT_COUNT);
    for (size_t row = 0; row < ROW_COUNT; row++)
        memcpy(permuted + row * INPUT_COUNT, x + kd_permute_index(7, row, ROW_COUNT) * INPUT_COUNT,
               INPUT_COUNT * sizeof *x);
    const size_t row_counts[] = {1, 5, 50, ROW_COUNT};
    for (kd_backend backend = KD_SIMD_BASELINE; backend <= kd_select_backend(); backend++) {
        const float *expected = multiply_in_fixed_order(backend, 1, x, ROW_COUNT, weights);
        for (int thread_count = 1; thread_count <= 3; thread_count++)
            for (size_t i = 0; i < KD_LENGTH(row_counts); i++) {
                const float *actual = multiply_in_fixed_order(backend, thread_count, permuted, row_counts[i], weights);
                for (size_t row = 0; row < row_counts[i]; row++)
                    assert_memory_equal(actual + row * OUTPUT_COUNT,
                                        expected + kd_permute_index(7, row, ROW_COUNT) * OUTPUT_COUNT,
                                        OUTPUT_COUNT * sizeof *actual);
            }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(test_simd_operations_match_reference),
                                       TEST(test_cuda_operations_match_reference),
                                       TEST(test_fixed_order_product_is_independent_of_row_order_and_threads)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
