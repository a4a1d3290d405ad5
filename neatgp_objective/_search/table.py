"""What the search does to a table: merge, shift and sample its rows, and screen its columns."""

from __future__ import annotations

import math

import numpy as np
from scipy.stats import rankdata

from neatgp_objective._engine.jit import Floats
from neatgp_objective._search.fitting import Fitter

Rows = tuple[Floats, Floats, Floats]  # inputs, target and weights

_FAR = 200  # an input this many times its own range from zero is counted from an origin
_DEGREE = 5
_MOST_PAIRED = 300


def distinct_rows(X: Floats, y: Floats, weights: Floats | None) -> Rows:
    """Merge equal rows into one with their total weight: a copy is no new evidence."""
    rows, inverse = np.unique(np.column_stack([X, y]), axis=0, return_inverse=True)
    totals = np.bincount(inverse.ravel(), None if weights is None else weights / weights.max())
    return rows[:, :-1], rows[:, -1], totals / totals.max()


def origins_of(X: Floats) -> Floats:
    """A round number just below each input that is far from zero, like a timestamp, and else 0.

    Powers and exponentials of the input itself would cancel or overflow.
    """
    origins = np.zeros(X.shape[1])
    for k, (low, width) in enumerate(zip(X.min(axis=0), np.ptp(X, axis=0), strict=True)):
        if 0 < _FAR * width < abs(low):
            digits = -math.floor(math.log10(width))
            origins[k] = round(math.floor(low * 10.0**digits) / 10.0**digits, digits)
    return origins


def sample(rows: Rows, n_rows: int, rng: np.random.Generator, *, with_ends: bool = False) -> Rows:
    """Draw about so many rows, with weights that make them stand for all.

    A heavy row may be an important one or merely a precise one, so half of the draw follows the
    weights and half is even.
    """
    X, y, weights = rows
    chances = (weights > 0).astype(np.float64)
    if chances.sum() > n_rows:
        chances = np.minimum(n_rows * (weights / weights.sum() + chances / chances.sum()) / 2, 1)
    if with_ends:  # where a formula is likeliest to fail, as at an input of 0
        chances[np.r_[X.argmin(axis=0), X.argmax(axis=0)]] = 1.0
    # Systematic sampling gives each row exactly its chance.
    order = rng.permutation(len(y))
    marks = np.floor(np.r_[0, np.cumsum(chances[order])] + rng.random())
    drawn = np.sort(order[np.diff(marks) > 0])
    return np.ascontiguousarray(X[drawn]), y[drawn], weights[drawn] / chances[drawn]


def by_relevance(fitter: Fitter, residuals: Floats) -> list[int]:
    """Order the inputs by what a curve in one, or its product with another, explains."""
    n_rows, weights = len(residuals), fitter.weights
    signal = weights * (residuals - weights @ residuals)
    signal /= np.linalg.norm(signal) or 1.0
    ranks = 2 * (rankdata(fitter.X, axis=0) - 0.5) / n_rows - 1
    # Cosines of the rank are uncorrelated. Each score is a chi-square, less what chance gives.
    angles = math.pi * (ranks + 1) / 2
    scores = np.sum([2 * (signal @ np.cos(d * angles)) ** 2 - 1 for d in range(1, _DEGREE + 1)], 0)
    paired = np.argsort(-scores, kind="stable")[:_MOST_PAIRED]
    products = 9 * ((ranks[:, paired].T * signal) @ ranks[:, paired]) ** 2
    np.fill_diagonal(products, 0)
    scores[paired] = np.maximum(scores[paired], products.max(axis=1) - 2 * math.log(len(paired)))
    return list(np.argsort(-scores, kind="stable").tolist())
