"""How busy the workers are, and how soon a good winner is found, on a simulated clock.

Runs take no real time. The real driver and model are at work, and the clock is charged their CPU
time, so the figures hold on a machine with few cores.

python -m benchmarks.race_workers [--seeds N] [CASE ...]
"""

import argparse
import contextlib
import heapq
import math
import random
import statistics
import time
from concurrent.futures import Future
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple
from unittest.mock import patch

import optuna

import optuna_race
from benchmarks.tuning import ours, scenarios
from optuna_race._workers.target import Job, Outcome, Target

MEAN_SECONDS = 2.0


class Case(NamedTuple):
    n_workers: int
    n_runs: int
    sigma: float = 1.0
    """Of the log-normal run times. At 1, one run in a hundred takes ten times the median."""
    variant: str = "guided"
    run_ahead: bool = False
    exclusive: bool = False
    """As for a scenario's runner, which never gets one configuration twice at once."""
    capping: bool = False
    scenario: str = "bowl"


CASES = {
    "8": Case(8, 1000),
    "32": Case(32, 5000),
    "32-runner": Case(32, 5000, exclusive=True),
    "32-ahead": Case(32, 5000, run_ahead=True),
    "32-irace": Case(32, 5000, variant="irace"),
    "32-capped": Case(32, 5000, capping=True, scenario="sat"),
    "32-uncapped": Case(32, 5000, scenario="sat"),
    "256-ahead": Case(256, 40_000, sigma=0.5, run_ahead=True),
    "1": Case(1, 40_000, sigma=0.5),
}


class SimulatedWorkers:
    def __init__(
        self, target: Target, instances: list[Any], case: Case, unit: float | None
    ) -> None:
        self.size, self.busy, self.clock = case.n_workers, 0.0, 0.0
        self._target, self._instances, self._sigma, self._unit = target, instances, case.sigma, unit
        self._out: list[tuple[float, int, Job, Outcome]] = []
        self._order = count()
        self._cpu = time.process_time()
        self._computation: Future[Any] | None = None
        self._computed_at = 0.0

    def submit(self, job: Job) -> None:
        if self._computation is not None and not self._out:
            self.clock = max(self.clock, self._computed_at)
        self.charge()
        outcome = self._target(job, self._instances[job.context.instance_index])
        if self._unit is None:
            rng, sigma = random.Random(f"{job.context.candidate} {job.seed}"), self._sigma
            seconds = MEAN_SECONDS * rng.lognormvariate(-(sigma**2) / 2, sigma)
        else:
            seconds = (outcome.time or 0) * self._unit
        self.busy += seconds
        heapq.heappush(self._out, (self.clock + seconds, next(self._order), job, outcome))
        self._cpu = time.process_time()

    def _first(self) -> tuple[Job, Outcome]:
        self.charge()
        end, _, job, outcome = heapq.heappop(self._out)
        self.clock = max(self.clock, end)
        return job, outcome

    def collect(self, other: Future[Any] | None, until: float) -> tuple[Job, Outcome] | None:
        if other is None:
            return self._first()
        if other is not self._computation:
            other.exception()
            self._computation, self._computed_at = other, self.clock + self._cpu_used()
        # The two threads share one core.
        self._computed_at += self.charge()
        if self._out[0][0] <= self._computed_at:
            return self._first()
        self.clock, self._computation = max(self.clock, self._computed_at), None
        return None

    def salvage(self) -> list[tuple[Job, Outcome]]:
        return []

    def charge(self) -> float:
        self.clock += (seconds := self._cpu_used())
        return seconds

    def _cpu_used(self) -> float:
        before, self._cpu = self._cpu, time.process_time()
        return self._cpu - before


def measure(case: Case, seed: int) -> tuple[float, float, float]:
    """The busy share of the workers' time, the seconds on the clock, and the winner's cost."""
    scenario = scenarios.load(case.scenario)
    objective, study = ours.objective_of(scenario), ours.new_study(case.variant, seed)
    problem = objective._problem = replace(objective._problem, exclusive=case.exclusive)
    # Where the cost is a run time, a run that times out takes 20 times the usual mean.
    unit = scenario.cutoff and 20 * MEAN_SECONDS / scenario.cutoff
    workers = SimulatedWorkers(problem.target, problem.instances, case, unit)
    with patch(
        "optuna_race._frontends.driver.open_workers", lambda *_: contextlib.nullcontext(workers)
    ):
        options = {"run_ahead": case.run_ahead, "capping": case.capping}
        optuna_race.optimize(study, objective, max_runs=case.n_runs, **options)
    workers.charge()
    cost = scenario.held_out_cost(study.best_params)
    return workers.busy / (case.n_workers * workers.clock), workers.clock, cost


def report(name: str, case: Case, n_seeds: int) -> None:
    busy, seconds, costs = zip(*(measure(case, seed) for seed in range(n_seeds)), strict=True)
    error = statistics.stdev(costs) / math.sqrt(n_seeds) if n_seeds > 1 else math.nan
    print(
        f"{name}: busy {statistics.mean(busy):.0%}, {statistics.mean(seconds):.0f} s, "
        f"cost {statistics.mean(costs):.4g} ± {error:.2g}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES, "race"], help=f"{[*CASES]} or race")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for name in arguments.cases:
        if name in CASES:
            report(name, CASES[name], arguments.seeds)
            continue
        # The clock only: the tuning benchmark has the costs, which do not depend on the workers.
        for variant, n_runs in (("irace", 3000), ("guided", 500), ("guided", 1000)):
            report(f"{variant}, {n_runs}", Case(32, n_runs, variant=variant), arguments.seeds)


if __name__ == "__main__":
    main()
