"""Ordering candidates by a table of costs."""

from typing import Any

import moocore
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

_EQUAL = 1e-9


def as_costs(costs: ArrayLike, ndim: tuple[int, ...] = (2,)) -> Floats:
    """Check a user's table, and put NaN last."""
    table = np.array(costs, dtype=float)
    if table.ndim not in ndim or table.size == 0:
        raise ValueError(
            "`costs` must be a table with a row per slot and a column per candidate, "
            f"but has shape {table.shape}."
        )
    table[np.isnan(table)] = np.inf
    return table


def ranks(costs: Floats) -> Floats:
    """Ranks within each slot, from 1; ties share their average."""
    return np.asarray(stats.rankdata(costs, axis=1), dtype=float)


def mean_ranks(costs: Floats) -> Floats:
    return np.asarray(ranks(costs).mean(axis=0))


def too_few_differences(differences: Floats, confidence: float) -> Mask:
    """The columns of slots x candidates that hold too little evidence for any test.

    Where differences tie, as with right-or-wrong scores, their variance can vanish by chance, and
    a test would take that for certainty. They then need enough unequal slots for a sign test, and
    so does a difference on one slot alone.
    """
    sizes = np.sort(np.abs(differences), axis=0)
    with np.errstate(invalid="ignore"):
        equal = np.diff(sizes, axis=0) < _EQUAL * sizes[1:]
    n_unequal = (sizes > 0).sum(axis=0)
    tied = equal.any(axis=0) | (n_unequal < max(2, len(sizes) - 1))
    return np.asarray(tied & (0.5**n_unequal >= 1 - confidence))


def best_first(scores: Floats) -> list[int]:
    """Order the rows of candidates x objectives; earlier rows win ties.

    With several objectives the order is front by front, and within a front spreads out from the
    extremes, so that cutting the list short keeps the whole trade-off in view.
    """
    if scores.shape[1] == 1:
        return [int(i) for i in np.argsort(scores[:, 0], kind="stable")]
    places = ranks(scores.T).T
    fronts = moocore.pareto_rank(places)
    order: list[int] = []
    for front in np.unique(fronts):
        rows = np.flatnonzero(fronts == front)
        order += [int(rows[i]) for i in _spread_out(places[rows])]
    return order


def pareto_front(scores: Floats) -> Mask:
    """The rows of candidates x objectives that no other row dominates."""
    return np.asarray(moocore.is_nondominated(ranks(scores.T).T, keep_weakly=True))


def _spread_out(points: NDArray[Any]) -> list[int]:
    order = list(dict.fromkeys(int(i) for i in points.argmin(axis=0)))
    gap = np.full(len(points), np.inf)
    for position in range(len(points)):
        if position == len(order):
            order.append(int(gap.argmax()))
        gap = np.minimum(gap, np.abs(points - points[order[position]]).sum(axis=1))
        gap[order[position]] = -1
    return order


def undominated(scores: Floats, beats: Mask) -> Mask:
    """Who survives a race on several objectives.

    ``scores`` is objectives x candidates, and ``beats[o, a, b]`` says that the test finds ``a``
    better than ``b`` on objective ``o``. A candidate leaves when another beats it on one objective
    and scores no worse on any, so the best on each objective always stays.
    """
    no_worse = (scores[:, :, None] <= scores[:, None, :]).all(axis=0)
    return np.asarray(~(no_worse & beats.any(axis=0)).any(axis=0))
