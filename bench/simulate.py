"""Simulated inputs, in memory and as files in the working directory."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from PIL import Image

rng = np.random.default_rng(0)


def make_features(row_count: int, width: int, name: str = "x") -> pd.DataFrame:
    values = rng.standard_normal((row_count, width), np.float32) / np.arange(1, width + 1, dtype=np.float32) ** 0.5
    ids = [f"image{i}" for i in range(row_count)]
    np.save(f"{name}.npy", values)
    Path(f"{name}.ids.txt").write_text("\n".join(ids))
    return pd.DataFrame(values, ids, copy=False)


def make_tasks(image_count: int, latent_count: int, active_count: int) -> Any:
    entries = (
        rng.exponential(size=image_count * active_count),
        rng.integers(latent_count, size=image_count * active_count),
    )
    matrix = scipy.sparse.csr_array(
        (*entries, np.arange(image_count + 1) * active_count), shape=(image_count, latent_count)
    )
    scipy.sparse.save_npz("tasks.npz", matrix, compressed=False)
    Path("tasks.ids.txt").write_bytes(Path("x.ids.txt").read_bytes())
    return matrix


def save_images(count: int, width: int, height: int) -> list[Path]:
    paths = [Path(f"{i}.jpg") for i in range(count)]
    for path in paths:
        blobs = Image.fromarray(rng.integers(256, size=(height // 8, width // 8, 3), dtype=np.uint8))
        blobs.resize((width, height)).save(path, quality=90)
    return paths


def make_triplets(x: pd.DataFrame, trial_count: int, participant_count: int) -> pd.DataFrame:
    """Simulates choices based on the first four features, with unequal trial counts per participant."""
    image_count, leading_features = len(x), x.to_numpy()[:, :4]
    shown_indices = (
        np.cumsum(rng.integers(1, [image_count + 1, image_count // 2, image_count // 2], size=(trial_count, 3)), axis=1)
        % image_count
    )
    logits = np.einsum(
        "ijk,ijk->ij", leading_features[shown_indices[:, [1, 0, 0]]], leading_features[shown_indices[:, [2, 2, 1]]]
    )
    participant_weights = rng.lognormal(size=participant_count) + 0.1
    table = pd.DataFrame(shown_indices, columns=["image1", "image2", "image3"])
    table["choice"] = (logits + rng.gumbel(size=(trial_count, 3))).argmax(1)
    table["participant"] = rng.choice(
        participant_count, size=trial_count, p=participant_weights / participant_weights.sum()
    )
    table.to_csv("trials.csv", index=False)
    return table


def make_learning_trials(kind: str, x: pd.DataFrame, participant_count: int, trial_count: int) -> pd.DataFrame:
    shown_indices = np.vstack(
        [rng.permutation(len(x))[: 2 * trial_count].reshape(-1, 2) for _ in range(participant_count)]
    )
    values, ids = (
        50 + 20 * x.to_numpy()[shown_indices, 0] + 5 * rng.normal(size=shown_indices.shape),
        x.index.to_numpy()[shown_indices],
    )
    perceived_values = values + 20 * rng.normal(size=shown_indices.shape)
    table = pd.DataFrame({"participant": np.repeat(range(participant_count), trial_count)})
    if kind == "category":
        table = table.assign(image=ids[:, 0], label=(values[:, 0] > 50) * 1, choice=(perceived_values[:, 0] > 50) * 1)
    else:
        table[["left_image", "right_image"]], table[["left_reward", "right_reward"]] = ids, values
        table["choice"] = perceived_values.argmax(1)
    table.to_csv("trials.csv", index=False)
    return table


def make_brain_data(x: pd.DataFrame, voxel_count: int) -> tuple[Any, pd.DataFrame]:
    """Each image once, in 12 sessions."""
    signal = x.to_numpy() @ rng.standard_normal((x.shape[1], voxel_count), np.float32)
    signal_fraction = rng.uniform(0, 0.5, voxel_count).astype(np.float32) ** 2
    betas = (
        signal / signal.std(0) * signal_fraction**0.5
        + rng.standard_normal(signal.shape, np.float32) * (1 - signal_fraction) ** 0.5
    )
    trials = pd.DataFrame({"stimulus": x.index, "session": np.arange(len(x)) % 12})
    np.save("betas.npy", betas)
    trials.to_csv("trials.csv", index=False)
    return betas, trials


def make_rdms(x: pd.DataFrame, participant_count: int) -> Any:
    values = np.array([1 - np.corrcoef(x + rng.normal(size=x.shape)) for _ in range(participant_count)])
    np.save("rdms.npy", values)
    return values
