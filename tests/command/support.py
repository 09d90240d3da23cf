"""Helpers that write test inputs and compare results."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from safetensors.numpy import load_file, save_file

ROOT_DIRECTORY = Path(__file__).parents[2]
BUILD_DIRECTORY = ROOT_DIRECTORY / "build"

# Options that make training on a few hundred images fast.
SMALL_LEARNER_OPTIONS = ("--allow-small", "--trials", 16, "--width", 16, "--heads", 2, "--batch", 8)
SMALL_TRAINING_OPTIONS = (*SMALL_LEARNER_OPTIONS, "--latents", 24, "--active", 2, "--epochs", 60)


def get_ids_path(path):
    return Path(path).with_suffix(".ids.txt")


def save_ids(path, ids):
    get_ids_path(path).write_text("".join(f"{name}\n" for name in ids))


def load_ids(path):
    return get_ids_path(path).read_text().splitlines()


def make_image_ids(count):
    return [f"image{i:03}" for i in range(count)]


def save_features(path, values, ids=None):
    values = np.asarray(values, np.float32)
    np.save(path, values)
    save_ids(path, make_image_ids(len(values)) if ids is None else ids)
    return values


def save_shuffled(path, source, seed=1):
    values, ids = np.load(source), np.array(load_ids(source))
    order = np.random.default_rng(seed).permutation(len(ids))
    save_features(path, values[order], ids[order])


def compute_relative_error(actual, expected):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def compute_cosine_similarities(values):
    unit_vectors = np.asarray(values, np.float64)
    unit_vectors = unit_vectors / np.linalg.norm(unit_vectors, axis=1, keepdims=True)
    return unit_vectors @ unit_vectors.T


def make_test_pixels(width, height, channels=3, seed=0):
    """Returns a simulated uint8 image: a 4 x 4 grid of random colours plus per-pixel noise."""
    rng = np.random.default_rng([seed, width, height])
    blobs = rng.integers(200, size=(4, 4, channels))[np.arange(height) * 4 // height][:, np.arange(width) * 4 // width]
    return (blobs + rng.integers(56, size=blobs.shape)).astype(np.uint8)


def save_images(directory, count=5):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for i in range(count):
        Image.fromarray(make_test_pixels(45 + i * 37 % 60, 81 - i * 23 % 50, seed=i)).save(f"{directory}/{i:03}.png")
    return sorted(Path(directory).iterdir())


def save_pixel_encoder(directory, image_size=16, **preprocessing):
    width = 3 * image_size * image_size
    shapes = {"norm1": (width,), "norm2": (width,), "attn.qkv": (3 * width, width), "attn.proj": (width, width)}
    shapes |= {"mlp.fc1": (1, width), "mlp.fc2": (width, 1)}
    tensors = {f"blocks.0.{name}.weight": np.zeros(shape) for name, shape in shapes.items()}
    tensors |= {
        "patch_embed.proj.weight": np.eye(width).reshape(width, 3, image_size, image_size),
        "norm.weight": np.ones(width),
    }
    tensors["pos_embed"] = np.zeros((1, 1, width))
    Path(directory).mkdir(exist_ok=True)
    save_file({name: value.astype(np.float16) for name, value in tensors.items()}, f"{directory}/model.safetensors")
    preprocessing = {
        "input_size": [3, image_size, image_size],
        "crop_pct": 0.84,
        "mean": [0] * 3,
        "std": [1 / 255] * 3,
    } | preprocessing
    config = {"architecture": "vit_base_patch16_224", "pretrained_cfg": preprocessing}
    Path(directory, "config.json").write_text(json.dumps(config))
    return directory


def create_hub_cache_entry(name):
    """Registers the model `name` in the Hub cache ./cache. Returns its snapshot directory, which is not created."""
    entry = Path("cache", "models--" + name.replace("/", "--"))
    (entry / "refs").mkdir(parents=True)
    (entry / "refs/main").write_text("a" * 40)
    (entry / ".no_exist" / ("a" * 40)).mkdir(parents=True)
    for optional_name in ("open_clip_config.json", "processor_config.json"):
        (entry / ".no_exist" / ("a" * 40) / optional_name).touch()
    return entry / "snapshots" / ("a" * 40)


def save_choices(path, features, ids=None, participants="abcdef", trial_count=60):
    """Saves `trial_count` simulated odd-one-out choices per participant, based on cosine similarity in `features`."""
    rng, ids = np.random.default_rng(0), np.array(ids or make_image_ids(len(features)))
    shown_indices = np.array([rng.permutation(len(ids))[:3] for _ in range(len(participants) * trial_count)])
    utilities = 8 * compute_cosine_similarities(features)[
        shown_indices[:, [1, 0, 0]], shown_indices[:, [2, 2, 1]]
    ] + rng.gumbel(size=shown_indices.shape)
    table = pd.DataFrame(ids[shown_indices], columns=["image1", "image2", "image3"])
    table = table.assign(choice=utilities.argmax(1) + 1, participant=np.repeat(list(participants), trial_count))
    table.to_csv(path, index=False)
    return table


def compute_max_weight_error(actual_path, expected_path):
    """Returns the maximum relative error over the nonzero tensors of two safetensors files."""
    actual, expected = load_file(actual_path), load_file(expected_path)
    return max(compute_relative_error(actual[name], expected[name]) for name in expected if expected[name].any())
