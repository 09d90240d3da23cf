"""The command under mpirun."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from support import (
    SMALL_LEARNER_OPTIONS,
    compute_max_weight_error,
    save_choices,
    save_features,
    save_images,
    save_pixel_encoder,
)

SMALL_TRAINING_OPTIONS = (
    *SMALL_LEARNER_OPTIONS[:-2],
    "--latents",
    16,
    "--active",
    3,
    "--epochs",
    20,
    "--precision",
    "f32",
)
MPIRUN_OPTIONS = (
    "--quiet",
    "--allow-run-as-root",
    "--oversubscribe",
    "--mca",
    "pml",
    "ob1",
    "--mca",
    "btl",
    "self,vader",
)


@pytest.fixture
def mpi_command(kindred):
    """`mpi_command(n)` is the command on n ranks. Leak detection is off because Open MPI itself leaks."""

    def make_mpi_command(rank_count, *options, command=kindred):
        class MpiCommand(type(kindred)):
            def start(self, *arguments, env=None, **extra_options):
                env = {"LSAN_OPTIONS": "detect_leaks=0"} | (env or {})
                return super().start(
                    *MPIRUN_OPTIONS, "-n", rank_count, *options, command.program, *arguments, env=env, **extra_options
                )

        return MpiCommand("mpirun", kindred.directory)

    return make_mpi_command


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def signal_rank(process, rank, signal_number):
    for child in subprocess.check_output(["pgrep", "-P", str(process.pid)], text=True).split():
        if f"PMIX_RANK={rank}".encode() in Path(f"/proc/{child}/environ").read_bytes().split(b"\0"):
            os.kill(int(child), signal_number)
    return process.communicate(timeout=60)[1]


@pytest.mark.parametrize(
    ("rank_count", "options"),
    [
        (2, "--recipe paper --batch 33 --validation-episodes 3"),
        (3, "--batch 2 --learner lstm"),
        (2, "--learner multitask --batch 51 --loss both"),
    ],
)
def test_multi_rank_training_matches_single_rank(kindred, mpi_command, photo_features, rank_count, options):
    settings = ("photos.npy", *SMALL_TRAINING_OPTIONS, "--steps", 20, "--check-every", 7, *options.split())
    single_rank = kindred.json("train", *settings, "-o", "alone.safetensors")
    multi_rank = mpi_command(rank_count).json("train", *settings, "-o", "together.safetensors")
    assert (single_rank["ranks"], multi_rank["ranks"]) == (1, rank_count)
    assert compute_max_weight_error("together.safetensors", "alone.safetensors") < 1e-4
    for actual, expected in zip(multi_rank["history"], single_rank["history"], strict=True):
        assert all(value == expected[key] or abs(value - expected[key]) < 2e-3 for key, value in actual.items())
    assert not list(Path().glob("*.checkpoint"))


@pytest.mark.parametrize(("rank", "signal_number"), [(1, signal.SIGKILL), (0, signal.SIGKILL), (1, signal.SIGTERM)])
def test_training_resumes_on_different_rank_count_after_rank_failure(
    release_command, mpi_command, photo_features, rank, signal_number
):
    settings = ("train", "photos.npy", *SMALL_TRAINING_OPTIONS, "--batch", 16, "--checkpoint-every", 0.01, "--quiet")
    process = mpi_command(2, command=release_command).start(*settings, "--steps", 10**6, "-o", "m.safetensors")
    checkpoint = Path("m.safetensors.checkpoint")
    wait_until(lambda: checkpoint.exists() and b"learner.0" in checkpoint.read_bytes())
    stderr = signal_rank(process, rank, signal_number)
    assert process.returncode != 0
    assert not Path("m.safetensors").exists()
    if signal_number == signal.SIGTERM:
        assert stderr.count("kindred: ") == 1 and "rank 1 on" in stderr and "--resume" in stderr
    steps = release_command.json("info", checkpoint)["learner"]["step"] + 5
    resumed = mpi_command(3, command=release_command)(*settings, "--steps", steps, "-o", "m.safetensors", "--resume")
    assert resumed.stderr.count("resuming from") == 1
    release_command(*settings, "--steps", steps, "-o", "whole.safetensors")
    assert compute_max_weight_error("m.safetensors", "whole.safetensors") < 1e-3


def test_error_on_one_rank_prints_one_message(mpi_command, photo_features):
    """Each rank has a separate working directory, as on hosts without a shared file system."""
    isolated_command = mpi_command(2, "sh", "-c", 'cd "rank$PMIX_RANK" && exec "$0" "$@"')
    command = ("train", "photos.npy", *SMALL_TRAINING_OPTIONS, "--steps", 3, "-o", "m.safetensors")
    for rank in "01":
        Path(f"rank{rank}").mkdir()
    save_features("rank0/photos.npy", np.load("photos.npy"))
    isolated_command.assert_fails(*command, expected_messages=["rank 1 on", "photos.npy: cannot read"])
    save_features("rank1/photos.npy", np.load("photos.npy")[::-1])
    isolated_command.assert_fails(*command, expected_messages=["rank 1 on", "differ from rank 0's"])
    isolated_command.assert_fails(*command, "--stesp", expected_messages=["unknown option"], exit_code=2)
    save_features("rank1/photos.npy", np.load("photos.npy"))
    isolated_command(*command)
    assert [str(path) for path in Path().rglob("m.*")] == ["rank0/m.safetensors"]


def test_non_distributed_job_runs_once_unless_arguments_differ_by_rank(mpi_command, photo_features):
    assert mpi_command(2).json("info", "photos.npy")["rows"] == 600
    mpi_command(2, "sh", "-c", 'exec "$0" "$@" "copy$PMIX_RANK.npy"')("convert", "photos.npy", "-o")
    assert Path("copy0.npy").read_bytes() == Path("copy1.npy").read_bytes()


def test_single_rank_script_can_call_command_twice(mpi_command, photo_features):
    assert mpi_command(1, "sh", "-c", '"$0" "$@" && "$0" "$@"')("info", "photos.npy").stdout.count("600") == 2


def test_multi_rank_extraction_matches_single_rank(kindred, mpi_command):
    paths = save_images("pictures", 300)
    settings = ("pictures", "--encoder", save_pixel_encoder("encoder", image_size=4), "--layer", 0, "--batch", 8)
    paths[202].write_bytes(paths[202].read_bytes()[:60])
    stderr = mpi_command(2)("extract", *settings, "-o", "together.npy", exit_code=1).stderr
    assert stderr.count("kindred: ") == 1 and "202.png" in stderr
    paths[5].write_bytes(b"")
    single_rank = kindred.json("extract", *settings, "--skip-bad", "-o", "alone.npy")
    result = mpi_command(3)("extract", *settings, "--skip-bad", "-o", "together.npy", "--json")
    multi_rank = json.loads(result.stdout)
    assert 64 <= multi_rank["resumed"] < 298
    assert multi_rank["skipped"] == single_rank["skipped"] == ["005.png", "202.png"]
    assert result.stderr.count("left out") == 2
    for name in ("npy", "ids.txt"):
        assert Path(f"together.{name}").read_bytes() == Path(f"alone.{name}").read_bytes()

    settings = ("train", *settings, "--skip-bad", *SMALL_TRAINING_OPTIONS, "--steps", 5)
    kindred.json(*settings, "-o", "alone.safetensors")
    mpi_command(2).json(*settings, "-o", "together.safetensors")
    assert compute_max_weight_error("together.safetensors", "alone.safetensors") < 1e-4


STUDY = """
seeds: [0, 1]
training: {images: photos.npy, allow-small: yes, trials: 12, width: 16, heads: 2, steps: 150}
learners: {one: , same: , two: {batch: 8}, direct: {recipe: direct, steps: 0}}
evaluations: {odd: {measure: triplets, data: choices.csv, images: photos.npy}}
"""


def test_multi_rank_study_resumes_after_rank_failure(release_command, mpi_command, photo_features):
    save_choices("choices.csv", np.load("photos.npy"))
    Path("study.yaml").write_text(STUDY)
    command = ("run", "study.yaml", "--threads", 1, "-o")
    single_rank = release_command.json(*command, "alone")
    multi_rank = mpi_command(3).json(*command, "sanitized")
    assert (
        sum(step["cached"] for step in multi_rank["steps"]) == sum(step["cached"] for step in single_rank["steps"]) > 0
    )

    process = mpi_command(2, command=release_command).start(*command, "together")
    wait_until(lambda: list(Path("together").glob("*/train-*/step.json")))
    signal_rank(process, 1, signal.SIGKILL)
    assert process.returncode != 0
    mpi_command(3, command=release_command).json(*command, "together")
    for path in (Path("alone/scores.csv"), *Path("alone/models").iterdir()):
        assert Path("together", *path.parts[1:]).read_bytes() == path.read_bytes()

    Path("choices.csv").write_text("image1,image2,image3,choice\na,b,c,1\n")
    stderr = mpi_command(3)(*command, "sanitized", exit_code=1).stderr
    assert stderr.count("kindred: ") == 1 and "That was in the step" in stderr


@pytest.fixture
def network_namespaces(tmp_path):
    """Creates two temporary network namespaces, connected by a veth pair."""
    names = [f"kd{os.getpid()}{suffix}" for suffix in "ab"]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]]).returncode:
        pytest.skip("needs permission to create network namespaces")
    try:
        if subprocess.run(["ip", "netns", "exec", names[0], "true"]).returncode:
            pytest.skip("needs permission to enter network namespaces, which a chroot lacks")
        commands = [f"netns add {names[1]}", f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}"]
        for i, name in enumerate(names):
            commands += [f"-n {name} address add 10.99.0.{i + 1}/24 dev wire"]
            commands += [f"-n {name} link set {link} up" for link in ("lo", "wire")]
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        remote_shell = tmp_path / "remote"
        remote_shell.write_text(
            f'#!/bin/sh\nshift\nexec ip netns exec {names[1]} unshare --uts sh -c "hostname far; $*"\n'
        )
        remote_shell.chmod(0o755)
        yield names, remote_shell
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


def test_training_across_two_network_namespaces(release_command, photo_features, network_namespaces):
    (local_namespace, _), remote_shell = network_namespaces
    settings = ("train", "photos.npy", *SMALL_TRAINING_OPTIONS, "--steps", "20")
    release_command(*settings, "-o", "alone.safetensors")
    options = f"--allow-run-as-root --mca plm_rsh_agent {remote_shell}"
    options += " --mca pml ob1 --mca btl self,tcp -H 10.99.0.1,10.99.0.2"
    in_namespace = ["ip", "netns", "exec", local_namespace]
    command = [*in_namespace, "mpirun", *options.split(), "--bind-to", "none", release_command.program]
    command += map(str, settings)
    output = subprocess.check_output([*command, "-o", "m.safetensors", "--json", "--threads", "1"], timeout=120)
    result = json.loads(output)
    assert compute_max_weight_error("m.safetensors", "alone.safetensors") < 1e-4
    received = subprocess.check_output(["ip", "-n", local_namespace, "-s", "-j", "link", "show", "wire"])
    assert json.loads(received)[0]["stats64"]["rx"]["bytes"] > 20 * result["gradient_bytes"]


def test_ranks_exclude_the_same_images(mpi_command, release_command, photo_features):
    save_features("flawed.npy", np.vstack([photo_features, photo_features[:60], 1000 * photo_features[:2]]))
    arguments = ("train", "flawed.npy", *SMALL_TRAINING_OPTIONS, "--batch", 8, "--steps", 2, "-o", "m.safetensors")
    result = mpi_command(2, command=release_command)(*arguments, "--json")
    assert json.loads(result.stdout)["excluded_images"] == {"duplicates": 60, "outliers": 2}
    assert result.stderr.count("as duplicates") == 1
