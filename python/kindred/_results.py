"""What evaluations and studies return."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from kindred import _core

if TYPE_CHECKING:
    import pandas as pd

    from kindred._core import ColumnData

_NAME_COLUMNS = ("representation", "participant", "evaluation", "part", "encoder", "roi")


def _read_csv(contents: bytes) -> pd.DataFrame:
    """Names stay text, and lose the apostrophe that keeps a spreadsheet from running them as formulas."""
    import pandas as pd

    dtypes = dict.fromkeys(_NAME_COLUMNS, str)
    table = pd.read_csv(io.BytesIO(contents), dtype=dtypes, keep_default_na=False, na_values=[""])
    for name in set(_NAME_COLUMNS).intersection(table.columns):
        table[name] = table[name].str.replace(r"^'(?=[-=+@\t\r])", "", regex=True)
    return table


def _expand_column(column: ColumnData) -> npt.NDArray[Any]:
    """Return a value for each row. Whole numbers become integers, or text if they are names."""
    name, levels, codes = column
    values: npt.NDArray[Any] = np.array(levels, object) if isinstance(levels, list) else np.frombuffer(levels)
    if values.dtype != object and (abs(values) < 2**53).all() and (values == np.round(values)).all():
        values = values.astype(np.int64)
    if values.dtype != object and name in _NAME_COLUMNS:
        values = values.astype(str).astype(object)
    return values if codes is None else values[np.frombuffer(codes, np.uint32)]


class _JobOutput(Mapping[str, Any]):
    """A command's JSON, which prints as the command's text."""

    def __init__(self, job: str, output: dict[str, Any]) -> None:
        self._job, self._output = job, output

    def __getitem__(self, key: str) -> Any:
        return self._output[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._output)

    def __len__(self) -> int:
        return len(self._output)

    def __repr__(self) -> str:
        return _core.format_output(self._job, json.dumps(self._output)).rstrip()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles of version 0.1 have the JSON under another key, and the tidy table as CSV."""
        if "_answer" in state:
            contents = state.get("_table")
            columns = {name: column.to_numpy() for name, column in _read_csv(contents).items()} if contents else {}
            state = {"_job": state["_job"], "_output": state["_answer"], "_columns": columns}
        self.__dict__.update(state)


class Result(_JobOutput):
    """The result of an evaluation. The functions of `kindred.eval` create it.

    It is a mapping with the keys of the command's JSON, and prints as the command's tables.

    Parameters
    ----------
    job : str
        The command, such as "eval triplets".
    output : dict
        Its JSON.
    columns : list
        The columns of its tidy table.
    """

    def __init__(self, job: str, output: dict[str, Any], columns: list[ColumnData]) -> None:
        super().__init__(job, output)
        self._columns = {column[0]: _expand_column(column) for column in columns}

    def to_frame(self, key: str | None = None) -> pd.DataFrame:
        """Return one of the result's lists as a table.

        Parameters
        ----------
        key : str, optional
            The list, such as "comparisons", "pairs" or "groups". The default is the scores of the representations.

        Returns
        -------
        DataFrame
            A row for each entry, indexed by name. The interval of `r2` becomes `r2_low` and `r2_high`, and so on. Each
            ROI's score is a column.
        """
        import pandas as pd

        rows = []
        for entry in self[key or ("representations" if "representations" in self else "conditions")]:
            row = {}
            for name, value in entry.items():
                if name.endswith("_interval") and not isinstance(value, dict) and "by_trial" not in name:
                    stem = name.removesuffix("_interval")
                    row[f"{stem}_low"], row[f"{stem}_high"] = value or (None, None)
                elif not isinstance(value, list | dict):
                    row[name] = value
            rois = entry.get("rois")
            rows.append(row | ({f"roi {roi}": score for roi, score in rois.items()} if isinstance(rois, dict) else {}))
        return pd.DataFrame(rows).set_index("name") if rows else pd.DataFrame()

    @property
    def table(self) -> pd.DataFrame:
        """The tidy table, with a row for each representation and participant, voxel, resample or trial."""
        import pandas as pd

        return pd.DataFrame(self._columns)


class Study(_JobOutput):
    """A study that has run. `kindred.run` and `kindred.demo` create it.

    It is a mapping with the keys of the command's JSON, and prints as its findings.

    Parameters
    ----------
    job : str
        The command, which is "run".
    output : dict
        Its JSON.
    """

    @property
    def report(self) -> Path:
        """The path of the HTML page."""
        return Path(self["report"])

    def to_frame(self) -> pd.DataFrame:
        """Return every score, as in scores.csv."""
        return _read_csv(Path(self["scores"]).read_bytes())
