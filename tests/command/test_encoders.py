"""Every family of encoder against its own Python library, on random weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from support import compute_relative_error, create_hub_cache_entry, save_images

import encoders


def assert_rows_match(actual, expected, tolerance=1e-4):
    assert max(compute_relative_error(a, b) for a, b in zip(actual, expected, strict=True)) < tolerance


@pytest.mark.parametrize("family", encoders.ENCODER_FACTORIES)
def test_encoder_family_matches_reference_library(kindred, family):
    compute_features = encoders.ENCODER_FACTORIES[family]("encoder")
    expected = [compute_features(Image.open(path)) for path in save_images("images")]
    options = ("--encoder", "encoder", "--pool", ",".join(expected[0]), "--precision", "f32", "--batch", 2)
    kindred("extract", "images", "-o", "x.npy", *options)
    for tap in expected[0]:
        assert_rows_match(np.load(f"x.{tap.replace(':', '')}.npy"), [row[tap] for row in expected])


def test_features_are_stable_across_batch_size_threads_and_precision(kindred):
    encoders.save_dinov2_giant("encoder")
    save_images("images", 7)

    def extract(*options, **extra_options):
        kindred("extract", "images", "-o", "x.npy", "--encoder", "encoder", *options, **extra_options)
        return np.load("x.npy")

    exact = extract("--precision", "f32", "--threads", 1, "--batch", 1)
    for threads, batch in ((3, 2), (2, 100), (16, 0)):
        assert_rows_match(extract("--precision", "f32", "--threads", threads, "--batch", batch), exact, 1e-5)
    assert_rows_match(extract(), exact, 0.02)
    for isa in ("ALL", "AVX2", "SSE41"):
        quantised = extract("--precision", "int8", env={"ONEDNN_MAX_CPU_ISA": isa})
        assert 1e-3 < compute_relative_error(quantised, exact) < 0.05


def extract_by_name(kindred, name):
    cache_env = {"HF_HUB_CACHE": "cache", "HF_HUB_OFFLINE": "1"}
    kindred("extract", "images", "-o", "x.npy", "--encoder", name, "--precision", "f32", env=cache_env)
    return np.load("x.npy")


# No image here is tall enough for the order of resizing to differ between the paper's Pillow and the current one.
@pytest.mark.parametrize(
    ("name", "hub_name", "family", "tap"),
    [
        ("dinov3", "timm/vit_base_patch16_dinov3.lvd1689m", "timm_dinov3", "mean"),
        ("siglip2", "timm/vit_base_patch16_siglip_256.v2_webli", "timm_siglip2", "head"),
        ("clip", "laion/CLIP-ViT-B-32-DataComp.XL-s13B-b90K", "open_clip_of_one_block", "cls:0"),
    ],
)
def test_short_name_selects_paper_layer_and_pooling(kindred, name, hub_name, family, tap):
    compute_features = encoders.ENCODER_FACTORIES[family](create_hub_cache_entry(hub_name))
    expected = [compute_features(Image.open(path))[tap] for path in save_images("images")]
    assert_rows_match(extract_by_name(kindred, name), expected)


def test_mae_matches_timm(kindred):
    directory = create_hub_cache_entry("facebook/webssl-mae300m-full2b-224")
    encoders.save_google_vit(directory)
    saved_weights = {
        name.removeprefix("vit."): value for name, value in load_file(directory / "model.safetensors").items()
    }
    model = timm.models.VisionTransformer(32, 8, embed_dim=48, depth=2, num_heads=2, mlp_ratio=2.09, num_classes=0)
    state = {
        "cls_token": saved_weights["embeddings.cls_token"],
        "pos_embed": saved_weights["embeddings.position_embeddings"],
    }
    layer_names = {"norm1": "layernorm_before", "norm2": "layernorm_after", "attn.proj": "attention.output.dense"}
    layer_names |= {"mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense"}
    for part in ("weight", "bias"):
        state[f"patch_embed.proj.{part}"] = saved_weights[f"embeddings.patch_embeddings.projection.{part}"]
        state[f"norm.{part}"] = saved_weights[f"layernorm.{part}"]
        for n in range(2):
            state |= {
                f"blocks.{n}.{a}.{part}": saved_weights[f"encoder.layer.{n}.{b}.{part}"] for a, b in layer_names.items()
            }
            qkv = [
                saved_weights[f"encoder.layer.{n}.attention.attention.{x}.{part}"] for x in ("query", "key", "value")
            ]
            state[f"blocks.{n}.attn.qkv.{part}"] = torch.cat(qkv)
    model.requires_grad_(False).load_state_dict(state)
    transform = timm.data.create_transform(32, crop_pct=0.9, interpolation="bicubic")
    images = torch.stack([transform(Image.open(path)) for path in save_images("images")])
    assert_rows_match(extract_by_name(kindred, "mae"), model.eval().forward_features(images)[:, 1:].mean(1))


@pytest.mark.parametrize(
    ("family", "file", "key_path", "key", "value"),
    [
        ("google_vit", "config.json", (), "hidden_act", "relu"),
        ("google_vit", "config.json", (), "model_type", "swin"),
        ("google_vit", "preprocessor_config.json", (), "resample", 1),
        ("google_vit", "preprocessor_config.json", (), "size", {"height": 32, "width": 48}),
        ("google_vit", "preprocessor_config.json", (), "image_processor_type", "ConvNextImageProcessor"),
        ("timm_mae", "config.json", (), "architecture", "vit_base_patch16_rope_224"),
        ("timm_mae", "config.json", ("model_args",), "qk_norm", True),
        ("timm_mae", "config.json", ("pretrained_cfg",), "crop_mode", "border"),
        ("open_clip", "open_clip_config.json", ("model_cfg", "vision_cfg"), "attentional_pool", True),
        ("open_clip", "open_clip_config.json", ("preprocess_cfg",), "resize_mode", "longest"),
    ],
)
def test_unsupported_setting_is_reported_by_key(kindred, family, file, key_path, key, value):
    encoders.ENCODER_FACTORIES[family]("encoder")
    save_images("images", 1)
    path = Path("encoder", file)
    config = section = json.loads(path.read_text())
    for name in key_path:
        section = section[name]
    section[key] = value
    path.write_text(json.dumps(config))
    kindred.assert_fails(
        "extract", "images", "-o", "x.npy", "--encoder", "encoder", expected_messages=[file, f'"{key}"']
    )


def test_invalid_pooling_layer_and_weights_are_rejected(kindred):
    encoders.ENCODER_FACTORIES["timm_siglip2"]("encoder")
    save_images("images", 1)
    command = ("extract", "images", "-o", "x.npy", "--encoder", "encoder")
    kindred.assert_fails(*command, "--pool", "cls", expected_messages=["no class token"])
    kindred.assert_fails(*command, "--layer", 2, expected_messages=["layers 0 to 1"])
    kindred.assert_fails(*command, "--pool", "max", expected_messages=["--pool takes"], exit_code=2)
    valid_weights = {name: value.clone() for name, value in load_file("encoder/model.safetensors").items()}
    for change, expected_message in (
        ({"blocks.0.attn.q_norm.weight": torch.ones(8)}, "q_norm"),
        ({"blocks.1.mlp.fc2.weight": None}, "blocks.1.mlp.fc2.weight"),
        ({"blocks.1.attn.qkv.bias": torch.ones(5)}, "shape [5]"),
        ({"pos_embed": torch.ones(1, 25, 96)}, "25 positions"),
        ({"norm.weight": torch.full((96,), torch.nan)}, "NaN"),
    ):
        save_file({k: v for k, v in (valid_weights | change).items() if v is not None}, "encoder/model.safetensors")
        kindred.assert_fails(*command, expected_messages=[expected_message])


SMALL_TRAINING_OPTIONS = (
    "--allow-small",
    "--trials",
    4,
    "--width",
    8,
    "--heads",
    2,
    "--steps",
    3,
    "--latents",
    8,
    "--active",
    2,
)
QUICK_TRAINING_OPTIONS = (*SMALL_TRAINING_OPTIONS, "--epochs", 5, "--precision", "f32")


def test_training_on_images_matches_training_on_extracted_features(kindred):
    encoders.save_dinov2_giant("encoder")
    save_images("images", 60)
    kindred.assert_fails(
        "train", "images", "-o", "m.safetensors", expected_messages=["too few images", "bundled model"]
    )
    kindred("train", "images", "--encoder", "encoder", "-o", "a.safetensors", *QUICK_TRAINING_OPTIONS)
    kindred("extract", "images", "--encoder", "encoder", "-o", "x.npy", "--pool", "cls,mean", "--precision", "f32")
    kindred("train", "x.mean.npy", "--tasks-from", "x.cls.npy", "-o", "b.safetensors", *QUICK_TRAINING_OPTIONS)
    assert Path("a.safetensors").read_bytes() == Path("b.safetensors").read_bytes()
    assert not list(Path().glob("*checkpoint"))

    kindred("project", "a.safetensors", "images", "-o", "a.npy", "--precision", "f32")
    kindred("project", "a.safetensors", "x.mean.npy", "-o", "b.npy")
    assert compute_relative_error(np.load("a.npy"), np.load("b.npy")) < 1e-6
    save_images("others", 30)
    run = kindred.json(
        "train",
        "images",
        "--validation",
        "others",
        "--encoder",
        "encoder",
        "-o",
        "c.safetensors",
        *QUICK_TRAINING_OPTIONS,
    )
    assert (run["training_images"], run["validation_images"]) == (60, 30)


def test_model_rejects_features_with_different_provenance(kindred):
    encoders.save_dinov2_giant("encoder")
    encoders.save_google_vit("other")
    save_images("images", 60)
    kindred("extract", "images", "--encoder", "encoder", "-o", "x.npy", "--pool", "cls,mean,mean:0")
    kindred("extract", "images", "--encoder", "other", "-o", "other.h5")
    kindred("train", "x.mean.npy", "-o", "m.safetensors", *QUICK_TRAINING_OPTIONS)
    project_command = ("project", "m.safetensors", "-o", "y.npy")
    kindred.assert_fails(*project_command, "x.cls.npy", expected_messages=["--pool cls", "--pool mean"])
    kindred.assert_fails(*project_command, "x.mean0.npy", expected_messages=["--layer 0"])
    kindred.assert_fails(*project_command, "other.h5", expected_messages=["other weights"])
    kindred.assert_fails(*project_command, "images", "--encoder", "other", expected_messages=["other weights"])
    kindred.assert_fails("train", "x.mean.npy", "other.h5", "-o", "n.safetensors", expected_messages=["other weights"])
    shutil.move("encoder", "moved")
    kindred(*project_command, "images", "--encoder", "moved")

    np.save("x.cls.npy", np.load("x.mean.npy"))  # its sidecar metadata now describes a different matrix
    kindred(*project_command, "x.cls.npy")
    kindred("train", "x.cls.npy", "-o", "m.safetensors", *QUICK_TRAINING_OPTIONS)
    kindred.assert_fails(*project_command, "images", expected_messages=["add --encoder and --pool"])
    kindred(
        "train", "x.cls.npy", "-o", "m.safetensors", "--encoder", "moved", "--pool", "mean", *QUICK_TRAINING_OPTIONS
    )
    kindred(*project_command, "images")
