"""The rows that this process has projected from training images, so that an evaluation can say so.

They are known by the hashes of their values, because an attribute would not survive the copies, selections and
conversions that arrays and DataFrames go through before they are evaluated.
"""

from __future__ import annotations

import threading

import numpy as np
import numpy.typing as npt

_lock = threading.Lock()
_pending: dict[int, set[bytes]] = {}  # by the width of the rows
_merged: dict[int, npt.NDArray[np.uint64]] = {}


def record_hashes(width: int, hashes: bytes) -> None:
    """Remember `hashes`, which are packed uint64 values, for rows of `width` columns."""
    with _lock:
        _pending.setdefault(width, set()).add(hashes)


def get_hashes(width: int) -> npt.NDArray[np.uint64] | None:
    """Return the recorded hashes for rows of `width` columns in ascending order, or None if there are none."""
    if width in _pending:
        with _lock:
            hashes = np.frombuffer(b"".join(_pending.get(width, ())), np.uint64)
            _merged[width] = np.union1d(_merged.get(width, hashes), hashes)
            _pending.pop(width, None)
    return _merged.get(width)
