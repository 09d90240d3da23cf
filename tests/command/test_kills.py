"""Jobs killed at random times, for KINDRED_KILL_ROUNDS rounds, and jobs that run concurrently."""

import os
import random
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import samples
from support import SMALL_TRAINING_OPTIONS, load_ids, save_choices, save_features, save_images, save_pixel_encoder
from test_fetch import COCO_PATH, make_image_members, make_zip_archive, server  # noqa: F401


def read_outputs():
    """Returns the contents of the output files, except run metadata and temporary files."""
    paths = (
        path for path in Path("out").rglob("*") if path.is_file() and not {".downloads", "steps"} & set(path.parts)
    )
    return {
        path: path.read_bytes()
        for path in paths
        if path.suffix not in (".part", ".html") and path.name != "results.json"
    }


def prepare_job(job, server):  # noqa: F811
    """Writes the inputs of `job` and returns its command-line arguments."""
    if job == "train":
        checkpoint_options = ("--checkpoint-every", 0.01, "--resume")
        options = (*SMALL_TRAINING_OPTIONS, "--steps", 600, *checkpoint_options)
        return "train", "photos.npy", *options, "-o", "out/m.safetensors"
    if job == "extract":
        save_images("pictures", 200)
        encoder = save_pixel_encoder("pixels")
        return "extract", "pictures", "--encoder", encoder, "--pool", "mean:0,mean", "--batch", 1, "-o", "out/x.npy"
    if job == "fetch":
        server.files[COCO_PATH] = make_zip_archive(make_image_members(5000))
        return *server.fetch_command, "coco-val", "things", "--data", "out"
    save_choices("triplets.csv", np.load("photos.npy"))
    study = samples.STUDY.replace("many.npy", "photos.npy").replace("x.npy", "photos.npy").replace("[0]", "[0, 1]")
    Path("study.yaml").write_text(study.replace("steps: 2", "steps: 1000, checkpoint-every: 0.01"))
    return "run", "study.yaml", "-o", "out"


@pytest.mark.parametrize("job", ["train", "extract", "fetch", "run"])
def test_killed_job_resumes_to_identical_result(release_command, photo_features, server, job):  # noqa: F811
    command = prepare_job(job, server)
    Path("out").mkdir()
    start_time = time.monotonic()
    release_command(*command)
    seconds, expected_outputs, kill_count = time.monotonic() - start_time, read_outputs(), 0
    assert expected_outputs
    for seed in range(int(os.environ.get("KINDRED_KILL_ROUNDS", 1))):
        shutil.rmtree("out")
        Path("out").mkdir()
        rng = random.Random(seed)
        for attempt in range(1000):
            process = release_command.start(*command)
            try:
                stderr = process.communicate(timeout=rng.uniform(0, seconds * (0.2 + attempt / 10)))[1]
                break
            except subprocess.TimeoutExpired:
                process.kill()
                process.communicate()
                kill_count += 1
        assert process.returncode == 0, stderr
        assert read_outputs() == expected_outputs
    print(kill_count, "kills")
    assert kill_count


def test_concurrent_writers_keep_rows_and_ids_consistent(release_command):
    """Each row's value equals its id, in both writers' files and in every copy made concurrently."""
    for name, order in (("a", np.arange(3000)), ("b", np.arange(3000)[::-1])):
        save_features(f"{name}.npy", np.c_[order, order], order)
    shutil.copy("a.npy", "x.npy"), shutil.copy("a.ids.txt", "x.ids.txt")
    conversions = {"a.npy": "x.npy", "b.npy": "x.npy", "x.npy": "copy$i.npy"}
    script = "".join(
        f'for i in $(seq 40); do "$0" convert {source} -o {destination} --quiet; done &\n'
        for source, destination in conversions.items()
    )
    subprocess.run(["sh", "-c", f"{script}wait", release_command.program], env=os.environ | {"OMP_NUM_THREADS": "1"})
    paths = [Path("x.npy"), *Path().glob("copy*.npy")]
    assert len(paths) > 10
    for path in paths:
        assert np.array_equal(np.load(path)[:, 0], np.array(load_ids(path), float))


@pytest.mark.parametrize("job", ["train", "extract", "fetch", "run"])
def test_concurrent_runs_match_single_run(release_command, photo_features, server, job):  # noqa: F811
    command = (*prepare_job(job, server), "--threads", 1)
    Path("out").mkdir()
    release_command(*command)
    expected_outputs = read_outputs()
    shutil.rmtree("out")
    Path("out").mkdir()
    processes = [release_command.start(*command) for _ in range(2)]
    for process in processes:
        stderr = process.communicate(timeout=120)[1]
        assert process.returncode == 0 or "another run" in stderr, stderr
    assert read_outputs() == expected_outputs
