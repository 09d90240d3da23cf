/* PBM, PGM and PPM, in their plain (P1 to P3) and raw (P4 to P6) forms. */
#include "encoders/decoders.h"

#include <math.h>

static constexpr size_t MAX_SAMPLE = 65535;

typedef struct netpbm_reader {
    const char *cursor, *end;
    bool is_plain, is_bilevel;
    size_t width, height, channel_count, max_value;
} netpbm_reader;

static bool is_whitespace(char character) {
    return character == ' ' || (character >= '\t' && character <= '\r');
}

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

bool kd_has_netpbm_header(kd_string_view contents) {
    if (contents.length < 4 || (contents.start[2] != '\n' && contents.start[2] != '\r'))
        return false;
    kd_string_view text = kd_trim_string((kd_string_view){contents.start + 3, contents.length - 3});
    return text.length > 0 && (is_digit(*text.start) || *text.start == '#');
}

/* Advances to the line break that ends a comment, if the cursor is at one. */
static void skip_comment(netpbm_reader *reader) {
    if (reader->cursor < reader->end && *reader->cursor == '#')
        while (reader->cursor < reader->end && *reader->cursor != '\n' && *reader->cursor != '\r')
            reader->cursor++;
}

/* Reads a decimal number of up to `max_digit_count` digits, after any whitespace and comments. */
static bool read_number(size_t *out, netpbm_reader *reader, size_t max_digit_count) {
    for (skip_comment(reader); reader->cursor < reader->end && is_whitespace(*reader->cursor); skip_comment(reader))
        reader->cursor++;
    size_t digit_count = 0;
    for (*out = 0; digit_count < max_digit_count && reader->cursor < reader->end && is_digit(*reader->cursor);
         digit_count++)
        *out = *out * 10 + (size_t)(*reader->cursor++ - '0');
    return digit_count > 0;
}

/* Reads a number that whitespace, a comment or the end of the file delimits. */
static bool read_token(size_t *out, netpbm_reader *reader) {
    return read_number(out, reader, 10) && (reader->cursor == reader->end || !is_digit(*reader->cursor));
}

/* Leaves the cursor at the first sample. A raw raster follows one whitespace character. */
static bool read_header(netpbm_reader *reader) {
    if (!read_token(&reader->width, reader) || !read_token(&reader->height, reader) ||
        (!reader->is_bilevel && !read_token(&reader->max_value, reader)))
        return false;
    while (!reader->is_plain && reader->cursor < reader->end && *reader->cursor == '#') {
        skip_comment(reader);
        reader->cursor += reader->cursor < reader->end; /* the line break is part of the comment */
    }
    if (!reader->is_plain) {
        if (reader->cursor == reader->end || !is_whitespace(*reader->cursor))
            return false;
        reader->cursor++;
    }
    return reader->max_value > 0 && reader->max_value <= MAX_SAMPLE;
}

/* Returns the size of a raw row, or the minimum size of a plain one. */
static size_t get_row_size(const netpbm_reader *reader) {
    size_t sample_count = reader->width * reader->channel_count;
    if (reader->is_plain)
        return sample_count;
    return reader->is_bilevel ? (sample_count + 7) / 8 : sample_count * (reader->max_value > 255 ? 2 : 1);
}

/* Fills levels: [max_value + 1] with the byte of each sample. Pillow scales grey above 8 bits to 16 bits. */
static void compute_levels(uint8_t *levels, const netpbm_reader *reader, const kd_decoding *decoding) {
    bool is_16_bit_grey = reader->channel_count == 1 && reader->max_value > 255;
    for (size_t sample = 0; sample <= reader->max_value; sample++) {
        double fraction = (double)(reader->is_bilevel ? 1 - sample : sample) / (double)reader->max_value;
        levels[sample] = is_16_bit_grey ? kd_convert_16_bit_grey(decoding, (unsigned)rint(fraction * MAX_SAMPLE))
                                        : (uint8_t)rint(fraction * 255);
    }
}

/* Reads sample `index` of the current row. A raw sample is clipped to max_value, and its cursor does not advance. */
static bool read_sample(size_t *out, netpbm_reader *reader, size_t index) {
    if (reader->is_plain)
        return (reader->is_bilevel ? read_number(out, reader, 1) : read_token(out, reader)) &&
               *out <= reader->max_value;
    const uint8_t *row = (const uint8_t *)reader->cursor;
    if (reader->is_bilevel)
        *out = kd_unpack_sample(reader->cursor, index, 1);
    else if (reader->max_value > 255)
        *out = kd_min((size_t)row[2 * index] << 8 | row[2 * index + 1], reader->max_value);
    else
        *out = kd_min(row[index], reader->max_value);
    return true;
}

static bool read_pixels(kd_pixel *pixel, netpbm_reader *reader, const uint8_t *levels) {
    for (size_t y = 0; y < reader->height; y++) {
        for (size_t x = 0; x < reader->width; x++) {
            size_t samples[3] = {};
            for (size_t channel = 0; channel < reader->channel_count; channel++)
                if (!read_sample(&samples[channel], reader, x * reader->channel_count + channel))
                    return false;
            if (reader->channel_count == 1)
                samples[1] = samples[2] = samples[0];
            *pixel++ = (kd_pixel){levels[samples[0]], levels[samples[1]], levels[samples[2]], 255};
        }
        reader->cursor += reader->is_plain ? 0 : get_row_size(reader);
    }
    return true;
}

kd_status kd_decode_netpbm(kd_decoding *decoding) {
    int type = decoding->contents.start[1] - '0';
    netpbm_reader reader = {.cursor = decoding->contents.start + 2,
                            .end = decoding->contents.start + decoding->contents.length,
                            .is_plain = type <= 3,
                            .is_bilevel = type % 3 == 1,
                            .channel_count = type % 3 == 0 ? 3 : 1,
                            .max_value = 1};
    if (!read_header(&reader))
        return KD_FAIL_CORRUPT(decoding, "its header needs a width, a height and a maximum value from 1 to 65535");
    if (kd_multiply_saturating(get_row_size(&reader), reader.height) > (size_t)(reader.end - reader.cursor))
        return KD_FAIL_TRUNCATED(decoding);
    KD_CHECK(kd_decoding_begin(decoding, reader.width, reader.height));
    uint8_t *levels = kd_alloc(reader.max_value + 1, 1);
    KD_CHECK(KD_ALLOCATED(levels, decoding->error));
    compute_levels(levels, &reader, decoding);
    bool is_valid = read_pixels(decoding->bitmap.pixels, &reader, levels);
    free(levels);
    return is_valid ? KD_OK : KD_FAIL_CORRUPT(decoding, "a sample is missing, or is not a number up to the maximum");
}
