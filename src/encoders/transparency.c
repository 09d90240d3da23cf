#include "encoders/transparency.h"

#include "core/context.h"

/* The largest difference from the first pixel, in any channel, in an image that counts as a single colour. */
static constexpr int BLANK_TOLERANCE = 4;

static bool is_opaque(const kd_bitmap *bitmap) {
    for (size_t i = 0; i < bitmap->width * bitmap->height; i++)
        if (bitmap->pixels[i].a != 255)
            return false;
    return true;
}

static bool has_single_colour(const kd_bitmap *bitmap) {
    kd_pixel first = bitmap->pixels[0];
    for (const kd_pixel *pixel = bitmap->pixels; pixel < bitmap->pixels + bitmap->width * bitmap->height; pixel++)
        if (abs(pixel->r - first.r) > BLANK_TOLERANCE || abs(pixel->g - first.g) > BLANK_TOLERANCE ||
            abs(pixel->b - first.b) > BLANK_TOLERANCE || abs(pixel->a - first.a) > BLANK_TOLERANCE)
            return false;
    return true;
}

static uint64_t hash_pixels(const kd_bitmap *bitmap) {
    kd_string_view bytes = {(const char *)bitmap->pixels, bitmap->width * bitmap->height * sizeof(kd_pixel)};
    return kd_derive_key(kd_hash_string(bytes), bitmap->width);
}

static uint8_t blend_with_white(uint8_t value, uint8_t alpha) {
    return (uint8_t)(255 - ((255 - value) * alpha + 127) / 255);
}

kd_transparency kd_flatten_bitmap(const kd_bitmap *bitmap, bool plain_pixels) {
    if (is_opaque(bitmap))
        return (kd_transparency){};
    uint64_t source_hash = hash_pixels(bitmap);
    bool had_single_colour = has_single_colour(bitmap);
    for (kd_pixel *pixel = bitmap->pixels, *end = pixel + bitmap->width * bitmap->height; pixel < end; pixel++) {
        uint8_t alpha = plain_pixels ? 255 : pixel->a;
        *pixel = (kd_pixel){blend_with_white(pixel->r, alpha), blend_with_white(pixel->g, alpha),
                            blend_with_white(pixel->b, alpha), 255};
    }
    return (kd_transparency){source_hash, hash_pixels(bitmap), !had_single_colour && has_single_colour(bitmap)};
}

static int compare_flattened_images(const void *left, const void *right) {
    const kd_transparent_image *first = left, *second = right;
    int order = kd_compare_uint64(&first->transparency.flattened_hash, &second->transparency.flattened_hash);
    return order ? order : strcmp(first->path, second->path);
}

void kd_warn_about_transparency(kd_transparent_image *images, size_t image_count, bool plain_pixels,
                                const kd_context *context) {
    const char *cause = plain_pixels ? "transparency is ignored" : "transparency is composited over white";
    const kd_transparent_image *blank = nullptr, *duplicate = nullptr;
    size_t blank_count = 0;
    qsort(images, image_count, sizeof *images, compare_flattened_images);
    for (const kd_transparent_image *image = images; image < images + image_count; image++) {
        if (image->transparency.is_blank) {
            blank = blank ? blank : image;
            blank_count++;
        } else if (image > images && image->transparency.flattened_hash == image[-1].transparency.flattened_hash &&
                   image->transparency.source_hash != image[-1].transparency.source_hash) {
            duplicate = image;
        }
    }
    if (blank)
        kd_emit_warning(context,
                        "%s became blank because %s, such as %s. The features do not show their content; save them on "
                        "an opaque background that contrasts with it.",
                        kd_format_count(blank_count, "image").text, cause, blank->path);
    if (duplicate)
        kd_emit_warning(context,
                        "different images became identical because %s, such as %s and %s. Save them on an opaque "
                        "background that contrasts with their content.",
                        cause, duplicate[-1].path, duplicate->path);
}
