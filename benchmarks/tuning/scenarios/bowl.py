"""A synthetic target: a lopsided bowl in 24 parameters of unlike weight, some of them coupled.

Each instance moves the optimum and scales the cost; the noise grows with the cost.
"""

import math
from typing import Any

import numpy as np
from numba import njit

from benchmarks.tuning.scenarios._random import normal, seeded
from benchmarks.tuning.space import Scenario, choice, integer, real

PARAMETERS = (
    *(choice(f"c{k}", "a", "b", "c", "d") for k in range(6)),
    *(real(f"x{k}", 0, 1) for k in range(10)),
    *(integer(f"n{k}", 0, 20) for k in range(4)),
    *(real(f"y{k}", 0, 1).when(f"c{k}", "a", "b") for k in range(4)),
)

_rng = np.random.default_rng(24)
LEVEL_COST = _rng.random((6, 4)) * np.array([0.8, 0.5, 0.3, 0.2, 0.1, 0.0])[:, None]
LEVEL_COST -= LEVEL_COST.min(axis=1, keepdims=True)
OPTIMUM = _rng.uniform(0.05, 0.95, 18)
WEIGHT = _rng.permutation(4 * 0.75 ** np.arange(18))
SKEW = _rng.uniform(-0.7, 0.7, 18)
PAIRS = _rng.permutation(14)[:8].reshape(4, 2)


def make_instance(rng: np.random.Generator) -> Any:
    return 10 ** rng.uniform(-1, 0.5), OPTIMUM + rng.normal(0, 0.08, 18)


@njit(cache=True)
def _cost(values: Any, instance: Any, seed: int) -> float:
    scale, optimum = instance
    x = values[6:].copy()
    x[10:14] /= 20
    z = np.where(x < 0, 0.15, x - optimum)
    cost = 1 + (WEIGHT * z * z * (1 + SKEW * np.sign(z))).sum()
    for k in range(6):
        cost += LEVEL_COST[k, int(values[k])]
    for a, b in PAIRS:
        cost += 1.5 * (z[a] - z[b]) ** 2
    rng = seeded(seed + int(1e9 * np.sqrt(values + np.arange(2, 26)).sum()))
    return scale * cost * math.exp(0.2 * normal(rng))


def solve(settings: Any, instance: Any, seed: int, bound: float) -> float:
    return _cost(np.array(settings.item()), instance, seed)


SCENARIO = Scenario(PARAMETERS, solve, make_instance, test_repeats=10)
