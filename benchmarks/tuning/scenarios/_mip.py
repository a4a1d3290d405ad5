"""Small mixed-integer programs, as arrays, for HiGHS and SCIP."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Program(NamedTuple):
    """Minimise `costs @ x` where `matrix @ x <= limits` and `0 <= x <= upper`."""

    costs: NDArray[np.float64]
    matrix: NDArray[np.float64]
    limits: NDArray[np.float64]
    upper: NDArray[np.float64]
    integral: NDArray[np.bool_]


def lot_sizing(rng: np.random.Generator) -> Program:
    """In each period: how much to make, up to a capacity, and whether to pay for a set-up."""
    n = int(rng.integers(5, 13))
    demand = rng.integers(5, 40, n)
    capacity = rng.integers(45, 80, n).astype(float)
    costs = np.r_[rng.integers(1, 6, n) + np.arange(n)[::-1], rng.integers(50, 200, n)]
    matrix = np.block([[-np.tri(n), np.zeros((n, n))], [np.eye(n), -np.diag(capacity)]])
    limits, upper = np.r_[-demand.cumsum(), np.zeros(n)], np.r_[capacity, np.ones(n)]
    return Program(costs.astype(float), matrix, limits, upper, np.arange(2 * n) >= n)


def knapsack(rng: np.random.Generator) -> Program:
    n, m = int(rng.integers(7, 15)), int(rng.integers(2, 4))
    weights = rng.integers(5, 60, (m, n)).astype(float)
    costs, upper = -rng.integers(1, 31, n).astype(float), rng.integers(1, 4, n).astype(float)
    return Program(costs, weights, weights.sum(axis=1) // 2, upper, np.ones(n, bool))
