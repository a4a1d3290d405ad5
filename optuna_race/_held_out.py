"""Running chosen configurations on common slots, outside any race and its budget."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
from optuna import Study

from optuna_race._checks import check_count
from optuna_race._costs import raced_costs, signs_of, values_of
from optuna_race._failures import FailureLog, broke
from optuna_race._fingerprint import name_of
from optuna_race._objective import RaceObjective, check_objective, instance_list
from optuna_race._target import Job, Outcome, Run, RunContext
from optuna_race._workers.pool import Workers, open_workers, perform_all
from optuna_race.race._history import fill_failures, worst_costs
from optuna_race.race._ranks import Floats
from optuna_race.race._seeds import Purpose, generator


class Contender(NamedTuple):
    label: str
    params: Mapping[str, Any]
    candidate: int


class Course:
    """Every instance ``n_repeats`` times, with seeds from a stream that no race uses."""

    def __init__(
        self,
        study: Study,
        objective: RaceObjective,
        instances: list[Any],
        workers: Workers,
        n_repeats: int,
        seed: int,
    ) -> None:
        self.signs = signs_of(study)
        self.instance_of = np.repeat(np.arange(len(instances)), n_repeats)
        known = {id(x): name for x, name in zip(objective.instances, objective.names, strict=True)}
        self.names = [known.get(id(x)) or name_of(x, i) for i, x in enumerate(instances)]
        rng = generator(seed, Purpose.HELD_OUT)
        self._seeds: list[int] = rng.integers(1, 2**31, size=len(self.instance_of)).tolist()
        self._objective = objective
        self._workers = workers
        self._log = FailureLog()

    def run(self, contenders: Sequence[Contender]) -> list[list[Run]]:
        """Each contender's runs, by slot."""
        objective = self._objective
        configs = [objective._space.config(c.params, c.label, c.candidate) for c in contenders]
        jobs = (
            Job(config, seed, RunContext(contender.candidate, instance, objective._cutoff), slot)
            for slot, (instance, seed) in enumerate(
                zip(self.instance_of.tolist(), self._seeds, strict=True)
            )
            for contender, config in zip(contenders, configs, strict=True)
        )
        done: dict[tuple[int, int], tuple[Run, Outcome]] = {}
        for job, outcome in perform_all(self._workers, jobs):
            candidate = job.context.candidate
            run = objective._settle(job, outcome, candidate, 0, len(self.signs))
            self._log.note(run, outcome, self.names[run.instance])
            done[candidate, job.slot] = run, outcome
        if all(broke(run) for run, _ in done.values()):
            run, outcome = next(iter(done.values()))
            error = outcome.raised.exception() if outcome.raised else RuntimeError(run.error)
            error.add_note("Every run failed. Are these instances of the kind that `run` takes?")
            raise error
        slots = range(len(self._seeds))
        runs = {pair: run for pair, (run, _) in done.items()}
        for slot in slots:
            field = [runs[contender.candidate, slot] for contender in contenders]
            runs.update(
                ((r.candidate, slot), r) for r in objective._rescored(field, len(self.signs))
            )
        return [[runs[contender.candidate, slot] for slot in slots] for contender in contenders]

    def table(self, runs: Sequence[Sequence[Run]]) -> tuple[Floats, np.ndarray[Any, Any]]:
        """Minimised costs with failures filled in, and the instance of each row that is left."""
        costs = [[raced_costs(run, self.signs) for run in column] for column in runs]
        table = np.array(costs).swapaxes(0, 1)
        worst = worst_costs(table)
        return fill_failures(table, worst), self.instance_of[np.isfinite(worst).all(axis=1)]

    def values(self, table: Floats) -> Floats:
        """Contenders x objectives, in the study's own direction."""
        unknown = [np.nan] * len(self.signs)
        aggregate = self._objective._aggregate
        columns = table.swapaxes(0, 1)
        return np.array([values_of(c, self.signs, aggregate) or unknown for c in columns])


@contextlib.contextmanager
def open_course(
    study: Study,
    objective: RaceObjective,
    instances: Iterable[Any],
    *,
    n_repeats: int,
    seed: int,
    n_jobs: int,
    executor: Executor | None,
    run_timeout: float | None,
) -> Iterator[Course]:
    check_objective(objective)
    objective._check_study(study)
    check_count("n_repeats", n_repeats)
    check_count("seed", seed, minimum=0)
    listed = instance_list(instances)
    # Repeats of a deterministic run would only make an interval look narrower than it is.
    n_repeats = 1 if objective._supply.deterministic else n_repeats
    with open_workers(objective._target, listed, n_jobs, executor, run_timeout) as workers:
        yield Course(study, objective, listed, workers, n_repeats, seed)


def one_or_all(values: Iterable[float]) -> Any:
    """A number in a study with one direction, and a tuple with several."""
    numbers = tuple(float(value) for value in values)
    return numbers[0] if len(numbers) == 1 else numbers
