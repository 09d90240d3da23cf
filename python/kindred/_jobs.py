"""Running one of the library's jobs."""

from __future__ import annotations

import inspect
import json
import operator
import os
import sys
import time
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kindred import _abandoned_calls, _core
from kindred._inputs import ORIGIN_KEY, Input, convert_features, is_path, split_inputs
from kindred._options import convert_options
from kindred._training_rows import record_hashes

if TYPE_CHECKING:
    from kindred._core import Call, ColumnData, FeatureData, Handle, TaskData

_PROGRESS_DELAY_SECONDS = 1.0


class Outputs(NamedTuple):
    json: dict[str, Any]
    features: list[Any]  # DataFrames where they have ids, and otherwise arrays
    handle: Handle | None
    tasks: TaskData | None
    table: list[ColumnData] | None


class _ProgressBar:
    """Shows the stages of a job that has run for longer than _PROGRESS_DELAY_SECONDS."""

    def __init__(self, is_quiet: bool) -> None:
        self.start_time, self.is_quiet = time.monotonic(), is_quiet
        self.bar: Any = None

    def update(self, stage: bytes, unit: bytes, done: int, total: int) -> None:
        if self.is_quiet or not stage or time.monotonic() - self.start_time < _PROGRESS_DELAY_SECONDS:
            return
        description = stage.decode(errors="replace")
        if self.bar is None or self.bar.desc != description or done < self.bar.n:
            from tqdm import tqdm

            self.close()
            self.bar = tqdm(
                desc=description, total=total, initial=done, unit=f" {unit.decode()}", unit_scale=True, leave=False
            )
        self.bar.update(done - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


def emit_warning(text: str) -> None:
    """Warn from the line that called the package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(text, stacklevel=level)


def _get_default_thread_count() -> int:
    """Return 1 in a worker process, since workers that each took every core would be slower. 0 leaves it to OpenMP."""
    multiprocessing = sys.modules.get("multiprocessing")
    return 1 if multiprocessing and multiprocessing.parent_process() and "OMP_NUM_THREADS" not in os.environ else 0


def wrap_features(data: FeatureData) -> Any:
    """Return a DataFrame if the features have ids, and otherwise an array. Both share the library's memory."""
    buffer, shape, ids, origin, training_hashes = data
    if training_hashes:
        record_hashes(shape[1], training_hashes)
    values = np.ndarray(shape, np.float32, buffer)
    if ids is None:
        return values
    import pandas as pd

    frame = pd.DataFrame(values, pd.Index(ids, name="id"), copy=False)
    if origin:
        frame.attrs[ORIGIN_KEY] = json.loads(origin)
    return frame


def convert_feature_list(value: Any, name: str, *, keeps_ids: bool = True) -> list[Input]:
    """Convert features or images, or a list of them to stack."""
    parts = split_inputs(value)
    return [
        convert_features(part, f"{name}[{index}]" if len(parts) > 1 else name, keeps_ids=keeps_ids)
        for index, part in enumerate(parts)
    ]


def run_job(
    job: str, operands: Iterable[Input | tuple[str, Input]], options: Mapping[str, Any], *, keeps_outputs: bool = True
) -> Outputs:
    """Run `job`. An operand may be a pair of a representation's name and its input."""
    keywords = dict(options)
    seed, thread_count = (operator.index(keywords.pop(keyword, None) or 0) for keyword in ("seed", "threads"))
    if not 0 <= seed < 2**63:
        raise ValueError(f"seed must be a whole number from 0 to 2**63 - 1, not {seed}")
    progress_bar = _ProgressBar(keywords.pop("quiet", False))
    warning_lists: list[str] = []
    abandoned_calls: list[Call] = []
    output = os.fsdecode(os.path.realpath(keywords["output"])) if is_path(keywords.get("output")) else None
    _abandoned_calls.wait_for_output(output)
    try:
        text, matrices, handle, tasks, table = _core.run_job(
            job,
            [(None, operand) if isinstance(operand, Input) else operand for operand in operands],
            convert_options(job, keywords),
            seed,
            min(thread_count or _get_default_thread_count(), 2**31 - 1),
            keeps_outputs,
            progress_bar.update,
            warning_lists,
            abandoned_calls,
        )
    finally:
        _abandoned_calls.add_calls(abandoned_calls, output)
        progress_bar.close()
        for warning_list in warning_lists:
            for warning in json.loads(warning_list):
                emit_warning(warning)
    return Outputs(json.loads(text), list(map(wrap_features, matrices)), handle, tasks, table)
