"""Reading and writing feature files, tested through `project` and `info`."""

import resource
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import (
    SMALL_TRAINING_OPTIONS,
    compute_cosine_similarities,
    compute_relative_error,
    load_ids,
    make_image_ids,
    save_features,
    save_ids,
)

PROJECT_COMMAND = ("project", "m.safetensors", "x.npy", "-o", "out.npy")


@pytest.fixture
def reference_projection(release_command, photo_features):
    """Trains m.safetensors and returns a NumPy implementation of its projection."""
    release_command("train", "photos.npy", "-o", "m.safetensors", "--steps", 5, *SMALL_TRAINING_OPTIONS)
    tensors = load_file("m.safetensors")
    return lambda x: x.astype(np.float64) @ tensors["embed.weight"][:, 1:].T + tensors["embed.bias"]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8", ">f8", "i1", ">i2", "<i8", "u1", "?"])
def test_projection_is_correct_for_every_dtype_and_order(kindred, reference_projection, dtype, order):
    x = np.random.default_rng(1).uniform(0 if dtype == "u1" else -100, 100, (70, 20)).astype(dtype, order=order)
    np.save("x.npy", x)
    kindred(*PROJECT_COMMAND)
    assert compute_relative_error(np.load("out.npy"), reference_projection(x)) < 1e-6


def test_stacked_inputs_keep_row_ids(kindred, reference_projection, photo_features):
    save_features("x.npy", photo_features[:3], ["é/1.jpg", "b c", "=1+1"])
    kindred("project", "m.safetensors", "x.npy", "photos.npy", "-o", "out.npy")
    assert load_ids("out.npy") == ["é/1.jpg", "b c", "=1+1", *make_image_ids(600)]
    assert (
        compute_relative_error(
            np.load("out.npy"), reference_projection(np.vstack([photo_features[:3], photo_features]))
        )
        < 1e-6
    )


def test_output_without_ids_removes_stale_id_file(kindred, reference_projection, photo_features):
    kindred("project", "m.safetensors", "photos.npy", "-o", "out.npy")
    np.save("x.npy", photo_features[::-1])
    kindred(*PROJECT_COMMAND)
    assert not Path("out.ids.txt").exists()


def test_rdm_is_one_minus_cosine(kindred, reference_projection, photo_features):
    kindred("project", "m.safetensors", "photos.npy", "--rdm", "-o", "rdm.npy")
    assert (
        compute_relative_error(
            np.load("rdm.npy"), 1 - compute_cosine_similarities(reference_projection(photo_features))
        )
        < 1e-6
    )


def make_matrix_with_value(value):
    x = np.ones((4, 20))
    x[2, 7] = value
    return x


@pytest.mark.parametrize(
    ("array", "expected_message"),
    [
        (make_matrix_with_value(np.nan), "NaN at row 2, column 7"),
        (make_matrix_with_value(1e300), "too large"),
        (np.ones((4, 21)), "width 21"),
        (np.ones(20), "shape [20]"),
        (np.ones((0, 20)), "empty"),
        (np.array([["a"]]), "text"),
        (np.ones((4, 20), complex), "not a plain numeric"),
        (np.array([[None]]), "not finite"),
    ],
)
def test_invalid_array_is_rejected(kindred, reference_projection, array, expected_message):
    np.save("x.npy", array)
    kindred.assert_fails(*PROJECT_COMMAND, expected_messages=["x.npy", expected_message])


@pytest.mark.parametrize(("ids", "expected_message"), [("abc", "4 rows"), ("abca", 'line 4: duplicate id "a"')])
def test_invalid_ids_are_rejected(kindred, reference_projection, photo_features, ids, expected_message):
    np.save("x.npy", photo_features[:4])
    save_ids("x.npy", ids)
    kindred.assert_fails(*PROJECT_COMMAND, expected_messages=["x.ids.txt", expected_message])


@pytest.mark.parametrize("name", ["x.npy", "m.safetensors"])
def test_truncated_file_is_rejected(kindred, reference_projection, photo_features, name):
    save_features("x.npy", photo_features)
    contents = Path(name).read_bytes()
    for length, expected_message in [(0, "empty"), (40, "truncated"), (len(contents) - 1, "truncated")]:
        Path(name).write_bytes(contents[:length])
        kindred.assert_fails(*PROJECT_COMMAND, expected_messages=[name, expected_message])


def test_newer_model_format_is_rejected(kindred, reference_projection, photo_features):
    save_features("x.npy", photo_features)
    with safe_open("m.safetensors", "np") as file:
        metadata = file.metadata()
    assert metadata["format_version"] == "1"
    save_file(load_file("m.safetensors"), "later.safetensors", metadata | {"format_version": "2"})
    kindred.assert_fails("info", "later.safetensors", expected_messages=["format version 2"])


def test_output_cannot_overwrite_input(kindred, reference_projection):
    Path("link.npy").symlink_to("photos.npy")
    for output in ("photos.npy", "link.npy"):
        kindred.assert_fails(
            "project", "m.safetensors", "photos.npy", "-o", output, expected_messages=["would replace an input"]
        )


def test_write_failure_preserves_previous_output(kindred, reference_projection, photo_features):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    save_features("x.npy", photo_features + np.random.default_rng(0).normal(0, 0.3, photo_features.shape))
    save_features("out.npy", photo_features[:2])
    kindred.assert_fails(*PROJECT_COMMAND, expected_messages=["out.npy: cannot write"], preexec_fn=limit_file_size)
    train = ("train", "photos.npy", "-o", "m.safetensors", "--steps", 0, *SMALL_TRAINING_OPTIONS)
    kindred.assert_fails(*train, expected_messages=["m.safetensors: cannot write"], preexec_fn=limit_file_size)


def test_info_describes_features_and_model(kindred, reference_projection, photo_features):
    info = kindred.json("info", "photos.npy")
    assert (info["kind"], info["rows"], info["width"], info["first_ids"]) == ("features", 600, 20, make_image_ids(3))
    assert info["mean"] == pytest.approx(photo_features.mean(dtype=np.float64))
    model = kindred.json("info", "m.safetensors")
    assert (model["kind"], model["episodes"], model["tensors"]["embed.weight"]) == ("model", 40, "[16, 21]")
