"""Results on real features and real participants."""

import json
import warnings
from pathlib import Path

import kindred as kd
import numpy as np
import pandas as pd
import pytest
from support import compute_relative_error, load_ids, save_features


def evaluate_triplets(release_command, data_directory, *representations):
    things = data_directory / "things"
    trials, items = things / "triplets_by_participant.csv", things / "unique_id.txt"
    return release_command.json("eval", "triplets", trials, *representations, "--items", items)


def test_triplet_nlls_match_reference(kindred, data_directory, expected_results):
    files = [f"{pool}={data_directory}/features/things.{pool}.npy" for pool in ("cls", "mean")]
    result = evaluate_triplets(kindred, data_directory, *files, "--folds", 1, "--protocol", "paper", "-o", "scores.csv")
    table = pd.read_csv("scores.csv").sort_values("participant")
    for actual in result["representations"]:
        expected = expected_results[actual["name"]]["triplets"]
        assert (
            compute_relative_error(table.nll[table.representation == actual["name"]], expected["participants"]) < 1e-6
        )
        assert (actual["nll"], actual["accuracy"]) == pytest.approx((expected["nll"], expected["accuracy"]), rel=1e-6)


@pytest.mark.parametrize(("pool", "min_accuracy"), [("cls", 0.54), ("mean", 0.55)])
def test_default_recipe_improves_triplet_accuracy(release_command, data_directory, pool, min_accuracy):
    features = data_directory / "features"
    source = ("--tasks-from", features / "photos.cls.npy")
    run = release_command.json("train", features / f"photos.{pool}.npy", *source, "-o", "m.safetensors")
    release_command("project", "m.safetensors", features / f"things.{pool}.npy", "-o", "mine.npy")
    result = evaluate_triplets(release_command, data_directory, features / f"things.{pool}.npy", "mine.npy")
    assert result["representations"][1]["accuracy"] > min_accuracy
    assert result["comparisons"][0]["pxp"] > 0.99

    by_trial = run["validation_accuracy_by_trial"]
    assert run["validation_accuracy"] > run["history"][0]["accuracy"] + 0.1
    assert np.mean(by_trial[-10:]) > np.mean(by_trial[:10]) + 0.05


@pytest.mark.parametrize(("precision", "min_cosine"), [("f32", 1 - 5e-9), ("auto", 0.999), ("int8", 0.98)])
def test_dinov2_matches_reference_features(release_command, data_directory, precision, min_cosine):
    sample = slice(None, None, 4)
    for image_id in load_ids(data_directory / "features/things_cc0.cls.npy")[sample]:
        link = Path("images", image_id)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(data_directory / "images/things_cc0" / image_id)
    release_command("extract", "images", "-o", "x.npy", "--pool", "cls,mean,cls:6", "--precision", precision)
    for output_tap, reference_tap in (("cls", "cls"), ("mean", "mean"), ("cls6", "block6")):
        reference = data_directory / f"features/things_cc0.{reference_tap}.npy"
        assert load_ids(f"x.{output_tap}.npy") == load_ids(reference)[sample]
        actual, expected = np.load(f"x.{output_tap}.npy").astype(float), np.load(reference)[sample].astype(float)
        cosine = (actual * expected).sum(1) / np.linalg.norm(actual, axis=1) / np.linalg.norm(expected, axis=1)
        assert cosine.min() > min_cosine
        assert cosine.mean() > 0.99
        assert precision != "f32" or max(map(compute_relative_error, actual, expected)) < 1e-4


def test_bundled_model_predicts_triplets_and_accepts_images(release_command, data_directory):
    release_command("project", "default", data_directory / "features/things.mean.npy", "-o", "mine.npy")
    assert evaluate_triplets(release_command, data_directory, "mine.npy")["representations"][0]["accuracy"] > 0.553
    images = [data_directory / f"images/things_cc0/{name}.jpg" for name in ("airboat", "acorn", "airplane")]
    assert release_command.json("odd", "default", *images)["odd"] == str(images[1])


def make_pooling_arguments(data_directory, stimuli="things"):
    return (
        *(f"{pool}={data_directory}/features/{stimuli}.{pool}.npy" for pool in ("cls", "mean")),
        "--protocol",
        "paper",
    )


@pytest.mark.parametrize(("kind", "tolerance"), [("category", 1e-3), ("reward", 1e-5)])
def test_learning_nlls_match_reference(release_command, data_directory, expected_results, kind, tolerance):
    trials = data_directory / f"learning/{kind}_learning.csv"
    result = release_command.json(
        "eval", kind, trials, *make_pooling_arguments(data_directory), "--match", "folder", "-o", "scores.csv"
    )
    table = pd.read_csv("scores.csv").sort_values("participant")
    for pool in ("cls", "mean"):
        assert (
            compute_relative_error(
                table.nll[table.representation == pool], expected_results[pool][kind]["participants"]
            )
            < tolerance
        )
    assert result["comparisons"][0]["pxp"] == pytest.approx(expected_results["pxp_mean_over_cls"][kind], rel=1e-5)
    if kind == "reward":
        pd.read_csv("scores.csv").query("participant < 5").to_csv("five.csv")
        pxp = release_command.json("compare", "five.csv")["comparisons"][0]["pxp"]
        assert pxp == pytest.approx(expected_results["pxp_mean_over_cls"]["reward_first_five"], rel=1e-5)


def test_brain_rsa_and_cka_match_reference(release_command, data_directory, expected_results):
    betas, things = data_directory / "fmri/object2vec/sub-01_ten_rois/betas.npy", data_directory / "things"
    brain = release_command.json(
        "eval", "brain", betas, *make_pooling_arguments(data_directory), "--skip-missing", "--alphas", "1e-2:1e7:19"
    )
    for actual in brain["representations"]:
        assert actual["rois"] == pytest.approx(expected_results[actual["name"]]["brain"]["rois"], rel=1e-5)
    for area in ("EVC", "IT"):
        rdms, items = data_directory / f"fmri/rdm78/fmri_{area}_RDMs.npz", data_directory / "features/rdm78.cls.ids.txt"
        for actual in release_command.json(
            "eval", "rsa", rdms, *make_pooling_arguments(data_directory, "rdm78"), "--items", items
        )["representations"]:
            assert actual["spearman"] == pytest.approx(expected_results[actual["name"]]["rsa"][area], rel=1e-5)
    spose = ("--reference", things / "spose_embedding_66d_sorted.txt", "--items", things / "unique_id.txt")
    for actual in release_command.json("eval", "geometry", *make_pooling_arguments(data_directory), *spose)[
        "representations"
    ]:
        assert actual["cka"] == pytest.approx(expected_results[actual["name"]]["geometry"]["cka"], rel=1e-5)


def test_simulated_effects_are_recovered_in_published_layout(release_command, data_directory):
    """Simulated responses on THINGS-fMRI's real design: FFA follows one set of features, V1 another, PPA neither."""
    rng, design = np.random.default_rng(0), data_directory / "fmri/things_design"
    trials = pd.read_csv(design / "sub-01_StimulusMetadata.csv")
    shown_indices, ids = pd.factorize(trials.stimulus)
    features = [save_features(f"{name}.npy", rng.normal(size=(len(ids), 20)), ids) for name in ("one", "other")]
    voxels = pd.DataFrame(0, range(400), json.loads((design / "VoxelMetadata_columns.json").read_text()))
    voxels = voxels.assign(voxel_id=range(400), subject_id=1, nc_singletrial=np.tile([30.0, 2.0], 200))
    signal = np.zeros((len(trials), 400))
    for first_voxel, roi, source in (
        (0, "lFFA", 1),
        (50, "rFFA", 1),
        (100, "V1", 0),
        (200, "lPPA", None),
        (250, "rPPA", None),
    ):
        voxels.loc[first_voxel : first_voxel + 49, roi] = 1
        roi_signal = (features[source] if source is not None else rng.normal(size=(len(ids), 20)))[shown_indices]
        roi_signal = roi_signal @ rng.normal(size=(20, 50))
        signal[:, first_voxel : first_voxel + 50] = roi_signal / roi_signal.std(0)
    Path("betas_csv").mkdir()
    for participant in ("sub-01", "sub-02", "sub-03"):
        responses = pd.DataFrame((0.3**0.5 * signal + 0.7**0.5 * rng.normal(size=signal.shape)).T, dtype=np.float32)
        responses.to_hdf(f"betas_csv/{participant}_ResponseData.h5", key="ResponseData")
        trials.to_csv(f"betas_csv/{participant}_StimulusMetadata.csv", index=False)
        voxels.to_csv(f"betas_csv/{participant}_VoxelMetadata.csv", index=False)
    for protocol in ("default", "paper"):
        result = release_command.json("eval", "brain", "betas_csv", "one.npy", "other.npy", "--protocol", protocol)
        one, other = (entry["rois"] for entry in result["representations"])
        assert one == pytest.approx({"V1": 1, "FFA": 0, "PPA": 0}, abs=0.05)
        assert other == pytest.approx({"V1": 0, "FFA": 1, "PPA": 0}, abs=0.05)
        rois = {roi["roi"]: roi for roi in result["comparisons"][0]["rois"]}
        assert max(rois["V1"]["q"], rois["FFA"]["q"]) < 0.001
        assert protocol == "paper" or rois["PPA"]["q"] > 0.05
        assert result["left_out"]["low_ceiling_voxels"] == 600


def test_bundled_model_accepts_every_domain_and_no_other_pooling(data_directory):
    learner = kd.Learner.load()
    paths = [*data_directory.glob("people/*/features/mean.npy"), *data_directory.glob("features/[rt]*.mean.npy")]
    assert len(paths) == 10
    for path in paths:
        features = np.load(path)
        with warnings.catch_warnings(action="ignore"):
            for rows in (features, *features[:, None]):
                learner.transform(rows)
        with pytest.raises(ValueError, match="another pooling"):
            learner.transform(np.load(path.with_name(path.name.replace("mean", "cls"))))
    with pytest.warns(UserWarning, match="24,855 of 24,855 rows were among the training images"):
        learner.transform(np.load(data_directory / "features/photos.mean.npy"))


def test_one_neighbourhood_of_photographs_is_too_narrow(data_directory):
    photos = np.load(data_directory / "features/photos.cls.npy").astype(np.float32)
    with pytest.raises(ValueError, match="too narrow"):
        kd.Learner(recipe="direct").fit(photos[np.argsort(-photos @ photos[3])[:3200]])
