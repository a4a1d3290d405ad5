"""The total-margin dual, solved by sequential minimal optimisation.

With labels ``t`` of +1 or -1 and ``coef = alpha * t``, the problem is::

    maximise    t @ coef - coef @ K @ coef / 2
    subject to  sum(coef) = 0,  C2 <= alpha <= C1

``C2 = 0`` is the ordinary soft margin. The gradient, ``t - K @ coef``, is called the residual. At
the optimum no row whose coefficient can rise has a larger residual than one whose coefficient can
fall; the largest such difference is the gap.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit

from hblemo_sampler.svm._kernels import (
    Floats,
    Ints,
    KernelCache,
    kernel_row,
    new_cache,
    subtract_product,
)

CACHE_BYTES = 200 * 2**20
MAX_ITER = 10_000_000
_STEPS_BETWEEN_SHRINKS = 50
_MIN_CURVATURE = 1e-12  # equal rows have none


class Dual(NamedTuple):
    coef: Floats
    lower: Floats  # the bounds on coef
    upper: Floats
    residual: Floats


class Solution(NamedTuple):
    """The decision function is ``K(x, X) @ dual.coef + intercept``."""

    dual: Dual
    intercept: float
    n_iter: int
    converged: bool


def solve(
    X: Floats,
    t: Floats,
    C1: Floats | float,
    C2: Floats | float = 0.0,
    *,
    gamma: float | None = None,
    start: Dual | None = None,
    tol: float = 1e-3,
    max_iter: int = MAX_ITER,
    cache_bytes: int = CACHE_BYTES,
) -> Solution:
    """Solve with the Gaussian kernel, or the linear one if ``gamma`` is None.

    ``C1`` and ``C2`` may differ by row. ``start`` is an earlier dual of the same rows, under any
    costs and kernel.
    """
    lower, upper = np.where(t > 0, C2, -C1), np.where(t > 0, C1, -C2)
    if np.any(lower >= upper) or lower.sum() >= 0 or upper.sum() <= 0:
        raise ValueError(
            "The total margin is unbounded at these costs: C2 must be below C1, and its sum over "
            "each class below the sum of C1 over the other."
        )
    if start is None:
        coef = _balanced(C2 * t, lower, upper, t)
    else:
        coef = _balanced(_rescaled(start, lower, upper), lower, upper, start.residual)
    dual = Dual(coef, lower, upper, t.astype(np.float64))
    n_iter, converged = _optimise(new_cache(X, gamma, cache_bytes), dual, tol, max_iter)
    return Solution(dual, _intercept(dual), n_iter, converged)


def _rescaled(start: Dual, lower: Floats, upper: Floats) -> Floats:
    """Give each coefficient the place between its new bounds that it had between the old."""
    place = (start.coef - start.lower) / (start.upper - start.lower)
    return np.clip((1 - place) * lower + place * upper, lower, upper)


def _balanced(coef: Floats, lower: Floats, upper: Floats, residual: Floats) -> Floats:
    """Make the sum zero by moving few coefficients: first those that the residual favours."""
    excess = coef.sum()
    bound = lower if excess > 0 else upper
    order = np.argsort(np.sign(excess) * residual, kind="stable")
    n_full = np.searchsorted(np.cumsum(np.abs(bound - coef)[order]), abs(excess))
    n_full = np.minimum(n_full, len(coef) - 1)
    coef[order[:n_full]] = bound[order[:n_full]]
    coef[order[n_full]] -= coef.sum()
    return np.clip(coef, lower, upper)


def _intercept(dual: Dual) -> float:
    can_rise, can_fall = dual.coef < dual.upper, dual.coef > dual.lower
    on_margin = dual.residual[can_rise & can_fall]
    if len(on_margin):
        return float(on_margin.mean())
    return float(dual.residual[can_rise].max() + dual.residual[can_fall].min()) / 2


@njit(cache=True, nogil=True)
def _optimise(cache: KernelCache, dual: Dual, tol: float, max_iter: int) -> tuple[int, bool]:
    """Cut the gap tenfold on a shrinking set of rows, update the other rows, and repeat."""
    n = len(dual.coef)
    subtract_product(cache, dual.coef, dual.residual)
    n_iter = 0
    while True:
        active = np.arange(n)
        _, highest, lowest = _extremes(dual, active)
        if highest - lowest < tol or n_iter >= max_iter:
            return n_iter, highest - lowest < tol
        goal = max(tol, (highest - lowest) / 10)
        coef_before, residual_before = dual.coef.copy(), dual.residual.copy()
        while highest - lowest >= goal and n_iter < max_iter:
            active = _shrink(dual, active, highest, lowest)
            n_steps = min(_STEPS_BETWEEN_SHRINKS, max_iter - n_iter)
            n_iter += _take_steps(cache, dual, active, goal, n_steps)
            _, highest, lowest = _extremes(dual, active)
        if len(active) < n:
            for k in range(n):
                dual.residual[k] = residual_before[k]
                coef_before[k] = dual.coef[k] - coef_before[k]
            subtract_product(cache, coef_before, dual.residual)


@njit(cache=True)
def _extremes(dual: Dual, active: Ints) -> tuple[int, float, float]:
    """The row with the highest residual that can rise, that residual, and the lowest to fall."""
    coef, lower, upper, residual = dual
    best, highest, lowest = -1, -np.inf, np.inf
    for signed in active:
        k = np.uint64(signed)  # spares the test for a negative index
        rising = residual[k] if coef[k] < upper[k] else -np.inf
        lowest = min(lowest, residual[k] if coef[k] > lower[k] else np.inf)
        if rising > highest:
            best, highest = signed, rising
    return best, highest, lowest


@njit(cache=True)
def _shrink(dual: Dual, active: Ints, highest: float, lowest: float) -> Ints:
    """Drop the rows that sit at a bound and are in no violating pair."""
    coef, lower, upper, residual = dual
    n_kept = 0
    for k in active:
        if (coef[k] < upper[k] and residual[k] >= lowest) or (
            coef[k] > lower[k] and residual[k] <= highest
        ):
            active[n_kept] = k
            n_kept += 1
    return active[:n_kept]


@njit(cache=True)
def _take_steps(cache: KernelCache, dual: Dual, active: Ints, goal: float, n_steps: int) -> int:
    coef, lower, upper, residual = dual
    for done in range(n_steps):
        i, highest, lowest = _extremes(dual, active)
        if highest - lowest < goal:
            return done
        row_i = kernel_row(cache, i)
        j, step = _partner(dual, active, i, row_i, cache.diagonal)
        row_j = kernel_row(cache, j)
        room_i, room_j = upper[i] - coef[i], coef[j] - lower[j]
        step = min(step, room_i, room_j)
        # Land on a bound exactly: a rounding error away, the row would still count as free.
        coef[i] = upper[i] if step == room_i else coef[i] + step
        coef[j] = lower[j] if step == room_j else coef[j] - step
        for signed in active:
            k = np.uint64(signed)
            residual[k] -= step * (row_i[k] - row_j[k])
    return n_steps


@njit(cache=True)
def _partner(dual: Dual, active: Ints, i: int, row: Floats, diagonal: Floats) -> tuple[int, float]:
    """Second-order selection: the row whose fall gains most as ``i`` rises, and the free step."""
    coef, lower, _, residual = dual
    residual_i, diagonal_i = residual[i], diagonal[i]
    best, best_gain, best_step = -1, 0.0, 0.0
    for signed in active:
        k = np.uint64(signed)
        slope = max(residual_i - residual[k], 0.0) if coef[k] > lower[k] else 0.0
        curvature = max(diagonal_i + diagonal[k] - 2 * row[k], _MIN_CURVATURE)
        if slope * slope > best_gain * curvature:
            best_step = slope / curvature
            best, best_gain = signed, slope * best_step
    return best, best_step
