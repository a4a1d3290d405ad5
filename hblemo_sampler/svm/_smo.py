"""The total-margin dual, solved by sequential minimal optimisation.

With labels ``t`` of +1 or -1 and ``coef = alpha * t``, the problem is::

    maximise    t @ coef - coef @ K @ coef / 2
    subject to  sum(coef) = 0,  C2 <= alpha <= C1

``C2 = 0`` is the ordinary soft margin. The gradient, ``t - K @ coef``, is called the residual. At
the optimum no row whose coefficient can rise has a larger residual than one whose coefficient can
fall; the largest such difference is the gap.
"""

from __future__ import annotations

import math
import time
from typing import NamedTuple

import numpy as np

from hblemo_sampler.svm._interior import near_optimum, worth_in_smo_steps
from hblemo_sampler.svm._jit import compiled
from hblemo_sampler.svm._kernels import (
    Floats,
    Ints,
    KernelCache,
    full_cache,
    kernel_row,
    new_cache,
    subtract_product,
)

CACHE_BYTES = 200 * 2**20
MAX_ITER = 10_000_000
_STEPS_BETWEEN_SHRINKS = 50
_WORK_BETWEEN_LOOKS = 20_000_000  # steps times rows, from one look at the clock to the next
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
    gram: Floats | None = None,
    start: Dual | None = None,
    tol: float = 1e-3,
    max_iter: int = MAX_ITER,
    cache_bytes: int = CACHE_BYTES,
    deadline: float = math.inf,
) -> Solution:
    """Solve with the Gaussian kernel, or the linear one if ``gamma`` is None.

    ``C1`` and ``C2`` may differ by row. ``start`` is an earlier dual of the same rows, under any
    costs and kernel. ``gram`` is the kernel matrix, if it is at hand. Past the ``deadline``, on
    the clock of ``time.monotonic``, this raises ``TimeoutError``.
    """
    lower, upper = np.where(t > 0, C2 * t, C1 * t), np.where(t > 0, C1 * t, C2 * t)
    if not _is_bounded(lower, upper):
        raise ValueError(
            "The total margin is unbounded at these costs: C2 must be below C1, and its sum over "
            "each class below the sum of C1 over the other."
        )
    _look_at_clock(deadline)
    cache = new_cache(X, gamma, cache_bytes) if gram is None else full_cache(gram)
    if start is None:
        dual = _started(cache, t, Dual(C2 * t, lower, upper, t))
    else:
        dual = _started(
            cache, t, Dual(_rescaled(start, lower, upper), lower, upper, start.residual)
        )
    n_iter, converged = 0, False
    if gamma is None and X.shape[1] < len(X) and (limit := worth_in_smo_steps(*X.shape)) < max_iter:
        n_iter, converged = _optimise(cache, dual, tol, limit)
        if not converged:
            dual = _started(cache, t, dual._replace(coef=near_optimum(X, t, lower, upper)))
    between_looks = max_iter if deadline == math.inf else 1 + _WORK_BETWEEN_LOOKS // len(t)
    while not converged and n_iter < max_iter:
        _look_at_clock(deadline)
        n_steps, converged = _optimise(cache, dual, tol, min(between_looks, max_iter - n_iter))
        n_iter += n_steps
    return Solution(dual, _intercept(dual), n_iter, converged)


def _look_at_clock(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise TimeoutError


@compiled()
def _is_bounded(lower: Floats, upper: Floats) -> bool:
    least = most = 0.0
    for k in range(len(lower)):
        if lower[k] >= upper[k]:
            return False
        least, most = least + lower[k], most + upper[k]
    return least < 0 < most


@compiled()
def _rescaled(start: Dual, lower: Floats, upper: Floats) -> Floats:
    """Give each coefficient the place between its new bounds that it had between the old."""
    coef = np.empty(len(lower))
    for k in range(len(coef)):
        place = (start.coef[k] - start.lower[k]) / (start.upper[k] - start.lower[k])
        coef[k] = min(max((1 - place) * lower[k] + place * upper[k], lower[k]), upper[k])
    return coef


@compiled()
def _started(cache: KernelCache, t: Floats, guess: Dual) -> Dual:
    """Make the sum zero by moving few coefficients: first those that the residual favours."""
    coef, lower, upper, residual = guess
    excess = coef.sum()
    bound, sign = (lower, 1.0) if excess > 0 else (upper, -1.0)
    while excess * sign > 0:
        row = -1
        for k in range(len(coef)):
            if coef[k] != bound[k] and (row < 0 or sign * residual[k] < sign * residual[row]):
                row = k
        room = coef[row] - bound[row]
        if abs(excess) < abs(room):
            coef[row] -= excess
            break
        coef[row], excess = bound[row], excess - room
    dual = Dual(coef, lower, upper, t.copy())
    subtract_product(cache, coef, dual.residual)
    return dual


@compiled()
def _intercept(dual: Dual) -> float:
    total, n_on_margin = 0.0, 0
    for k in range(len(dual.coef)):
        if dual.lower[k] < dual.coef[k] < dual.upper[k]:
            total, n_on_margin = total + dual.residual[k], n_on_margin + 1
    if n_on_margin:
        return total / n_on_margin
    _, highest, lowest = _extremes(dual, np.arange(len(dual.coef)))
    return (highest + lowest) / 2


@compiled()
def _optimise(cache: KernelCache, dual: Dual, tol: float, max_iter: int) -> tuple[int, bool]:
    """Cut the gap tenfold on a shrinking set of rows, update the other rows, and repeat."""
    n = len(dual.coef)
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


@compiled()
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


@compiled()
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


@compiled()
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


@compiled()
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
