"""Running chosen configurations on common slots, outside any race and its budget."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
from optuna import Study

from optuna_race._core.checks import check_count
from optuna_race._core.runs.seeds import Purpose, generator
from optuna_race._core.runs.table import Run, broke, minimised
from optuna_race._core.runs.values import priced, values_of
from optuna_race._core.statistics.ranks import Floats
from optuna_race._study.fingerprint import name_of
from optuna_race._study.given import stored_baseline
from optuna_race._study.optuna_internals import Store
from optuna_race._study.problem import HasProblem, Problem, instance_list, problem_of
from optuna_race._study.reader import StudyReader, signs_of
from optuna_race._study.stored import candidate_of
from optuna_race._workers.failures import FailureLog
from optuna_race._workers.pool import Workers, open_workers, perform_all
from optuna_race._workers.target import Job, RunContext, own_copy


class Contender(NamedTuple):
    label: str
    params: Mapping[str, Any]
    candidate: int


class HeldOut:
    """Every instance ``n_repeats`` times, with seeds from a stream that no race uses."""

    def __init__(
        self,
        study: Study,
        problem: Problem,
        instances: list[Any],
        workers: Workers,
        n_repeats: int,
        seed: int,
    ) -> None:
        self.signs = signs_of(study)
        self.instance_of = np.repeat(np.arange(len(instances)), n_repeats)
        known = {id(x): name for x, name in zip(problem.instances, problem.names, strict=True)}
        self.names = [known.get(id(x)) or name_of(x, i) for i, x in enumerate(instances)]
        rng = generator(seed, Purpose.HELD_OUT)
        self._seeds: list[int] = rng.integers(1, 2**31, size=len(self.instance_of)).tolist()
        self._problem = problem
        self._workers = workers
        self._log = FailureLog(self.names, problem.naming)
        trials = Store(study).trials()
        self._n_trials = len(trials)
        self._candidates = {_key(t.params): candidate_of(t) for t in reversed(trials)}

    def run(self, contenders: Sequence[Contender]) -> list[list[Run]]:
        """Each contender's runs, by slot. One configuration has one number, and runs once."""
        numbers = [
            self._candidates.setdefault(_key(c.params), c.candidate)
            if c.candidate >= self._n_trials
            else c.candidate
            for c in contenders
        ]
        distinct = {n: c._replace(candidate=n) for n, c in zip(numbers, contenders, strict=True)}
        runs = dict(zip(distinct, self._run(list(distinct.values())), strict=True))
        return [runs[number] for number in numbers]

    def _run(self, contenders: Sequence[Contender]) -> list[list[Run]]:
        problem, n_objectives = self._problem, len(self.signs)
        configs = [
            own_copy(problem.space.config(c.params, c.label, c.candidate)) for c in contenders
        ]
        jobs = (
            Job(config, seed, RunContext(contender.candidate, instance, problem.cutoff), slot)
            for slot, (instance, seed) in enumerate(
                zip(self.instance_of.tolist(), self._seeds, strict=True)
            )
            for contender, config in zip(contenders, configs, strict=True)
        )
        runs: dict[tuple[int, int], Run] = {}
        for job, outcome in perform_all(self._workers, jobs, problem.exclusive):
            candidate = job.context.candidate
            runs[candidate, job.slot] = problem.settle(job, outcome, candidate, 0, n_objectives)
            self._log.note(runs[candidate, job.slot], outcome)
        if all(map(broke, runs.values())):
            raise self._log.last_error(
                "Every run failed. Are these instances of the kind that `run` takes?"
            )
        slots = range(len(self._seeds))
        for slot in slots:
            together = [runs[contender.candidate, slot] for contender in contenders]
            runs.update(((r.candidate, slot), r) for r in problem.rescored(together, n_objectives))
        return [[runs[contender.candidate, slot] for slot in slots] for contender in contenders]

    def table(self, runs: Sequence[Sequence[Run]]) -> tuple[Floats, np.ndarray[Any, Any]]:
        """Minimised costs with failures priced, and the instance of each row that is left."""
        costs = np.array([[minimised(run, self.signs) for run in own] for own in runs]).swapaxes(
            0, 1
        )
        solved = np.isfinite(costs).all(axis=2).any(axis=1)
        return priced(costs[solved]), self.instance_of[solved]

    def values(self, table: Floats) -> Floats:
        """Contenders x objectives, in the study's own direction."""
        return values_of(table, self.signs, self._problem.aggregates(self.signs))


def _key(params: Mapping[str, Any]) -> str:
    return repr(sorted(params.items()))


@contextlib.contextmanager
def open_held_out(
    study: Study,
    objective: HasProblem,
    instances: Iterable[Any],
    *,
    n_repeats: int,
    seed: int,
    n_jobs: int,
    executor: Executor | None,
    run_timeout: float | None,
) -> Iterator[HeldOut]:
    problem = problem_of(objective)
    problem.aggregates(signs_of(study))
    check_count("n_repeats", n_repeats)
    check_count("seed", seed, minimum=0)
    listed = instance_list(instances)
    # Repeats of a deterministic run would only make an interval look narrower than it is.
    n_repeats = 1 if problem.supply.deterministic else n_repeats
    with open_workers(problem.target, listed, n_jobs, executor, run_timeout) as workers:
        yield HeldOut(study, problem, listed, workers, n_repeats, seed)


def baseline_params(
    study: Study, objective: HasProblem, given: Mapping[str, Any] | None
) -> Mapping[str, Any] | None:
    """The baseline that is ``given``, or else the study's."""
    if given is not None:
        return given
    found = stored_baseline(StudyReader(study).baseline, problem_of(objective).space)
    return None if found is None else found.params


def one_or_all(values: Iterable[float]) -> Any:
    """A number in a study with one direction, and a tuple with several."""
    numbers = tuple(float(value) for value in values)
    return numbers[0] if len(numbers) == 1 else numbers
