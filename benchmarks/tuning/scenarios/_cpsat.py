"""CP-SAT on one worker. The cost is its deterministic time, in microseconds."""

from typing import Any

from ortools.sat import sat_parameters_pb2
from ortools.sat.python import cp_model

from benchmarks.tuning.scenarios._solver import SolverScenario, scenario, switches
from benchmarks.tuning.space import Config, Parameter, choice, integer, real

_FIELDS = sat_parameters_pb2.SatParameters.DESCRIPTOR.fields_by_name


def enums(names: str) -> list[Parameter]:
    return [choice(name, *_FIELDS[name].enum_type.values_by_name) for name in names.split()]


COMMON = (
    *enums("search_branching preferred_variable_order initial_polarity minimization_algorithm"),
    *enums("binary_minimization_algorithm clause_cleanup_ordering"),
    *switches("cp_model_presolve use_phase_saving use_erwa_heuristic optimize_with_core"),
    *switches("also_bump_variables_in_conflict_reasons subsumption_during_conflict_analysis"),
    *switches("use_sat_inprocessing use_optimization_hints use_objective_lb_search"),
    *switches("new_linear_propagation use_implied_bounds randomize_search exploit_objective"),
    *switches("exploit_integer_lp_solution exploit_all_lp_solution exploit_best_solution"),
    *switches("add_lp_constraints_lazily only_add_cuts_at_level_zero use_blocking_restart"),
    integer("linearization_level", 0, 2),
    integer("cp_model_probing_level", 0, 3),
    integer("symmetry_level", 0, 3),
    integer("boolean_encoding_level", 0, 3),
    integer("cut_level", 0, 2),
    integer("max_presolve_iterations", 1, 5),
    integer("restart_period", 5, 1000, log=True),
    integer("clause_cleanup_period", 100, 100_000, log=True),
    real("variable_activity_decay", 0.5, 0.95),
    real("random_branches_ratio", 0, 0.2),
    real("random_polarity_ratio", 0, 0.2),
)


def _default(name: str) -> Any:
    field = _FIELDS[name]
    if field.enum_type:
        return field.enum_type.values_by_number[field.default_value].name
    value = field.default_value
    return str(value).lower() if isinstance(value, bool) else value


def solve(options: Config, model: Any, seed: int, limit: float) -> tuple[float, float | None]:
    solver = cp_model.CpSolver()
    fixed = {"num_workers": 1, "random_seed": seed % 2**31, "max_deterministic_time": limit / 1e6}
    text = " ".join(f"{name}: {value}" for name, value in (options | fixed).items())
    if not solver.parameters.merge_text_format(text):
        raise ValueError(f"CP-SAT refuses {text}.")
    solved = solver.solve(model) == cp_model.OPTIMAL
    return 1 + 1e6 * solver.deterministic_time, solver.objective_value if solved else None


def cpsat(own: list[Parameter], build: Any, cutoff: float) -> SolverScenario:
    parameters = [*COMMON, *own]
    defaults = {p.name: _default(p.name) for p in parameters}
    return scenario("ortools", parameters, defaults, solve, build, cutoff)
