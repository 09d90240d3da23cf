/* Decoded images. */
#ifndef KD_ENCODERS_BITMAP_H
#define KD_ENCODERS_BITMAP_H

#include "core/memory.h"
#include "core/string_view.h"

constexpr int KD_MAX_PIXELS = 200 * 1000 * 1000;

#define KD_IMAGE_FORMAT_NAMES "JPEG, PNG, WebP, TIFF, GIF, BMP, PBM, PGM and PPM"

typedef struct kd_transparency kd_transparency;

typedef struct kd_pixel {
    uint8_t r, g, b, a;
} kd_pixel;

typedef struct kd_bitmap {
    size_t width, height;
    kd_pixel *pixels; /* row-major from the top left; free it with free() */
} kd_bitmap;

/* Returns whether the extension or the contents of `path` are those of a common image format. Decoding may still
 * fail. */
bool kd_is_image(const char *path);

/* Decodes the image at `path` as a viewer displays it: with its EXIF orientation applied, composited over white, and
 * with 16-bit grey scaled. With `plain_pixels`, decodes it as Pillow's convert("RGB") does. The alpha channel of the
 * result is unspecified. */
kd_status kd_bitmap_load(kd_bitmap *out, const char *path, bool plain_pixels, kd_error *error);

/* kd_bitmap_load() for the `contents` of the file at `path`. `transparency` receives the effect of removing alpha. */
kd_status kd_bitmap_decode(kd_bitmap *out, kd_transparency *transparency, kd_string_view contents, const char *path,
                           bool plain_pixels, kd_error *error);

/* Sets every pixel of `bitmap` to `colour`. */
void kd_bitmap_fill(const kd_bitmap *bitmap, kd_pixel colour);

/* Encodes `bitmap` as a JPEG file. The caller frees out->start. */
kd_status kd_bitmap_encode_jpeg(kd_string_view *out, const kd_bitmap *bitmap, kd_error *error);

#endif
