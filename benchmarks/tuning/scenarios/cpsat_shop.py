"""CP-SAT on job shops."""

from itertools import pairwise
from typing import Any

import numpy as np
from ortools.sat.python import cp_model

from benchmarks.tuning.scenarios._cpsat import cpsat
from benchmarks.tuning.scenarios._solver import switches
from benchmarks.tuning.space import integer

PARAMETERS = [
    *switches("use_precedences_in_disjunctive_constraint use_strong_propagation_in_disjunctive"),
    *switches("use_dynamic_precedence_in_disjunctive use_dual_scheduling_heuristics"),
    *switches("push_all_tasks_toward_start use_optional_variables"),
    *switches("auto_detect_greater_than_at_least_one_of exploit_all_precedences"),
    integer("max_size_to_create_precedence_literals_in_disjunctive", 1, 100, log=True),
]


def build(rng: np.random.Generator) -> Any:
    return random_shop(rng, int(rng.integers(4, 7)), int(rng.integers(3, 5)))


def random_shop(rng: np.random.Generator, n_jobs: int, n_machines: int) -> Any:
    durations = rng.integers(1, 30, (n_jobs, n_machines)).tolist()
    return job_shop(durations, [rng.permutation(n_machines).tolist() for _ in durations])


def job_shop(durations: list[list[int]], routes: list[list[int]]) -> Any:
    """Each job's durations, and the machines that it visits."""
    model, horizon = cp_model.CpModel(), sum(map(sum, durations))
    makespan = model.new_int_var(0, horizon, "")
    machines: list[list[Any]] = [[] for _ in routes[0]]
    for job, route in zip(durations, routes, strict=True):
        starts = [model.new_int_var(0, horizon, "") for _ in job]
        for (start, later), duration, machine in zip(
            pairwise([*starts, makespan]), job, route, strict=True
        ):
            model.add(start + duration <= later)
            machines[machine].append(model.new_fixed_size_interval_var(start, duration, ""))
    for tasks in machines:
        model.add_no_overlap(tasks)
    model.minimize(makespan)
    return model


SCENARIO = cpsat(PARAMETERS, build, cutoff=1200)
