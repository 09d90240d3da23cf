"""The Python package against the command, on simulated data."""

import pickle
import re
import tracemalloc
from pathlib import Path

import kindred as kd
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from support import (
    SMALL_LEARNER_OPTIONS,
    SMALL_TRAINING_OPTIONS,
    compute_relative_error,
    make_image_ids,
    save_choices,
    save_features,
    save_images,
)
from test_brain import simulate_brain_data
from test_learning import simulate_learning_data

LEARNER_PARAMETERS = {"allow_small": True, "trials": 16, "width": 16, "heads": 2, "batch": 8, "steps": 20}
SAE_PARAMETERS = {"latents": 24, "active": 2, "epochs": 60}


@pytest.fixture
def frame(photo_features):
    return pd.DataFrame(photo_features, make_image_ids(600))


@pytest.fixture
def learner(frame):
    return kd.Learner(seed=3, **LEARNER_PARAMETERS, **SAE_PARAMETERS).fit(frame)


def select_scores(result):
    return {key: result[key] for key in ("representations", "comparisons", "left_out")}


def test_learner_matches_command_for_every_input_type(release_command, frame, learner):
    release_command("train", "photos.npy", *SMALL_TRAINING_OPTIONS, "--steps", 20, "--seed", 3, "-o", "m.safetensors")
    release_command("project", "m.safetensors", "photos.npy", "-o", "mine.npy")
    expected, x = np.load("mine.npy"), frame.to_numpy()
    learner.save("ours.safetensors")
    assert Path("ours.safetensors").read_bytes() == Path("m.safetensors").read_bytes()
    for inputs in ("photos.npy", frame.sample(frac=1, random_state=0), [frame[:100], frame[100:]]):
        assert clone(learner).fit(inputs).file_ == learner.file_
    assert clone(learner).fit(x, items=frame.index).file_ == learner.file_

    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    mapped, tensor = np.load("photos.npy", mmap_mode="r"), torch.tensor(x, requires_grad=True)
    for values in (
        x.astype(">f8"),
        np.asfortranarray(x),
        np.repeat(x, 2, 1)[:, ::2],
        x.tolist(),
        unaligned,
        mapped,
        tensor,
    ):
        assert np.array_equal(learner.transform(values), expected)
    assert learner.transform(frame[::-1]).equals(learner.transform(Path("photos.npy"))[::-1])
    assert compute_relative_error(learner.transform(tensor.bfloat16()), expected) < 0.01
    assert compute_relative_error(learner.to_torch()(tensor).detach(), expected) < 1e-6
    assert compute_relative_error(x @ learner.weight.T + learner.bias, expected) < 1e-6
    loaded = kd.Learner.load("m.safetensors")
    for copy in (loaded, pickle.loads(pickle.dumps(learner)), clone(loaded).set_params(allow_small=True).fit(frame)):
        assert np.array_equal(copy.transform(x), expected)


def test_learner_parameters_match_train_options(release_command):
    options = {
        name.replace("-", "_")
        for name in re.findall(r"^  (?:-o, )?--([\w-]+)", release_command("train", "--help").stdout, re.M)
    }
    fit_options = {
        "output",
        "tasks",
        "tasks_from",
        "dense_tasks",
        "validation",
        "items",
        "report",
        "resume",
        "checkpoint_every",
    }
    assert options - fit_options - {"json", "help", "plain_pixels", "skip_bad"} == set(kd.Learner().get_params())


def test_learner_works_in_scikit_learn_pipeline(frame):
    with pytest.raises(NotFittedError):
        kd.Learner().transform(frame)
    pipeline = make_pipeline(kd.Learner(**LEARNER_PARAMETERS, **SAE_PARAMETERS), LogisticRegression(max_iter=1000))
    labels = frame[0] > 0
    assert cross_val_score(pipeline, frame, labels, cv=2).min() > 0.7
    pipeline.set_params(learner__width=8).set_output(transform="pandas").fit(frame.to_numpy(), labels)
    assert list(pipeline[:1].transform(frame.to_numpy())) == [f"learner{i}" for i in range(8)]


def test_transform_does_not_copy_features(learner):
    x = np.random.default_rng(0).random((200_000, 20), np.float32)
    tracemalloc.start()
    results = [learner.transform(values) for values in (x, torch.from_numpy(x), pd.DataFrame(x, copy=False))]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    view = results[0][-1]
    del results
    assert compute_relative_error(view, learner.transform(x[-1:])[0]) < 1e-6


def test_sae_and_tasks_match_command(release_command, frame, learner):
    sae = kd.SAE(seed=3, **SAE_PARAMETERS).fit(frame)
    sae.save("sae.safetensors")
    release_command("sae", "encode", "sae.safetensors", "photos.npy", "-o", "tasks.npz")
    tasks = kd.SAE.load("sae.safetensors").encode(frame[::-1])
    assert (tasks.matrix[::-1] != kd.Tasks.load("tasks.npz").matrix).nnz == 0
    assert kd.SAE.load("sae.safetensors").get_params() == sae.get_params()
    release_command(
        "train", "photos.npy", *SMALL_LEARNER_OPTIONS, "--steps", 20, "--tasks", "tasks.npz", "-o", "m.safetensors"
    )
    expected = Path("m.safetensors").read_bytes()
    assert kd.Learner(**LEARNER_PARAMETERS).fit(frame, tasks=tasks).file_ == expected
    assert (
        kd.Learner(**LEARNER_PARAMETERS).fit(frame, tasks=sae.transform(frame).tocsc(), items=frame.index).file_
        == expected
    )
    with pytest.raises(ValueError, match="has no ids"):
        kd.Learner(**LEARNER_PARAMETERS).fit(frame, tasks=tasks.matrix)
    assert kd.eval.icl(learner, frame)["conditions"] == kd.eval.icl(learner, "photos.npy")["conditions"]


def test_extraction_preserves_ids_and_provenance(release_command, pixel_encoder):
    save_images("images", 70)
    release_command("extract", "images", "--encoder", pixel_encoder, "-o", "x.npy")
    final, first = kd.extract("images", pixel_encoder, ["mean", "mean:0"])
    assert final.equals(kd.load("x.npy"))
    kd.save(first[::-1], "first.h5")
    assert kd.load("first.h5").attrs == first.attrs != final.attrs
    learner = kd.Learner(recipe="direct", allow_small=True, trials=4, active=2).fit(final)
    assert learner.transform("images").equals(learner.transform(final))
    with pytest.raises(ValueError, match="the features come from"):
        learner.transform(first)
    assert learner.odd(*final.index[:3], features=final).sum() == pytest.approx(1)
    assert learner.similar("000.png", final, top=3).is_monotonic_decreasing


def test_triplets_from_data_frame_match_command(release_command, frame):
    participants = ["=1+1", "007", "é", 'a,"b"', "-x"]
    trials = save_choices("choices.csv", frame[:40], participants=participants).astype(
        {"choice": float, "image1": "category"}
    )
    trials.loc[3, "choice"] = np.nan
    trials.to_csv("choices.csv", index=False)
    save_features("other.npy", frame.to_numpy()[:, :3])
    command = ("eval", "triplets", "choices.csv", "a=photos.npy", "b=other.npy", "--folds", 3, "--seed", 1)
    padded = trials.reindex([-1, *trials.index]).set_index("participant")
    result = kd.eval.triplets(padded, {"a": frame[::-1], "b": "other.npy"}, folds=3, seed=1)
    assert select_scores(result) == select_scores(release_command.json(*command))
    assert f"{result}\n" == release_command(*command).stdout
    assert set(result.table.participant) == set(participants)
    assert result.to_frame().loc["b", "r2_high"] == result["representations"][1]["r2_interval"][1]
    assert result.to_frame("comparisons").pxp["b"] == pytest.approx(kd.compare(result.table)["comparisons"][0]["pxp"])
    assert pickle.loads(pickle.dumps(result)) == result
    large = trials.assign(participant=2**60 + trials.participant.factorize()[0])
    assert kd.eval.triplets(large, frame)["participants"] == 5
    with pytest.warns(UserWarning, match="^trials has no column subject_id"):
        assert kd.eval.triplets(np.tile([0, 1, 2], (9, 1)), frame, items=frame.index)["trials"] == 9


@pytest.mark.parametrize("kind", ["category", "reward"])
def test_learning_evaluations_match_command(release_command, kind):
    trials, x = simulate_learning_data(kind, 5)
    actual, expected = (
        getattr(kd.eval, kind)(trials, {"x": x}),
        release_command.json("eval", kind, "trials.csv", "x.npy"),
    )
    assert actual["representations"][0]["nll"] == pytest.approx(expected["representations"][0]["nll"], rel=1e-9)


def test_brain_rsa_and_geometry_match_command(release_command):
    _, y, trials = simulate_brain_data()
    x, noisy = kd.load("x.npy"), kd.load("noisy.npy")
    voxels = pd.DataFrame({"roi": np.repeat(["V1", "IT"], 6)})
    voxels.to_csv("voxels.csv")
    expected = release_command.json("eval", "brain", "betas.npy", "x.npy")["representations"][0]["rois"]
    assert (
        kd.eval.brain([y, torch.tensor(y)], x, trials=trials, voxels=voxels).to_frame()["roi IT"].item()
        == expected["IT"]
    )

    rdm = 1 - noisy.T.corr()
    np.save("rdm.npy", rdm.to_numpy()[None])
    expected = release_command.json("eval", "rsa", "rdm.npy", "x.npy", "--items", "x.ids.txt")["representations"][0][
        "spearman"
    ]
    for result in (kd.eval.rsa(rdm.iloc[::-1, ::-1], x), kd.eval.rsa(rdm.to_numpy()[None], x, items=x.index)):
        assert result["representations"][0]["spearman"] == pytest.approx(expected)

    labels = pd.Series(np.tile(["cat", "dog", "car"], 16), x.index.rename("image"), name="label")
    labels.to_csv("labels.csv")
    expected = release_command.json("eval", "geometry", "x.npy", "--reference", "noisy.npy", "--labels", "labels.csv")
    for label_input in (labels[::-1], labels.to_frame(), pd.get_dummies(labels)[::-1]):
        actual = kd.eval.geometry({"x": x}, reference=noisy[::-1], labels=label_input)
        assert actual.to_frame().loc["x", ["cka", "separation"]].to_list() == pytest.approx(
            [expected["representations"][0][key] for key in ("cka", "separation")]
        )


def test_study_returns_scores(frame):
    save_choices("choices.csv", frame[:40])
    Path("s.yaml").write_text("evaluations: {triplets: {data: choices.csv, images: photos.npy}}")
    assert "to do" in str(kd.run("s.yaml", dry_run=True))
    study = kd.run("s.yaml", "out", set={"steps": 3, "allow_small": True})
    assert study.report.exists()
    assert study.to_frame().score[0] == pytest.approx(kd.eval.triplets("choices.csv", frame).to_frame().r2.item())


@pytest.mark.parametrize(
    ("call", "exception_type", "expected_message"),
    [
        (lambda x: kd.Learner().fit(x), ValueError, "^X: too few images"),
        (lambda x: kd.Learner(recipe="cold").fit(x), ValueError, r"^recipe= takes warm\|paper"),
        (lambda x: kd.Learner(steps=2.5).fit(x), ValueError, "whole number"),
        (lambda x: kd.Learner(allow_small="no").fit(x), TypeError, "True or False"),
        (lambda x: kd.Learner(**LEARNER_PARAMETERS | {"rate": 1e9}).fit(x), FloatingPointError, "diverged"),
        (lambda x: kd.Learner().fit(x, colour=1), TypeError, "unknown option 'colour'"),
        (lambda x: kd.Learner().fit("missing.npy"), FileNotFoundError, "missing.npy"),
        (lambda x: kd.Learner().fit(x.where(x < 3)), ValueError, 'NaN at row .* image "image'),
        (lambda x: kd.Learner().fit(np.ma.masked_greater(x, 3)), ValueError, "NaN at row"),
        (lambda x: kd.Learner().fit(x.iloc[[0, 0]]), ValueError, "duplicate id"),
        (lambda x: kd.Learner().fit(x.reset_index()), ValueError, "'index' is not a feature"),
        (lambda x: kd.Learner().fit(x[0]), ValueError, "Expected a 2-dimensional container"),
        (lambda x: kd.Learner().fit(x[:0]), ValueError, "empty"),
        (lambda x: kd.SAE(**SAE_PARAMETERS).fit(x).transform(x.iloc[:, ::-1]), ValueError, "another order"),
        (lambda x: kd.Learner().fit([x[:9], x.iloc[9:, ::-1]]), ValueError, "another order"),
        (lambda x: kd.Learner.load().transform(x), ValueError, "X has width 20, but .* of width 384"),
        (lambda x: kd.eval.triplets(x, x), ValueError, 'trials: there is no column "image1"'),
    ],
)
def test_errors_raise_builtin_exceptions(frame, call, exception_type, expected_message):
    with pytest.raises(exception_type, match=expected_message):
        call(frame)
