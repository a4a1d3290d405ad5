"""SCIP, from `pyscipopt`."""

import re
from collections.abc import Iterable
from typing import Any

import pyscipopt

from optuna_race.solvers._answers import Answer, timed
from optuna_race.solvers._files import as_file, assignments, model_bytes, suffix_of
from optuna_race.solvers._space import Knob, Settings, linear, log, one_of, switches, unless

SUFFIXES = (".mps", ".lp", ".cip", ".nl", ".opb", ".wbo", ".cnf", ".fzn", ".pip", ".osil", ".zpl")
THREADS, SEED, TIME_LIMIT = None, "randomization/randomseedshift", "limits/time"


def _frequencies(group: str, names: str) -> dict[str, Knob]:
    """Never, at the root only, or at every few levels. The default joins these."""
    return {f"{group}/{name}/freq": one_of(-1, 0, 5) for name in names.split()}


def _first(*names: str) -> dict[str, Knob]:
    """The plugin with the highest priority is used, so each may keep its own or take the lead."""
    return {name: one_of(1_000_000 + rank) for rank, name in enumerate(names)}


_PRESOLVE = {
    "presolving/maxrestarts": one_of(-1, 0, 1),
    "presolving/restartfac": log(0.005, 1),
    "propagating/probing/maxprerounds": one_of(-1, 0),
    "presolving/sparsify/maxrounds": one_of(-1, 0),
    "presolving/domcol/maxrounds": one_of(-1, 0),
    **switches("presolving/donotmultaggr"),
}
_CONFLICTS = {"conflict/useinflp": one_of(*"ocdb"), "conflict/useboundlp": one_of(*"ocdb")}
KNOBS = {
    "any": {
        "presolving/maxrounds": one_of(-1, 0, 1, 3),
        **unless("presolving/maxrounds", 0, _PRESOLVE),
        "misc/usesymmetry": one_of(0),
        **switches("conflict/enable branching/preferbinary lp/presolving"),
        **unless("conflict/enable", False, _CONFLICTS),
        **_first("branching/inference/priority", "branching/pscost/priority"),
        **_first("nodeselection/bfs/stdpriority", "nodeselection/dfs/stdpriority"),
        "nodeselection/childsel": one_of(*"dupilrh"),
        "branching/scorefunc": one_of(*"sp"),
        "branching/relpscost/maxreliable": linear(0, 10),
        "branching/relpscost/initcand": log(1, 200),
        "branching/relpscost/maxlookahead": log(1, 30),
        "branching/relpscost/sbiterquot": log(0.05, 2),
        "lp/pricing": one_of(*"lsqd"),
        "lp/initalgorithm": one_of(*"spd"),
        "lp/scaling": one_of(0, 1, 2),
        "separating/maxroundsroot": one_of(-1, 0, 1, 3, 10),
        "separating/maxrounds": one_of(-1, 0, 1),
        "separating/maxstallroundsroot": log(1, 30),
        "separating/maxcutsroot": log(10, 5000),
        "separating/maxcuts": log(5, 500),
        "separating/poolfreq": one_of(-1, 0, 5),
        "propagating/maxrounds": log(1, 1000),
        **_frequencies("separating", "aggregation gomory zerohalf clique impliedbounds mcf mixing"),
        **_frequencies(
            "separating", "flowcover cmir knapsackcover strongcg rapidlearning oddcycle"
        ),
        **_frequencies("heuristics", "rens rins alns gins crossover feaspump shiftandpropagate"),
        **_frequencies("heuristics", "locks clique vbounds shifting intshifting oneopt twoopt"),
        **_frequencies("heuristics", "adaptivediving conflictdiving farkasdiving fracdiving"),
        **_frequencies("heuristics", "guideddiving pscostdiving veclendiving localbranching"),
    }
}

_FORMS = {bool: "(?i:true|false)", int: r"[-+]?\d+", float: r"[-+]?[\d.]+([eE][-+]?\d+)?"}
_NO_OPTIMUM = ("infeasible", "unbounded", "inforunbd")


def line(name: str, value: Any) -> str:
    return f"{name} = {str(value).upper() if isinstance(value, bool) else value}"


def loading(path: str, threads: int, kinds: set[str]) -> str:
    return f"model.readParams({path!r})"


def names_in(text: str) -> set[str]:
    """SCIP itself only warns of an unknown name, and reads 2.7 as 2."""
    known = pyscipopt.Model().getParams()
    for number, name, value in assignments(text):
        if name not in known:
            raise ValueError(f"line {number}: SCIP has no parameter {name!r}")
        if not re.fullmatch(_FORMS.get(type(known[name]), r'(\w|".*)') + r"(\s+fix)?", value):
            raise ValueError(f"line {number}: {name} takes a value like {known[name]!r}")
    return {name for _, name, _ in assignments(text)}


def values(text: str, names: Iterable[str]) -> Settings:
    known = _configured(pyscipopt.Model(), text).getParams()
    return {name: known[name] for name in names if name in known}


def _configured(model: Any, text: str) -> Any:
    with as_file(text.encode(), ".set") as path:
        model.readParams(path)
    return model


def read(path: str) -> Any:
    model = pyscipopt.Model()
    model.hideOutput()
    with as_file(model_bytes(path), suffix_of(path)) as copy:
        model.readProblem(copy)
    return model


def kinds(model: Any) -> set[str]:
    return {"any"} if model.getNVars() else set()


def solve(model: Any, text: str, permutation: int | None, limit: float) -> Answer:
    own = [line("misc/catchctrlc", False), line("timing/clocktype", 2)]
    if permutation is not None:
        own += [line("randomization/permutationseed", 1 + permutation)]
        own += [line("randomization/permutevars", True)]
    # A parameter that is marked `fix` could not be set below.
    _configured(model, "\n".join([*own, re.sub(r"(?m)\s+fix\s*$", "", text), ""]))
    model.setParam(TIME_LIMIT, limit)
    _, clock = timed(model.optimizeNogil)
    status, maximize = model.getStatus(), model.getObjectiveSense() == "maximize"
    if status in _NO_OPTIMUM:
        return Answer(clock, True, maximize, None, None)
    bound = None if model.isInfinity(abs(model.getDualbound())) else model.getDualbound()
    if not model.getNSols():
        return Answer(clock, False, maximize, None, bound)
    # Undoing the presolve may take a sound solution slightly beyond the tolerance.
    model.setParam("numerics/feastol", min(100 * model.getParam("numerics/feastol"), 1e-3))
    violates = not model.checkSol(model.getBestSol(), printreason=False, original=True)
    solved = status in ("optimal", "gaplimit")
    return Answer(clock, solved, maximize, model.getPrimalbound(), bound, violates_model=violates)
