"""What the sampler, the pruner and the objective of one streaming study share within a process."""

import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from optuna import Study
from optuna.pruners import WilcoxonPruner
from optuna.trial import FrozenTrial, TrialState

from optuna_race._core.draws import Configuration, Draw
from optuna_race._core.statistics.elimination import Elimination
from optuna_race._core.statistics.ranks import Floats, Mask
from optuna_race._core.streaming.rounds import Rounds, Schedule
from optuna_race._core.streaming.stream import Stream
from optuna_race._core.variant import SamplerSettings
from optuna_race._frontends.rules import RacingPruner, method_of, schedule_of
from optuna_race._study import stored
from optuna_race._study.given import hinted
from optuna_race._study.interrupts import deferred_interrupts
from optuna_race._study.joining import check_loop
from optuna_race._study.optuna_internals import Picker, Store, whole_study
from optuna_race._study.problem import Problem
from optuna_race._study.reader import StudyReader, signs_of
from optuna_race._study.space import fixed, picker
from optuna_race._study.writer import StudyWriter

_STALE_AFTER_SECONDS = 1.0

_sessions: "weakref.WeakKeyDictionary[Study, Session]" = weakref.WeakKeyDictionary()
_sessions_lock = threading.Lock()


def session_of(study: Study) -> "Session":
    """It is kept apart from all three, so that they hold no state that pickling could lose."""
    study = whole_study(study)
    with _sessions_lock:
        if study not in _sessions:
            _sessions[study] = Session(study)
        return _sessions[study]


class Session:
    def __init__(self, study: Study) -> None:
        self.lock = threading.RLock()
        self.writer = StudyWriter(Store(study), signs_of(study))
        self.problem: Problem | None = None
        self.walker: Any = None
        """What the objective keeps between its trials."""
        self.pickers: dict[int, Picker] = {}
        self.verdicts: dict[int, str] = {}
        self._study = weakref.ref(study)
        self._settings: SamplerSettings | None = None
        self._pruner: Any = None
        self._read: tuple[StudyReader, Stream] | None = None
        self._rounds: Rounds | None = None
        self._refreshed = (-1, 0.0)
        self._first_stopped: int | None = None

    @property
    def study(self) -> Study:
        study = self._study()
        assert study is not None
        return study

    @property
    def reader(self) -> StudyReader:
        return self._current()[0]

    @property
    def stream(self) -> Stream:
        return self._current()[1]

    @property
    def race(self) -> int:
        return max(1, self._rounds.race) if self._rounds else 1

    def use(self, problem: Problem | None = None, settings: SamplerSettings | None = None) -> None:
        """Read the study anew, as this objective and this sampler see it."""
        self.problem, self._settings = problem or self.problem, settings or self._settings
        self._read = self._rounds = None

    def refresh(self, asker: int | None = None) -> None:
        """Take in the trials that have finished; for the same ``asker``, at most once a second."""
        now = time.monotonic()
        if asker != self._refreshed[0] or now - self._refreshed[1] >= _STALE_AFTER_SECONDS:
            self._refreshed = (-1 if asker is None else asker, now)
            reader, stream = self._current()
            with deferred_interrupts():
                reader.update(stream)

    def picker(self, number: int, settings: SamplerSettings, checked: bool = False) -> Picker:
        """The source of one trial's parameters, ``checked`` against the objective's space."""
        with self.lock:
            if number not in self.pickers:
                if settings is not self._settings:
                    self.use(settings=settings)
                self.refresh(number)
                self.pickers[number] = self._draw(number, settings, checked)
            return self.pickers[number]

    def should_stop(self, trial: FrozenTrial, survivors: Callable[[Floats], Mask]) -> bool:
        with self.lock:
            first_test, each_test = schedule_of(self.study, self._settings, self.block_size)
            reports = trial.intermediate_values
            if len(reports) < first_test or (len(reports) - first_test) % each_test:
                return False
            self.refresh(trial.number)
            role = stored.role_of(trial)
            why = self.stream.verdict(role, trial.number, reports, first_test, survivors)
            if why is None:
                return False
            if self.problem is not None:
                self.verdicts[trial.number] = why
            elif not self._stops_safely():
                # An objective written for WilcoxonPruner returns the mean that it has so far.
                if self.stream.flatters(reports.values()):
                    return False
                self._first_stopped = self._first_stopped or trial.number
            return True

    def _stops_safely(self) -> bool:
        """Whether a stopped trial was pruned, or returned something else than an average."""
        trial = self.writer.store.trial(self._first_stopped) if self._first_stopped else None
        if trial is None or trial.state != TrialState.COMPLETE:
            return trial is not None and trial.state == TrialState.PRUNED
        reports = trial.intermediate_values.values()
        return not min(reports) <= trial.values[0] <= max(reports)

    @property
    def block_size(self) -> int:
        return int(self.reader.setup.get("options", {}).get("block_size", 1))

    def _current(self) -> tuple[StudyReader, Stream]:
        study, problem = self.study, self.problem
        if self._read is None or study.pruner is not self._pruner:
            self._pruner, self._rounds = study.pruner, None
            setup = stored.read_attrs(self.writer.store).get(stored.SETUP, {})
            check_loop(setup.get("loop"), stored.STREAMING)
            aggregates = problem.aggregates(signs_of(study)) if problem else None
            # With other pruners, steps are epochs and only the final value compares.
            by_steps = hasattr(study.pruner, "survivors") or isinstance(
                study.pruner, WilcoxonPruner
            )
            self.writer.update(stored.METHOD, method_of(study, aggregates) | {"by_steps": by_steps})
            reader = StudyReader(study, problem.space if problem else None)
            if reader.setup:
                self.writer.claim_trials()
            variant = self._settings.variant if self._settings else None
            self._read = reader, reader.stream(variant, aggregates)
        return self._read

    def _draw(self, number: int, settings: SamplerSettings, checked: bool) -> Picker:
        (reader, stream), store, pruner = self._current(), self.writer.store, self.study.pruner
        self._rounds = self._rounds or Rounds(stream, settings, self.writer, self.refresh)
        trial = store.trial(number)
        free = trial is not None and "fixed_params" not in trial.system_attrs
        space = self.problem.space if self.problem and checked and free else None
        schedule = None
        if free and isinstance(pruner, RacingPruner):
            first_test = schedule_of(self.study, settings, self.block_size)[0]
            schedule = Schedule(first_test, self.block_size)
        given = hinted(reader.hints, reader.signs, space, settings.seed) if space else []
        survivors = getattr(pruner, "survivors", Elimination().survivors)
        source, race, parent, role = self._rounds.draw(number, space, survivors, schedule, given)
        entry = self.writer.entry(race, parent=parent, role=role and stored.role_record(role))
        with deferred_interrupts():
            store.set_attr(number, stored.ENTRY, entry)
            self.writer.add_user_attrs(number, {"race": race})
        if isinstance(source, Configuration):
            return fixed(source.params, "the same draw on a scratch trial")
        assert isinstance(source, Draw)
        return picker(source.choose, reader.setup.get("ordinals", ()))
