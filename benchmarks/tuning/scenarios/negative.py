"""A synthetic target whose cost is minus a profit: mostly negative, and of either sign.

Instances differ in their stake and in a fixed income. High leverage pays a little more on most
runs, and now and then loses several stakes.
"""

import math
from typing import Any

import numpy as np

from benchmarks.tuning.scenarios._synthetic import noise
from benchmarks.tuning.space import Scenario, choice, integer, real

PARAMETERS = (
    choice("policy", "fixed", "adaptive", "mixed"),
    real("rate", 0.001, 1, log=True).when("policy", "adaptive", "mixed"),
    real("share", 0, 1).when("policy", "mixed"),
    integer("horizon", 1, 100, log=True),
    real("margin", 0, 1),
    real("reserve", 0, 1),
    real("leverage", 0, 1),
    real("idle", 0, 1),
)
BASELINE = {"policy": "adaptive", "rate": 0.1, "horizon": 10, "margin": 0.5, "reserve": 0.5}
BASELINE |= {"leverage": 0.2, "idle": 0.5}


def make_instance(rng: np.random.Generator) -> Any:
    return 10 ** rng.uniform(1, 2), rng.uniform(-20, 100), rng.normal(0, 0.07)


def solve(p: Any, instance: Any, seed: int, bound: float) -> float:
    stake, income, shift = instance
    rng, margin = noise(p, instance, seed), p["margin"] - 0.3 - shift
    gain = (0.6, 0.85, 1.0)[p["policy"]] + 0.3 * p["leverage"]
    gain -= 0.15 * (math.log10(p["rate"]) + 1.7) ** 2 if p["policy"] else 0
    gain -= abs(p["share"] - 0.7) * 0.6 if p["policy"] == 2 else 0
    gain -= 0.3 * (math.log10(p["horizon"]) - 1.4) ** 2
    gain -= 1.5 * margin**2 + (p["reserve"] - 0.65 - margin) ** 2
    gain -= 5 * (rng.random() < 0.1 * p["leverage"] ** 4)
    return -(income + stake * (gain + rng.gauss(0, 0.12)))


SCENARIO = Scenario(PARAMETERS, solve, make_instance, test_repeats=30, baseline=BASELINE)
