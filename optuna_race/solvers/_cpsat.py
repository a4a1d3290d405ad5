"""CP-SAT, from `ortools`."""

import functools
import os
from collections.abc import Iterable
from typing import Any

from google.protobuf import text_format
from ortools.linear_solver.python import model_builder
from ortools.sat import cp_model_pb2, sat_parameters_pb2
from ortools.sat.python import cp_model

from optuna_race.solvers._answers import TOLERANCE, Answer, timed
from optuna_race.solvers._files import model_bytes, suffix_of
from optuna_race.solvers._process import call
from optuna_race.solvers._space import Knob, Settings, linear, log, one_of, switches, unless

_TEXT = (".txt", ".pbtxt", ".textproto", ".txtpb")
SUFFIXES = (".mps", ".lp", ".pb", ".bin", ".binpb", *_TEXT)
THREADS, SEED, TIME_LIMIT = "num_workers", "random_seed", "max_time_in_seconds"

_FIELDS = sat_parameters_pb2.SatParameters.DESCRIPTOR.fields_by_name


def _enums(names: str) -> dict[str, Knob]:
    fields = [_FIELDS[name] for name in names.split() if name in _FIELDS]
    return {field.name: one_of(*field.enum_type.values_by_name) for field in fields}


_BRANCHING = (
    "AUTOMATIC",
    "FIXED",
    "PORTFOLIO",
    "LP",
    "PSEUDO_COST",
    "PORTFOLIO_WITH_QUICK_RESTART",
)
_RESTARTS = ("LUBY_RESTART", "LBD_MOVING_AVERAGE_RESTART", "DL_MOVING_AVERAGE_RESTART")
_PRESOLVE = {
    **switches("cp_model_use_sat_presolve presolve_use_bva find_big_linear_overlap"),
    "max_presolve_iterations": linear(1, 5),
    "presolve_substitution_level": linear(0, 1),
}
_LP = {
    **switches("add_lp_constraints_lazily only_add_cuts_at_level_zero add_objective_cut"),
    **switches("add_cg_cuts add_mir_cuts add_zero_half_cuts add_clique_cuts add_rlt_cuts"),
    **switches("exploit_integer_lp_solution exploit_all_lp_solution"),
    "cut_level": linear(0, 2),
    "max_num_cuts": log(10, 100_000),
    "max_cut_rounds_at_level_zero": log(1, 20),
    "root_lp_iterations": log(100, 100_000),
    "new_constraints_batch_size": log(5, 500),
    "max_consecutive_inactive_count": log(10, 1000),
}
# Left out: `use_pb_resolution` and `use_combined_no_overlap` abort the process, and
# `also_bump_variables_in_conflict_reasons` gives false optima beside `optimize_with_core`.
KNOBS = {
    "any": {
        "search_branching": one_of(*(f"{name}_SEARCH" for name in _BRANCHING)),
        **_enums("preferred_variable_order initial_polarity minimization_algorithm"),
        **_enums("binary_minimization_algorithm clause_cleanup_ordering"),
        **switches("use_phase_saving use_erwa_heuristic"),
        **switches("use_sat_inprocessing use_optimization_hints use_objective_lb_search"),
        **switches("exploit_objective exploit_best_solution use_implied_bounds"),
        **switches("new_linear_propagation optimize_with_core cp_model_presolve"),
        **unless("cp_model_presolve", False, _PRESOLVE),
        "cp_model_probing_level": linear(0, 2),
        "symmetry_level": linear(0, 3),
        "boolean_encoding_level": linear(0, 3),
        "default_restart_algorithms": one_of(*_RESTARTS),
        "restart_period": log(5, 1000),
        "clause_cleanup_period": log(1000, 100_000),
        "glucose_max_decay": linear(0.8, 0.99),
        "random_branches_ratio": one_of(0.0, 0.01, 0.1),
        "linearization_level": linear(0, 2),
        **unless("linearization_level", 0, _LP),
    },
    "no_overlap": {
        **switches("use_precedences_in_disjunctive_constraint use_dual_scheduling_heuristics"),
        **switches("use_strong_propagation_in_disjunctive use_dynamic_precedence_in_disjunctive"),
        "max_size_to_create_precedence_literals_in_disjunctive": log(1, 200),
    },
    "cumulative": switches(
        "use_overload_checker_in_cumulative use_timetable_edge_finding_in_cumulative "
        "use_disjunctive_constraint_in_cumulative use_dynamic_precedence_in_cumulative"
    ),
    "no_overlap_2d": switches(
        "use_timetabling_in_no_overlap_2d use_energetic_reasoning_in_no_overlap_2d "
        "use_area_energetic_reasoning_in_no_overlap_2d use_try_edge_reasoning_in_no_overlap_2d"
    ),
    "circuit": switches("use_all_different_for_circuit"),
    "all_diff": switches("expand_alldiff_constraints"),
    "table": {"table_compression_level": linear(0, 3)},
    "threads": switches(
        "use_lns use_rins_lns use_feasibility_jump use_feasibility_pump diversify_lns_params "
        "share_binary_clauses share_glue_clauses"
    ),
}


def line(name: str, value: Any) -> str:
    if isinstance(value, str) and not _FIELDS[name].enum_type:
        return f'{name}: "{value}"'
    return f"{name}: {str(value).lower() if isinstance(value, bool) else value}"


def loading(path: str, threads: int, kinds: set[str]) -> str:
    text = f"open({path!r}).read()"
    if "linear program" in kinds:
        workers = f" + '{THREADS}: {threads}'" if threads else ""
        return f"solver.set_solver_specific_parameters({text}{workers})"
    workers = f"; solver.parameters.{THREADS} = {threads}" if threads else ""
    return f"solver.parameters.merge_text_format({text}){workers}"


def names_in(text: str) -> set[str]:
    try:
        parameters = text_format.Merge(text, sat_parameters_pb2.SatParameters())
    except text_format.ParseError as error:
        raise ValueError(f"line {error}") from None
    if parameters.HasField("num_search_workers"):
        raise ValueError(f"num_search_workers is deprecated. Write {THREADS}")
    return {field.name for field, _ in parameters.ListFields()}


def values(text: str, names: Iterable[str]) -> Settings:
    parameters = _solver(text).parameters
    found = {name: getattr(parameters, name) for name in names if name in _FIELDS}
    return {name: getattr(value, "name", value) for name, value in found.items()}


def _solver(text: str) -> Any:
    solver = cp_model.CpSolver()
    if not solver.parameters.merge_text_format(text):
        raise ValueError("CP-SAT refuses the settings")
    return solver


def read(path: str) -> Any:
    return _read(path, os.stat(path).st_mtime_ns)


@functools.lru_cache(maxsize=256)
def _read(path: str, changed: int) -> Any:
    """Kept, since a binary model reaches the solver only by way of text, which is slow."""
    data, suffix = model_bytes(path), suffix_of(path)
    if suffix in (".mps", ".lp"):
        program: Any = model_builder.Model()  # type: ignore[no-untyped-call]
        # The LP format of OR-Tools is not the usual one, which HiGHS reads.
        if suffix == ".lp" and program.import_from_lp_string(data.decode(errors="replace")):
            return program
        data = call("highs", 1, "as_mps", path) if suffix == ".lp" else data
        if not program.import_from_mps_string(data.decode(errors="replace")):
            raise ValueError("CP-SAT refuses it")
        return program
    model = cp_model.CpModel()
    text = data.decode() if suffix in _TEXT else str(cp_model_pb2.CpModelProto.FromString(data))
    if not model.proto.parse_text_format(text):
        raise ValueError("it is no CpModelProto in text format")
    return model


def kinds(model: Any) -> set[str]:
    if isinstance(model, cp_model.CpModel):
        if error := model.validate():
            raise ValueError(error)
        found = {
            kind
            for constraint in model.proto.constraints
            for kind in KNOBS.keys() - {"any", "threads"}
            if getattr(constraint, f"has_{kind}")()
        }
        return found | {"any"} if len(model.proto.variables) else set()
    # Only an attempt shows whether it can be made integral, and only the log says why not.
    attempt = "stop_after_presolve: true cp_model_presolve: false log_search_progress: true"
    solve(model, f"{THREADS}: 1 {attempt}", None, 10)
    variables = model.get_variables()
    # Pyomo writes the objective's constant as a variable.
    free = [x for x in variables if x.lower_bound < x.upper_bound and x.name != "ONE_VAR_CONSTANT"]
    continuous = not all(x.is_integral for x in free)
    return {"any", "linear program", *["rounded"] * continuous} if len(variables) else set()


def solve(model: Any, text: str, permutation: int | None, limit: float) -> Answer:
    text += f"\n{TIME_LIMIT}: {limit} catch_sigint_signal: false"
    if permutation is not None:
        text += " permute_variable_randomly: true permute_presolve_constraint_order: true"
    if isinstance(model, cp_model.CpModel):
        solver, proto = _solver(text), model.proto
        if proto.has_floating_point_objective():
            maximize, tolerance = proto.floating_point_objective.maximize, TOLERANCE
        else:
            maximize, tolerance = proto.has_objective() and proto.objective.scaling_factor < 0, 1e-9
    else:
        solver = model_builder.Solver("sat")
        solver.set_solver_specific_parameters(text)
        maximize, tolerance = model.helper.maximize(), TOLERANCE
    status, clock = timed(lambda: solver.solve(model).name)
    if status in ("OPTIMAL", "FEASIBLE"):
        objective, bound = solver.objective_value, solver.best_objective_bound
        return Answer(clock, status == "OPTIMAL", maximize, objective, bound, tolerance)
    if status not in ("INFEASIBLE", "UNBOUNDED", "UNKNOWN", "NOT_SOLVED"):
        cause = solver.solution_info() if hasattr(solver, "solution_info") else solver.status_string
        raise ValueError(f"CP-SAT ends with {status}. {cause}".strip(". "))
    return Answer(clock, status in ("INFEASIBLE", "UNBOUNDED"), maximize, None, None)
