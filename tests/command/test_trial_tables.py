"""Tables of trials and scores as labs save them: exclusion marks, synonymous columns, copied rows and totals."""

import json

import kindred as kd
import numpy as np
import pandas as pd
import pytest
from simulations import IMAGE_COLUMNS, simulate_anchor, simulate_category, simulate_reward, simulate_triplets

FEATURES = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
SIMULATIONS = {
    "triplets": simulate_triplets,
    "anchor": simulate_anchor,
    "category": simulate_category,
    "reward": simulate_reward,
}


def simulate(measure, seed=0, trial_count=20):
    return SIMULATIONS[measure](np.random.default_rng(seed), FEATURES, [trial_count] * 4)


@pytest.fixture(params=["command", "python"])
def evaluate(request, kindred):
    """Returns a function that evaluates a table or an array. It raises ValueError with an error's message, and adds the
    warnings to the result."""

    def run_command(measure, table, features=FEATURES, **options):
        np.save("x.npy", features)
        path = "trials.csv" if isinstance(table, pd.DataFrame) else "trials.txt"
        table.to_csv(path, index=False) if path == "trials.csv" else np.savetxt(path, table, "%d")
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        process = kindred.start("eval", measure, path, "x.npy", "--index-base=0", "--json", *flags)
        stdout, stderr = process.communicate()
        assert process.returncode in (0, 1), stderr
        if process.returncode:
            raise ValueError(stderr)
        return json.loads(stdout) | {"warnings": stderr}

    def run_python(measure, table, features=FEATURES, **options):
        recorder = request.getfixturevalue("recwarn")
        recorder.clear()
        result = getattr(kd.eval, measure)(table, {"x": features}, index_base=0, **options)
        return dict(result) | {"warnings": " ".join(str(warning.message) for warning in recorder)}

    return run_command if request.param == "command" else run_python


@pytest.mark.parametrize(
    ("measure", "column", "kept", "dropped", "key"),
    [
        ("triplets", "Include", 1, 0, "excluded_trials"),
        ("triplets", "trial_type", "main", "Attention check", "practice_trials"),
        ("anchor", "is_practice", None, True, "practice_trials"),
        ("category", "excluded", "F", "T", "excluded_trials"),
        ("reward", "phase", "test", "practice", "practice_trials"),
    ],
)
def test_marked_rows_are_left_out_and_counted(evaluate, measure, column, kept, dropped, key):
    table, marked = simulate(measure), simulate(measure, 1, 5)[::-1]
    result = evaluate(measure, pd.concat([marked.assign(**{column: dropped}), table.assign(**{column: kept})]))
    assert result["representations"] == evaluate(measure, table)["representations"]
    assert result["left_out"][key] == 20


@pytest.mark.parametrize(("value", "message"), [("maybe", "neither true nor false"), (0, "every row is marked")])
def test_unusable_marks_are_refused(evaluate, value, message):
    with pytest.raises(ValueError, match=message):
        evaluate("triplets", simulate("triplets").assign(include=value))


@pytest.mark.parametrize(
    ("measure", "column", "synonym", "option"),
    [("triplets", "choice", "response", "choice_column"), ("reward", "participant", "worker_id", "participant_column")],
)
def test_synonymous_columns_must_agree(evaluate, measure, column, synonym, option):
    table = simulate(measure)
    expected = evaluate(measure, table)["representations"]
    for first, second in ((table[column], table[column] + 1), (None, table[column])):
        assert evaluate(measure, table.assign(**{column: first, synonym: second}))["representations"] == expected
    conflicting = table.assign(**{column: 0, synonym: table[column]})
    with pytest.raises(ValueError, match=f'"{column}" and "{synonym}" differ.*{option.replace("_", ".")}'):
        evaluate(measure, conflicting)
    assert evaluate(measure, conflicting, **{option: synonym})["representations"] == expected


def test_conflicting_trial_orders_are_refused(evaluate):
    table = simulate("category").assign(trial=np.tile(range(20), 4), trial_index=3 * np.arange(80))
    assert evaluate("category", table)["trials"] == 80
    with pytest.raises(ValueError, match="order the trials differently"):
        evaluate("category", table.assign(trial=19 - table.trial))


@pytest.mark.parametrize("measure", ["triplets", "reward"])
def test_copied_rows_count_once(evaluate, measure):
    table = simulate(measure).assign(RT=500 + 7 * np.arange(80))
    result = evaluate(measure, pd.concat([table, table[:20]]))
    assert result["representations"] == evaluate(measure, table)["representations"]
    assert result["left_out"]["duplicate_trials"] == 20
    assert evaluate(measure, pd.concat([table, table[:20].assign(RT=table.RT[:20] + 1)]))["trials"] == 100


@pytest.mark.parametrize("column", ["RT", "trial"])
def test_row_is_kept_if_its_earlier_copy_is_excluded(evaluate, column):
    table = simulate("triplets").assign(**{column: 500 + 7 * np.arange(80)})
    result = evaluate("triplets", pd.concat([table[:20].assign(include=0), table.assign(include=1)]))
    assert result["representations"] == evaluate("triplets", table)["representations"]


def test_possible_copies_are_reported(evaluate):
    table = simulate("triplets", trial_count=30)
    assert "saved twice" in evaluate("triplets", pd.concat([table, table]))["warnings"]
    table["trial"] = table.index % 30
    with pytest.raises(ValueError, match="repeats an earlier one"):
        evaluate("triplets", pd.concat([table, table[:5]]))
    assert evaluate("triplets", pd.concat([table.assign(session=1), table[:5].assign(session=2)]))["trials"] == 125


def test_misread_choices_are_reported(evaluate):
    table = simulate("triplets", trial_count=60)
    assert evaluate("triplets", table)["warnings"] == ""
    assert "far below" in evaluate("triplets", table.assign(choice=(table.choice + 1) % 3))["warnings"]
    assert "never chosen" in evaluate("triplets", table[table.choice > 0])["warnings"]


def list_odd_last(table):
    return np.take_along_axis(table[IMAGE_COLUMNS].to_numpy(), (table.choice.to_numpy()[:, None] + [1, 2, 0]) % 3, 1)


def test_fourth_column_of_indices_must_be_participants(evaluate):
    table = simulate("triplets")
    result = evaluate("triplets", np.c_[list_odd_last(table), table.participant])
    assert result["participants"] == 4
    assert result["representations"][0]["nll"] == pytest.approx(
        evaluate("triplets", table)["representations"][0]["nll"]
    )
    for columns in ([*IMAGE_COLUMNS, "choice"], ["participant", *IMAGE_COLUMNS]):
        with pytest.raises(ValueError, match="with a header"):
            evaluate("triplets", table[columns].to_numpy())


def test_pandas_header_is_not_a_trial(kindred):
    np.save("x.npy", FEATURES)
    pd.DataFrame(list_odd_last(simulate("triplets"))).to_csv("trials.csv", index=False)
    assert kindred.json("eval", "triplets", "trials.csv", "x.npy", "--index-base", 0)["trials"] == 80


def test_transposed_features_are_refused(evaluate):
    with pytest.raises(ValueError, match="may be transposed"):
        evaluate("triplets", simulate("triplets"), np.random.default_rng(0).normal(size=(100, 40)))


def test_compare_ignores_totals_and_refuses_counts(kindred):
    table = pd.DataFrame({"participant": list("abcd"), "m1": [1.5, 2.5, 3, 4], "m2": [2, 2.25, 5, 4.5]})
    expected = kd.compare(table)["representations"]
    table.loc[4] = "Total", 11, 13.75
    table.assign(Mean=(table.m1 + table.m2) / 2, age=30).to_csv("scores.csv")
    assert kindred.json("compare", "scores.csv")["representations"] == expected
    table.assign(lapses=[1, 0, 4, 2, 7]).to_csv("scores.csv")
    kindred.assert_fails("compare", "scores.csv", expected_messages=['"lapses" has only integers'])


def test_compare_reads_back_escaped_names(kindred):
    names = ["+augmented", "'=quoted", "'tis"]
    table = simulate("triplets")
    kd.eval.triplets(table, dict.fromkeys(names, FEATURES), index_base=0, output="scores.csv", quiet=True)
    assert [entry["name"] for entry in kindred.json("compare", "scores.csv")["representations"]] == names


@pytest.mark.parametrize("variant", ["Group A.", "groupA"])
def test_nearly_equal_participant_names_are_refused(variant):
    table = simulate("triplets").replace({"participant": {0: "Group A", 1: variant, 2: "B", 3: "C"}})
    with pytest.raises(ValueError, match="one spelling"):
        kd.eval.triplets(table, FEATURES, index_base=0)
