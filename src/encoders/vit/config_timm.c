/* The configs of timm and of OpenCLIP, whose towers may be timm's. */
#include "encoders/vit/config.h"
#include "formats/file.h"

#define ARGUMENTS                                                                                                      \
    "embed_dim|depth|patch_size|num_heads|img_size|global_pool|act_layer|mlp_ratio|num_classes|qkv_bias|init_values|"  \
    "reg_tokens|num_reg_tokens|class_token|no_embed_class|pre_norm|fc_norm|dynamic_img_size|drop_rate|drop_path_rate"
#define POOLS "token|avg|map"

/* Sets the defaults that timm's code defines for architecture `name`, which consists of a size, a patch size and
 * family tags. Returns false if the name is unknown. */
static bool parse_architecture_name(kd_vit_config *out, const char *name) {
    static const size_t head_counts[] = {3, 6, 6, 12, 16, 16, 20, 16, 16, 16, 16, 32};
    enum { SMALL_PLUS = 2, LARGE = 4, HUGE_PLUS = 6, GIANT, GIANTOPT = 9, SO400M, SEVEN_B };
    enum { CLIP, QUICK_GELU, DINOV2, DINOV3, SIGLIP, GAP, TAG_COUNT = 9 };
    const char *patch = strstr(name, "_patch");
    if (!kd_starts_with(kd_view_string(name), "vit_") || !patch || patch < name + 4)
        return false;
    int size = kd_find_choice("tiny|small|small_plus|base|large|huge|huge_plus|giant|gigantic|giantopt|so400m|7b",
                              (kd_string_view){name + 4, (size_t)(patch - name) - 4});
    char *end;
    size_t patch_size = strtoul(patch + 6, &end, 10);
    bool has_tag[TAG_COUNT] = {false};
    for (const char *tag = end; *tag == '_'; tag += 1 + strcspn(tag + 1, "_.")) {
        kd_string_view text = {tag + 1, strcspn(tag + 1, "_.")};
        int tag_index = kd_find_choice("clip|quickgelu|dinov2|dinov3|siglip|gap|qkvb|reg4|miil", text);
        if (tag_index >= 0)
            has_tag[tag_index] = true;
        else if (strspn(text.start, "0123456789") != text.length)
            return false;
    }
    if (size < 0 || (has_tag[GAP] && !has_tag[SIGLIP]) || (*end && *end != '_'))
        return false;
    out->head_count = size == GIANT && has_tag[DINOV2] ? 24 : head_counts[size];
    out->epsilon = has_tag[CLIP] || has_tag[DINOV3] ? 1e-5 : 1e-6;
    out->rotary_base = has_tag[DINOV3] ? 100 : 0;
    out->summary = has_tag[SIGLIP] ? KD_SUMMARY_ATTENTION : KD_SUMMARY_CLS;
    if (has_tag[GAP] || has_tag[DINOV3])
        out->summary = KD_SUMMARY_MEAN;
    bool is_gated = size == SMALL_PLUS || size == HUGE_PLUS || size == SEVEN_B || (size == GIANT && has_tag[DINOV2]);
    bool uses_tanh = has_tag[SIGLIP] && (patch_size == 32 || size == GIANTOPT || (size == SO400M && patch_size == 16) ||
                                         (size == LARGE && strstr(name, "_512")));
    if (is_gated)
        out->activation = KD_SILU;
    else if (uses_tanh)
        out->activation = KD_GELU_TANH;
    else
        out->activation = has_tag[QUICK_GELU] ? KD_QUICK_GELU : KD_GELU;
    return true;
}

static void read_architecture(kd_vit_config *out, kd_settings *settings, json_t *config, const char *key,
                              json_t *arguments) {
    json_t *name = json_object_get(config, key);
    if (!json_is_string(name) || !parse_architecture_name(out, json_string_value(name)))
        kd_settings_reject(settings, key, name);
    kd_settings_reject_unknown(settings, arguments, ARGUMENTS);
    out->width = kd_settings_get_count(settings, arguments, "embed_dim", 0);
    out->depth = kd_settings_get_count(settings, arguments, "depth", 0);
    out->patch_size = kd_settings_get_count(settings, arguments, "patch_size", 0);
    out->head_count = kd_settings_get_count(settings, arguments, "num_heads", out->head_count);
    out->activation = (kd_activation)kd_settings_get_choice(settings, arguments, "act_layer",
                                                            "gelu|gelu_tanh|quick_gelu|silu", (int)out->activation);
}

static void read_normalisation(kd_preprocessing *out, kd_settings *settings, json_t *config) {
    out->scale = 1 / 255.;
    out->filter = (kd_filter)kd_settings_get_choice(settings, config, "interpolation", "bilinear|bicubic", KD_BICUBIC);
    kd_settings_get_channels(out->mean, settings, config, "mean");
    kd_settings_get_channels(out->deviation, settings, config, "std");
}

void kd_parse_timm_config(kd_vit_config *out, kd_settings *settings, json_t *config) {
    json_t *arguments = json_object_get(config, "model_args"), *nested = json_object_get(config, "pretrained_cfg");
    read_architecture(out, settings, config, "architecture", arguments);
    out->summary =
        (kd_summary)kd_settings_get_choice(settings, json_object_get(arguments, "global_pool") ? arguments : config,
                                           "global_pool", POOLS, (int)out->summary);
    json_t *input = nested ? nested : config, *size = json_object_get(input, "input_size");
    json_int_t channels, height = 0, width;
    if (json_unpack(size, "[III!]", &channels, &height, &width) != 0 || channels != 3 || height != width || height < 1)
        kd_settings_reject(settings, "input_size", size);
    out->preprocessing = (kd_preprocessing){
        .resize_size =
            (size_t)fmin(fmax((double)height / kd_settings_get_number(settings, input, "crop_pct", 0.875), 0), 1e9),
        .crop_size = (size_t)height,
        .squash = kd_settings_get_choice(settings, input, "crop_mode", "center|squash", 0),
        KD_IMAGENET_COLOURS};
    read_normalisation(&out->preprocessing, settings, input);
}

void kd_parse_open_clip_config(kd_vit_config *out, kd_settings *settings, json_t *config) {
    json_t *model = json_object_get(config, "model_cfg"), *vision = json_object_get(model, "vision_cfg");
    json_t *input = json_object_get(config, "preprocess_cfg");
    out->weight_files = "open_clip_model.safetensors|open_clip_pytorch_model.bin";
    if (json_is_string(json_object_get(vision, "timm_model_name"))) {
        read_architecture(out, settings, vision, "timm_model_name", json_object_get(vision, "timm_model_kwargs"));
        out->prefix = "visual.trunk.";
        out->summary = (kd_summary)kd_settings_get_choice(settings, vision, "timm_pool", POOLS, KD_SUMMARY_MEAN);
        if (kd_settings_get_choice(settings, vision, "timm_proj", "none", -1) < 0)
            kd_settings_reject(settings, "timm_proj", nullptr);
    } else {
        kd_settings_reject_unknown(
            settings, vision,
            "layers|width|head_width|mlp_ratio|patch_size|image_size|ls_init_value|patch_dropout|no_ln_pre|"
            "pos_embed_type|final_ln_after_pool|pool_type|output_tokens|norm_kwargs");
        kd_settings_reject_unknown(settings, json_object_get(vision, "norm_kwargs"), "eps");
        kd_settings_get_choice(settings, vision, "pool_type", "tok", 0);
        out->prefix = "visual.";
        out->depth = kd_settings_get_count(settings, vision, "layers", 12);
        out->width = kd_settings_get_count(settings, vision, "width", 768);
        out->patch_size = kd_settings_get_count(settings, vision, "patch_size", 16);
        out->head_count = out->width / kd_settings_get_count(settings, vision, "head_width", 64);
        out->epsilon = kd_settings_get_number(settings, json_object_get(vision, "norm_kwargs"), "eps", 1e-5);
        out->activation = kd_settings_get_flag(settings, model, "quick_gelu", false) ? KD_QUICK_GELU : KD_GELU;
    }
    size_t image_size = kd_settings_get_count(settings, vision, "image_size", 224);
    out->preprocessing = (kd_preprocessing){
        image_size, image_size, .squash = kd_settings_get_choice(settings, input, "resize_mode", "shortest|squash", 0),
        KD_CLIP_COLOURS};
    read_normalisation(&out->preprocessing, settings, input);
}
