/* One decoder for each format, and what they share. */
#ifndef KD_ENCODERS_DECODERS_H
#define KD_ENCODERS_DECODERS_H

#include "encoders/bitmap.h"

/* The state of one decoding. A decoder outputs pixels in their stored orientation, with straight alpha. The caller
 * frees them. */
typedef struct kd_decoding {
    const char *path;
    kd_string_view contents;
    bool plain_pixels;
    kd_error *error;

    size_t max_pixels_per_byte; /* a decoder may lower this bound on the compression of a large image */

    kd_bitmap bitmap;
    unsigned orientation; /* EXIF's, from 1 to 8; or 0 */
    bool has_alpha;
} kd_decoding;

kd_status kd_decode_jpeg(kd_decoding *decoding);
kd_status kd_decode_png(kd_decoding *decoding);
kd_status kd_decode_webp(kd_decoding *decoding);
kd_status kd_decode_tiff(kd_decoding *decoding);
kd_status kd_decode_gif(kd_decoding *decoding);
kd_status kd_decode_bmp(kd_decoding *decoding);
kd_status kd_decode_netpbm(kd_decoding *decoding);

/* Calls the decoder for the format of decoding->contents. Fails if there is none. */
kd_status kd_decode_any_format(kd_decoding *decoding);

/* Each returns whether the bytes after the format's two-byte magic are plausible. */
bool kd_has_bmp_header(kd_string_view contents);
bool kd_has_netpbm_header(kd_string_view contents);

/* Allocates decoding->bitmap. Fails if the dimensions exceed the limits. */
kd_status kd_decoding_begin(kd_decoding *decoding, size_t width, size_t height);

#define KD_FAIL_CORRUPT(decoding, cause)                                                                               \
    KD_FAIL((decoding)->error, KD_ERROR_INPUT, "%s: cannot read the image: %s", (decoding)->path, (cause))
#define KD_FAIL_TRUNCATED(decoding) KD_FAIL_CORRUPT((decoding), "the file is truncated")

/* Reads the orientation from an EXIF block, unless plain_pixels is set. */
void kd_decoding_read_exif(kd_decoding *decoding, kd_string_view exif);

static inline uint8_t kd_convert_16_bit_grey(const kd_decoding *decoding, unsigned value) {
    return (uint8_t)(decoding->plain_pixels ? kd_min(value, 255) : (value + 128) / 257);
}

/* Returns sample `index` of samples of 1, 2, 4 or 8 bits, which fill each byte from its most significant bit. */
static inline size_t kd_unpack_sample(const char *bytes, size_t index, size_t bit_count) {
    size_t first_bit = index * bit_count;
    return ((uint8_t)bytes[first_bit / 8] >> (8 - bit_count - first_bit % 8)) & ((1U << bit_count) - 1);
}

/* Converts inverted CMYK, in which 255 means no ink, to RGB. */
static inline kd_pixel kd_convert_cmyk(unsigned c, unsigned m, unsigned y, unsigned k) {
    return (kd_pixel){(uint8_t)((c * k + 127) / 255), (uint8_t)((m * k + 127) / 255), (uint8_t)((y * k + 127) / 255),
                      255};
}

#endif
