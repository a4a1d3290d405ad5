"""The targets. `guided` was designed on DEVELOPMENT and SOLVERS, and not on the others."""

from dataclasses import replace
from functools import cache
from importlib import import_module

from benchmarks.tuning.space import Scenario

DEVELOPMENT = (
    *("annealing", "evolution", "sat", "bowl", "knapsack", "colouring", "terraces", "neatgp"),
    *("risk", "sizes", "queries", "negative", "highs", "scipy"),
)
HELD_OUT = ("pyvrp", "quiz")
WITH_BASELINE = ("risk", "sizes", "queries", "negative", "highs", "scipy", *HELD_OUT)
# Solvers that others wrote, tuned from their defaults by `benchmarks.tuning.from_defaults`.
SOLVERS = ("cpsat_shop", "highs_lots", "scip", "cadical", "clasp")
HELD_OUT_SOLVERS = ("cpsat_pack", "z3", "ipopt")
# For capping, the run-time targets also come with ten times their cutoff.
_LONG = "-long"
TIMED = ("sat", "sat" + _LONG, "colouring", "colouring" + _LONG)


@cache
def load(name: str) -> Scenario:
    scenario: Scenario = import_module(f"{__name__}.{name.removesuffix(_LONG)}").SCENARIO
    if name.endswith(_LONG) and scenario.cutoff:
        # Scoring a winner that times out is now ten times as dear.
        return replace(scenario, cutoff=10 * scenario.cutoff, test_repeats=3)
    return scenario
