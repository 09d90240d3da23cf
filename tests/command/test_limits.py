"""A small file that declares a huge size is rejected immediately, under memory and CPU time limits."""

import gzip
import io
import json
import os
import resource
import struct
import zipfile
import zlib
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import samples
import scipy.io
import torch
from PIL import Image
from support import save_pixel_encoder


def make_npy_header(shape, dtype="<f4"):
    np.lib.format.write_array_header_1_0(
        buffer := io.BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape}
    )
    return buffer.getvalue()


def make_zip_archive(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        for name, contents in members.items():
            file.writestr(name, contents)
    return buffer.getvalue()


def save_to_bytes(save, *values, **options):
    save(buffer := io.BytesIO(), *values, **options)
    return buffer.getvalue()


def make_hdf5(shape):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file.create_dataset("betas", shape, "f4", chunks=(4, 4))
    return buffer.getvalue()


def make_nifti():
    header = nibabel.Nifti1Header()
    header.set_data_shape((700, 700, 700, 24))
    return header.binaryblock + bytes(4000)


def make_safetensors(header):
    return struct.pack("<Q", len(header)) + header.encode()


def make_png(declared_size):
    contents = save_to_bytes(Image.new("L", (4, 4)).save, "png")
    header_chunk = b"IHDR" + struct.pack(">II", declared_size, declared_size) + contents[24:29]
    return contents[:12] + header_chunk + struct.pack(">I", zlib.crc32(header_chunk)) + contents[33:]


def make_image(image_format, declared_size, size_format):
    contents = save_to_bytes(Image.new("RGB", (77, 77)).save, image_format, progressive=True)
    return contents.replace(struct.pack(size_format, 77), struct.pack(size_format, declared_size))


BRAIN_COMMAND, IMAGE_COMMAND = "eval brain FILE x.npy --trials trials.csv", "extract FILE --encoder pixels -o out.npy"
OVERSIZED_FILES = {
    "shape.npy": lambda: make_npy_header((10**6, 10**6)),
    "overflow.npy": lambda: make_npy_header((2**62, 4)),
    "empty.npy": lambda: make_npy_header((2**40, 0)),
    "member.npz": lambda: make_zip_archive(**{"x.npy": make_npy_header((10**5, 10**4))}),
    "size.npz": lambda: make_zip_archive(**{"x.npy": bytes(777)}).replace(
        struct.pack("<I", 777), struct.pack("<I", 2**31)
    ),
    "ids.npz": lambda: make_zip_archive(
        **{"x.npy": make_npy_header((2, 2)) + bytes(16), "ids.npy": make_npy_header((0,), "<U500000000")}
    ),
    "sparse.npz": lambda: save_to_bytes(np.savez, format="coo", shape=[2**25, 2**22], data=[1.0], row=[0], col=[0]),
    "header.safetensors": lambda: struct.pack("<Q", 2**26) + b"{}",
    "deep.safetensors": lambda: make_safetensors('{"a":' * 10**5),
    "data.safetensors": lambda: make_safetensors(
        json.dumps({"x": {"dtype": "F32", "shape": [2**20, 2**10], "data_offsets": [0, 2**32]}})
    ),
    "strides.pt": lambda: save_to_bytes(lambda buffer: torch.save(torch.ones(1, 1).expand(10**5, 10**5), buffer)),
    "packed.pt": lambda: make_zip_archive(**{"a/data.pkl": b"\x80\x02" + b"N" * 10**7 + b"."}),
    "chunks.h5": lambda: make_hdf5((10**6, 10**4)),
    "sides.mat": lambda: save_to_bytes(scipy.io.savemat, {"X": np.ones((3, 5))}).replace(
        struct.pack("<ii", 3, 5), struct.pack("<ii", 10**5, 10**5)
    ),
    ("chunks.hdf5", BRAIN_COMMAND): lambda: make_hdf5((24, 10**9)),
    ("grid.nii", BRAIN_COMMAND): make_nifti,
    ("grid.nii.gz", BRAIN_COMMAND): lambda: gzip.compress(make_nifti()),
    ("memo.pkl", "eval triplets FILE x.npy"): lambda: b"\x80\x02}r\xff\xff\xff\x7f.",
    ("deep.yaml", "run FILE --dry-run"): lambda: b"[" * 10**5,
    ("laughs.yaml", "run FILE --dry-run"): lambda: "\n".join(
        ["seeds:", "- &a0 [0]", *(f"- &a{i + 1} [{f'*a{i}, ' * 9}]" for i in range(12))]
    ).encode(),
    ("pixels/config.json", "extract pixels --encoder pixels -o out.npy"): lambda: b"[" * 10**5,
    ("limit.png", IMAGE_COMMAND): lambda: make_png(10**5),
    ("large.png", IMAGE_COMMAND): lambda: make_png(14000),
    ("large.jpg", IMAGE_COMMAND): lambda: make_image("jpeg", 14000, ">H"),
    ("large.tif", IMAGE_COMMAND): lambda: make_image("tiff", 14000, "<I"),
}


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_CPU, (2, 2))
    resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))


@pytest.mark.parametrize("case", OVERSIZED_FILES, ids=str)
def test_oversized_declared_size_is_rejected(release_command, case):
    name, command = case if isinstance(case, tuple) else (case, "info FILE")
    samples.save_tables()
    save_pixel_encoder("pixels", image_size=2)
    Path("pixels/a.png").write_bytes(make_png(4))
    Path(name).write_bytes(OVERSIZED_FILES[case]())
    assert Path(name).stat().st_size < 10**6
    single_thread_env = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    stderr = release_command(
        *command.replace("FILE", name).split(), exit_code=1, preexec_fn=set_resource_limits, env=single_thread_env
    ).stderr
    assert name in stderr and "memory" not in stderr, stderr


def test_input_truncated_during_read_reports_error(release_command):
    Path("long.csv").write_bytes(b"1.5,2.5,3.5,4.5\n" * 2 * 10**6)
    process = release_command.start("convert", "long.csv", "-o", "out.npy")
    while "long.csv" not in Path(f"/proc/{process.pid}/maps").read_text():
        assert process.poll() is None
    os.truncate("long.csv", 16)
    assert "cut short" in process.communicate(timeout=60)[1]
    assert process.returncode == 1
