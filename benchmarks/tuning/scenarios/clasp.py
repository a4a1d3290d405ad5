"""clingo's solver clasp on shortest round trips. The cost is choices plus conflicts.

Lookahead and preprocessing are left as they are, since that work is not counted.
"""

from typing import Any

import clingo
import numpy as np

from benchmarks.tuning.scenarios._solver import scenario
from benchmarks.tuning.space import Config, Parameter, choice, integer, real

PROGRAM = """
{ go(X,Y) : road(X,Y,_) } = 1 :- road(X,_,_).
{ go(X,Y) : road(X,Y,_) } = 1 :- road(_,Y,_).
seen(Y) :- go(0,Y).
seen(Y) :- go(X,Y), seen(X).
:- road(X,_,_), not seen(X).
#minimize { C,X,Y : go(X,Y), road(X,Y,C) }.
"""


def _one_of(name: str, values: str) -> tuple[Parameter, str]:
    """The default comes first."""
    return choice(name, *values.split()), values.split()[0]


def _under(parent: str, values: str, option: tuple[Parameter, Any]) -> tuple[Parameter, Any]:
    return option[0].when(parent, *values.split()), option[1]


# A name with a dot is a further argument of the option before the dot.
_OPTIONS = [
    _one_of("opt_strategy", "bb usc"),
    _under("opt_strategy", "bb", _one_of("opt_strategy.bb", "lin hier inc dec")),
    _under("opt_strategy", "usc", _one_of("opt_strategy.usc", "oll one k pmres")),
    _under("opt_strategy", "usc", _one_of("opt_strategy.tactics", "0 1 2 3 4 5 6 7")),
    _under("opt_strategy", "usc", _one_of("opt_usc_shrink", "no lin inv bin rgs exp min")),
    _one_of("opt_heuristic", "no sign model"),
    _one_of("heuristic", "vsids berkmin vmtf domain none"),
    _under("heuristic", "vsids domain", (integer("heuristic.decay", 70, 99), 92)),
    _under("heuristic", "berkmin vmtf", (integer("heuristic.n", 1, 512, log=True), 8)),
    _under("heuristic", "domain", _one_of("dom_mod", "no level pos true neg false init factor")),
    _under("heuristic", "berkmin", _one_of("berk_huang", "0 1")),
    _under("heuristic", "vsids domain", _one_of("vsids_acids", "0 1")),
    _one_of("score_res", "auto min set multiset"),
    _one_of("score_other", "all no loop"),
    _one_of("sign_def", "asp pos neg rnd"),
    *(_one_of(name, "0 1") for name in ("restart_on_model", "sign_fix", "nant", "update_act")),
    *(_one_of(name, "1 0") for name in ("init_moms", "local_restarts", "del_estimate")),
    (integer("save_progress", 1, 500, log=True), 160),
    _one_of("init_watches", "least rnd first"),
    _one_of("strengthen", "recursive local no"),
    _under("strengthen", "recursive local", _one_of("strengthen.type", "all short binary")),
    _under("strengthen", "recursive local", _one_of("strengthen.bump", "yes no")),
    _one_of("otfs", "2 0 1"),
    _one_of("update_lbd", "less glucose pseudo no"),
    _one_of("reverse_arcs", "0 1 2 3"),
    _one_of("loops", "shared common distinct no"),
    (real("rand_freq", 0, 0.2), 0.0),
    _one_of("restarts", "l f x no"),
    _under("restarts", "l f x", (integer("restarts.n", 2, 1000, log=True), 60)),
    _under("restarts", "x", (real("restarts.factor", 1, 2), 1.5)),
    _one_of("reset_restarts", "no repeat disable"),
    _one_of("deletion", "basic sort ipSort ipHeap"),
    (integer("deletion.percent", 10, 100), 50),
    _one_of("deletion.score", "activity lbd mixed"),
    (integer("del_glue", 0, 8), 2),
    (integer("del_on_restart", 0, 50), 0),
]


def build(rng: np.random.Generator) -> str:
    n = int(rng.integers(10, 17))
    places = rng.integers(30, size=(n, 2))
    roads = {(x, y) for x in range(n) for y in [(x + 1) % n, *rng.choice(n, 3)] if x != y}
    lengths = np.abs(places[:, None] - places).sum(axis=2) + rng.integers(1, 9, (n, n))
    return "".join(f"road({x},{y},{lengths[x, y]})." for x, y in sorted(roads))


def solve(options: Config, facts: str, seed: int, limit: float) -> tuple[float, float | None]:
    control = clingo.Control()
    arguments: dict[str, list[str]] = {"seed": [str(seed % 2**31)]}
    for p, _ in _OPTIONS:
        if p.name in options:
            arguments.setdefault(p.name.partition(".")[0], []).append(str(options[p.name]))
    for name, values in arguments.items():
        setattr(control.configuration.solver, name, ",".join(values))
    # There are about as many choices as conflicts, or more.
    control.configuration.solve.solve_limit = str(1 + int(limit / 2))
    control.add(facts + PROGRAM)
    control.ground()
    solved = control.solve().exhausted
    statistics = control.statistics
    counts = statistics["solving"]["solvers"]
    work = 1 + counts["choices"] + counts["conflicts"]
    return (work, statistics["summary"]["costs"][0]) if solved else (max(work, limit), None)


DEFAULTS = {p.name: default for p, default in _OPTIONS}
SCENARIO = scenario("clingo", [p for p, _ in _OPTIONS], DEFAULTS, solve, build, cutoff=1600)
