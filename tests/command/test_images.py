"""Decoding, resizing and directory traversal, tested through an encoder whose features are its pixels."""

import base64
import io
import os
import re
import signal
import struct
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import tifffile
from PIL import Image, ImageOps
from safetensors.numpy import save_file
from support import compute_cosine_similarities, load_ids, make_test_pixels, save_images, save_pixel_encoder
from torchvision import transforms


@pytest.fixture
def extract_command(kindred, pixel_encoder):
    Path("images").mkdir()
    return ("extract", "images", "-o", "x.npy", "--encoder", pixel_encoder, "--layer", 0)


def resize_and_crop(image, resize=19, interpolation=Image.BICUBIC):
    square = transforms.CenterCrop(16)(transforms.Resize(resize, interpolation)(image))
    return np.asarray(square).transpose(2, 0, 1).ravel()


def assert_pixels(load_expected_pixels):
    """Asserts that each row of x.npy equals `load_expected_pixels(image_path)`."""
    ids = load_ids("x.npy")
    assert len(ids) == len(list(Path("images").iterdir()))
    for name, row in zip(ids, np.load("x.npy"), strict=True):
        assert np.array_equal(row, load_expected_pixels(Path("images", name))), name


@pytest.mark.parametrize("squash", [False, True])
def test_resizing_matches_pillow_exactly(kindred, extract_command, squash):
    rng = np.random.default_rng(0)
    sizes = [(1, 1), (1, 7), (19, 19), (19, 22), (640, 480), (480, 641), (3, 900), (21, 2500), (2000, 2), (16, 16)]
    for width, height in sizes + rng.integers(1, 120, size=(40, 2)).tolist():
        Image.fromarray(rng.integers(256, size=(height, width, 3), dtype=np.uint8)).save(f"images/{width}x{height}.png")
    if squash:
        save_pixel_encoder("squash", crop_mode="squash", interpolation="bilinear")
        kindred(*extract_command[:5], "squash", *extract_command[6:])
        assert_pixels(lambda path: resize_and_crop(Image.open(path), (19, 19), Image.BILINEAR))
    else:
        kindred(*extract_command)
        assert_pixels(lambda path: resize_and_crop(Image.open(path)))


def save_every_format():
    rgba = Image.fromarray(make_test_pixels(41, 30, 4))
    rgb, pixels_16_bit = (
        rgba.convert("RGB"),
        make_test_pixels(41, 30).astype(np.uint16) * 257 // np.arange(1, 42)[:, None],
    )
    pixels_16_bit = pixels_16_bit.astype(np.uint16)
    for mode in ("RGB", "L", "CMYK"):
        image = Image.frombytes("CMYK", rgba.size, rgba.tobytes()) if mode == "CMYK" else rgb.convert(mode)
        image.save(f"images/{mode}.jpg")
        image.save(f"images/{mode}-progressive.JPEG", progressive=True, subsampling=1)
        image.save(f"images/{mode}.tif", compression="tiff_lzw")
    for mode in ("1", "L", "LA", "P", "RGBA"):
        for extension in ("png", "tiff"):
            (rgba if "A" in mode else rgb).convert(mode).save(f"images/{mode}.{extension}")
    rgba.quantize(12).save("images/palette-alpha.png", bits=4)
    rgb.save("images/keyed.png", transparency=rgb.getpixel((20, 15)))
    for extension in ("png", "tif"):
        Image.fromarray(pixels_16_bit[..., 0]).save(f"images/deep.{extension}")
    tifffile.imwrite("images/tiled-48-bit.tif", pixels_16_bit, photometric="rgb", tile=(16, 16), byteorder=">")
    tifffile.imwrite(
        "images/planes.tif", make_test_pixels(41, 30).transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    )
    rgb.save("images/jpeg-inside.tif", compression="jpeg")
    rgb.save("images/lossy.webp")
    rgba.save("images/alpha.webp", lossless=True)
    rgb.save("images/animated.webp", save_all_samples=True, append_images=[rgb.rotate(90)])
    rgb.save("images/png-by-content.jpg", format="PNG")
    rgb.save("images/no-extension", format="JPEG")
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        for extension in ("jpg", "png", "webp"):
            rgb.save(f"images/turned{orientation}.{extension}", exif=exif)
        rgb.save(f"images/turned{orientation}.tif", exif=exif, compression="tiff_lzw")


def load_displayed_pixels(path):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode in ("I;16", "I"):
        image = Image.fromarray(np.round(np.asarray(image) / 257).astype(np.uint8))
    background = Image.new("RGB", image.size, "white")
    background.paste(image.convert("RGBA"), mask=image.convert("RGBA"))
    return resize_and_crop(background)


@pytest.mark.filterwarnings("ignore:Palette images")
def test_every_image_format_matches_displayed_or_plain_pillow_pixels(kindred, extract_command):
    save_every_format()
    kindred(*extract_command)
    assert_pixels(load_displayed_pixels)
    kindred(*extract_command, "--plain-pixels")
    assert_pixels(lambda path: resize_and_crop(Image.open(path).convert("RGB")))


def test_directories_are_searched_recursively_and_other_files_counted(kindred, extract_command):
    for directory in ("images/b/c", "images/é a", "images/.thumbnails", "elsewhere"):
        save_images(directory, 1)
    Path("images/._000.png").write_text("resource fork")
    Path("images/notes.txt").write_text("words")
    os.mkfifo("images/pipe")
    Path("images/linked").symlink_to("../elsewhere")
    Path("images/b/circle").symlink_to("..")
    result = kindred.json(*extract_command)
    assert load_ids("x.npy") == ["b/c/000.png", "linked/000.png", "é a/000.png"]
    assert (result["images"], result["hidden_files"], result["other_files"]) == (3, 2, 2)
    kindred("extract", "images/b/c/", "images/é a/000.png", "./images/b/c/000.png", *extract_command[2:])
    assert load_ids("x.npy") == ["b/c/000.png", "é a/000.png"]
    kindred.assert_fails("extract", "images/notes.txt", *extract_command[2:], expected_messages=["no images"])
    kindred.assert_fails("extract", "nowhere", *extract_command[2:], expected_messages=["nowhere", "No such file"])


def make_png_chunk(chunk_type, data):
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))


def test_invalid_images_are_reported_and_completed_rows_are_kept(kindred, extract_command):
    save_images("images", 4)
    image = Image.fromarray(make_test_pixels(90, 70))
    for extension in ("jpg", "png", "webp", "tif"):
        image.save(path := Path(f"images/cut.{extension}"))
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    Path("images/empty.jpg").touch()
    Path("images/page.jpg").write_text("<html>")
    image.save("images/unsupported.tga")
    header = make_png_chunk(b"IHDR", struct.pack(">IIBBBBB", 60_000, 60_000, 8, 2, 0, 0, 0))
    Path("images/huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + make_png_chunk(b"IDAT", b""))

    assert "images/cut.jpg" in kindred(*extract_command, "--threads", 1, "--batch", 1, exit_code=1).stderr
    assert not Path("x.npy").exists()
    kindred.assert_fails(*extract_command, "--plain-pixels", expected_messages=["other settings"])
    Image.fromarray(make_test_pixels(30, 30)).save("images/001.png")
    stderr = kindred(*extract_command, "--skip-bad").stderr
    assert "has 3 of the 12" in stderr
    assert stderr.count("left out") == 8
    assert "limit of 200 million pixels" in stderr
    assert load_ids("x.npy") == ["000.png", "001.png", "002.png", "003.png"]
    assert np.array_equal(np.load("x.npy")[1], resize_and_crop(Image.open("images/001.png")))
    assert not Path("x.npy.checkpoint").exists()


def test_corrupt_images_never_crash(kindred, extract_command):
    save_every_format()
    rng = np.random.default_rng(0)
    for path in list(Path("images").iterdir()):
        for copy in range(4):
            data = np.fromfile(path, np.uint8)
            data[rng.integers(len(data) if copy % 2 else 120, size=3) % len(data)] = rng.integers(256, size=3)
            data.tofile(f"{path}.{copy}.png")
    result = kindred.json(*extract_command, "--skip-bad")
    assert result["skipped"]
    assert result["images"] + len(result["skipped"]) == len(list(Path("images").iterdir()))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_extraction_resumes(kindred, extract_command, signal_number):
    Image.fromarray(make_test_pixels(900, 700)).save("large.jpg")
    for i in range(60):
        Path(f"images/{i}.jpg").symlink_to("../large.jpg")
    process, checkpoint = kindred.start(*extract_command, "--batch", 1, "--threads", 2), Path("x.npy.checkpoint")
    while process.poll() is None and not (checkpoint.exists() and checkpoint.stat().st_size > 10_000):
        time.sleep(0.002)
    process.send_signal(signal_number)
    process.communicate()
    assert not Path("x.npy").exists()
    with checkpoint.open("ab") as file:
        file.write(b"half a row" * 400)
    assert 0 < kindred.json(*extract_command)["resumed"] < 60
    assert (np.load("x.npy") == resize_and_crop(Image.open("large.jpg"))).all()


def test_similar_and_odd_match_projected_similarities(kindred, extract_command, pixel_encoder):
    paths = [str(path) for path in save_images("images", 6)]
    weight = np.random.default_rng(0).normal(size=(5, 769)).astype(np.float32)
    save_file({"embed.weight": weight, "embed.bias": np.ones(5, np.float32)}, "m.safetensors")
    similarity = compute_cosine_similarities([weight[:, 1:] @ resize_and_crop(Image.open(path)) + 1 for path in paths])
    encoder_options = ("--encoder", pixel_encoder, "--pool", "mean", "--layer", 0)

    nearest = kindred.json("similar", "m.safetensors", paths[2], "images", "--top", 3, *encoder_options)["similar"]
    order = np.argsort(-similarity[2])[1:4]
    assert [neighbour["id"] for neighbour in nearest] == [paths[i] for i in order]
    assert [neighbour["similarity"] for neighbour in nearest] == pytest.approx(similarity[2, order], abs=1e-5)

    weights = np.exp(similarity[[0, 4, 4], [1, 1, 0]] / 0.33)
    kindred(*extract_command)
    for odd in (
        kindred.json("odd", "m.safetensors", paths[4], paths[0], paths[1], *encoder_options),
        kindred.json("odd", "m.safetensors", "004", "000", "001", "--features", "x.npy"),
    ):
        assert odd["probabilities"] == pytest.approx(weights / weights.sum(), abs=1e-5)
        assert odd["odd"] == odd["images"][weights.argmax()]
    kindred.assert_fails("similar", "m.safetensors", "otter", "x.npy", expected_messages=['"otter"'])


def test_task_page_shows_top_images_and_escapes_names(kindred, extract_command):
    for i, path in enumerate(save_images("images", 12)):
        path.rename(f'images/{i}"><script>&.png')
    kindred(*extract_command)
    kindred("sae", "train", "x.npy", "-o", "sae.safetensors", "--latents", 4, "--active", 2, "--epochs", 3)
    kindred("sae", "encode", "sae.safetensors", "x.npy", "-o", "tasks.npz")
    kindred("sae", "show", "sae.safetensors", "x.npy", "--images", "images", "-o", "page.html", "--top", 2)
    page, tasks, ids = Path("page.html").read_text(), scipy.sparse.load_npz("tasks.npz").toarray(), load_ids("x.npy")
    assert "<script" not in page
    page_entries = re.findall(r'Latent (\d+) .*\n<span role="img" class="(\w+)" title="(\d+)', page)
    assert len(page_entries) == tasks.any(0).sum()
    for latent, css_class, number in page_entries:
        top_image_id = ids[tasks[:, int(latent)].argmax()]
        assert top_image_id.startswith(f'{number}"')
        thumbnail = Image.open(io.BytesIO(base64.b64decode(re.search(rf"\.{css_class}{{.*base64,(.*)\)", page)[1])))
        assert (
            np.abs(
                resize_and_crop(thumbnail, 16) - resize_and_crop(Image.open(f"images/{top_image_id}"), 16).astype(int)
            ).mean()
            < 8
        )
