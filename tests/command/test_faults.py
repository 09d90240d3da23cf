"""Injects a failure into each allocation, read and write of a job, under ASan.

Tests every fault if KINDRED_ALL_FAULTS is set, and otherwise a sample.
"""

import json
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import samples
from support import BUILD_DIRECTORY

MAX_SAMPLED_FAULTS = 10**9 if os.environ.get("KINDRED_ALL_FAULTS") else 120

READ_JOBS = [f"info|{name}" for name in ("several.npz", "cells.mat", "strings.h5", "view.pt", "legacy.pt", "prisma.pt")]
READ_JOBS += [
    job_spec.replace("FILE", f"{name}.csv") for name, job_spec in samples.TABLE_JOBS.items() if name != "voxels"
]
READ_JOBS += ["eval triplets|levels.pkl x.npy --folds=1", "eval triplets|indices.npy x.npy --items=x.ids.txt --folds=1"]
READ_JOBS += [
    "eval rsa|rdms.npy x.npy",
    "eval brain|betas.h5 x.npy --alphas=1:100:3",
    "eval rsa|betas.dscalar.nii x.npy --trials=trials.csv --roi=atlas.dlabel.nii --mask=atlas.label.gii",
    "eval rsa|betas.func.gii x.npy --trials=trials.csv",
    "eval rsa|betas x.npy --trials=trials.csv --mask=betas/mask.nii",
    "similar|model.safetensors e x.npy",
]
READ_JOBS += ["eval icl|model.safetensors many.npy --tasks=sparse.npz --items=many.ids.txt"]
READ_JOBS += [f"convert|{name}" for name in ("objects.npz", "protocol2.pkl", "nested.pt", "structs.mat", "frame.h5")]
READ_JOBS += ["convert|margins.csv reordered.csv", "eval rsa|cells73.mat x.npy", "eval rsa|rdm.csv x.npy"]
TRAIN_JOB = f"train|many.npy {samples.TINY_TRAINING_OPTIONS} --rate=0.1 --checkpoint-every=0 --resume"
# Maps each job to the job that creates its previous output, or to None.
WRITE_JOBS = {
    "convert|features.csv --output=out.npy": "convert|many.npy --output=out.npy",
    "convert|plain.safetensors --output=out.npy": "extract|pictures --encoder=pixels --output=out.npy",
    "convert|x.npy --output=out.csv": "convert|many.npy --output=out.csv",
    "convert|x.npy --output=out.h5": "convert|many.npy --output=out.h5",
    "convert|tasks.h5 --output=out.npz": "convert|sparse.npz --items=many.ids.txt --output=out.npz",
    "extract|pictures --encoder=pixels --skip-bad --output=out.npy": "convert|x.npy --output=out.npy",
    "project|model.safetensors x.npy --rdm --output=out.npy": "convert|x.npy --output=out.npy",
    "sae encode|bare x.npy --output=out.npz": "sae encode|sae.safetensors many.npy --output=out.npz",
    "sae train|many.npy --latents=4 --active=1 --epochs=3 --output=sae.safetensors": None,
    f"{TRAIN_JOB} --output=model.safetensors": None,
    "compare|compare.csv --output=out.csv": "convert|x.npy --output=out.csv",
    "eval brain|betas.nii.gz x.npy --alphas=1:100:3 --output=out.nii.gz": None,
    "eval triplets|triplets.csv x.npy mine=cells.mat --folds=2 --report=out.html": None,
    "sae show|sae.safetensors x.npy --images=named --output=out.html": None,
    "run|study.yaml --output=out": None,
}


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        samples.save_all_samples(
            lambda *arguments: subprocess.run(
                [BUILD_DIRECTORY / "kindred", *arguments], check=True, capture_output=True
            )
        )
        Path("named").mkdir()
        for name in samples.IDS:
            shutil.copy("pictures/1.jpg", f"named/{name}")
    return directory


class FaultHarness(subprocess.Popen):
    def __init__(self, job_spec):
        command = [BUILD_DIRECTORY / "sanitized/tests/faults", samples.format_harness_line(job_spec)]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run_with_fault(self, fault_number):
        """Runs the job with call `fault_number` failing, or with no fault if it is 0. Returns the report."""
        print(fault_number, file=self.stdin, flush=True)
        line = self.stdout.readline()
        assert line, f"fault {fault_number} crashed the harness"
        return json.loads(strip_timings(line.encode()))


def strip_timings(contents):
    return re.sub(rb'(_seconds\\?": )[-+.e0-9]+', rb"\g<1>0", contents)


def read_outputs():
    paths = [
        path
        for name in ("out*", "model.*", "sae.*")
        for output_path in Path().glob(name)
        for path in (output_path, *output_path.rglob("*"))
    ]
    return {path: strip_timings(path.read_bytes()) for path in paths if path.is_file()}


def restore_outputs(files):
    for path in Path().glob("out*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path, contents in files.items():
        path.write_bytes(contents)
    for path in Path().glob("*.checkpoint"):
        path.unlink()


@pytest.mark.parametrize("job_spec", [*READ_JOBS, *WRITE_JOBS], ids=lambda job_spec: job_spec[:50])
def test_injected_fault_reports_error_and_preserves_previous_output(kindred, sample_directory, job_spec):
    shutil.copytree(sample_directory, ".", dirs_exist_ok=True)
    if WRITE_JOBS.get(job_spec):
        with FaultHarness(WRITE_JOBS[job_spec]) as setup_harness:
            assert setup_harness.run_with_fault(0)["status"] == 0
    before, failures = read_outputs(), []
    with FaultHarness(job_spec) as harness:
        harness.run_with_fault(0)
        restore_outputs(before)
        baseline, after = harness.run_with_fault(0), read_outputs()
        assert baseline["status"] == 0, baseline["message"]
        assert (after != before) == (job_spec in WRITE_JOBS)
        fault_numbers = range(1, baseline["calls"] + 1)
        sampled_faults = random.Random(0).sample(fault_numbers, min(MAX_SAMPLED_FAULTS, len(fault_numbers)))
        for fault_number in sorted({*fault_numbers[-60:], *sampled_faults}):
            if read_outputs() != before:
                restore_outputs(before)
            report, remaining = harness.run_with_fault(fault_number), read_outputs()
            if report["status"] == 0:
                is_valid = report["json"] == baseline["json"] and remaining == after
            else:
                remaining = {path: contents for path, contents in remaining.items() if path.suffix != ".checkpoint"}
                must_be_atomic = before.keys() - remaining.keys() or "--output=out." in job_spec
                is_atomic = not must_be_atomic or remaining in (before, after)
                files_are_complete = all(
                    contents in (before.get(path), after.get(path)) for path, contents in remaining.items()
                )
                is_valid = report["message"] and is_atomic and files_are_complete
            if not is_valid or report["open_files"] != baseline["open_files"]:
                failures.append((fault_number, report["failed_function"], report["message"]))
    assert not failures, f"{job_spec}: {failures}"
    assert harness.returncode == 0, "the harness leaked memory"
