"""A synthetic target where a few large instances make up the mean.

One instance in seven is 40 times as costly as the others, and wants other values of three of the
eight parameters.
"""

import math
from typing import Any

import numpy as np

from benchmarks.tuning.scenarios._synthetic import noise
from benchmarks.tuning.space import Scenario, choice, real

PARAMETERS = (*(real(f"x{k}", 0, 1) for k in range(6)), choice("layout", "flat", "tree", "hash"))
PARAMETERS += (choice("idle", "a", "b"),)
BASELINE = {f"x{k}": 0.5 for k in range(6)} | {"layout": "flat", "idle": "a"}

WEIGHT = (1.6, 1.0, 1.5, 0.8, 0.4, 0.0)
# For small instances, then for large ones.
OPTIMUM = ((0.2, 0.7, 0.35, 0.8, 0.6, 0.5), (0.75, 0.25, 0.35, 0.8, 0.6, 0.5))
LAYOUT_COST = ((0.0, 0.15, 0.25), (0.2, 0.0, 0.3))


def make_instance(rng: np.random.Generator) -> Any:
    large = int(rng.random() < 1 / 7)
    optimum = OPTIMUM[large] + rng.normal(0, 0.05, 6)
    return large, 40**large * rng.lognormal(0, 0.3), optimum.tolist()


def solve(p: Any, instance: Any, seed: int, bound: float) -> float:
    large, scale, optimum = instance
    miss = sum(w * (x - best) ** 2 for w, x, best in zip(WEIGHT, p.item(), optimum, strict=False))
    luck = noise(p, scale, seed).gauss(0, 0.15)
    return scale * math.exp(miss + LAYOUT_COST[large][p["layout"]] + luck)


SCENARIO = Scenario(PARAMETERS, solve, make_instance, test_repeats=10, baseline=BASELINE)
