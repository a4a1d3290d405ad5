"""HiGHS on small knapsack MIPs. The cost is simplex iterations plus nodes, as PAR10."""

from typing import Any

import highspy
import numpy as np

from benchmarks.tuning.space import Scenario, choice, integer, real

CUTOFF = 80

_SWITCHES = {
    "mip_detect_symmetry": "true",
    "mip_allow_restart": "true",
    "mip_allow_cut_separation_at_nodes": "true",
    "mip_heuristic_run_rins": "true",
    "mip_heuristic_run_rens": "true",
    "mip_heuristic_run_root_reduced_cost": "true",
    "mip_heuristic_run_zi_round": "false",
    "mip_heuristic_run_shifting": "false",
}
PARAMETERS = (
    choice("presolve", "on", "off"),
    *(choice(name, "true", "false") for name in _SWITCHES),
    real("mip_heuristic_effort", 0.001, 1, log=True),
    integer("mip_pscost_minreliable", 0, 16),
    integer("mip_lp_age_limit", 1, 100, log=True),
    integer("mip_pool_age_limit", 1, 300, log=True),
    integer("mip_pool_soft_limit", 1, 30_000, log=True),
)
BASELINE = {"presolve": "on", **_SWITCHES, "mip_heuristic_effort": 0.05}
BASELINE |= {"mip_pscost_minreliable": 8, "mip_lp_age_limit": 10, "mip_pool_age_limit": 30}
BASELINE |= {"mip_pool_soft_limit": 10_000}


def make_instance(rng: np.random.Generator) -> Any:
    n, m = int(rng.integers(11, 18)), int(rng.integers(2, 4))
    weights = rng.integers(5, 60, (m, n)).astype(float)
    model = highspy.HighsLp()
    model.num_col_, model.num_row_ = n, m
    model.col_cost_ = -rng.integers(1, 31, n).astype(float)
    model.col_lower_, model.col_upper_ = np.zeros(n), np.full(n, rng.choice([1.0, 9.0]))
    model.row_lower_, model.row_upper_ = np.full(m, -np.inf), weights.sum(axis=1) // 2
    model.integrality_ = [highspy.HighsVarType.kInteger] * n
    model.a_matrix_.start_ = m * np.arange(n + 1)
    model.a_matrix_.index_ = np.tile(np.arange(m), n)
    model.a_matrix_.value_ = weights.T.ravel()
    return model


def solve(settings: Any, model: Any, seed: int, bound: float) -> float:
    solver = highspy.Highs()
    # Feasibility jump takes most of the time here, and none of its work is counted.
    options = {"output_flag": False, "threads": 1, "mip_heuristic_run_feasibility_jump": False}
    for name, value in (options | SCENARIO.config(settings) | {"random_seed": seed}).items():
        if solver.setOptionValue(name, value) != highspy.HighsStatus.kOk:
            raise ValueError(f"HiGHS refuses {name} = {value}.")
    solver.passModel(model)
    solver.run()
    info = solver.getInfo()
    return min(1 + info.simplex_iteration_count + info.mip_node_count, bound)


SCENARIO = Scenario(
    PARAMETERS, solve, make_instance, test_repeats=1, cutoff=CUTOFF, baseline=BASELINE
)
