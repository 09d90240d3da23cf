"""What the Python package promises beyond its numbers: scikit-learn's contract, docstrings, and no use of the disk."""

import inspect
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import kindred as kd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.utils import estimator_checks
from support import BUILD_DIRECTORY, save_choices
from test_brain import simulate_brain_data
from test_learning import simulate_learning_data

TINY_SAE = {"latents": 2, "active": 1, "epochs": 2, "precision": "f32", "threads": 1}
ESTIMATORS = [kd.SAE(**TINY_SAE), kd.Learner(recipe="direct", allow_small=True, trials=4, **TINY_SAE)]


def list_expected_failures(estimator):
    reason = "a float32 product may round by the row's position, and the check allows less than one rounding error"
    return {"check_methods_sample_order_invariance": reason} if isinstance(estimator, kd.Learner) else {}


@pytest.mark.filterwarnings("ignore")
@estimator_checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=list_expected_failures, xfail_strict=False)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=["SAE", "Learner"])
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
    ],
)
def test_feature_name_and_output_checks(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings("ignore")
def test_pandas_output():
    """scikit-learn's checks of it cannot take the SAE's sparse default output."""
    sae, learner = map(clone, ESTIMATORS)
    estimator_checks.check_set_output_transform_pandas("Learner", learner)
    estimator_checks.check_global_output_transform_pandas("Learner", learner)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), index=np.arange(20)[::-1] // 2)
    expected = pd.DataFrame(sae.fit(frame.to_numpy()).transform(frame).toarray(), frame.index, ["sae0", "sae1"])
    pd.testing.assert_frame_equal(
        sae.set_output(transform="pandas").transform(frame), expected, check_column_type=False
    )


def list_public_callables():
    for module in (kd, kd.eval):
        for value in (getattr(module, name) for name in module.__all__):
            if inspect.isfunction(value) or inspect.isclass(value):
                yield value
            for name, member in inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else []:
                if not name.startswith("_") and member.__module__.startswith("kindred"):
                    yield member


@pytest.mark.parametrize("function", [*list_public_callables()], ids=lambda function: function.__qualname__)
def test_docstring_describes_every_parameter(function):
    headings = re.findall(r"^\**(\w+(?:, \w+)*)(?: : .*)?\n    \S", inspect.getdoc(function), re.MULTILINE)
    described = {name for heading in headings for name in heading.split(", ")}
    assert set(inspect.signature(function).parameters) - {"self"} <= described


def test_few_rows_are_projected_as_many_are():
    features = np.random.default_rng(0).normal(size=(2000, 384))
    learner = kd.Learner(recipe="direct", allow_small=True, epochs=1, trials=8, width=128).fit(features[:400])
    features = features[400:]
    expected = learner.transform(features)
    for rows in (slice(1), slice(7, 10), slice(100)):
        assert np.allclose(learner.transform(features[rows]), expected[rows], rtol=0, atol=1e-4 * abs(expected).max())
    with pytest.raises(ValueError, match="NaN"):
        learner.transform(np.full((1, 384), np.nan))


def test_messages_spell_options_as_keywords(photo_features):
    frame = pd.DataFrame(photo_features[:20]).rename(index=lambda row: f"image{row:03}")
    trials = save_choices("choices.csv", frame)
    with pytest.raises(ValueError, match="add skip_missing=True"):
        kd.eval.triplets(trials, frame[1:])
    with pytest.raises(ValueError, match='^per_id= goes with match="folder"'):
        kd.eval.triplets(trials, frame, per_id="mean")
    with pytest.warns(UserWarning, match="participant_column= names another"):
        kd.eval.triplets(trials.drop(columns="participant"), frame)
    with pytest.raises(ValueError, match='"--items" is shown twice'):
        kd.eval.triplets(trials.assign(image1="--items", image2="--items"), frame)


IN_MEMORY_SCRIPT = """
import os, pickle, kindred as kd
data = pickle.load(open("data.pickle", "rb"))
def run_all():
    x = data["x"]
    sae = kd.SAE(latents=24, active=2, epochs=5).fit(data["photos"])
    learner = kd.Learner(allow_small=True, trials=8, width=8, heads=2, steps=2)
    learner.fit(data["photos"], tasks=sae.encode(data["photos"])).transform(data["photos"])
    kd.eval.icl(learner, data["photos"][:300], episodes=1)
    kd.compare(kd.eval.triplets(data["triplets"], {"x": x, "y": x**2}, controls=x).table)
    kd.eval.anchor(data["anchor"], x.to_numpy(), items=x.index)
    kd.eval.category(*data["category"])
    kd.eval.reward(*data["reward"])
    kd.eval.brain(data["responses"], x, trials=data["trials"], voxels=data["voxels"]).table
    kd.eval.rsa(1 - x.T.corr(), x)
    kd.eval.geometry(x, reference=x**2, labels=x[0] > 0)
run_all()  # which imports and initialises the libraries
os.access("begin", os.F_OK)
run_all()
os.access("end", os.F_OK)
"""


def test_jobs_on_data_in_memory_access_no_file(photo_features):
    """strace lists every system call that takes a path. The C library may read the kernel's /proc and /sys."""
    photos = kd.load("photos.npy")
    data = {kind: simulate_learning_data(kind, 3) for kind in ("category", "reward")}
    _, responses, trials = simulate_brain_data()
    x = kd.load("x.npy")
    triplets = save_choices("choices.csv", x, list(x.index))
    anchor = triplets.rename(columns={"image1": "anchor", "image2": "option_a", "image3": "option_b"}).assign(
        choice="a"
    )
    voxels = pd.DataFrame({"roi": np.repeat(["V1", "IT"], 6)})
    data |= {"photos": photos, "x": x, "triplets": triplets, "anchor": anchor}
    data |= {"responses": responses, "trials": trials, "voxels": voxels}
    Path("data.pickle").write_bytes(pickle.dumps(data))
    command = [
        shutil.which("strace"),
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=%file",
        "-e",
        "signal=none",
        "-o",
        "trace",
    ]
    subprocess.run(
        [*command, sys.executable, "-W", "ignore", "-c", IN_MEMORY_SCRIPT],
        env={"PYTHONPATH": BUILD_DIRECTORY / "python", "OMP_WAIT_POLICY": "passive"},
        check=True,
    )
    trace = Path("trace").read_text().split('"begin"')[1].split('"end"')[0]
    assert [path for path in re.findall(r'"([^"]+)"', trace) if not path.startswith(("/proc/", "/sys/"))] == []
