/* Converts a bitmap to the input of an encoder. */
#ifndef KD_ENCODERS_PREPROCESS_H
#define KD_ENCODERS_PREPROCESS_H

#include "encoders/resize.h"

typedef struct kd_preprocessing {
    size_t resize_size; /* of the shorter axis, or of both if `squash` is set */
    size_t crop_size;   /* of the central square that is then cropped */
    bool squash;
    bool floor_offset;     /* round the crop's offset down, as transformers does; torchvision rounds half to even */
    bool resize_in_float;  /* do not round the resized pixels to bytes */
    bool horizontal_first; /* see kd_bitmap_resize() */
    kd_filter filter;
    double scale, mean[3], deviation[3]; /* a value is (byte * scale - mean) / deviation */
} kd_preprocessing;

/* Returns a nonzero hash of the sizes, the filter and the normalisation. It omits the three flags that only change
 * rounding. Files store this hash, so the function must not change. */
uint64_t kd_hash_preprocessing(const kd_preprocessing *preprocessing);

/* Resizes and centre-crops `in`. The caller frees out->pixels. */
kd_status kd_resize_and_crop(kd_bitmap *out, const kd_bitmap *in, const kd_preprocessing *preprocessing,
                             kd_error *error);

/* Resizes, crops and normalises `in` into out: [patch_count, 3 * patch_size * patch_size]. The patches are in
 * row-major order, and each is [channel, row, column]. */
kd_status kd_preprocess_patches(float *out, const kd_bitmap *in, const kd_preprocessing *preprocessing,
                                size_t patch_size, kd_error *error);

#endif
