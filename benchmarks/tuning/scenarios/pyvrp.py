"""PyVRP on small routing problems with time windows, for a few iterations.

The cost is the distance over that of serving each client alone, in percent; a run that finds
nothing feasible costs 100.
"""

import warnings
from typing import Any

import numpy as np
import pyvrp
from pyvrp import search
from pyvrp.exceptions import PenaltyBoundWarning
from pyvrp.stop import MaxIterations

from benchmarks.tuning.space import Scenario, choice, integer, real

ITERATIONS = 10

_OPERATORS = dict.fromkeys(("Relocate2", "Swap11", "Swap21", "Swap22", "SwapTails"), "yes")
_OPERATORS["Relocate3"] = "no"
PARAMETERS = (
    integer("num_neighbours", 1, 50, log=True),
    real("weight_wait_time", 0, 2),
    choice("symmetric_proximity", "no", "yes"),
    integer("min_perturbations", 1, 10),
    integer("more_perturbations", 0, 30),
    integer("history_length", 1, 1000, log=True),
    choice("exhaustive_on_best", "no", "yes"),
    real("max_penalty", 1, 1e6, log=True),
    integer("solutions_between_updates", 1, 1000, log=True),
    real("penalty_increase", 1, 5),
    real("penalty_decrease", 0.1, 1),
    *(choice(name, "no", "yes") for name in _OPERATORS),
)
BASELINE = {"num_neighbours": 50, "weight_wait_time": 0.2, "symmetric_proximity": "yes"}
BASELINE |= {"min_perturbations": 1, "more_perturbations": 24, "history_length": 300}
BASELINE |= {"exhaustive_on_best": "yes", "max_penalty": 1e5, "solutions_between_updates": 500}
BASELINE |= {"penalty_increase": 1.5, "penalty_decrease": 0.9, **_OPERATORS}


def make_instance(rng: np.random.Generator) -> Any:
    n = int(rng.integers(24, 37))
    places = np.vstack([[500, 500], rng.integers(1000, size=(n, 2))])
    distance = np.linalg.norm(places[:, None] - places, axis=2).round().astype(np.int64)
    opens, width = rng.integers(800, 4000, n).tolist(), int(rng.integers(400, 2500))
    clients = [
        pyvrp.Client(k + 1, [int(rng.integers(1, 30))], [0], 50, early, early + width)
        for k, early in enumerate(opens)
    ]
    fleet = pyvrp.VehicleType(n // 2, [int(rng.integers(70, 140))])
    locations = [pyvrp.Location(x, y) for x, y in places.tolist()]
    data = pyvrp.ProblemData(locations, clients, [pyvrp.Depot(0)], [fleet], [distance], [distance])
    return data, 2 * distance[0].sum()


def solve(settings: Any, instance: Any, seed: int, bound: float) -> float:
    (data, alone), p = instance, dict(zip(settings.dtype.names, settings.item(), strict=True))
    params = pyvrp.SolveParams(
        ils=pyvrp.IteratedLocalSearchParams(
            history_length=p["history_length"], exhaustive_on_best=bool(p["exhaustive_on_best"])
        ),
        penalty=pyvrp.PenaltyParams(
            p["solutions_between_updates"],
            p["penalty_increase"],
            p["penalty_decrease"],
            max_penalty=p["max_penalty"],
        ),
        neighbourhood=search.NeighbourhoodParams(
            p["weight_wait_time"], p["num_neighbours"], bool(p["symmetric_proximity"])
        ),
        operators=[search.Relocate1, *(getattr(search, name) for name in _OPERATORS if p[name])],
        perturbation=search.PerturbationParams(
            p["min_perturbations"], p["min_perturbations"] + p["more_perturbations"]
        ),
    )
    with warnings.catch_warnings(action="ignore", category=PenaltyBoundWarning):
        stop = MaxIterations(ITERATIONS)
        result = pyvrp.solve(data, stop, seed, collect_stats=False, display=False, params=params)
    return min(100, 100 * result.cost() / alone)


SCENARIO = Scenario(PARAMETERS, solve, make_instance, test_repeats=2, baseline=BASELINE)
