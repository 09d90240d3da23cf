"""Extracting, reading and writing features."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from kindred._inputs import Features, PathLike, convert_text
from kindred._jobs import convert_feature_list, run_job
from kindred._options import document_options

if TYPE_CHECKING:
    import numpy as np
    import numpy.typing as npt
    import pandas as pd


@document_options("extract")
def extract(
    images: PathLike | Sequence[PathLike],
    encoder: PathLike | None = None,
    pool: str | Sequence[str] | None = None,
    **options: Any,
) -> Any:
    """Compute an encoder's features of images.

    Parameters
    ----------
    images : path or list of paths
        Image files, or directories that are searched for them.
    encoder : str or path, optional
        A short name ("clip", "dinov3", "siglip2" or "mae"), a Hugging Face name or a directory. The default is the
        encoder of the bundled model.
    pool : str or list of str, optional
        How tokens become one row: "cls", "mean" or "head", optionally with a layer, as in "cls:6". A list gives several
        matrices from one pass.
    **options
        See below. With `output`, an interrupted call resumes where it stopped.

    Returns
    -------
    DataFrame or list of DataFrame
        A row for each image, indexed by its relative path. It is a list if `pool` is one.
    """
    is_list = pool is not None and not isinstance(pool, str)
    paths = images if isinstance(images, Iterable) and not isinstance(images, str) else [images]
    pools = ",".join(pool or ()) if is_list else pool
    matrices = run_job("extract", map(convert_text, paths), options | {"encoder": encoder, "pool": pools}).features
    return matrices if is_list or len(matrices) > 1 else matrices[0]


@document_options("convert")
def load(*paths: PathLike, **options: Any) -> pd.DataFrame | npt.NDArray[np.float32]:
    """Read features.

    Parameters
    ----------
    *paths : path
        Files in any format that the command reads. Their rows are stacked.
    **options
        See below.

    Returns
    -------
    DataFrame or ndarray
        A DataFrame indexed by id if the features have ids, and otherwise an array.
    """
    return run_job("convert", convert_feature_list(list(paths), "features"), options).features[0]


@document_options("convert", without=["output"])
def save(features: Features, path: PathLike, **options: Any) -> None:
    """Write features with their ids and their origin.

    Parameters
    ----------
    features : DataFrame, array or path, or a list of those
        The features. A list is stacked.
    path : path
        The file to write. It ends in .npy, .h5 or .csv.
    **options
        See below.
    """
    run_job("convert", convert_feature_list(features, "features"), options | {"output": path}, keeps_outputs=False)


def info(path: PathLike) -> dict[str, Any]:
    """Validate and describe any file that Kindred reads.

    Parameters
    ----------
    path : path
        Features, tasks, an SAE, a model, a checkpoint, ids, a table or images.

    Returns
    -------
    dict
        The JSON of `kindred info`. Its "kind" says what the file holds.
    """
    return run_job("info", [convert_text(path)], {}).json
