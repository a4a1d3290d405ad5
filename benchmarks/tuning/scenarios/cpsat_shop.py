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
    return job_shop(rng, int(rng.integers(4, 7)), int(rng.integers(3, 5)))


def job_shop(rng: np.random.Generator, n_jobs: int, n_machines: int) -> Any:
    durations = rng.integers(1, 30, (n_jobs, n_machines))
    model, horizon = cp_model.CpModel(), int(durations.sum())
    makespan = model.new_int_var(0, horizon, "")
    machines: list[list[Any]] = [[] for _ in range(n_machines)]
    for job in durations.tolist():
        starts = [model.new_int_var(0, horizon, "") for _ in job]
        for (start, later), duration, machine in zip(
            pairwise([*starts, makespan]), job, rng.permutation(n_machines), strict=True
        ):
            model.add(start + duration <= later)
            machines[machine].append(model.new_fixed_size_interval_var(start, duration, ""))
    for tasks in machines:
        model.add_no_overlap(tasks)
    model.minimize(makespan)
    return model


SCENARIO = cpsat(PARAMETERS, build, cutoff=1200)
