"""CP-SAT on knapsacks with several dimensions and items that exclude each other."""

from typing import Any

import numpy as np
from ortools.sat.python import cp_model

from benchmarks.tuning.scenarios._cpsat import cpsat
from benchmarks.tuning.scenarios._solver import switches
from benchmarks.tuning.space import integer, real

PARAMETERS = [
    *switches("add_cg_cuts add_mir_cuts add_zero_half_cuts add_clique_cuts add_rlt_cuts"),
    *switches("add_objective_cut use_exact_lp_reason polish_lp_solution use_pb_resolution"),
    *switches("cover_optimization find_multiple_cores presolve_use_bva cp_model_use_sat_presolve"),
    integer("max_num_cuts", 1, 10_000, log=True),
    integer("max_cut_rounds_at_level_zero", 1, 10),
    integer("max_integer_rounding_scaling", 10, 5000, log=True),
    integer("new_constraints_batch_size", 1, 200, log=True),
    integer("max_consecutive_inactive_count", 5, 1000, log=True),
    integer("pseudo_cost_reliability_threshold", 1, 1000, log=True),
    real("min_orthogonality_for_lp_constraints", 0, 0.5),
]


def build(rng: np.random.Generator) -> Any:
    n = int(rng.integers(10, 18))
    weights = rng.integers(5, 60, (int(rng.integers(2, 4)), n))
    values = weights.sum(axis=0) // 3 + rng.integers(1, 20, n)
    model = cp_model.CpModel()
    items = [model.new_bool_var("") for _ in range(n)]
    for row in weights.tolist():
        model.add(cp_model.LinearExpr.weighted_sum(items, row) <= sum(row) // 2)
    for _ in range(n // 4):
        model.add_at_most_one(items[k] for k in rng.choice(n, 2, replace=False))
    model.maximize(cp_model.LinearExpr.weighted_sum(items, values.tolist()))
    return model


SCENARIO = cpsat(PARAMETERS, build, cutoff=6000)
