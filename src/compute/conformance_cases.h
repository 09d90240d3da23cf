/* The cases of the conformance check. Each runs on two devices with the same seed, and every matrix that it created
 * is then compared. */
#ifndef KD_COMPUTE_CONFORMANCE_CASES_H
#define KD_COMPUTE_CONFORMANCE_CASES_H

#include "compute/device.h"
#include "core/random.h"

#include <setjmp.h>

constexpr int KD_MAX_CASE_MATRICES = 32;

typedef struct kd_case_state {
    kd_device *device;
    kd_random random;
    kd_arena arena;
    jmp_buf on_failure;                       /* the longjmp target after a device or allocation failure */
    kd_matrix matrices[KD_MAX_CASE_MATRICES]; /* pairs of a guard and the matrix that it follows */
    size_t matrix_count;
} kd_case_state;

typedef struct kd_conformance_case {
    const char *name;
    void (*run)(kd_case_state *);
} kd_conformance_case;

extern const kd_conformance_case kd_conformance_cases[]; /* terminated by a zeroed entry */

/* Returns the elements of `from`, of any numeric type, as floats in the case's arena. */
float *kd_case_download(kd_case_state *state, kd_matrix from);

#endif
