"""SCIP on integer knapsacks. The cost is LP iterations plus LPs, nodes and rounds of cuts.

The heuristics that start a second SCIP are left as they are, since that work is not counted.
"""

from functools import cache
from typing import Any

import pyscipopt

from benchmarks.tuning.scenarios._mip import Program, knapsack
from benchmarks.tuning.scenarios._solver import scenario, switches
from benchmarks.tuning.space import Config, choice, integer, real

_CALLED = """
separating/gomory separating/aggregation separating/zerohalf separating/clique separating/mixing
separating/impliedbounds separating/knapsackcover separating/cmir separating/strongcg
heuristics/rounding heuristics/shifting heuristics/simplerounding heuristics/zirounding
heuristics/oneopt heuristics/twoopt heuristics/randrounding heuristics/locks heuristics/feaspump
heuristics/shiftandpropagate heuristics/fracdiving heuristics/coefdiving heuristics/farkasdiving
propagating/redcost propagating/rootredcost propagating/pseudoobj
"""
PARAMETERS = [
    *(choice(f"{name}/freq", "-1", "0", "1", "5", "10", "20") for name in _CALLED.split()),
    *switches("conflict/enable branching/preferbinary presolving/donotaggr lp/presolving"),
    *switches("misc/allowstrongdualreds misc/scaleobj lp/cleanuprowsroot"),
    choice("branching/scorefunc", "s", "p", "q"),
    choice("nodeselection/childsel", *"dupilrh"),
    choice("lp/pricing", *"lafpsqd"),
    choice("lp/initalgorithm", *"spd"),
    choice("lp/resolvealgorithm", *"spd"),
    choice("separating/efficacynorm", *"emsd"),
    choice("presolving/maxrounds", "-1", "0", "1", "3"),
    choice("presolving/maxrestarts", "-1", "0", "1"),
    choice("separating/maxroundsroot", "-1", "0", "1", "3", "10"),
    choice("separating/maxrounds", "-1", "0", "1"),
    choice("constraints/linear/sepafreq", "-1", "0", "1"),
    choice("branching/pscost/priority", "2000", "20000"),
    choice("branching/mostinf/priority", "100", "30000"),
    choice("nodeselection/dfs/stdpriority", "0", "300000"),
    integer("lp/scaling", 0, 2),
    integer("separating/maxstallroundsroot", 1, 30, log=True),
    integer("separating/maxcutsroot", 1, 5000, log=True),
    integer("branching/relpscost/initcand", 1, 200, log=True),
    real("branching/relpscost/maxreliable", 0, 10),
    real("separating/minefficacyroot", 0.0001, 0.5, log=True),
    real("presolving/restartfac", 0.005, 1, log=True),
]


@cache
def _solver() -> tuple[Any, Config]:
    """One for all runs, since loading the plugins takes longer than a run."""
    solver = pyscipopt.Model()
    solver.hideOutput()
    return solver, {p.name: solver.getParam(p.name) for p in PARAMETERS}


def solve(options: Config, model: Program, seed: int, limit: float) -> tuple[float, float | None]:
    solver, defaults = _solver()
    solver.freeProb()
    solver.createProbBasic("knapsack")
    for name, default in defaults.items():
        value = options.get(name, default)
        solver.setParam(name, {"true": True, "false": False}.get(value, type(default)(value)))
    solver.setParam("randomization/randomseedshift", seed % 2**30)
    solver.setParam("limits/totalnodes", 1 + int(limit / 2))
    x = [solver.addVar("", "I", 0, u, c) for u, c in zip(model.upper, model.costs, strict=True)]
    for row, most in zip(model.matrix.tolist(), model.limits.tolist(), strict=True):
        solver.addCons(pyscipopt.quicksum(a * v for a, v in zip(row, x, strict=True)) <= most)
    solver.optimize()
    work = 1 + solver.getNLPIterations() + solver.getNStrongbranchLPIterations()
    work += solver.getNLPs() + solver.getNTotalNodes()
    return work, solver.getObjVal() if solver.getStatus() == "optimal" else None


DEFAULTS = _solver()[1] | {
    p.name: str(_solver()[1][p.name]).lower() for p in PARAMETERS if p.kind == "c"
}
SCENARIO = scenario("pyscipopt", PARAMETERS, DEFAULTS, solve, knapsack, cutoff=180)
