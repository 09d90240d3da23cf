#include "core/memory_limit.h"
#include "encoders/decoders.h"
#include "encoders/transparency.h"
#include "formats/file.h"

/* A blank 1-bit PNG compresses to 8,200 pixels a byte. */
static constexpr int LARGE_IMAGE_PIXELS = 16000000;
static constexpr int MAX_PIXELS_PER_BYTE = 10000;

kd_status kd_decoding_begin(kd_decoding *decoding, size_t width, size_t height) {
    if (width == 0 || height == 0 || kd_multiply_saturating(width, height) > KD_MAX_PIXELS)
        return KD_FAIL(decoding->error, KD_ERROR_INPUT,
                       "%s: %zu x %zu is empty or exceeds the limit of %d million pixels", decoding->path, width,
                       height, KD_MAX_PIXELS / 1000000);
    if (width * height > LARGE_IMAGE_PIXELS &&
        width * height / decoding->max_pixels_per_byte > decoding->contents.length)
        return KD_FAIL(decoding->error, KD_ERROR_INPUT,
                       "%s: the header declares %zu x %zu pixels, too many for a file of %zu bytes", decoding->path,
                       width, height, decoding->contents.length);
    /* Not zeroed, so that a corrupt file that declares a large size commits memory only for the rows that it
     * contains. */
    decoding->bitmap = (kd_bitmap){width, height, kd_alloc_uninitialized(width * height * sizeof(kd_pixel))};
    /* A decoder that lacks memory for its own buffers would report a corrupt image. */
    constexpr size_t DECODER_BYTES_PER_PIXEL = 8;
    return KD_ALLOCATED(decoding->bitmap.pixels && kd_has_headroom(width * height * DECODER_BYTES_PER_PIXEL),
                        decoding->error);
}

/* Reads an unsigned integer of `size` bytes in the EXIF block's byte order. Returns 0 if it lies past the end. */
static size_t read_exif_integer(kd_string_view exif, size_t offset, size_t size) {
    size_t value = 0;
    for (size_t i = 0; offset + size <= exif.length && i < size; i++)
        value = value << 8 | (unsigned char)exif.start[offset + (exif.start[0] == 'I' ? size - 1 - i : i)];
    return value;
}

void kd_decoding_read_exif(kd_decoding *decoding, kd_string_view exif) {
    constexpr int ORIENTATION = 0x112;
    constexpr int ENTRY_SIZE = 12;
    constexpr int LONG = 4;
    if (exif.length > 6 && kd_starts_with(exif, "Exif"))
        exif = (kd_string_view){exif.start + 6, exif.length - 6};
    if (decoding->plain_pixels || decoding->orientation || read_exif_integer(exif, 2, 2) != 42)
        return;
    size_t directory = read_exif_integer(exif, 4, 4), entry_count = read_exif_integer(exif, directory, 2);
    for (size_t offset = directory + 2; entry_count-- > 0; offset += ENTRY_SIZE)
        if (read_exif_integer(exif, offset, 2) == ORIENTATION)
            decoding->orientation =
                (unsigned)read_exif_integer(exif, offset + 8, read_exif_integer(exif, offset + 2, 2) == LONG ? 4 : 2);
}

void kd_bitmap_fill(const kd_bitmap *bitmap, kd_pixel colour) {
    for (kd_pixel *pixel = bitmap->pixels, *end = pixel + bitmap->width * bitmap->height; pixel < end; pixel++)
        *pixel = colour;
}

static kd_status apply_orientation(kd_bitmap *bitmap, unsigned orientation, kd_error *error) {
    constexpr int BAND_WIDTH = 32;
    bool swapped = orientation >= 5, from_right = orientation % 4 >= 2,
         from_bottom = orientation % 4 == 3 || orientation % 4 == 0;
    kd_bitmap upright = {swapped ? bitmap->height : bitmap->width, swapped ? bitmap->width : bitmap->height,
                         kd_alloc_uninitialized(bitmap->width * bitmap->height * sizeof(kd_pixel))};
    KD_CHECK(KD_ALLOCATED(upright.pixels, error));
    for (size_t band = 0; band < upright.width; band += BAND_WIDTH)
        for (size_t y = 0; y < upright.height; y++)
            for (size_t x = band; x < kd_min(band + BAND_WIDTH, upright.width); x++) {
                size_t u = from_right ? upright.width - 1 - x : x, v = from_bottom ? upright.height - 1 - y : y;
                upright.pixels[y * upright.width + x] =
                    bitmap->pixels[swapped ? u * bitmap->width + v : v * bitmap->width + u];
            }
    free(bitmap->pixels);
    *bitmap = upright;
    return KD_OK;
}

kd_status kd_bitmap_decode(kd_bitmap *out, kd_transparency *transparency, kd_string_view contents, const char *path,
                           bool plain_pixels, kd_error *error) {
    kd_status status;
    kd_decoding decoding = {path, contents, plain_pixels, error, .max_pixels_per_byte = MAX_PIXELS_PER_BYTE};
    KD_TRY(kd_decode_any_format(&decoding));
    if (decoding.orientation >= 2 && decoding.orientation <= 8)
        KD_TRY(apply_orientation(&decoding.bitmap, decoding.orientation, error));
    *transparency = decoding.has_alpha ? kd_flatten_bitmap(&decoding.bitmap, plain_pixels) : (kd_transparency){};
    *out = decoding.bitmap;
    decoding.bitmap.pixels = nullptr;
done:
    free(decoding.bitmap.pixels);
    return status;
}

kd_status kd_bitmap_load(kd_bitmap *out, const char *path, bool plain_pixels, kd_error *error) {
    [[gnu::cleanup(kd_release_mapping)]] kd_string_view contents = {};
    KD_CHECK(kd_file_map(&contents, path, error));
    return kd_bitmap_decode(out, &(kd_transparency){}, contents, path, plain_pixels, error);
}
