"""A check of the memory limit, which runs on import and must precede that of the extension.

OpenBLAS allocates a buffer for each thread when it is loaded, and never returns if it cannot. cli/startup.c has the
same check for the command.
"""

import mmap
import os
import re
import resource

import numpy  # noqa: F401  (loaded first, so that the check counts its memory)

_BLAS_BUFFER_MEBIBYTES, _MAX_BLAS_THREAD_COUNT = 128, 64
_LIBRARY_MEBIBYTES = 256  # an upper bound on the address space of the extension's libraries


def _check_memory_limit() -> None:
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    if all(limit == resource.RLIM_INFINITY for limit in limits):
        return
    thread_count = min(os.sysconf("SC_NPROCESSORS_CONF"), _MAX_BLAS_THREAD_COUNT)
    if requested := re.match(r"\s*([1-9]\d*)", os.environ.get("OMP_NUM_THREADS", "")):
        thread_count = min(thread_count, int(requested[1]))
    mebibytes = _LIBRARY_MEBIBYTES + thread_count * _BLAS_BUFFER_MEBIBYTES
    try:
        mmap.mmap(-1, mebibytes << 20, mmap.MAP_PRIVATE).close()
    except OSError:
        raise MemoryError(
            f"out of memory: Kindred needs {mebibytes} MiB to load, including {_BLAS_BUFFER_MEBIBYTES} for each "
            "thread. Raise the limit (`ulimit -v` or `-d`), or lower OMP_NUM_THREADS."
        ) from None


_check_memory_limit()
