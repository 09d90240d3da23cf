/* A SIMD register of floats. This is the only file with intrinsics: the kernels in this directory are written once
 * on top of it, and compiled for each instruction set. */
#ifndef KD_COMPUTE_SIMD_VECTOR_H
#define KD_COMPUTE_SIMD_VECTOR_H

#include "core/half.h"

#include <math.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))

#if defined __AVX512F__
#define LANES 16
#define REGISTERS 32
#define EACH_LANE(f)                                                                                                   \
    f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#define X86(name) _mm512_##name
#elif defined __AVX2__
#define LANES 8
#define REGISTERS 16
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#define X86(name) _mm256_##name
#else
#define LANES 4
#define REGISTERS 16
#define EACH_LANE(f) f(0), f(1), f(2), f(3)
#ifdef __x86_64__
#define X86(name) _mm_##name
#endif
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES))); /* a comparison's result: all ones where true */
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef uint16_t hvec __attribute__((vector_size(2 * LANES)));

/* Lane i of the result is lane pattern(i) of the concatenation of a and b. */
#ifdef __clang__
#define SHUFFLE(a, b, pattern) __builtin_shufflevector((a), (b), EACH_LANE(pattern))
#else
#define SHUFFLE(a, b, pattern) __builtin_shuffle((a), (b), (ivec){EACH_LANE(pattern)})
#endif
#define SAME(i) (i)
#define FLIP_1(i) ((i) ^ 1)
#define FLIP_2(i) ((i) ^ 2)
#define FLIP_4(i) (((i) ^ 4) % LANES)
#define FLIP_8(i) (((i) ^ 8) % LANES)
#define ZIP_LOW(i) ((i) / 2 + (i) % 2 * LANES)
#define ZIP_HIGH(i) (ZIP_LOW(i) + LANES / 2)

INLINE ivec get_lane_indices(void) {
    return (ivec){EACH_LANE(SAME)};
}

INLINE vec broadcast_float(float value) {
    return value - (vec){};
}

/* v where the mask is set, else 0. */
INLINE vec mask_lanes(ivec mask, vec v) {
    return (vec)((ivec)v & mask);
}

INLINE vec select_lanes(ivec mask, vec if_true, vec if_false) {
    return (vec)(((ivec)if_true & mask) | ((ivec)if_false & ~mask));
}

INLINE vec abs_lanes(vec v) {
    return (vec)((ivec)v & INT32_MAX);
}

INLINE vec max_lanes(vec a, vec b) {
#ifdef X86
    return X86(max_ps)(a, b);
#else
    return select_lanes(a > b, a, b);
#endif
}

INLINE vec sqrt_lanes(vec v) {
#ifdef X86
    return X86(sqrt_ps)(v);
#else
    for (int i = 0; i < LANES; i++)
        v[i] = sqrtf(v[i]);
    return v;
#endif
}

INLINE float reduce_sum(vec v) {
    if (LANES > 8)
        v += SHUFFLE(v, v, FLIP_8);
    if (LANES > 4)
        v += SHUFFLE(v, v, FLIP_4);
    v += SHUFFLE(v, v, FLIP_2);
    return v[0] + v[1];
}

INLINE float reduce_max(vec v) {
    if (LANES > 8)
        v = max_lanes(v, SHUFFLE(v, v, FLIP_8));
    if (LANES > 4)
        v = max_lanes(v, SHUFFLE(v, v, FLIP_4));
    v = max_lanes(v, SHUFFLE(v, v, FLIP_2));
    return v[0] > v[1] ? v[0] : v[1];
}

/* Bit i is set where lane i of a is at least that of b. */
INLINE unsigned compare_greater_equal(vec a, vec b) {
#if defined __AVX512F__
    return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ);
#elif defined X86
    return (unsigned)X86(movemask_ps)((vec)(a >= b));
#else
    unsigned bits = 0;
    for (int i = 0; i < LANES; i++)
        bits |= (unsigned)(a[i] >= b[i]) << i;
    return bits;
#endif
}

/* 2^x for x <= 0, to a relative 2e-7. Results below 2^-60 are 0, which keeps slow subnormals out of what follows. */
INLINE vec exp2_lanes(vec x) {
    const float rounder = 0x1.8p23F, ln2 = 0.693147181F;
    vec shifted = x + rounder, f = (x - (shifted - rounder)) * ln2;
    vec p = 1 + f * (1 + f * (1 / 2.F + f * (1 / 6.F + f * (1 / 24.F + f * (1 / 120.F + f * (1 / 720.F))))));
    return mask_lanes(~(x < -60), (vec)((uvec)p + ((uvec)shifted << 23)));
}

INLINE void transpose_square(vec rows[LANES]) {
#pragma GCC unroll 4
    for (int round = 1; round < LANES; round *= 2) {
        vec zipped[LANES];
#pragma GCC unroll 8
        for (size_t i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = SHUFFLE(rows[i], rows[i + LANES / 2], ZIP_LOW);
            zipped[2 * i + 1] = SHUFFLE(rows[i], rows[i + LANES / 2], ZIP_HIGH);
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            rows[i] = zipped[i];
    }
}

INLINE vec load_vector(const float *from) {
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void store_vector(float *to, vec v) {
    typedef vec unaligned __attribute__((aligned(4)));
    *(unaligned *)to = v;
}

/* Stores the first `lane_count` lanes, or all if that is past LANES, each rounded to a byte. Each must be in [0, 255].
 */
INLINE void store_bytes(uint8_t *to, size_t lane_count, vec v) {
    ivec rounded = __builtin_convertvector(v + 0.5F, ivec);
#if LANES == 8
    __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128((__m256i)rounded), _mm256_extracti128_si256((__m256i)rounded, 1));
    __m128i bytes = _mm_packus_epi16(halves, halves);
#else
    typedef uint8_t bvec __attribute__((vector_size(LANES)));
    bvec bytes = __builtin_convertvector(rounded, bvec);
#endif
    if (__builtin_expect(lane_count >= LANES, 1))
        memcpy(to, &bytes, LANES);
    else
        memcpy(to, &bytes, lane_count);
}

/* Loads and stores of the first `lane_count` lanes, in float32 and in bf16. A count past LANES means all; lanes that
 * are not loaded are 0. */

#if defined __AVX512F__
INLINE __mmask16 make_lane_mask(size_t lane_count) {
    return (__mmask16)(lane_count >= LANES ? 0xffffU : (1U << lane_count) - 1);
}

INLINE vec load_partial(const float *from, size_t lane_count) {
    if (__builtin_expect(lane_count >= LANES, 1))
        return load_vector(from);
    return _mm512_maskz_loadu_ps(make_lane_mask(lane_count), from);
}

INLINE void store_partial(float *to, size_t lane_count, vec v) {
    if (__builtin_expect(lane_count >= LANES, 1))
        store_vector(to, v);
    else
        _mm512_mask_storeu_ps(to, make_lane_mask(lane_count), v);
}

INLINE vec load_bf16(const uint16_t *from, size_t lane_count) {
    return (vec)((uvec)_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(make_lane_mask(lane_count), from)) << 16);
}

INLINE void store_bf16(uint16_t *to, size_t lane_count, vec v) {
    _mm256_mask_storeu_epi16(to, make_lane_mask(lane_count), _mm512_cvtepi32_epi16((__m512i)KD_ROUND_TO_BF16((uvec)v)));
}
#else
INLINE vec load_partial(const float *from, size_t lane_count) {
    if (__builtin_expect(lane_count >= LANES, 1))
        return load_vector(from);
    vec v = {};
    for (size_t i = 0; i < lane_count; i++)
        v[i] = from[i];
    return v;
}

INLINE void store_partial(float *to, size_t lane_count, vec v) {
    if (__builtin_expect(lane_count >= LANES, 1))
        store_vector(to, v);
    else
        for (size_t i = 0; i < lane_count; i++)
            to[i] = v[i];
}
#endif

#endif
