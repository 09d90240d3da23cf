"""Encoding models against scikit-learn, SciPy and NumPy, on simulated voxels."""

from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from support import compute_relative_error, make_image_ids, save_features

ALPHAS, ALPHA_OPTIONS = np.logspace(-1, 3, 5), ("--alphas", "0.1:1000:5")


def simulate_brain_data(directory=".", width=6, image_count=48, repeat_count=1, voxel_count=12, seed=0):
    rng, ids = np.random.default_rng(seed), np.array(make_image_ids(image_count))
    x = save_features("x.npy", 2 + np.random.default_rng(0).normal(size=(image_count, width))).astype(float)
    save_features("noisy.npy", x + np.random.default_rng(1).normal(size=x.shape))
    shown_indices = rng.permutation(np.repeat(range(image_count), repeat_count))
    y = (
        100
        + x[shown_indices] @ rng.normal(size=(width, voxel_count)) / width**0.5
        + rng.normal(size=(len(shown_indices), voxel_count))
    )
    Path(directory).mkdir(exist_ok=True)
    np.save(f"{directory}/betas.npy", y := y.astype(np.float32))
    trials = pd.DataFrame({"row": range(len(shown_indices)), "image": ids[shown_indices], "session": shown_indices % 4})
    trials.to_csv(f"{directory}/trials.csv", index=False)
    return x[shown_indices], y.astype(float), trials


def compute_fold_r2(x, y, sessions):
    model = RidgeCV(ALPHAS, alpha_per_target=True)
    test_masks = [(sessions == session).to_numpy() for session in range(4)]
    return np.array(
        [
            r2_score(y[mask], model.fit(x[~mask], y[~mask]).predict(x[mask]), multioutput="raw_values")
            for mask in test_masks
        ]
    )


def evaluate_voxels(kindred, *arguments):
    result = kindred.json("eval", "brain", *arguments, "-o", "scores.csv")
    return pd.read_csv("scores.csv"), result


@pytest.mark.parametrize("width", [6, 40, 300])
def test_scores_match_ridgecv_normalised_by_ceiling_and_averaged_over_hemispheres(kindred, width):
    x, y, trials = simulate_brain_data(width=width)
    ceilings = np.array([4, 50, 60, 70, 80, 90, 30, 20, 40, 50, 60, 70])
    flags = {"lFFA": np.arange(12) < 3, "rFFA": np.arange(12) > 6, "LOC": np.arange(12) == 5, "ROC": np.arange(12) == 4}
    voxels = pd.DataFrame({"voxel_id": range(12), "subject_id": 1, "nc_singletrial": ceilings} | flags) * 1
    voxels.sample(frac=1, random_state=0).to_csv("voxels.csv", index=False)
    trials.sample(frac=1, random_state=0).to_csv("trials.csv", index=False)
    table, result = evaluate_voxels(kindred, "betas.npy", "x.npy", "--protocol", "paper", *ALPHA_OPTIONS)
    expected = compute_fold_r2(x, y, trials.session).mean(0) / ceilings * 100
    assert compute_relative_error(table.score, expected[1:]) < 1e-6
    rois = {"FFA": (expected[1:3].mean() + expected[7:].mean()) / 2, "LOC": expected[5], "ROC": expected[4]}
    assert result["representations"][0]["rois"] == pytest.approx(rois)
    assert result["left_out"]["low_ceiling_voxels"] == 1
    kindred.assert_fails(
        "eval", "brain", "betas.npy", "x.npy", "--roi", "PPA", expected_messages=['"PPA"', "FFA, LOC, ROC"]
    )
    kindred.assert_fails(
        "eval", "brain", "betas.npy", "x.npy", "--fold-by", "day", expected_messages=['"day"', "row, image, session"]
    )


def make_indicators(labels):
    return pd.get_dummies(labels).to_numpy(float)


def remove_fit(values, design):
    return values - design @ np.linalg.lstsq(design, values)[0]


def solve_ridge(x, unpenalised, alpha, weights=1.0):
    """Returns the matrix that maps responses to the coefficients of `x`, followed by those of `unpenalised`."""
    design = np.c_[x, unpenalised]
    penalty = np.diag(np.r_[np.full(x.shape[1], alpha), np.zeros(unpenalised.shape[1])])
    return np.linalg.pinv((design.T * weights) @ design + penalty, hermitian=True) @ (design.T * weights)


@pytest.mark.parametrize("width", [6, 40])
def test_default_scores_and_ceilings_match_regression_with_run_intercepts(kindred, width):
    """Images have unequal trial counts, and span both folds and runs. The runs of two sessions have the same names."""
    x, y, trials = simulate_brain_data(width=width, image_count=24, repeat_count=3, voxel_count=4)
    trials = trials.assign(fold=trials.session, session=trials.row // 36, run=trials.row // 12 % 3)[:66]
    x, runs = x[:66], make_indicators(trials.row // 12)
    y = y[:66] + runs @ np.random.default_rng(0).normal(size=(6, 4))
    np.save("betas.npy", y)
    trials.to_csv("trials.csv", index=False)
    table, result = evaluate_voxels(kindred, "betas.npy", "x.npy", "--fold-by", "fold", *ALPHA_OPTIONS)
    predictions = np.zeros(y.shape)
    for fold in range(4):
        train = (trials.fold != fold).to_numpy()
        errors = np.zeros((len(ALPHAS), 4))
        for image in make_indicators(trials.image[train]).T:  # an image's own intercept is its leave-one-out residual
            unpenalised = np.c_[runs[train], image]
            errors += [image.sum() * (solve_ridge(x[train], unpenalised, a)[-1] @ y[train]) ** 2 for a in ALPHAS]
        for voxel, alpha in enumerate(ALPHAS[errors.argmin(0)]):
            coefficients = solve_ridge(x[train], runs[train], alpha)[:width] @ y[train, voxel]
            predictions[~train, voxel] = (x[~train] - x.mean(0)) @ coefficients
    total_squares = (remove_fit(y, runs) ** 2).sum(0)
    r2 = 1 - (remove_fit(y - predictions, runs) ** 2).sum(0) / total_squares
    design = np.c_[runs, make_indicators(trials.image)]
    noise = (remove_fit(y, design) ** 2).sum(0) / (66 - np.linalg.matrix_rank(design))
    ceilings = 1 - noise / (total_squares / (66 - 6))
    assert compute_relative_error(table.r2, r2) < 1e-4
    assert compute_relative_error(table.ceiling, ceilings) < 1e-4
    assert result["representations"][0]["score"] == pytest.approx(r2.sum() / ceilings.sum(), rel=1e-4)
    assert result["data"][0]["centred_by"] == "session and run"
    assert any(note.startswith("Noise ceiling: estimated from") for note in result["notes"])


def test_interval_matches_finite_differences_of_image_weights(kindred):
    """One penalty, 4 sessions of 6 images, and an ROI of two hemispheres that overlaps another."""
    x, y, trials = simulate_brain_data(image_count=24, voxel_count=5)
    ceilings = np.array([0.5, 0.6, 0.7, 0.8, 0.9])
    flags = {"lFFA": [1, 0, 0, 0, 0], "rFFA": [0, 1, 1, 1, 0], "IT": [0, 0, 1, 1, 1]}
    pd.DataFrame({"ceiling": ceilings} | flags).to_csv("voxels.csv", index=False)
    actual = kindred.json("eval", "brain", "betas.npy", "x.npy", "--alphas", "3:3:1")["representations"][0]
    sessions = make_indicators(trials.session)
    x, y = remove_fit(x, sessions), remove_fit(y, sessions)

    def compute_r2(test_weights, training_weights):
        errors = y.copy()
        for test in sessions.T > 0:
            errors[test] -= x[test] @ solve_ridge(x[~test], sessions[~test], 3, training_weights(~test))[:6] @ y[~test]
        return 1 - test_weights @ errors**2 / (test_weights @ y**2)

    def perturb_weights(step):
        def get_training_weights(train):
            leverages = np.diag(x[train] @ solve_ridge(x[train], sessions[train], 3)[:6])
            return 1 + step[train] / (1 - leverages / (5 / 6)) ** 0.75

        return compute_r2(1 + step, get_training_weights)

    r2 = perturb_weights(np.zeros(24))
    influences = np.array([perturb_weights(step) - perturb_weights(-step) for step in 1e-5 * np.eye(24)]) / 2e-5
    for roi, hemispheres in (("FFA", ["lFFA", "rFFA"]), ("IT", ["IT"])):
        weights = np.mean([flags[name] / (ceilings @ flags[name]) for name in hemispheres], axis=0)
        standard_error = np.sqrt(24 * np.var(influences @ weights, ddof=1) * (23 / 24) / (5 / 6))
        expected = stats.t.interval(0.95, 23, r2 @ weights, standard_error)
        assert actual["rois_interval"][roi] == pytest.approx(expected, abs=1e-5)


def test_default_protocol_prevents_image_leakage_and_is_scale_invariant(kindred):
    """Each image has a random response that no feature predicts, so wide features can only memorise it."""
    _, _, trials = simulate_brain_data(width=200, repeat_count=4)
    rng = np.random.default_rng(5)
    np.save("betas.npy", rng.normal(size=(48, 9))[pd.factorize(trials.image)[0]] + 0.1 * rng.normal(size=(192, 9)))
    trials.assign(session=trials.groupby("image").cumcount()).to_csv("trials.csv")
    save_features("large.npy", 1000 * np.load("x.npy"))
    assert evaluate_voxels(kindred, "betas.npy", "x.npy", "--protocol", "paper")[0].score.mean() > 0.9
    table, result = evaluate_voxels(kindred, "betas.npy", "x.npy", "large.npy")
    assert table.score.mean() < 0
    assert result["data"][0]["images_moved_to_one_fold"] == 48
    assert abs(result["comparisons"][0]["difference"]) < 1e-5


def compute_sign_flip_p_value(values):
    return stats.permutation_test((values,), np.sum, permutation_type="samples", n_resamples=np.inf).pvalue


def test_paper_p_values_match_scipy(kindred):
    participant_count, differences = 3, []
    for participant in range(participant_count):
        x, y, trials = simulate_brain_data(f"p{participant}", seed=participant)
        noisy = pd.DataFrame(np.load("noisy.npy").astype(float), make_image_ids(48)).loc[trials.image].to_numpy()
        differences.append(
            (compute_fold_r2(x, y, trials.session) - compute_fold_r2(noisy, y, trials.session)).reshape(4, 3, 4).mean(2)
        )
    pd.DataFrame({"roi": np.repeat(["A", "B", "C"], 4)}).to_csv("voxels.csv")
    response_options = [
        argument
        for participant in range(1, participant_count)
        for argument in ("--responses", f"p{participant}/betas.npy")
    ]
    command = (
        "eval",
        "brain",
        "p0/betas.npy",
        "noisy.npy",
        "x.npy",
        *response_options,
        "--voxels",
        "voxels.csv",
        *ALPHA_OPTIONS,
    )
    differences = np.array(differences).transpose(2, 0, 1)

    rois = kindred.json(*command, "--protocol", "paper")["comparisons"][0]["rois"]
    p_values = [
        stats.combine_pvalues([compute_sign_flip_p_value(folds) for folds in roi]).pvalue for roi in differences
    ]
    assert [roi["p"] for roi in rois] == pytest.approx(p_values)
    assert [roi["q"] for roi in rois] == pytest.approx(stats.false_discovery_control(p_values))
    means = differences[0].mean(1)
    assert rois[0]["difference_interval"] == pytest.approx(stats.ttest_1samp(means, 0).confidence_interval())


@pytest.mark.parametrize("extension", ["nii", "nii.gz"])
def test_nifti_input_and_output(kindred, extension):
    _, y, _ = simulate_brain_data(voxel_count=24)
    y[5, 0], y[:, 1], y[7] = np.nan, 3, np.nan
    np.save("betas.npy", y)
    table, result = evaluate_voxels(kindred, "betas.npy", "x.npy")
    assert [result["left_out"][key] for key in ("nan_voxels", "constant_voxels", "blank_trials")] == [1, 1, 1]
    scores = table.set_index("voxel").score.reindex(range(24)).to_numpy().reshape(2, 3, 4, order="F")

    affine, mask, atlas = np.diag([-2.0, 2, 3, 1]), np.ones((2, 3, 4)), np.zeros((2, 3, 4))
    mask[1, 2, 3], atlas[:, :, 1], atlas[0, :, 2] = 0, 7, 9
    big_endian = nibabel.Nifti1Header(endianness=">")
    nibabel.Nifti1Image(y.T.reshape(2, 3, 4, -1, order="F"), affine, big_endian).to_filename(f"betas.{extension}")
    for name, volume in (("mask", mask), ("atlas", atlas), ("lh.V1", atlas == 7), ("rh.V1", atlas == 9)):
        nibabel.Nifti2Image(volume.astype(np.uint8), affine).to_filename(f"{name}.nii.gz")
    command = ("eval", "brain", f"betas.{extension}", "x.npy", "--mask", "mask.nii.gz")
    roi_options = ("--roi", "area=atlas.nii.gz", "--roi", "lh.V1.nii.gz", "--roi", "rh.V1.nii.gz")
    rois = kindred.json(*command, *roi_options, "-o", f"map.{extension}")["representations"][0]["rois"]
    first, second = scores[atlas == 7].mean(), scores[atlas == 9].mean()
    assert rois == pytest.approx({"area 7": first, "area 9": second, "V1": (first + second) / 2})
    written = nibabel.load(f"map.{extension}")
    assert np.allclose(written.get_fdata(), np.where(mask, scores, np.nan), equal_nan=True, atol=1e-6)
    assert np.array_equal(written.affine, affine)

    nibabel.Nifti1Image(mask, np.diag([2.0, 2, 3, 1])).to_filename("mask.nii.gz")
    kindred.assert_fails(*command, expected_messages=["mask.nii.gz", "affine"])


@pytest.mark.parametrize(
    ("width", "protocol_options"), [(60, ()), (500, ()), (900, ()), (100, ("--protocol", "paper"))]
)
def test_penalty_search_shortcut_approximates_exact_search(release_command, width, protocol_options):
    rng = np.random.default_rng(0)
    voxel_count = 330_000 // min(width, 800)  # just above the size that enables the shortcut
    simulate_brain_data(width=width, image_count=800, voxel_count=voxel_count)
    save_features("x.npy", np.load("x.npy") / np.arange(1, width + 1) ** 0.5 * rng.lognormal(0, 0.4, (800, 1)))
    np.save("betas.npy", np.load("betas.npy") + rng.uniform(0, 3, voxel_count) * rng.normal(size=(800, voxel_count)))
    pd.DataFrame({"roi": np.arange(voxel_count) % 5}).to_csv("voxels.csv")
    shortcut, exact = (
        release_command.json("eval", "brain", "betas.npy", "x.npy", *protocol_options, *extra_options)
        for extra_options in ((), ("--exact",))
    )
    assert (shortcut["penalty_search"], exact["penalty_search"]) == ("shortcut", "exact")
    assert shortcut["representations"][0]["rois"] == pytest.approx(exact["representations"][0]["rois"], abs=2e-4)
