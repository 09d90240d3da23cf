/* Resampling as Pillow and PyTorch do it. */
#ifndef KD_ENCODERS_RESIZE_H
#define KD_ENCODERS_RESIZE_H

#include "encoders/bitmap.h"

typedef enum kd_filter {
    KD_BILINEAR,
    KD_BICUBIC,      /* this and KD_BILINEAR antialias when they downscale, as in Pillow */
    KD_SHARP_BICUBIC /* PyTorch's without antialiasing: always four taps, with a = -0.75 */
} kd_filter;

/* One axis is resized to `size`, and then cropped to `count` pixels starting at `first`. */
typedef struct kd_crop_range {
    size_t size, first, count;
} kd_crop_range;

/* Matches Pillow's resize() and crop() exactly, but computes only the crop. Pillow 13 resizes the height first if
 * that removes over twice as many pixels as resizing the width; `horizontal_first` disables that, as in Pillow 11.
 * The caller frees out->pixels. */
kd_status kd_bitmap_resize(kd_bitmap *out, const kd_bitmap *in, kd_crop_range horizontal, kd_crop_range vertical,
                           kd_filter filter, bool horizontal_first, kd_error *error);

/* A grid of floats, [height, width, channels], that is read a row at a time. */
typedef struct kd_grid {
    size_t width, height, channel_count;
    void (*read)(float *out, const void *source, size_t first,
                 size_t count); /* copies `count` values from index `first` */
    const void *source;
} kd_grid;

/* kd_bitmap_resize() in floats, into out: [vertical.count, horizontal.count, channel_count]. */
kd_status kd_grid_resize(float *out, const kd_grid *in, kd_crop_range horizontal, kd_crop_range vertical,
                         kd_filter filter, kd_error *error);

#endif
