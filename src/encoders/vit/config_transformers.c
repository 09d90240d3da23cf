/* The config.json and preprocessor_config.json of transformers. A key that a file leaves out has its class's default.
 */
#include "encoders/vit/config.h"

#define MODEL_TYPES "vit|dinov2|dinov2_with_registers|dinov3_vit|clip|clip_vision_model|siglip|siglip_vision_model"
#define HALF_COLOURS .mean = {0.5, 0.5, 0.5}, .deviation = {0.5, 0.5, 0.5}

enum { VIT, DINOV2, DINOV2_REGISTERS, DINOV3, CLIP, CLIP_VISION, SIGLIP, SIGLIP_VISION };

static const char *get_tensor_prefix(int model_type) {
    switch (model_type) {
    case VIT:
        return "vit.";
    case DINOV2:
        return "dinov2.";
    case DINOV2_REGISTERS:
        return "dinov2_with_registers.";
    default:
        return "vision_model.";
    }
}

static void read_network(kd_vit_config *out, kd_settings *settings, json_t *config) {
    static const kd_activation activations[] = {KD_GELU, KD_GELU_TANH, KD_GELU_TANH, KD_QUICK_GELU, KD_SILU, KD_SILU};
    int type = kd_settings_get_choice(settings, config, "model_type", MODEL_TYPES, -1);
    if (type < 0)
        kd_settings_reject(settings, "model_type", nullptr);
    bool is_clip = type == CLIP || type == CLIP_VISION, is_siglip = type >= SIGLIP;
    bool is_dinov2 = type == DINOV2 || type == DINOV2_REGISTERS;
    if (type == CLIP || type == SIGLIP) /* an old file's vision_config_dict overrides the other */
        config =
            json_object_get(config, json_is_object(json_object_get(config, "vision_config_dict")) ? "vision_config_dict"
                                                                                                  : "vision_config");
    out->prefix = get_tensor_prefix(type);
    out->width = kd_settings_get_count(settings, config, "hidden_size", 0);
    out->depth = kd_settings_get_count(settings, config, "num_hidden_layers", 0);
    out->patch_size = kd_settings_get_count(settings, config, "patch_size", 0);
    out->head_count = kd_settings_get_count(settings, config, "num_attention_heads", type == DINOV3 ? 6 : 12);
    double default_epsilon = is_clip || type == DINOV3 ? 1e-5 : 1e-6;
    out->epsilon = kd_settings_get_number(settings, config, "layer_norm_eps", type == VIT ? 1e-12 : default_epsilon);
    int default_activation = 0; /* an index into `activations` */
    if (is_clip)
        default_activation = 3;
    else if (is_siglip)
        default_activation = 2;
    out->activation = activations[kd_settings_get_choice(
        settings, config, "hidden_act", "gelu|gelu_new|gelu_pytorch_tanh|quick_gelu|silu|swish", default_activation)];
    if (kd_settings_get_flag(settings, config, "use_swiglu_ffn", false))
        out->activation = KD_SILU;
    out->rotary_base = type == DINOV3 ? kd_settings_get_number(settings, config, "rope_theta", 100) : 0;
    out->summary = is_siglip ? KD_SUMMARY_ATTENTION : KD_SUMMARY_CLS;
    out->interpolates = is_dinov2;
    out->position_filter = type == DINOV2 ? KD_SHARP_BICUBIC : KD_BICUBIC;
    kd_settings_get_choice(settings, config, "pooler_act", "tanh", 0);
    if (kd_settings_get_count(settings, config, "num_channels", 3) != 3)
        kd_settings_reject(settings, "num_channels", json_object_get(config, "num_channels"));
}

/* Reads a size that is a number, {"height", "width"} or {"shortest_edge"}. The last two forms also set `*squash`. */
static size_t read_size(bool *squash, kd_settings *settings, json_t *config, const char *key, size_t default_value) {
    json_t *size = json_object_get(config, key);
    if (!json_is_object(size))
        return kd_settings_get_count(settings, config, key, default_value);
    size_t height = kd_settings_get_count(settings, size, "height", 0),
           shortest = kd_settings_get_count(settings, size, "shortest_edge", 0);
    if (!height == !shortest || height != kd_settings_get_count(settings, size, "width", 0))
        kd_settings_reject(settings, key, size);
    kd_settings_reject_unknown(settings, size, "height|width|shortest_edge");
    *squash = height > 0;
    return height + shortest;
}

static void read_processor(kd_preprocessing *out, kd_settings *settings, json_t *config, const char *model_type) {
    static const struct {
        const char *name, *model_type;
        kd_preprocessing preprocessing; /* crop_size is 0 if the class does not crop */
    } classes[] = {
        {"ViT", "vit", {.resize_size = 224, .squash = true, .filter = KD_BILINEAR, HALF_COLOURS}},
        {"Bit", "dinov2", {.resize_size = 224, .crop_size = 224, .filter = KD_BICUBIC, KD_CLIP_COLOURS}},
        {"CLIP", "clip", {.resize_size = 224, .crop_size = 224, .filter = KD_BICUBIC, KD_CLIP_COLOURS}},
        {"Siglip", "siglip", {.resize_size = 224, .squash = true, .filter = KD_BICUBIC, HALF_COLOURS}},
        {"DINOv3ViT",
         "dinov3",
         {.resize_size = 224, .squash = true, .resize_in_float = true, .filter = KD_BILINEAR, KD_IMAGENET_COLOURS}}};
    const char *key =
        json_object_get(config, "image_processor_type") ? "image_processor_type" : "feature_extractor_type";
    const char *name = json_string_value(json_object_get(config, key));
    for (size_t i = 0; i < KD_LENGTH(classes); i++) {
        const char *suffix =
            name && kd_starts_with(kd_view_string(name), classes[i].name) ? name + strlen(classes[i].name) : "";
        if (name ? kd_starts_with(kd_view_string(suffix), "ImageProcessor") || strcmp(suffix, "FeatureExtractor") == 0
                 : kd_starts_with(kd_view_string(model_type), classes[i].model_type))
            *out = classes[i].preprocessing;
    }
    if (!out->resize_size)
        kd_settings_reject(settings, key, json_object_get(config, key));
    bool crops = kd_settings_get_flag(settings, config, "do_center_crop", out->crop_size > 0), is_square;
    out->resize_size = read_size(&out->squash, settings, config, "size", out->resize_size);
    out->crop_size = crops ? read_size(&is_square, settings, config, "crop_size", out->crop_size) : out->resize_size;
    if (!out->crop_size || (!crops && !out->squash))
        kd_settings_reject(settings, "do_center_crop", json_object_get(config, "do_center_crop"));
    if (!kd_settings_get_flag(settings, config, "do_resize", true))
        kd_settings_reject(settings, "do_resize", json_false());
    if (kd_settings_get_flag(settings, config, "do_pad", false))
        kd_settings_reject(settings, "do_pad", json_true());

    enum { PILLOW_BILINEAR = 2, PILLOW_BICUBIC };
    size_t filter = kd_settings_get_count(settings, config, "resample", PILLOW_BILINEAR + (out->filter == KD_BICUBIC));
    if (filter != PILLOW_BILINEAR && filter != PILLOW_BICUBIC)
        kd_settings_reject(settings, "resample", json_object_get(config, "resample"));
    out->filter = filter == PILLOW_BICUBIC ? KD_BICUBIC : KD_BILINEAR;
    out->floor_offset = true;
    out->scale = kd_settings_get_flag(settings, config, "do_rescale", true)
                     ? kd_settings_get_number(settings, config, "rescale_factor", 1 / 255.)
                     : 1;
    kd_settings_get_channels(out->mean, settings, config, "image_mean");
    kd_settings_get_channels(out->deviation, settings, config, "image_std");
    for (size_t c = 0; c < 3 && !kd_settings_get_flag(settings, config, "do_normalize", true); c++) {
        out->mean[c] = 0;
        out->deviation[c] = 1;
    }
}

/* Sets *out to the image processor's settings in the first of `file_names` that the model has. The caller releases
 * them. A processor_config.json has them only under `image_processor`; otherwise *out is unchanged. */
static kd_status load_processor(json_t **out, kd_settings *settings, kd_source *source, const char *file_names) {
    json_auto_t *file = nullptr;
    KD_CHECK(kd_source_resolve_file(&settings->path, source, file_names, settings->error));
    KD_CHECK(kd_json_load(&file, settings->path, settings->error));
    json_t *nested = json_object_get(file, "image_processor");
    if (json_is_object(nested))
        *out = json_incref(nested);
    else if (kd_ends_with(settings->path, "/preprocessor_config.json"))
        *out = json_incref(file);
    return KD_OK;
}

kd_status kd_parse_transformers_config(kd_vit_config *out, kd_settings *settings, json_t *config, kd_source *source) {
    json_auto_t *processor = nullptr;
    read_network(out, settings, config);
    KD_CHECK(settings->status);
    KD_CHECK(load_processor(&processor, settings, source, "processor_config.json|preprocessor_config.json"));
    if (!processor)
        KD_CHECK(load_processor(&processor, settings, source, "preprocessor_config.json"));
    read_processor(&out->preprocessing, settings, processor, json_string_value(json_object_get(config, "model_type")));
    return KD_OK;
}
