#include "compute/conformance.h"

#include "compute/conformance_cases.h"
#include "compute/host.h"

#include <math.h>

/* Runs `test_case` on the device of `state`, and sets values[i] to the contents of state->matrices[i]. */
static kd_status run_case(float **values, kd_case_state *state, const kd_conformance_case *test_case, uint64_t seed,
                          kd_error *error) {
    kd_arena_free(&state->arena);
    state->random = (kd_random){.key = kd_derive_key(seed, (uint64_t)(test_case - kd_conformance_cases))};
    state->matrix_count = 0;
    if (setjmp(state->on_failure) == 0) {
        test_case->run(state);
        for (size_t i = 0; i < state->matrix_count; i++)
            values[i] = kd_case_download(state, state->matrices[i]);
    }
    KD_CHECK(KD_ARENA_STATUS(&state->arena, error));
    return kd_device_get_status(state->device, error);
}

static kd_status compare_case(kd_case_state *tested, kd_case_state *reference, const kd_conformance_case *test_case,
                              uint64_t seed, kd_error *error) {
    float *actual[KD_MAX_CASE_MATRICES] = {}, *expected[KD_MAX_CASE_MATRICES] = {};
    KD_CHECK(run_case(actual, tested, test_case, seed, error));
    KD_CHECK(run_case(expected, reference, test_case, seed, error));
    for (size_t i = 0; i < tested->matrix_count && actual[i] && expected[i]; i++) {
        double squared_error = 0, squared_norm = 0;
        for (size_t k = 0; k < tested->matrices[i].row_count * tested->matrices[i].column_count; k++) {
            squared_error += pow((double)actual[i][k] - expected[i][k], 2);
            squared_norm += pow(expected[i][k], 2);
        }
        double relative_error = sqrt(squared_norm > 0 ? squared_error / squared_norm : squared_error);
        bool is_guard = i % 2 == 0;
        double tolerance = tested->device->compute_dtype == KD_BF16 ? 6e-3 : 1e-5;
        if (!(relative_error <= (is_guard ? 0 : tolerance)))
            return KD_FAIL(error, KD_ERROR_NUMERIC,
                           "in the conformance case \"%s\" with seed %u, %s %zu has a relative error of %.2g",
                           test_case->name, (unsigned)seed, is_guard ? "guard" : "matrix", i / 2, relative_error);
    }
    return KD_OK;
}

kd_status kd_check_operations(kd_device_plan plan, uint64_t seed, kd_error *error) {
    kd_status status;
    kd_case_state tested = {}, reference = {};
    KD_TRY(kd_device_open(&tested.device, plan, error));
    KD_TRY(kd_device_open(&reference.device, (kd_device_plan){kd_install_reference, 0, KD_F32}, error));
    for (const kd_conformance_case *test_case = kd_conformance_cases; test_case->name; test_case++)
        KD_TRY(compare_case(&tested, &reference, test_case, seed, error));
done:
    kd_arena_free(&tested.arena);
    kd_arena_free(&reference.arena);
    kd_device_close(tested.device);
    kd_device_close(reference.device);
    return status;
}
