"""Fixtures that run the command, and small data sets that several test files share."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import BUILD_DIRECTORY, save_features, save_pixel_encoder


class Command:
    """Runs `program` in `directory`. Calling an instance waits for the process and asserts its exit code."""

    def __init__(self, program, directory):
        self.program, self.directory = program, directory

    def start(self, *arguments, env=None, **options):
        sanitizer_options = {"ASAN_OPTIONS": "exitcode=70:allocator_may_return_null=1", "UBSAN_OPTIONS": "exitcode=70"}
        return subprocess.Popen(
            [self.program, *map(str, arguments)],
            cwd=self.directory,
            env=os.environ | sanitizer_options | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            **options,
        )

    def __call__(self, *arguments, exit_code=0, **options):
        process = self.start(*arguments, **options)
        try:
            stdout, stderr = process.communicate(timeout=300)
        finally:
            process.kill()
        assert process.returncode == exit_code, stderr
        return subprocess.CompletedProcess(arguments, exit_code, stdout, stderr)

    def json(self, *arguments, **options):
        """Runs the command with --json and returns the parsed result."""
        return json.loads(self(*arguments, "--json", "--quiet", **options).stdout)

    def read_files(self):
        return {path: path.read_bytes() for path in self.directory.rglob("*") if path.is_file()}

    def assert_fails(self, *arguments, expected_messages, exit_code=1, **options):
        """Asserts that the command prints one error containing all `expected_messages` and modifies no file."""
        files_before = self.read_files()
        result = self(*arguments, "--quiet", exit_code=exit_code, **options)
        assert result.stdout == ""
        assert result.stderr.count("kindred: ") == 1, result.stderr
        for message in expected_messages:
            assert message in result.stderr
        assert self.read_files() == files_before


@pytest.fixture
def kindred(tmp_path, monkeypatch):
    """The command built with ASan and UBSan, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    return Command(BUILD_DIRECTORY / "sanitized/kindred", tmp_path)


@pytest.fixture
def release_command(kindred):
    """The release build of the command, in the same working directory as `kindred`."""
    return Command(BUILD_DIRECTORY / "kindred", kindred.directory)


@pytest.fixture(scope="session")
def data_directory():
    if not os.environ.get("KINDRED_DATA"):
        pytest.skip("needs the real data: set KINDRED_DATA")
    return Path(os.environ["KINDRED_DATA"]).resolve()


@pytest.fixture(scope="session")
def expected_results(data_directory):
    """The reference scores for the real data."""
    return json.loads((data_directory.parent / "expected/evaluations.json").read_text())


@pytest.fixture(scope="session")
def pixel_encoder(tmp_path_factory):
    """An encoder whose layer 0 features are its 16 x 16 input pixels, cropped after a resize to 19."""
    return save_pixel_encoder(tmp_path_factory.mktemp("pixels"))


@pytest.fixture
def photo_features(kindred):
    """Simulated features of 600 images in 12 clusters, saved as photos.npy."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(12, 20))[rng.integers(12, size=600)] + 0.5 * rng.normal(size=(600, 20))
    return save_features("photos.npy", values)
