"""Files that version 0.1 wrote open in this version, and give its results."""

import json
import pickle
import shutil
from pathlib import Path

import kindred as kd
import numpy as np
import pytest
import scipy.sparse
from safetensors.numpy import load_file
from support import ROOT_DIRECTORY, compute_relative_error

SAE_OPTIONS = ("--latents", 12, "--active", 2, "--precision", "f32")
TRAINING_OPTIONS = ("--allow-small", "--trials", 16, "--width", 8, "--heads", 2, "--batch", 4, "--epochs", 30)


@pytest.fixture
def expected(kindred):
    shutil.copytree(ROOT_DIRECTORY / "tests/released/0.1", ".", dirs_exist_ok=True)
    return np.load("expected.npz")


def test_model_gives_released_projection(kindred, expected):
    assert kindred.json("info", "model.safetensors")["kindred_version"] == "0.1.0"
    kindred("project", "model.safetensors", "features.npy", "-o", "projected.npy")
    assert compute_relative_error(np.load("projected.npy")[:20], expected["projected"]) < 1e-6
    assert kindred.json("eval", "icl", "model.safetensors", "features.npy")["tasks"] > 0


def test_sae_gives_released_tasks(kindred, expected):
    kindred("sae", "encode", "sae.safetensors", "features.npy", "-o", "tasks.npz")
    assert compute_relative_error(scipy.sparse.load_npz("tasks.npz").toarray()[:20], expected["encoded"]) < 1e-6


def test_training_checkpoint_resumes_to_released_model(kindred, expected):
    options = (*TRAINING_OPTIONS, *SAE_OPTIONS, "--check-every", 100000, "--threads", 1, "--resume")
    rejected = kindred("train", "features.npy", *options, "--steps", 1000, "-o", "interrupted.safetensors", exit_code=1)
    assert "the checkpoint is at step 1218" in rejected.stderr
    kindred("train", "features.npy", *options, "--steps", 1230, "-o", "interrupted.safetensors")
    assert compute_relative_error(kd.Learner.load("interrupted.safetensors").weight, expected["resumed"]) < 1e-3
    assert not Path("interrupted.safetensors.checkpoint").exists()


def test_sae_checkpoint_resumes(release_command, expected):
    command = ("sae", "train", "features.npy", *SAE_OPTIONS, "-o", "interrupted_sae.safetensors", "--resume")
    release_command.assert_fails(*command, "--epochs", 3000, "--seed", 1, expected_messages=["checkpoint"])
    release_command(*command, "--epochs", 3000)
    assert all(np.isfinite(weight).all() for weight in load_file("interrupted_sae.safetensors").values())
    assert not Path("interrupted_sae.safetensors.checkpoint").exists()


def test_feature_sidecars_keep_ids_and_origin(kindred, expected):
    origin = json.loads(Path("extracted.npy.origin.json").read_text())
    del origin["first_row"]
    description = kindred.json("info", "extracted.npy")
    assert (description["origin"], description["first_ids"]) == (origin, ["000.png", "001.png", "002.png"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickled_objects_open(expected):
    objects, features = pickle.loads(Path("objects.pickle").read_bytes()), np.load("features.npy")[:20]
    assert compute_relative_error(objects["learner"].transform(features), expected["projected"]) < 1e-6
    assert compute_relative_error(objects["sae"].transform(features).toarray(), expected["encoded"]) < 1e-6
    result = objects["result"]
    assert list(result.table.participant) == ["a", "b"]
    assert result.table.nll.sum() == pytest.approx(result["representations"][0]["nll"])
    assert str(result).startswith("20 choices by 2 participants")
