"""Checked training data, its folds, and the pairs of classes that each get a hyperplane."""

from __future__ import annotations

from itertools import combinations
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedKFold, check_cv
from sklearn.preprocessing import StandardScaler
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_X_y

from hblemo_sampler.svm._kernels import Floats, Ints

MAX_ROWS = 20_000
MAX_CLASSES = 30
_MAX_MAGNITUDE = 1e150  # standardising squares the values
_HOLDOUT_SHARE = 0.3


class Data(NamedTuple):
    X: Floats
    codes: Ints  # each row's index into classes
    classes: NDArray[Any]
    feature_names: NDArray[Any] | None


class Pair(NamedTuple):
    """The rows of two classes; ``t`` is +1 for the later class and -1 for the earlier."""

    rows: Ints
    t: Floats


class Fold(NamedTuple):
    """Training rows, standardised by their own statistics, and the rows held out from them."""

    mean: Floats
    scale: Floats
    X: Floats
    codes: Ints
    pairs: list[Pair]
    held_out: Ints  # indices into the whole data


def checked_data(X: Any, y: Any) -> Data:
    columns = list(getattr(X, "columns", ()))
    named = columns and all(isinstance(name, str) for name in columns)
    X, y = check_X_y(X, y, dtype=np.float64, order="C", copy=True)
    if len(X) > MAX_ROWS:
        raise ValueError(
            f"X has {len(X):,} rows, and the limit is {MAX_ROWS:,}: a search solves hundreds of "
            "SVMs, each at a cost that grows with the square of the rows. Pass a subsample."
        )
    if np.abs(X).max() > _MAX_MAGNITUDE:
        raise ValueError(f"X has values beyond {_MAX_MAGNITUDE:g}, which overflow. Rescale it.")
    check_classification_targets(y)
    classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; at least two are needed.")
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes)} classes, and the limit is {MAX_CLASSES}: every pair of classes "
            "needs an SVM of its own. Merge some classes."
        )
    if counts.min() < 2:
        raise ValueError(
            f"Class {classes.tolist()[counts.argmin()]!r} has only one row, too few to split into "
            "training and validation rows. Add rows of that class, or remove it."
        )
    return Data(X, codes, classes, np.array(columns, dtype=object) if named else None)


def class_pairs(n_classes: int) -> list[tuple[int, int]]:
    return list(combinations(range(n_classes), 2))


def pairs_of(codes: Ints, n_classes: int) -> list[Pair]:
    pairs = []
    for negative, positive in class_pairs(n_classes):
        rows = np.flatnonzero((codes == negative) | (codes == positive))
        pairs.append(Pair(rows, np.where(codes[rows] == positive, 1.0, -1.0)))
    return pairs


def make_fold(data: Data, training: Ints, held_out: Ints) -> Fold:
    training = np.arange(len(data.X))[training]  # It may be a list or a mask.
    # By class, so that the kernel values of a pair lie together in memory.
    training = training[data.codes[training].argsort(kind="stable")]
    codes = data.codes[training]
    absent = np.delete(data.classes, codes).tolist()
    if absent:
        raise ValueError(f"A split of cv has no training rows of class {absent[0]!r}; stratify it.")
    scaler = StandardScaler().fit(data.X[training])
    X = (data.X[training] - scaler.mean_) / scaler.scale_
    return Fold(scaler.mean_, scaler.scale_, X, codes, pairs_of(codes, len(data.classes)), held_out)


def make_folds(data: Data, cv: Any, seed: int | None) -> list[Fold]:
    if isinstance(cv, str) and cv == "holdout":
        return [make_fold(data, *_holdout(data.codes, seed))]
    if isinstance(cv, str | float) or (isinstance(cv, Integral) and int(cv) < 2):
        raise ValueError(
            f"cv must be 2 or more folds, 'holdout' or a scikit-learn splitter, not {cv!r}."
        )
    if isinstance(cv, Integral):
        n_folds = min(int(cv), int(np.bincount(data.codes).min()))
        cv = StratifiedKFold(n_folds, shuffle=True, random_state=seed)
    folds = [make_fold(data, *split) for split in check_cv(cv).split(data.X, data.codes)]
    if not folds or not all(len(fold.held_out) for fold in folds):
        raise ValueError("cv gave no validation rows. If it is a generator, pass list(cv).")
    return folds


def _holdout(codes: Ints, seed: int | None) -> tuple[Ints, Ints]:
    """Split class by class: scikit-learn's shuffle split can leave a small class on one side."""
    order = np.random.default_rng(seed).permutation(len(codes))
    is_held_out = np.zeros(len(codes), dtype=bool)
    for code, count in enumerate(np.bincount(codes)):
        is_held_out[order[codes[order] == code][: round(_HOLDOUT_SHARE * count)]] = True
    return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
