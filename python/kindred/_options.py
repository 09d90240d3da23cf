"""A job's options as keywords. The library's tables define them."""

import functools
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kindred import _core
from kindred._inputs import (
    Input,
    convert_data,
    convert_features,
    convert_ids,
    convert_tasks,
    convert_text,
    split_inputs,
)

Function = TypeVar("Function", bound=Callable[..., Any])


class Option(NamedTuple):
    name: str  # as on the command line
    type: str
    placeholder: str | None
    help: str
    repeats: bool


_CONVERTERS: dict[str, Callable[[Any, str], Input]] = {
    "data": convert_data,
    "features": convert_features,
    "tasks": convert_tasks,
    "ids": convert_ids,
}

_TYPE_DESCRIPTIONS = {
    "switch": "bool",
    "count": "int",
    "number": "float",
    "text": "str or path",
    "selector": "str",
    "path": "path",
    "data": "path, DataFrame or array",
    "features": "path, DataFrame or array",
    "tasks": "path, Tasks or sparse matrix",
    "ids": "path or list of str",
}

_COMMON_PARAMETERS = {
    "seed": ("int", "The seed of every random draw (default 0)."),
    "threads": ("int", "The number of threads (default: as many as OpenMP would use)."),
    "quiet": ("bool", "Show no progress bar."),
}


@functools.cache
def get_options(job: str) -> dict[str, Option]:
    """Return the job's options by keyword."""
    return {entry[0].replace("-", "_"): Option(*entry) for entry in _core.list_options(job)}


def _convert_value(option: Option, keyword: str, value: Any) -> Input:
    if isinstance(value, Input):
        return value
    if option.type in _CONVERTERS:
        return _CONVERTERS[option.type](value, keyword)
    if option.type == "choice" and isinstance(value, bool | np.bool_):
        return Input(b"yes" if value else b"no")
    return convert_text(value)


def convert_options(job: str, keywords: Mapping[str, Any]) -> list[tuple[str, Input | None]]:
    """Convert keywords for _core.run_job(). A value of None leaves its option out."""
    converted: list[tuple[str, Input | None]] = []
    for keyword, value in keywords.items():
        option = get_options(job).get(keyword.replace("-", "_"))
        if option is None:
            known = ", ".join([*get_options(job), *_COMMON_PARAMETERS])
            raise TypeError(f"unknown option {keyword!r}; the options are {known}")
        if value is None:
            continue
        if option.type != "switch":
            parts = split_inputs(value) if option.repeats else [value]
            converted += [(option.name, _convert_value(option, keyword, part)) for part in parts]
        elif not isinstance(value, bool | np.bool_):
            raise TypeError(f"{keyword} takes True or False, not {value!r}")
        elif value:
            converted.append((option.name, None))
    return converted


def _describe_option(option: Option) -> tuple[str, str]:
    if option.type == "choice":
        type_description = "{" + ", ".join(map(repr, str(option.placeholder).split("|"))) + "}"
    else:
        type_description = _TYPE_DESCRIPTIONS[option.type]
    text = re.sub(r"--([a-z-]+)", lambda flag: f"`{flag[1].replace('-', '_')}`", option.help)
    text = text.removesuffix("; may be repeated")
    return type_description + (", or a list" if option.repeats else ""), f"{text[0].upper()}{text[1:]}."


def document_options(job: str, without: Iterable[str] = ()) -> Callable[[Function], Function]:
    """Append the job's options to a function's docstring, apart from its own parameters and those in `without`."""

    def decorate(function: Function) -> Function:
        documented = {*inspect.signature(function).parameters, *without}
        entries = {keyword: _describe_option(option) for keyword, option in get_options(job).items()}
        lines = ["", "", "Other Parameters", "----------------"]
        for keyword, (type_description, text) in (entries | _COMMON_PARAMETERS).items():
            if keyword not in documented:
                lines += [f"{keyword} : {type_description}", textwrap.indent(text, "    ")]
        function.__doc__ = inspect.cleandoc(function.__doc__ or "") + "\n".join(lines)
        return function

    return decorate
