"""What the learner and the SAE share: each is a scikit-learn transformer around a handle of the library."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from kindred import _core
from kindred._inputs import Input, PathLike, convert_to_numpy, is_frame, is_instance_of, is_path, split_inputs
from kindred._jobs import Outputs, convert_feature_list, run_job

if TYPE_CHECKING:
    from kindred._core import Handle


def _validate_part(part: Any, min_size: int = 1) -> Any:
    """Apply scikit-learn's checks to an array-like. The library checks paths and DataFrames, and finds NaN."""
    if is_path(part) or is_frame(part):
        return part
    if is_instance_of(part, "torch", "Tensor") or np.ma.isMaskedArray(part):
        part = convert_to_numpy(part)
    minimums = {"ensure_min_samples": min_size, "ensure_min_features": min_size}
    return check_array(part, dtype=np.float32, order="C", ensure_all_finite=False, input_name="X", **minimums)


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The fitted state is `file_`, the contents of the estimator's file. The handle is restored from it."""

    _is_sae: ClassVar[bool]
    _description: ClassVar[str]  # what messages call it
    _handle: Handle
    file_: bytes
    threads: int | None
    quiet: bool
    keep_all_rows: bool = False  # for pickles from before this parameter

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_handle"}

    def _get_handle(self) -> Handle:
        if "_handle" not in self.__dict__:
            check_is_fitted(self, "file_")
            self._handle = _core.deserialize_network(self.file_, self._description, self._is_sae)
        return self._handle

    def _set_file(self, contents: bytes, name: str) -> None:
        """Replace the fitted state. Messages call `contents` by `name`."""
        handle = _core.deserialize_network(contents, name, self._is_sae)
        for attribute in [attribute for attribute in self.__dict__ if attribute.endswith("_")]:
            delattr(self, attribute)
        self.file_, self._handle = contents, handle

    def _train(self, job: str, X: Any, options: dict[str, Any]) -> dict[str, Any]:
        """Run `job` and take its network as the fitted state. Return its JSON."""
        parts = split_inputs(X)
        parts = [_validate_part(part, min_size=2 if len(parts) == 1 else 1) for part in parts]
        columns = next((part.columns.tolist() for part in parts if is_frame(part)), None)
        outputs = run_job(job, convert_feature_list(parts, "X"), self.get_params() | options)
        assert outputs.handle is not None
        self._set_file(_core.serialize_network(outputs.handle), self._description)
        if columns and all(isinstance(label, str) for label in columns):
            self.feature_names_in_ = np.array(columns, object)
        return outputs.json

    def _convert_inputs(self, X: Any, *, keeps_ids: bool = True) -> list[Input]:
        """Check `X` against the fitted features, and return the operands of a job: the estimator, and then `X`."""
        network = self._get_input()
        parts = list(map(_validate_part, split_inputs(X)))
        inputs = convert_feature_list(parts, "X", keeps_ids=keeps_ids)
        has_names = hasattr(self, "feature_names_in_")
        for part, converted in zip(parts, inputs, strict=True):
            if not is_path(part):
                # The library checks the width of a DataFrame, once it has removed any columns of labels.
                options = {"reset": False, "skip_check_array": True, "ensure_2d": not is_frame(part)}
                validate_data(self, part if has_names else converted.array, **options)
        return [network, *inputs]

    def _get_input(self) -> Input:
        return Input(self._description.encode(), handle=self._get_handle())

    def _run_job(self, job: str, operands: list[Input], options: dict[str, Any]) -> Outputs:
        return run_job(job, operands, {"threads": self.threads, "quiet": self.quiet} | options)

    def save(self, path: PathLike) -> None:
        """Write the file that the command would have written. It appears complete or not at all.

        Parameters
        ----------
        path : path
            The file to write, usually with the extension .safetensors.
        """
        check_is_fitted(self, "file_")
        _core.save_file(os.fsencode(path), self.file_)
