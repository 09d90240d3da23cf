#include "report/html.h"

#include "encoders/preprocess.h"

#include <openssl/evp.h>

void kd_html_write_text(kd_output *page, const char *text) {
    for (const char *cursor = text; *cursor; cursor++) {
        if (strchr("<>&\"'", *cursor))
            kd_output_print(page, "&#%d;", *cursor);
        else /* XML cannot represent the other control characters */
            kd_output_write(page, (unsigned char)*cursor < ' ' && *cursor != '\n' ? " " : cursor, 1);
    }
}

void kd_html_write_element(kd_output *page, const char *tag, const char *text) {
    kd_output_print(page, "<%s>", tag);
    kd_html_write_text(page, text);
    kd_output_print(page, "</%s>\n", tag);
}

char *kd_encode_data_uri(const char *media_type, kd_string_view bytes) {
    size_t prefix_size = sizeof "data:;base64," + strlen(media_type);
    char *uri = kd_alloc(prefix_size + (bytes.length + 2) / 3 * 4, 1);
    if (uri)
        EVP_EncodeBlock((unsigned char *)uri + snprintf(uri, prefix_size, "data:%s;base64,", media_type),
                        (const unsigned char *)bytes.start, (int)bytes.length);
    return uri;
}

kd_status kd_encode_thumbnail(char **uri, const char *path, kd_error *error) {
    constexpr size_t THUMBNAIL_SIZE = 96;

    kd_status status;
    kd_bitmap original = {}, thumbnail = {};
    kd_string_view jpeg = {};
    KD_TRY(kd_bitmap_load(&original, path, false, error));
    KD_TRY(kd_resize_and_crop(&thumbnail, &original,
                              &(kd_preprocessing){THUMBNAIL_SIZE, THUMBNAIL_SIZE, .filter = KD_BILINEAR}, error));
    KD_TRY(kd_bitmap_encode_jpeg(&jpeg, &thumbnail, error));
    KD_TRY(KD_ALLOCATED(*uri = kd_encode_data_uri("image/jpeg", jpeg), error));
done:
    free((char *)jpeg.start);
    free(thumbnail.pixels);
    free(original.pixels);
    return status;
}
