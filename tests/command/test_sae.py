from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from safetensors.numpy import load_file
from support import compute_relative_error, load_ids, make_image_ids, save_features


def standardise_rows(x):
    x = x.astype(np.float64)
    return (x - x.mean(1, keepdims=True)) / (x.std(1, ddof=1, keepdims=True) + 1e-5)


def test_encoding_matches_rectified_top_k(kindred, photo_features):
    kindred("sae", "train", "photos.npy", "-o", "sae.safetensors", "--latents", 37, "--active", 3, "--epochs", 200)
    kindred("sae", "encode", "sae.safetensors", "photos.npy", "-o", "tasks.npz")
    sae, inputs = load_file("sae.safetensors"), standardise_rows(photo_features)
    scores = (inputs - sae["b_dec"]) @ sae["W_enc"] + sae["b_enc"]
    code = np.where(scores >= np.sort(scores)[:, [-3]], scores, 0).clip(0)
    assert compute_relative_error(scipy.sparse.load_npz("tasks.npz").toarray(), code) < 1e-5
    assert load_ids("tasks.npz") == make_image_ids(600)
    assert np.allclose(np.linalg.norm(sae["W_dec"], axis=1), 1, atol=1e-5)
    assert (
        np.square(code @ sae["W_dec"] + sae["b_dec"] - inputs).sum() < 0.25 * np.square(inputs - inputs.mean(0)).sum()
    )


def test_sae_recovers_simulated_directions(release_command):
    rng = np.random.default_rng(0)
    atoms = standardise_rows(rng.normal(size=(40, 48)))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    chosen = rng.random((4000, 40)).argsort()[:, :3]
    save_features("x.npy", (atoms[chosen] * rng.uniform(1, 2, (4000, 3, 1))).sum(1))
    release_command("sae", "train", "x.npy", "-o", "sae.safetensors", "--latents", 64, "--active", 3)
    assert np.median((atoms @ load_file("sae.safetensors")["W_dec"].T).max(1)) > 0.95


def test_sae_rejects_invalid_input(kindred, photo_features):
    train = ("sae", "train", "-o", "sae.safetensors")
    kindred.assert_fails(*train, "photos.npy", "--latents", 1000, expected_messages=["photos.npy", "too few images"])
    save_features("same.npy", np.tile(photo_features[0], (100, 1)))
    kindred.assert_fails(*train, "same.npy", expected_messages=["same.npy", "do not differ"])
    kindred(*train, "photos.npy", "--epochs", 1)
    save_features("narrow.npy", photo_features[:, :9])
    kindred.assert_fails(
        "sae", "encode", "sae.safetensors", "narrow.npy", "-o", "t.npz", expected_messages=["narrow.npy", "width 9"]
    )
    kindred.assert_fails(
        "project", "sae.safetensors", "photos.npy", "-o", "x.npy", expected_messages=['its kind is "sae"']
    )


@pytest.mark.parametrize("max_isa", ["AVX2", "ALL"])
def test_sae_is_independent_of_thread_count(release_command, photo_features, max_isa):
    thread_counts = (1, 2, 3, 5)
    for thread_count in thread_counts:
        options = ("--active", 2, "--latents", 300, "--epochs", 20, "--threads", thread_count)
        output = f"{thread_count}.safetensors"
        release_command("sae", "train", "photos.npy", "-o", output, *options, env={"ONEDNN_MAX_CPU_ISA": max_isa})
    assert len({Path(f"{thread_count}.safetensors").read_bytes() for thread_count in thread_counts}) == 1
