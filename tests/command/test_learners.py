"""The learners and tasks of the paper's ablations, through the command."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from support import SMALL_LEARNER_OPTIONS, SMALL_TRAINING_OPTIONS, compute_relative_error

VARIANTS = {
    "two layers with an MLP": ("--layers", 2, "--mlp", 20, "--dropout", 0.1, *SMALL_TRAINING_OPTIONS),
    "lstm": ("--learner", "lstm", *SMALL_TRAINING_OPTIONS),
    "no embedding": ("--embed", "no", *SMALL_TRAINING_OPTIONS),
    "multitask": ("--learner", "multitask", "--loss", "both", *SMALL_TRAINING_OPTIONS),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_learner_variant_trains_and_reloads(kindred, release_command, photo_features, variant):
    options = ("photos.npy", "-o", "m.safetensors", *VARIANTS[variant], "--validation-episodes", 10)
    kindred("train", *options, "--steps", 2)
    run = release_command.json("train", *options, "--steps", 600, "--rate", 0.01, "--precision", "f32")
    assert run["validation_accuracy"] > run["history"][0]["accuracy"] + 0.05

    kindred("project", "m.safetensors", "photos.npy", "-o", "y.npy")
    tensors = load_file("m.safetensors")
    if variant == "no embedding":
        assert compute_relative_error(np.load("y.npy"), photo_features + tensors["mag_proj.bias"]) < 1e-6
    else:
        assert (
            compute_relative_error(
                np.load("y.npy"), photo_features @ tensors["embed.weight"][:, 1:].T + tensors["embed.bias"]
            )
            < 1e-5
        )

    icl_command = ("eval", "icl", "m.safetensors", "photos.npy", "--episodes", 10)
    if variant == "multitask":
        kindred.assert_fails(*icl_command, expected_messages=["no learner"])
        kindred("project", "m.safetensors", "photos.npy", "-o", "h.npy", "--final-norm")
        norm = (torch.tensor(tensors[f"ln_f.{part}"]) for part in ("weight", "bias"))
        assert (
            compute_relative_error(np.load("h.npy"), torch.layer_norm(torch.tensor(np.load("y.npy")), [16], *norm))
            < 1e-5
        )
    else:
        icl_result = kindred.json(*icl_command)
        assert icl_result["conditions"][0]["accuracy"] == pytest.approx(run["validation_accuracy"], abs=1e-3)


def test_dense_tasks_are_learned_from_feedback(kindred, release_command, photo_features):
    """The two tasks are negations of each other, so a learner without feedback performs at chance."""
    dense = np.c_[photo_features[:, 0], -photo_features[:, 0]] + 5
    np.savetxt("dense.ids.txt", Path("photos.ids.txt").read_text().split(), "%s")
    np.save("dense.npy", dense)
    tasks = ("--dense-tasks", "dense.npy")
    options = ("photos.npy", *tasks, "--learner", "lstm", "--loss", "both", "--start", "random", *SMALL_LEARNER_OPTIONS)
    short_run = kindred("train", *options, "-o", "short.safetensors", "--steps", 2, "--validation-episodes", 500)
    assert "near chance" in short_run.stderr
    run = release_command.json("train", *options, "-o", "m.safetensors", "--steps", 1500, "--validation-episodes", 50)
    assert run["validation_accuracy"] > 0.8
    assert load_file("m.safetensors")["mag_std"] == pytest.approx(np.std(dense - np.median(dense, 0)), rel=0.05)

    icl_result = kindred.json("eval", "icl", "m.safetensors", "photos.npy", *tasks, "--episodes", 50)
    intact, *ablated = icl_result["conditions"]
    assert intact["accuracy"] == pytest.approx(run["validation_accuracy"], abs=0.01)
    assert min(condition["accuracy"] for condition in ablated) < 0.56


def test_weight_decay_excludes_embedding(kindred, photo_features):
    """One step from the same initial weights has the same gradient, so only weight decay differs."""
    for name, decay, rate in (("start", 0, 1e-12), ("plain", 0, 0.1), ("decayed", 0.5, 0.1)):
        kindred(
            "train",
            "photos.npy",
            "-o",
            f"{name}.safetensors",
            *SMALL_TRAINING_OPTIONS,
            "--steps",
            1,
            "--rate",
            rate,
            "--decay",
            decay,
        )
    initial, undecayed, decayed = (load_file(f"{name}.safetensors") for name in ("start", "plain", "decayed"))
    assert np.array_equal(undecayed["embed.weight"], decayed["embed.weight"])
    for name in ("layers.0.attn.qkv.weight", "ln_f.weight", "head_binary.weight"):
        assert compute_relative_error(undecayed[name] - decayed[name], 0.1 * 0.5 * initial[name]) < 1e-4


def test_incompatible_options_are_rejected(kindred, photo_features):
    command = ("train", "photos.npy", "-o", "m.safetensors", *SMALL_LEARNER_OPTIONS)
    kindred.assert_fails(
        *command, "--learner", "lstm", "--layers", 2, expected_messages=["for the transformer"], exit_code=2
    )
    kindred.assert_fails(
        *command, "--learner", "multitask", "--dense-tasks", "photos.npy", expected_messages=["sparse"], exit_code=2
    )
    assert not Path("m.safetensors").exists()
