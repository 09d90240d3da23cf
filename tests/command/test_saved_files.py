"""Tables and arrays as other programs export them.

Each gives the baseline file's result, or an error message that names the cause.
"""

import csv
import unicodedata
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import samples
import scipy.io
import torch
from samples import IDS, TABLE_JOBS, VALUES
from scipy import stats
from support import load_ids, save_features, save_ids


def format_csv(table, **options):
    return table.to_csv(index=False, **options)


def map_ids(table, transform):
    return table.map(lambda cell: transform(cell) if cell in IDS else cell)


def format_r_table(table, separator):
    return table.set_axis([str(i + 1) for i in range(len(table))]).to_csv(
        sep=separator, index_label="" if separator == "," else False, quoting=csv.QUOTE_NONNUMERIC
    )


TABLE_FORMATTERS = {
    "tabs": lambda table: format_csv(table, sep="\t"),
    "semicolons and decimal commas": lambda table: format_csv(table, sep=";", decimal=","),
    "Excel's": lambda table: (
        "\ufeffsep=;\r\n" + format_csv(table, sep=";", decimal=",", lineterminator="\r\n") + ";;\r\n"
    ),
    "a byte-order mark": lambda table: "\ufeff" + format_csv(table),
    "a title": lambda table: '"My study,\nsecond wave",,\nExported 2024-01-02\n\n' + format_csv(table),
    "empty rows": lambda table: format_csv(table).replace("\n", "\n\n" + "," * (table.shape[1] - 1) + "\n"),
    "spelled headers": lambda table: format_csv(
        table.rename(columns=lambda name: f" {name.replace('_', ' ').title()} ")
    ),
    "reversed columns": lambda table: format_csv(table[[*table.columns[1:], table.columns[0]]]),
    "pandas' index": lambda table: table.to_csv(),
    "pandas' index twice": lambda table: table.reset_index(names="Unnamed: 0").to_csv(),
    "write.csv": lambda table: format_r_table(table, ","),
    "write.table with tabs": lambda table: format_r_table(table, "\t"),
    "write.table": lambda table: format_r_table(table, " "),
    "3.0": lambda table: format_csv(table.astype(dict.fromkeys(table.select_dtypes(int), float))),
    "participants by name": lambda table: format_csv(
        table.assign(participant="Zoë, " + table.participant.astype(str)) if "participant" in table else table
    ),
    "quoted newlines": lambda table: format_csv(
        table.assign(note='a "b"\r\nc') if "image" in "".join(table) or "roi" in table else table
    ),
    "Windows paths": lambda table: format_csv(map_ids(table, lambda name: f"C:\\My study\\stimuli\\{name}")),
    "a Mac's accents": lambda table: format_csv(map_ids(table, lambda name: unicodedata.normalize("NFD", name))),
}


def evaluate_table(command, reader, path):
    job, arguments = TABLE_JOBS[reader].replace("FILE", path).split("|")
    result = command.json(*job.split(), *arguments.split())
    return str([result["representations"], result.get("comparisons")]).lower()


@pytest.mark.parametrize("reader", TABLE_JOBS)
def test_table_readers_accept_every_export_format(kindred, reader):
    samples.save_tables()
    baseline = evaluate_table(kindred, reader, f"{reader}.csv")
    for format_name, format_table in TABLE_FORMATTERS.items():
        Path("saved.csv").write_text(format_table(samples.make_tables()[reader]), newline="")
        assert evaluate_table(kindred, reader, "saved.csv") == baseline, format_name


@pytest.mark.parametrize("reader", ["triplets", "category", "reward"])
def test_missing_response_is_counted_and_excluded(kindred, reader):
    samples.save_tables()
    table = samples.make_tables()[reader]
    table.iloc[:-1].to_csv("short.csv", index=False)
    table.assign(choice=[*table.choice[:-1], None]).to_csv("missed.csv", index=False, na_rep="NA")
    short, missed = (kindred.json("eval", reader, name, "x.npy") for name in ("short.csv", "missed.csv"))
    assert missed["left_out"]["unanswered_trials"] == 1
    assert missed["trials"] == short["trials"] == 23


def test_ambiguous_table_is_rejected_with_cause(kindred):
    samples.save_tables()
    tables = samples.make_tables()

    def assert_table_rejected(reader, text, *expected_messages, encoding="utf-8"):
        Path("saved.csv").write_text(text, encoding)
        job, arguments = TABLE_JOBS[reader].replace("FILE", "saved.csv").split("|")
        kindred.assert_fails(*job.split(), *arguments.split(), expected_messages=["saved.csv", *expected_messages])

    assert_table_rejected("compare", 'participant,a,b\n1,"1,234",900\n2,950,800\n', "1,234", "thousands")
    assert_table_rejected("compare", "participant;a;b\n1;1.234;900\n2;950,5;800\n", "1.234", "950,5")
    assert_table_rejected("compare", "participant,a,b\n1,523,7,900\n2,611,5,800\n", "line 2", "decimal comma")
    assert_table_rejected("features", "id\tf0\tf1\na\t1,234\t5\nb\t7\t2\n", "1,234", "thousands")
    assert_table_rejected("compare", "participant;a;b\n1;1.234;900,5\n2;950;800\n", "1.234", "thousands")
    assert_table_rejected("voxels", format_csv(tables["voxels"]).replace("FFA", "ffa", 1), '"ffa" and "FFA"')
    assert_table_rejected("triplets", format_csv(tables["triplets"]).replace("\n7,", "\n7.0,", 1), '"7.0" and "7"')
    assert_table_rejected("category", format_csv(tables["category"].assign(include="WAHR")), "line 2", "WAHR")
    assert_table_rejected("triplets", format_csv(tables["triplets"]), "not in UTF-8", encoding="cp1252")
    assert_table_rejected("triplets", format_csv(tables["triplets"]).replace("otter", "Otter"), "letter case")
    lines = format_csv(tables["triplets"].assign(note="x")).splitlines()
    lines[3], lines[9] = lines[3][:-1] + '"unsure', lines[9][:-1] + '"sure"'
    assert_table_rejected("triplets", "\n".join(lines), "line 4", "quote")

    np.save("indices.npy", [[1, 2, 3], [4, 5, 6]])
    Path("items.txt").write_text("\n".join(["uniqueID", *IDS]))
    command = ("eval", "triplets", "indices.npy", "x.npy", "--items", "items.txt", "--index-base", 0)
    kindred.assert_fails(*command, expected_messages=["items.txt", "header"])
    tables["category"].assign(include=["yes"] * 20 + ["No"] * 4).to_csv("saved.csv")
    assert kindred.json("eval", "category", "saved.csv", "x.npy")["trials"] == 20


def test_quote_inside_field_parses_with_multiple_threads(release_command):
    samples.save_tables()
    text = format_csv(
        pd.concat([samples.make_tables()["triplets"].drop(columns="trial").assign(note="two\nlines")] * 3000)
    )
    Path("saved.csv").write_text(text.replace('"two\nlines"', '5" wide', 1))
    assert release_command.json("eval", "triplets", "saved.csv", "x.npy", "--threads", 3)["trials"] == 72000


def test_large_numeric_table_is_exact_for_any_thread_count(kindred):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(9000, 16)) * 10.0 ** rng.integers(-30, 30, size=(9000, 16))
    table = pd.DataFrame(values, [f"image {i}" for i in range(9000)])
    table.to_csv("x.csv")
    for thread_count in (1, 3):
        kindred("convert", "x.csv", "-o", "out.npy", "--threads", thread_count)
        assert np.array_equal(np.load("out.npy"), values.astype(np.float32))
        assert load_ids("out.npy") == list(table.index)
    table.rename(index={"image 8000": "image 3"}).to_csv("x.csv")
    kindred.assert_fails(
        "convert", "x.csv", "-o", "out.npy", "--threads", 3, expected_messages=["line 8002", "duplicate"]
    )


def save_matlab_73(path, values):
    """MATLAB stores by columns, so HDF5 sees the transpose."""
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("X", data=values.T.astype(np.float64), compression="gzip")
        file["X"].attrs.create("MATLAB_class", b"double", dtype="S7")
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


ARRAY_WRITERS = {
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "big-endian.npy": lambda path, x: np.save(path, np.asfortranarray(x.astype(">f8"))),
    "half.npy": lambda path, x: np.save(path, x.astype(">f2")),
    "bf16.safetensors": lambda path, x: safetensors.torch.save_file({"x": torch.tensor(x).bfloat16()}, path),
    "bf16.pt": lambda path, x: torch.save(torch.tensor(x).bfloat16(), path),
    "several.npz": lambda path, x: np.savez_compressed(path, before=-x, features=x, note=np.array([{}], object), n=3),
    "five.mat": lambda path, x: scipy.io.savemat(path, {"X": x, "note": "text"}, do_compression=True),
    "seven.mat": save_matlab_73,
}


@pytest.mark.parametrize("name", ARRAY_WRITERS)
def test_array_readers_accept_every_format(kindred, name):
    """Features, a square matrix of them, responses, and RDMs with ties. All their values are exact in bf16."""
    samples.save_tables()
    for values in (VALUES[:4], VALUES):
        ARRAY_WRITERS[name](name, values)
        kindred("convert", name, "-o", "out.npy")
        assert np.array_equal(np.load("out.npy"), values)

    betas = np.tile(VALUES, (2, 1)) + np.arange(96, dtype=np.float32).reshape(24, 4) % 5 / 4
    np.save("betas.npy", betas)
    ARRAY_WRITERS[name](name, betas)
    selector = f"{name}:features" if name == "several.npz" else name  # that name suggests neither responses nor RDMs
    scores = [
        kindred.json("eval", "brain", path, "x.npy")["representations"][0]["score"] for path in ("betas.npy", selector)
    ]
    assert scores[0] == scores[1]

    tied = np.array([np.abs(VALUES[:, None, column] - VALUES[:, column]).round() for column in range(3)])
    ARRAY_WRITERS[name](name, tied)
    copies = save_features("copies.npy", VALUES[np.arange(12) % 7], IDS)
    result = kindred.json("eval", "rsa", selector, "copies.npy", "--items", "x.ids.txt")
    pairs = np.triu_indices(12, 1)
    model_rdm = (1 - np.corrcoef(copies))[pairs].round(9)
    expected = np.mean([stats.spearmanr(model_rdm, rdm[pairs]).statistic for rdm in tied])
    assert result["representations"][0]["spearman"] == pytest.approx(expected, abs=1e-9)


def test_multiple_candidate_arrays_are_rejected(kindred):
    np.savez("two.npz", features=VALUES, embeddings=-VALUES)
    kindred.assert_fails("convert", "two.npz", "-o", "out.npy", expected_messages=["two.npz:NAME"])
    np.savez("pickled.npz", features=VALUES.astype(object), other=-VALUES)
    kindred("convert", "pickled.npz", "-o", "out.npy")
    assert np.array_equal(np.load("out.npy"), VALUES)


def test_zero_row_is_rejected_by_direction_based_measures(kindred):
    samples.save_tables()
    save_features("zero.npy", VALUES * (np.arange(12) != 1)[:, None], IDS)
    save_features("rdm.npy", 1 - np.corrcoef(VALUES), IDS)
    for job in (("triplets", "triplets.csv"), ("rsa", "rdm.npy")):
        kindred.assert_fails("eval", *job, "zero.npy", expected_messages=["zero.npy", "café", "zeros"])
    kindred.assert_fails(
        "eval", "geometry", "zero.npy", "--labels", "labels.csv", expected_messages=["zero.npy", "café", "zeros"]
    )
    for job in (("category", "category.csv"), ("reward", "reward.csv")):
        assert np.isfinite(kindred.json("eval", *job, "zero.npy")["representations"][0]["nll"])


def test_tied_similarities_score_chance(kindred):
    samples.save_tables()
    save_features("same.npy", np.ones((12, 4)) * np.arange(1, 13)[:, None], IDS)
    (scores,) = kindred.json("eval", "triplets", "triplets.csv", "same.npy")["representations"]
    assert (scores["accuracy"], scores["r2"]) == pytest.approx((1 / 3, 0), abs=1e-5)


def test_windows_study_file_is_accepted(release_command):
    samples.save_all_samples(release_command)
    Path("my data").mkdir()
    Path("triplets.csv").rename("my data/café.csv")
    study_text = samples.STUDY.replace("triplets.csv", "my data/café.csv")
    Path("study.yaml").write_text(study_text)
    release_command("run", "study.yaml", "-o", "out")
    windows_text = "\ufeff# My study\n\n" + study_text.replace("steps: 2", "Steps: 2.0").replace(
        "seeds: [0]", "Seeds: [0.0]"
    )
    Path("study.yaml").write_text(windows_text.replace("my data/", "my data\\"), newline="\r\n")
    assert all(step["cached"] for step in release_command.json("run", "study.yaml", "-o", "out")["steps"])
    Path("study.yaml").write_text(study_text.replace("&main {rate: 0.01}", "\n    rate: 0,01"))
    release_command.assert_fails("run", "study.yaml", "-o", "out", expected_messages=["line 7", "decimal"])


def test_output_cannot_overwrite_input_or_shared_id_file(kindred, release_command):
    samples.save_all_samples(release_command)
    for name in ("trials.csv", "voxels.csv"):
        kindred.assert_fails("eval", "brain", "betas.npy", "x.npy", "-o", name, expected_messages=["replace an input"])
    kindred.assert_fails(
        "train", "pictures", "--encoder", "pixels", "-o", "pixels/model.safetensors", expected_messages=["an input"]
    )
    save_ids("out.npy", IDS[::-1])
    refusal = kindred("convert", "x.npy", "--items", "out.ids.txt", "-o", "out.npy", exit_code=1)
    assert "replace the input" in refusal.stderr
    assert not Path("out.npy").exists()
    scipy.io.savemat("out.mat", {"X": VALUES})
    kindred.assert_fails("convert", "x.npy", "-o", "out.npy", expected_messages=["change the ids of out.mat"])
    kindred("convert", "out.mat", "--items", "out.ids.txt", "-o", "out.npy")
    assert load_ids("out.npy") == IDS[::-1]


@pytest.mark.parametrize("stem", ["image", "subject", "voxel"])
def test_info_does_not_take_ids_for_a_header(kindred, stem):
    values = np.random.default_rng(0).normal(size=(200, 7))
    pd.DataFrame(values, [f"{stem}{i}" for i in range(200)]).to_csv("features.csv")
    description = kindred.json("info", "features.csv")
    assert (description["kind"], description["rows"], description["width"]) == ("features", 200, 7)
