#include "encoders/decoders.h"

#include <stdio.h>
#include <tiffio.h>

static constexpr int CAUSE_SIZE = 1024; /* the size that TIFFRGBAImageBegin() requires */

typedef struct tiff_reader {
    TIFFRGBAImage image; /* must be first: callbacks cast its pointer to this structure */
    const kd_decoding *decoding;
} tiff_reader;

#if TIFFLIB_VERSION >= 20221213
static int store_message(TIFF *tiff, void *cause, const char *module, const char *format, va_list arguments) {
    (void)tiff, (void)module;
    if (cause)
        vsnprintf(cause, CAUSE_SIZE, format, arguments);
    return 1;
}

static TIFF *open_tiff(const char *path, char *cause) {
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    if (!options)
        return nullptr;
    TIFFOpenOptionsSetErrorHandlerExtR(options, store_message, cause);
    TIFFOpenOptionsSetWarningHandlerExtR(options, store_message, nullptr);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options, 8 * (tmsize_t)KD_MAX_PIXELS);
    TIFF *tiff = TIFFOpenExt(path, "r", options);
    TIFFOpenOptionsFree(options);
    return tiff;
}
#else
/* Before libtiff 4.5 the handlers are global to the process, so they are not changed. */
#define open_tiff(path, cause) TIFFOpen((path), "r")
#endif

/* Returns sample `index` of `pixel`, or its high byte if it has 16 bits. */
static unsigned get_sample(const TIFFRGBAImage *image, const unsigned char *pixel, size_t index) {
    return image->bitspersample == 16 ? pixel[2 * index + 1] : pixel[index];
}

static kd_pixel convert_pixel(const tiff_reader *reader, const unsigned char *bytes) {
    const TIFFRGBAImage *image = &reader->image;
    if (image->photometric == PHOTOMETRIC_SEPARATED)
        return kd_convert_cmyk(255 - get_sample(image, bytes, 0), 255 - get_sample(image, bytes, 1),
                               255 - get_sample(image, bytes, 2), 255 - get_sample(image, bytes, 3));
    size_t colour_count = image->photometric == PHOTOMETRIC_RGB ? 3 : 1;
    unsigned alpha = reader->decoding->has_alpha ? get_sample(image, bytes, colour_count) : 255;
    uint8_t channels[3];
    for (size_t c = 0; c < 3; c++) {
        unsigned value = colour_count == 1 && image->bitspersample == 16
                             ? kd_convert_16_bit_grey(reader->decoding, bytes[0] | bytes[1] << 8)
                             : get_sample(image, bytes, c % colour_count);
        if (image->alpha == EXTRASAMPLE_ASSOCALPHA && alpha < 255)
            value = alpha ? (unsigned)kd_min(value * 255 / alpha, 255) : 0;
        channels[c] = (uint8_t)value;
    }
    return (kd_pixel){channels[0], channels[1], channels[2], (uint8_t)alpha};
}

/* Replaces libtiff's conversions, which premultiply alpha and round differently from Pillow. */
static void convert_block(TIFFRGBAImage *image, uint32_t *to, uint32_t left, uint32_t top, uint32_t width,
                          uint32_t height, int32_t from_skew, int32_t to_skew, unsigned char *from) {
    (void)left, (void)top;
    ptrdiff_t size = image->samplesperpixel * image->bitspersample / 8;
    for (ptrdiff_t y = 0; y < height; y++)
        for (ptrdiff_t x = 0; x < width; x++) {
            kd_pixel pixel =
                convert_pixel((tiff_reader *)image, from + (y * ((ptrdiff_t)width + from_skew) + x) * size);
            memcpy(to + y * ((ptrdiff_t)width + to_skew) + x, &pixel, sizeof pixel);
        }
}

/* libtiff's conversions premultiply alpha, so compositing over white adds 255 - alpha to each channel. */
static void composite_premultiplied_over_white(const kd_bitmap *bitmap) {
    for (kd_pixel *pixel = bitmap->pixels; pixel < bitmap->pixels + bitmap->width * bitmap->height; pixel++) {
        unsigned background = 255U - pixel->a;
        pixel->r = (uint8_t)kd_min(pixel->r + background, 255);
        pixel->g = (uint8_t)kd_min(pixel->g + background, 255);
        pixel->b = (uint8_t)kd_min(pixel->b + background, 255);
    }
}

static kd_status read_pixels(kd_decoding *decoding, tiff_reader *reader, const char *cause) {
    TIFFRGBAImage *image = &reader->image;
    uint16_t extra_count = 0, *extra_kinds, format = SAMPLEFORMAT_UINT, photometric = image->photometric;
    TIFFGetField(image->tif, TIFFTAG_EXTRASAMPLES, &extra_count, &extra_kinds);
    TIFFGetField(image->tif, TIFFTAG_SAMPLEFORMAT, &format);
    if (format == SAMPLEFORMAT_INT)
        return KD_FAIL_CORRUPT(decoding, "its samples are signed integers, which have no standard mapping to colours");
    KD_CHECK(kd_decoding_begin(decoding, image->width, image->height));
    unsigned colour_count = photometric == PHOTOMETRIC_RGB ? 3 : 1;
    if (photometric == PHOTOMETRIC_SEPARATED)
        colour_count = 4;
    bool uses_custom_conversion = image->isContig && image->bitspersample >= 8 &&
                                  image->samplesperpixel >= colour_count &&
                                  (colour_count > 1 || photometric == PHOTOMETRIC_MINISBLACK);
    bool has_alpha =
        extra_count > 0 && extra_kinds[0] != EXTRASAMPLE_UNSPECIFIED && image->samplesperpixel > colour_count;
    if (uses_custom_conversion)
        image->put.contig = convert_block;
    decoding->has_alpha = uses_custom_conversion && has_alpha;
    decoding->orientation = image->req_orientation = image->orientation; /* Pillow too applies a TIFF's */
    if (!TIFFRGBAImageGet(image, (uint32_t *)decoding->bitmap.pixels, image->width, image->height))
        return KD_FAIL_CORRUPT(decoding, cause);
    if (!uses_custom_conversion && has_alpha && !decoding->plain_pixels)
        composite_premultiplied_over_white(&decoding->bitmap);
    return KD_OK;
}

kd_status kd_decode_tiff(kd_decoding *decoding) {
    char cause[CAUSE_SIZE] = "the file is truncated or corrupt";
    tiff_reader reader_state = {.decoding = decoding};
    TIFF *tiff = open_tiff(decoding->path, cause);
    bool is_open = tiff && TIFFRGBAImageBegin(&reader_state.image, tiff, true, cause);
    kd_status status = is_open ? read_pixels(decoding, &reader_state, cause) : KD_FAIL_CORRUPT(decoding, cause);
    if (is_open)
        TIFFRGBAImageEnd(&reader_state.image);
    if (tiff)
        TIFFClose(tiff);
    return status;
}
