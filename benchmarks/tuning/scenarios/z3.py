"""Z3 on whether rectangles fit into a square. The cost is its count of resources."""

from itertools import combinations

import numpy as np
import z3

from benchmarks.tuning.scenarios._solver import scenario, switches
from benchmarks.tuning.space import Config, choice, integer, real

_ON = """auto_config arith.bprop_on_pivoted_rows arith.eager_eq_axioms arith.enable_hnf
arith.propagate_eqs bound_simplifier elim_unconstrained propagate_values solve_eqs"""
_OFF = """arith.auto_config_simplex arith.greatest_error_pivot arith.int_eq_branch
arith.random_initial_value dack.eq delay_units theory_aware_branching theory_case_split"""
_OTHERS = [
    (choice("arith.solver", "2", "6"), "6"),
    (choice("arith.propagation_mode", *"012"), "1"),
    (choice("arith.simplex_strategy", *"01"), "0"),
    (choice("case_split", *"012"), "1"),
    (choice("dack", *"012"), "1"),
    (choice("lemma_gc_strategy", *"0123"), "0"),
    (choice("phase_selection", *"01234567"), "3"),
    (choice("relevancy", *"012"), "2"),
    (choice("restart_strategy", *"01234"), "1"),
    (integer("arith.branch_cut_ratio", 1, 32, log=True), 2),
    (integer("delay_units_threshold", 1, 256, log=True).when("delay_units", "true"), 32),
    (integer("phase_caching_on", 10, 4000, log=True), 400),
    (integer("phase_caching_off", 1, 1000, log=True), 100),
    (integer("dack.threshold", 1, 100, log=True), 10),
    (real("restart_factor", 1.01, 3), 1.1),
]
PARAMETERS = [*switches(f"{_ON} {_OFF}"), *(p for p, _ in _OTHERS)]
DEFAULTS = dict.fromkeys(_ON.split(), "true") | dict.fromkeys(_OFF.split(), "false")
DEFAULTS |= {p.name: default for p, default in _OTHERS}

# Once it has freed a large block, glibc keeps memory, and a new context takes 1 ms instead of 10.
np.empty(30 << 20, np.uint8)


def build(rng: np.random.Generator) -> str:
    sizes = rng.integers(2, 10, (int(rng.integers(5, 11)), 2))
    side = int(np.sqrt(sizes.prod(axis=1).sum() * rng.uniform(1.3, 1.7))) + 1
    text = ""
    for (k, axis), size in np.ndenumerate(sizes):
        text += f"(declare-const x{k}_{axis} Int) (assert (<= 0 x{k}_{axis} (- {side} {size})))"
    for pair in combinations(range(len(sizes)), 2):
        apart = (
            f"(<= (+ x{a}_{axis} {sizes[a, axis]}) x{b}_{axis})"
            for a, b in (pair, pair[::-1])
            for axis in (0, 1)
        )
        text += f"(assert (or {' '.join(apart)}))"
    return text


def solve(options: Config, text: str, seed: int, limit: float) -> tuple[float, float | None]:
    z3.reset_params()
    for name, value in (options | {"random_seed": seed % 2**31}).items():
        z3.set_param(f"smt.{name}", value)
    # A context that was used before would change the search.
    solver = z3.SimpleSolver(z3.Context())
    solver.set("rlimit", 1 + int(limit))
    solver.from_string(text)
    answer = solver.check()
    work = solver.statistics().get_key_value("rlimit count")
    return work, None if answer == z3.unknown else answer == z3.sat


SCENARIO = scenario("z3-solver", PARAMETERS, DEFAULTS, solve, build, cutoff=40_000)
