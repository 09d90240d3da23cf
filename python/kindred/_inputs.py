"""NumPy's, pandas', SciPy's and PyTorch's objects as inputs of the library. Only NumPy is imported up front."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from kindred._training_rows import get_hashes

if TYPE_CHECKING:
    import pandas as pd

    from kindred._core import Handle

PathLike: TypeAlias = str | os.PathLike[str]
Features: TypeAlias = PathLike | npt.ArrayLike  # which DataFrames and tensors are
Table: TypeAlias = "PathLike | pd.DataFrame"

ORIGIN_KEY = "kindred_origin"  # in a DataFrame's attrs


class Input(NamedTuple):
    """A kd_input, which the extension module unpacks in this order. With only a name, it is a path or text."""

    name: bytes
    array: npt.NDArray[np.floating] | None = None
    table: list[tuple[bytes, bytes | npt.NDArray[np.float64], npt.NDArray[np.uint32]]] | None = None
    tasks: tuple[int, npt.NDArray[np.uintp], npt.NDArray[np.uint32], npt.NDArray[np.float32]] | None = None
    handle: Handle | None = None
    ids: bytes | None = None
    origin: str | None = None
    training_hashes: npt.NDArray[np.uint64] | None = None
    column_names: bytes | None = None


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_instance_of(value: object, module: str, name: str) -> bool:
    """Like isinstance(), without importing a module that the caller has not imported."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def is_frame(value: object) -> bool:
    return is_instance_of(value, "pandas", "DataFrame")


def split_inputs(value: Any) -> list[Any]:
    """Return the items of a list of inputs, or a list of the one input, which may itself be a list of rows."""
    if not isinstance(value, list | tuple) or isinstance(value, Input):
        return [value]
    are_inputs = all(is_path(part) or isinstance(part, Input) or getattr(part, "ndim", 0) >= 2 for part in value)
    return list(value) if are_inputs else [value]


def pack_strings(strings: Iterable[str], name: str) -> bytes:
    """Encode strings with a NUL after each."""
    parts = [*strings, ""]
    text = "\0".join(parts)
    if text.count("\0") != len(parts) - 1:
        raise ValueError(f"{name}: embedded null byte")
    return os.fsencode(text)


def get_ids(value: Any) -> list[str] | None:
    """Return the index of a DataFrame or a Series, unless it only counts the rows from 0."""
    if not (is_frame(value) or is_instance_of(value, "pandas", "Series")):
        return None
    index = value.index
    if is_instance_of(index, "pandas", "RangeIndex") and index.name is None and (index.start, index.step) == (0, 1):
        return None
    if index.nlevels > 1 or index.hasnans:
        raise ValueError("an index of ids needs one level, and no missing values")
    ids: list[str] = index.tolist()
    return ids if index.inferred_type == "string" else list(map(str, ids))


def pack_ids(ids: Iterable[object] | None, name: str) -> bytes | None:
    return None if ids is None else pack_strings(map(str, ids), name)


def _pack_column_names(value: Any, name: str) -> bytes | None:
    """Return the column labels of a DataFrame, unless they cannot tell its columns apart."""
    labels = [str(label).strip() for label in value.columns] if is_frame(value) else []
    are_usable = len(set(labels)) == len(labels) > 0 and all(len(label.splitlines()) == 1 for label in labels)
    return pack_strings(labels, name) if are_usable else None


def convert_to_numpy(value: Any) -> npt.NDArray[Any]:
    """Convert a tensor, a masked array or any array-like. Masked values become NaN."""
    if is_instance_of(value, "torch", "Tensor"):
        if value.device.type != "cpu":
            raise TypeError(f"the tensor is on {value.device}; move it with .cpu()")
        value = value.detach()
        return np.asarray(value.float() if value.is_floating_point() and value.element_size() < 4 else value)
    if np.ma.isMaskedArray(value):
        return np.asarray(np.ma.filled(value.astype(np.float64), np.nan))
    return np.asarray(value)


def convert_text(value: object) -> Input:
    return Input(os.fsencode(value if isinstance(value, str | os.PathLike) else str(value)))


def _extract_frame_values(frame: Any, name: str) -> npt.NDArray[np.float32]:
    dtypes = set(frame.dtypes.tolist())
    non_features = {label for label in ("Unnamed: 0", "id", "index") if label in frame.columns}
    if any(dtype.kind not in "biuf" for dtype in dtypes):
        non_features |= {label for label, dtype in frame.dtypes.items() if dtype.kind not in "biuf"}
    if non_features:
        raise ValueError(
            f"{name}: column {min(non_features, key=str)!r} is not a feature; if it holds the ids, make it the index"
        )
    return np.asarray(frame.to_numpy(np.float32, na_value=np.nan) if len(dtypes) > 1 else frame.to_numpy(np.float32))


def convert_features(value: Any, name: str, *, keeps_ids: bool = True) -> Input:
    """Convert a path or a matrix. A row-major float32 matrix is not copied."""
    if is_path(value):
        return convert_text(value)
    values = _extract_frame_values(value, name) if is_frame(value) else convert_to_numpy(value)
    if values.ndim != 2 or values.dtype.kind not in "biuf":
        raise ValueError(
            f"{name}: features are a dense matrix of numbers with a row per image, "
            f"not {values.dtype} of shape {list(values.shape)}"
        )
    origin = value.attrs.get(ORIGIN_KEY) if is_frame(value) else None
    return Input(
        os.fsencode(name),
        array=np.require(values, np.float32, ("C", "A")),
        ids=pack_ids(get_ids(value), name) if keeps_ids and len(values) > 0 else None,
        origin=json.dumps(origin) if origin else None,
        training_hashes=get_hashes(values.shape[1]),
        column_names=_pack_column_names(value, name),
    )


def convert_array(value: Any, name: str) -> Input:
    """Convert a path or a numeric array. A DataFrame's index becomes its ids. Contiguous floats are not copied."""
    if is_path(value):
        return convert_text(value)
    values = value.to_numpy(na_value=np.nan) if is_frame(value) and value.dtypes.nunique() > 1 else value
    array = convert_to_numpy(values)
    if array.dtype.kind not in "biufO":
        raise ValueError(f"{name}: the array holds {array.dtype}, and must be numeric")
    dtype = np.float32 if array.dtype.kind != "O" and np.can_cast(array.dtype, np.float32) else np.float64
    array = np.require(array, dtype, ("F" if array.flags.f_contiguous else "C", "A"))
    ids = pack_ids(get_ids(value), name)
    return Input(os.fsencode(name), array=array, ids=ids, column_names=_pack_column_names(value, name))


def _convert_levels(levels: Any, name: str) -> bytes | npt.NDArray[np.float64]:
    """Use numbers where a float64 holds them exactly, and otherwise text. A missing value is NaN or empty."""
    values, is_missing = np.asarray(levels), levels.isna()
    if values.dtype.kind in "biuf" and not (abs(values.astype(float)) >= 2**53).any():
        return np.where(is_missing, np.nan, values).astype(np.float64)
    return pack_strings(
        ("" if missing else str(level) for level, missing in zip(levels, is_missing, strict=True)), name
    )


def _convert_table(frame: Any, name: str) -> Input:
    if any(level is not None and level not in frame for level in frame.index.names):
        frame = frame.reset_index()
    if frame.shape[1] > 0 and frame.iloc[:, 0].hasnans:
        frame = frame.dropna(how="all")
    columns = []
    for label, column in frame.items():
        codes, levels = column.factorize(use_na_sentinel=False)
        columns.append((os.fsencode(str(label)), _convert_levels(levels, name), codes.astype(np.uint32)))
    return Input(os.fsencode(name), table=columns)


def convert_data(value: Any, name: str) -> Input:
    """Convert a path, a DataFrame as a table, or a numeric array."""
    return _convert_table(value, name) if is_frame(value) else convert_array(value, name)


def convert_tasks(value: Any, name: str) -> Input:
    """Convert a path, a Tasks object, or a matrix that SciPy can make sparse."""
    if is_path(value):
        return convert_text(value)
    import scipy.sparse

    has_ids = is_instance_of(value, "kindred", "Tasks")
    if not has_ids and not scipy.sparse.issparse(value):
        raise TypeError(f"{name} takes Tasks, a SciPy sparse matrix or a path, not {type(value).__name__}")
    matrix = scipy.sparse.csr_array(value.matrix if has_ids else value)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or matrix.shape[1] >= 2**32:
        raise ValueError(
            f"{name}: tasks are a sparse matrix of numbers, not {matrix.dtype} of shape {list(matrix.shape)}"
        )
    csr = (
        matrix.shape[1],
        matrix.indptr.astype(np.uintp),
        matrix.indices.astype(np.uint32),
        np.require(matrix.data, np.float32, ("C", "A")),
    )
    return Input(os.fsencode(name), tasks=csr, ids=pack_ids(value.ids, name) if has_ids else None)


def convert_ids(value: Any, name: str) -> Input:
    """Convert a path or an iterable of ids."""
    return convert_text(value) if is_path(value) else Input(os.fsencode(name), ids=pack_ids(value, name))
