"""Files with several arrays, as other programs write them: which array is read, and which names go with it."""

import pickle
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
from safetensors.numpy import save_file
from samples import save_matlab_73
from support import load_ids

VALUES = np.random.default_rng(0).normal(size=(9, 5)).astype(np.float32)
IDS = ["otter", "café", *(f"image {i}" for i in range(7))]
FRAME = pd.DataFrame(VALUES, IDS, list("abcde"))
pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")


def save_hdf5(path, datasets, **options):
    with h5py.File(path, "w", **options) as file:
        file.update(datasets)


def save_pickle(path, protocol):
    contents = {"layer": {"x": np.asfortranarray(VALUES), "stimuli": list(np.array(IDS))}, "step": 3}
    Path(path).write_bytes(pickle.dumps(contents, protocol))


def save_bdpy(path):
    marks = np.where(np.repeat(np.eye(2), [1, 5], axis=1), 1, np.nan)
    datasets = {"dataset": np.c_[np.arange(9) / 2, VALUES], "metadata/value": marks, "ids": IDS}
    save_hdf5(path, datasets | {"metadata/key": np.array(["Time", "VoxelData"], "S")})


def save_filtered(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=VALUES, chunks=(4, 3), compression="gzip", shuffle=True, fletcher32=True)
        file.create_dataset("ids", data=IDS, dtype=h5py.string_dtype(), compression="gzip")


def save_tensor_with_attribute(path):
    tensor = torch.tensor(VALUES)
    tensor.layer = "final"
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"out": {"x": tensor}, "paths": np.array(IDS), "kernel": torch.ones(1, 1, 1, 1, 2)}, path)
    finally:
        torch.serialization.set_crc32_options(True)


WRITERS = {
    "nested.h5": lambda path: save_hdf5(path, {"layer/x": VALUES, "layer/file_names": IDS}, userblock_size=1024),
    "groups.h5:b": lambda path: save_hdf5(path, {"a/x": -VALUES, "a/ids": IDS[::-1], "b/x": VALUES, "b/ids": IDS}),
    "filtered.h5": save_filtered,
    "bdpy.h5": save_bdpy,
    "blocks.h5": lambda path: (
        FRAME.astype({"b": float, "d": float}).assign(label=np.arange(9) // 3).to_hdf(path, key="df")
    ),
    "mixed.h5": lambda path: FRAME.set_axis(range(5), axis=1).reset_index(names="image").to_hdf(path, key="df"),
    "splits.npz:test_x": lambda path: np.savez(path, train_x=-VALUES, train_ids=IDS[::-1], test_x=VALUES, test_ids=IDS),
    "objects.npz": lambda path: np.savez(path, x=VALUES, ids=np.array(IDS, object), meta={"layer": 3}),
    "captions.npz": lambda path: np.savez(path, x=VALUES, anything=IDS, feature_names=list("abcde")),
    "dict.npy": lambda path: np.save(path, {"x": VALUES, "ids": IDS}),
    "protocol2.pkl": lambda path: save_pickle(path, 2),
    "protocol5.pkl": lambda path: save_pickle(path, 5),
    "attribute.pt": save_tensor_with_attribute,
    "struct.mat:s.x": lambda path: scipy.io.savemat(path, {"s": {"x": VALUES, "y": -VALUES, "names": IDS}}),
    "packed.mat": lambda path: scipy.io.savemat(path, {"s": {"x": VALUES, "names": IDS}}, do_compression=True),
    "struct73.mat": lambda path: save_matlab_73(path, {"s": {"x": VALUES, "names": IDS}}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_matrix_and_ids_are_found(kindred, name):
    WRITERS[name](name.split(":")[0])
    kindred("convert", name, "-o", "out.npy")
    assert np.array_equal(np.load("out.npy"), VALUES)
    assert load_ids("out.npy") == IDS


def test_variables_named_after_images_are_rows(kindred):
    Path("saved").mkdir()
    Path("saved/file_names.txt").write_text("c.jpg\na.jpg\nb.jpg\n")
    scipy.io.savemat("saved/features.mat", dict(zip("cab", VALUES, strict=False)))
    kindred("convert", "saved/features.mat", "-o", "out.npy")
    assert np.array_equal(np.load("out.npy"), VALUES[:3])
    assert load_ids("out.npy") == list("cab")
    np.savez("columns.npz", size=VALUES[:, 0], animacy=VALUES[:, 1])
    kindred.assert_fails("convert", "columns.npz", "-o", "out.npy", expected_messages=["size, animacy"])


def test_unused_tensors_may_have_any_type_or_rank(kindred):
    save_file({"features": VALUES, "n": np.ones(3, np.complex64), "k": np.ones((1,) * 5)}, "x.safetensors")
    kindred("convert", "x.safetensors", "-o", "out.npy")
    assert np.array_equal(np.load("out.npy"), VALUES)
    kindred.assert_fails("convert", "x.safetensors:k", "-o", "out.npy", expected_messages=["4 dimensions"])


def save_with_lzf(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=np.ones((64, 64)), compression="lzf")


@pytest.mark.parametrize(
    ("write", "expected_message"),
    [
        (lambda path: save_hdf5(path, {"a/x": VALUES, "b/x": np.tile(VALUES, 9)}), "a/x, b/x"),
        (lambda path: save_hdf5(path, {"x": VALUES, "names": IDS, "paths": IDS[::-1]}), '"names" and "paths"'),
        (lambda path: save_hdf5(path, {"x": VALUES.T, "file_names": IDS}), "lists 9 ids"),
        (lambda path: FRAME.to_hdf(path, key="df", format="table"), 'format="fixed"'),
        (lambda path: FRAME.assign(e="#DIV/0!").to_hdf(path, key="df"), 'column "e" holds text'),
        (save_with_lzf, "filter 32000 (lzf)"),
    ],
)
def test_refusal_names_the_cause(kindred, write, expected_message):
    write("x.h5")
    kindred.assert_fails("convert", "x.h5", "-o", "out.npy", expected_messages=[expected_message])


@pytest.mark.parametrize(
    ("options", "chunk"),
    [
        ({"compression": "gzip"}, zlib.compress(bytes(100))),
        ({"shuffle": True}, bytes(100)),
        ({"fletcher32": True}, bytes(2)),
        ({"scaleoffset": 3}, b"\x10" + bytes(99)),
        ({}, bytes(100)),
    ],
    ids=["gzip", "shuffle", "fletcher32", "scaleoffset", "plain"],
)
def test_short_hdf5_chunk_is_an_error(kindred, options, chunk):
    values = np.arange(500 * 384, dtype=np.float32).reshape(500, 384) % 7
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(250, 384), **options)
    kindred("convert", "x.h5", "-o", "out.npy")
    assert np.array_equal(np.load("out.npy"), values)
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", values.shape, "f4", chunks=(250, 384), **options).id.write_direct_chunk(
            (250, 0), chunk
        )
    kindred.assert_fails("convert", "x.h5", "-o", "out.npy", expected_messages=["short or corrupt chunk"])


def test_wrong_checksum_is_still_an_error(kindred):
    np.savez("x.npz", x=VALUES)
    with zipfile.ZipFile("x.npz") as archive:
        checksum = archive.getinfo("x.npy").CRC.to_bytes(4, "little")
    Path("x.npz").write_bytes(Path("x.npz").read_bytes().replace(checksum, b"\1\0\0\0"))
    kindred.assert_fails("convert", "x.npz", "-o", "out.npy", expected_messages=["corrupt"])
