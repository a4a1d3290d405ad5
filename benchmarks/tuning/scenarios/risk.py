"""A synthetic target whose usual cost falls steadily towards a region of ruinous runs.

Boldness makes a run faster, and from halfway on ever more likely to cost 40 times as much: at
the most, one run in ten. A safeguard slows every run a little, and allows more boldness.
"""

import math
from typing import Any

import numpy as np

from benchmarks.tuning.scenarios._synthetic import noise
from benchmarks.tuning.space import Scenario, choice, integer, real

PARAMETERS = (
    real("step", 0, 1),
    real("greed", 0, 1),
    choice("safeguard", "off", "on"),
    real("tolerance", 1e-4, 1, log=True),
    integer("memory", 1, 30),
    choice("order", "a", "b", "c"),
    real("idle0", 0, 1),
    real("idle1", 0, 1),
)
BASELINE = {"step": 0.3, "greed": 0.3, "safeguard": "on", "tolerance": 0.01, "memory": 10}
BASELINE |= {"order": "a", "idle0": 0.5, "idle1": 0.5}


def make_instance(rng: np.random.Generator) -> Any:
    return 10 ** rng.uniform(-0.2, 0.3), rng.normal(0, 0.03)


def solve(p: Any, instance: Any, seed: int, bound: float) -> float:
    scale, fragility = instance
    rng, boldness = noise(p, instance, seed), 0.65 * p["step"] + 0.35 * p["greed"]
    usual = 1 - 1.3 * boldness + 0.08 * p["safeguard"] + (0.1, 0.0, 0.25)[p["order"]]
    usual += 0.08 * (math.log10(p["tolerance"]) + 1.5) ** 2 + 0.6 * ((p["memory"] - 18) / 30) ** 2
    chance = 0.1 / (1 + math.exp(-14 * (boldness + fragility - 0.65 - 0.1 * p["safeguard"])))
    return scale * math.exp(usual + rng.gauss(0, 0.2)) * (40 if rng.random() < chance else 1)


SCENARIO = Scenario(PARAMETERS, solve, make_instance, test_repeats=30, baseline=BASELINE)
