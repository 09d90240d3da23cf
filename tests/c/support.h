/* Helpers that the C tests share. */
#ifndef KD_TESTS_SUPPORT_H
#define KD_TESTS_SUPPORT_H

#include "core/random.h"
#include "learn/objective.h"

/* cmocka needs these three first. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <math.h>

extern kd_error test_error;

#define assert_ok(call)                                                                                                \
    do {                                                                                                               \
        if ((call) != KD_OK) {                                                                                         \
            fail_msg("%s", test_error.message);                                                                        \
            abort();                                                                                                   \
        }                                                                                                              \
    } while (0)

#define assert_below(what, value, bound)                                                                               \
    do {                                                                                                               \
        double measured = (value);                                                                                     \
        if (!(measured < (bound)))                                                                                     \
            fail_msg("%s: %g is not below %g", (what), measured, (double)(bound));                                     \
    } while (0)

/* Zeroed memory that lasts until the test's teardown, free_test_memory(). */
#define TEST_NEW(type, count) ((type *)allocate_test_memory((count) * sizeof(type)))
#define TEST(function) cmocka_unit_test_teardown(function, free_test_memory)
void *allocate_test_memory(size_t byte_count);
int free_test_memory(void **state);
extern kd_arena test_arena;

/* Returns |actual - expected| / |expected| in the Euclidean norm, or |actual| if `expected` is 0. */
double compute_relative_error(const float *actual, const float *expected, size_t value_count);

float *draw_floats(kd_random *random, size_t value_count, double deviation);

/* A learner on a device, with one batch. */
typedef struct learner_fixture {
    kd_device *device;
    kd_learner *learner;
    const kd_layout *layout;
    kd_batch batch;
    kd_pass pass;
    float *predictions;
} learner_fixture;

typedef struct fixture_data {
    kd_learner_shape shape;
    size_t image_count, input_width;
    const float *features;        /* [images, inputs] */
    const float *rows, *outcomes; /* [episodes, trials]; a trial is positive if its outcome is not 0 */
    float scale;
} fixture_data;

void open_fixture(learner_fixture *fixture, kd_backend backend, kd_type compute_dtype, const fixture_data *data);

/* Returns the loss at `weights`, or at the pass's current weights if that is nullptr, and writes its gradients. */
double run_fixture(learner_fixture *fixture, float *gradients, const float *weights, bool has_outcome_loss);
void close_fixture(learner_fixture *fixture);

#endif
