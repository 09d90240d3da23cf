"""What a study's cache and outputs survive: deletion, modification, and inputs that change during a run."""

import json
import os
import shutil
import time
from pathlib import Path

import kindred as kd
import numpy as np
import pytest
from support import create_hub_cache_entry, save_choices, save_features, save_images, save_pixel_encoder
from test_hub import hub  # noqa: F401

STUDY = """\
tasks: {sparse: {latents: 24, active: 2, epochs: 5}}
training: {images: photos.npy, recipe: direct, allow-small: yes, trials: 16}
controls: no
evaluations:
  choices: {measure: triplets, data: choices.csv, images: stimuli.npy, folds: 1}
"""
RUN_COMMAND = ("run", "study.yaml", "-o", "out", "--threads", 1)
MODEL_PATH = Path("out/models/meta-learned.seed0.safetensors")


@pytest.fixture
def study(photo_features):
    save_choices("choices.csv", save_features("stimuli.npy", photo_features[:40]))
    Path("study.yaml").write_text(STUDY)


@pytest.fixture
def image_study(kindred):
    ids = [path.name for path in save_images("stimuli", 12)]
    save_choices("choices.csv", np.random.default_rng(0).normal(size=(12, 3)), ids)
    save_pixel_encoder("vit", image_size=2)
    evaluation = "{measure: triplets, data: choices.csv, images: stimuli, folds: 1, pictures: no}"
    Path("study.yaml").write_text(f"encoders: [vit]\nevaluations:\n  choices: {evaluation}\n")


def list_uncached_jobs(command):
    return [step["step"].split()[0] for step in command.json(*RUN_COMMAND)["steps"] if not step["cached"]]


def read_results():
    return {path: path.read_bytes() for path in (Path("out/scores.csv"), MODEL_PATH, *Path("out/tables").iterdir())}


def test_outputs_survive_deleting_cache(release_command, study):
    kd.run("study.yaml", "out", threads=1)
    expected = read_results()
    shutil.rmtree("out/steps")
    assert read_results() == expected
    assert "train" in list_uncached_jobs(release_command)
    assert read_results() == expected


def test_changed_model_is_neither_replaced_nor_cached(release_command, study):
    release_command(*RUN_COMMAND)
    expected = read_results()
    with MODEL_PATH.open("ab") as file:
        file.write(b"mine")
    release_command.assert_fails(*RUN_COMMAND, expected_messages=[str(MODEL_PATH), "was changed"])
    MODEL_PATH.rename("out/models/mine.safetensors")
    assert list_uncached_jobs(release_command) == []
    assert read_results() == expected
    assert Path("out/models/mine.safetensors").read_bytes().endswith(b"mine")


@pytest.mark.parametrize("pattern", ["project-*/*.npy", "project-*/*.ids.txt", "train-*/step.json"])
def test_changed_cache_entry_is_recomputed(release_command, study, pattern):
    release_command(*RUN_COMMAND)
    expected = read_results()
    (path,) = Path("out/steps").glob(pattern)
    if path.suffix == ".json":
        record = json.loads(path.read_text())
        record["answer"]["seed"] = 1
        path.write_text(json.dumps(record))
    else:
        path.write_bytes(path.read_bytes()[:-2] + b"x\n")
    with pytest.warns(UserWarning, match="cache entry .* has changed"):
        kd.run("study.yaml", "out", threads=1)
    assert read_results() == expected
    assert list_uncached_jobs(release_command) == []


def rewrite_in_place(path):
    """Changes the file and restores its contents, size and modification time."""
    contents, file_stat = path.read_bytes(), path.stat()
    path.write_bytes(contents[::-1])
    path.write_bytes(contents)
    os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))


def add_and_remove(path):
    shutil.copy("stimuli/000.png", path)
    path.unlink()


@pytest.mark.parametrize(
    ("change", "path"),
    [(rewrite_in_place, "stimuli/003.png"), (add_and_remove, "stimuli/new.png")],
)
def test_input_changed_and_restored_during_step_is_not_cached(image_study, hub_gate, change, path):
    hub_gate.on_request = lambda: change(Path(path))
    with pytest.raises(ValueError, match="stimuli changed while the study was running"):
        kd.run("study.yaml", "out", threads=1)
    assert not list(Path("out/steps").glob("extract-*"))


@pytest.fixture
def hub_gate(image_study, hub):  # noqa: F811
    """Makes the study download its weights, and calls `on_request` when it does, which is during the extraction."""

    class Files(dict):
        def __getitem__(self, name):
            if name == "model.safetensors":
                self.on_request()
            return super().__getitem__(name)

    hub.files = Files({path.name: path.read_bytes() for path in Path("vit").iterdir()})
    Path("study.yaml").write_text(Path("study.yaml").read_text().replace("[vit]", "[lab/model]"))
    return hub.files


def test_sidecar_changed_during_training_is_not_cached(release_command, study):
    Path("study.yaml").write_text(STUDY.replace("recipe: direct", "steps: 400, width: 16, heads: 2"))
    process = release_command.start(*RUN_COMMAND)
    while process.poll() is None:
        if any(Path("out/steps").glob("train-*")):
            os.utime("photos.ids.txt", ns=(0, Path("photos.ids.txt").stat().st_mtime_ns))
        time.sleep(0.002)
    assert "photos.ids.txt changed while the study was running" in process.communicate()[1]
    assert not list(Path("out/steps").glob("train-*"))


def test_features_are_keyed_by_preprocessing_but_not_by_other_files(release_command, image_study):
    assert "extract" in list_uncached_jobs(release_command)
    Path("stimuli/notes.txt").write_text("not an image")
    assert list_uncached_jobs(release_command) == []
    save_pixel_encoder("vit", image_size=2, crop_pct=0.5)
    assert "extract" in list_uncached_jobs(release_command)


def test_hub_encoder_is_keyed_by_commit(release_command, image_study, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", "cache")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    snapshot = create_hub_cache_entry("lab/model")
    shutil.copytree("vit", snapshot)
    Path("study.yaml").write_text(Path("study.yaml").read_text().replace("[vit]", "[lab/model]"))
    assert "extract" in list_uncached_jobs(release_command)
    assert list_uncached_jobs(release_command) == []
    save_pixel_encoder(snapshot.with_name("b" * 40), image_size=2, crop_pct=0.5)
    (snapshot.parents[1] / "refs/main").write_text("b" * 40)
    assert "extract" in list_uncached_jobs(release_command)
