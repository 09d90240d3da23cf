#include "encoders/vit/encoder.h"

#include "core/random.h"
#include "encoders/vit/network.h"

#include <assert.h>
#include <string.h>

/* Tokens in a batch: enough to reuse each weight many times, and few enough to stay in the cache. Without AVX-512,
 * oneDNN repacks the weights for every product, which takes a larger batch to amortise. */
static constexpr size_t BATCH_TOKEN_COUNT = 256;
static constexpr size_t AVX2_BATCH_TOKEN_COUNT = 1024;

typedef struct vit_encoder {
    kd_encoder base;
    kd_vit network;
} vit_encoder;

typedef struct vit_session {
    kd_encoder_session base;
    kd_vit_pass pass;
} vit_session;

static const kd_vit *get_network(const kd_encoder *encoder) {
    return &((const vit_encoder *)encoder)->network;
}

static kd_vit_pass *get_pass(kd_encoder_session *session) {
    return &((vit_session *)session)->pass;
}

static size_t get_tap_width(const kd_encoder *encoder, kd_tap tap) {
    return kd_vit_get_tap_width(get_network(encoder), tap);
}

static size_t get_batch_size(const kd_encoder *encoder, size_t thread_count) {
    const kd_vit *vit = get_network(encoder);
    size_t token_count = kd_select_backend() == KD_SIMD_AVX512 ? BATCH_TOKEN_COUNT : AVX2_BATCH_TOKEN_COUNT;
    if (vit->device->batch_multiplier > 1) /* one GPU runs the batches of all threads */
        token_count = kd_max(vit->device->batch_multiplier / thread_count, 4) * BATCH_TOKEN_COUNT;
    return (token_count + vit->token_count - 1) / vit->token_count;
}

static uint64_t hash_settings(const kd_encoder *encoder, bool plain_pixels) {
    const kd_vit_config *config = &get_network(encoder)->config;
    const kd_preprocessing *preprocessing = &config->preprocessing;
    const double settings[] = {encoder->weight_type,
                               plain_pixels,
                               (double)config->head_count,
                               config->epsilon,
                               config->activation,
                               config->rotary_base,
                               config->summary,
                               config->interpolates,
                               config->position_filter,
                               preprocessing->floor_offset,
                               preprocessing->resize_in_float,
                               preprocessing->horizontal_first};
    uint64_t hash = kd_derive_key(encoder->origin.fingerprint, encoder->origin.preprocessing);
    for (size_t i = 0; i < KD_LENGTH(settings); i++)
        hash = kd_derive_key(hash, kd_hash_string((kd_string_view){(const char *)&settings[i], sizeof settings[i]}));
    return hash;
}

static void close_session(kd_encoder_session *session) {
    kd_vit_pass_close(get_pass(session));
    free(session);
}

static kd_status open_session(kd_encoder_session **out, const kd_encoder *encoder, size_t batch_size, kd_error *error) {
    vit_session *session = kd_alloc(1, sizeof *session);
    KD_CHECK(KD_ALLOCATED(session, error));
    kd_status status = kd_vit_pass_open(&session->pass, get_network(encoder), batch_size, error);
    if (status != KD_OK) {
        close_session(&session->base);
        return status;
    }
    session->base.device = session->pass.device;
    *out = &session->base;
    return KD_OK;
}

static kd_status set_image(kd_encoder_session *session, size_t index, const kd_bitmap *image, kd_error *error) {
    const kd_vit_pass *pass = get_pass(session);
    const kd_vit *vit = pass->vit;
    assert((index + 1) * vit->token_count <= pass->patches.row_count);
    float *patches = pass->input + (index * vit->token_count + vit->prefix_count) * pass->patches.column_count;
    return kd_preprocess_patches(patches, image, &vit->config.preprocessing, vit->config.patch_size, error);
}

static kd_status run_batch(float *out, kd_encoder_session *session, size_t image_count, const kd_tap *taps,
                           size_t tap_count, kd_error *error) {
    return kd_vit_run(out, get_pass(session), image_count, taps, tap_count, error);
}

static void free_encoder(kd_encoder *encoder) {
    kd_vit_close(&((vit_encoder *)encoder)->network);
    free(encoder);
}

static const kd_encoder_ops vit_ops = {.get_tap_width = get_tap_width,
                                       .get_batch_size = get_batch_size,
                                       .hash_settings = hash_settings,
                                       .open_session = open_session,
                                       .set_image = set_image,
                                       .run_batch = run_batch,
                                       .close_session = close_session,
                                       .free_encoder = free_encoder};

/* The paper preprocesses with torchvision on Pillow 11, and loads the MAE's weights into timm's standard ViT. */
static void apply_paper_settings(kd_vit_config *config, const char *preset_name) {
    size_t crop_size = config->preprocessing.crop_size;
    if (strcmp(preset_name, "mae") == 0) {
        config->epsilon = 1e-6;
        config->activation = KD_GELU;
        config->preprocessing = (kd_preprocessing){(size_t)((double)crop_size / 0.9), crop_size, .filter = KD_BICUBIC,
                                                   .scale = 1 / 255., KD_IMAGENET_COLOURS};
    }
    config->preprocessing.floor_offset = false;
    config->preprocessing.horizontal_first = true;
}

kd_status kd_vit_load_encoder(kd_encoder **out, const kd_encoder_request *request, const kd_context *context,
                              kd_error *error) {
    kd_vit_config config;
    KD_CHECK(kd_vit_config_load(&config, request->source, error));
    if (request->preset_name)
        apply_paper_settings(&config, request->preset_name);
    vit_encoder *encoder = kd_alloc(1, sizeof *encoder);
    KD_CHECK(KD_ALLOCATED(encoder, error));
    kd_vit *vit = &encoder->network;
    kd_status status = kd_vit_open(vit, request->source, &config, request->precision, context, error);
    if (status != KD_OK) {
        free_encoder(&encoder->base);
        return status;
    }
    encoder->base = (kd_encoder){.ops = &vit_ops,
                                 .layer_count = vit->config.depth,
                                 .weight_type = vit->blocks->qkv.weights.type,
                                 .has_class_token = vit->has_class_token,
                                 .head_needs_class_token = vit->config.summary == KD_SUMMARY_CLS,
                                 .origin = {.fingerprint = vit->fingerprint,
                                            .preprocessing = kd_hash_preprocessing(&vit->config.preprocessing)}};
    *out = &encoder->base;
    return KD_OK;
}
