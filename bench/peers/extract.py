"""Features from image files with transformers."""

import time
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModel, logging

SAMPLE_SIZE = 16
logging.set_verbosity_error()  # type: ignore[no-untyped-call,unused-ignore]


@torch.inference_mode()
def estimate_seconds(name: str, paths: list[Path], precisions: list[torch.dtype]) -> float:
    """Estimates the time to load the model and encode `paths`, from a sample at the best batch size and precision."""
    start_time = time.perf_counter()
    model: Any = AutoModel.from_pretrained(name)
    processor = AutoImageProcessor.from_pretrained(name)  # type: ignore[no-untyped-call,unused-ignore]
    load_seconds, sampled_paths, times = time.perf_counter() - start_time, paths[:SAMPLE_SIZE], []
    for precision in precisions:
        model.to(precision)
        for batch_size in (4, SAMPLE_SIZE):
            start_time = time.perf_counter()
            for start in range(0, len(sampled_paths), batch_size):
                images = [Image.open(path).convert("RGB") for path in sampled_paths[start : start + batch_size]]
                pixels = processor(images, return_tensors="pt").pixel_values.to(precision)
                model(pixels).last_hidden_state[:, 1:].mean(1)
            times.append(time.perf_counter() - start_time)
    return load_seconds + min(times) * len(paths) / len(sampled_paths)
