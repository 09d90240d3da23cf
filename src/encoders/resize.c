#include "encoders/resize.h"

#include <math.h>

static constexpr int FRACTION_BITS = 22;
static constexpr int BAND_WIDTH = 16;

/* The filter of one axis: output i is a weighted sum of count[i] inputs, starting at first[i]. */
typedef struct filter_taps {
    size_t output_count, max_tap_count; /* max_tap_count is the stride of the weights */
    size_t *first, *count;
    double *weights;
    int32_t *fixed_weights;
    size_t low, high; /* the range of inputs that any output uses */
} filter_taps;

static long clamp_long(long value, long min, long max) {
    long lower_bounded = value < min ? min : value;
    return lower_bounded > max ? max : lower_bounded;
}

static double evaluate_kernel(kd_filter filter, double x) {
    double a = filter == KD_BICUBIC ? -0.5 : -0.75;
    x = fabs(x);
    if (filter == KD_BILINEAR)
        return x < 1 ? 1 - x : 0;
    if (x < 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

/* Computes the taps of `output`. Pillow drops taps beyond an edge; PyTorch's filter without antialiasing clamps them
 * to it. */
static void compute_tap_weights(filter_taps *taps, size_t output, double centre, double filter_scale,
                                size_t input_count, kd_filter filter) {
    double support = (filter == KD_BILINEAR ? 1 : 2) * filter_scale, sum = 0,
           *weights = taps->weights + output * taps->max_tap_count;
    long from = (long)floor(centre - support + 0.5), to = (long)(centre + support + 0.5);
    long first = clamp_long(from, 0, (long)input_count), end = clamp_long(to, 0, (long)input_count);
    for (long j = from; j < to; j++) {
        long clamped = clamp_long(j, first, end - 1);
        double weight = clamped == j || filter == KD_SHARP_BICUBIC
                            ? evaluate_kernel(filter, ((double)j - centre + 0.5) * (1 / filter_scale))
                            : 0;
        weights[clamped - first] += weight;
        sum += weight;
    }
    taps->first[output] = (size_t)first;
    taps->count[output] = (size_t)(end - first);
    for (size_t k = 0; k < taps->count[output]; k++) {
        weights[k] /= sum;
        taps->fixed_weights[output * taps->max_tap_count + k] =
            (int32_t)(weights[k] * (1 << FRACTION_BITS) + copysign(0.5, weights[k]));
    }
}

static bool make_taps(filter_taps *taps, kd_arena *arena, size_t input_count, kd_crop_range range, kd_filter filter) {
    double scale = (double)input_count / (double)range.size,
           filter_scale = filter == KD_SHARP_BICUBIC ? 1 : fmax(scale, 1);
    *taps = (filter_taps){.output_count = range.count,
                          .max_tap_count = input_count == range.size ? 1 : 4 * (size_t)ceil(filter_scale) + 1};
    taps->first = KD_NEW(arena, size_t, range.count);
    taps->count = KD_NEW(arena, size_t, range.count);
    taps->weights = KD_NEW(arena, double, kd_multiply_saturating(range.count, taps->max_tap_count));
    taps->fixed_weights = KD_NEW(arena, int32_t, kd_multiply_saturating(range.count, taps->max_tap_count));
    if (arena->has_failed)
        return false;
    for (size_t i = 0; i < range.count; i++) {
        if (input_count != range.size) {
            compute_tap_weights(taps, i, ((double)(range.first + i) + 0.5) * scale, filter_scale, input_count, filter);
            continue;
        }
        taps->first[i] = range.first + i;
        taps->count[i] = 1;
        taps->weights[i] = 1;
        taps->fixed_weights[i] = 1 << FRACTION_BITS;
    }
    taps->low = taps->first[0];
    taps->high = taps->first[range.count - 1] + taps->count[range.count - 1];
    return true;
}

/* Computes one output for each of BAND_WIDTH adjacent pixels. Consecutive inputs are `stride` pixels apart. */
#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static void blend_band(kd_pixel *out, const kd_pixel *in, size_t stride, const int32_t *weights, size_t tap_count) {
    int32_t sums[4 * BAND_WIDTH];
    for (size_t i = 0; i < KD_LENGTH(sums); i++)
        sums[i] = 1 << (FRACTION_BITS - 1);
    for (size_t k = 0; k < tap_count; k++, in += stride)
#pragma omp simd
        for (size_t i = 0; i < KD_LENGTH(sums); i++)
            sums[i] += weights[k] * ((const uint8_t *)in)[i];
    for (size_t i = 0; i < KD_LENGTH(sums); i++) {
        int32_t value = sums[i] < 0 ? 0 : sums[i] >> FRACTION_BITS;
        ((uint8_t *)out)[i] = (uint8_t)(value > 255 ? 255 : value);
    }
}

/* Rows or columns of pixels: pixel i of line l is pixels[l * line_step + i * step]. */
typedef struct lines {
    kd_pixel *pixels;
    size_t line_step, step;
} lines;

/* Resamples `line_count` lines whose first pixel is input taps->low. Each band of lines is transposed into `band`, so
 * that one vector kernel serves both axes. */
static void resample_lines(lines out, lines in, size_t line_count, const filter_taps *taps, kd_pixel *band) {
    for (size_t first = 0; first < line_count; first += BAND_WIDTH) {
        size_t band_line_count = kd_min(BAND_WIDTH, line_count - first);
        for (size_t i = 0; i < taps->high - taps->low; i++)
            for (size_t line = 0; line < band_line_count; line++)
                band[i * BAND_WIDTH + line] = in.pixels[(first + line) * in.line_step + i * in.step];
        for (size_t i = 0; i < taps->output_count; i++) {
            kd_pixel result[BAND_WIDTH];
            blend_band(result, band + (taps->first[i] - taps->low) * BAND_WIDTH, BAND_WIDTH,
                       taps->fixed_weights + i * taps->max_tap_count, taps->count[i]);
            for (size_t line = 0; line < band_line_count; line++)
                out.pixels[(first + line) * out.line_step + i * out.step] = result[line];
        }
    }
}

kd_status kd_bitmap_resize(kd_bitmap *out, const kd_bitmap *in, kd_crop_range horizontal, kd_crop_range vertical,
                           kd_filter filter, bool horizontal_first, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    filter_taps x, y;
    kd_pixel *result = kd_alloc(horizontal.count * vertical.count, sizeof *result);
    KD_TRY(KD_ALLOCATED(result && make_taps(&x, &arena, in->width, horizontal, filter) &&
                            make_taps(&y, &arena, in->height, vertical, filter),
                        error));
    /* The result of the first pass is rounded, so the order matters. */
    bool vertical_first = !horizontal_first && vertical.size < in->height &&
                          in->height + 2 * horizontal.size > vertical.size + 2 * in->width;
    const filter_taps *first_pass = vertical_first ? &y : &x, *second_pass = vertical_first ? &x : &y;
    size_t used_line_count = second_pass->high - second_pass->low;
    kd_pixel *intermediate =
        KD_NEW(&arena, kd_pixel, kd_multiply_saturating(used_line_count, first_pass->output_count));
    kd_pixel *band = KD_NEW(&arena, kd_pixel, kd_max(used_line_count, first_pass->high - first_pass->low) * BAND_WIDTH);
    KD_TRY(KD_ARENA_STATUS(&arena, error));
    kd_pixel *corner = in->pixels + y.low * in->width + x.low;
    resample_lines((lines){intermediate, first_pass->output_count, 1},
                   vertical_first ? (lines){corner, 1, in->width} : (lines){corner, in->width, 1}, used_line_count,
                   first_pass, band);
    resample_lines(vertical_first ? (lines){result, horizontal.count, 1} : (lines){result, 1, horizontal.count},
                   (lines){intermediate, 1, first_pass->output_count}, first_pass->output_count, second_pass, band);
    *out = (kd_bitmap){horizontal.count, vertical.count, result};
    result = nullptr;
done:
    free(result);
    kd_arena_free(&arena);
    return status;
}

/* Resamples in: [inputs from taps->low, size] to out: [taps->output_count, size]. */
static void resample_floats(float *out, const float *in, size_t size, const filter_taps *taps) {
    memset(out, 0, taps->output_count * size * sizeof *out);
    for (size_t i = 0; i < taps->output_count; i++)
        for (size_t k = 0; k < taps->count[i]; k++)
            for (size_t c = 0; c < size; c++)
                out[i * size + c] +=
                    (float)taps->weights[i * taps->max_tap_count + k] * in[(taps->first[i] - taps->low + k) * size + c];
}

kd_status kd_grid_resize(float *out, const kd_grid *in, kd_crop_range horizontal, kd_crop_range vertical,
                         kd_filter filter, kd_error *error) {
    kd_status status;
    kd_arena arena = {};
    filter_taps x, y;
    KD_TRY(KD_ALLOCATED(make_taps(&x, &arena, in->width, horizontal, filter) &&
                            make_taps(&y, &arena, in->height, vertical, filter),
                        error));
    size_t length = (x.high - x.low) * in->channel_count, resized = horizontal.count * in->channel_count;
    float *row = KD_NEW(&arena, float, length),
          *intermediate = KD_NEW(&arena, float, kd_multiply_saturating(y.high - y.low, resized));
    KD_TRY(KD_ARENA_STATUS(&arena, error));
    for (size_t r = y.low; r < y.high; r++) {
        in->read(row, in->source, (r * in->width + x.low) * in->channel_count, length);
        resample_floats(intermediate + (r - y.low) * resized, row, in->channel_count, &x);
    }
    resample_floats(out, intermediate, resized, &y);
done:
    kd_arena_free(&arena);
    return status;
}
