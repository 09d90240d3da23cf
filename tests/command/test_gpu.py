"""Tests --device cuda. The sanitized build uses the simulated GPU, and the release build the real CUDA code."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import (
    BUILD_DIRECTORY,
    ROOT_DIRECTORY,
    SMALL_LEARNER_OPTIONS,
    compute_max_weight_error,
    compute_relative_error,
    save_choices,
    save_images,
)

from encoders import ENCODER_FACTORIES

SMALL_TRAINING_OPTIONS = (*SMALL_LEARNER_OPTIONS, "--latents", 16, "--active", 3, "--epochs", 3, "--steps", 4)


@pytest.mark.parametrize(
    "options", ["--recipe paper --layers 2 --mlp 12 --validation-episodes 1", "--learner lstm", "--learner multitask"]
)
def test_simulated_gpu_training_matches_cpu(kindred, photo_features, options):
    for device in ("cpu", "cuda"):
        settings = (*SMALL_TRAINING_OPTIONS, *options.split(), "--precision", "f32", "--device", device)
        kindred.json("train", "photos.npy", "-o", f"{device}.safetensors", *settings)
    assert 0 < compute_max_weight_error("cuda.safetensors", "cpu.safetensors") < 1e-4


def test_simulated_gpu_extraction_matches_cpu(kindred):
    ENCODER_FACTORIES["dinov3"]("model")
    save_images("pictures", 3)
    kindred.json("extract", "pictures", "--encoder", "model", "-o", "cpu.npy", "--precision", "f32")
    result = kindred.json("extract", "pictures", "--encoder", "model", "-o", "cuda.npy", "--device", "cuda")
    assert result["precision"] == "bf16"
    assert 0 < compute_relative_error(np.load("cuda.npy"), np.load("cpu.npy")) < 0.02


def test_study_passes_device_to_steps(kindred, photo_features):
    """This batch exceeds the memory of the simulated GPU."""
    save_choices("choices.csv", np.load("photos.npy"))
    Path("study.yaml").write_text(
        "training: {images: photos.npy, allow-small: yes, trials: 10, width: 4096, steps: 1, batch: 9000}\n"
        "tasks: {sae: {epochs: 1}}\n"
        "evaluations: {odd: {measure: triplets, data: choices.csv, images: photos.npy}}"
    )
    assert (
        "the GPU is out of memory" in kindred("run", "study.yaml", "-o", "out", "--device", "cuda", exit_code=1).stderr
    )


def test_gpu_failing_self_check_is_rejected(kindred, photo_features):
    command = ("train", "photos.npy", "-o", "m.safetensors", *SMALL_TRAINING_OPTIONS, "--device", "cuda")
    kindred.assert_fails(*command, expected_messages=['"products"', "self-check"], env={"SIMULATED_GPU_FAULT": "1"})


def test_cuda_device_is_rejected_without_gpu(release_command, photo_features):
    command = ("train", "photos.npy", "-o", "m.safetensors", "--device", "cuda")
    expected_message = "there is no NVIDIA GPU" if shutil.which("nvcc") else "built without CUDA"
    release_command.assert_fails(*command, expected_messages=[expected_message], env={"CUDA_VISIBLE_DEVICES": ""})
    assert "never run on a GPU" in release_command("train", "--help").stdout
    assert "libcu" not in subprocess.check_output(["ldd", BUILD_DIRECTORY / "kindred"], text=True).replace(
        "libcurl", ""
    )


def test_gpu_benchmark_links_without_other_libraries(tmp_path):
    options = ("-DKINDRED_CUDA=simulated", "-DCMAKE_BUILD_TYPE=Debug")
    subprocess.run(["cmake", "-S", ROOT_DIRECTORY / "bench/gpu", "-B", tmp_path, *options], check=True)
    subprocess.run(["cmake", "--build", tmp_path, "--parallel", "2"], check=True)
    assert "jansson" not in subprocess.check_output(["ldd", tmp_path / "gpu"], text=True)
