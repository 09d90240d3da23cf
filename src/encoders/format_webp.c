#include "encoders/decoders.h"

#include <webp/demux.h>

/* The animation decoder also accepts still images. Only the first frame is decoded. */
kd_status kd_decode_webp(kd_decoding *decoding) {
    WebPData data = {(const uint8_t *)decoding->contents.start, decoding->contents.length};
    WebPBitstreamFeatures header;
    if (WebPGetFeatures(data.bytes, data.size, &header) != VP8_STATUS_OK)
        return KD_FAIL_CORRUPT(decoding, "its header is corrupt");
    KD_CHECK(kd_decoding_begin(decoding, (size_t)header.width, (size_t)header.height));
    decoding->has_alpha = header.has_alpha;

    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&data, nullptr);
    uint8_t *frame;
    int timestamp;
    bool is_decoded = decoder && WebPAnimDecoderGetNext(decoder, &frame, &timestamp);
    WebPChunkIterator exif;
    if (is_decoded)
        memcpy(decoding->bitmap.pixels, frame, decoding->bitmap.width * decoding->bitmap.height * sizeof(kd_pixel));
    if (is_decoded && WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder), "EXIF", 1, &exif)) {
        kd_decoding_read_exif(decoding, (kd_string_view){(const char *)exif.chunk.bytes, exif.chunk.size});
        WebPDemuxReleaseChunkIterator(&exif);
    }
    WebPAnimDecoderDelete(decoder);
    return is_decoded ? KD_OK : KD_FAIL_CORRUPT(decoding, "the file is truncated or corrupt");
}
