"""A synthetic target: 30 parameters in a tree three deep, with steps, a cliff and outliers.

Three engines have eight parameters each. The engine that is best when tuned is the worst when
not, and three of the shared parameters do nothing.
"""

from typing import Any

import numpy as np
from numba import njit

from benchmarks.tuning.scenarios._random import normal, seeded, uniform
from benchmarks.tuning.space import Parameter, Scenario, choice, real


def _engine(name: str) -> list[Parameter]:
    mode = f"{name}_mode"
    return [
        choice(mode, "p", "q", "r").when("engine", name),
        *(real(f"{name}{k}", 0, 1).when("engine", name) for k in range(4)),
        *(real(f"{name}_{level}", 0, 1).when(mode, level) for level in "pqr"),
    ]


PARAMETERS = (
    choice("engine", "a", "b", "c"),
    *(real(f"shared{k}", 0, 1) for k in range(5)),
    *(parameter for name in "abc" for parameter in _engine(name)),
)

_rng = np.random.default_rng(30)
OPTIMUM = _rng.uniform(0.1, 0.9, 30)
FLOOR = np.array([0.5, 0.25, 0.0])
STEEPNESS = np.array([0.5, 1.0, 1.6])
MODE_COST = _rng.permuted(np.tile([0.0, 0.15, 0.3], (3, 1)), axis=1)


def make_instance(rng: np.random.Generator) -> Any:
    return 10 ** rng.uniform(0, 1), rng.uniform(0, 3), rng.normal(0, 0.1, 3)


@njit(cache=True)
def _cost(values: Any, instance: Any, seed: int) -> float:
    scale, offset, affinity = instance
    engine = int(values[0])
    first = 6 + 8 * engine
    mode = int(values[first])
    gap = np.abs(values - OPTIMUM)
    own = gap[first + 1] + np.floor(6 * gap[first + 2]) / 6 + gap[first + 5 + mode] / 2
    own += max(gap[first + 3], gap[first + 4])
    cost = FLOOR[engine] + affinity[engine] + MODE_COST[engine, mode] + STEEPNESS[engine] * own
    cost += gap[1] + (3.0 if values[2] > 0.8 else 0.8 - values[2])
    rng = seeded(seed + int(1e9 * np.sqrt(values + np.arange(2, 32)).sum()))
    cost += 0.3 * normal(rng) + (3 * uniform(rng) if uniform(rng) < 0.05 else 0.0)
    return scale * (offset + cost)


def solve(settings: Any, instance: Any, seed: int, bound: float) -> float:
    return _cost(np.array(settings.item()), instance, seed)


SCENARIO = Scenario(PARAMETERS, solve, make_instance, test_repeats=10)
