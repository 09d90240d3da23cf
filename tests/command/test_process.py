"""The process's environment: memory limits, signals and Slurm tasks."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import BUILD_DIRECTORY, SMALL_LEARNER_OPTIONS, make_image_ids, save_features, save_images
from test_learning import simulate_learning_data

MEBIBYTE = 1 << 20


def start_python(script, *arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(BUILD_DIRECTORY / "python"), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, **options)


def limit_cpu_time():
    """Turns a busy loop, or a computation that ignores a signal, into SIGXCPU."""
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.mark.parametrize(("job", "thread_count"), [("train", 3), ("extract", 2), ("eval", 1)])
def test_any_address_space_limit_gives_success_or_memory_error(
    release_command, photo_features, pixel_encoder, job, thread_count
):
    save_images("images", 4)
    simulate_learning_data("category", 8)
    arguments = {
        "train": ("photos.npy", "--dense-tasks", "photos.npy", *SMALL_LEARNER_OPTIONS, "--steps", 1, "--resume"),
        "extract": ("images", "--encoder", pixel_encoder),
        "eval": ("category", "trials.csv", "x.npy"),
    }[job]
    output = {"train": "out.safetensors", "extract": "out.npy", "eval": "out.csv"}[job]

    def run_with_limit(mebibytes):
        def set_limits():
            limit_cpu_time()
            resource.setrlimit(resource.RLIMIT_AS, (mebibytes * MEBIBYTE,) * 2)

        process = release_command.start(
            job,
            *arguments,
            "-o",
            output,
            "--threads",
            thread_count,
            env={"OMP_NUM_THREADS": "1"},
            preexec_fn=set_limits,
        )
        stderr = process.communicate()[1]
        is_reported = process.returncode == 1 and "out of memory" in stderr
        assert process.returncode == 0 or is_reported or "loading shared libraries" in stderr, (mebibytes, stderr)
        return process.returncode == 0

    step = int(os.environ.get("KINDRED_LIMIT_STEP", 61))
    assert not run_with_limit(200)
    assert any(run_with_limit(mebibytes) for mebibytes in range(200 + step, 4096, step))


def test_python_raises_memory_error_under_address_space_limit(kindred):
    simulate_learning_data("category", 8)
    script = """
import numpy, pandas, resource

def count_failures(function):
    for failure_count in range(100):
        with open("/proc/self/statm") as file:
            size = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + ((1 + failure_count) * 23 << 20), resource.RLIM_INFINITY))
        try:
            function()
            return failure_count
        except MemoryError:
            pass

print(count_failures(lambda: __import__("kindred")) > 0)
import kindred
print(count_failures(lambda: kindred.eval.category("trials.csv", "x.npy", threads=2)) > 0)
"""
    process = start_python(script, preexec_fn=limit_cpu_time)
    assert (process.communicate()[0].split(), process.returncode) == (["True", "True"], 0)


def save_long_experiment():
    """Saves one participant's 2,000 trials, which are scored in one computation without progress reports."""
    rng = np.random.default_rng(0)
    labels = save_features("x.npy", rng.normal(size=(2000, 200)))[:, 0] > 0
    table = {"participant": 0, "trial": range(2000), "image": make_image_ids(2000), "label": labels * 1}
    pd.DataFrame(table).assign(choice=rng.integers(2, size=2000)).to_csv("trials.csv", index=False)


def list_file_names():
    return sorted(path.name for path in Path().iterdir())


def wait_for_cpu_time(process, seconds):
    def get_cpu_seconds():
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    deadline = get_cpu_seconds() + seconds
    while process.poll() is None and get_cpu_seconds() < deadline:
        time.sleep(0.01)


def test_command_exits_during_computation_without_cancellation_points(release_command):
    save_long_experiment()
    command = ("eval", "category", "trials.csv", "x.npy", "-o", "out.csv", "--quiet")
    process = release_command.start(*command, preexec_fn=limit_cpu_time)
    wait_for_cpu_time(process, 0.3)
    process.terminate()
    assert (process.communicate()[1], process.returncode) == ("kindred: interrupted\n", 1)
    assert list_file_names() == ["trials.csv", "x.ids.txt", "x.npy"]


def test_python_abandons_computation_without_cancellation_points(kindred):
    save_long_experiment()
    script = """
import kindred, pandas, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
table = pandas.read_csv("trials.csv")
try:
    print(flush=True)
    kindred.eval.category(table, "x.npy", output="out.csv", quiet=True)
except KeyboardInterrupt:
    del table
    kindred.save([[1.0, 2.0]], "next.npy")
    sys.exit(len(kindred._abandoned_calls._outputs) + 6)
"""
    process = start_python(script, preexec_fn=limit_cpu_time)
    process.stdout.readline()
    wait_for_cpu_time(process, 0.3)
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 7, "one call must still be running at exit"
    assert list_file_names() == ["next.npy", "trials.csv", "x.ids.txt", "x.npy"]


def test_interrupted_write_leaves_no_file(release_command):
    save_features("x.npy", np.random.default_rng(0).normal(size=(5000, 2000)))
    process = release_command.start("convert", "x.npy", "-o", "out.csv")
    wait_for_cpu_time(process, 0.3)
    process.terminate()
    assert "interrupted" in process.communicate()[1]
    assert list_file_names() == ["x.ids.txt", "x.npy"]


def make_slurm_environment(task, step=0):
    variables = {"JOB_ID": 7, "STEP_ID": step, "PROCID": task, "NTASKS": 8, "STEP_NUM_TASKS": 8}
    return {f"SLURM_{name}": str(value) for name, value in variables.items()}


def test_one_slurm_task_writes_each_output(release_command, photo_features):
    command = ("convert", "photos.npy", "-o")
    release_command(*command, "out.npy", env=make_slurm_environment(3))
    release_command.assert_fails(*command, "./out.npy", env=make_slurm_environment(0), expected_messages=["srun --mpi"])
    release_command(*command, "out.npy", env=make_slurm_environment(3))
    release_command(*command, "other.npy", env=make_slurm_environment(0))
    release_command(*command, "out.npy", env=make_slurm_environment(0, step=1))
    assert [path.name for path in Path().glob(".out.*")] == [".out.npy.slurm-7.1"]


@pytest.mark.parametrize(
    "environment",
    [
        {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "8", "SLURM_PROCID": "0", "SLURM_ARRAY_TASK_ID": "2"},
        make_slurm_environment(0) | {"SLURM_STEP_NUM_TASKS": "1"},
        make_slurm_environment(1) | {"KINDRED_MPI": "no"},
    ],
    ids=["batch script", "single task", "independent tasks"],
)
def test_other_slurm_processes_claim_nothing(release_command, photo_features, environment):
    release_command("convert", "photos.npy", "-o", "out.npy", env=environment)
    assert not list(Path().glob(".*"))
