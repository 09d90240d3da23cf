#include "core/random.h"

#include <math.h>

double kd_random_normal(kd_random *random) {
    double radius = sqrt(-2 * log(kd_random_uniform(random)));
    return radius * cos(2 * M_PI * kd_random_uniform(random));
}

/* A Feistel network permutes the next power of two, with cycle walking to stay in range. Halves of a few bits mix
 * slowly, so small counts get more rounds. */
uint32_t kd_permute_index(uint64_t key, size_t position, size_t count) {
    unsigned bit_count = count <= 16 ? 4 : 64 - (unsigned)__builtin_clzll(count - 1);
    unsigned low_bit_count = bit_count / 2, round_count = bit_count < 8 ? 12 : 4;
    uint64_t low_mask = (1ULL << low_bit_count) - 1, high_mask = (1ULL << (bit_count - low_bit_count)) - 1,
             value = position;
    do {
        uint64_t low = value & low_mask, high = value >> low_bit_count;
        for (uint64_t round = 0; round < round_count; round += 2) {
            high = (high + kd_mix_bits(key + (round << 32) + low)) & high_mask;
            low = (low + kd_mix_bits(key + ((round + 1) << 32) + high)) & low_mask;
        }
        value = high << low_bit_count | low;
    } while (value >= count);
    return (uint32_t)value;
}
