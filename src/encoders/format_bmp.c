/* Windows and OS/2 bitmaps: indexed, run-length encoded, or with a bit mask for each channel. */
#include "encoders/decoders.h"

enum { FILE_HEADER_SIZE = 14, CORE_HEADER_SIZE = 12, INFO_HEADER_SIZE = 40, ALPHA_HEADER_SIZE = 56 };
enum { UNCOMPRESSED, RLE8, RLE4, BIT_FIELDS };
enum { RED, GREEN, BLUE, ALPHA, CHANNEL_COUNT };

typedef struct bmp_header {
    size_t width, height, bit_count, compression;
    bool is_top_down;
    size_t data_offset;
    uint32_t masks[CHANNEL_COUNT]; /* for more than 8 bits a pixel */
    kd_pixel palette[256];         /* for the others */
} bmp_header;

/* Reads a little-endian integer of `size` bytes. Returns 0 if it lies past the end. */
static uint32_t read_integer(kd_string_view contents, size_t offset, size_t size) {
    uint32_t value = 0;
    for (size_t i = 0; offset + size <= contents.length && i < size; i++)
        value |= (uint32_t)(uint8_t)contents.start[offset + i] << 8 * i;
    return value;
}

bool kd_has_bmp_header(kd_string_view contents) {
    size_t size = read_integer(contents, FILE_HEADER_SIZE, 4);
    return size == CORE_HEADER_SIZE || size == INFO_HEADER_SIZE || size == 52 || size == ALPHA_HEADER_SIZE ||
           size == 64 || size == 108 || size == 124;
}

static kd_status read_palette(bmp_header *header, kd_decoding *decoding, size_t header_size) {
    kd_string_view contents = decoding->contents;
    size_t entry_size = header_size == CORE_HEADER_SIZE ? 3 : 4;
    size_t colour_count = header_size == CORE_HEADER_SIZE ? 0 : read_integer(contents, 46, 4);
    colour_count = colour_count ? colour_count : (size_t)1 << header->bit_count;
    size_t start = FILE_HEADER_SIZE + header_size, end = start + colour_count * entry_size;
    if (colour_count > KD_LENGTH(header->palette) || end > contents.length)
        return KD_FAIL_CORRUPT(decoding, "its palette is truncated or has more than 256 colours");
    for (size_t i = 0; i < colour_count; i++) {
        const uint8_t *entry = (const uint8_t *)contents.start + start + i * entry_size;
        header->palette[i] = (kd_pixel){entry[2], entry[1], entry[0], 255};
    }
    if (header->data_offset == 0 || header->data_offset == start) /* some writers do not count the palette */
        header->data_offset = end;
    return KD_OK;
}

static kd_status read_masks(bmp_header *header, kd_decoding *decoding, size_t header_size) {
    static const uint32_t masks_555[CHANNEL_COUNT] = {0x7c00, 0x3e0, 0x1f};
    static const uint32_t masks_888[CHANNEL_COUNT] = {0xff0000, 0xff00, 0xff};
    uint32_t *masks = header->masks;
    size_t mask_count = header_size >= ALPHA_HEADER_SIZE ? 4 : 3;
    size_t start = FILE_HEADER_SIZE + INFO_HEADER_SIZE;
    bool has_masks = header->compression == BIT_FIELDS;
    if (header->data_offset == 0)
        header->data_offset = kd_max(FILE_HEADER_SIZE + header_size, has_masks ? start + 4 * mask_count : 0);
    for (size_t channel = 0; has_masks && channel < mask_count; channel++)
        masks[channel] = read_integer(decoding->contents, start + 4 * channel, 4);
    if (!(masks[RED] | masks[GREEN] | masks[BLUE] | masks[ALPHA])) {
        memcpy(masks, header->bit_count == 16 ? masks_555 : masks_888, sizeof header->masks);
        masks[ALPHA] = has_masks ? 0xff000000 : 0;
    }
    if (header->bit_count != 32) /* as in Pillow */
        masks[ALPHA] = 0;
    decoding->has_alpha = masks[ALPHA] != 0;
    return masks[RED] && masks[GREEN] && masks[BLUE] ? KD_OK : KD_FAIL_CORRUPT(decoding, "a colour mask is zero");
}

static bool is_encoding_supported(const bmp_header *header) {
    size_t bit_count = header->bit_count;
    if (bit_count == 16 || bit_count == 24 || bit_count == 32)
        return header->compression == UNCOMPRESSED || header->compression == BIT_FIELDS;
    return (bit_count == 1 || bit_count == 2 || bit_count == 4 || bit_count == 8) && header->compression <= RLE4;
}

static kd_status read_header(bmp_header *header, kd_decoding *decoding) {
    kd_string_view contents = decoding->contents;
    size_t header_size = read_integer(contents, FILE_HEADER_SIZE, 4);
    if (!kd_has_bmp_header(contents) || FILE_HEADER_SIZE + header_size > contents.length)
        return KD_FAIL_CORRUPT(decoding, "its BMP header is truncated or of an unknown version");
    header->data_offset = read_integer(contents, 10, 4);
    if (header_size == CORE_HEADER_SIZE) {
        header->width = read_integer(contents, 18, 2);
        header->height = read_integer(contents, 20, 2);
        header->bit_count = read_integer(contents, 24, 2);
    } else {
        int64_t height = (int32_t)read_integer(contents, 22, 4);
        header->width = read_integer(contents, 18, 4);
        header->height = (size_t)llabs(height);
        header->is_top_down = height < 0;
        header->bit_count = read_integer(contents, 28, 2);
        header->compression = read_integer(contents, 30, 4);
    }
    if (!is_encoding_supported(header))
        return KD_FAIL(decoding->error, KD_ERROR_INPUT,
                       "%s: BMP compression %zu with %zu bits a pixel is not supported; convert the file to PNG",
                       decoding->path, header->compression, header->bit_count);
    return header->bit_count <= 8 ? read_palette(header, decoding, header_size)
                                  : read_masks(header, decoding, header_size);
}

/* Returns the bitmap's row for the file's row `y`. */
static kd_pixel *get_row(const kd_bitmap *bitmap, const bmp_header *header, size_t y) {
    return bitmap->pixels + (header->is_top_down ? y : bitmap->height - 1 - y) * bitmap->width;
}

/* Scales the bits of `value` that `mask` selects to a byte, rounding down. An absent channel is 255. */
static uint8_t extract_channel(uint32_t value, uint32_t mask) {
    if (mask == 0)
        return 255;
    int shift = __builtin_ctz(mask);
    uint64_t sample = (value & mask) >> shift, max_sample = mask >> shift;
    return (uint8_t)(max_sample == 255 ? sample : sample * 255 / max_sample);
}

static kd_status read_uncompressed_pixels(kd_decoding *decoding, const bmp_header *header, kd_string_view data) {
    size_t row_size = (header->width * header->bit_count + 7) / 8, stride = kd_round_up(row_size, 4);
    size_t pixel_size = header->bit_count / 8;
    /* The padding of the last row may be missing. */
    if (kd_multiply_saturating(stride, header->height) > data.length + stride - row_size)
        return KD_FAIL_TRUNCATED(decoding);
    KD_CHECK(kd_decoding_begin(decoding, header->width, header->height));
    const uint32_t *masks = header->masks;
    for (size_t y = 0; y < header->height; y++) {
        kd_pixel *row = get_row(&decoding->bitmap, header, y);
        kd_string_view bytes = {data.start + y * stride, row_size};
        for (size_t x = 0; x < header->width; x++) {
            if (header->bit_count <= 8) {
                row[x] = header->palette[kd_unpack_sample(bytes.start, x, header->bit_count)];
                continue;
            }
            uint32_t value = read_integer(bytes, x * pixel_size, pixel_size);
            row[x] = (kd_pixel){extract_channel(value, masks[RED]), extract_channel(value, masks[GREEN]),
                                extract_channel(value, masks[BLUE]), extract_channel(value, masks[ALPHA])};
        }
    }
    return KD_OK;
}

/* A command is two bytes: a run's length and its indices, or 0 and an escape code. A code above DELTA is the number of
 * literal indices that follow. Skipped pixels have index 0. */
static kd_status read_run_length_pixels(kd_decoding *decoding, const bmp_header *header, kd_string_view data) {
    enum { END_OF_ROW, END_OF_IMAGE, DELTA };
    decoding->max_pixels_per_byte = 128; /* the longest run has 255 pixels */
    KD_CHECK(kd_decoding_begin(decoding, header->width, header->height));
    kd_bitmap_fill(&decoding->bitmap, header->palette[0]);
    size_t bit_count = header->compression == RLE4 ? 4 : 8;
    size_t padded_width = kd_round_up(header->width, 8); /* some writers encode each row's padding */
    size_t x = 0, y = 0;
    for (size_t offset = 0; y < header->height && (y + 1 < header->height || x < header->width);) {
        if (offset + 2 > data.length)
            return KD_FAIL_TRUNCATED(decoding);
        const char *command = data.start + offset;
        size_t run_length = (uint8_t)command[0], code = (uint8_t)command[1];
        size_t literal_count = run_length == 0 && code > DELTA ? code : 0;
        offset += 2 + (run_length == 0 && code == DELTA ? 2 : (literal_count * bit_count + 7) / 8);
        if (offset > data.length)
            return KD_FAIL_TRUNCATED(decoding);
        offset += offset % 2;
        if (run_length > 0 || literal_count > 0) {
            if (x + literal_count > padded_width)
                return KD_FAIL_CORRUPT(decoding, "a run of pixels exceeds its row");
            kd_pixel *row = get_row(&decoding->bitmap, header, y);
            for (size_t i = 0; i < run_length + literal_count && x + i < header->width; i++)
                row[x + i] = header->palette[run_length ? kd_unpack_sample(command + 1, i % (8 / bit_count), bit_count)
                                                        : kd_unpack_sample(command + 2, i, bit_count)];
            x += run_length + literal_count;
        } else if (code == END_OF_IMAGE) {
            break;
        } else {
            x = code == DELTA ? x + (uint8_t)command[2] : 0;
            y += code == DELTA ? (uint8_t)command[3] : 1;
        }
    }
    return KD_OK;
}

kd_status kd_decode_bmp(kd_decoding *decoding) {
    bmp_header header = {};
    KD_CHECK(read_header(&header, decoding));
    if (header.data_offset > decoding->contents.length)
        return KD_FAIL_TRUNCATED(decoding);
    kd_string_view data = {decoding->contents.start + header.data_offset,
                           decoding->contents.length - header.data_offset};
    return header.compression == RLE8 || header.compression == RLE4 ? read_run_length_pixels(decoding, &header, data)
                                                                    : read_uncompressed_pixels(decoding, &header, data);
}
