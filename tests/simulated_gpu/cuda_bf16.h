#ifndef KD_SIMULATED_CUDA_BF16_H
#define KD_SIMULATED_CUDA_BF16_H

#include "core/half.h"

typedef uint16_t __nv_bfloat16;
#define __bfloat162float kd_from_bf16

inline __nv_bfloat16 __float2bfloat16(float value) {
    return value == value ? (uint16_t)KD_ROUND_TO_BF16(kd_float_bits(value)) : 0x7fff;
}

#endif
