"""Small random-weight encoders in the formats of transformers, timm and OpenCLIP, with reference features.

Each factory saves an encoder to a directory and returns a function that maps a Pillow image to {tap: features}, as that
library computes them. Tap "mean:0" is the patch mean after the first block.
"""

import json
from pathlib import Path

import open_clip
import timm
import torch
import transformers as tf
from safetensors.torch import save_file

VISION_CONFIG = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
TEXT_CONFIG = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def randomise_weights(model):
    """Randomises every parameter: default biases are 0 and layer scales near 0, which would hide bugs."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        gain = parameter.ndim == 1 and not name.endswith("bias")
        standard_deviation = parameter[0].numel() ** -0.5 if parameter.ndim in (2, 4) else 0.3
        parameter.data = gain + standard_deviation * torch.randn_like(parameter)
    return model.eval().requires_grad_(False)


def collect_taps(final, first_block, prefix_token_count, head):
    pooled = {
        "mean": final[0, prefix_token_count:].mean(0),
        "mean:0": first_block[0, prefix_token_count:].mean(0),
        "head": head[0],
    }
    return pooled | ({"cls": final[0, 0], "cls:0": first_block[0, 0]} if prefix_token_count else {})


def record_outputs(module):
    """Returns a list to which each forward pass of `module` appends its output."""
    outputs = []
    module.register_forward_hook(
        lambda _, __, output: outputs.append(output[0] if isinstance(output, tuple) else output)
    )
    return outputs


def save_transformers_encoder(directory, model, processor, prefix_token_count, **save_options):
    randomise_weights(model).save_pretrained(directory, **save_options)
    processor.save_pretrained(directory)
    tower = getattr(model, "vision_model", getattr(model, "vit", model))
    modules = dict(tower.named_modules())
    first_block_outputs = record_outputs(
        next(module for name, module in modules.items() if name.endswith(("layer.0", "layers.0")))
    )

    def compute_features(image):
        output = tower(processor(image, return_tensors="pt").pixel_values)
        final, head = output.last_hidden_state, output.pooler_output
        if hasattr(model, "visual_projection"):
            final, head = tower.post_layernorm(final), model.visual_projection(head)
        return collect_taps(final, first_block_outputs[-1], prefix_token_count, final[:, 0] if head is None else head)

    return compute_features


def make_crop_processor(processor_class):
    return processor_class(size={"shortest_edge": 37}, crop_size={"height": 32, "width": 32})


def make_resize_processor(processor_class):
    return processor_class(size={"height": 32, "width": 32})


def save_google_vit(directory):
    config = tf.ViTConfig(**VISION_CONFIG, intermediate_size=100, image_size=32)
    return save_transformers_encoder(
        directory, tf.ViTForImageClassification(config), make_resize_processor(tf.ViTImageProcessorPil), 1
    )


def save_vit_with_pooler_in_shards(directory):
    config = tf.ViTConfig(**VISION_CONFIG, intermediate_size=100, image_size=32, qkv_bias=False, layer_norm_eps=0.1)
    return save_transformers_encoder(
        directory, tf.ViTModel(config), make_resize_processor(tf.ViTImageProcessorPil), 1, max_shard_size="80KB"
    )


def save_dinov2_giant(directory):
    config = tf.Dinov2Config(**VISION_CONFIG, image_size=72, use_swiglu_ffn=True)
    return save_transformers_encoder(directory, tf.Dinov2Model(config), make_crop_processor(tf.BitImageProcessorPil), 1)


def save_dinov2_with_registers(directory):
    model = tf.Dinov2WithRegistersModel(tf.Dinov2WithRegistersConfig(**VISION_CONFIG, image_size=72))
    return save_transformers_encoder(directory, model, make_crop_processor(tf.BitImageProcessorPil), 5)


def save_dinov3(directory):
    config = tf.DINOv3ViTConfig(
        **VISION_CONFIG, intermediate_size=100, num_register_tokens=4, use_gated_mlp=True, hidden_act="silu"
    )
    return save_transformers_encoder(
        directory, tf.DINOv3ViTModel(config), make_resize_processor(tf.DINOv3ViTImageProcessor), 5
    )


def save_clip(directory):
    vision_config = VISION_CONFIG | {"intermediate_size": 100, "image_size": 32}
    model = tf.CLIPModel(tf.CLIPConfig(vision_config=vision_config, text_config=TEXT_CONFIG, projection_dim=20))
    return save_transformers_encoder(directory, model, make_crop_processor(tf.CLIPImageProcessorPil), 1)


def save_siglip(directory):
    vision_config = VISION_CONFIG | {"intermediate_size": 100, "image_size": 36}
    model = tf.SiglipModel(tf.SiglipConfig(vision_config=vision_config, text_config=TEXT_CONFIG))
    return save_transformers_encoder(directory, model, tf.SiglipImageProcessorPil(size={"height": 36, "width": 36}), 0)


def save_timm_encoder(directory, architecture, use_safetensors=True, image_size=64, **arguments):
    arguments |= {"embed_dim": 96, "depth": 2, "img_size": image_size}
    model = timm.create_model(
        architecture, pretrained_cfg_overlay={"input_size": (3, image_size, image_size)}, **arguments
    )
    timm.models._hub.save_for_hf(
        randomise_weights(model), directory, model_args=arguments, safe_serialization=use_safetensors
    )
    transform = timm.data.create_transform(**timm.data.resolve_data_config({}, model=model))
    first_block_outputs = record_outputs(model.blocks[0])

    def compute_features(image):
        final = model.forward_features(transform(image)[None])
        return collect_taps(
            final, first_block_outputs[-1], model.num_prefix_tokens, model.forward_head(final, pre_logits=True)
        )

    return compute_features


def save_open_clip_encoder(directory, vision_config, preprocess, **extra_options):
    text_config = {"context_length": 4, "vocab_size": 8, "width": 16, "heads": 2, "layers": 1}
    config = {"model_cfg": {"embed_dim": 96, "vision_cfg": vision_config, "text_cfg": text_config} | extra_options}
    Path(directory).mkdir(parents=True, exist_ok=True)
    Path(directory, "open_clip_config.json").write_text(json.dumps(config | {"preprocess_cfg": preprocess}))
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{directory}")
    save_file(randomise_weights(model).state_dict(), Path(directory, "open_clip_model.safetensors"))
    trunk = getattr(model.visual, "trunk", None)
    first_block_outputs = record_outputs(trunk.blocks[0] if trunk else model.visual.transformer.resblocks[0])
    final_outputs = record_outputs(trunk.norm if trunk else model.visual.ln_post)

    def compute_features(image):
        head = model.encode_image(transform(image)[None])
        return collect_taps(final_outputs[-1], first_block_outputs[-1], 0 if trunk else 1, head)

    return compute_features


OPEN_CLIP = {"image_size": 32, "layers": 2, "width": 48, "head_width": 16, "patch_size": 8}
TIMM_TOWER = {"timm_model_name": "vit_base_patch16_siglip_224", "timm_pool": "map", "timm_proj": "none"}
SQUASH_PREPROCESSING = {"mean": [0.5] * 3, "std": [0.5] * 3, "interpolation": "bicubic", "resize_mode": "squash"}

ENCODER_FACTORIES = {
    factory.__name__.removeprefix("save_"): factory
    for factory in (
        save_google_vit,
        save_vit_with_pooler_in_shards,
        save_dinov2_giant,
        save_dinov2_with_registers,
        save_dinov3,
        save_clip,
        save_siglip,
    )
} | {
    "timm_vit_in_a_pickle": lambda directory: save_timm_encoder(
        directory, "vit_base_patch16_224", use_safetensors=False
    ),
    "timm_mae": lambda directory: save_timm_encoder(directory, "vit_large_patch16_224.mae"),
    "timm_mae_tuned": lambda directory: save_timm_encoder(directory, "vit_large_patch16_224.mae", global_pool="avg"),
    "timm_clip": lambda directory: save_timm_encoder(directory, "vit_base_patch32_clip_quickgelu_224"),
    "timm_dinov2": lambda directory: save_timm_encoder(directory, "vit_giant_patch14_reg4_dinov2", image_size=56),
    "timm_dinov3": lambda directory: save_timm_encoder(directory, "vit_base_patch16_dinov3.lvd1689m"),
    "timm_dinov3_gated": lambda directory: save_timm_encoder(directory, "vit_small_plus_patch16_dinov3_qkvb"),
    "timm_siglip2": lambda directory: save_timm_encoder(directory, "vit_base_patch16_siglip_256.v2_webli"),
    "timm_siglip2_tanh": lambda directory: save_timm_encoder(directory, "vit_so400m_patch16_siglip_256.v2_webli"),
    "open_clip": lambda directory: save_open_clip_encoder(directory, OPEN_CLIP, {}),
    "open_clip_of_one_block": lambda directory: save_open_clip_encoder(directory, OPEN_CLIP | {"layers": 1}, {}),
    "open_clip_quick": lambda directory: save_open_clip_encoder(
        directory, OPEN_CLIP | {"ls_init_value": 1}, {}, quick_gelu=True
    ),
    "open_clip_siglip": lambda directory: save_open_clip_encoder(
        directory,
        TIMM_TOWER | {"image_size": 64, "timm_model_kwargs": {"embed_dim": 96, "depth": 2, "img_size": 64}},
        SQUASH_PREPROCESSING,
        custom_text=True,
    ),
}
