"""Runs the examples in the README and the tutorial, unmodified, on simulated images and choices."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import (
    BUILD_DIRECTORY,
    ROOT_DIRECTORY,
    create_hub_cache_entry,
    save_choices,
    save_images,
    save_pixel_encoder,
)


@pytest.fixture(scope="module")
def photo_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photographs")
    for i, pixels in enumerate(np.random.default_rng(0).integers(256, size=(3000, 4, 4, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(directory / f"photo{i}.png")
    return directory


def read_code_blocks(page, training):
    """Returns the code blocks of `page`, except the installation block.

    If `training` is true, returns the first training block and all later ones; otherwise the blocks before it.
    """
    blocks = re.findall(r"```(python|sh|yaml)\n(.*?)```", (ROOT_DIRECTORY / page).read_text(), re.DOTALL)
    blocks = [block for block in blocks if "make test" not in block[1]]
    first_training_index = next(i for i, (_, code) in enumerate(blocks) if "photos/" in code)
    return blocks[first_training_index:] if training else blocks[:first_training_index]


def run_blocks(blocks, namespace):
    ids = [path.name for path in save_images("stimuli", 12)]
    namespace["choices"] = save_choices("choices.csv", np.random.default_rng(0).normal(size=(12, 3)), ids)
    assert blocks
    for language, code in blocks:
        if language == "python":
            exec(code, namespace)
        elif language == "yaml":
            Path("study.yaml").write_text(code)
        else:
            subprocess.run(
                ["sh", "-ec", code], check=True, env=os.environ | {"PATH": f"{BUILD_DIRECTORY}:{os.environ['PATH']}"}
            )


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_bundled_model_examples_run(release_command, data_directory, page, capfd):
    """These download the real encoder, as the other tests on real data do."""
    run_blocks(read_code_blocks(page, training=False), {})
    assert "360 choices by 6 participants" in capfd.readouterr().out


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_training_examples_run(release_command, photo_directory, page, monkeypatch, capfd):
    """A tiny encoder replaces the real one, which would take minutes on 3,000 images."""
    encoder = create_hub_cache_entry("facebook/dinov2-small")
    encoder.parent.mkdir()
    save_pixel_encoder(encoder, image_size=4)
    monkeypatch.setenv("HF_HUB_CACHE", "cache")
    Path("photos").symlink_to(photo_directory)
    run_blocks(read_code_blocks(page, training=True), {"kindred": __import__("kindred")})
    assert "360 choices by 6 participants" in capfd.readouterr().out
