"""`eval anchor` against NumPy and SciPy, and through every client."""

import subprocess
import sys
from pathlib import Path

import kindred as kd
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from support import compute_cosine_similarities, make_image_ids, save_features


@pytest.fixture
def simulated(kindred):
    """Simulated choices by 6 participants, with the similarity margin of each chosen option."""
    rng, ids = np.random.default_rng(0), np.array(make_image_ids(30))
    features = save_features("x.npy", rng.normal(size=(30, 5)))
    save_features("noisy.npy", features + rng.normal(size=features.shape))
    anchor, first, second = np.array([rng.permutation(30)[:3] for _ in range(600)]).T
    cosines = compute_cosine_similarities(features)
    margins = cosines[anchor, first] - cosines[anchor, second]
    chose_first = 3 * margins + rng.logistic(size=600) > 0
    trials = pd.DataFrame({"anchor": ids[anchor], "option_a": ids[first], "option_b": ids[second]})
    trials = trials.assign(
        chosen=np.where(chose_first, ids[first], ids[second]), participant=np.repeat(list("abcdef"), 100)
    )
    trials.to_csv("trials.csv", index=False)
    return trials, np.where(chose_first, margins, -margins)


def test_scores_match_scipy(kindred, simulated):
    _, margins = simulated
    fits = [minimize_scalar(lambda beta, m=m: np.logaddexp(0, -beta * m).sum()) for m in margins.reshape(6, 100)]
    expected_nll = sum(fit.fun for fit in fits)
    result = kindred.json("eval", "anchor", "trials.csv", "x.npy", "--folds", 1, "--protocol", "paper")
    (scores,) = result["representations"]
    assert scores["accuracy"] == pytest.approx(np.mean(margins > 0))
    assert scores["nll"] == pytest.approx(expected_nll, rel=1e-6)
    assert scores["r2"] == pytest.approx(1 - expected_nll / (600 * np.log(2)), rel=1e-5)


def test_equivalent_tables_give_one_result(kindred, simulated):
    trials, _ = simulated
    expected = kindred.json("eval", "anchor", "trials.csv", "x.npy")["representations"]
    for table in (
        trials.rename(columns={"option_a": "option_b", "option_b": "option_a"}),
        trials.assign(chosen=np.where(trials.chosen == trials.option_a, "A", "b")),
        trials.rename(columns=str.title),
    ):
        table.to_csv("variant.csv", sep=";")
        assert kindred.json("eval", "anchor", "variant.csv", "x.npy")["representations"] == expected


def test_tie_counts_half(kindred, simulated):
    save_features("same.npy", np.ones((30, 4)))
    assert kindred.json("eval", "anchor", "trials.csv", "same.npy")["representations"][0]["accuracy"] == 0.5


def test_ceiling_distinguishes_anchors(kindred, simulated):
    """Every participant makes the same choice for an anchor, and another for another anchor among the same images."""
    ids = make_image_ids(30)
    rows = [
        (ids[i + shift], ids[i + (shift + 1) % 3], ids[i + (shift + 2) % 3], "a", participant)
        for participant in "abcdef"
        for i in range(27)
        for shift in range(3)
    ]
    pd.DataFrame(rows, columns=simulated[0].columns).to_csv("unanimous.csv", index=False)
    assert kindred.json("eval", "anchor", "unanimous.csv", "x.npy")["noise_ceiling"]["accuracy"] == pytest.approx(1)


@pytest.mark.parametrize(("choice", "message"), [(None, "the anchor"), ("1", "neither of the trial's options")])
def test_choice_must_be_an_option(kindred, simulated, choice, message):
    trials, _ = simulated
    trials.loc[4, "chosen"] = choice or trials.anchor[4]
    trials.to_csv("invalid.csv", index=False)
    kindred.assert_fails("eval", "anchor", "invalid.csv", "x.npy", expected_messages=["line 6", message])


def test_python_study_and_report_have_the_evaluation(release_command, simulated):
    expected = release_command.json("eval", "anchor", "trials.csv", "x.npy", "noisy.npy", "--report", "page.html")
    result = kd.eval.anchor(simulated[0], {"x": kd.load("x.npy"), "noisy": kd.load("noisy.npy")})
    assert (result["representations"], result["comparisons"]) == (expected["representations"], expected["comparisons"])
    assert "anchor: McFadden R² fell" in Path("page.html").read_text()
    assert Path("page-figures/behaviour.svg").exists()
    Path("study.yaml").write_text("evaluations: {mine: {measure: anchor, data: trials.csv, images: x.npy}}")
    scores = kd.run("study.yaml", "out").to_frame()
    assert scores.score[0] == pytest.approx(expected["representations"][0]["r2"])


@pytest.mark.parametrize("name", ["materials", "food", "shapes"])
def test_accuracy_matches_reference_script(release_command, data_directory, name):
    directory = data_directory / "people" / name
    paths = [directory / "features" / f"{pool}.npy" for pool in ("cls", "mean")]
    script = (
        "import sys, numpy, pathlib, score_people\n"
        "for path in map(pathlib.Path, sys.argv[2:]):\n"
        "    ids = path.with_suffix('.ids.txt').read_text().splitlines()\n"
        "    print(score_people.score(sys.argv[1], numpy.load(path), ids))"
    )
    command = [sys.executable, "-B", "-c", script, directory, *paths]
    output = subprocess.run(command, cwd=data_directory.parent, check=True, capture_output=True, text=True).stdout
    scores = release_command.json("eval", "anchor", directory / "triplets.csv", *paths)["representations"]
    assert [100 * entry["accuracy"] for entry in scores] == pytest.approx(list(map(float, output.split())), abs=1e-9)
