"""A synthetic database, tuned on queries whose sizes follow a power law. The cost is time.

An index, more workers and larger batches all cost time at the start and save it on each row, so
the largest queries want what slows the usual one. A table that outgrows the memory spills.
"""

import math
from typing import Any

import numpy as np

from benchmarks.tuning.scenarios._synthetic import noise
from benchmarks.tuning.space import Scenario, choice, integer, real

PARAMETERS = (
    choice("join", "loop", "merge", "hash"),
    real("fill", 0.1, 0.95).when("join", "hash"),
    integer("workers", 1, 32, log=True),
    integer("batch", 1, 4096, log=True),
    real("memory", 10, 10_000, log=True),
    choice("compile", "no", "yes"),
    integer("effort", 1, 9).when("compile", "yes"),
    real("prefetch", 0, 1),
    real("idle", 0, 1),
)
BASELINE = {"join": "merge", "workers": 2, "batch": 64, "memory": 400.0, "compile": "no"}
BASELINE |= {"prefetch": 0.5, "idle": 0.5}


def make_instance(rng: np.random.Generator) -> Any:
    """The number of rows, and their width."""
    return 3 * rng.uniform(0.004, 1) ** -1.2, rng.uniform(0.5, 2)


def solve(p: Any, instance: Any, seed: int, bound: float) -> float:
    rows, width = instance
    start = 1 + (0, 1, 3)[p["join"]] + 0.5 * p["workers"] + p["batch"] / 300 + p["memory"] / 1000
    each = (0.5 * rows**0.25, 1.0, 0.7 + 2 * (p["fill"] - 0.6) ** 2)[p["join"]]
    each *= (0.35 + 0.65 / p["workers"]) * (1 + 2 / math.sqrt(p["batch"]))
    each *= (1 + (p["prefetch"] - 0.75) ** 2) * (2.5 if rows * width > p["memory"] else 1)
    if p["compile"]:
        start, each = start + 1.2 * p["effort"], each * (0.5 + 0.4 / p["effort"])
    return (start + rows * width * each) * noise(p, instance, seed).gammavariate(25, 1 / 25)


SCENARIO = Scenario(PARAMETERS, solve, make_instance, test_repeats=10, baseline=BASELINE)
