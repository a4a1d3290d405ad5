"""Services and constraints: `python -m benchmarks.services {rate,overhead,constraints}`."""

import argparse
import heapq
import math
import random
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import optuna

import optuna_race
from benchmarks.race_workers import MEAN_SECONDS, Case, SimulatedWorkers
from optuna_race import RaceObjective, Result, Retry, Tuner
from optuna_race._workers.target import Job, Outcome, outcome_of_error

N_INSTANCES = 20
Config = list[float]


def new_study(variant: str, seed: int = 0, path: Path | None = None) -> optuna.Study:
    return optuna.create_study(
        study_name="services",
        storage=optuna_race.open_journal(path) if path else None,
        load_if_exists=True,
        sampler=optuna_race.RaceSampler(variant, seed=seed),
        pruner=optuna_race.FriedmanPruner(),
    )


def suggest(trial: Any) -> Config:
    return [trial.suggest_float(f"x{index}", 0, 1) for index in range(4)]


def bowl(x: Config, instance: int, seed: int) -> float:
    return sum((own - 0.3) ** 2 for own in x) + random.Random(f"{x}{seed}").gauss(0, 0.1)


class Service(SimulatedWorkers):
    """200 calls in flight on a simulated clock, before a token bucket that holds a second's calls.

    The tuner's CPU time passes on that clock too.
    """

    def __init__(self, objective: RaceObjective, rate: float, after: float | None) -> None:
        problem = objective._problem
        super().__init__(problem.target, problem.instances, Case(200, 0, sigma=0.3), None)
        self.rate, self.refusal = rate, outcome_of_error(Retry(after), 0.0)
        self.tokens, self.filled = 1.0, 0.0
        self.admitted: list[float] = []
        self.n_refused = 0

    def submit(self, job: Job) -> None:
        self.charge()
        earned = self.rate * (self.clock - self.filled) if self.admitted else 0
        self.tokens, self.filled = min(self.rate, self.tokens + earned), self.clock
        if self.tokens < 1:
            self.n_refused += 1
            heapq.heappush(self._out, (self.clock + 0.02, next(self._order), job, self.refusal))
        else:
            self.tokens -= 1
            self.admitted.append(self.clock)
            super().submit(job)

    def collect(self, other: Future[Any] | None, until: float) -> tuple[Job, Outcome] | None:
        if other is None and until < self._out[0][0]:
            self.clock = max(self.clock, until)
            return None
        return super().collect(other, until)

    def sleep(self, seconds: float) -> None:
        self.clock += seconds


def rate(variant: str, max_runs: int) -> None:
    print("| runs | `after` | `run_ahead` | share of the limit | refused calls |")
    for scale, after, run_ahead in [(1, 1, True), (1, None, True), (1, 1, False), (5, 1, False)]:
        objective = RaceObjective(suggest, bowl, range(N_INSTANCES))
        service = Service(objective, 150 / MEAN_SECONDS, after)
        with (
            patch(
                "optuna_race._frontends.driver.open_workers", lambda *_, s=service: nullcontext(s)
            ),
            patch("time.time", lambda s=service: s.clock),
            patch("time.sleep", service.sleep),
        ):
            study = new_study(variant)
            optuna_race.optimize(study, objective, max_runs=scale * max_runs, run_ahead=run_ahead)
        times = service.admitted
        share = len(times) / (times[-1] - times[0]) / service.rate
        refused = service.n_refused / (service.n_refused + len(times))
        cells = f"{after} | {run_ahead} | {share:.0%} | {refused:.0%}"
        print(f"| {scale * max_runs:,} | {cells} |", flush=True)


def overhead(variant: str, max_runs: int) -> None:
    objective = RaceObjective(suggest, bowl, range(N_INSTANCES))
    options: dict[str, Any] = {"max_runs": max_runs, "dashboard": False}

    def drive(study: optuna.Study, batch: int) -> None:
        if not batch:
            return optuna_race.optimize(study, objective, **options)
        tuner = Tuner(study, objective, **options)
        while requests := tuner.ask(batch):
            for id, params, instance, seed, _ in requests:
                tuner.tell(id, bowl(list(params.values()), instance, seed))

    print("| storage | ms a run: `optimize` | `ask(1)` and `tell` | `ask(16)` and `tell` |")
    with tempfile.TemporaryDirectory() as folder:
        for storage in ("memory", "journal"):
            cells = []
            for batch in (0, 1, 16):
                path = Path(folder, str(batch)) if storage == "journal" else None
                study, start = new_study(variant, path=path), time.process_time()
                drive(study, batch)
                cells.append(1000 * (time.process_time() - start) / len(optuna_race.runs(study)))
            print(f"| {storage} |", *(f"{cell:.2f} |" for cell in cells), flush=True)
        start = time.process_time()
        Tuner(new_study(variant, path=path), objective, **options).pending()
        print(f"Reopening takes {time.process_time() - start:.2f} s.")


def _squares(x: Config, centre: float) -> float:
    return sum((own - centre) ** 2 for own in x)


# The true cost and constraints. In each, the best configuration overall is infeasible.
PROBLEMS: dict[str, tuple[Callable[[Config], float], Callable[[Config], Config]]] = {
    "price": (
        lambda x: math.exp(-2 * x[0] - x[1]) + _squares(x[2:], 0.4),
        lambda x: [x[0] + x[1] - 0.8],
    ),
    "ball": (lambda x: _squares(x, 0.2), lambda x: [_squares(x, 0.7) - 0.3]),
    "two limits": (
        lambda x: 1 - (x[0] + x[1] + x[2]) / 3 + _squares(x[3:], 0.5),
        lambda x: [2 * x[0] * x[1] - 0.5, x[2] ** 2 + 0.5 * x[0] - 0.6],
    ),
}


def noisy(name: str) -> Callable[[Config, int, int], Result]:
    """Instances shift every number, by amounts whose mean is 0, and so does each run's noise."""
    cost, limits = PROBLEMS[name]

    def run(x: Config, instance: int, seed: int) -> Result:
        rng = random.Random(f"{x} {instance} {seed}")
        shift = 0.3 * (instance / (N_INSTANCES - 1) - 0.5)
        own = {f"limit {i}": c - shift + rng.gauss(0, 0.1) for i, c in enumerate(limits(x))}
        return Result(cost(x) + shift + rng.gauss(0, 0.1), constraints=own)

    return run


def by_racing(name: str, variant: str, max_runs: int, seed: int) -> optuna.Study:
    objective = RaceObjective(suggest, noisy(name), range(N_INSTANCES))
    optuna_race.optimize(study := new_study(variant, seed), objective, max_runs=max_runs)
    return study


def by_tpe(name: str, n_each: int, max_runs: int, seed: int) -> optuna.Study:
    """A trial's cost and constraints are its means over ``n_each`` instances."""
    run, rng = noisy(name), random.Random(seed)

    def objective(trial: optuna.Trial) -> float:
        x = suggest(trial)
        results: list[Any] = [
            run(x, i, trial.number) for i in rng.sample(range(N_INSTANCES), n_each)
        ]
        limits = zip(*(result.constraints.values() for result in results), strict=True)
        trial.set_user_attr("limits", [*map(statistics.fmean, limits)])
        return statistics.fmean(result.cost for result in results)

    sampler = optuna.samplers.TPESampler(
        seed=seed, constraints_func=lambda t: t.user_attrs["limits"]
    )
    study = optuna.create_study(sampler=sampler)
    study.optimize(objective, n_trials=max_runs // n_each)
    return study


def constraints(variant: str, max_runs: int, n_seeds: int = 20) -> None:
    print("| problem | tuner | truly feasible | mean true cost of those | of all |")
    for name, (cost, limits) in PROBLEMS.items():
        for n_each in (None, 5, N_INSTANCES):
            winners = []
            for seed in range(n_seeds):
                if n_each is None:
                    study = by_racing(name, variant, max_runs, seed)
                else:
                    study = by_tpe(name, n_each, max_runs, seed)
                with suppress(ValueError):  # It has found nothing feasible.
                    winners.append(list(study.best_params.values()))
            good = [cost(x) for x in winners if max(limits(x)) <= 0]
            means = [statistics.fmean(own or [math.nan]) for own in (good, [*map(cost, winners)])]
            tuner = f"TPE, {n_each} runs a trial" if n_each else variant
            cells = f"{len(good)} of {n_seeds} | {means[0]:.3f} | {means[1]:.3f}"
            print(f"| {name} | {tuner} | {cells} |", flush=True)


def main() -> None:
    parts = {
        "rate": (rate, 4000),
        "overhead": (overhead, 10_000),
        "constraints": (constraints, 400),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--variant", default="guided")
    parser.add_argument("--max-runs", type=int)
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    measure, max_runs = parts[arguments.part]
    measure(arguments.variant, arguments.max_runs or max_runs)


if __name__ == "__main__":
    main()
