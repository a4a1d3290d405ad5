"""The targets. `guided` was designed on DEVELOPMENT and first met HELD_OUT when it was fixed."""

from functools import cache
from importlib import import_module

from benchmarks.tuning.space import Scenario

DEVELOPMENT = ("annealing", "evolution", "sat", "bowl")
HELD_OUT = ("knapsack", "colouring", "terraces", "neatgp")


@cache
def load(name: str) -> Scenario:
    scenario: Scenario = import_module(f"{__name__}.{name}").SCENARIO
    return scenario
