/* The first frame of a GIF, on its canvas. */
#include "encoders/decoders.h"

#include <gif_lib.h>

static int read_bytes(GifFileType *gif, GifByteType *out, int byte_count) {
    kd_string_view *remaining = gif->UserData;
    size_t size = kd_min((size_t)byte_count, remaining->length);
    memcpy(out, remaining->start, size);
    *remaining = (kd_string_view){remaining->start + size, remaining->length - size};
    return (int)size;
}

static kd_status report_error(kd_decoding *decoding, int code) {
    if (code == D_GIF_ERR_NOT_ENOUGH_MEM)
        return KD_NO_MEMORY(decoding->error);
    if (code == D_GIF_ERR_READ_FAILED)
        return KD_FAIL_TRUNCATED(decoding);
    return KD_FAIL_CORRUPT(decoding, GifErrorString(code) ? GifErrorString(code) : "the file is corrupt");
}

static bool read_extension(int *transparent_index, GifFileType *gif) {
    int label;
    GifByteType *block; /* its first byte is its length */
    GraphicsControlBlock control;
    if (DGifGetExtension(gif, &label, &block) != GIF_OK)
        return false;
    if (block && label == GRAPHICS_EXT_FUNC_CODE && DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK)
        *transparent_index = control.TransparentColor;
    while (block)
        if (DGifGetExtensionNext(gif, &block) != GIF_OK)
            return false;
    return true;
}

/* Reads up to the pixels of the first frame. Like Pillow, it skips unknown bytes between records. */
static bool seek_first_frame(int *transparent_index, GifFileType *gif) {
    for (;;) {
        GifRecordType type = UNDEFINED_RECORD_TYPE;
        if (DGifGetRecordType(gif, &type) != GIF_OK && gif->Error != D_GIF_ERR_WRONG_RECORD)
            return false;
        gif->Error = type == TERMINATE_RECORD_TYPE ? D_GIF_ERR_NO_IMAG_DSCR : D_GIF_SUCCEEDED;
        if (type == IMAGE_DESC_RECORD_TYPE)
            return DGifGetImageDesc(gif) == GIF_OK;
        if (type == TERMINATE_RECORD_TYPE || (type == EXTENSION_RECORD_TYPE && !read_extension(transparent_index, gif)))
            return false;
    }
}

/* Without a colour map, an index is a grey level. An index beyond the map is black. */
static void build_palette(kd_pixel palette[256], const GifFileType *gif, int transparent_index) {
    const ColorMapObject *map = gif->Image.ColorMap ? gif->Image.ColorMap : gif->SColorMap;
    for (int i = 0; i < 256; i++) {
        GifColorType colour = {(uint8_t)i, (uint8_t)i, (uint8_t)i};
        if (map)
            colour = i < map->ColorCount ? map->Colors[i] : (GifColorType){};
        palette[i] = (kd_pixel){colour.Red, colour.Green, colour.Blue, i == transparent_index ? 0 : 255};
    }
}

static bool read_rows(const kd_bitmap *bitmap, GifFileType *gif, const kd_pixel palette[256], GifPixelType *indices) {
    static const int first_rows[] = {0, 4, 2, 1}, row_steps[] = {8, 8, 4, 2}; /* of the interlaced passes */
    const GifImageDesc *frame = &gif->Image;
    for (int pass = 0; pass < (frame->Interlace ? 4 : 1); pass++)
        for (int y = first_rows[pass]; y < frame->Height; y += frame->Interlace ? row_steps[pass] : 1) {
            if (DGifGetLine(gif, indices, frame->Width) != GIF_OK)
                return false;
            kd_pixel *row = bitmap->pixels + (size_t)(frame->Top + y) * bitmap->width + frame->Left;
            for (int x = 0; x < frame->Width; x++)
                row[x] = palette[indices[x]];
        }
    return true;
}

static kd_status read_first_frame(kd_decoding *decoding, GifFileType *gif) {
    int transparent_index = NO_TRANSPARENT_COLOR;
    if (!seek_first_frame(&transparent_index, gif))
        return report_error(decoding, gif->Error);
    const GifImageDesc *frame = &gif->Image;
    if (frame->Width == 0 || frame->Height == 0)
        return KD_FAIL_CORRUPT(decoding, "its first frame is empty");
    KD_CHECK(kd_decoding_begin(decoding, kd_max(gif->SWidth, (size_t)frame->Left + frame->Width),
                               kd_max(gif->SHeight, (size_t)frame->Top + frame->Height)));
    const kd_bitmap *bitmap = &decoding->bitmap;
    kd_pixel palette[256];
    build_palette(palette, gif, transparent_index);
    decoding->has_alpha = transparent_index != NO_TRANSPARENT_COLOR;
    if ((size_t)frame->Width < bitmap->width || (size_t)frame->Height < bitmap->height)
        kd_bitmap_fill(bitmap, palette[decoding->has_alpha ? transparent_index : 0]);
    GifPixelType *indices = kd_alloc(frame->Width, sizeof *indices);
    KD_CHECK(KD_ALLOCATED(indices, decoding->error));
    bool is_valid = read_rows(bitmap, gif, palette, indices);
    free(indices);
    return is_valid ? KD_OK : report_error(decoding, gif->Error);
}

kd_status kd_decode_gif(kd_decoding *decoding) {
    decoding->max_pixels_per_byte = 2000; /* a blank image compresses to about 1,600 */
    kd_string_view remaining = decoding->contents;
    int code = D_GIF_SUCCEEDED;
    GifFileType *gif = DGifOpen(&remaining, read_bytes, &code);
    if (!gif)
        return report_error(decoding, code);
    kd_status status = read_first_frame(decoding, gif);
    DGifCloseFile(gif, &code);
    return status;
}
