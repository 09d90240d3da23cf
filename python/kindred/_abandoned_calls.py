"""Jobs that were interrupted in a long computation, and run in the background until it ends."""

from __future__ import annotations

import atexit
import os
import time
from typing import TYPE_CHECKING

from kindred import _core

if TYPE_CHECKING:
    from kindred._core import Call

_POLL_INTERVAL_SECONDS = 0.01

# Maps each call to the absolute path of its output, or to None.
_outputs: dict[Call, str | None] = {}


def add_calls(calls: list[Call], output: str | None) -> None:
    _outputs.update(dict.fromkeys(calls, output))


def release_ended_calls() -> None:
    for call in list(_outputs):
        if _core.release_call(call):
            _outputs.pop(call, None)


def wait_for_output(output: str | None) -> None:
    """Wait until no abandoned call has `output`, since it may hold a lock or write a checkpoint there."""
    release_ended_calls()
    while output and output in _outputs.values():
        time.sleep(_POLL_INTERVAL_SECONDS)
        release_ended_calls()


def _prepare_exit() -> None:
    release_ended_calls()
    if _outputs:
        _core.skip_library_destructors()


atexit.register(_prepare_exit)
os.register_at_fork(after_in_child=_outputs.clear)
