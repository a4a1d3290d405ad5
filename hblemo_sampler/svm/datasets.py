"""The data sets of the thesis. Each function gives ``X, y``, with labels 0 and 1."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np
import sklearn.datasets

from hblemo_sampler.svm._kernels import Floats as _Floats
from hblemo_sampler.svm._kernels import Ints as _Ints
from hblemo_sampler.svm._uci import Layout, read_table

__all__ = [
    "load_haberman",
    "load_iris",
    "load_wisconsin",
    "make_noisy",
    "make_nonseparable",
    "make_separable",
]

_HABERMAN = Layout("haberman.data", n_features=3, labels=(1, 2))
_WISCONSIN = Layout(
    "breast-cancer-wisconsin.data", n_features=9, labels=(2, 4), has_id=True, missing="?"
)


def load_iris(species: Sequence[str] = ("versicolor", "virginica")) -> tuple[_Floats, _Ints]:
    """Two species of Fisher's Iris, from scikit-learn's copy. The second has the label 1."""
    iris = sklearn.datasets.load_iris()
    known = iris.target_names.tolist()
    if len(species) != 2 or len(set(species) & set(known)) != 2:
        raise ValueError(f"species must be two of {known}, not {species!r}.")
    names = iris.target_names[iris.target]
    rows = np.isin(names, species)
    return iris.data[rows], (names[rows] == species[1]).astype(np.int64)


def load_haberman(path: str | os.PathLike[str]) -> tuple[_Floats, _Ints]:
    """Haberman's Survival (UCI, doi:10.24432/C5XK51). The label 1 is death within five years.

    Args:
        path: ``haberman.data``, or its folder.
    """
    return read_table(path, _HABERMAN)


def load_wisconsin(
    path: str | os.PathLike[str], *, drop_missing: bool = True
) -> tuple[_Floats, _Ints]:
    """Breast Cancer Wisconsin, Original (UCI, doi:10.24432/C5HP4Z). The label 1 is malignant.

    The id column is left out.

    Args:
        path: ``breast-cancer-wisconsin.data``, or its folder.
        drop_missing: Drop the rows that hold a ``?``. Otherwise those cells are NaN, for an
            imputer in a pipeline.
    """
    return read_table(path, _WISCONSIN, drop_missing=drop_missing)


def make_separable(n_samples: int = 200, *, seed: int | None = 0) -> tuple[_Floats, _Ints]:
    """Two equal classes in the plane, with a gap along the line ``x2 = x1 / 2``."""
    return _two_bands(n_samples, bend=0.0, noise=0.0, seed=seed)


def make_nonseparable(n_samples: int = 200, *, seed: int | None = 0) -> tuple[_Floats, _Ints]:
    """As ``make_separable``, but the gap is bent by a sine wave, so that no line fits in it."""
    return _two_bands(n_samples, bend=0.4, noise=0.0, seed=seed)


def make_noisy(n_samples: int = 200, *, seed: int | None = 0) -> tuple[_Floats, _Ints]:
    """As ``make_nonseparable``, with Gaussian noise that makes the classes overlap."""
    return _two_bands(n_samples, bend=0.4, noise=0.15, seed=seed)


def _two_bands(
    n_samples: int, *, bend: float, noise: float, seed: int | None
) -> tuple[_Floats, _Ints]:
    if n_samples < 2:
        raise ValueError(f"n_samples must be at least 2, not {n_samples!r}.")
    rng = np.random.default_rng(seed)
    y = rng.permutation(n_samples) % 2
    x1 = rng.uniform(-1, 1, n_samples)
    x2 = x1 / 2 + bend * np.sin(np.pi * x1) + (2 * y - 1) * rng.uniform(0.1, 1, n_samples)
    return np.column_stack([x1, x2]) + rng.normal(0, noise, (n_samples, 2)), y
