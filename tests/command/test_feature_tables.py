"""Which rows and columns of a matrix are data, where its ids come from, and how named columns are matched."""

import os
from pathlib import Path

import kindred as kd
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform
from support import load_ids, make_image_ids, save_choices, save_features, save_ids

RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=(24, 5)).astype(np.float32)
COUNTS = RNG.poisson(3, VALUES.shape)
IDS = make_image_ids(24)
FRAME = pd.DataFrame(VALUES, pd.Index(IDS, name="image"), list("abcde"))
COUNT_FRAME = pd.DataFrame(COUNTS, FRAME.index, FRAME.columns)
CLASSES = np.arange(24) // 4


def append_row(frame, name, values):
    return pd.concat([frame, pd.DataFrame([values], [name], frame.columns)])


def convert(command, *inputs):
    """Returns the converted matrix and the warnings."""
    warnings = command("convert", *inputs, "-o", "out.npy", "--quiet").stderr
    return np.load("out.npy"), warnings


TABLES_WITH_LABELS = {
    "classes": (FRAME.assign(label=CLASSES, workerId=7), VALUES),
    "counter": (COUNT_FRAME.assign(trial=range(24), subject_id=3), COUNTS),
    "margins": (append_row(FRAME.assign(Mean=FRAME.mean(axis=1)), "Total", [*FRAME.sum().round(2), np.nan]), VALUES),
    "mean_row": (append_row(COUNT_FRAME, "Mean", COUNT_FRAME.mean()), COUNTS),
    "fractions": (FRAME.rename(columns={"e": "animacy_index", "d": "total"}), VALUES),
    "one_hot": (pd.DataFrame(np.eye(24), FRAME.index, ["target", "block", *IDS[2:]]), np.eye(24)),
}


@pytest.mark.parametrize("name", TABLES_WITH_LABELS)
def test_only_measurements_are_features(kindred, name):
    table, expected = TABLES_WITH_LABELS[name]
    table.to_csv("x.csv")
    values, warnings = convert(kindred, "x.csv")
    assert np.array_equal(values, expected)
    assert load_ids("out.npy") == IDS
    assert not warnings
    trials = save_choices("trials.csv", VALUES, trial_count=10)
    scores = [kd.eval.triplets(trials, x, folds=1) for x in (table, pd.DataFrame(expected, IDS))]
    assert scores[0]["representations"][0]["nll"] == scores[1]["representations"][0]["nll"]


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        (COUNT_FRAME.assign(label=CLASSES), 'column "label" may label the rows'),
        (COUNT_FRAME.assign(position=range(24)), 'column "position" counts the rows'),
        (append_row(FRAME, "SD", FRAME.std()), '"SD" at the end'),
    ],
)
def test_ambiguous_row_or_column_is_refused(kindred, table, expected_message):
    table.to_csv("x.csv")
    kindred.assert_fails("convert", "x.csv", "-o", "out.npy", expected_messages=[expected_message])
    with pytest.raises(ValueError, match=expected_message):
        kd.eval.rsa(pdist(VALUES), table)


def test_text_columns_may_be_anywhere(kindred):
    table = FRAME.reset_index().assign(participant="p1", category="animal")
    table[["participant", "a", "b", "image", "c", "d", "e", "category"]].to_csv("x.csv", index=False)
    assert np.array_equal(convert(kindred, "x.csv")[0], VALUES)
    assert load_ids("out.npy") == IDS
    for has_ids in (True, False):
        COUNT_FRAME.assign(a=["#DIV/0!", *range(100, 123)]).to_csv("x.csv", index=has_ids)
        kindred.assert_fails("convert", "x.csv", "-o", "out.npy", expected_messages=["line 2", "is not a number"])
    FRAME.rename(index={IDS[3]: "two\nlines"}).to_csv("x.csv")
    kindred.assert_fails("convert", "x.csv", "-o", "out.npy", expected_messages=["line break"])


@pytest.mark.parametrize("first_ids", [["#ff8800", "# 1", "#123456"], ["file", "id", "name"], ["1.5", "NA", "a;b"]])
def test_written_csv_reads_back_whole(kindred, first_ids):
    ids = [*first_ids, *(f"{i}.5" for i in range(2, 20)), "a|b\tc", "d;e", "Total"]
    values = save_features("x.npy", np.c_[range(24), np.r_[VALUES[1:], [VALUES[1:].sum(0)]]], ids)
    kindred("convert", "x.npy", "-o", "x.csv")
    assert np.array_equal(convert(kindred, "x.csv")[0], values)
    assert load_ids("out.npy") == ids


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        (VALUES * (np.arange(24) < 20)[:, None], "4 of 24 rows are all zeros"),
        (squareform(pdist(VALUES)), "like an RDM"),
        (np.c_[VALUES, CLASSES], "last column holds integers"),
        (np.c_[range(24), COUNTS], "first column holds integers"),
        (np.r_[VALUES[1:], [VALUES[1:].mean(0)]], "last row is the mean"),
    ],
)
def test_doubtful_matrix_is_reported(kindred, values, expected_message):
    save_features("x.npy", values)
    assert expected_message in convert(kindred, "x.npy")[1]
    with pytest.warns(UserWarning, match=expected_message):
        result = kd.eval.rsa(pdist(VALUES), values, distance="euclidean")
    assert any(expected_message in note for note in result["notes"])


def test_plausible_matrices_are_not_reported(kindred):
    for values in COUNTS, RNG.normal(size=(24, 24)), np.c_[VALUES, np.ones(24)]:
        save_features("x.npy", values)
        assert not convert(kindred, "x.npy")[1]


def test_stacked_tables_are_aligned_by_column_name(kindred):
    FRAME[:9].to_csv("first.csv")
    FRAME.iloc[9:, ::-1].to_csv("second.csv")
    assert np.array_equal(convert(kindred, "first.csv", "second.csv")[0], VALUES)
    FRAME[9:].rename(columns={"b": "z"}).to_csv("second.csv")
    kindred.assert_fails("convert", "first.csv", "second.csv", "-o", "out.npy", expected_messages=['no column "b"'])


def test_loaded_networks_align_columns_by_name(kindred, photo_features):
    frame = pd.DataFrame(photo_features, make_image_ids(600)).add_prefix("dim_")
    options = {"latents": 8, "active": 2, "epochs": 2}
    learner = kd.Learner(allow_small=True, trials=8, width=8, heads=1, batch=2, steps=2, **options)
    expected = learner.fit(frame.assign(label=np.arange(600) % 3)).transform(frame.assign(label=0))
    learner.save("model.safetensors")
    reordered = frame.iloc[:, ::-1]
    reordered.to_csv("reordered.csv")
    kindred("project", "model.safetensors", "reordered.csv", "-o", "out.npy")
    assert np.allclose(np.load("out.npy"), expected, atol=1e-4)
    assert np.array_equal(kd.Learner.load("model.safetensors").transform(reordered), expected)
    with pytest.raises(ValueError, match='no column "dim_3"'):
        kd.Learner.load("model.safetensors").transform(frame.rename(columns={"dim_3": "other"}))
    sae = kd.SAE(**options).fit(frame)
    sae.save("sae.safetensors")
    assert (kd.SAE.load("sae.safetensors").transform(reordered) != sae.transform(frame)).nnz == 0


def test_contradictory_id_lists_never_resolve_silently(kindred):
    Path("store").mkdir()
    save_features("store/x.npy", VALUES)
    save_ids("items.npy", IDS[::-1])
    items = ("--items", "items.ids.txt")
    Path("link.npy").symlink_to("store/x.npy")
    assert "--items lists them in another order" in convert(kindred, "link.npy", *items)[1]
    assert load_ids("out.npy") == IDS
    save_ids("link.npy", IDS[::-1])
    kindred.assert_fails("convert", "link.npy", "-o", "out.npy", expected_messages=["link.ids.txt and", "x.ids.txt"])

    np.save("store/other.npy", VALUES)
    Path("store/file_names.txt").write_text("\n".join(IDS))
    command = ("convert", "store/other.npy", *items, "-o", "out.npy")
    kindred.assert_fails(*command, expected_messages=["file_names.txt and --items"])
    Path("store/other.ids.txt").symlink_to("moved.txt")
    kindred.assert_fails(*command, expected_messages=["link to a list of ids is broken"])

    save_features("store/features.npy", VALUES, IDS[::-1])
    os.utime("store/features.ids.txt", (0, 0))
    kindred.assert_fails("convert", "store/features.npy", "-o", "out.npy", expected_messages=["out of date"])


def test_items_that_no_input_uses_are_reported(kindred):
    trials = save_choices("trials.csv", VALUES, trial_count=10)
    with pytest.warns(UserWarning, match="another order"):
        kd.eval.triplets(trials, FRAME, items=IDS[::-1], folds=1)
    save_features("x.npy", VALUES)
    save_ids("items.npy", IDS[::-1])
    np.save("unnamed.npy", VALUES[::-1])
    command = ("eval", "triplets", "trials.csv", "--items", "items.ids.txt", "--folds", 1, "x.npy")
    assert "another order" in kindred(*command).stderr
    assert "another order" not in kindred(*command, "unnamed.npy").stderr


@pytest.mark.parametrize(
    ("trial_ids", "feature_ids", "is_joined"),
    [
        (["cats/a.jpg", "cats/b.jpg", "cats/c.jpg"], ["dogs/a.jpg", "cats/b.jpg", "cats/c.jpg"], False),
        (["cats/1.jpg", "cats/2.jpg", "cats/3.jpg"], ["dogs/1.jpg", "dogs/2.jpg", "dogs/3.jpg"], False),
        (["old/a.jpg", "old/b.jpg", "old/c.jpg"], ["new/a.png", "new/b.png", "new/c.png"], True),
        (["old/x/1.jpg", "old/y/1.jpg", "./2.jpg"], ["new/x/1.jpg", "new/y/1.jpg", "new/z/2.jpg"], True),
    ],
)
def test_file_name_alone_does_not_join_different_directories(kindred, trial_ids, feature_ids, is_joined):
    save_choices("trials.csv", VALUES[:3], trial_ids, trial_count=5)
    save_features("x.npy", VALUES[:3], feature_ids)
    result = kindred("eval", "triplets", "trials.csv", "x.npy", "--folds", 1, exit_code=int(not is_joined))
    assert ("the directories must agree" in result.stderr) != is_joined
