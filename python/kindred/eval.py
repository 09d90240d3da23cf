"""Scoring representations against human data.

Every evaluation of the library is a function of this module, with the name that follows `kindred eval`.

Representations are features, or a dict that names them. The first is the baseline, and each other one is compared with
it. Rows are joined by id, so give DataFrames with the ids as their index, or `items` for whatever has none.
"""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from kindred import _core
from kindred._inputs import (
    Features,
    Input,
    PathLike,
    Table,
    convert_array,
    convert_data,
    convert_features,
    convert_text,
    convert_to_numpy,
    get_ids,
    is_frame,
    is_path,
    split_inputs,
)
from kindred._jobs import convert_feature_list, run_job
from kindred._options import document_options
from kindred._results import Result

if TYPE_CHECKING:
    from kindred._learner import Learner

Representations: TypeAlias = "Features | Mapping[str, Features]"

_EVALUATIONS = _core.list_evaluations()

__all__ = sorted(name for name, *_ in _EVALUATIONS)


def _convert_representations(representations: Iterable[Representations]) -> Iterator[Input | tuple[str, Input]]:
    for position, value in enumerate(representations, 1):
        if is_path(value):
            yield convert_text(value)
            continue
        named = value if isinstance(value, Mapping) else {f"representation {position}": value}
        for name, features in named.items():
            yield str(name), convert_features(features, str(name))


def _evaluate(
    job: str, data: Iterable[Input], representations: Iterable[Representations], options: dict[str, Any]
) -> Result:
    outputs = run_job(job, [*data, *_convert_representations(representations)], options)
    return Result(job, outputs.json, outputs.table or [])


@document_options("eval triplets")
def triplets(trials: Table | Any, *representations: Representations, **options: Any) -> Result:
    """Score how well cosine similarity predicts odd-one-out choices.

    Parameters
    ----------
    trials : DataFrame, array or path
        A table with the columns image1, image2, image3, choice and participant, or rows of three indices with the odd
        one last.
    *representations : features or dict of features
        The representations to score. The first is the baseline.
    **options
        See below.

    Returns
    -------
    Result
    """
    return _evaluate("eval triplets", [convert_data(trials, "trials")], representations, options)


@document_options("eval category")
def category(trials: Table, *representations: Representations, **options: Any) -> Result:
    """Score how well logistic regression on each representation predicts participants who learn a category.

    Parameters
    ----------
    trials : DataFrame or path
        Each participant's trials in order, with the image, its true category and the choice.
    *representations : features or dict of features
        The representations to score. The first is the baseline.
    **options
        See below.

    Returns
    -------
    Result
    """
    return _evaluate("eval category", [convert_data(trials, "trials")], representations, options)


@document_options("eval reward")
def reward(trials: Table, *representations: Representations, **options: Any) -> Result:
    """Score how well Bayesian ridge regression on each representation predicts participants who learn rewards.

    Parameters
    ----------
    trials : DataFrame or path
        Each participant's trials in order, with the two images, their rewards and the choice.
    *representations : features or dict of features
        The representations to score. The first is the baseline.
    **options
        See below.

    Returns
    -------
    Result
    """
    return _evaluate("eval reward", [convert_data(trials, "trials")], representations, options)


def _evaluate_participants(
    job: str, arrays: Any, representations: Iterable[Representations], options: dict[str, Any]
) -> Result:
    inputs = [convert_array(array, f"participant {number}") for number, array in enumerate(split_inputs(arrays), 1)]
    if not inputs:
        raise ValueError("the list of participants is empty")
    return _evaluate(job, inputs[:1], representations, options | {"responses": inputs[1:]})


@document_options("eval brain")
def brain(responses: Any, *representations: Representations, **options: Any) -> Result:
    """Score how well cross-validated ridge regression from each representation predicts fMRI voxels.

    Parameters
    ----------
    responses : array or path, or a list with one for each participant
        A matrix of trials by voxels, an array of shape [x, y, z, trials], a NIfTI, CIFTI or GIFTI file, a directory
        of such files, or the directory of THINGS-fMRI. The options `trials` and `voxels` give the tables that describe
        the rows and the columns. A DataFrame's index and column names are joined with those tables.
    *representations : features or dict of features
        The representations to score. The first is the baseline.
    **options
        See below.

    Returns
    -------
    Result
    """
    return _evaluate_participants("eval brain", responses, representations, options)


@document_options("eval rsa", without=["responses"])
def rsa(rdms: Any, *representations: Representations, **options: Any) -> Result:
    """Compute Spearman's correlation between each representation's dissimilarities and each participant's.

    Parameters
    ----------
    rdms : array, DataFrame or path, or a list of those
        Square or condensed dissimilarity matrices, with participants along the first axis. With the option `trials`,
        they are responses as for `brain`, from which the matrices are computed.
    *representations : features or dict of features
        The representations to score. The first is the baseline.
    **options
        See below.

    Returns
    -------
    Result
    """
    return _evaluate_participants("eval rsa", rdms, representations, options)


def _convert_labels(labels: Any) -> Any:
    if not is_path(labels) and np.ndim(labels) == 1:
        import pandas as pd

        ids = get_ids(labels)
        return pd.DataFrame({"label": convert_to_numpy(labels)} | ({"image": ids} if ids else {}))
    if is_frame(labels) and labels.shape[1] > 1 and labels.isin([0, 1]).all(axis=None):
        return convert_array(labels.astype(np.uint8), "labels")
    return labels


@document_options("eval geometry")
def geometry(
    *representations: Representations, reference: Features | None = None, labels: Any = None, **options: Any
) -> Result:
    """Measure each representation's CKA with a reference, its class separation, or both.

    Parameters
    ----------
    *representations : features or dict of features
        The representations to measure. The first is the baseline.
    reference : DataFrame, array or path, optional
        The representation to take linear CKA with.
    labels : Series, array, DataFrame or path, optional
        The images' classes: a Series by id, a label for each row, a table of image and label, or a matrix of 0 and 1
        with a column for each class.
    **options
        See below.

    Returns
    -------
    Result
    """
    inputs = {"reference": reference, "labels": _convert_labels(labels)}
    return _evaluate("eval geometry", [], representations, options | inputs)


def _evaluate_learner(job: str, learner: Learner | PathLike, features: Features, options: dict[str, Any]) -> Result:
    from kindred._learner import Learner

    if isinstance(learner, Learner):
        return _evaluate(job, learner._convert_inputs(features), [], options)
    return _evaluate(job, [convert_text(learner), *convert_feature_list(features, "features")], [], options)


@document_options("eval icl")
def icl(learner: Learner | PathLike, features: Features, **options: Any) -> Result:
    """Measure a learner's accuracy by trial, with its feedback and with that shuffled.

    Parameters
    ----------
    learner : Learner or path
        A fitted learner, or its file.
    features : DataFrame, array or path
        The images to draw episodes from, or their features. Of the learner's training features, only the rows that
        training held out are used.
    **options
        See below.

    Returns
    -------
    Result
    """
    return _evaluate_learner("eval icl", learner, features, options)


def _evaluate_tables(job: str, tables: Iterable[Table], options: dict[str, Any]) -> Result:
    tables = list(tables)
    names = ["table"] if len(tables) == 1 else [f"table {number}" for number in range(1, len(tables) + 1)]
    return _evaluate(job, map(convert_data, tables, names), [], options)


@document_options("compare")
def compare(*tables: Table, **options: Any) -> Result:
    """Compare models by each participant's negative log-likelihood (NLL) under them.

    Parameters
    ----------
    *tables : DataFrame or path
        Tables with the columns representation, participant and nll, such as `Result.table`.
    **options
        See below.

    Returns
    -------
    Result
    """
    return _evaluate_tables("compare", tables, options)


_PARAMETER_DESCRIPTIONS = {
    "data": "data : DataFrame, array or path\n    The human data.",
    "representations": "*representations : features or dict of features\n    The first is the baseline.",
    "learner": "learner : Learner or path\n    A fitted learner, or its file.",
    "features": "features : DataFrame, array or path\n    The images to evaluate it on, or their features.",
    "tables": "*tables : DataFrame or path\n    The models' scores.",
    "options": "**options\n    See below.",
}


def _create_function(name: str, job: str, subject: str, takes_data: bool, description: str) -> Callable[..., Result]:
    """Create the function of an evaluation from its descriptor in the library."""

    def evaluate_on_data(data: Any, *representations: Representations, **options: Any) -> Result:
        return _evaluate(job, [convert_data(data, "data")], representations, options)

    def evaluate_representations(*representations: Representations, **options: Any) -> Result:
        return _evaluate(job, [], representations, options)

    def evaluate_learner(learner: Learner | PathLike, features: Features, **options: Any) -> Result:
        return _evaluate_learner(job, learner, features, options)

    def evaluate_tables(*tables: Table, **options: Any) -> Result:
        return _evaluate_tables(job, tables, options)

    functions: dict[str, Callable[..., Result]] = {
        "representations": evaluate_on_data if takes_data else evaluate_representations,
        "learner": evaluate_learner,
        "data": evaluate_tables,
    }
    function = functions[subject]
    parameters = [_PARAMETER_DESCRIPTIONS[parameter] for parameter in inspect.signature(function).parameters]
    function.__name__ = function.__qualname__ = name
    function.__doc__ = "\n".join(
        [
            textwrap.fill(description, 116),
            "",
            "Parameters",
            "----------",
            *parameters,
            "",
            "Returns",
            "-------",
            "Result",
        ]
    )
    return document_options(job)(function)


if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Result]: ...


globals().update({entry[0]: _create_function(*entry) for entry in _EVALUATIONS if entry[0] not in globals()})
