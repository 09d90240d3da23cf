"""The sparse autoencoder."""

from __future__ import annotations

import inspect
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import sklearn

from kindred import _core
from kindred._estimator import Estimator
from kindred._features import info
from kindred._inputs import Features, PathLike
from kindred._options import document_options
from kindred._tasks import Tasks, unpack_tasks

if TYPE_CHECKING:
    from kindred._core import Handle


class SAE(Estimator):
    """A top-k sparse autoencoder, whose latents are tasks.

    It is a scikit-learn transformer. Its parameters are the options of `kindred sae train`.

    Parameters
    ----------
    seed : int, default 0
        The seed of every random draw.
    latents : int, optional
        The number of latents. The default is one for every 16 images, up to 512.
    active : int, optional
        The number of latents that are active in each image. The default is 16, or fewer for few images.
    epochs : int, optional
        The number of passes over the images. The default is 40, or more for few images.
    keep_all_rows : bool, default False
        Train on outliers and duplicates too.
    precision : {"auto", "f32", "bf16"}, optional
        The type of the matrix products. The default is bf16 where the processor has it.
    device : {"cpu", "cuda"}, optional
        Where it is trained (default "cpu"). "cuda" has been compiled, but never run on a GPU.
    threads : int, optional
        The number of threads. The default is as many as OpenMP would use.
    quiet : bool, default False
        Show no progress bar.

    Attributes
    ----------
    n_features_in_ : int
        The width of the features.
    feature_names_in_ : ndarray of str
        The columns of the DataFrame given to `fit`, if they are all strings.
    """

    _is_sae = True
    _description = "the SAE"
    source_: str  # in place of `file_`, for an SAE of Prisma's

    def __init__(
        self,
        *,
        seed: int = 0,
        latents: int | None = None,
        active: int | None = None,
        epochs: int | None = None,
        keep_all_rows: bool = False,
        precision: str | None = None,
        device: str | None = None,
        threads: int | None = None,
        quiet: bool = False,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    @document_options("sae train", without=inspect.signature(__init__).parameters)
    def fit(self, X: Features | list[Features], y: object = None, **options: Any) -> Self:
        """Train the autoencoder.

        Parameters
        ----------
        X : DataFrame, array, tensor or path, or a list of those
            Features with a row for each image, or the path of images. A list is stacked.
        y : None
            Ignored.
        **options
            See below.

        Returns
        -------
        SAE
            The autoencoder itself.
        """
        self._train("sae train", X, options)
        self._get_handle()
        return self

    @classmethod
    def load(cls, name: PathLike) -> Self:
        """Read an SAE.

        Parameters
        ----------
        name : str or path
            A file of Kindred's, or one of Prisma's SAEs as a file, a directory or a Hugging Face name. One of Prisma's
            is read when it is first used.

        Returns
        -------
        SAE
        """
        self = cls()
        if os.fspath(name).endswith(".safetensors") and (record := info(name)).get("seed") is not None:
            self._set_file(Path(name).read_bytes(), os.fspath(name))
            self.set_params(**{key: record[key] for key in ("seed", "latents", "active", "epochs")})
        else:
            self.source_ = str(Path(name).resolve() if Path(name).exists() else name)
        return self

    def _get_handle(self) -> Handle:
        if "_handle" not in self.__dict__ and "source_" in self.__dict__:
            self._handle = _core.load_network(os.fsencode(self.source_), True)
        return super()._get_handle()

    @property
    def n_features_in_(self) -> int:
        """The width of the features."""
        return _core.get_sae_shape(self._get_handle())[0]

    @property
    def _n_features_out(self) -> int:
        return _core.get_sae_shape(self._get_handle())[1]

    @document_options("sae encode", without=["seed"])
    def encode(self, X: Features | list[Features], **options: Any) -> Tasks:
        """Compute each image's active latents, for `Learner.fit(X, tasks=...)`.

        Parameters
        ----------
        X : DataFrame, array, tensor or path, or a list of those
            Features from the encoder that the SAE was fitted to, or the path of images. A list is stacked.
        **options
            See below.

        Returns
        -------
        Tasks
            The sparse matrix, with the ids of `X`.
        """
        return Tasks(*unpack_tasks(self._run_job("sae encode", self._convert_inputs(X), options).tasks))

    def transform(self, X: Features | list[Features]) -> Any:
        """Compute each image's active latents, without their ids.

        Parameters
        ----------
        X : DataFrame, array, tensor or path, or a list of those
            As for `encode`.

        Returns
        -------
        sparse array
            A row for each image and a column for each latent. After `set_output`, it is a dense DataFrame.
        """
        matrix, _ = unpack_tasks(self._run_job("sae encode", self._convert_inputs(X, keeps_ids=False), {}).tasks)
        container = getattr(self, "_sklearn_output_config", {}).get(
            "transform", sklearn.get_config()["transform_output"]
        )
        return matrix if container == "default" else matrix.toarray()

    @document_options("sae show", without=["output", "seed"])
    def show(self, X: Features | list[Features], page: PathLike, **options: Any) -> None:
        """Write an HTML page of the images on which each latent is most active.

        Parameters
        ----------
        X : DataFrame or path, or a list of those
            Images, or features together with the option `images`.
        page : path
            The .html file to write.
        **options
            See below.
        """
        self._run_job("sae show", self._convert_inputs(X), options | {"output": page})
