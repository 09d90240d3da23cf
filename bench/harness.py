"""Times processes and calls. As a program, it times the command in its arguments: see time_command()."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

BUILD_DIRECTORY = Path(__file__).resolve().parents[1] / "build"
MIN_TOTAL_SECONDS, MAX_REPEAT_COUNT = 0.5, 9


@dataclass
class Measurement:
    seconds: float
    result: Any
    gigabytes: float = 0


def measure_fastest(measure: Callable[[], Measurement]) -> Measurement:
    """Returns the fastest measurement. Short runs are repeated, up to MAX_REPEAT_COUNT times."""
    runs = [measure()]
    while len(runs) < MAX_REPEAT_COUNT and (
        sum(run.seconds for run in runs) < MIN_TOTAL_SECONDS or (len(runs) < 2 and runs[0].seconds < 2)
    ):
        runs.append(measure())
    return min(runs, key=lambda run: run.seconds)


def time_call(call: Callable[[], Any]) -> Measurement:
    def measure_once() -> Measurement:
        start_time = time.perf_counter()
        result = call()
        return Measurement(time.perf_counter() - start_time, result)

    time.sleep(0.2)  # until another library's threads have stopped spinning
    return measure_fastest(measure_once)


def time_command(*command: object) -> Measurement:
    """Times a command that prints JSON.

    A small intermediate process starts it, because a child inherits its parent's peak memory.
    """
    arguments = [sys.executable, "-S", __file__, *map(str, command)]
    return Measurement(**json.loads(subprocess.check_output(arguments)))


def _measure_process() -> Measurement:
    start_time = time.perf_counter()
    with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(output)
    result_json = "".join(line for line in output.splitlines() if not line.startswith("kindred: "))
    return Measurement(time.perf_counter() - start_time, json.loads(result_json or "null"), usage.ru_maxrss / 2**20)


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    print(json.dumps(asdict(measure_fastest(_measure_process))))
