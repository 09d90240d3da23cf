"""Matrices, tasks and weights as other programs save them."""

import argparse
import json
import os
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
import torch
from safetensors.numpy import save_file
from samples import save_matlab_73
from support import BUILD_DIRECTORY, SMALL_LEARNER_OPTIONS, compute_relative_error, get_ids_path, load_ids

VALUES = np.random.default_rng(0).normal(size=(7, 5)).astype(np.float32)
IDS = ["otter", "é, b", "=1+1", "4", "e", "f", "g"]
FRAME = pd.DataFrame(VALUES, index=IDS)


def save_hdf5(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, value in datasets.items():
            file.create_dataset(name, data=value, compression="gzip" if np.ndim(value) == 2 else None)


WRITERS_WITH_IDS = {
    "compressed.npz": lambda path: np.savez_compressed(path, x=VALUES, ids=IDS, note="text"),
    "strings.h5": lambda path: save_hdf5(
        path, features=VALUES, other=VALUES * 2, ids=np.array(IDS, h5py.string_dtype())
    ),
    "cells.mat": lambda path: scipy.io.savemat(
        path, {"X": VALUES, "ids": np.array(IDS, object), "n": 7}, do_compression=True
    ),
    "pandas.csv": FRAME.to_csv,
    "two-indices.csv": FRAME.reset_index(names="image").to_csv,
    "european.csv": lambda path: Path(path).write_text(
        "\ufeffMy features;;\n\n" + FRAME.to_csv(sep=";", decimal=",") + ";;\n"
    ),
    "r.tsv": lambda path: FRAME.add_prefix("V").to_csv(path, sep="\t", index_label=False),
    "headless.csv": lambda path: FRAME.to_csv(path, header=False),
}
WRITERS_WITHOUT_IDS = {
    "authors.h5": lambda path: save_hdf5(path, representations=VALUES),
    "rows.h5": lambda path: save_hdf5(path, **{str(i): row[None] for i, row in enumerate(VALUES)}),
    "pooled.npy": lambda path: np.save(path, np.asfortranarray(VALUES[:, :, None, None])),
    "x.safetensors": lambda path: save_file({"x": VALUES}, path),
    "tensor.pt": lambda path: torch.save(torch.tensor(VALUES), path),
    "view.pt": lambda path: torch.save({"x": torch.tensor(np.tile(VALUES.T, 2).copy()).double().T[7:]}, path),
    "legacy.pth": lambda path: torch.save({"x": torch.tensor(VALUES)}, path, _use_new_zipfile_serialization=False),
    "protocol5.pt": lambda path: torch.save(torch.nn.Parameter(torch.tensor(VALUES)), path, pickle_protocol=5),
    "new.mat": lambda path: save_matlab_73(path, {"X": VALUES}),
    "savetxt.txt": lambda path: np.savetxt(path, VALUES, header="features"),
    "row-numbers.csv": pd.DataFrame(VALUES).to_csv,
    "column-numbers.csv": lambda path: pd.DataFrame(VALUES).to_csv(path, index=False),
}


@pytest.fixture
def identity_command(kindred):
    weights = {"embed.weight": np.eye(6, dtype=np.float32)[1:], "embed.bias": np.zeros(5, np.float32)}
    save_file(weights, "identity.safetensors")
    return ("project", "identity.safetensors")


@pytest.mark.parametrize("name", WRITERS_WITH_IDS | WRITERS_WITHOUT_IDS)
def test_every_format_yields_identical_features(kindred, identity_command, name):
    (WRITERS_WITH_IDS | WRITERS_WITHOUT_IDS)[name](name)
    kindred(*identity_command, name, "-o", "out.npy")
    assert np.array_equal(np.load("out.npy"), VALUES)
    assert load_ids("out.npy") == IDS if name in WRITERS_WITH_IDS else not get_ids_path("out.npy").exists()


def test_written_files_round_trip_and_load_in_other_libraries(kindred, identity_command):
    FRAME.to_csv("x.csv")
    for name in ("out.h5", "out.csv"):
        kindred(*identity_command, "x.csv", "-o", name)
        kindred(*identity_command, name, "-o", "back.npy")
        assert np.array_equal(np.load("back.npy"), VALUES)
        assert load_ids("back.npy") == IDS
    with h5py.File("out.h5") as file:
        assert np.array_equal(file["features"], VALUES)
        assert list(file["ids"].asstr()) == IDS
    assert np.array_equal(pd.read_csv("out.csv", index_col=0).astype(np.float32), VALUES)


def test_ambiguous_input_is_rejected(kindred, identity_command):
    command = (*identity_command, "-o", "out.npy")
    np.savez("two.npz", a=VALUES, b=2 * VALUES)
    kindred.assert_fails(*command, "two.npz", expected_messages=["two.npz:NAME", "a, b"])
    np.savetxt("counted.txt", np.c_[np.arange(7), VALUES])
    kindred.assert_fails(*command, "counted.txt", expected_messages=["first column"])
    for line, column in ((2, 3), (5, 1)):
        rows = [row.split("\t") for row in FRAME.to_csv(sep="\t").splitlines()]
        rows[line - 1][column] = "#DIV/0!"
        Path("dirty.tsv").write_text("\n".join(map("\t".join, rows)))
        kindred.assert_fails(*command, "dirty.tsv", expected_messages=[f"line {line}", "#DIV/0!"])
    kindred(*command, "two.npz:b")
    assert np.array_equal(np.load("out.npy"), 2 * VALUES)


@pytest.mark.parametrize("name", ["tensor.pt", "legacy.pth", "strings.h5", "cells.mat", "compressed.npz"])
def test_truncated_container_is_rejected(kindred, identity_command, name):
    (WRITERS_WITH_IDS | WRITERS_WITHOUT_IDS)[name](name)
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size // 2])
    kindred.assert_fails(*identity_command, name, "-o", "out.npy", expected_messages=[name])


class SideEffectOnUnpickle:
    def __reduce__(self):
        return os.mkdir, ("called",)


def test_paper_checkpoint_loads_without_executing_code(kindred):
    layer = torch.nn.Linear(6, 4)
    state = {f"_orig_mod.embed.{name}": value for name, value in layer.state_dict().items()}
    torch.save(
        {"config": argparse.Namespace(x=SideEffectOnUnpickle()), "state_dict": state, "trap": SideEffectOnUnpickle()},
        "model.pt",
    )
    np.save("x.npy", VALUES)
    kindred("project", "model.pt", "x.npy", "-o", "out.npy")
    assert (
        compute_relative_error(np.load("out.npy"), layer(torch.tensor(np.pad(VALUES, ((0, 0), (1, 0))))).detach())
        < 1e-6
    )
    assert not Path("called").exists()


@pytest.mark.parametrize(
    ("scaling", "has_separate_config"), [("layer_norm", False), ("constant_norm_rescale", True), (None, False)]
)
def test_prisma_sae_encoding_matches_reference(kindred, scaling, has_separate_config):
    torch.manual_seed(0)
    state = {"W_enc": torch.randn(40, 5).T, "b_enc": torch.randn(40), "b_dec": torch.randn(5)}
    config = {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 3}, "normalize_activations": scaling}
    Path("sae").mkdir()
    pickled = argparse.Namespace(**config, device=torch.device("cpu"), dtype=torch.float32)
    torch.save(state if has_separate_config else {"cfg": pickled, "state_dict": state}, "sae/weights.pt")
    np.save("x.npy", VALUES)
    command = ("sae", "encode", "sae/weights.pt" if scaling else "sae", "x.npy", "-o", "tasks.npz")
    if has_separate_config:
        kindred.assert_fails(*command, expected_messages=["config.json"])
        Path("sae/config.json").write_text(json.dumps(config | {"activation_fn_str": "relu"}))
        kindred.assert_fails(*command, expected_messages=["activation_fn_str"])
        Path("sae/config.json").write_text(json.dumps(config))
    kindred(*command)
    x = torch.tensor(VALUES)
    if scaling == "layer_norm":
        x = (x - x.mean(1, keepdim=True)) / (x.std(1, keepdim=True) + 1e-5)
    elif scaling:
        x = x * 5**0.5 / x.norm(dim=1, keepdim=True)
    values, latents = ((x - state["b_dec"]) @ state["W_enc"] + state["b_enc"]).topk(3)
    expected = torch.zeros(7, 40).scatter(1, latents, values.relu())
    assert compute_relative_error(scipy.sparse.load_npz("tasks.npz").toarray(), expected) < 1e-5


def test_hdf5_and_npz_tasks_train_identical_models(kindred, photo_features):
    tasks = scipy.sparse.csr_array(np.maximum(photo_features - 1, 0))
    scipy.sparse.save_npz("tasks.npz", tasks)
    with h5py.File("tasks.h5", "w") as file:
        for i, (start, end) in enumerate(zip(tasks.indptr, tasks.indptr[1:], strict=False)):
            file[f"{i}/indices"] = tasks.indices[start:end].squeeze()
            file[f"{i}/activations"] = tasks.data[start:end].squeeze()
    assert kindred.json("info", "tasks.h5") == kindred.json("info", "tasks.npz")
    for extension in ("npz", "h5"):
        options = ("--tasks", f"tasks.{extension}", "--items", "photos.ids.txt", "--steps", 2, *SMALL_LEARNER_OPTIONS)
        kindred("train", "photos.npy", "-o", f"{extension}.safetensors", *options)
    assert Path("npz.safetensors").read_bytes() == Path("h5.safetensors").read_bytes()


@pytest.mark.parametrize("decimal_separator", [".", ","])
def test_numbers_match_python_float_bit_for_bit(decimal_separator):
    generator = np.random.default_rng(0)
    values = generator.normal(size=20_000) * 10.0 ** generator.integers(-30, 31, size=20_000)
    texts = ["4.35621912", "9007199254740993", "2.2250738585072011e-308", "4.9e-324", "1e999", "-0.0", "+1.5", ".5"]
    texts += [f"{value:.{1 + index % 20}g}" for index, value in enumerate(values)]
    texts += [f"{value:.8f}" for value in generator.uniform(0, 10, size=20_000)]
    lines = "\n".join(texts).replace(".", decimal_separator)
    output = subprocess.check_output(BUILD_DIRECTORY / "sanitized/tests/parse_numbers", input=lines, text=True)
    assert [float.fromhex(line).hex() for line in output.split()] == [float(text).hex() for text in texts]
