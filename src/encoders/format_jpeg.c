#include "encoders/decoders.h"

#include <setjmp.h>
#include <stdio.h>

#include <jerror.h>
#include <jpeglib.h>

/* A progressive JPEG has about ten scans. Each costs a pass over the image, however few bytes it contains. */
static constexpr int MAX_SCAN_COUNT = 500;

typedef struct error_handler {
    struct jpeg_error_mgr manager; /* must be first: callbacks cast its pointer to this structure */
    jmp_buf jump_buffer;
    char cause[JMSG_LENGTH_MAX];
} error_handler;

static void handle_error(j_common_ptr jpeg) {
    error_handler *handler = (error_handler *)jpeg->err;
    jpeg->err->format_message(jpeg, handler->cause);
    longjmp(handler->jump_buffer, 1);
}

/* libjpeg treats missing or corrupt data as a warning, and fills in grey. Only warnings that do not affect the
 * pixels are ignored here. */
static void handle_warning(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR && code != JWRN_ADOBE_XFORM &&
        code != JWRN_NOT_SEQUENTIAL)
        handle_error(jpeg);
}

static struct jpeg_error_mgr *init_error_manager(error_handler *handler) {
    jpeg_std_error(&handler->manager);
    handler->manager.error_exit = handle_error;
    handler->manager.emit_message = handle_warning;
    return &handler->manager;
}

static void check_scan_count(j_common_ptr jpeg) {
    if (((j_decompress_ptr)jpeg)->input_scan_number > MAX_SCAN_COUNT)
        ERREXIT(jpeg, JERR_BAD_PROG_SCRIPT);
}

static kd_status decode_pixels(kd_decoding *decoding, j_decompress_ptr jpeg, struct jpeg_progress_mgr *progress) {
    if (setjmp(((error_handler *)jpeg->err)->jump_buffer))
        return KD_FAIL_CORRUPT(decoding, ((error_handler *)jpeg->err)->cause);
    jpeg_create_decompress(jpeg);
    jpeg->progress = progress;
    jpeg_mem_src(jpeg, (const unsigned char *)decoding->contents.start, decoding->contents.length);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
        kd_decoding_read_exif(decoding, (kd_string_view){(const char *)marker->data, marker->data_length});
    KD_CHECK(kd_decoding_begin(decoding, jpeg->image_width, jpeg->image_height));
    jpeg->out_color_space = jpeg->num_components == 4 ? JCS_CMYK : JCS_EXT_RGBA;
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        kd_pixel *row = decoding->bitmap.pixels + jpeg->output_scanline * decoding->bitmap.width;
        jpeg_read_scanlines(jpeg, &(JSAMPROW){&row->r}, 1);
        for (kd_pixel *pixel = row; jpeg->num_components == 4 && pixel < row + decoding->bitmap.width; pixel++)
            *pixel =
                kd_convert_cmyk(pixel->r, pixel->g, pixel->b, pixel->a); /* stored inverted, by Adobe's convention */
    }
    return KD_OK;
}

kd_status kd_decode_jpeg(kd_decoding *decoding) {
    error_handler handler;
    struct jpeg_decompress_struct jpeg = {.err = init_error_manager(&handler)};
    kd_status status =
        decode_pixels(decoding, &jpeg, &(struct jpeg_progress_mgr){.progress_monitor = check_scan_count});
    jpeg_destroy_decompress(&jpeg);
    return status;
}

static bool encode_pixels(j_compress_ptr jpeg, unsigned char **bytes, unsigned long *size, const kd_bitmap *bitmap) {
    if (setjmp(((error_handler *)jpeg->err)->jump_buffer))
        return false;
    jpeg_create_compress(jpeg);
    jpeg_mem_dest(jpeg, bytes, size);
    jpeg->image_width = (JDIMENSION)bitmap->width;
    jpeg->image_height = (JDIMENSION)bitmap->height;
    jpeg->input_components = 4;
    jpeg->in_color_space = JCS_EXT_RGBA;
    jpeg_set_defaults(jpeg);
    jpeg->optimize_coding = TRUE;
    jpeg_start_compress(jpeg, TRUE);
    while (jpeg->next_scanline < jpeg->image_height)
        jpeg_write_scanlines(jpeg, &(JSAMPROW){&bitmap->pixels[jpeg->next_scanline * bitmap->width].r}, 1);
    jpeg_finish_compress(jpeg);
    return true;
}

kd_status kd_bitmap_encode_jpeg(kd_string_view *out, const kd_bitmap *bitmap, kd_error *error) {
    error_handler handler;
    struct jpeg_compress_struct jpeg = {.err = init_error_manager(&handler)};
    unsigned char *bytes = nullptr;
    unsigned long size = 0;
    bool is_encoded = encode_pixels(&jpeg, &bytes, &size, bitmap);
    if (!is_encoded && jpeg.dest)
        jpeg.dest->term_destination(&jpeg); /* sets `bytes` to the current buffer */
    jpeg_destroy_compress(&jpeg);
    if (!is_encoded)
        free(bytes);
    *out = is_encoded ? (kd_string_view){(const char *)bytes, size} : (kd_string_view){};
    return KD_ALLOCATED(is_encoded, error);
}
