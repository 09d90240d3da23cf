#include "encoders/decoders.h"

#include <png.h>

static void handle_error(png_structp png, png_const_charp cause) {
    (void)KD_FAIL_CORRUPT((kd_decoding *)png_get_error_ptr(png), cause);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, png_const_charp warning) {
    (void)png, (void)warning;
}

static void read_bytes(png_structp png, png_bytep out, size_t byte_count) {
    kd_string_view *remaining = png_get_io_ptr(png);
    if (byte_count > remaining->length)
        png_error(png, "the file is truncated");
    memcpy(out, remaining->start, byte_count);
    *remaining = (kd_string_view){remaining->start + byte_count, remaining->length - byte_count};
}

/* Configures libpng to output 4 bytes a pixel. Returns true if they are 16-bit grey with alpha, and false if they
 * are 8-bit RGBA. */
static bool configure_transforms(kd_decoding *decoding, png_structp png, png_infop info) {
    int type = png_get_color_type(png, info);
    bool is_16_bit_grey = type == PNG_COLOR_TYPE_GRAY && png_get_bit_depth(png, info) == 16;
    decoding->has_alpha = (type & PNG_COLOR_MASK_ALPHA) || png_get_valid(png, info, PNG_INFO_tRNS);
    png_set_expand(png);
    png_set_add_alpha(png, 0xffff, PNG_FILLER_AFTER);
    if (!is_16_bit_grey) {
        png_set_strip_16(png);
        png_set_gray_to_rgb(png);
    }
    return is_16_bit_grey;
}

static kd_status read_pixels(kd_decoding *decoding, png_structp png, png_infop info) {
    png_read_info(png, info);
    KD_CHECK(kd_decoding_begin(decoding, png_get_image_width(png, info), png_get_image_height(png, info)));
    const kd_bitmap *bitmap = &decoding->bitmap;
    bool is_16_bit_grey = configure_transforms(decoding, png, info);
    int pass_count = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    while (pass_count-- > 0)
        for (size_t y = 0; y < bitmap->height; y++)
            png_read_row(png, &bitmap->pixels[y * bitmap->width].r, nullptr);
    png_read_end(png, info);
    for (kd_pixel *pixel = bitmap->pixels; is_16_bit_grey && pixel < bitmap->pixels + bitmap->width * bitmap->height;
         pixel++) {
        uint8_t grey = kd_convert_16_bit_grey(decoding, (unsigned)pixel->r << 8 | pixel->g);
        *pixel = (kd_pixel){grey, grey, grey, pixel->b};
    }
    png_bytep exif;
    png_uint_32 size;
    if (png_get_eXIf_1(png, info, &size, &exif))
        kd_decoding_read_exif(decoding, (kd_string_view){(const char *)exif, size});
    return KD_OK;
}

static kd_status decode_pixels(kd_decoding *decoding, png_structp png, png_infop info, kd_string_view *remaining) {
    if (setjmp(png_jmpbuf(png)))
        return KD_ERROR_INPUT;
    png_set_read_fn(png, remaining, read_bytes);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* Kindred's own limit applies */
    return read_pixels(decoding, png, info);
}

kd_status kd_decode_png(kd_decoding *decoding) {
    kd_string_view remaining = decoding->contents;
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, decoding, handle_error, ignore_warning);
    png_infop info = png_create_info_struct(png);
    kd_status status = info ? decode_pixels(decoding, png, info, &remaining) : KD_NO_MEMORY(decoding->error);
    png_destroy_read_struct(&png, &info, nullptr);
    return status;
}
