"""Times every feature through the command and through Python, against its peer: `make bench [ONLY="NAME..."]`."""

import contextlib
import functools
import sys
import tempfile
import warnings

from cases import BENCHMARKS, Case
from harness import BUILD_DIRECTORY, print_row, time_call, time_command


@functools.cache
def measure_import_seconds(modules: str) -> float:
    return time_command(sys.executable, "-c", f"import {modules}").seconds


def format_duration(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 0.0995 else (1000 * seconds, "ms")
    return f"{float(f'{value:.2g}'):,g} {unit}"


def format_speedup(peer_seconds: float, kindred_seconds: float) -> str:
    text = f"{float(f'{peer_seconds / kindred_seconds:.2g}'):,g}x"
    return text if peer_seconds >= kindred_seconds else f"**{text}**"


def run_case(job: str, size: str, case: Case) -> None:
    command, python = (
        time_command(BUILD_DIRECTORY / "kindred", *case.command.split(), "--json", "--quiet"),
        time_call(case.python),
    )
    peer_seconds = script_seconds = case.peer()
    if case.uses_train_seconds:
        command.seconds, python.seconds = command.result["train_seconds"], python.result.record_["train_seconds"]
    else:
        script_seconds += measure_import_seconds(case.imports) + time_call(case.read_inputs).seconds
    print_row(
        job,
        size,
        format_duration(command.seconds),
        format_speedup(script_seconds, command.seconds),
        format_duration(python.seconds),
        format_speedup(peer_seconds, python.seconds),
        f"{command.gigabytes * 1000:,.0f} MB",
    )


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"Unknown: {' '.join(unknown)}. There are: {' '.join(BENCHMARKS)}.")
    warnings.simplefilter("ignore")
    peaks = time_command(BUILD_DIRECTORY / "peak").result
    print("Peak:", ", ".join(f"{rate / 1e9:,.0f} GFLOP/s in {kind}" for kind, rate in peaks.items()), end="\n\n")
    print_row("job; peer", "size", "command", "beside the peer's script", "Python", "beside the peer's call", "memory")
    print_row(*["---"] * 7)
    for name in sys.argv[1:] or BENCHMARKS:
        job, sizes = BENCHMARKS[name]
        for position, (size, make_case) in enumerate(sizes.items()):
            with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
                run_case("" if position else job, size, make_case())
