"""Odd-one-out beyond the plain table: Levels, bare indices, position biases and ceilings, on simulated choices."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import compute_cosine_similarities, save_features

IDS = np.array([f"n{i:08}_{i}.JPEG" for i in range(20)])
PATH_COLUMNS = ["image1Path", "image2Path", "image3Path"]
IN_SAMPLE_OPTIONS = ("--protocol", "paper", "--folds", 1)


@pytest.fixture
def trials(kindred):
    """Twelve participants respond to 40 triplets twice, with a bias towards the first position."""
    rng = np.random.default_rng(0)
    similarity = compute_cosine_similarities(save_features("x.npy", rng.normal(size=(20, 4)), IDS))
    triplets = np.unique([np.sort(rng.permutation(20)[:3]) for _ in range(60)], axis=0)[:40]
    shown_indices = rng.permuted(np.tile(triplets, (24, 1)), axis=1)
    table = pd.DataFrame({"participant": np.repeat(range(12), 80), "triplet": np.tile(range(40), 24)})
    table[["i1", "i2", "i3"]], table[PATH_COLUMNS] = shown_indices, np.char.add("stimuli/", IDS[shown_indices])
    table[["s1", "s2", "s3"]] = similarity[shown_indices[:, [1, 0, 0]], shown_indices[:, [2, 2, 1]]]
    table["position"] = (
        2 * table[["s1", "s2", "s3"]].to_numpy() + [1, 0, 0] + rng.gumbel(size=shown_indices.shape)
    ).argmax(1)
    table["selected_image"] = IDS[shown_indices[range(len(shown_indices)), table.position]]
    table["triplet_type"] = np.array(["within_class", "class_border", "between_class"])[table.triplet % 3]
    table.to_csv("trials.csv", index=False)
    return table


def compute_nlls(table, log_temperature, first_bias=0, third_bias=0):
    logits = (table[["s1", "s2", "s3"]].to_numpy() + [first_bias, 0, third_bias]) / np.exp(log_temperature)
    return -special.log_softmax(logits, axis=1)[range(len(table)), table.position]


@pytest.mark.parametrize("protocol", [2, 4])
def test_levels_pickle_matches_table_and_is_grouped_by_type(kindred, trials, protocol):
    levels_columns = trials[[*PATH_COLUMNS, "selected_image", "triplet_type"]].assign(
        exp_trial_type="exp_trial", rt=1.5
    )
    levels = {
        f"p{participant}": participant_trials.to_dict("records")
        for participant, participant_trials in levels_columns.groupby(trials.participant)
    }
    levels["p0"] += [levels["p0"][0] | {"exp_trial_type": "catch"}, levels["p0"][0] | {"selected_image": None}]
    Path("levels.pkl").write_bytes(pickle.dumps(levels, protocol))
    result = kindred.json("eval", "triplets", "levels.pkl", "x.npy", *IN_SAMPLE_OPTIONS)
    assert (result["left_out"]["practice_trials"], result["left_out"]["unanswered_trials"]) == (1, 1)
    assert (
        result["groups"]
        == kindred.json("eval", "triplets", "trials.csv", "x.npy", *IN_SAMPLE_OPTIONS, "-o", "t.csv")["groups"]
    )
    temperatures = pd.read_csv("t.csv").temperature
    trial_nlls = np.concatenate(
        [
            compute_nlls(participant_trials, np.log(temperatures[participant]))
            for participant, participant_trials in trials.groupby("participant")
        ]
    )
    expected = pd.Series(trial_nlls).groupby(trials.triplet_type).sum()
    assert {group["group"]: group["nll"] for group in result["groups"]} == pytest.approx(expected.to_dict())
    kindred.assert_fails(
        "eval", "triplets", "trials.csv", "x.npy", "--by", "colour", expected_messages=['"colour"', "triplet_type"]
    )


def test_position_biases_match_scipy(kindred, trials):
    command = ("eval", "triplets", "trials.csv", "x.npy", "--protocol", "paper", "--position-biases")
    fits = [
        optimize.minimize(
            lambda x, t: compute_nlls(t, *x).sum(),
            [0, 0, 0],
            (participant_trials,),
            bounds=[(-4.6, 4.6), (-10, 10), (-10, 10)],
        )
        for _, participant_trials in trials.groupby("participant")
    ]
    in_sample = kindred.json(*command, "--folds", 1)["representations"][0]["nll"]
    assert in_sample == pytest.approx(sum(fit.fun for fit in fits), rel=1e-6)
    held_out, unbiased = (
        kindred.json(*arguments)["representations"][0]["nll"] for arguments in (command, command[:-1])
    )
    assert in_sample < held_out < unbiased


def test_index_only_triplets_have_odd_image_last(kindred, trials):
    shown_indices = trials[["i1", "i2", "i3"]].to_numpy()
    odd_last = np.take_along_axis(shown_indices, (trials.position.to_numpy()[:, None] + [1, 2, 0]) % 3, axis=1)
    np.save("indices.npy", np.asfortranarray(odd_last))
    np.savetxt("floats.txt", odd_last)
    np.savetxt("from-one.csv", odd_last + 1, "%d", ",", header="My triplets", comments="")
    expected = optimize.minimize_scalar(lambda t: compute_nlls(trials, t).sum(), bounds=(-4.6, 4.6)).fun
    options = ("x.npy", "--items", "x.ids.txt", *IN_SAMPLE_OPTIONS)
    for name in ("indices.npy", "floats.txt", "from-one.csv"):
        assert kindred.json("eval", "triplets", name, *options)["representations"][0]["nll"] == pytest.approx(expected)
    kindred.assert_fails(
        "eval", "triplets", "floats.txt", *options, "--position-biases", expected_messages=["read off the answer"]
    )
    np.savetxt("four.txt", np.c_[odd_last, odd_last[:, 0]])
    kindred.assert_fails("eval", "triplets", "four.txt", *options, expected_messages=["three indices"])


def test_noise_ceilings_match_reference(kindred, trials):
    command = ("eval", "triplets", "trials.csv", "x.npy")
    responses_by_triplet = trials.groupby(["participant", "triplet"]).selected_image
    entropy = responses_by_triplet.agg(lambda responses: stats.entropy(responses.value_counts())).mean()
    assert kindred.json(*command, "--protocol", "paper")["noise_ceiling"]["r2"] == pytest.approx(
        1 - entropy / np.log(3)
    )

    credit = []
    for trial in trials.itertuples():
        other_trials = trials[(trials.triplet == trial.triplet) & (trials.participant != trial.participant)]
        modes = list(other_trials.selected_image.mode())
        credit.append((trial.selected_image in modes) / len(modes))
    ceiling = kindred.json(*command)["noise_ceiling"]
    assert ceiling["accuracy"] == pytest.approx(np.mean(credit))
    assert 0 < ceiling["r2"] < 1 - entropy / np.log(3)
    trials[(trials.triplet < 2) | (trials.triplet % 12 == trials.participant)].to_csv("trials.csv")
    assert kindred.json(*command)["noise_ceiling"] is None
