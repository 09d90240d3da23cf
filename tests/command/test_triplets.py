from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import (
    compute_cosine_similarities,
    compute_relative_error,
    make_image_ids,
    save_features,
    save_ids,
    save_shuffled,
)

IMAGE_COLUMNS = ["image1", "image2", "image3"]
EVAL_COMMAND = ("eval", "triplets", "trials.csv", "a.npy", "b.npy")


def compute_logits(features, shown_indices):
    similarity = compute_cosine_similarities(features)
    return np.stack([similarity[shown_indices[:, i], shown_indices[:, j]] for i, j in [(1, 2), (0, 2), (0, 1)]], axis=1)


def compute_trial_nlls(logits, choice, log_temperature):
    return -special.log_softmax(logits / np.exp(log_temperature), axis=1)[np.arange(len(choice)), choice]


def fit_log_temperature(logits, choice):
    search = optimize.minimize_scalar(
        lambda log_temperature: compute_trial_nlls(logits, choice, log_temperature).sum(),
        bounds=(-4.6, 4.6),
        method="bounded",
        options={"xatol": 1e-10},
    )
    return search.x


class SimulatedExperiment:
    """Simulated choices by 8 participants, 30 each, based on a.npy; b.npy is a noisy copy."""

    def __init__(self):
        rng = np.random.default_rng(0)
        self.a = save_features("a.npy", rng.normal(size=(12, 5)))
        self.b = save_features("b.npy", self.a + 0.3 * rng.normal(size=(12, 5)))
        self.shown_indices = rng.random((240, 12)).argsort()[:, :3]
        self.choice = (2 * compute_logits(self.a, self.shown_indices) + rng.gumbel(size=(240, 3))).argmax(1)
        self.participant_indices = np.arange(240) % 8
        self.table = pd.DataFrame(np.array(make_image_ids(12))[self.shown_indices], columns=IMAGE_COLUMNS)
        self.table = self.table.assign(choice=self.choice + 1, participant=[f"p{p}" for p in self.participant_indices])
        self.table.to_csv("trials.csv", index=False)

    def compute_nlls(self, features, leave_one_out=False):
        logits, nll = compute_logits(features, self.shown_indices), np.zeros(240)
        for trial_index in range(240):
            fit_mask = (self.participant_indices == self.participant_indices[trial_index]) & (
                (np.arange(240) != trial_index) | (not leave_one_out)
            )
            nll[trial_index] = compute_trial_nlls(
                logits[[trial_index]],
                self.choice[[trial_index]],
                fit_log_temperature(logits[fit_mask], self.choice[fit_mask]),
            )[0]
        return nll


@pytest.fixture
def experiment(kindred):
    return SimulatedExperiment()


@pytest.mark.parametrize("folds", [1, 30])
def test_scores_match_scipy(kindred, experiment, folds):
    result = kindred.json(*EVAL_COMMAND, "--folds", folds, "--protocol", "paper", "-o", "scores.csv")
    table = pd.read_csv("scores.csv")
    for score, features in zip(result["representations"], (experiment.a, experiment.b), strict=True):
        nll = experiment.compute_nlls(features, leave_one_out=folds > 1)
        assert (
            compute_relative_error(
                table.nll[table.representation == score["name"]], np.bincount(experiment.participant_indices, nll)
            )
            < 1e-6
        )
        assert score["nll"] == pytest.approx(nll.sum(), rel=1e-6)
        assert score["r2"] == pytest.approx(1 - nll.mean() / np.log(3), rel=1e-6)
        assert score["accuracy"] == pytest.approx(
            (compute_logits(features, experiment.shown_indices).argmax(1) == experiment.choice).mean()
        )


def test_paper_intervals_match_reference(kindred, experiment):
    gain = (experiment.compute_nlls(experiment.a) - experiment.compute_nlls(experiment.b)) / np.log(3)
    participant_interval = stats.ttest_1samp(
        np.bincount(experiment.participant_indices, gain) / 30, 0
    ).confidence_interval()
    paper = kindred.json(*EVAL_COMMAND, "--folds", 1, "--protocol", "paper")["comparisons"][0]
    assert compute_relative_error(paper["r2_difference_interval"], participant_interval) < 1e-5


def test_scores_are_invariant_to_row_order_and_scale(kindred, experiment):
    baseline = kindred.json(*EVAL_COMMAND)
    save_features("a.npy", experiment.a * 2.0 ** np.arange(12)[:, None])
    save_shuffled("b.npy", "b.npy")
    assert kindred.json(*EVAL_COMMAND) == baseline


def test_identical_representations_tie(kindred, experiment):
    (comparison,) = kindred.json("eval", "triplets", "trials.csv", "a.npy", "copy=a.npy")["comparisons"]
    assert (comparison["name"], comparison["r2_difference"]) == ("copy", 0)
    assert comparison["pxp"] == pytest.approx(0.5)


def test_constant_features_score_chance(kindred, experiment):
    save_features("b.npy", np.ones((12, 5)))
    score = kindred.json(*EVAL_COMMAND)["representations"][1]
    assert (score["accuracy"], score["r2"]) == pytest.approx((1 / 3, 0))


TABLE_FORMATTERS = {
    "tabs": lambda table: table.to_csv(index=False, sep="\t"),
    "semicolons, CRLF and a BOM": lambda table: "\ufeff" + table.to_csv(index=False, sep=";", lineterminator="\r\n"),
    "a title and empty rows": lambda table: (
        "Study 1, all\n\n" + table.to_csv(index=False).replace("p3\n", "p3\n,,,,\n\n")
    ),
    "other case": lambda table: table.rename(columns=lambda column: column.upper().replace("IMAGE", "Image ")).to_csv(
        index=False
    ),
    "an index and quoted notes": lambda table: table.assign(note='a "b",\nc').to_csv(),
    "floats": lambda table: table.astype({"choice": float}).to_csv(index=False),
    "positions from 0": lambda table: table.assign(choice=table.choice - 1).to_csv(index=False),
    "chosen by name": lambda table: table.assign(
        choice=table[IMAGE_COLUMNS].to_numpy()[table.index, table.choice - 1]
    ).to_csv(index=False),
    "Windows paths": lambda table: table.assign(
        **{column: "C:\\x\\" + table[column] + ".JPG" for column in IMAGE_COLUMNS}
    ).to_csv(index=False),
}


@pytest.mark.parametrize("format_name", TABLE_FORMATTERS)
def test_every_table_export_format_gives_same_result(kindred, experiment, format_name):
    baseline = kindred.json(*EVAL_COMMAND)
    Path("trials.csv").write_text(TABLE_FORMATTERS[format_name](experiment.table), newline="")
    assert kindred.json(*EVAL_COMMAND) == baseline


def test_large_table_result_is_independent_of_thread_count(release_command, experiment):
    pd.concat([experiment.table.assign(note="two\nlines")] * 400).to_csv("trials.csv", index=False)
    results = [release_command.json(*EVAL_COMMAND, "--threads", thread_count) for thread_count in (1, 3)]
    assert results[0]["trials"] == 96000
    assert results[0]["representations"][0]["nll"] == pytest.approx(results[1]["representations"][0]["nll"], rel=1e-12)


@pytest.mark.parametrize("base", [0, 1])
def test_indices_require_items(kindred, experiment, base):
    baseline = kindred.json(*EVAL_COMMAND)
    experiment.table[IMAGE_COLUMNS] = 11 - experiment.shown_indices + base
    experiment.table.to_csv("trials.csv", index=False)
    save_ids("items.npy", make_image_ids(12)[::-1])
    kindred.assert_fails(*EVAL_COMMAND, expected_messages=["--items"])
    assert kindred.json(*EVAL_COMMAND, "--items", "items.ids.txt") == baseline


def test_ambiguous_index_base_is_rejected(kindred, experiment):
    experiment.table[IMAGE_COLUMNS] = experiment.shown_indices + 1
    experiment.table.to_csv("trials.csv", index=False)
    np.save("bare.npy", np.vstack([experiment.a, experiment.a[:2]]))
    command = ("eval", "triplets", "trials.csv", "bare.npy")
    kindred.assert_fails(*command, expected_messages=["--index-base"])
    result = kindred.json(*command, "--index-base", 1, "--folds", 1, "--protocol", "paper")
    assert result["joined_by"] == "position"
    assert result["representations"][0]["nll"] == pytest.approx(experiment.compute_nlls(experiment.a).sum())


def test_match_folder_joins_by_directory_name(kindred, experiment):
    baseline = kindred.json(*EVAL_COMMAND)
    for column in IMAGE_COLUMNS:
        experiment.table[column] = "stimuli/" + experiment.table[column] + "/shown.jpg"
    experiment.table.to_csv("trials.csv", index=False)
    kindred.assert_fails(*EVAL_COMMAND, expected_messages=["trials.csv, line 2", "--match folder"])
    ids = [f"{name}/{file}" for file in ("2.png", "1.png") for name in make_image_ids(12)]
    save_features("b.npy", np.vstack([experiment.a, experiment.b]), ids)
    kindred.assert_fails(*EVAL_COMMAND, "--match", "folder", expected_messages=["b.npy", "--per-id"])
    assert kindred.json(*EVAL_COMMAND, "--match", "folder", "--per-id", "first") == baseline


def test_excluded_trials_are_counted(kindred, experiment):
    extra = [["image000", "image001", "image002", "NA", "p0"], ["image000", "image001", "otter", 1, "p0"]]
    extra += [["image000", "image001", "image002", 1, "late"]] * 2
    baseline = kindred.json(*EVAL_COMMAND, "--protocol", "paper")
    pd.concat([experiment.table, pd.DataFrame(extra, columns=experiment.table.columns)]).to_csv(
        "trials.csv", index=False
    )
    kindred.assert_fails(*EVAL_COMMAND, expected_messages=["line 243", '"otter" (1 of 13', "--skip-missing"])
    result = kindred.json(*EVAL_COMMAND, "--skip-missing", "--protocol", "paper")
    assert result["representations"] == baseline["representations"]
    assert list(result["left_out"].values()) == [0, 0, 0, 1, 1, 1, 2]
    assert list(kindred.json(*EVAL_COMMAND, "--skip-missing")["left_out"].values()) == [0, 0, 0, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("image000,image001,image002,7,p0", 'line 242: the choice "7"'),
        ("image000,image001,image002,0,p0", "both 0 and 3"),
        ("image000,image000,image002,1,p0", "line 242: image"),
        ("image000,image001,1,p0", "line 242: the row has 4 fields"),
        ('"image000,image001,image002,1,p0', "line 242: a quote is opened"),
    ],
)
def test_invalid_row_is_rejected(kindred, experiment, row, expected_message):
    Path("trials.csv").write_text(Path("trials.csv").read_text() + row + "\n")
    kindred.assert_fails(*EVAL_COMMAND, "-o", "scores.csv", expected_messages=["trials.csv", expected_message])


def test_zero_row_is_rejected_with_id(kindred, experiment):
    save_features("b.npy", experiment.b * (np.arange(12) != 4)[:, None])
    kindred.assert_fails(*EVAL_COMMAND, expected_messages=["b.npy", "image004", "all zeros"])


def test_formula_like_names_are_escaped_in_output_table(kindred, experiment):
    experiment.table.assign(participant='=1+1,"x"').to_csv("trials.csv", index=False)
    kindred(*EVAL_COMMAND, "-o", "scores.csv")
    assert set(pd.read_csv("scores.csv").participant) == {"'" + '=1+1,"x"'}
