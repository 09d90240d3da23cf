"""Image formats, lost transparency, and the inputs that checkpoints and origins are tied to."""

import json
import os
import shutil
from pathlib import Path

import kindred as kd
import numpy as np
import pytest
from image_samples import make_bmp, save_image_samples
from PIL import Image
from support import load_ids, make_test_pixels, save_images, save_pixel_encoder
from test_images import assert_pixels, load_displayed_pixels, resize_and_crop

EXTRACT_COMMAND = ("extract", "images", "-o", "x.npy", "--encoder", "encoder", "--layer", 0)


@pytest.fixture
def encoder(kindred):
    Path("images").mkdir()
    return save_pixel_encoder("encoder", image_size=4)


def test_bmp_netpbm_and_gif_match_pillow(kindred, pixel_encoder):
    paths = save_image_samples("images")
    shutil.copy("images/00.bmp", "images/bmp-without-extension")
    shutil.copy("images/05.pnm", "images/pgm-without-extension")
    kindred("extract", "images", "-o", "x.npy", "--encoder", pixel_encoder, "--layer", 0)
    assert_pixels(load_displayed_pixels)
    features = kd.extract("images", pixel_encoder, layer=0, plain_pixels=True)
    for path in paths:
        assert np.array_equal(features.loc[path.name], resize_and_crop(Image.open(path).convert("RGB"))), path


def test_truncated_or_oversized_bmp_netpbm_and_gif_are_reported(kindred, encoder):
    for path in save_image_samples("images"):
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    Path("images/huge.pgm").write_bytes(b"P5 14000 14000 255\n\0")
    Path("images/huge.bmp").write_bytes(make_bmp(b"\0\1", 8, compression=1, palette=bytes(8), height=10**7))
    Path("images/above-maximum.pgm").write_bytes(b"P2 1 1 7 8")
    save_images("images", 1)
    stderr = kindred(*EXTRACT_COMMAND, "--skip-bad").stderr
    assert load_ids("x.npy") == ["000.png", "03.gif"]  # only the second frame of this GIF is truncated
    assert "huge.bmp: the header declares 13 x 10000000 pixels" in stderr


def test_unsupported_images_are_errors_and_text_files_are_not_images(kindred, encoder):
    save_images("images", 1)
    Path("images/bmi.csv").write_text("BMI,age,participant\n21,30,P1\n")
    Path("images/participants.txt").write_text("P1\nP2\n")
    assert kindred.json(*EXTRACT_COMMAND)["other_files"] == 2
    image = Image.fromarray(make_test_pixels(16, 16))
    formats = {"a.TGA": "TGA", "b.pcx": "PCX", "c.ico": "ICO", "jpeg-2000": "JPEG2000", "thumbnail.nef": "TIFF"}
    for name, image_format in formats.items():
        image.save(f"images/{name}", image_format)
    assert kindred.json(*EXTRACT_COMMAND, "--skip-bad")["skipped"] == list(formats)
    with pytest.raises(ValueError, match="a.TGA.*unsupported format"), pytest.warns(match="such as images/"):
        kd.extract("images", encoder, threads=1)


def save_shapes(grey, frame_alpha=0):
    """Saves two different shapes of colour `grey` on a transparent background, inside a black frame."""
    for index, alpha in enumerate(np.random.default_rng(0).integers(2, size=(2, 8, 8)) * 255):
        pixels = np.dstack([np.full((8, 8, 3), grey), alpha])
        pixels[0] = (0, 0, 0, frame_alpha)
        Image.fromarray(pixels.astype(np.uint8)).save(f"images/{index}.png")


def test_content_lost_with_transparency_causes_warning(kindred, encoder):
    save_shapes(grey=0)
    assert "transparency" not in kindred(*EXTRACT_COMMAND).stderr
    with pytest.warns(match="2 images became blank because transparency is ignored"):
        kd.extract("images", encoder, plain_pixels=True)
    save_shapes(grey=255, frame_alpha=255)
    with pytest.warns(match="identical because transparency .* images/0.png and images/1.png"):
        kd.extract("images", encoder)
    save_shapes(grey=255)
    interrupt_extraction(kindred)
    stderr = kindred(*EXTRACT_COMMAND).stderr
    assert "has 2 of the 2 images" in stderr
    assert "2 images became blank because transparency is composited over white" in stderr


def interrupt_extraction(kindred):
    """Leaves a checkpoint with every image, by failing on one more file."""
    Path("images/z.png").touch()
    kindred(*EXTRACT_COMMAND, "--batch", 1, "--threads", 1, exit_code=1)
    Path("images/z.png").unlink()


def test_checkpoint_of_earlier_release_is_restarted(kindred, encoder):
    save_images("images", 2)
    interrupt_extraction(kindred)
    path = Path("x.npy.checkpoint")
    path.write_bytes(path.read_bytes().replace(b"kindred rows 2", b"kindred rows 1"))
    assert "encoded again" in kindred(*EXTRACT_COMMAND).stderr
    assert np.allclose(np.load("x.npy"), kd.extract("images", encoder, layer=0))


def test_checkpoint_is_keyed_by_image_contents(kindred, encoder):
    def save_with_fixed_time(name, seed):
        Image.fromarray(make_test_pixels(9, 9, seed=seed)).save(f"images/{name}.bmp")
        os.utime(f"images/{name}.bmp", (0, 0))

    for seed, name in enumerate(("replaced", "touched", "unchanged")):
        save_with_fixed_time(name, seed)
    interrupt_extraction(kindred)
    save_with_fixed_time("replaced", 9)
    Path("images/touched.bmp").touch()
    with pytest.warns(match="has 2 of the 3 images"):
        kd.extract("images", encoder, layer=0, output="x.npy")
    assert np.allclose(np.load("x.npy"), kd.extract("images", encoder, layer=0))


@pytest.mark.parametrize("preprocessing", [{"mean": [0, 0, 0.5]}, {"std": [1 / 255, 1, 1]}, {"crop_pct": 0.5}])
def test_checkpoint_and_origin_distinguish_preprocessing(kindred, encoder, preprocessing):
    save_images("images", 2)
    kd.extract("images", encoder, layer=0, output="first.npy")
    interrupt_extraction(kindred)
    save_pixel_encoder(encoder, image_size=4, **preprocessing)
    with pytest.raises(ValueError, match="checkpoint is from a run with .* other settings"):
        kd.extract("images", encoder, layer=0, output="x.npy")
    declaration = ("convert", "first.npy", "-o", "y.npy", "--encoder", encoder, "--pool", "mean", "--layer", 0)
    kindred.assert_fails(*declaration, expected_messages=["other preprocessing"])


def test_origin_without_preprocessing_matches_and_hash_is_stable(kindred, encoder):
    save_images("images", 2)
    kd.extract("images", encoder, layer=0, output="x.npy")
    origin = json.loads(Path("x.npy.origin.json").read_text())
    assert origin.pop("preprocessing") == "65c0422ef08bddc5"
    Path("x.npy.origin.json").write_text(json.dumps(origin))
    kindred("convert", "x.npy", "-o", "y.npy", "--encoder", encoder, "--pool", "mean", "--layer", 0)
