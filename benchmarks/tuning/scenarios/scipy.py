"""SciPy's `dual_annealing` on rotated, rippled bowls. The cost is log10 of the error."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.optimize import dual_annealing

from benchmarks.tuning.space import Scenario, choice, real

EVALUATIONS = 60

PARAMETERS = (
    real("initial_temp", 0.02, 5e4, log=True),
    real("restart_temp_ratio", 1e-6, 0.9, log=True),
    real("visit", 1.05, 2.95),
    real("minus_accept", 5, 1e4, log=True),
    choice("local_search", "no", "yes"),
)
BASELINE = {"initial_temp": 5230.0, "restart_temp_ratio": 2e-5, "visit": 2.62}
BASELINE |= {"minus_accept": 5.0, "local_search": "yes"}


class _Spent(Exception):
    """`maxfun` alone does not stop a local search."""


def make_instance(rng: np.random.Generator) -> Any:
    """The optimum, the axes, and the height of the ripples."""
    axes = np.linalg.qr(rng.normal(size=(2, 2)))[0] * [1, rng.uniform(1, 2)]
    return rng.uniform(-4, 4, 2), axes, rng.uniform(1, 6)


def solve(p: Any, instance: Any, seed: int, bound: float) -> float:
    optimum, axes, height = instance
    errors: list[float] = []

    def error(x: Any) -> float:
        if len(errors) == EVALUATIONS:
            raise _Spent
        along = ((x - optimum) @ axes).tolist()
        errors.append(sum(z * z + height * abs(math.sin(3 * z)) for z in along))
        return errors[-1]

    with suppress(_Spent), np.errstate(all="ignore"):
        dual_annealing(
            error,
            [(-5, 5)] * len(optimum),
            initial_temp=p["initial_temp"],
            restart_temp_ratio=p["restart_temp_ratio"],
            visit=p["visit"],
            accept=-p["minus_accept"],
            no_local_search=not p["local_search"],
            rng=seed,
        )
    return math.log10(min(errors) + 1e-3)


SCENARIO = Scenario(PARAMETERS, solve, make_instance, test_repeats=2, baseline=BASELINE)
