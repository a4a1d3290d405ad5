"""One trial of a :class:`RaceObjective` under ``study.optimize``."""

import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from optuna import Study, Trial, TrialPruned
from optuna.trial import FrozenTrial, TrialState

from optuna_race import _format
from optuna_race._costs import raced_costs, reported_cost, tally, values_of
from optuna_race._failures import PROBATION, FailureLog, broke, broken_target
from optuna_race._sampler import RaceSampler
from optuna_race._space import Configuration, Key, checked_config
from optuna_race._streaming.roles import is_scout
from optuna_race._streaming.rounds import picker_for
from optuna_race._streaming.stream import Stream, stream_of
from optuna_race._target import Forbidden, Job, Outcome, Run, RunContext
from optuna_race.race._seeds import fresh_seed

if TYPE_CHECKING:
    from optuna_race._objective import RaceObjective

# Until some run has worked, a trial gets this many, so that probation spans configurations.
_RUNS_ON_PROBATION = 2
_SETUP_WAIT_SECONDS = 1.0
_MAX_SETUP_WAITS = 5

_courses: "weakref.WeakKeyDictionary[Stream, _Course]" = weakref.WeakKeyDictionary()


def walk(objective: "RaceObjective", trial: Trial) -> float | list[float]:
    study, stream = trial.study, stream_of(trial.study)
    with stream.lock:
        course = _courses.get(stream)
        if course is None or course.objective is not objective:
            course = _courses[stream] = _Course(objective, study, stream, trial.number)
    if isinstance(study.sampler, RaceSampler):
        picker_for(study, trial.number, study.sampler._settings, objective._space)
    try:
        config = checked_config(objective.suggest(trial))
    except Forbidden as error:
        stream.store.set_user_attrs(trial.number, tally([], "forbidden"))
        raise TrialPruned(f"It is forbidden. {error}") from None

    with course.entered(stream, trial) as candidate:
        runs: list[Run] = []
        verdict = course.run_slots(stream, trial, candidate, config, runs)
    values = None
    if verdict is None:
        table = np.array([[raced_costs(run, stream.signs)] for run in runs])
        with stream.lock:
            table = stream.history.without_failures(table, [run.slot for run in runs])
        values = values_of(table[:, 0], stream.signs, objective._aggregate)
        verdict = "failed on every slot" if values is None else "ran every slot"
    stream.store.set_user_attrs(trial.number, tally(runs, verdict))
    if values is None:
        raise TrialPruned(f"It {verdict}.")
    return values[0] if len(values) == 1 else values


class _Course:
    """The slots of one study, and what this process has seen of the target on them."""

    def __init__(
        self, objective: "RaceObjective", study: Study, stream: Stream, number: int
    ) -> None:
        objective._check_study(study)
        self.objective = objective
        self._n_slots = objective._supply.race_length
        settings = study.sampler._settings if isinstance(study.sampler, RaceSampler) else None
        setup = objective._setup(
            _format.STREAMING,
            settings.variant.name if settings else None,
            settings.seed if settings else fresh_seed(),
            n_slots=self._n_slots,
        )
        stream.setup = _agree_on(setup, stream, number)
        self._slots = objective._slots(stream.setup["seed"])
        stream.refresh(study)
        self._works = False
        for runs in stream.runs.values():
            for run in runs.values():
                self._slots.pin(run.slot, run.instance, run.seed)
                self._works |= not broke(run)
        self._n_broken = 0
        self._log = FailureLog()
        self._under_way: set[Key] = set()

    @contextmanager
    def entered(self, stream: Stream, trial: Trial) -> Iterator[int]:
        """The trial's candidate: an earlier one, if that had the same configuration."""
        key = Configuration(trial.params, trial.distributions, {}).key
        with stream.lock:
            stream.refresh(trial.study, trial.number)
            if key in self._under_way:
                stream.store.set_user_attrs(trial.number, tally([], "repeats a running trial"))
                raise TrialPruned("It repeats a running trial.")
            self._under_way.add(key)
            candidate = stream.finished_keys.get(key, trial.number)
        try:
            if candidate != trial.number:
                entry = _stored(stream, trial).system_attrs.get(_format.ENTRY, {})
                stream.store.set_attr(trial.number, _format.ENTRY, entry | {"candidate": candidate})
            yield candidate
        finally:
            self._under_way.discard(key)

    def run_slots(
        self, stream: Stream, trial: Trial, candidate: int, config: object, runs: list[Run]
    ) -> str | None:
        """Fill ``runs``. Returns why the trial stopped early, if it did."""
        known = dict(stream.runs.get(candidate, {}))
        scout = is_scout(_stored(stream, trial))
        # Scouts take turns over the slots, so that the model learns from all of them. Each round
        # is shifted, or the challengers would always take the same slot's turn.
        turn = trial.number + trial.number // self._n_slots
        start = turn * stream.block_size if scout else 0
        if not self._works:
            # Each trial starts further on: the first instances may be bad.
            start = self._n_broken
        for step in range(self._n_slots):
            slot = (start + step) % self._n_slots
            run = known.get(slot) or self._run(stream, trial, candidate, config, slot)
            runs.append(run)
            if run.status == "rejected":
                return f"was rejected on slot {slot}"
            if len(stream.signs) == 1:
                trial.report(reported_cost(run), slot)
            if not self._works and len(runs) >= _RUNS_ON_PROBATION:
                return "failed its first runs"
            if len(stream.signs) == 1 and trial.should_prune():
                return f"{'was outranked' if scout else 'lost the test'} after {len(runs)} slots"
        return None

    def _run(self, stream: Stream, trial: Trial, candidate: int, config: object, slot: int) -> Run:
        objective = self.objective
        instance, seed = self._slots[slot]
        job = Job(config, seed, RunContext(candidate, instance, objective._cutoff), slot)
        outcome = objective._target(job, objective.instances[instance])
        race = stream.round[0] + 1 if stream.round else 1
        run = objective._settle(job, outcome, trial.number, race, len(stream.signs))
        _format.write_run(stream.store, run)
        self._log.note(run, outcome, objective.names[instance])
        self._check_probation(run, outcome)
        return run

    def _check_probation(self, run: Run, outcome: Outcome) -> None:
        self._works |= not broke(run)
        if not self._works:
            self._n_broken += 1
            if self._n_broken % PROBATION == 0:
                raise broken_target(run, outcome, PROBATION)


def _stored(stream: Stream, trial: Trial) -> FrozenTrial:
    stored = stream.store.trial(trial.number)
    assert stored is not None
    return stored


def _agree_on(setup: dict[str, Any], stream: Stream, number: int) -> dict[str, Any]:
    """The study's setup; ``setup`` if this trial is the first to offer one.

    Ranks that start together must end up with one seed for the slots, and storages have no
    compare-and-set. So the lowest running trial writes, and the others give it a moment.
    """
    stored = _format.read_attrs(stream.store).get(_format.SETUP)
    if stored is None and not stream.store.in_memory():
        ahead = sum(trial.number < number for trial in stream.store.trials(TrialState.RUNNING))
        deadline = time.monotonic() + _SETUP_WAIT_SECONDS * min(ahead, _MAX_SETUP_WAITS)
        while (stored := stream.store.study_attrs().get(_format.SETUP)) is None:
            if time.monotonic() >= deadline:
                break
            time.sleep(0.02)
    if stored is None:
        _format.write_attr(stream.store, _format.SETUP, setup)
        return setup
    _format.check_setup(stored, setup)
    return dict(stored)
