"""The default protocol's temperatures, intervals and ceilings, against NumPy and against simulated truth."""

import kindred as kd
import numpy as np
import pytest
from scipy import optimize, special, stats
from simulations import (
    IMAGE_COLUMNS,
    add_noise,
    compute_triplet_logits,
    draw_images,
    simulate_category,
    simulate_reward,
    simulate_triplets,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def features(rng):
    return rng.normal(size=(100, 4)).astype(np.float32)


def evaluate(table, *representations, measure="triplets", **options):
    return getattr(kd.eval, measure)(table, *representations, index_base=0, quiet=True, **options)


def get_r2(result):
    return result["representations"][0]["r2"]


def compute_r2(logits, table):
    return 1 + special.log_softmax(logits, 1)[table.index, table.choice].mean() / np.log(3)


def get_logits(features, table):
    return compute_triplet_logits(features, table[IMAGE_COLUMNS].to_numpy())


@pytest.mark.parametrize(
    ("trial_counts", "betas"),
    [([1] * 1500, 3), ([2, 10] * 150, 3), ([200] * 20, np.geomspace(0.3, 15, 20)), ([2000] + [4] * 100, 3)],
)
def test_pooled_temperatures_predict_almost_as_well_as_true_ones(rng, features, trial_counts, betas):
    table = simulate_triplets(rng, features, trial_counts, betas)
    result = evaluate(table, features)
    true_betas = np.broadcast_to(betas, len(trial_counts))[table.participant, None]
    assert result["participants"] == len(trial_counts)
    assert get_r2(result) == pytest.approx(compute_r2(true_betas * get_logits(features, table), table), abs=0.008)


@pytest.mark.parametrize("beta", [0.7, 2.9, 3.3, 12])
def test_temperature_of_many_trials_is_maximum_likelihood(rng, features, beta):
    table = simulate_triplets(rng, features, [10_000], beta)
    logits = get_logits(features, table)
    fit = optimize.minimize_scalar(lambda b: -compute_r2(b * logits, table), bounds=(0, 30))
    result = evaluate(table, features, folds=1)
    assert result.table.temperature[0] == pytest.approx(1 / fit.x, rel=0.01)
    assert get_r2(result) == pytest.approx(-fit.fun, abs=1e-4)


def test_pooled_temperatures_match_numerical_integration(rng, features):
    table = simulate_triplets(rng, features, [30] * 60, np.exp(rng.normal(1, 0.7, 60)))
    log_betas = np.linspace(-4, 5, 181)
    log_p = special.log_softmax(np.exp(log_betas)[:, None, None] * get_logits(features, table), 2)
    log_likelihoods = log_p[:, table.index, table.choice].reshape(181, 60, 30).sum(2).T

    def compute_log_joint(prior):
        return log_likelihoods + special.log_softmax(stats.norm.logpdf(log_betas, *prior))

    prior = optimize.fmin(lambda x: -special.logsumexp(compute_log_joint(x), 1).sum(), [1, 0.5], disp=False)
    temperatures = evaluate(table, features).table.astype({"participant": int}).sort_values("participant").temperature
    assert -np.log(temperatures.to_numpy()) == pytest.approx(
        special.softmax(compute_log_joint(prior), 1) @ log_betas, abs=0.03
    )


@pytest.mark.parametrize(("trial_count", "bias_deviation"), [(10, 0), (200, 0.8)])
def test_pooled_position_biases_predict_almost_as_well_as_true_ones(rng, features, trial_count, bias_deviation):
    participant_count = 4000 // trial_count
    biases = np.array([1, 0, -0.5]) + bias_deviation * rng.normal(size=(participant_count, 3))
    table = simulate_triplets(rng, features, [trial_count] * participant_count, 3, biases=biases)
    expected = compute_r2(3 * get_logits(features, table) + biases[table.participant], table)
    assert get_r2(evaluate(table, features, position_biases=True)) == pytest.approx(expected, abs=0.015)
    assert get_r2(evaluate(table, features)) < expected - 0.04


def test_triplet_scores_are_invariant_to_compressed_cosines(rng, features):
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    table = simulate_triplets(rng, features, [50] * 10)
    result = evaluate(table, features, np.c_[features, np.full(100, 100)])
    assert result["comparisons"][0]["r2_difference"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("unit", [1e-5, 1e5])
@pytest.mark.parametrize(("measure", "simulate"), [("reward", simulate_reward), ("category", simulate_category)])
def test_learning_scores_are_invariant_to_units(rng, features, measure, simulate, unit):
    table, noisy = simulate(rng, features, [5, 20] * 4), add_noise(rng, features, 0.5)
    expected = evaluate(table, noisy, measure=measure)["representations"][0]
    table[table.filter(like="_reward").columns] = unit * (table.filter(like="_reward") + 7)
    actual = evaluate(table, noisy / unit, measure=measure)["representations"][0]
    for key in ("r2", "r2_interval", "accuracy_interval"):
        assert actual[key] == pytest.approx(expected[key], abs=1e-4)


@pytest.mark.parametrize("image_count", [15, 100])
def test_accuracy_interval_matches_dense_covariance_estimate(rng, features, image_count):
    table = simulate_triplets(rng, features[:image_count], [50] * 12, np.geomspace(0.2, 20, 12))
    correct = get_logits(features, table).argmax(1) == table.choice.to_numpy()
    residuals = correct - correct.mean()
    membership = np.eye(image_count)[table[IMAGE_COLUMNS]].sum(1)
    shares_image = membership @ membership.T > 0
    shares_participant = np.equal.outer(*[table.participant.to_numpy()] * 2)
    by_image, by_participant, by_either = (
        residuals @ is_dependent @ residuals / np.sum(~is_dependent)
        for is_dependent in (shares_image, shares_participant, shares_image | shares_participant)
    )
    variance = np.clip(by_either, by_participant, max(by_image, 0) + by_participant)
    half_width = np.ptp(evaluate(table, features)["representations"][0]["accuracy_interval"]) / 2
    assert stats.t.ppf(0.975, 20) < half_width / np.sqrt(variance) < stats.t.ppf(0.975, 9)


def test_too_few_images_limit_intervals_to_participants(rng, features):
    result = evaluate(simulate_triplets(rng, features[:5], [30] * 8), features)
    expected = stats.ttest_1samp(result.table.r2, 0).confidence_interval()
    assert result["representations"][0]["r2_interval"] == pytest.approx(expected)
    assert "stimuli" not in result["intervals"]
    assert any("these images only" in note for note in result["notes"])


@pytest.mark.parametrize(
    ("measure", "simulate", "trial_count"), [("triplets", simulate_triplets, 1200), ("reward", simulate_reward, 20)]
)
def test_pairs_match_direct_comparisons(rng, features, measure, simulate, trial_count):
    table = simulate(rng, features, [trial_count] * 10)
    representations = [np.sign(add_noise(rng, features, 0.5)) for _ in range(3)]  # their similarities have ties
    pair = evaluate(table, *representations, measure=measure, pairs=True)["pairs"][-1]
    (expected,) = evaluate(table, *representations[1:], measure=measure)["comparisons"]
    for key in ("r2_difference_interval", "accuracy_difference_interval", "p"):
        assert pair[key] == pytest.approx(expected[key], rel=1e-4)


def simulate_repeats(rng, features, catch_count, repeated_count, answers_per_repeat):
    """40 participants answer the easiest triplets, some repeated ones, and 60 of their own. Returns the table and the
    best possible accuracy on ordinary triplets."""
    pool = draw_images(rng, len(features), 4000)
    best_accuracy = special.softmax(3 * compute_triplet_logits(features, pool), 1).max(1)
    catch_triplets = pool[best_accuracy.argsort()[::-1][:catch_count]]
    repeats = pool[:repeated_count].repeat(answers_per_repeat, 0)
    sessions = [np.r_[catch_triplets, repeats[p::40], draw_images(rng, len(features), 60)] for p in range(40)]
    return simulate_triplets(rng, features, list(map(len, sessions)), 3, np.vstack(sessions)), best_accuracy.mean()


@pytest.mark.parametrize("noise", [0, 10])
def test_catch_trials_alone_give_no_ceiling(rng, features, noise):
    result = evaluate(simulate_repeats(rng, features, 15, 0, 1)[0], add_noise(rng, features, noise))
    assert result["noise_ceiling"] is None
    assert any("catch trials" in note for note in result["notes"])


@pytest.mark.parametrize("catch_count", [0, 30])
def test_ceiling_rests_on_ordinary_repeats(rng, features, catch_count):
    table, best_accuracy = simulate_repeats(rng, features, catch_count, 150, 12)
    result = evaluate(table, features)
    assert result["noise_ceiling"]["triplets"] == pytest.approx(150, abs=3)
    assert result["noise_ceiling"]["accuracy"] == pytest.approx(best_accuracy - 0.02, abs=0.04)
    assert any(f"rests on {result['noise_ceiling']['triplets']} triplets" in note for note in result["notes"])
