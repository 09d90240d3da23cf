"""How jobs scale over MPI ranks. usage: scaling.py FEATURES IMAGE_DIRECTORY"""

import contextlib
import sys
import tempfile
from pathlib import Path

import simulate
from harness import BUILD_DIRECTORY, Measurement, print_row, time_command


def time_on_ranks(rank_count: int, *arguments: object) -> Measurement:
    command = (BUILD_DIRECTORY / "kindred", *arguments, "--threads", 1, "--json", "--quiet")
    return time_command("mpirun", "--allow-run-as-root", "-n", rank_count, *command)


def benchmark_two_ranks(features_path: Path, images: list[Path]) -> None:
    train = ("train", features_path, "-o", "model.safetensors", "--validation-episodes", 1)
    jobs: dict[str, tuple[object, ...]] = {
        "`train --recipe paper`, batch 4,096": (*train, "--recipe", "paper", "--steps", 4),
        "the same at batch 256": (*train, "--recipe", "paper", "--batch", 256, "--steps", 30),
        "default `train` at batch 4,096": (*train, "--batch", 4096, "--steps", 10),
        "default `train`, batch 32": train,
        "`extract`": ("extract", *images, "-o", "x.npy"),
    }
    for job, arguments in jobs.items():
        one_rank, two_ranks = (time_on_ranks(rank_count, *arguments).result for rank_count in (1, 2))
        key = f"{arguments[0]}_seconds"
        exchange_cells = (
            (f"{two_ranks['gradient_bytes'] / 1e6:.2g} MB", f"{two_ranks['exchange_seconds'] / two_ranks[key]:.1%}")
            if "steps" in two_ranks
            else ()
        )
        print_row(job, f"{one_rank[key] / two_ranks[key]:.1f}x", *exchange_cells)
    Path("study.yaml").write_text(f"seeds: [0, 1, 2, 3]\ntraining: {{images: {features_path}}}\n")
    one_rank, two_ranks = (
        time_on_ranks(rank_count, "run", "study.yaml", "-o", f"out{rank_count}").seconds for rank_count in (1, 2)
    )
    print_row("`run`, four seeds", f"{one_rank / two_ranks:.1f}x")


def benchmark_shards() -> None:
    """Times one rank's shard of a paper-sized step, for rank counts that exceed one machine."""
    simulate.make_features(118_287, 768)
    simulate.make_tasks(118_287, 7000, 64)
    for rank_count in (1, 4, 16, 64, 256):
        run = time_command(BUILD_DIRECTORY / "share", "x.npy", "tasks.npz", rank_count)
        print_row(str(rank_count), f"{run.result:.3g} s", f"{run.gigabytes:.2g} GB")


if __name__ == "__main__":
    features, directory = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        benchmark_two_ranks(features, sorted(directory.iterdir())[:256])
        benchmark_shards()
