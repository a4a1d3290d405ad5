"""HiGHS on lot sizing. The cost is simplex iterations plus nodes."""

from typing import Any

import highspy
import numpy as np

from benchmarks.tuning.scenarios._mip import lot_sizing
from benchmarks.tuning.scenarios._solver import scenario, switches
from benchmarks.tuning.space import Config, choice, integer, real

_HEURISTICS = ("rins", "rens", "root_reduced_cost", "zi_round", "shifting")
OPTIONS = [
    choice("presolve", "choose", "off"),
    *switches("mip_detect_symmetry mip_allow_restart mip_allow_cut_separation_at_nodes"),
    *switches("mip_root_presolve_only"),
    *switches(" ".join(f"mip_heuristic_run_{name}" for name in _HEURISTICS)),
    real("mip_heuristic_effort", 0.001, 1, log=True),
    integer("mip_lifting_for_probing", -1, 2),
    integer("mip_pscost_minreliable", 0, 16),
    integer("mip_lp_age_limit", 1, 100, log=True),
    integer("mip_pool_age_limit", 1, 300, log=True),
    integer("mip_pool_soft_limit", 1, 30_000, log=True),
    integer("presolve_substitution_maxfillin", 0, 30).when("presolve", "choose"),
]
# Each is a bit of the option `presolve_rule_off`.
RULES = [choice(f"rule_{bit}", "on", "off").when("presolve", "choose") for bit in range(6, 20)]


def _default(name: str) -> Any:
    value = highspy.Highs().getOptionValue(name)[1]
    return str(value).lower() if isinstance(value, bool) else value


def build(rng: np.random.Generator) -> Any:
    program, model = lot_sizing(rng), highspy.HighsLp()
    model.num_row_, model.num_col_ = m, n = program.matrix.shape
    model.col_cost_, model.col_lower_, model.col_upper_ = program.costs, np.zeros(n), program.upper
    model.row_lower_, model.row_upper_ = np.full(m, -np.inf), program.limits
    model.integrality_ = [highspy.HighsVarType(int(kind)) for kind in program.integral]
    columns, rows = program.matrix.T.nonzero()
    model.a_matrix_.start_ = np.searchsorted(columns, np.arange(n + 1))
    model.a_matrix_.index_, model.a_matrix_.value_ = rows, program.matrix[rows, columns]
    return model


def solve(options: Config, model: Any, seed: int, limit: float) -> tuple[float, float | None]:
    solver = highspy.Highs()
    # Feasibility jump would take most of the time here, and none of its work is counted.
    values = {"output_flag": False, "threads": 1, "mip_heuristic_run_feasibility_jump": False}
    values |= {"random_seed": seed % 2**31, "mip_max_nodes": 1 + int(limit)}
    values |= {p.name: options[p.name] for p in OPTIONS if p.name in options}
    off = [int(p.name.removeprefix("rule_")) for p in RULES if options.get(p.name) == "off"]
    for name, value in (values | {"presolve_rule_off": sum(1 << bit for bit in off)}).items():
        if solver.setOptionValue(name, value) != highspy.HighsStatus.kOk:
            raise ValueError(f"HiGHS refuses {name} = {value}.")
    solver.passModel(model)
    solver.run()
    info, solved = solver.getInfo(), solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
    work = 1 + info.simplex_iteration_count + info.mip_node_count
    return work, info.objective_function_value if solved else None


DEFAULTS = {p.name: _default(p.name) for p in OPTIONS} | {p.name: "on" for p in RULES}
SCENARIO = scenario("highspy", OPTIONS + RULES, DEFAULTS, solve, build, cutoff=150)
