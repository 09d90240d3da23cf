"""RSA, CKA, class separation, the controls and in-context learning, on simulated data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rsatoolbox
import scipy.io
from scipy import stats
from scipy.spatial.distance import pdist, squareform
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler
from support import (
    SMALL_TRAINING_OPTIONS,
    compute_relative_error,
    make_image_ids,
    save_features,
    save_ids,
    save_shuffled,
)

IDS = make_image_ids(30)


@pytest.fixture
def features(kindred):
    values = np.random.default_rng(0).normal(size=(30, 8)) + 1
    values[1] = values[0]
    return save_features("x.npy", values).astype(float)


def evaluate_rsa(kindred, *arguments):
    result = kindred.json("eval", "rsa", *arguments, "-o", "scores.csv")
    return pd.read_csv("scores.csv").spearman, result


@pytest.mark.parametrize("distance", ["correlation", "cosine", "euclidean"])
def test_rsa_matches_scipy_and_ceilings_match_rsatoolbox(kindred, features, distance):
    rng = np.random.default_rng(1)
    rdms = np.round([pdist(features + rng.normal(size=features.shape)) for _ in range(5)], 1)
    square = np.array([squareform(rdm) for rdm in rdms])
    model = np.round(pdist(features, distance), 12)
    np.save("condensed.npy", rdms)
    np.save("lower.npy", np.asfortranarray(np.tril(square)))
    scipy.io.savemat("square.mat", {"RDMs": square.transpose(1, 2, 0)})
    save_shuffled("shuffled.npy", "x.npy")
    for name in ("condensed.npy", "lower.npy", "square.mat"):
        actual, result = evaluate_rsa(kindred, name, "shuffled.npy", "--items", "x.ids.txt", "--distance", distance)
        assert compute_relative_error(actual, [stats.spearmanr(model, rdm).statistic for rdm in rdms]) < 1e-4
    ceiling = rsatoolbox.inference.boot_noise_ceiling(rsatoolbox.rdm.RDMs(rdms), method="spearman")
    assert (result["noise_ceiling"]["lower"], result["noise_ceiling"]["upper"]) == pytest.approx(ceiling)

    rdms[2, 40] = np.nan
    np.save("condensed.npy", rdms)
    actual, result = evaluate_rsa(kindred, "condensed.npy", "x.npy", "--items", "x.ids.txt", "--distance", distance)
    assert actual[0] == pytest.approx(stats.spearmanr(np.delete(model, 40), np.delete(rdms[0], 40)).statistic, rel=1e-4)
    assert result["left_out"]["nan_pairs"] == 1


def test_invalid_rdms_are_rejected(kindred, features):
    np.save("similarity.npy", np.corrcoef(features))
    kindred.assert_fails("eval", "rsa", "similarity.npy", "x.npy", expected_messages=["--items"])
    kindred.assert_fails(
        "eval", "rsa", "similarity.npy", "x.npy", "--items", "x.ids.txt", expected_messages=["give dissimilarities"]
    )
    np.save("responses.npy", np.random.default_rng(0).normal(size=(30, 30)))
    kindred.assert_fails(
        "eval", "rsa", "responses.npy", "x.npy", "--items", "x.ids.txt", expected_messages=["not symmetric"]
    )


@pytest.mark.parametrize("method", ["correlation", "crossnobis"])
def test_rdms_from_responses_match_rsatoolbox(kindred, features, method):
    rng = np.random.default_rng(2)
    features = save_features("x.npy", features + rng.normal(size=features.shape))
    trials = pd.DataFrame({"image": IDS * 3, "run": np.repeat(range(3), 30)})
    y = np.tile(features @ rng.normal(size=(8, 25)), (3, 1)) + rng.uniform(1, 9, 25) * rng.normal(size=(90, 25))
    order = rng.permutation(90)
    np.save("betas.npy", y[order])
    trials.iloc[order].to_csv("trials.csv", index=False)
    data = rsatoolbox.data.Dataset(y, obs_descriptors={name: trials[name].to_numpy() for name in trials})
    noise = np.diag(1 / pd.DataFrame(y).groupby(trials.image).var().mean())
    extra_options = {"cv_descriptor": "run", "noise": noise} if method == "crossnobis" else {}
    rdm = rsatoolbox.rdm.calc_rdm(data, method, "image", **extra_options).dissimilarities[0]
    actual, _ = evaluate_rsa(kindred, "betas.npy", "x.npy", "--rdms-by", method)
    assert actual[0] == pytest.approx(stats.spearmanr(pdist(features, "correlation"), rdm).statistic, rel=1e-4)


def compute_hsic(x, y, unbiased):
    n, x_gram, y_gram = len(x), x @ x.T, y @ y.T
    if not unbiased:
        return np.trace(x_gram @ (np.eye(n) - 1 / n) @ y_gram @ (np.eye(n) - 1 / n))
    x_gram, y_gram = x_gram * (1 - np.eye(n)), y_gram * (1 - np.eye(n))
    return (
        (x_gram * y_gram).sum()
        + x_gram.sum() * y_gram.sum() / (n - 1) / (n - 2)
        - 2 / (n - 2) * (x_gram @ y_gram).sum()
    )


def compute_cka(x, y, unbiased=False):
    return compute_hsic(x, y, unbiased) / np.sqrt(compute_hsic(x, x, unbiased) * compute_hsic(y, y, unbiased))


@pytest.mark.parametrize(("image_count", "width"), [(300, 2), (300, 60), (20, 500)])
def test_cka_and_bootstrap_match_reference(kindred, image_count, width):
    rng = np.random.default_rng(0)
    x = save_features("x.npy", 1 + rng.normal(size=(image_count, width))).astype(float)
    y = save_features("y.npy", x[:, :2] + rng.normal(size=(image_count, 2))).astype(float)
    command = ("eval", "geometry", "x.npy", "--reference", "y.npy")
    default = kindred.json(*command)
    assert default["representations"][0]["cka"] == pytest.approx(compute_cka(x, y, unbiased=True))
    kindred(*command, "--protocol", "paper", "--resamples", 1000, "-o", "resamples.csv")
    actual = pd.read_csv("resamples.csv").cka
    assert actual[0] == pytest.approx(compute_cka(x, y))
    assert (
        stats.ks_2samp(
            actual[1:], [compute_cka(x[rows], y[rows]) for rows in rng.integers(image_count, size=(150, image_count))]
        ).pvalue
        > 1e-3
    )
    save_shuffled("y.npy", "y.npy")
    assert kindred.json(*command) == default


def test_separation_accepts_every_label_layout(kindred, features):
    labels = np.array(list("aabbbcc" * 5)[:30])
    unit_vectors = pd.DataFrame(features / np.linalg.norm(features, axis=1, keepdims=True))
    within, total = unit_vectors.groupby(labels).var(ddof=0).sum(axis=1), unit_vectors.var(ddof=0).sum()
    pooled, averaged = 1 - within @ unit_vectors.groupby(labels).size() / 30 / total, 1 - within.mean() / total
    pd.DataFrame({"Image": IDS, "Class": labels})[::-1].to_csv("table.csv", index=False)
    pd.get_dummies(labels, dtype=int).to_csv("matrix.tsv", sep="\t", index=False)
    Path("lines.txt").write_text("\n".join(labels))
    np.save("numbers.npy", pd.factorize(labels)[0])
    for name in ("table.csv", "matrix.tsv", "lines.txt", "numbers.npy"):
        actual = kindred.json("eval", "geometry", "x.npy", "--labels", name, "--items", "x.ids.txt")["representations"][
            0
        ]
        assert (actual["separation"], actual["separation_averaged"]) == pytest.approx((pooled, averaged))

    np.save("overlapping.npy", np.c_[pd.get_dummies(labels), np.ones(30)])
    kindred.assert_fails("eval", "geometry", "x.npy", "--labels", "overlapping.npy", expected_messages=["--items"])
    save_ids("overlapping.npy", IDS)
    actual = kindred.json("eval", "geometry", "x.npy", "--labels", "overlapping.npy")["representations"][0]
    assert actual["separation"] == pytest.approx(1 - (within.sum() + total) / 4 / total)
    assert "separation_pooled" not in actual


@pytest.mark.parametrize("training_image_count", [200, 7])
def test_controls_match_scikit_learn_fitted_on_training_images(kindred, features, training_image_count):
    rng = np.random.default_rng(3)
    training = (rng.normal(size=(training_image_count, 8)) * np.arange(1, 9)).astype(np.float32).astype(float)
    np.save("training.npy", training)
    np.save("rdm.npy", rdm := pdist(features + rng.normal(size=features.shape)))
    options = ("--items", "x.ids.txt", "--distance", "cosine", "--controls", "training.npy")
    actual, result = evaluate_rsa(kindred, "rdm.npy", "x.npy", *options)
    transforms = (
        StandardScaler(with_std=False),
        StandardScaler(),
        PCA(4),
        PCA(min(8, training_image_count - 1), whiten=True),
    )
    expected = [
        stats.spearmanr(pdist(transform.fit(training).transform(features), "cosine").round(9), rdm).statistic
        for transform in transforms
    ]
    assert compute_relative_error(actual[1:5], expected) < 1e-4
    assert sorted(result["ranking"]) == ["centred", "pca", "random projection", "standardised", "whitened", "x"]


def test_icl_reproduces_validation_and_depends_on_feedback(kindred, photo_features):
    settings = ("--loss", "both", "--steps", 60, "--precision", "f32", "--validation-episodes", 7)
    run = kindred.json("train", "photos.npy", "-o", "m.safetensors", *SMALL_TRAINING_OPTIONS, *settings)
    result = kindred.json("eval", "icl", "m.safetensors", "photos.npy", "--episodes", 7, "-o", "curves.csv")
    intact, shuffled = result["conditions"]
    assert intact["accuracy_by_trial"] == pytest.approx(run["validation_accuracy_by_trial"])
    assert result["images"] == 60
    assert shuffled["error_by_trial"][0] == intact["error_by_trial"][0]
    assert shuffled["error_by_trial"][1:] != intact["error_by_trial"][1:]
    assert list(pd.read_csv("curves.csv").error) == pytest.approx(intact["error_by_trial"] + shuffled["error_by_trial"])

    save_features("others.npy", photo_features[:400] + 0.01)
    assert kindred.json("eval", "icl", "m.safetensors", "others.npy")["images"] == 400
    kindred("train", "photos.npy", "-o", "direct.safetensors", *SMALL_TRAINING_OPTIONS, "--recipe", "direct")
    kindred.assert_fails("eval", "icl", "direct.safetensors", "photos.npy", expected_messages=["no learner"])


def test_label_by_folder_uses_directory_names(kindred):
    ids = [f"class{i % 3}/{i}.jpg" for i in range(20)]
    save_features("x.npy", np.random.default_rng(0).normal(size=(20, 4)), ids)
    pd.DataFrame({"image": ids, "label": [name[:6] for name in ids]}).to_csv("labels.csv")
    expected = kindred.json("eval", "geometry", "x.npy", "--labels", "labels.csv")
    assert kindred.json("eval", "geometry", "x.npy", "--label-by-folder") == expected
