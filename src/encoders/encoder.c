#include "encoders/encoder.h"

#include "core/context.h"
#include "encoders/architectures.h"

#include <stdio.h>
#include <string.h>

/* The paper's encoders, with the tap that it uses for each. */
static const struct preset {
    const char *name, *hub_name;
    kd_pooling pooling;
    bool before_final_norm;
} presets[] = {{"clip", "laion/CLIP-ViT-B-32-DataComp.XL-s13B-b90K", KD_POOL_CLS, true},
               {"dinov3", "timm/vit_base_patch16_dinov3.lvd1689m", KD_POOL_MEAN, false},
               {"siglip2", "timm/vit_base_patch16_siglip_256.v2_webli", KD_POOL_HEAD, false},
               {"mae", "facebook/webssl-mae300m-full2b-224", KD_POOL_MEAN, false}};

static const struct preset *find_preset(const char *name) {
    for (size_t i = 0; i < KD_LENGTH(presets); i++)
        if (strcmp(name, presets[i].name) == 0)
            return &presets[i];
    return nullptr;
}

bool kd_is_encoder_preset(const char *name) {
    return find_preset(name) != nullptr;
}

const char *kd_expand_encoder_preset(const char *name) {
    const struct preset *preset = find_preset(name);
    return preset ? preset->hub_name : name;
}

kd_status kd_encoder_open(kd_encoder **out, const char *name, kd_precision precision, const kd_context *context,
                          kd_error *error) {
    kd_source source = {};
    kd_encoder *encoder;
    const struct preset *preset = find_preset(name);
    int previous_thread_count = kd_threads_apply(context);
    kd_status status = kd_source_open(&source, kd_expand_encoder_preset(name), context, error);
    if (status == KD_ERROR_INPUT)
        kd_error_append(error, ". The short names are clip, dinov3, siglip2 and mae.");
    KD_TRY(status);
    KD_TRY(kd_load_encoder(&encoder, &(kd_encoder_request){&source, preset ? preset->name : nullptr, precision},
                           context, error));
    encoder->origin.tap.pooling = preset ? preset->pooling : KD_POOL_MEAN;
    encoder->origin.tap.layer = preset && preset->before_final_norm ? encoder->layer_count - 1 : KD_FINAL;
    snprintf(encoder->origin.encoder, sizeof encoder->origin.encoder, "%s", preset ? name : source.name);
    *out = encoder;
done:
    kd_source_close(&source);
    kd_threads_restore(previous_thread_count);
    return status;
}

/* Replaces KD_POOL_TASKS, KD_POOL_AUTO and KD_AUTO in `tap` by the encoder's defaults. */
static kd_tap resolve_tap(const kd_encoder *encoder, kd_tap tap) {
    if (tap.pooling == KD_POOL_TASKS && encoder->has_class_token)
        tap.pooling = KD_POOL_CLS;
    if (tap.pooling == KD_POOL_TASKS)
        tap.pooling = tap.layer < KD_FINAL ? KD_POOL_MEAN : KD_POOL_AUTO;
    if (tap.pooling == KD_POOL_AUTO)
        tap.pooling = encoder->origin.tap.pooling;
    if (tap.layer == KD_AUTO)
        tap.layer = tap.pooling == KD_POOL_HEAD ? KD_FINAL : encoder->origin.tap.layer;
    return tap;
}

kd_status kd_encoder_origin(kd_origin *origin, size_t *width, const kd_encoder *encoder, kd_tap tap, kd_error *error) {
    const char *name = encoder->origin.encoder;
    tap = resolve_tap(encoder, tap);
    if (tap.layer != KD_FINAL && tap.layer >= encoder->layer_count)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s has layers 0 to %zu, and no --layer %zu", name,
                       encoder->layer_count - 1, tap.layer);
    if (tap.pooling == KD_POOL_HEAD && tap.layer != KD_FINAL)
        return KD_FAIL(error, KD_ERROR_OPTION,
                       "a model's head reads its last layer, so --layer needs --pool cls or mean");
    bool needs_class_token =
        tap.pooling == KD_POOL_CLS || (tap.pooling == KD_POOL_HEAD && encoder->head_needs_class_token);
    size_t tap_width = encoder->ops->get_tap_width(encoder, tap);
    if ((needs_class_token && !encoder->has_class_token) || tap_width == 0)
        return KD_FAIL(error, KD_ERROR_INPUT, "%s has no %s; use another --pool", name,
                       needs_class_token ? "class token" : "head");
    *origin = encoder->origin;
    origin->tap = tap;
    *width = tap_width;
    return KD_OK;
}

void kd_encoder_free(kd_encoder *encoder) {
    if (encoder)
        encoder->ops->free_encoder(encoder);
}
