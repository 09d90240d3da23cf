/* The two 16-bit floating-point formats. */
#ifndef KD_CORE_HALF_H
#define KD_CORE_HALF_H

#include <stdint.h>
#include <string.h>

static inline float kd_float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t kd_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float kd_from_bf16(uint16_t half) {
    return kd_float_from_bits((uint32_t)half << 16);
}

/* Rounds float32 bits, or a vector of them, to the nearest bf16, ties to even. */
#define KD_ROUND_TO_BF16(bits) (((bits) + 0x7fffU + (((bits) >> 16) & 1U)) >> 16)

static inline float kd_from_f16(uint16_t half) {
    uint32_t magnitude = (uint32_t)(half & 0x7fffU) << 13, sign = (uint32_t)(half & 0x8000U) << 16;
    /* Multiplying by 2^112 changes the exponent bias from 15 to 127, and normalises subnormals. */
    uint32_t bits = kd_float_bits(kd_float_from_bits(magnitude) * 0x1p112F);
    return kd_float_from_bits(sign | bits | (magnitude >= 0x0f800000U ? 0x7f800000U : 0));
}

#endif
