"""HiGHS, from `highspy`."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import highspy
import numpy as np

from optuna_race.solvers._answers import Answer, timed
from optuna_race.solvers._files import as_file, assignments, model_bytes, suffix_of
from optuna_race.solvers._space import Settings, linear, log, one_of, switches, unless

SUFFIXES = (".mps", ".lp")
THREADS, SEED, TIME_LIMIT = "threads", "random_seed", "time_limit"

_HEURISTICS = ("feasibility_jump", "rins", "rens", "root_reduced_cost", "zi_round", "shifting")
_PRESOLVE = {
    # Its bits switch off the aggregator, sparsifying, probing and enumeration.
    "presolve_rule_off": one_of(0, 2**12, 2**14, 2**15, 2**16),
    "presolve_substitution_maxfillin": linear(0, 30),
}
_SIMPLEX = {
    "simplex_strategy": one_of(1, 4),
    "simplex_scale_strategy": one_of(0, 2, 3, 4),
    "simplex_dual_edge_weight_strategy": one_of(-1, 0, 1, 2),
    "simplex_primal_edge_weight_strategy": one_of(-1, 0, 1, 2),
    "simplex_price_strategy": one_of(0, 1, 2, 3),
    "simplex_update_limit": log(50, 10_000),
}
# `mip_lifting_for_probing` is left out: it gives false optima.
KNOBS = {
    "any": {"presolve": one_of("choose", "off"), **unless("presolve", "off", _PRESOLVE)},
    "integer": {
        **switches("mip_detect_symmetry mip_allow_restart mip_allow_cut_separation_at_nodes"),
        **switches("mip_root_presolve_only mip_find_analytic_centre"),
        **switches(" ".join(f"mip_heuristic_run_{name}" for name in _HEURISTICS)),
        "mip_heuristic_effort": log(0.001, 1),
        "mip_lp_solver": one_of("choose", "ipm"),
        "mip_pscost_minreliable": linear(0, 16),
        "mip_lp_age_limit": log(1, 100),
        "mip_pool_age_limit": log(1, 300),
        "mip_pool_soft_limit": log(1, 30_000),
    },
    "continuous": {"solver": one_of("choose", "ipm"), **unless("solver", "ipm", _SIMPLEX)},
    "threads": {"parallel": one_of("choose", "on", "off")},
}

_Status: Any = highspy.HighsModelStatus
_NO_OPTIMUM = (_Status.kInfeasible, _Status.kUnbounded, _Status.kUnboundedOrInfeasible)
_STOPPED = (
    *(_Status.kTimeLimit, _Status.kIterationLimit, _Status.kSolutionLimit),
    *(_Status.kObjectiveBound, _Status.kObjectiveTarget),
)


def line(name: str, value: Any) -> str:
    return f"{name} = {str(value).lower()}"


def loading(path: str, threads: int, kinds: set[str]) -> str:
    workers = f"; highs.setOptionValue({THREADS!r}, {threads})" if threads else ""
    return f"highs.readOptions({path!r}){workers}"


def names_in(text: str) -> set[str]:
    lines = text.splitlines()
    for number, name, value in assignments(text):
        if not values("", [name]):
            raise ValueError(f"line {number}: HiGHS has no option {name!r}")
        try:
            values(lines[number - 1], [])
        except ValueError:
            raise ValueError(f"line {number}: HiGHS refuses {value!r} for {name}") from None
    return {name for _, name, _ in assignments(text)}


def values(text: str, names: Iterable[str]) -> Settings:
    solver = _configured(_new(), text)
    found = {name: solver.getOptionValue(name) for name in names}
    return {name: x for name, (status, x) in found.items() if status == highspy.HighsStatus.kOk}


def _new() -> Any:
    return highspy.Highs()  # type: ignore[no-untyped-call]


def _configured(solver: Any, text: str) -> Any:
    solver.silent()
    with as_file(text.encode(), ".opt") as path:
        if solver.readOptions(path) == highspy.HighsStatus.kError:
            raise ValueError("HiGHS refuses the settings")
    return solver


def read(path: str) -> Any:
    solver = _new()
    with as_file(model_bytes(path), suffix_of(path)) as copy:
        if solver.readModel(copy) == highspy.HighsStatus.kError:
            raise ValueError("HiGHS refuses it")
    return solver


def as_mps(path: str) -> bytes:
    with as_file(b"", ".mps") as copy:
        read(path).writeModel(copy)
        return Path(copy).read_bytes()


def kinds(solver: Any) -> set[str]:
    is_mip = any(kind != highspy.HighsVarType.kContinuous for kind in solver.getLp().integrality_)
    kind = "integer" if is_mip else "continuous"
    return {"any", kind} if solver.getNumCol() else set()


def _permute(solver: Any, seed: int) -> None:
    """HiGHS has no option for this."""
    old, new, rng = solver.getLp(), solver.getLp(), np.random.default_rng(seed)
    columns, rows = rng.permutation(old.num_col_), rng.permutation(old.num_row_)
    for name in (
        "col_cost_",
        "col_lower_",
        "col_upper_",
        "integrality_",
        "row_lower_",
        "row_upper_",
    ):
        if len(given := getattr(old, name)):
            setattr(new, name, [given[k] for k in (rows if name.startswith("row") else columns)])
    counts = np.diff(old.a_matrix_.start_)
    order = np.argsort(np.repeat(columns.argsort(), counts), kind="stable")
    new.a_matrix_.start_ = np.r_[0, counts[columns].cumsum()]
    new.a_matrix_.index_ = rows.argsort()[np.array(old.a_matrix_.index_, int)[order]]
    new.a_matrix_.value_ = np.array(old.a_matrix_.value_)[order]
    solver.passModel(new)


def solve(solver: Any, text: str, permutation: int | None, limit: float) -> Answer:
    _configured(solver, f"{text}\n{line(TIME_LIMIT, limit)}\n")
    if permutation is not None and not solver.getHessianNumNz():
        _permute(solver, permutation)
    _, clock = timed(solver.run)
    status, info, program = solver.getModelStatus(), solver.getInfo(), solver.getLp()
    maximize, optimal = program.sense_ == highspy.ObjSense.kMaximize, status == _Status.kOptimal
    if status in _NO_OPTIMUM:
        return Answer(clock, True, maximize, None, None)
    if not optimal and status not in _STOPPED:
        raise ValueError(f"HiGHS ends with {solver.modelStatusToString(status)!r}")
    feasible = info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
    objective = info.objective_function_value if feasible else None
    # The count is -1 unless a MIP was searched.
    bound = info.mip_dual_bound if info.mip_node_count >= 0 else objective if optimal else None
    bound = bound if bound is not None and math.isfinite(bound) else None
    return Answer(clock, optimal, maximize, objective, bound, violates_model=optimal > feasible)
