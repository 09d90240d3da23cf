/* Allocating the per-thread memory of libgomp and OpenBLAS in advance, where a failure can be reported. */
#ifndef KD_COMPUTE_THREADS_H
#define KD_COMPUTE_THREADS_H

#include "core/error.h"

/* Like kd_reserve_threads(), but without OpenBLAS's buffers. */
kd_status kd_start_threads(const kd_context *context, kd_error *error);

#endif
