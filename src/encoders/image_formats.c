/* Recognises image formats. Unsupported ones are listed too, so that their files are reported instead of ignored. */
#include "encoders/decoders.h"
#include "formats/file.h"

#include <ctype.h>

typedef struct image_format {
    const char *name;
    size_t offset, length;
    const char *magic;
    kd_status (*decode)(kd_decoding *decoding); /* NULL if the format is unsupported */

    /* For a magic that a text file may also begin with: tests more of a file that has no image extension. */
    bool (*has_header)(kd_string_view contents);
} image_format;

static const image_format formats[] = {{"JPEG", 0, 3, "\xff\xd8\xff", kd_decode_jpeg, nullptr},
                                       {"PNG", 0, 8, "\x89PNG\r\n\x1a\n", kd_decode_png, nullptr},
                                       {"WebP", 8, 7, "WEBPVP8", kd_decode_webp, nullptr},
                                       {"TIFF", 0, 4, "II*\0", kd_decode_tiff, nullptr},
                                       {"TIFF", 0, 4, "MM\0*", kd_decode_tiff, nullptr},
                                       {"TIFF", 0, 4, "II+\0", kd_decode_tiff, nullptr},
                                       {"TIFF", 0, 4, "MM\0+", kd_decode_tiff, nullptr},
                                       {"GIF", 0, 6, "GIF87a", kd_decode_gif, nullptr},
                                       {"GIF", 0, 6, "GIF89a", kd_decode_gif, nullptr},
                                       {"BMP", 0, 2, "BM", kd_decode_bmp, kd_has_bmp_header},
                                       {"PBM", 0, 2, "P1", kd_decode_netpbm, kd_has_netpbm_header},
                                       {"PGM", 0, 2, "P2", kd_decode_netpbm, kd_has_netpbm_header},
                                       {"PPM", 0, 2, "P3", kd_decode_netpbm, kd_has_netpbm_header},
                                       {"PBM", 0, 2, "P4", kd_decode_netpbm, kd_has_netpbm_header},
                                       {"PGM", 0, 2, "P5", kd_decode_netpbm, kd_has_netpbm_header},
                                       {"PPM", 0, 2, "P6", kd_decode_netpbm, kd_has_netpbm_header},
                                       {"PAM", 0, 8, "P7\nWIDTH", nullptr, nullptr},
                                       {"HEIC", 4, 7, "ftyphei", nullptr, nullptr},
                                       {"HEIF", 4, 8, "ftypmif1", nullptr, nullptr},
                                       {"AVIF", 4, 7, "ftypavi", nullptr, nullptr},
                                       {"JPEG 2000", 0, 8, "\0\0\0\x0cjP  ", nullptr, nullptr},
                                       {"JPEG 2000", 0, 4, "\xff\x4f\xff\x51", nullptr, nullptr},
                                       {"JPEG XL", 0, 8, "\0\0\0\x0cJXL ", nullptr, nullptr},
                                       {"PSD", 0, 5, "8BPS\0", nullptr, nullptr},
                                       {"QOI", 0, 5, "qoif\0", nullptr, nullptr},
                                       {"OpenEXR", 0, 4, "\x76\x2f\x31\x01", nullptr, nullptr},
                                       {"Radiance HDR", 0, 10, "#?RADIANCE", nullptr, nullptr},
                                       {"DICOM", 128, 6, "DICM\2\0", nullptr, nullptr}};

/* Most of these are TIFF files whose first page is a thumbnail. */
#define CAMERA_RAW_EXTENSIONS "arw|cr2|cr3|dng|nef|orf|pef|raf|rw2"
#define UNSUPPORTED_EXTENSIONS                                                                                         \
    CAMERA_RAW_EXTENSIONS "|dcm|dds|dib|emf|eps|exr|heif|icns|ico|j2k|jp2|jpf|jpx|jxl|pam|pct|pcx|pfm|pict|psd|qoi|"   \
                          "ras|sgi|svg|svgz|tga|wmf|xbm|xcf|xpm"

static bool has_extension(const char *path, const char *extensions) {
    const char *dot = strrchr(path, '.');
    char extension[8];
    size_t length = 0;
    for (; dot && dot[length + 1] && length < sizeof extension; length++)
        extension[length] = (char)tolower((unsigned char)dot[length + 1]);
    return length > 0 && kd_find_choice(extensions, (kd_string_view){extension, length}) >= 0;
}

static const image_format *detect_format(kd_string_view contents) {
    for (const image_format *format = formats; format < formats + KD_LENGTH(formats); format++)
        if (contents.length >= format->offset + format->length &&
            memcmp(contents.start + format->offset, format->magic, format->length) == 0)
            return format;
    return nullptr;
}

bool kd_is_image(const char *path) {
    if (kd_get_image_extension_length(path) > 0 || has_extension(path, UNSUPPORTED_EXTENSIONS))
        return true;
    [[gnu::cleanup(kd_release_mapping)]] kd_string_view contents = {};
    const image_format *format = kd_file_map(&contents, path, nullptr) == KD_OK ? detect_format(contents) : nullptr;
    return format && (!format->has_header || format->has_header(contents));
}

kd_status kd_decode_any_format(kd_decoding *decoding) {
    const image_format *format = detect_format(decoding->contents);
    const char *description = format ? format->name : "corrupt or in an unsupported format";
    if (has_extension(decoding->path, CAMERA_RAW_EXTENSIONS))
        description = "a camera's raw image";
    else if (format && format->decode)
        return format->decode(decoding);
    return KD_FAIL(decoding->error, KD_ERROR_INPUT, "%s: the file is %s, and Kindred reads " KD_IMAGE_FORMAT_NAMES,
                   decoding->path, description);
}
