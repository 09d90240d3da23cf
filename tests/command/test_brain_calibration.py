"""False positives, power and bias of `eval brain` and `eval rsa` under the default protocol, in seeded simulations.

Each simulated study has new images, participants and representations. A representation is the true features plus noise,
so two with the same amount of noise are equally good.
"""

from dataclasses import dataclass

import kindred as kd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

BASELINE_NOISE = 0.7
NULL_STUDY_COUNT, POWER_STUDY_COUNT = 60, 15
OPTIONS = {"threads": 1, "quiet": True}


def add_noise(rng, features, noise):
    return features + noise * rng.normal(size=features.shape)


def simulate_responses(rng, features, images, ceiling=0.5, voxel_count=16):
    """Returns voxels of unit variance, of which the fraction `ceiling` is linear in the features."""
    weights = rng.normal(size=(features.shape[1], voxel_count))
    signal = features[images] @ weights / np.linalg.norm(weights, axis=0)
    return np.sqrt(ceiling) * signal + np.sqrt(1 - ceiling) * rng.normal(size=signal.shape)


def evaluate_brain(responses, trials, *representations, **options):
    options = {"alphas": "0.1:1e5:7", "index_base": 0} | OPTIONS | options
    return kd.eval.brain(responses, *representations, trials=trials, **options)


@dataclass
class BrainDesign:
    trial_counts: tuple[int, ...]  # of each participant
    pool_size: int  # each participant sees a random subset of this many images
    better_noise: float  # of the second representation in the test of power
    repeat_count: int = 1
    session_size: int | None = None
    width: int = 5

    def run_study(self, rng, noise):
        features, responses, tables = rng.normal(size=(self.pool_size, 5)), [], []
        for trial_count in self.trial_counts:
            images = rng.permutation(
                np.resize(rng.permutation(self.pool_size)[: trial_count // self.repeat_count], trial_count)
            )
            responses.append(simulate_responses(rng, features, images))
            tables.append({"image": images})
            if self.session_size:
                tables[-1]["session"] = sessions = np.arange(trial_count) // self.session_size
                responses[-1] += rng.normal(size=responses[-1].shape)[sessions]
        extra_width = self.width - 5
        representations = [
            np.c_[add_noise(rng, features, level), 0.3 * rng.normal(size=(self.pool_size, extra_width))]
            for level in (BASELINE_NOISE, noise)
        ]
        return evaluate_brain(responses, [pd.DataFrame(table) for table in tables], *representations)


@dataclass
class RsaDesign:
    participant_count: int
    image_count: int
    better_noise: float
    missing_fraction: float = 0  # of the last participant's pairs; it falls to 0 for the first participant
    copy_count: int = 1  # of each image

    def run_study(self, rng, noise):
        features = rng.normal(size=(self.image_count, 6))
        images = np.tile(np.arange(self.image_count), self.copy_count)
        rows, columns = np.triu_indices(len(images), 1)
        patterns = (add_noise(rng, features[images], 0.7) for _ in range(self.participant_count))
        rdms = np.array([1 - np.corrcoef(pattern)[rows, columns] for pattern in patterns])
        rdms[rng.random(rdms.shape) < np.linspace(0, self.missing_fraction, len(rdms))[:, None]] = np.nan
        representations = (add_noise(rng, features, level)[images] for level in (BASELINE_NOISE, noise))
        return kd.eval.rsa(rdms, *representations, **OPTIONS)


DESIGNS = {
    "brain, one participant": BrainDesign((40,), 40, 0.1),
    "brain, repeats across sessions": BrainDesign((120,), 40, 0.1, repeat_count=3, session_size=30),
    "brain, wide features": BrainDesign((48,), 48, 0.0, session_size=8, width=50),
    "brain, unbalanced group": BrainDesign((25, 40, 40, 60), 70, 0.1),
    "brain, shared images": BrainDesign((40,) * 6, 40, 0.3, session_size=10),
    "rsa, one participant": RsaDesign(1, 40, 0.1),
    "rsa, few images": RsaDesign(8, 20, 0.1),
    "rsa, missing pairs": RsaDesign(6, 30, 0.1, missing_fraction=0.8),
    "rsa, duplicates": RsaDesign(3, 25, 0.1, copy_count=3),
}


def compare_representations(design, noise, study_count):
    """Returns each study's difference, and its p-value after checking that the interval agrees."""
    rng = np.random.default_rng(0)
    comparisons = pd.DataFrame([design.run_study(rng, noise)["comparisons"][0] for _ in range(study_count)])
    low, high = np.array(comparisons.difference_interval.tolist()).T
    assert np.array_equal(comparisons.p < 0.05, low * high > 0)
    return comparisons.difference, comparisons.p


@pytest.mark.parametrize("name", DESIGNS)
def test_false_positives_are_bounded(name):
    _, p_values = compare_representations(DESIGNS[name], BASELINE_NOISE, NULL_STUDY_COUNT)
    for level in (0.05, 0.25):  # the second has more events, and so detects a smaller error in the variance
        assert (p_values < level).sum() <= stats.binom.isf(0.01, NULL_STUDY_COUNT, level)


@pytest.mark.parametrize("name", DESIGNS)
def test_power_is_bounded(name):
    differences, p_values = compare_representations(DESIGNS[name], DESIGNS[name].better_noise, POWER_STUDY_COUNT)
    assert ((differences > 0) & (p_values < 0.05)).mean() >= 0.6


def get_score(result):
    return result["representations"][0]["score"]


def simulate_study(image_count=120, repeat_count=1, ceiling=0.5, voxel_count=40):
    rng = np.random.default_rng(0)
    features, images = rng.normal(size=(image_count, 3)), np.tile(np.arange(image_count), repeat_count)
    return (
        rng,
        features,
        simulate_responses(rng, features, images, ceiling, voxel_count),
        pd.DataFrame({"image": images}),
    )


@pytest.mark.parametrize("session_sizes", [(1,), (1, 2), (2,), (5,), (40,)])
def test_score_is_unbiased_at_any_session_size(session_sizes):
    rng, features, responses, trials = simulate_study(240)
    expected = get_score(evaluate_brain(responses, trials, features))
    sessions = np.repeat(np.arange(240), np.resize(session_sizes, 240))[:240]
    if session_sizes != (1,):  # with one trial in each session, offsets are noise
        responses += 2 * rng.normal(size=responses.shape)[sessions]
    result = evaluate_brain(responses, trials.assign(session=sessions), features)
    assert get_score(result) == pytest.approx(expected, abs=0.05)
    assert result["left_out"]["isolated_trials"] == (80 if session_sizes == (1, 2) else 0)


def test_wide_features_do_not_predict_an_image_from_the_rest_of_its_session():
    rng, _, responses, trials = simulate_study()
    result = evaluate_brain(responses, trials.assign(run=trials.image // 3), rng.normal(size=(120, 400)), folds=10)
    assert -0.08 < get_score(result) < 0.01


def test_units_and_session_gains_do_not_change_the_result():
    rng, features, responses, trials = simulate_study(repeat_count=3)
    trials["session"] = trials.index // 120
    expected = evaluate_brain(responses, trials, features, alphas=None)["representations"][0]
    rescaled = evaluate_brain(responses * 10 ** rng.uniform(-20, 20, 40), trials, 1e6 * features, alphas=None)
    assert rescaled["representations"][0]["score_interval"] == pytest.approx(expected["score_interval"], abs=1e-5)
    amplified = evaluate_brain(responses * np.array([1, 3, 0.5])[trials.session, None], trials, features, alphas=None)
    assert amplified.table.r2.mean() == pytest.approx(rescaled.table.r2.mean(), abs=0.005)
    assert [any(note.startswith("Gain:") for note in item["notes"]) for item in (rescaled, amplified)] == [False, True]


def test_fold_column_is_centred_only_on_request():
    rng, features, responses, trials = simulate_study()
    trials["set"] = trials.image % 4
    control = evaluate_brain(responses, trials, features)
    responses += rng.normal(size=(4, 40))[trials.set]
    shifted = evaluate_brain(responses, trials, features)
    assert [any("centre-by" in note for note in item["notes"]) for item in (control, shifted)] == [False, True]
    centred = evaluate_brain(responses, trials, features, centre_by="set")
    assert get_score(centred) == pytest.approx(get_score(control), abs=0.02)
    uncentred = evaluate_brain(responses, trials.rename(columns={"set": "run"}), features, centre_by="none")
    assert get_score(uncentred) == get_score(shifted)
    with pytest.raises(ValueError, match='"scanner"'):
        evaluate_brain(responses, trials, features, centre_by="scanner")


def test_voxels_without_signal_do_not_dilute_the_score():
    _, features, responses, trials = simulate_study(300, 2, np.repeat([0.15, 0], [100, 200]), 300)
    result = evaluate_brain(responses, trials, features)
    assert get_score(result) == pytest.approx(0.92, abs=0.1)
    assert result.table.score.isna().equals(result.table.ceiling <= 0.05)


def test_interval_covers_the_score_with_estimated_ceilings():
    """The features explain all the signal, so the estimated ceiling's error cancels much of that of R2."""
    rng, images = np.random.default_rng(0), np.tile(np.arange(60), 2)
    scores, margins = [], []
    for features in rng.normal(size=(100, 60, 2)):
        result = evaluate_brain(
            simulate_responses(rng, features, images, 0.4), pd.DataFrame({"image": images}), features
        )
        scores.append(get_score(result))
        margins.append(result["representations"][0]["score_interval"][1] - scores[-1])
    assert np.mean(margins) / 2 == pytest.approx(np.std(scores), rel=0.25)


def test_ceilings_are_read_in_either_unit():
    ceilings = np.r_[-0.04, np.linspace(0.1, 0.9, 38), 1.01]
    _, features, responses, trials = simulate_study(ceiling=ceilings.clip(0, 1))

    def evaluate(**columns):
        return evaluate_brain(responses, trials, features, voxels=pd.DataFrame(columns), min_ceiling=0)

    for result in (evaluate(ceiling=ceilings), evaluate(ceiling=100 * ceilings)):
        assert result.table.ceiling.to_numpy() == pytest.approx(ceilings)
        assert get_score(result) == pytest.approx(result.table.r2.sum() / ceilings.sum())
    ceilings[-1] = 4
    with pytest.raises(ValueError, match="ceiling_fraction"):
        evaluate(ceiling=ceilings)
    assert evaluate(ceiling_percent=ceilings).table.ceiling.max() == pytest.approx(0.04)


@pytest.mark.parametrize("order", [1, -1])
def test_ceilings_are_estimated_for_all_participants_or_none(order):
    _, features, responses, trials = simulate_study(repeat_count=2)
    result = evaluate_brain([responses, responses[:120]][::order], [trials, trials[:120]][::order], features)
    assert len(result.table) == 80
    assert get_score(result) == pytest.approx(result.table.r2.mean())


@pytest.mark.parametrize("copy_noise", [0, 0.05])
def test_duplicates_are_one_image(copy_noise):
    rng, images = np.random.default_rng(0), np.tile(np.arange(40), 2)
    features, responses = rng.normal(size=(40, 100)), simulate_responses(rng, np.sqrt(40) * np.eye(40), images, 0.7)
    copies = np.r_[features, add_noise(rng, features, copy_noise)]
    result = evaluate_brain(responses, pd.DataFrame({"image": range(80)}), copies)
    assert result["data"][0]["duplicate_images"] == 40
    assert -0.2 < get_score(result) < 0.05
    assert result.table.ceiling.mean() == pytest.approx(0.7, abs=0.1)
    assert kd.eval.rsa(1 - np.corrcoef(responses), copies, **OPTIONS)["left_out"]["duplicate_pairs"] == 40


def test_category_codes_and_close_values_are_not_duplicates():
    rng, trials = np.random.default_rng(0), pd.DataFrame({"image": range(200)})
    for features in (
        np.eye(20)[trials.image % 20],
        (trials.image % 7).to_numpy(float)[:, None],
        rng.normal(size=(200, 1)),
    ):
        result = evaluate_brain(simulate_responses(rng, features, trials.image), trials, features)
        assert result["data"][0]["duplicate_images"] == 0


def test_rsa_removes_session_offsets():
    rng = np.random.default_rng(0)
    features, trials = rng.normal(size=(60, 8)), pd.DataFrame({"image": range(60), "session": np.arange(60) // 20})
    responses = simulate_responses(rng, features, trials.image, voxel_count=100)
    offsets = stats.zscore(rng.normal(size=(3, 100)))
    control, shifted = (
        kd.eval.rsa(values, features, trials=trials, index_base=0, **OPTIONS)["representations"][0]["spearman"]
        for values in (responses, responses + offsets[trials.session])
    )
    assert shifted == pytest.approx(control, abs=0.06)


def test_rsa_scores_each_participant_on_their_own_pairs():
    rng = np.random.default_rng(0)
    features, pairs = rng.normal(size=(20, 6)), np.triu_indices(20, 1)
    rdms = pd.DataFrame([1 - np.corrcoef(add_noise(rng, features, 0.7))[pairs] for _ in range(4)]).T
    rdms = rdms.mask(rng.random(rdms.shape) < [0.1, 0.3, 0.5, 0.7])
    result = kd.eval.rsa(rdms.to_numpy().T, features, **OPTIONS)
    model_rdm, ranks = pd.Series(1 - np.corrcoef(features)[pairs]), rdms.rank()
    assert result.table.spearman.to_numpy() == pytest.approx(rdms.corrwith(model_rdm, method="spearman"))
    assert result["left_out"]["nan_pairs"] == rdms.isna().all(axis=1).sum()
    ranks = (ranks - ranks.mean()) / ranks.std(ddof=0)
    lower = np.mean([ranks[i].corr(ranks.drop(columns=i).mean(axis=1), "spearman") for i in ranks])
    upper = ranks.corrwith(ranks.mean(axis=1), method="spearman").mean()
    assert [result["noise_ceiling"][key] for key in ("lower", "upper")] == pytest.approx([lower, upper], abs=1e-3)


def test_single_session_gets_random_folds():
    _, features, responses, trials = simulate_study()
    result = evaluate_brain(responses, trials.assign(session=1), features)
    assert result["data"][0]["folds_by"] == "random, by image"
    assert get_score(result) == pytest.approx(get_score(evaluate_brain(responses, trials, features)))
