#include "encoders/preprocess.h"

#include <math.h>

/* An input value is byte * gain - shift. */
typedef struct normalisation {
    float gain, shift;
} normalisation;

static normalisation compute_normalisation(const kd_preprocessing *preprocessing, size_t channel) {
    return (normalisation){(float)(preprocessing->scale / preprocessing->deviation[channel]),
                           (float)(preprocessing->mean[channel] / preprocessing->deviation[channel])};
}

uint64_t kd_hash_preprocessing(const kd_preprocessing *preprocessing) {
    uint64_t hash = kd_derive_key(preprocessing->resize_size, preprocessing->crop_size);
    hash = kd_derive_key(kd_derive_key(hash, preprocessing->squash), preprocessing->filter);
    for (size_t channel = 0; channel < 3; channel++) {
        normalisation values = compute_normalisation(preprocessing, channel);
        hash = kd_derive_key(hash, kd_hash_string((kd_string_view){(const char *)&values, sizeof values}));
    }
    return hash | 1;
}

/* Returns the resize and centre crop of an axis of `length` pixels, in an image whose other axis has `other_length`. */
static kd_crop_range compute_crop_range(const kd_preprocessing *preprocessing, size_t length, size_t other_length) {
    size_t size = preprocessing->squash || length <= other_length
                      ? preprocessing->resize_size
                      : (size_t)((double)(preprocessing->resize_size * length) / (double)other_length);
    size_t margin = size - preprocessing->crop_size;
    return (kd_crop_range){size, margin / 2 + (!preprocessing->floor_offset && margin % 4 == 3),
                           preprocessing->crop_size};
}

kd_status kd_resize_and_crop(kd_bitmap *out, const kd_bitmap *in, const kd_preprocessing *preprocessing,
                             kd_error *error) {
    return kd_bitmap_resize(out, in, compute_crop_range(preprocessing, in->width, in->height),
                            compute_crop_range(preprocessing, in->height, in->width), preprocessing->filter,
                            preprocessing->horizontal_first, error);
}

static void read_channels(float *out, const void *source, size_t first, size_t value_count) {
    const uint8_t *bytes = source;
    for (size_t i = 0; i < value_count; i++)
        out[i] = bytes[first + i];
}

kd_status kd_preprocess_patches(float *out, const kd_bitmap *in, const kd_preprocessing *preprocessing,
                                size_t patch_size, kd_error *error) {
    kd_status status;
    kd_bitmap cropped = {};
    size_t grid_size = preprocessing->crop_size / patch_size,
           value_count = 4 * preprocessing->crop_size * preprocessing->crop_size;
    float *values = kd_alloc(value_count, sizeof *values);
    KD_TRY(KD_ALLOCATED(values, error));
    if (preprocessing->resize_in_float) {
        KD_TRY(kd_grid_resize(values, &(kd_grid){in->width, in->height, 4, read_channels, in->pixels},
                              compute_crop_range(preprocessing, in->width, in->height),
                              compute_crop_range(preprocessing, in->height, in->width), preprocessing->filter, error));
    } else {
        KD_TRY(kd_resize_and_crop(&cropped, in, preprocessing, error));
        read_channels(values, cropped.pixels, 0, value_count);
    }
    for (size_t patch_index = 0; patch_index < grid_size * grid_size; patch_index++)
        for (size_t channel = 0; channel < 3; channel++) {
            normalisation affine = compute_normalisation(preprocessing, channel);
            const float *corner =
                values +
                4 * (patch_index / grid_size * preprocessing->crop_size + patch_index % grid_size) * patch_size +
                channel;
            for (size_t y = 0; y < patch_size; y++)
                for (size_t x = 0; x < patch_size; x++)
                    *out++ = corner[4 * (y * preprocessing->crop_size + x)] * affine.gain - affine.shift;
        }
done:
    free(cropped.pixels);
    free(values);
    return status;
}
