"""Whole studies, and their data."""

from collections.abc import Mapping
from typing import Any

from kindred._inputs import PathLike, convert_text
from kindred._jobs import run_job
from kindred._options import document_options
from kindred._results import Study


@document_options("run")
def run(
    study: PathLike, output: PathLike | None = None, *, set: Mapping[str, Any] | None = None, **options: Any
) -> Study:
    """Run a study: extract, train and evaluate all that its file asks for, and write a report.

    Parameters
    ----------
    study : path
        The study's YAML file.
    output : path, optional
        The directory for the report, the models and the cache. Only `dry_run=True` goes without it.
    set : dict, optional
        Settings that every learner gets, as in `{"steps": 20}`.
    **options
        See below.

    Returns
    -------
    Study
    """
    settings = [f"{key.replace('_', '-')}={value}".removesuffix("=True") for key, value in (set or {}).items()]
    return Study("run", run_job("run", [convert_text(study)], options | {"output": output, "set": settings}).json)


@document_options("demo")
def demo(output: PathLike | None = None, **options: Any) -> Study:
    """Run a study on simulated data. Nothing is downloaded.

    Parameters
    ----------
    output : path, optional
        The directory to write to. The default is kindred-demo.
    **options
        See below.

    Returns
    -------
    Study
    """
    return Study("run", run_job("demo", [], options | {"output": output}).json)


@document_options("fetch")
def fetch(*data_sets: str, **options: Any) -> dict[str, Any]:
    """Download the paper's public data sets.

    Parameters
    ----------
    *data_sets : str
        Their names, or "all". Without a name, the data sets are only listed.
    **options
        See below.

    Returns
    -------
    dict
        The directory under "data", and each set's state under "data_sets".
    """
    return run_job("fetch", map(convert_text, data_sets), options).json
