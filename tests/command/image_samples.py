"""Writes small BMP, Netpbm and GIF files in the variants that Pillow reads but mostly cannot write."""

import io
import struct
from pathlib import Path

import numpy as np
from PIL import Image
from support import make_test_pixels

WIDTH, HEIGHT = 13, 19  # rows need padding, and every pass of an interlaced GIF has several rows


def make_bmp(data, bit_count, header_size=40, compression=0, palette=b"", masks=(), height=HEIGHT):
    if header_size == 12:
        header = struct.pack("<IHHHH", 12, WIDTH, height, 1, bit_count)
    else:
        fields = (header_size, WIDTH, height, 1, bit_count, compression, len(data), 0, 0, len(palette) // 4, 0, *masks)
        header = struct.pack(f"<IiiHH{6 + len(masks)}I", *fields).ljust(header_size, b"\0")
    offset = 14 + len(header) + len(palette)
    return b"BM" + struct.pack("<III", offset + len(data), 0, offset) + header + palette + data


def encode_runs(rng, bit_count):
    """Returns rows with a run, an odd number of literal indices, a skip and a run beyond the width."""
    literal_size = (5 * bit_count + 7) // 8
    rows = [
        b"\3" + rng.bytes(1) + b"\0\5" + rng.bytes(literal_size) + b"\0" + b"\0\2\2\0" + b"\4" + rng.bytes(1) + b"\0\0"
        for _ in range(HEIGHT - 3)
    ]
    return b"".join(rows[:4]) + b"\0\2\3\2" + b"\2\x21\0\0" + b"".join(rows[4:]) + b"\0\1"


def generate_bmp_files(rng):
    def make_rows(bit_count):
        return rng.bytes((WIDTH * bit_count + 31) // 32 * 4 * HEIGHT)

    for bit_count in (1, 4, 8):
        yield make_bmp(make_rows(bit_count), bit_count, palette=rng.bytes(4 << bit_count))
        yield make_bmp(make_rows(bit_count), bit_count, header_size=12, palette=rng.bytes(3 << bit_count))
    yield make_bmp(make_rows(8), 8, palette=rng.bytes(4 * 200))
    for bit_count in (16, 24, 32):
        yield make_bmp(make_rows(bit_count), bit_count)
        yield make_bmp(make_rows(bit_count), bit_count, header_size=124, height=-HEIGHT)
    for bit_count, header_size, masks in [
        (16, 40, (0xF800, 0x7E0, 0x1F)),
        (16, 56, (0x7C00, 0x3E0, 0x1F, 0x8000)),
        (32, 40, (0xFF000000, 0xFF0000, 0xFF00)),
        (32, 108, (0xFF0000, 0xFF00, 0xFF, 0xFF000000)),
        (32, 124, (0xFF000000, 0xFF0000, 0xFF00, 0xFF)),
        (32, 56, (0, 0, 0, 0)),
    ]:
        yield make_bmp(make_rows(bit_count), bit_count, header_size, compression=3, masks=masks)
    for compression, bit_count in ((1, 8), (2, 4)):
        yield make_bmp(encode_runs(rng, bit_count), bit_count, 40, compression, rng.bytes(4 << bit_count))


def generate_netpbm_files(rng):
    size = b"%d %d" % (WIDTH, HEIGHT)
    yield b"P1\n# a comment\n" + size + b"\n" + bytes(rng.choice(list(b"01"), WIDTH * HEIGHT).tolist())
    yield b"P4 " + size + b"\n\n" + rng.bytes((WIDTH + 7) // 8 * HEIGHT - 1)
    for plain_type, channel_count in ((2, 1), (3, 3)):
        for max_value in (1, 6, 255, 256, 1023, 65535):
            samples = rng.integers(max_value + 1, size=WIDTH * HEIGHT * channel_count)
            header = b"\r\n%s # a comment\n%d\n" % (size, max_value)
            yield b"P%d" % plain_type + header + b" ".join(b"%d" % sample for sample in samples)
            yield b"P%d" % (plain_type + 3) + header + samples.astype(">u2" if max_value > 255 else "u1").tobytes()


def encode_gif(image, **options):
    image.save(buffer := io.BytesIO(), "GIF", **options)
    return buffer.getvalue()


def generate_gif_files():
    rgb = Image.fromarray(make_test_pixels(WIDTH + 4, HEIGHT))  # Pillow interlaces only from 16 pixels
    indexed = rgb.quantize(11)
    yield encode_gif(rgb, interlace=True)
    yield encode_gif(rgb.convert("L"), interlace=False, comment=b"a comment")
    yield encode_gif(rgb.convert("1"))
    yield encode_gif(indexed, save_all=True, append_images=[rgb.rotate(90)], loop=0, include_color_table=True)
    for options in ({}, {"transparency": 3}):
        contents = encode_gif(indexed, **options)
        yield contents
        position = contents.index(b",\0\0\0\0")
        offset_frame = contents[:position] + b"," + struct.pack("<HH", 3, 2) + contents[position + 5 :]
        yield offset_frame
        yield offset_frame[:6] + struct.pack("<HH", 25, 27) + offset_frame[10:-1]  # a larger canvas, and no trailer


def save_image_samples(directory):
    """Writes every variant to `directory`, and returns the paths."""
    rng = np.random.default_rng(0)
    Path(directory).mkdir(exist_ok=True)
    variants = {"bmp": generate_bmp_files(rng), "pnm": generate_netpbm_files(rng), "gif": generate_gif_files()}
    for extension, files in variants.items():
        for index, contents in enumerate(files):
            Path(directory, f"{index:02}.{extension}").write_bytes(contents)
    return sorted(Path(directory).iterdir())
