"""Category and reward learning against scikit-learn, on simulated participants; and `compare`."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn.linear_model import BayesianRidge, LogisticRegression
from sklearn.model_selection import cross_val_score
from support import compute_relative_error, make_image_ids, save_features

IDS = np.array(make_image_ids(60))


def simulate_learning_data(kind, width, participant_count=3, trial_count=26):
    rng = np.random.default_rng(width)
    x = save_features("x.npy", 3 + rng.normal(size=(60, width)) / np.arange(1, width + 1)).astype(float)
    value = 50 + 20 * x[:, 0] + 5 * rng.normal(size=60)
    shown_indices = np.array([rng.permutation(60)[: 2 * trial_count] for _ in range(participant_count)]).reshape(-1, 2)
    table = pd.DataFrame(
        {
            "participant": np.repeat(range(participant_count), trial_count),
            "trial": np.tile(range(trial_count), participant_count),
        }
    )
    if kind == "category":
        table["image"], table["label"] = IDS[shown_indices[:, 0]], (value[shown_indices[:, 0]] > np.median(value)) * 1
        table["choice"] = (table.label ^ (rng.random(len(table)) < 0.2)) * 1
    else:
        table[["left_image", "right_image"]], table[["left_reward", "right_reward"]] = (
            IDS[shown_indices],
            value[shown_indices],
        )
        table["choice"] = (value[shown_indices] + 20 * rng.normal(size=shown_indices.shape)).argmax(1)
    table.to_csv("trials.csv", index=False)
    return table, pd.DataFrame(x, IDS)


def compute_category_logits(participant_trials, x):
    x, y = x.loc[participant_trials.image].to_numpy(), participant_trials.label.to_numpy()
    models = [LogisticRegression(C=c, solver="newton-cholesky", tol=1e-10) for c in np.logspace(-4, 4, 10)]
    best_model = models[np.argmax([round(cross_val_score(model, x, y).mean(), 9) for model in models])]
    return [
        best_model.fit(x[:t], y[:t]).decision_function(x[[t]])[0] if len(set(y[:t])) > 1 else 0 for t in range(len(y))
    ]


def compute_reward_logits(participant_trials, x):
    x = x.loc[participant_trials[["left_image", "right_image"]].to_numpy().ravel()].to_numpy()
    y = participant_trials[["left_reward", "right_reward"]].to_numpy().ravel()
    return [0] + [np.diff(BayesianRidge().fit(x[:n], y[:n]).predict(x[n : n + 2]))[0] for n in range(2, len(y), 2)]


def compute_min_nll(logits, choices):
    logit_differences = np.where(choices == 1, -1, 1)[choices.notna()] * np.array(logits)[choices.notna()]
    fit = optimize.minimize_scalar(lambda t: np.logaddexp(0, logit_differences / np.exp(t)).sum(), bounds=(-4.6, 4.6))
    return fit.fun


def evaluate_nlls(kindred, kind, *options):
    result = kindred.json("eval", kind, "trials.csv", "x.npy", "-o", "scores.csv", *options)
    return pd.read_csv("scores.csv").sort_values("participant").nll.to_numpy(), result


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("width", [3, 70])
@pytest.mark.parametrize(("kind", "oracle"), [("category", compute_category_logits), ("reward", compute_reward_logits)])
def test_learning_nlls_match_scikit_learn(kindred, kind, oracle, width):
    table, x = simulate_learning_data(kind, width)
    table.loc[[4, 30], "choice"] = np.nan
    table.sample(frac=1, random_state=0).to_csv("trials.csv", index=False)
    actual, result = evaluate_nlls(kindred, kind, "--protocol", "paper")
    assert (
        compute_relative_error(
            actual,
            [
                compute_min_nll(oracle(participant_trials, x), participant_trials.choice)
                for _, participant_trials in table.groupby("participant")
            ],
        )
        < 1e-5
    )
    assert (result["trials"], result["left_out"]["unanswered_trials"]) == (76, 2)


def test_default_protocol_is_invariant_to_feature_scale_and_label_names(kindred):
    table, x = simulate_learning_data("category", 20)
    before, _ = evaluate_nlls(kindred, "category")
    save_features("x.npy", 1000 * x)
    table.replace({"label": {0: "Folty", 1: "Julty"}, "choice": {0: "folty", 1: "julty"}}).to_csv("trials.csv", sep=";")
    assert compute_relative_error(evaluate_nlls(kindred, "category")[0], before) < 1e-5


def test_excluded_and_unmatched_trials_are_counted(kindred):
    table, x = simulate_learning_data("reward", 5)
    table.assign(include=table.participant != 1).to_csv("trials.csv")
    save_features("x.npy", x[1:], IDS[1:])
    is_unmatched = (table.participant != 1) & table.isin([IDS[0]]).any(axis=1)
    left_out = evaluate_nlls(kindred, "reward", "--skip-missing")[1]["left_out"]
    assert (left_out["excluded_trials"], left_out["participants"], left_out["unmatched_trials"]) == (
        26,
        1,
        is_unmatched.sum(),
    )


@pytest.mark.parametrize(
    ("kind", "column", "value", "expected_message"),
    [
        ("category", "label", 2, "two categories"),
        ("category", "choice", "left", "neither"),
        ("category", "trial", 3, "second trial 3"),
        ("reward", "choice", 2, "neither 0 nor 1"),
        ("reward", "left_reward", "many", "not a number"),
    ],
)
def test_invalid_cell_is_reported_with_line(kindred, kind, column, value, expected_message):
    table = simulate_learning_data(kind, 4)[0].astype(object)
    table.loc[20, column] = value
    table.to_csv("trials.csv", index=False)
    kindred.assert_fails("eval", kind, "trials.csv", "x.npy", expected_messages=["line 22", expected_message])


def compute_reference_pxp(nll, prior):
    """Computes protected exceedance probabilities by fixed-point iteration and Dirichlet sampling."""
    model_count, alpha = len(nll), np.full(len(nll), prior)
    for _ in range(20_000):
        responsibilities = special.softmax(special.digamma(alpha)[:, None] - nll, axis=0)
        alpha = prior + responsibilities.sum(1)
    expected_log_frequencies = special.digamma(alpha) - special.digamma(alpha.sum())
    log_beta = special.gammaln(alpha).sum() - special.gammaln(alpha.sum())
    log_beta -= model_count * special.gammaln(prior) - special.gammaln(model_count * prior)
    free_energy = (
        (responsibilities * (expected_log_frequencies[:, None] - nll)).sum()
        + special.entr(responsibilities).sum()
        + (prior - alpha) @ expected_log_frequencies
        + log_beta
    )
    omnibus_risk = special.expit((special.logsumexp(-nll, axis=0) - np.log(model_count)).sum() - free_energy)
    exceedance = (
        np.bincount(np.random.default_rng(0).dirichlet(alpha, 400_000).argmax(1), minlength=model_count) / 400_000
    )
    return (1 - omnibus_risk) * exceedance + omnibus_risk / model_count


@pytest.mark.parametrize(
    ("model_count", "participant_count", "nll_scale"), [(3, 12, 2), (4, 40, 0.5), (30, 25, 3), (3, 300, 0.3)]
)
def test_compare_matches_reference_ranking_pxp_and_holm_correction(kindred, model_count, participant_count, nll_scale):
    rng = np.random.default_rng(participant_count)
    nll = 50 + nll_scale * (rng.normal(size=(model_count, participant_count)) + 0.4 * rng.normal(size=(model_count, 1)))
    names = [f"m{i}" for i in range(model_count)]
    wide = pd.DataFrame(nll.T, columns=names).rename_axis("subject")
    wide.to_csv("wide.csv")
    result = kindred.json("compare", "wide.csv", "--pairs")
    assert result["ranking"] == [names[i] for i in nll.sum(1).argsort()]
    assert [entry["joint_pxp"] for entry in result["representations"]] == pytest.approx(
        compute_reference_pxp(nll, 1 / model_count), abs=3e-3
    )
    assert result["comparisons"][0]["pxp"] == pytest.approx(compute_reference_pxp(nll[:2], 0.5)[1], abs=3e-3)

    p_values = np.array(
        [stats.ttest_rel(nll[a], nll[b]).pvalue for a in range(model_count) for b in range(a + 1, model_count)]
    )
    holm = np.minimum(np.maximum.accumulate(np.sort(p_values) * np.arange(len(p_values), 0, -1)), 1)[
        p_values.argsort().argsort()
    ]
    assert [pair["p"] for pair in result["pairs"]] == pytest.approx(p_values, rel=1e-6)
    assert [pair["p_holm"] for pair in result["pairs"]] == pytest.approx(holm, rel=1e-6)

    wide.reset_index().melt("subject", var_name="model", value_name="nll").to_csv("long.csv", index=False)
    assert kindred.json("compare", "long.csv", "--pairs") == result


def test_compare_joins_files_by_participant(kindred):
    pd.DataFrame({"participant": list("abc"), "NLL": [1, 5, 9]}).to_csv("one.csv")
    pd.DataFrame({"participant": list("dcba"), "NLL": [0, 8, 3, -2]}).to_csv("two.csv")
    kindred.assert_fails("compare", "one.csv", "two.csv", expected_messages=['"d"', "--skip-missing"])
    result = kindred.json("compare", "one.csv", "two.csv", "--skip-missing")
    assert result["left_out"]["participants"] == 1
    expected = stats.ttest_rel([-2, 3, 8], [1, 5, 9]).confidence_interval()
    assert result["comparisons"][0]["nll_difference_interval"] == pytest.approx(3 * np.array(expected))
