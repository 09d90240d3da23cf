"""The report's findings on simulated choices: which claims they make, and which they do not."""

import re
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from simulations import add_noise, simulate_triplets


def report_findings(command, noises, *options, seed=0):
    """Evaluates a representation m0, m1... for each of `noises`. Returns the result and the findings' text."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(60, 4))
    simulate_triplets(rng, features, [60] * 12).to_csv("trials.csv", index=False)
    for index, noise in enumerate(noises):
        np.save(f"m{index}.npy", add_noise(rng, features, noise))
    paths = [f"m{index}.npy" for index in range(len(noises))]
    result = command.json("eval", "triplets", "trials.csv", *paths, "--index-base", 0, "--report", "r.html", *options)
    section = re.search('id="findings">(.*?)<p class="aside">', Path("r.html").read_text(), re.DOTALL)[1]
    return result, unescape(re.sub("<[^>]*>", "", section))


@pytest.mark.parametrize(("options", "lead"), [((), "was not tested"), (("--pairs",), "is clear")])
def test_findings_name_best_and_harmful_representations(kindred, options, lead):
    result, text = report_findings(kindred, [1, 0.6, 9, 0.05, 1], *options)
    r2 = [f"{entry['r2']:.3f}" for entry in result["representations"]]
    assert f"“m3” had the highest McFadden R², {r2[3]}. Its lead over “m1” ({r2[1]}) {lead}." in text
    assert f"rose from {r2[0]} to {r2[3]}" in text
    assert f"worse than “m0”: “m2” ({r2[2]})." in text
    assert ("Against “m1”, it was ahead in 1 of 1" in text) == bool(options)


def test_findings_name_baseline_if_it_is_best(kindred):
    text = report_findings(kindred, [0.05, 2, 1])[1]
    assert re.search("“m0” had the highest .* over “m2” .* is clear", text)
    assert "Where it did harm" in text
    assert not re.search("better|helped", text)


def test_findings_allow_for_number_of_comparisons(release_command):
    uncorrected_count = 0
    for seed in range(8):
        result, text = report_findings(release_command, [0.7] * 20, seed=seed)
        is_clear = min(comparison["p_holm"] for comparison in result["comparisons"]) < 0.05
        assert bool(re.search("better|worse|highest|rose|fell|helped|harm", text)) == is_clear
        uncorrected_count += not is_clear and min(comparison["p"] for comparison in result["comparisons"]) < 0.05
    assert uncorrected_count > 0
