/* Removing an image's alpha channel, and detecting the images whose content is lost by that. */
#ifndef KD_ENCODERS_TRANSPARENCY_H
#define KD_ENCODERS_TRANSPARENCY_H

#include "encoders/bitmap.h"

/* Zeroed for an opaque image. Checkpoints store it, so it has no padding. */
struct kd_transparency {
    uint64_t source_hash, flattened_hash; /* of the pixels before and after alpha is removed */
    uint64_t is_blank;                    /* 1 if only the flattened pixels have a single colour */
};

/* Makes `bitmap` opaque: by compositing it over white or, with `plain_pixels`, by ignoring alpha. */
kd_transparency kd_flatten_bitmap(const kd_bitmap *bitmap, bool plain_pixels);

typedef struct kd_transparent_image {
    kd_transparency transparency;
    const char *path;
} kd_transparent_image;

/* Emits a warning if any of `images` became blank, and one if different images became identical. Reorders `images`. */
void kd_warn_about_transparency(kd_transparent_image *images, size_t image_count, bool plain_pixels,
                                const kd_context *context);

#endif
