"""A synthetic prompt, tuned on questions of unlike difficulty. A wrong answer costs 1, else 0."""

import math
from typing import Any

import numpy as np

from benchmarks.tuning.scenarios._synthetic import noise
from benchmarks.tuning.space import Scenario, choice, integer, real

PARAMETERS = (
    choice("template", "a", "b", "c", "d", "e"),
    integer("examples", 0, 16),
    real("temperature", 0, 1.5),
    choice("reasoning", "no", "yes"),
    integer("length", 16, 1024, log=True).when("reasoning", "yes"),
    choice("retrieval", "no", "yes"),
    integer("passages", 1, 20).when("retrieval", "yes"),
    real("idle", 0, 1),
)
BASELINE = {"template": "a", "examples": 4, "temperature": 0.7, "reasoning": "no"}
BASELINE |= {"retrieval": "yes", "passages": 5, "idle": 0.5}


def make_instance(rng: np.random.Generator) -> Any:
    """The difficulty, and how much reasoning and retrieval help."""
    return rng.normal(0, 1.5), *rng.uniform(0, 2, 2).tolist()


def solve(p: Any, instance: Any, seed: int, bound: float) -> float:
    difficulty, depth, obscurity = instance
    skill = (0.0, -0.7, 0.5, -0.2, 0.2)[p["template"]] - (p["temperature"] - 0.3) ** 2
    skill -= ((p["examples"] - 10) / 10) ** 2
    skill += depth * (1 - math.log10(p["length"] / 300) ** 2) if p["reasoning"] else 0
    skill += obscurity * (0.7 - abs(p["passages"] - 6) / 10) if p["retrieval"] else 0
    return float(noise(p, instance, seed).random() > 1 / (1 + math.exp(difficulty - skill)))


SCENARIO = Scenario(PARAMETERS, solve, make_instance, test_repeats=30, baseline=BASELINE)
