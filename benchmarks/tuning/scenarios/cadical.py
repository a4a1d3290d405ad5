"""CaDiCaL 1.9.5 on graph colouring. The cost is the number of propagations.

Options that only add inprocessing are left out, since that work is not counted.
"""

from itertools import combinations
from typing import Any

import numpy as np
from pysat.solvers import Cadical195

from benchmarks.tuning.scenarios._solver import scenario
from benchmarks.tuning.space import Config, choice, integer

COLOURS = 4

_ON = "bump bumpreason chronoreusetrail eagersubsume lucky minimize otfs phase reduce rephase "
_ON += "restart restartreusetrail score stabilize walk"
_OFF = "chronoalways forcephase reverse shuffle shufflerandom stabilizeonly"
# The range, the default, and the switch that it depends on.
_NUMBERS = {
    "bumpreasondepth": (1, 3, 1, "bumpreason"),
    "chronolevelim": (1, 1000, 100, None),
    "eagersubsumelim": (1, 1000, 20, "eagersubsume"),
    "emagluefast": (2, 1000, 33, None),
    "emaglueslow": (100, 1_000_000, 100_000, None),
    "minimizedepth": (1, 1000, 1000, "minimize"),
    "reduceint": (10, 10_000, 300, "reduce"),
    "reducetarget": (10, 100, 75, "reduce"),
    "reducetier1glue": (1, 10, 2, "reduce"),
    "reducetier2glue": (2, 30, 6, "reduce"),
    "reluctant": (2, 10_000, 1024, None),
    "rephaseint": (10, 100_000, 1000, "rephase"),
    "restartint": (1, 1000, 2, "restart"),
    "restartmargin": (1, 100, 10, "restart"),
    "scorefactor": (500, 1000, 950, "score"),
    "stabilizefactor": (101, 1000, 200, "stabilize"),
    "stabilizeint": (10, 100_000, 1000, "stabilize"),
}
_LEVELS = {"chrono": "1", "shrink": "3", "target": "1"}
PARAMETERS = [
    *(choice(name, "0", "1") for name in f"{_ON} {_OFF}".split()),
    *(choice(name, "0", "1", "2") for name in ("chrono", "target")),
    choice("shrink", "0", "1", "2", "3"),
    *(
        integer(name, low, high, log=True).when(parent, "1")
        for name, (low, high, _, parent) in _NUMBERS.items()
    ),
]
DEFAULTS = dict.fromkeys(_ON.split(), "1") | dict.fromkeys(_OFF.split(), "0") | _LEVELS
DEFAULTS |= {name: row[2] for name, row in _NUMBERS.items()}


def build(rng: np.random.Generator) -> list[list[int]]:
    n = int(rng.integers(32, 57))
    colours = np.arange(1, n * COLOURS + 1).reshape(n, COLOURS)
    edges = rng.permutation(list(combinations(range(n), 2)))[: int(n * rng.uniform(3.8, 4.4))]
    return colours.tolist() + (-colours[edges].transpose(0, 2, 1).reshape(-1, 2)).tolist()


def solve(options: Config, clauses: Any, seed: int, limit: float) -> tuple[float, float | None]:
    with Cadical195() as solver:
        solver.configure({name: int(value) for name, value in options.items()})
        for k in np.random.default_rng(seed).permutation(len(clauses)).tolist():
            solver.add_clause(clauses[k])
        # It has no limit on propagations, and a conflict takes 40 of them or more.
        solver.conf_budget(1 + int(limit / 40))
        answer = solver.solve_limited()
        work = 1 + solver.accum_stats()["propagations"]
    return (max(work, limit), None) if answer is None else (work, answer)


SCENARIO = scenario("python-sat", PARAMETERS, DEFAULTS, solve, build, cutoff=90_000)
