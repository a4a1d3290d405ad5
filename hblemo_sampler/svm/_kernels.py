"""Kernel rows, computed on demand and kept in a cache of bounded size."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hblemo_sampler.svm._jit import compiled

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))


class KernelCache(NamedTuple):
    columns: Floats  # features x samples, so that the loops over samples vectorise
    gamma: float  # 0 for the linear kernel
    diagonal: Floats
    rows: Floats  # slots x samples
    slot_of: Ints  # by sample; -1 when its row is not held
    sample_in: Ints  # by slot; -1 when it is empty
    last_use: Ints  # by slot
    clock: Ints  # one element: the number of look-ups so far


def new_cache(X: Floats, gamma: float | None, max_bytes: int) -> KernelCache:
    n = len(X)
    n_slots = min(n, max(2, max_bytes // (8 * n)))  # a step needs two rows at once
    return KernelCache(
        columns=np.array(X.T, dtype=np.float64, order="C"),
        gamma=float(gamma or 0),
        diagonal=np.ones(n) if gamma else np.einsum("ij,ij->i", X, X, dtype=np.float64),
        rows=np.empty((n_slots, n)),
        slot_of=np.full(n, -1, dtype=np.int64),
        sample_in=np.full(n_slots, -1, dtype=np.int64),
        last_use=np.zeros(n_slots, dtype=np.int64),
        clock=np.zeros(1, dtype=np.int64),
    )


def full_cache(gram: Floats) -> KernelCache:
    """A cache that holds every row already, and so needs no samples."""
    order = np.arange(len(gram))
    clock = np.zeros(1, dtype=np.int64)
    return KernelCache(
        np.empty((0, 0)), 0.0, gram.diagonal().copy(), gram, order, order, 0 * order, clock
    )


@compiled()
def submatrix(matrix: Floats, rows: Ints) -> Floats:
    out = np.empty((len(rows), len(rows)))
    for i in range(len(rows)):
        source = matrix[rows[i]]
        for k in range(len(rows)):
            out[i, k] = source[np.uint64(rows[k])]
    return out


@compiled(inline="always")
def _exp_negative(x: float) -> float:
    """exp(-x) for x >= 0, to 2e-14. Unlike a call into libm, this vectorises."""
    small = min(x, 40.0) / -64.0
    value = 0.0
    for coefficient in _EXP_SERIES:
        value = value * small + coefficient
    for _ in range(6):
        value *= value
    return value


@compiled(fastmath=True)
def _gaussian_row(columns: Floats, gamma: float, point: Floats, out: Floats) -> None:
    out[:] = 0.0
    for feature in range(len(columns)):
        centre = point[feature]
        for k in range(len(out)):
            out[k] += (columns[feature, k] - centre) ** 2
    for k in range(len(out)):
        out[k] = _exp_negative(gamma * out[k])


@compiled(fastmath=True)
def to_gaussian(products: Floats, left: Floats, right: Floats, gamma: float, out: Floats) -> None:
    """Kernel values from inner products, and the squared lengths of the rows on either side."""
    for i in range(len(products)):
        source, row, own = products[i], out[i], left[i]
        for k in range(len(row)):
            row[k] = _exp_negative(gamma * max(own + right[k] - 2 * source[k], 0.0))


@compiled(fastmath=True)
def _linear_row(columns: Floats, sample: int, out: Floats) -> None:
    out[:] = 0.0
    for feature in range(len(columns)):
        factor = columns[feature, sample]
        for k in range(len(out)):
            out[k] += factor * columns[feature, k]


@compiled()
def _load(cache: KernelCache, sample: int) -> None:
    """Compute a sample's row into the slot that has gone unused the longest."""
    slot = np.argmin(cache.last_use)
    if cache.sample_in[slot] >= 0:
        cache.slot_of[cache.sample_in[slot]] = -1
    cache.sample_in[slot] = sample
    cache.slot_of[sample] = slot
    if cache.gamma:
        _gaussian_row(cache.columns, cache.gamma, cache.columns[:, sample], cache.rows[slot])
    else:
        _linear_row(cache.columns, sample, cache.rows[slot])


@compiled(inline="always")
def kernel_row(cache: KernelCache, sample: int) -> Floats:
    """A view that stays valid through the next look-up, and no longer."""
    if cache.slot_of[sample] < 0:
        _load(cache, sample)
    slot = cache.slot_of[sample]
    cache.clock[0] += 1
    cache.last_use[slot] = cache.clock[0]
    row: Floats = cache.rows[slot]
    return row


@compiled(fastmath=True)
def subtract_product(cache: KernelCache, coef: Floats, out: Floats) -> None:
    """``out -= K @ coef``."""
    if cache.gamma or not len(cache.columns):
        for sample in range(len(coef)):
            if coef[sample]:
                _subtract_multiple(kernel_row(cache, sample), coef[sample], out)
        return
    for feature in range(len(cache.columns)):
        column = cache.columns[feature]
        weight = 0.0
        for k in range(len(coef)):
            weight += column[k] * coef[k]
        _subtract_multiple(column, weight, out)


@compiled(fastmath=True)
def _subtract_multiple(vector: Floats, factor: float, out: Floats) -> None:
    for k in range(len(out)):
        out[k] -= factor * vector[k]


@compiled()
def gaussian_product(columns: Floats, gamma: float, points: Floats, coef: Floats) -> Floats:
    """``coef @ K(points, columns.T)``, without holding the kernel matrix."""
    out = np.zeros((len(coef), columns.shape[1]))
    row = np.empty(columns.shape[1])
    for k in range(len(points)):
        if np.any(coef[:, k]):
            _gaussian_row(columns, gamma, points[k], row)
            for output in range(len(coef)):
                _subtract_multiple(row, -coef[output, k], out[output])
    return out
