"""The Python package together with other libraries, threads, signals and worker processes."""

import os
import subprocess
import sys

import pytest
from support import BUILD_DIRECTORY

FIT_SOURCE = """
def fit(seed=0, steps=20, **options):
    import kindred, numpy
    learner = kindred.Learner(seed=seed, allow_small=True, trials=16, width=16, heads=2, steps=steps, **options)
    return learner.fit(numpy.load("photos.npy")).weight.tobytes()
"""


def run_python(script):
    path = BUILD_DIRECTORY / "python"
    command = [sys.executable, "-c", FIT_SOURCE + script]
    process = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(path)}, capture_output=True, text=True, timeout=120
    )
    assert process.returncode == 0, process.stderr
    return process


@pytest.mark.parametrize("import_order", ["kindred, numpy, h5py, torch", "torch, h5py, numpy, kindred"])
def test_package_coexists_with_other_libraries_and_preserves_thread_counts(photo_features, import_order):
    run_python(f"""
import {import_order}, multiprocessing, threadpoolctl
kindred.Learner
torch.set_num_threads(3)
before = threadpoolctl.threadpool_info()
x = torch.rand(300, 300)
product, first = x @ x, fit(threads=2)
kindred.save(x, "x.h5", threads=1)
with h5py.File("x.h5") as file:
    assert (kindred.load("x.h5") == x.numpy()).all() and (next(iter(file.values()))[:] == x.numpy()).all()
assert (torch.get_num_threads(), threadpoolctl.threadpool_info()) == (3, before)
assert torch.equal(x @ x, product) and fit(threads=2) == first
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply(fit, (), dict(threads=2)) == first
""")


def test_fit_works_in_forked_spawned_and_threaded_workers(photo_features):
    run_python("""
import joblib
expected = [fit(seed, threads=1) for seed in range(4)]
for backend in ("multiprocessing", "loky", "threading"):
    threads = None if backend == "multiprocessing" else 1
    assert joblib.Parallel(2, backend)(joblib.delayed(fit)(seed, threads=threads) for seed in range(4)) == expected
""")


def test_fit_reports_progress_releases_gil_and_stops_on_sigint(photo_features):
    process = run_python("""
import io, os, signal, sys, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
expected, sys.stderr = fit(), io.StringIO()
def interrupt():
    while "episodes/s" not in sys.stderr.getvalue():
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt).start()
try:
    fit(steps=10**8)
except KeyboardInterrupt:
    print(fit() == expected, sys.stderr.getvalue())
""")
    assert process.stdout.startswith("True")
    assert "meta-learning" in process.stdout


def test_extension_inherits_library_path_of_interpreter():
    """With a RUNPATH, it would load the system's libcrypto together with the libssl of a conda interpreter."""
    (extension,) = BUILD_DIRECTORY.glob("python/kindred/_core*.so")
    dynamic_section = subprocess.run(["readelf", "-d", extension], check=True, capture_output=True, text=True).stdout
    assert "libcrypto" in dynamic_section
    assert "RUNPATH" not in dynamic_section
