/* The settings of a ViT that its checkpoint's config specifies. Its tensors determine which optional layers it has. */
#ifndef KD_ENCODERS_VIT_CONFIG_H
#define KD_ENCODERS_VIT_CONFIG_H

#include "compute/activation.h"
#include "encoders/preprocess.h"
#include "formats/settings.h"
#include "net/hub.h"

constexpr int KD_MAX_IMAGE_SIZE = 2048;

typedef enum kd_summary { KD_SUMMARY_CLS, KD_SUMMARY_MEAN, KD_SUMMARY_ATTENTION } kd_summary;

typedef struct kd_vit_config {
    const char *weight_files;        /* candidate file names, separated by '|' */
    const char *prefix;              /* of the encoder's tensor names, if any tensor has it */
    size_t width, depth, patch_size; /* 0 if the config omits them */
    size_t head_count;
    double epsilon, rotary_base; /* a base of 0 for no rotary positions */
    kd_activation activation;
    kd_summary summary; /* the input of the model's head */
    bool interpolates;  /* whether the position embeddings are resized, with position_filter */
    kd_filter position_filter;
    kd_preprocessing preprocessing;
} kd_vit_config;

/* Reads the config of the checkpoint in `source`, in the format of transformers, timm or OpenCLIP. */
kd_status kd_vit_config_load(kd_vit_config *out, kd_source *source, kd_error *error);

#define KD_CLIP_COLOURS .mean = {0.48145466, 0.4578275, 0.40821073}, .deviation = {0.26862954, 0.26130258, 0.27577711}
#define KD_IMAGENET_COLOURS .mean = {0.485, 0.456, 0.406}, .deviation = {0.229, 0.224, 0.225}

/* One parser for each format. An unsupported setting is recorded in settings->status. */
kd_status kd_parse_transformers_config(kd_vit_config *out, kd_settings *settings, json_t *config, kd_source *source);
void kd_parse_timm_config(kd_vit_config *out, kd_settings *settings, json_t *config);
void kd_parse_open_clip_config(kd_vit_config *out, kd_settings *settings, json_t *config);

#endif
