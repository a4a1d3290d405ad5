"""NSGA-II's constrained ranks and crowding distances, used at both levels."""

from __future__ import annotations

import moocore
import numpy as np

from hblemo_sampler._algorithm.box import Array, Indices, Mask


def ranks(values: Array, violation: Array) -> Indices:
    """Fronts counted from 0. Infeasible points follow all feasible ones, by violation."""
    feasible = violation <= 0
    if feasible.all():
        return _pareto_ranks(values)
    result = np.empty(len(values), dtype=np.intp)
    result[feasible] = fronts = _pareto_ranks(values[feasible])
    excess = violation[~feasible]
    result[~feasible] = fronts.max(initial=-1) + 1 + np.sort(excess).searchsorted(excess)
    return result


def _pareto_ranks(values: Array) -> Indices:
    if values.size == 0:
        return np.zeros(len(values), dtype=np.intp)
    return np.asarray(moocore.pareto_rank(values), dtype=np.intp)


def crowding(values: Array, rank: Indices) -> Array:
    """Each point's crowding distance within its own front."""
    distance = np.zeros(len(values))
    front = np.sort(rank)
    inner = (front[:-2] == front[2:]).nonzero()[0] + 1
    first, last = front.searchsorted(front[inner]), front.searchsorted(front[inner], "right") - 1
    for column in values.T:
        order = np.lexsort((column, rank))
        ordered = column[order]
        width = np.maximum(ordered[last] - ordered[first], 1e-300)
        gaps = np.full(len(values), np.inf)
        gaps[inner] = (ordered[inner + 1] - ordered[inner - 1]) / width
        distance[order] += gaps
    return distance


def best_first(values: Array, violation: Array) -> Indices:
    """The order of the crowded comparison: by rank, then by falling crowding distance."""
    rank = ranks(values, violation)
    return np.lexsort((-crowding(values, rank), rank))


def tournament(n_sorted: int, size: int | tuple[int, ...], rng: np.random.Generator) -> Indices:
    """Winners of binary tournaments among points that are sorted best first."""
    return (np.minimum(rng.random(size), rng.random(size)) * n_sorted).astype(np.intp)


def dominates(first: Array, second: Array) -> Mask:
    return np.asarray((first <= second).all(axis=-1) & (first < second).any(axis=-1))


def thin(front: Array, limit: int) -> Indices:
    """At most `limit` points of a front, least crowded first."""
    kept = np.arange(len(front))
    while True:
        kept = kept[best_first(front[kept], np.zeros(len(kept)))]
        excess = len(kept) - limit
        if excess <= 0:
            return kept
        # Dropping many at once would take whole clusters and leave holes.
        kept = kept[: -min(excess, max(1, len(kept) // 50))]


def total_violation(constraints: Array) -> Array:
    return np.asarray(np.maximum(constraints, 0.0).sum(axis=-1))
