import signal
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from safetensors.numpy import load_file
from support import (
    SMALL_LEARNER_OPTIONS,
    SMALL_TRAINING_OPTIONS,
    compute_cosine_similarities,
    compute_relative_error,
    make_image_ids,
    save_features,
    save_ids,
    save_shuffled,
)


def have_equal_weights(a, b):
    a, b = load_file(a), load_file(b)
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)


@pytest.fixture
def tasks(photo_features):
    """Each task is the top 20% of photos.npy along one random direction. Saved as tasks.npz."""
    scores = photo_features @ np.random.default_rng(2).normal(size=(20, 30))
    values = (scores - np.quantile(scores, 0.8, axis=0)).clip(0).astype(np.float32)
    scipy.sparse.save_npz("tasks.npz", scipy.sparse.csr_matrix(values))
    save_ids("tasks.npz", make_image_ids(600))
    return values


def make_train_command(output, *extra_options, tasks="tasks.npz", steps=10):
    return (
        "train",
        "photos.npy",
        "--tasks",
        tasks,
        "-o",
        output,
        "--steps",
        steps,
        *SMALL_LEARNER_OPTIONS,
        *extra_options,
    )


def test_direct_recipe_matches_closed_form(kindred, photo_features, tasks):
    recipe = ("--recipe", "direct", "--allow-small", "--trials", 16)
    result = kindred.json("train", "photos.npy", "--tasks", "tasks.npz", "-o", "m.safetensors", *recipe)
    kindred("project", "m.safetensors", "photos.npy", "-o", "mine.npy")
    variances, axes = np.linalg.eigh(np.cov(photo_features.T))
    whitened = (
        (photo_features - photo_features.mean(0)) @ axes / np.sqrt(variances + (6 * 20 / 600) ** 2 * variances.mean())
    )
    rarity = (np.linalg.norm(whitened, axis=1).argsort().argsort() + 0.5) / 600
    weights = (tasks > 0).T * (1 + rarity)
    means = weights @ whitened / weights.sum(1, keepdims=True)
    means /= np.linalg.norm(means, axis=1, keepdims=True) ** 0.8
    eigenvalues, directions = np.linalg.eigh(means.T @ means)
    expected = (whitened - whitened[rarity > 0.9].mean(0)) @ directions * eigenvalues.clip(0) ** 1.05
    assert (
        compute_relative_error(compute_cosine_similarities(np.load("mine.npy")), compute_cosine_similarities(expected))
        < 1e-5
    )
    assert (result["episodes"], result["tasks"]) == (0, 30)


@pytest.mark.parametrize("learner", ["transformer", "multitask"])
def test_training_preserves_warm_start_origin(kindred, photo_features, learner):
    """Two affine maps from 20 to 32 dimensions share a zero only if training preserved it."""
    origins = []
    for steps in (1, 40):
        settings = ("--allow-small", "--trials", 16, "--width", 32, "--active", 2, "--epochs", 60, "--learner", learner)
        kindred("train", "photos.npy", *settings, "--steps", steps, "--rate", 0.02, "-o", "m.safetensors")
        tensors = load_file("m.safetensors")
        origins.append(np.linalg.lstsq(tensors["embed.weight"][:, 1:].astype(float), -tensors["embed.bias"])[0])
    assert compute_relative_error(*origins) < 1e-2


def test_model_depends_on_seed_but_not_row_order(kindred, photo_features):
    save_shuffled("shuffled.npy", "photos.npy")
    for name, source, seed in [("a", "photos.npy", 3), ("b", "shuffled.npy", 3), ("c", "photos.npy", 4)]:
        kindred("train", source, "-o", f"{name}.safetensors", "--steps", 10, "--seed", seed, *SMALL_TRAINING_OPTIONS)
    assert Path("a.safetensors").read_bytes() == Path("b.safetensors").read_bytes()
    assert not have_equal_weights("a.safetensors", "c.safetensors")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_tasks_are_joined_by_id_in_any_sparse_layout(kindred, tasks, layout):
    order = np.random.default_rng(3).permutation(600)
    scipy.sparse.save_npz("other.npz", scipy.sparse.coo_array(tasks[order].astype(np.float64)).asformat(layout))
    save_ids("other.npz", [f"folder/image{i:03}.jpg" for i in order])
    kindred(*make_train_command("a.safetensors"))
    kindred(*make_train_command("b.safetensors", tasks="other.npz"))
    assert have_equal_weights("a.safetensors", "b.safetensors")


def test_implicit_tasks_match_sae_commands(kindred, photo_features):
    save_features("other.npy", np.tanh(photo_features))
    save_shuffled("source.npy", "other.npy")
    kindred("sae", "train", "other.npy", "-o", "sae.safetensors", *SMALL_TRAINING_OPTIONS[len(SMALL_LEARNER_OPTIONS) :])
    kindred("sae", "encode", "sae.safetensors", "other.npy", "-o", "tasks.npz")
    kindred(*make_train_command("a.safetensors"))
    kindred(
        "train",
        "photos.npy",
        "--tasks-from",
        "source.npy",
        "-o",
        "b.safetensors",
        "--steps",
        10,
        *SMALL_TRAINING_OPTIONS,
    )
    assert have_equal_weights("a.safetensors", "b.safetensors")


def test_validation_images_are_excluded_from_training(kindred, photo_features, tasks):
    save_features("photos.npy", photo_features[:400])
    for name, values in [("a", photo_features[400:]), ("b", -photo_features[400:])]:
        save_features("held.npy", values, make_image_ids(600)[400:])
        result = kindred.json(*make_train_command(f"{name}.safetensors", "--validation", "held.npy"))
        assert (result["training_images"], result["validation_images"]) == (400, 200)
    assert have_equal_weights("a.safetensors", "b.safetensors")


def test_paper_recipe_learns_and_stops_early(release_command, tasks):
    paper = ("--recipe", "paper", "--rate", 0.01, "--check-every", 20)
    result = release_command.json(*make_train_command("m.safetensors", *paper, steps=50000))
    history = result["history"]
    scores = [(check["accuracy"] + check["outcome_r2"]) / 2 for check in history]
    assert 1000 + 9 * 20 <= result["steps"] < 50000
    assert result["kept_step"] == history[1 + np.argmax(scores[1:])]["step"]
    assert result["validation_accuracy"] > history[0]["accuracy"] + 0.05
    assert result["episodes"] == 8 * result["steps"]
    assert {"log_var_ce", "mag_std", "layers.0.attn.qkv.weight", "head_binary.bias"} < load_file("m.safetensors").keys()


@pytest.mark.parametrize("isa", ["SSE41", "AVX2"])
def test_instruction_sets_and_thread_counts_agree_within_rounding(kindred, tasks, isa):
    settings = ("--precision", "f32", "--dropout", 0.1, "--loss", "both")
    kindred(*make_train_command("a.safetensors", *settings, "--threads", 2))
    kindred(*make_train_command("b.safetensors", *settings, "--threads", 1), env={"ONEDNN_MAX_CPU_ISA": isa})
    assert compute_relative_error(*(load_file(f"{name}.safetensors")["embed.weight"] for name in "ab")) < 1e-4


def test_no_matmul_falls_back_to_reference_kernel(release_command, photo_features):
    unaligned_sizes = ("--width", 42, "--heads", 7, "--trials", 37, "--batch", 5, "--latents", 23, "--active", 3)
    train = (
        "train",
        "photos.npy",
        "-o",
        "m.safetensors",
        "--allow-small",
        "--steps",
        2,
        "--epochs",
        2,
        *unaligned_sizes,
    )
    matmul_lines = [
        line for line in release_command(*train, env={"ONEDNN_VERBOSE": "1"}).stdout.splitlines() if ",matmul," in line
    ]
    assert matmul_lines
    assert not [line for line in matmul_lines if ",matmul,ref" in line]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("stage", [("--epochs", 3000, "--steps", 5), ("--epochs", 2, "--steps", 2000)])
def test_interrupted_training_resumes_to_identical_model(release_command, photo_features, signal_number, stage):
    train = ("train", "photos.npy", *SMALL_LEARNER_OPTIONS, "--latents", 24, "--active", 2, *stage, "-o")
    release_command(*train, "whole.safetensors")
    process = release_command.start(*train, "m.safetensors", "--checkpoint-every", 0.02)
    while not Path("m.safetensors.checkpoint").exists():
        assert process.poll() is None
        time.sleep(0.001)
    process.send_signal(signal_number)
    message = process.communicate()[1]
    assert (process.returncode, "--resume" in message) == (
        (1, True) if signal_number == signal.SIGINT else (-signal_number, False)
    )
    assert not Path("m.safetensors").exists()

    release_command.assert_fails(*train, "m.safetensors", expected_messages=["Add --resume"])
    release_command.assert_fails(*train, "m.safetensors", "--resume", "--seed", 1, expected_messages=["other seed"])
    assert "resuming" in release_command(*train, "m.safetensors", "--resume").stderr
    assert Path("m.safetensors").read_bytes() == Path("whole.safetensors").read_bytes()
    assert not Path("m.safetensors.checkpoint").exists()


def test_train_rejects_invalid_input(kindred, photo_features, tasks):
    kindred.assert_fails(
        "train", "photos.npy", "-o", "m.safetensors", expected_messages=["photos.npy", "too few images", "3000"]
    )
    kindred.assert_fails(
        "train", "photos.npy", "photos.npy", "-o", "m.safetensors", expected_messages=['duplicate id "image000"']
    )
    kindred.assert_fails(
        *make_train_command("m.safetensors", "--rate", 1e20), expected_messages=["photos.npy", "diverged"]
    )
    kindred.assert_fails(*make_train_command("no/m.safetensors"), expected_messages=["no/m.safetensors: cannot write"])

    scipy.sparse.save_npz("tasks.npz", scipy.sparse.csr_matrix(np.eye(600, 30)))
    kindred.assert_fails(*make_train_command("m.safetensors"), expected_messages=["tasks.npz", "too few tasks"])
    save_ids("tasks.npz", ["a", "b", *make_image_ids(600)[2:]])
    kindred.assert_fails(
        *make_train_command("m.safetensors"), expected_messages=['"image000" (2 of 600 images are missing)']
    )
    Path("tasks.ids.txt").unlink()
    kindred.assert_fails(*make_train_command("m.safetensors"), expected_messages=["tasks.npz has no ids", "--items"])
    Path("tasks.npz").write_bytes(Path("tasks.npz").read_bytes()[:300])
    kindred.assert_fails(*make_train_command("m.safetensors"), expected_messages=["tasks.npz", "truncated"])
