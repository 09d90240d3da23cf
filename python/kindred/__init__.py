"""Make a vision model's features agree with people, without human data, and measure how well any representation does.

    learner = kindred.Learner(seed=0).fit(kindred.extract("photos/"))
    features = kindred.extract("stimuli/")
    print(kindred.eval.triplets("choices.csv", {"features": features, "mine": learner.transform(features)}))

Features are arrays, CPU tensors, paths, or DataFrames whose index holds the images' ids. Keyword options are those of
the command, with `_` for `-`. Every function also takes `seed`, `threads` and `quiet`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kindred import _memory_limit  # noqa: F401

# isort: split
from kindred import eval
from kindred._core import VERSION as __version__
from kindred._features import extract, info, load, save
from kindred._results import Result, Study
from kindred._studies import demo, fetch, run
from kindred._tasks import Tasks
from kindred.eval import compare

if TYPE_CHECKING:
    from kindred._learner import Learner
    from kindred._sae import SAE

__all__ = [
    "SAE",
    "Learner",
    "Result",
    "Study",
    "Tasks",
    "__version__",
    "compare",
    "demo",
    "eval",
    "extract",
    "fetch",
    "info",
    "load",
    "run",
    "save",
]


def __getattr__(name: str) -> Any:
    """Import the estimators on first use, since scikit-learn takes a second to import."""
    if name not in ("Learner", "SAE"):
        raise AttributeError(f"module 'kindred' has no attribute {name!r}")
    return getattr(import_module(f"kindred._{name.lower()}"), name)


def __dir__() -> list[str]:
    return __all__
