#include "encoders/vit/config.h"

#include "encoders/encoder.h"

kd_status kd_vit_config_load(kd_vit_config *out, kd_source *source, kd_error *error) {
    kd_status status;
    json_t *config = nullptr;
    kd_settings settings = {.error = error};
    KD_TRY(kd_source_resolve_file(&settings.path, source, KD_ENCODER_CONFIG_FILE_NAMES, error));
    KD_TRY(kd_json_load(&config, settings.path, error));
    *out = (kd_vit_config){.weight_files = "model.safetensors|model.safetensors.index.json|pytorch_model.bin",
                           .prefix = ""};
    if (json_object_get(config, "model_cfg"))
        kd_parse_open_clip_config(out, &settings, config);
    else if (json_object_get(config, "architecture"))
        kd_parse_timm_config(out, &settings, config);
    else
        KD_TRY(kd_parse_transformers_config(out, &settings, config, source));
    KD_TRY(settings.status);
    const kd_preprocessing *preprocessing = &out->preprocessing;
    if (preprocessing->crop_size > preprocessing->resize_size || preprocessing->resize_size > KD_MAX_IMAGE_SIZE ||
        !(preprocessing->deviation[0] * preprocessing->deviation[1] * preprocessing->deviation[2] > 0))
        KD_RAISE(
            error, KD_ERROR_INPUT,
            "%s: unsupported crop size of %zu with a resize size of %zu: Kindred does not pad, accepts sizes up to "
            "%d, and needs a positive std",
            source->name, preprocessing->crop_size, preprocessing->resize_size, KD_MAX_IMAGE_SIZE);
done:
    json_decref(config);
    return status;
}
