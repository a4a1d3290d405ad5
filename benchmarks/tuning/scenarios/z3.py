"""Z3's SAT core on factoring, from bit-vector formulas. The cost is its count of resources."""

from typing import Any

import numpy as np
import z3

from benchmarks.tuning.scenarios._solver import scenario, switches
from benchmarks.tuning.space import Config, choice, integer, real

_ON = "asymm_branch ate dyn_sub_res elim_vars minimize_lemmas phase.sticky probing probing_binary "
_ON += "restart.fast scc subsumption"
_OFF = "abce bce branching.anti_exploration cce enable_pre_simplify force_cleanup gc.burst"
_OTHERS = [
    (
        choice("phase", "caching", "always_false", "always_true", "basic_caching", "random"),
        "caching",
    ),
    (choice("branching.heuristic", "vsids", "chb"), "vsids"),
    (choice("restart", "ema", "luby", "geometric", "static"), "ema"),
    (choice("gc", "glue_psm", "psm", "glue", "dyn_psm"), "glue_psm"),
    (integer("restart.initial", 1, 500, log=True), 2),
    (real("restart.factor", 1.05, 3).when("restart", "geometric"), 1.5),
    (real("restart.margin", 1, 2).when("restart", "ema"), 1.1),
    (real("restart.emafastglue", 0.003, 0.3, log=True).when("restart", "ema"), 0.03),
    (real("random_freq", 0.001, 0.5, log=True), 0.01),
    (integer("variable_decay", 101, 200), 110),
    (integer("burst_search", 1, 3000, log=True), 100),
    (integer("backtrack.scopes", 1, 300, log=True), 100),
    (integer("backtrack.conflicts", 10, 10_000, log=True), 4000),
    (integer("gc.initial", 20, 50_000, log=True), 20_000),
    (integer("gc.increment", 10, 2000, log=True), 500),
    (integer("gc.small_lbd", 1, 8), 3),
    (integer("rephase.base", 10, 10_000, log=True), 1000),
    (integer("search.sat.conflicts", 10, 4000, log=True), 400),
    (integer("search.unsat.conflicts", 10, 4000, log=True), 400),
    (integer("resolution.occ_cutoff", 2, 30), 10),
]
PARAMETERS = [*switches(f"{_ON} {_OFF}"), *(p for p, _ in _OTHERS)]
DEFAULTS = dict.fromkeys(_ON.split(), "true") | dict.fromkeys(_OFF.split(), "false")
DEFAULTS |= {p.name: default for p, default in _OTHERS}


def build(rng: np.random.Generator) -> Any:
    bits = int(rng.integers(7, 11))
    x, y = (z3.ZeroExt(bits, z3.BitVec(name, bits)) for name in "xy")
    goal = z3.Goal()
    goal.add(x * y == int(rng.integers(4**bits // 8, 4**bits // 2)) | 1)
    return z3.Then("simplify", "bit-blast")(goal)[0].as_expr()


def solve(options: Config, formula: Any, seed: int, limit: float) -> tuple[float, float | None]:
    for name, value in (options | {"random_seed": seed % 2**31}).items():
        z3.set_param(f"sat.{name}", f"{value:.6f}" if isinstance(value, float) else value)
    solver = z3.SolverFor("QF_FD")
    solver.set("rlimit", 1 + int(limit))
    solver.add(formula)
    before = solver.statistics().get_key_value("rlimit count")
    answer = solver.check()
    work = 1 + solver.statistics().get_key_value("rlimit count") - before
    z3.reset_params()
    return work, None if answer == z3.unknown else answer == z3.sat


SCENARIO = scenario("z3-solver", PARAMETERS, DEFAULTS, solve, build, cutoff=200_000)
