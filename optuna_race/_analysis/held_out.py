"""Running chosen configurations on common slots, outside any race and its budget."""

import contextlib
import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np
from optuna import Study

from optuna_race._analysis.held_out_costs import HeldOutCosts
from optuna_race._analysis.results import elites
from optuna_race._analysis.summary import Summary
from optuna_race._core.checks import check_count
from optuna_race._core.log import logger
from optuna_race._core.runs.aggregates import CUSTOM, aggregate_of, measure_of
from optuna_race._core.runs.outage import Outage, OutageWatch, is_suspect
from optuna_race._core.runs.seeds import Purpose, generator
from optuna_race._core.runs.table import Run, RunTable, broke, has_cost
from optuna_race._core.text import shown
from optuna_race._study import stored
from optuna_race._study.fingerprint import contents_of, name_of
from optuna_race._study.given import stored_baseline
from optuna_race._study.held_out import KeptRuns
from optuna_race._study.optuna_internals import Store
from optuna_race._study.problem import HasProblem, Problem, instance_list, problem_of
from optuna_race._study.reader import StudyReader, signs_of
from optuna_race._workers.failures import FailureLog
from optuna_race._workers.pool import Workers, open_workers, perform_all
from optuna_race._workers.target import Job, RunContext, own_copy

_MAX_NAMED = 4


class Effort(NamedTuple):
    """How the runs are made."""

    n_repeats: int = 1
    seed: int = 0
    n_jobs: int = 1
    executor: Executor | None = None
    run_timeout: float | None = None
    fresh: bool = True
    """Nothing says that the target is as it was, so no run of a finished call is taken over."""
    key: Callable[[int, int, Any], str] | None = None
    """All that decides a run, from its instance's index, its seed and its configuration."""


class HeldOut:
    """Every instance ``n_repeats`` times, with seeds from a stream that no race uses."""

    def __init__(
        self,
        study: Study,
        problem: Problem,
        instances: list[Any],
        workers: Workers,
        kind: str,
        effort: Effort,
    ) -> None:
        self.study, self.problem, self.signs = study, problem.on(instances), signs_of(study)
        self._terms = self.problem.terms(self.signs)
        known = {id(x): name for x, name in zip(problem.instances, problem.names, strict=True)}
        self.names = [known.get(id(x)) or name_of(x, i) for i, x in enumerate(instances)]
        # Repeats of a deterministic run would only make an interval look narrower than it is.
        n_repeats = 1 if problem.supply.deterministic else effort.n_repeats
        self._instance_of = np.repeat(np.arange(len(instances)), n_repeats)
        rng = generator(effort.seed, Purpose.HELD_OUT)
        self._seeds: list[int] = rng.integers(1, 2**31, size=len(self._instance_of)).tolist()
        self._workers, self._effort = workers, effort
        self._log = FailureLog(self.names)
        self._trials = Store(study).trials()
        self._candidates = {_key(t.params): stored.candidate_of(t) for t in reversed(self._trials)}
        self._free = itertools.count(len(self._trials))
        self._contents = contents_of(list(map(problem.content, instances)))
        setup = StudyReader(study).setup
        self._n_trained = _n_trained(self._contents, problem, setup) if setup else None
        self._kept = KeptRuns(Store(study), kind, effort.fresh)
        self._runs: dict[tuple[int, int], Run] = {}
        self._jobs: dict[tuple[int, int], tuple[Job, str]] = {}

    @property
    def n_new(self) -> int:
        return self._kept.n_new

    def candidate(self, params: Mapping[str, Any]) -> int:
        """One configuration has one number, which is the study's own if the study knows it."""
        if _key(params) not in self._candidates:
            self._candidates[_key(params)] = next(self._free)
        return self._candidates[_key(params)]

    def name(self, params: Mapping[str, Any]) -> str | None:
        """That of the latest trial with these parameters."""
        candidate = self.candidate(params)
        own = [trial.number for trial in self._trials if stored.candidate_of(trial) == candidate]
        return f"trial {own[-1]}" if own else None

    def called(self, params: Mapping[str, Any]) -> tuple[str, str]:
        """In a table and in a sentence, for the configuration that gains are over."""
        if params == (own := baseline_params(self.study, self.problem, None)):
            return "baseline", "the baseline"
        if name := self.name(params):
            return f"{name} (given baseline)", name
        names = sorted(params, key=lambda name: params[name] == (own or {}).get(name))
        values = [f"{name} = {shown(params[name])}" for name in names]
        listed = ", ".join(values[:_MAX_NAMED] + ["..."] * (len(values) > _MAX_NAMED))
        return "given baseline" if own else "baseline", f"the given baseline ({listed})"

    def run(self, contenders: Mapping[int, tuple[str, Mapping[str, Any]]]) -> None:
        """By candidate, what an error would call it and its parameters."""
        problem, runs, slots = self.problem, self._runs, range(len(self._seeds))
        configs = {
            c: own_copy(problem.space.config(p, who, c)) for c, (who, p) in contenders.items()
        }
        pairs = [(candidate, slot) for slot in slots for candidate in contenders]
        for candidate, slot in pairs:
            instance, seed = int(self._instance_of[slot]), self._seeds[slot]
            job = Job(
                configs[candidate], seed, RunContext(candidate, instance, problem.cutoff), slot
            )
            key = self._run_key(job, contenders[candidate][1])
            self._jobs[candidate, slot] = job, key
            if (found := self._kept.find(key, candidate, slot, instance)) is not None:
                runs[candidate, slot] = found
        missing = [pair for pair in pairs if pair not in runs]
        self._make(missing)
        # Only now are all the failures known to be the configurations' own.
        for pair in missing:
            if not self._kept.has(runs[pair]):
                self._keep(runs[pair])
        for slot in slots:
            for run in problem.rescored([runs[c, slot] for c in contenders], len(self.signs)):
                self._keep(run)

    def _run_key(self, job: Job, params: Mapping[str, Any]) -> str:
        instance, problem = job.context.instance_index, self.problem
        if self._effort.key is not None:
            return self._effort.key(instance, job.seed, job.config)
        limits = [problem.cutoff, problem.penalty, self._effort.run_timeout, problem.fixed_options]
        parts = [self._contents[instance], job.slot, job.seed, _key(params), limits]
        return hashlib.blake2b(json.dumps(parts, default=str).encode(), digest_size=8).hexdigest()

    def _keep(self, run: Run) -> None:
        self._runs[run.candidate, run.slot] = run
        self._kept.add(self._jobs[run.candidate, run.slot][1], run)

    def _perform(self, pairs: Iterable[tuple[int, int]], again: bool = False) -> Iterator[Run]:
        jobs = [self._jobs[pair][0] for pair in pairs]
        for job, outcome in perform_all(self._workers, jobs, self.problem.exclusive):
            run = self.problem.settle(job, outcome, job.context.candidate, 0, len(self.signs))
            self._log.note(run, outcome, quietly=again)
            yield run

    def _make(self, pairs: Sequence[tuple[int, int]]) -> None:
        """Failures in a row may be an outage, so one of them is made again.

        If it works now, the others follow. Failures at the very end count only if a run that
        worked before still does.
        """
        streaks: list[list[Run]] = [[]]
        for run in self._perform(pairs):
            self._runs[run.candidate, run.slot] = run
            if is_suspect(run):
                streaks[-1].append(run)
                continue
            # Timeouts on one slot are what a hard instance looks like.
            if all(has_cost(r) and r.slot == streaks[-1][0].slot for r in streaks[-1]):
                for own in streaks.pop():
                    self._keep(own)
            streaks.append([])
            self._keep(run)
        working = {run.candidate for run in self._runs.values() if not is_suspect(run)}
        for streak in filter(None, streaks):
            is_last = streak is streaks[-1]
            suspects = [run for run in streak if run.candidate in working] or streak * is_last
            if is_last or len(suspects) > 1:
                middle = suspects[len(suspects) // 2]
                (run,) = self._perform([(middle.candidate, middle.slot)], again=True)
                if not is_suspect(run):
                    self._keep(run)
                    self._make([(r.candidate, r.slot) for r in streak if r is not middle])
                elif is_last:
                    self._check_target(streak)

    def _check_target(self, streak: list[Run]) -> None:
        table = RunTable(self.signs)
        for run in self._runs.values():
            table.add_candidate(run.candidate, {}, {})
            table.add(run)
        watch = OutageWatch(table, [(table.n_runs, run) for run in streak])
        watch.settle_unexplained()
        try:
            while (good := watch.probe(ending=True)) is not None:
                (run,) = self._perform([(good.candidate, good.slot)], again=True)
                watch.note_probe(run, watch.clock)
            if table.solved:
                return
            note = "Every run failed. Are these instances of the kind that `run` takes?"
        except Outage:
            note = (
                f"The last {len(streak)} runs failed, and so did a repeat of runs that had worked. "
                "Those failures are not kept. Once the target works again, the same call goes on."
            )
        raise self._log.last_error(note, streak) if any(map(broke, streak)) else RuntimeError(note)

    def costs(self, candidates: Sequence[int], baseline: int | None) -> HeldOutCosts:
        """``baseline`` is a place among the ``candidates``."""
        runs = [[self._runs[c, slot] for slot in range(len(self._seeds))] for c in candidates]
        return HeldOutCosts(runs, self._terms, baseline, self._effort.seed)

    def use_costs_for_ranks(self) -> None:
        own = [aggregate_of("mean") if a.name == "rank" else a for a in self._terms.aggregates]
        self._terms = self._terms._replace(aggregates=own)

    def facts(self, of_the_winner: bool = True) -> dict[str, Any]:
        """The fields that every summary has."""
        names = {aggregate.name for aggregate in self._terms.aggregates}
        measure = measure_of(names.pop() if len(names) == 1 else CUSTOM)
        facts = {
            "measure": measure if min(self.signs) > 0 else measure.replace("cost", "score"),
            "n_instances": len(self.names),
            "n_slots": len(self._seeds),
            "n_trained": self._n_trained,
            "instance_names": self.names,
        }
        now = {"n_trials": len(self._trials), "winner": winner_of(self.study)}
        return facts | now if of_the_winner else facts

    def finish(self, summary: Summary) -> None:
        """It becomes the study's latest of its kind."""
        self._kept.finish(summary.record())
        if (n_taken := len(self._runs) - self.n_new) > 0:
            logger.info(f"{n_taken} of these runs were in the study, and were not made again.")


def _key(params: Mapping[str, Any]) -> str:
    return repr(sorted(params.items()))


def _n_trained(contents: list[str], problem: Problem, setup: Mapping[str, Any]) -> int:
    """The objective may have been made for the held-out instances, so the study has the say."""
    trained = [fingerprint for _, fingerprint in setup["instances"]]
    if not any(problem.identities.differences(setup["instances"])):
        trained = contents_of(list(map(problem.content, problem.instances)))
    known = {tuple(fingerprint.split()[:2]) for fingerprint in trained}
    return sum(tuple(fingerprint.split()[:2]) in known for fingerprint in contents)


def winner_of(study: Study) -> int | None:
    return next((trial.number for trial in elites(study)), None)


@contextlib.contextmanager
def open_held_out(
    study: Study, objective: HasProblem, instances: Iterable[Any], kind: str, effort: Effort
) -> Iterator[HeldOut]:
    problem = problem_of(objective)
    check_count("n_repeats", effort.n_repeats)
    check_count("seed", effort.seed, minimum=0)
    listed = instance_list(instances)
    where = effort.n_jobs, effort.executor, effort.run_timeout
    with open_workers(problem.target, listed, *where) as workers:
        yield HeldOut(study, problem, listed, workers, kind, effort)


def baseline_params(
    study: Study, problem: Problem, given: Mapping[str, Any] | None
) -> Mapping[str, Any] | None:
    """The baseline that is ``given``, or else the study's."""
    if given is not None:
        return given
    found = stored_baseline(StudyReader(study).baseline, problem.space)
    return None if found is None else found.params
