"""Study files on simulated features: their results, caching and validation."""

import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import (
    ROOT_DIRECTORY,
    SMALL_TRAINING_OPTIONS,
    make_image_ids,
    save_choices,
    save_features,
    save_ids,
    save_images,
)

STUDY = """\
seeds: [0, 1, 2]
images:
  photos: photos.npy
tasks:
  sparse: {latents: 24, active: 2, epochs: 60}
training: {images: photos, allow-small: yes, trials: 16, width: 16, heads: 2, batch: 8}
learners:
  mine: {steps: 20}
  direct: {recipe: direct}
evaluations:
  choices:
    measure: triplets
    data: choices.csv
    images: stimuli.npy
"""
RUN_COMMAND = ("run", "study.yaml", "-o", "out")


@pytest.fixture
def study(photo_features):
    save_choices("choices.csv", save_features("stimuli.npy", photo_features[:40]))
    Path("study.yaml").write_text(STUDY)
    return Path("study.yaml")


def run_uncached_steps(kindred, *options):
    return [step["step"] for step in kindred.json(*RUN_COMMAND, *options)["steps"] if not step["cached"]]


def test_study_scores_match_individual_commands_across_seeds(kindred, study):
    kindred(*RUN_COMMAND)
    runs = []
    for seed in range(3):
        kindred("train", "photos.npy", *SMALL_TRAINING_OPTIONS, "--steps", 20, "--seed", seed, "-o", "m.safetensors")
        kindred("project", "m.safetensors", "stimuli.npy", "-o", "mine.npy")
        runs.append(kindred.json("eval", "triplets", "choices.csv", "stimuli.npy", "mine.npy"))
    kindred("project", "out/models/mine.seed2.safetensors", "stimuli.npy", "-o", "linked.npy")
    assert np.array_equal(np.load("linked.npy"), np.load("mine.npy"))

    scores = pd.read_csv("out/scores.csv").query("metric == 'McFadden R²'").set_index("representation")
    assert list(scores.role) == ["base", *["control"] * 5, "main", "rival"]
    assert scores.score["base"] == pytest.approx(runs[0]["representations"][0]["r2"])
    assert scores.score["mine"] == pytest.approx(np.mean([run["representations"][1]["r2"] for run in runs]))
    assert scores.minus_main["direct"] == pytest.approx(scores.score["direct"] - scores.score["mine"])

    comparisons = pd.DataFrame(run["comparisons"][0] for run in runs)
    sampling_error = (
        np.mean([high - low for low, high in comparisons.r2_difference_interval]) / 2 / stats.norm.ppf(0.975)
    )
    seed_variance = comparisons.r2_difference.var() / 3
    total_variance = sampling_error**2 + seed_variance
    expected = stats.t.interval(
        0.95, 2 * (total_variance / seed_variance) ** 2, comparisons.r2_difference.mean(), total_variance**0.5
    )
    assert (scores.minus_base_low["mine"], scores.minus_base_high["mine"]) == pytest.approx(expected, rel=1e-5)
    assert scores.minus_base_evidence["mine"] == pytest.approx(comparisons.p.median())


def test_listed_commands_reproduce_step_outputs(release_command, study):
    release_command(*RUN_COMMAND)
    before = {path: path.read_bytes() for path in Path("out/steps").rglob("*.*") if path.name != "step.json"}
    for path in before:
        path.unlink()
    script = "\n".join(step["command"] for step in json.loads(Path("out/results.json").read_text())["steps"])
    subprocess.run(["/bin/sh", "-ec", script], env=os.environ | {"PATH": release_command.program.parent}, check=True)
    assert [path for path, contents in before.items() if path.read_bytes() != contents] == []


def test_rerun_executes_only_changed_steps(release_command, study):
    planned = run_uncached_steps(release_command, "--dry-run")
    assert not Path("out").exists()
    assert run_uncached_steps(release_command) == planned
    assert run_uncached_steps(release_command) == []

    Path("photos.npy").rename("moved.npy")
    Path("photos.ids.txt").rename("moved.ids.txt")
    os.utime("choices.csv")
    study.write_text(STUDY.replace("photos.npy", "moved.npy").replace("trials: 16, width: 16", "width: 16, trials: 16"))
    assert run_uncached_steps(release_command) == []

    Path("choices.csv").write_text("".join(Path("choices.csv").read_text().splitlines(True)[:-1]))
    assert run_uncached_steps(release_command) == [step for step in planned if step.startswith("evaluate")]
    save_ids("stimuli.npy", make_image_ids(40)[::-1])
    assert run_uncached_steps(release_command) == [step for step in planned if step.startswith(("evaluate", "project"))]

    study.write_text(study.read_text().replace("steps: 20", "steps: 21").replace("[0, 1, 2]", "[1]"))
    expected = ["train mine", "project stimuli.npy by mine", "evaluate choices"]
    assert run_uncached_steps(release_command, "--dry-run") == run_uncached_steps(release_command) == expected
    assert {path.name for path in Path("out/models").iterdir()} == {
        "mine.seed1.safetensors",
        "direct.seed1.safetensors",
    }
    for path in Path("out/steps").glob("train-*/*.safetensors"):
        path.unlink()
    assert run_uncached_steps(release_command) == ["train mine", "train direct"]


def test_brain_sidecar_tables_invalidate_cache(release_command, study):
    np.save("betas.npy", np.random.default_rng(0).normal(size=(40, 3)))
    study.write_text("evaluations:\n  brain: {data: betas.npy, images: stimuli.npy}")
    for fold_count in (4, 5):
        pd.DataFrame({"image": make_image_ids(40), "session": np.arange(40) % fold_count}).to_csv("trials.csv")
        assert len(run_uncached_steps(release_command)) == 1
    assert run_uncached_steps(release_command) == []


def test_killed_study_resumes_to_identical_results(release_command, study):
    study.write_text(STUDY.replace("steps: 20", "steps: 1500, checkpoint-every: 0.02"))
    start_time = time.monotonic()
    release_command("run", study, "-o", "whole")
    seconds, rng = time.monotonic() - start_time, random.Random(0)
    for attempt in range(8):
        process = release_command.start(*RUN_COMMAND)
        time.sleep(seconds * rng.uniform(0.03, 0.15))
        process.send_signal(signal.SIGINT if attempt == 3 else signal.SIGKILL)
        process.communicate()
    release_command(*RUN_COMMAND)
    for name in ("scores.csv", "figures/training.csv", "models/mine.seed2.safetensors"):
        assert Path("out", name).read_bytes() == Path("whole", name).read_bytes()


def test_foreign_or_locked_output_directory_is_rejected(release_command, study):
    Path("scores.csv").write_text("mine")
    release_command.assert_fails("run", study, "-o", ".", expected_messages=["scores.csv is not from a study"])
    study.write_text(STUDY.replace("steps: 20", "steps: 10000000"))
    process = release_command.start(*RUN_COMMAND)
    while process.poll() is None and not list(Path("out").glob("steps/train-*")):
        time.sleep(0.01)
    second_run = release_command(*RUN_COMMAND, exit_code=1)
    process.terminate()
    assert "in use by another run" in second_run.stderr
    assert "Repeat the command to resume" in process.communicate()[1]


@pytest.mark.parametrize(
    ("old", "new", "expected_messages"),
    [
        ("steps: 20", "stesp: 20", ["line 8", '"stesp"', 'mean "steps"']),
        ("learners:", "lerners:", ["line 7", 'mean "learners"']),
        ("steps: 20", "colour: red", ["line 8", "The keys here are", "rate"]),
        ("steps: 20", "steps: many", ["line 8", "whole number"]),
        ("steps: 20", "dropout: 2", ["line 8", "must be between"]),
        ("steps: 20", "tasks: spares", ["line 8", '"spares"', '"sparse"']),
        ("active: 2", "active: 0", ["line 5", "must be between"]),
        ("choices.csv", "choises.csv", ["line 13", "choises.csv"]),
        ("choices.csv", "$DATA/levels/pruned_dataset.pkl", ["line 13", "nowhere/levels", "kindred fetch levels"]),
        ("measure: triplets", "measure: odd", ["line 12", "triplets|anchor|category"]),
        ("measure:", "mesure:", ["line 12", 'mean "measure"']),
        ("    images: stimuli.npy\n", "", ["line 11", "needs `images`"]),
        ("direct: {", "mine: {", ["line 9", "twice, first on line 8"]),
        ("direct: {", "pca: {", ["line 9", "is taken"]),
        ("[0, 1, 2]", "3", ["line 1", "a list"]),
        ("[0, 1, 2]", "[0, 0]", ["line 1", "twice"]),
        ("seeds: [0, 1, 2]", "encoders: [a, b]", ["no features for"]),
        ("stimuli.npy", ".", ["which `encoder` and `pool`"]),
        ("  mine", "\tmine", ["line 8", "not tabs"]),
        ("[0, 1, 2]", "[" * 9999, ["line 1", "levels of nesting"]),
        ("[0, 1, 2]", "&a [*a]", ["line 1", "no anchor"]),
        ("learners:", "---\nlearners:", ["line 8", "second document"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_study_is_rejected_before_any_step(kindred, study, old, new, expected_messages):
    study.write_text(STUDY.replace(old, new))
    kindred.assert_fails(*RUN_COMMAND, "--data", "nowhere", expected_messages=["study.yaml", *expected_messages])
    assert not Path("out").exists()


def test_mismatched_human_data_is_rejected_before_training(kindred, study):
    save_ids("stimuli.npy", [f"other{i}" for i in range(40)])
    message = kindred(*RUN_COMMAND, exit_code=1).stderr
    assert "study.yaml, line 11" in message
    assert "has no row for image" in message
    assert not list(Path("out").glob("steps/*/*.safetensors"))


def test_equivalent_study_syntax_reuses_cache(release_command, study):
    release_command(*RUN_COMMAND)
    text = STUDY.replace("allow-small: yes", "Allow_Small: True").replace("recipe: direct", "Recipe: Direct")
    text = text.replace("photos.npy", "&file $DATA/photos.npy").replace("images: photos,", "images: *file,")
    text = text.replace(" choices.csv", " ../choices.csv").replace(" stimuli.npy", " ../stimuli.npy")
    Path("elsewhere").mkdir()
    Path("elsewhere/s.yml").write_text(f"\ufeff# mine\n---\n{text}\n\n", newline="\r\n")
    assert all(
        step["cached"] for step in release_command.json("run", "elsewhere/s.yml", "-o", "out", "--data", ".")["steps"]
    )


def test_minimal_example_runs_on_images(release_command, pixel_encoder):
    save_images("photos", 200)
    ids = [path.name for path in save_images("stimuli", 12)]
    save_choices("choices.csv", np.random.default_rng(0).normal(size=(12, 3)), ids)
    small_options = "  allow-small: yes\n  trials: 8\n  steps: 5\n"
    text = (ROOT_DIRECTORY / "examples/minimal.yaml").read_text().replace("training:\n", f"training:\n{small_options}")
    Path("study.yaml").write_text(f"{text}encoders:\n  pixels: {{encoder: {pixel_encoder}, layer: 0}}\n")
    assert len([step for step in run_uncached_steps(release_command) if step.startswith("extract")]) == 2
    assert "Before and after" in Path("out/report.html").read_text()
    Path("stimuli/000.png").write_bytes(Path("photos/100.png").read_bytes())
    assert not any(
        step.startswith(("train", "extract photos")) for step in run_uncached_steps(release_command, "--dry-run")
    )
    assert "extract stimuli/, pixels" in run_uncached_steps(release_command)
