"""The task matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kindred import _core
from kindred._inputs import PathLike, convert_tasks, convert_text
from kindred._jobs import run_job

if TYPE_CHECKING:
    from kindred._core import TaskData


def unpack_tasks(data: TaskData | None) -> tuple[Any, list[str] | None]:
    """Return the sparse matrix and the ids."""
    import scipy.sparse

    assert data is not None
    shape, row_starts, column_indices, values, ids = data
    indptr = np.frombuffer(row_starts, np.intp)
    index_dtype = np.int32 if max(indptr[-1], *shape) < 2**31 else np.int64
    indices = np.frombuffer(column_indices, np.uint32).astype(index_dtype)
    return scipy.sparse.csr_array((np.frombuffer(values, np.float32), indices, indptr.astype(index_dtype)), shape), ids


@dataclass(frozen=True)
class Tasks:
    """The tasks that a learner is trained on.

    Parameters
    ----------
    matrix : sparse matrix
        A row for each image and a column for each latent. A non-zero entry makes the image a positive of that task.
    ids : list of str, optional
        The id of each row.
    """

    matrix: Any
    ids: Sequence[str] | None = None

    def save(self, path: PathLike) -> None:
        """Write the tasks as `kindred sae encode` does, with their ids in a sidecar file.

        Parameters
        ----------
        path : path
            The file to write. It ends in .npz.
        """
        if Path(path).suffix != ".npz":
            raise ValueError(f"{path}: tasks are written as .npz, so the name must end in that")
        run_job("convert", [convert_tasks(self, "the tasks")], {"output": path}, keeps_outputs=False)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read tasks.

        Parameters
        ----------
        path : path
            A SciPy sparse matrix (.npz), or the HDF5 file of the paper's code.

        Returns
        -------
        Tasks
        """
        return cls(*unpack_tasks(_core.load_tasks(convert_text(path).name)))
