"""Outputs that are links or write-protected, and the paths that saved networks disclose."""

import errno
import os
import resource
import shutil
from pathlib import Path

import kindred as kd
import numpy as np
import pandas as pd
import pytest
from support import load_ids, save_choices, save_features, save_images, save_pixel_encoder

DIRECT_OPTIONS = ("--recipe", "direct", "--allow-small", "--trials", 8, "--latents", 8, "--active", 2, "--epochs", 2)


@pytest.fixture(params=["command", "python"])
def convert(request, release_command):
    def run_conversion(source, output):
        if request.param == "command":
            release_command("convert", source, "-o", output)
        else:
            kd.save(kd.load(source), output)

    return run_conversion


@pytest.fixture
def matrices(release_command, pixel_encoder):
    """store/x.npy has ids and an origin. new.npy has the same ids in reverse order, and no origin."""
    save_images("images", 4)
    for directory in ("store", "project"):
        Path(directory).mkdir()
    release_command("extract", "images", "--encoder", pixel_encoder, "-o", "store/x.npy")
    save_features("new.npy", np.arange(8).reshape(4, 2), load_ids("store/x.npy")[::-1])


def test_matrix_has_its_own_sidecars_at_each_symbolic_link(convert, matrices):
    Path("project/y.npy").symlink_to("../store/x.npy")
    Path("z.npy").symlink_to("project/y.npy")
    shutil.copy("store/x.ids.txt", "project/y.ids.txt")
    convert("new.npy", "z.npy")
    assert Path("z.npy").is_symlink()
    for path in ("z.npy", "project/y.npy", "store/x.npy"):
        pd.testing.assert_frame_equal(kd.load(path), kd.load("new.npy"))
    assert not list(Path().rglob("*.origin.json"))


@pytest.mark.parametrize("link_type", ["hard", "symbolic"])
def test_linked_sidecars_of_another_matrix_are_preserved(convert, matrices, link_type):
    before = {path: path.read_bytes() for path in Path("store").iterdir()}
    os.link("store/x.npy", "project/x.npy")
    for name in ("x.ids.txt", "x.npy.origin.json"):
        (os.link if link_type == "hard" else os.symlink)(Path("store", name).resolve(), Path("project", name))
    convert("new.npy", "project/x.npy")
    assert {path: path.read_bytes() for path in Path("store").iterdir()} == before
    pd.testing.assert_frame_equal(kd.load("project/x.npy"), kd.load("new.npy"))


def test_link_to_another_format_is_rejected(release_command, matrices):
    Path("x.csv").symlink_to("store/x.npy")
    release_command.assert_fails("convert", "new.npy", "-o", "x.csv", expected_messages=["another extension"])


@pytest.mark.parametrize("name", ["x.npy", "x.ids.txt", "x.npy.origin.json"])
def test_write_protected_matrix_or_sidecar_is_preserved(release_command, matrices, name):
    Path("store", name).chmod(0o444)
    release_command.assert_fails(
        "convert", "new.npy", "-o", "store/x.npy", expected_messages=[name, "Permission denied"]
    )
    with pytest.raises(PermissionError, match=name):
        kd.save(kd.load("new.npy"), "store/x.npy")


@pytest.mark.parametrize(
    "arguments",
    [
        ("train", "photos.npy", *DIRECT_OPTIONS, "-o", "protected.safetensors"),
        ("eval", "triplets", "choices.csv", "photos.npy", "-o", "protected.csv"),
        ("eval", "triplets", "choices.csv", "photos.npy", "--report", "protected.html"),
    ],
    ids=lambda arguments: arguments[-1],
)
def test_write_protected_output_is_preserved(release_command, photo_features, arguments):
    save_choices("choices.csv", photo_features)
    Path(arguments[-1]).touch(0o444)
    release_command.assert_fails(*arguments, expected_messages=["Permission denied"])


def test_estimator_preserves_write_protected_file(kindred):
    Path("model.safetensors").touch(0o444)
    with pytest.raises(PermissionError):
        kd.Learner.load("default").save("model.safetensors")
    assert Path("model.safetensors").read_bytes() == b""


def test_errors_report_the_errno_of_the_failed_call(release_command, matrices, pixel_encoder):
    Path("loop.npy").symlink_to("loop.npy")
    with pytest.raises(OSError, match="loop") as raised:
        kd.save(kd.load("new.npy"), "loop.npy")
    assert raised.value.errno == errno.ELOOP
    result = release_command(
        *("extract", "images", "--encoder", pixel_encoder, "-o", "large.npy"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        exit_code=1,
    )
    assert os.strerror(errno.EFBIG) in result.stderr


def test_networks_omit_absolute_paths_and_find_local_encoder(release_command, photo_features, tmp_path):
    Path("project/encoders").mkdir(parents=True)
    encoder = save_pixel_encoder(tmp_path / "project/encoders/vit", image_size=2)
    save_images("images", 3)
    save_features("x.npy", photo_features[:, :12])
    declaration = ("--encoder", encoder, "--pool", "mean")
    release_command("train", "x.npy", *DIRECT_OPTIONS, *declaration, "-o", "project/model.safetensors")
    release_command("sae", "train", "x.npy", *DIRECT_OPTIONS[5:], *declaration, "-o", "sae.safetensors")
    learner = kd.Learner(recipe="direct", allow_small=True, trials=8, epochs=2, encoder=encoder, pool="mean")
    for contents in (learner.fit("x.npy").file_, *(path.read_bytes() for path in Path().rglob("*.safetensors"))):
        assert os.fsencode(tmp_path.name) not in contents

    Path("project").rename("moved")
    command = ("project", "moved/model.safetensors", "images", "--allow-mismatch", "-o", "out.npy")
    Path("moved/encoders/vit").rename("moved/vit")
    release_command(*command)
    Path("moved/vit").rename("renamed")
    release_command.assert_fails(*command, expected_messages=["not found", "--encoder"])
    with pytest.raises(ValueError, match="encoder="):
        learner.transform("images")
    release_command(*command, "--encoder", "./renamed")
