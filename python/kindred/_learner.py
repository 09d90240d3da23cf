"""The meta-learner."""

from __future__ import annotations

import inspect
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import numpy.typing as npt
from sklearn.utils.validation import check_is_fitted

from kindred import _core
from kindred._estimator import Estimator
from kindred._inputs import Features, PathLike, convert_text, convert_to_numpy, is_frame, is_instance_of
from kindred._jobs import emit_warning, wrap_features
from kindred._options import document_options

if TYPE_CHECKING:
    import pandas as pd
    import torch

# Up to this many multiplications, the calling thread projects an array sooner than a worker's threads could start.
_MAX_DIRECT_MULTIPLICATION_COUNT = 2**24


class Learner(Estimator):
    """Meta-learn a representation from images or their features. No human data is used.

    It is a scikit-learn transformer. Its parameters are the options of `kindred train`, and None leaves one to the
    recipe. Where two defaults are given below, they are those of the recipes "warm" and "paper".

    Parameters
    ----------
    seed : int, default 0
        The seed of every random draw.
    recipe : {"warm", "paper", "direct"}, optional
        The defaults of the other parameters. "warm", the default, is a short run from a closed-form start. "paper" is
        the paper's learner and schedule. "direct" is the closed form alone, a control without meta-learning.
    learner : {"transformer", "lstm", "multitask"}, optional
        The network. The default is "transformer"; "multitask" is a control without episodes.
    start : {"warm", "random"}, optional
        Whether the embedding starts from the closed form or at random.
    steps : int, optional
        The number of training steps (600, or 2,500 from a random start; up to 10,000).
    batch : int, optional
        The number of episodes in a step (32; 4,096). For "multitask" it is the number of images.
    trials : int, optional
        The number of trials in an episode, which is also the number of positives that a task needs (120, or with
        "warm" 60 for few images).
    rate : float, optional
        The learning rate (0.004, or 0.008 from a random start; 0.00025).
    warmup : int, optional
        The number of steps over which the rate rises (default 0).
    width : int, optional
        The width of the learner and of the representation (128; that of the features).
    heads : int, optional
        The number of attention heads (8; 16).
    layers : int, optional
        The number of transformer layers (default 1).
    mlp : int, optional
        The width of an MLP in each layer. The default is 0, for none.
    embed : bool, optional
        With False, the features enter the learner as they are, so that no representation is learned.
    decay : float, optional
        The weight decay of all weights but the embedding's (default 0).
    dropout : float, optional
        The dropout on the attention weights (0; 0.1).
    loss : {"label", "both"}, optional
        Whether the learner predicts labels, or outcomes too ("label"; "both").
    whiten : bool, optional
        Whether to train on whitened features. A warm start always does, and "paper" does not.
    power : float, optional
        The exponent with which the closed form weights its directions (default 1.05).
    keep : {"last", "best"}, optional
        Which model to keep. "best" also stops early by the paper's rule ("last"; "best").
    check_every : int, optional
        The number of steps between validations (default 100).
    validation_episodes : int, optional
        The number of validation episodes for each task (4; 20).
    latents : int, optional
        The number of the SAE's latents. The default is one for every 16 images, up to 512.
    active : int, optional
        The number of latents that are active in each image. The default is 16, or fewer for few images.
    epochs : int, optional
        The number of the SAE's passes over the images. The default is 40, or more for few images.
    allow_small : bool, default False
        Train on fewer images or tasks than the recipe needs to do well.
    allow_narrow : bool, default False
        Train on a narrow collection, for use on images of its kind.
    keep_all_rows : bool, default False
        Train on outliers and duplicates too.
    precision : {"auto", "f32", "bf16"}, optional
        The type of the matrix products. The default is bf16 where the processor has it.
    encoder : str or path, optional
        The encoder of images, as in `extract`. For features, it records together with `pool` what produced them.
    pool : {"cls", "mean", "head"}, optional
        How an image's tokens become one row.
    layer : int, optional
        The encoder's block to read, from 0. The default is the output of its final norm.
    device : {"cpu", "cuda"}, optional
        Where the networks run (default "cpu"). "cuda" has been compiled, but never run on a GPU.
    threads : int, optional
        The number of threads. The default is as many as OpenMP would use.
    quiet : bool, default False
        Show no progress bar.

    Attributes
    ----------
    weight, bias : ndarray
        The representation is `X @ weight.T + bias`.
    record_ : dict
        The settings, the hashes of the inputs and the validation results.
    n_features_in_ : int
        The width of the features.
    feature_names_in_ : ndarray of str
        The columns of the DataFrame given to `fit`, if they are all strings.
    """

    _is_sae = False
    _description = "the learner"
    allow_narrow: bool = False  # for pickles from before this parameter

    def __init__(
        self,
        *,
        seed: int = 0,
        recipe: str | None = None,
        learner: str | None = None,
        start: str | None = None,
        steps: int | None = None,
        batch: int | None = None,
        trials: int | None = None,
        rate: float | None = None,
        warmup: int | None = None,
        width: int | None = None,
        heads: int | None = None,
        layers: int | None = None,
        mlp: int | None = None,
        embed: bool | None = None,
        decay: float | None = None,
        dropout: float | None = None,
        loss: str | None = None,
        whiten: bool | None = None,
        power: float | None = None,
        keep: str | None = None,
        check_every: int | None = None,
        validation_episodes: int | None = None,
        latents: int | None = None,
        active: int | None = None,
        epochs: int | None = None,
        allow_small: bool = False,
        allow_narrow: bool = False,
        keep_all_rows: bool = False,
        precision: str | None = None,
        encoder: PathLike | None = None,
        pool: str | None = None,
        layer: int | None = None,
        device: str | None = None,
        threads: int | None = None,
        quiet: bool = False,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    @document_options("train", without=inspect.signature(__init__).parameters)
    def fit(self, X: Features | list[Features], y: object = None, **options: Any) -> Self:
        """Find tasks in the features, and meta-train on them.

        Parameters
        ----------
        X : DataFrame, array, tensor or path, or a list of those
            Features with a row for each image, or the path of images. A list is stacked.
        y : None
            Ignored.
        **options
            See below. With `output`, the model and its checkpoints are written there.

        Returns
        -------
        Learner
            The learner itself.
        """
        output = self._train("train", X, options)
        self._read_attributes()
        self.record_ |= {key: output[key] for key in ("train_seconds", "train_flop")}
        return self

    def _read_attributes(self) -> None:
        weight, shape, row_stride, bias = _core.get_affine_map(self._get_handle())
        self.record_: dict[str, Any] = json.loads(_core.describe_model(self._get_handle()))
        self.weight_: npt.NDArray[np.float32] = np.ndarray(
            shape, np.float32, weight, strides=(4 * row_stride, 4)
        ).copy()
        self.bias_: npt.NDArray[np.float32] = np.frombuffer(bias, np.float32).copy()
        self.n_features_in_ = shape[1]

    @classmethod
    def load(cls, path: PathLike = "default") -> Self:
        """Read a model. Its parameters become the settings that it was trained with.

        Parameters
        ----------
        path : path, default "default"
            A file of Kindred's, a checkpoint of the paper's code, or "default" for the bundled model.

        Returns
        -------
        Learner
        """
        self, name = cls(), os.fspath(path)
        is_bundled = name == "default"
        contents = (
            _core.serialize_network(_core.load_network(b"default", False)) if is_bundled else Path(path).read_bytes()
        )
        self._set_file(contents, name)
        self._read_attributes()
        settings = self.record_ | (self.record_.get("sae") or {})
        if "recipe" in settings:
            settings |= {"loss": "both" if settings["outcome_loss"] else "label", "precision": None}
            settings |= {"keep": "best" if settings["early_stopping"] else "last"}
            self.set_params(**{name: settings[name] for name in self.get_params() if name in settings})
        return self

    @property
    def weight(self) -> npt.NDArray[np.float32]:
        """The projection's matrix, of shape (outputs, inputs) as in `torch.nn.Linear`."""
        check_is_fitted(self, "weight_")
        return self.weight_

    @property
    def bias(self) -> npt.NDArray[np.float32]:
        """The projection's offset, of shape (outputs,)."""
        check_is_fitted(self, "bias_")
        return self.bias_

    @property
    def _n_features_out(self) -> int:
        return len(self.bias_)

    def to_torch(self) -> torch.nn.Linear:
        """Return the representation as one layer, to follow the encoder."""
        import torch

        layer = torch.nn.Linear(self.weight.shape[1], len(self.bias), device="meta")
        layer.load_state_dict({"weight": torch.tensor(self.weight), "bias": torch.tensor(self.bias)}, assign=True)
        return layer

    def _is_small_array(self, X: Any) -> bool:
        """Return whether `X` is a small array that needs none of scikit-learn's checks."""
        state = self.__dict__
        return (
            type(X) is np.ndarray
            and X.ndim == 2
            and X.dtype.kind == "f"
            and X.shape[1] == state.get("n_features_in_")
            and "feature_names_in_" not in state
            and 0 < X.size * len(self.bias_) <= _MAX_DIRECT_MULTIPLICATION_COUNT
        )

    @document_options("project", without=["seed"])
    def transform(self, X: Features | list[Features], **options: Any) -> Any:
        """Project features or images into the learned representation.

        Parameters
        ----------
        X : DataFrame, array, tensor or path, or a list of those
            Features from the encoder that the learner was fitted to, or the path of images. A list is stacked.
        **options
            See below.

        Returns
        -------
        DataFrame or ndarray
            A row for each image, in float32. It is a DataFrame if `X` is one or has ids.
        """
        if is_instance_of(X, "torch", "Tensor"):
            X = convert_to_numpy(X)
        if not options and self._is_small_array(X):
            data, warning = _core.project_rows(self._get_handle(), np.require(X, np.float32, ("C", "A")))
            if warning:
                emit_warning(warning.decode(errors="replace"))
            return wrap_features(data)
        keeps_index = is_frame(X) and "items" not in options  # which is then put back, and need not be valid ids
        operands = self._convert_inputs(X, keeps_ids=not keeps_index or "output" in options)
        (projected,) = self._run_job("project", operands, options).features
        if keeps_index:
            import pandas as pd

            projected = pd.DataFrame(np.asarray(projected), X.index, copy=False)  # type: ignore[union-attr]
        if is_frame(projected):
            projected.columns = projected.index if options.get("rdm") else self.get_feature_names_out()
        return projected

    @document_options("similar", without=["seed"])
    def similar(self, query: PathLike, X: Features | list[Features], **options: Any) -> pd.Series:
        """List the images that are most similar to one in the learned representation.

        Parameters
        ----------
        query : str or path
            An image file, or one of the ids of `X`.
        X : DataFrame or path, or a list of those
            The features or images to search.
        **options
            See below.

        Returns
        -------
        Series
            The cosine similarities by id, in descending order.
        """
        import pandas as pd

        network, *inputs = self._convert_inputs(X)
        neighbours = self._run_job("similar", [network, convert_text(query), *inputs], options).json["similar"]
        return pd.Series({entry["id"]: entry["similarity"] for entry in neighbours}, name="similarity")

    @document_options("odd", without=["seed"])
    def odd(self, a: PathLike, b: PathLike, c: PathLike, **options: Any) -> pd.Series:
        """Predict which of three images is the odd one out.

        Parameters
        ----------
        a, b, c : str or path
            Image files, or with the option `features`, ids in those.
        **options
            See below.

        Returns
        -------
        Series
            Each image's probability of being chosen.
        """
        import pandas as pd

        output = self._run_job("odd", [self._get_input(), *map(convert_text, (a, b, c))], options).json
        return pd.Series(output["probabilities"], output["images"], name="probability")
