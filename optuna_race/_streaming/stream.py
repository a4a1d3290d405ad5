"""A process's view of a streaming study, kept up to date trial by trial."""

import math
import threading
import time
import weakref
from typing import Any

import numpy as np
from optuna import Study
from optuna.pruners import WilcoxonPruner
from optuna.trial import FrozenTrial, TrialState

from optuna_race import _format
from optuna_race._coordinates import locate
from optuna_race._costs import raced_costs, signs_of
from optuna_race._optuna import Picker, Store, whole_study
from optuna_race._space import Configuration, Key
from optuna_race._streaming.roles import Casting, role_of, stays_ahead
from optuna_race._target import Run
from optuna_race.race._friedman import friedman_test
from optuna_race.race._history import History
from optuna_race.race._ranks import Floats, best_first, mean_ranks

VALUE_SLOT = -1
"""The one slot of a trial that has only a value."""

# More rivals make the test no sharper, and every step dearer.
_RIVALS_PER_OBJECTIVE = 5
_STALE_AFTER_SECONDS = 1.0

_streams: "weakref.WeakKeyDictionary[Study, Stream]" = weakref.WeakKeyDictionary()
_streams_lock = threading.Lock()


def stream_of(study: Study) -> "Stream":
    """Sampler, pruner and objective share it, and hold no state that pickling could lose."""
    study = whole_study(study)
    with _streams_lock:
        if study not in _streams:
            _streams[study] = Stream(study)
        return _streams[study]


def _can_win(trial: FrozenTrial) -> bool:
    """As for ``study.best_trial``."""
    return trial.state == TrialState.COMPLETE and all(v <= 0 for v in trial.constraints.values())


class Stream:
    """Only finished trials count, so those of dead workers hold nothing up and skew nothing."""

    def __init__(self, study: Study) -> None:
        self.lock = threading.RLock()
        self.store = Store(study)
        self.signs = signs_of(study)
        self.history = History(len(self.signs))
        self.setup: dict[str, Any] | None = _format.read_attrs(self.store).get(_format.SETUP)
        self.n_finished = 0
        self.rivals: list[int] = []
        """The best candidates that ran to the end, best first."""
        self.best: FrozenTrial | None = None
        self.completed: dict[int, FrozenTrial] = {}
        self.runs: dict[int, dict[int, Run]] = {}
        self.finished_keys: dict[Key, int] = {}
        self.taken: set[Key] = set()
        self.pickers: dict[int, Picker] = {}
        self.round: tuple[int, dict[str, Any]] | None = None
        self.casting = Casting()
        self.scouts: dict[str, Any] | None = None
        self._n_known = 0
        self._unfinished: list[int] = []
        self._refreshed = (-1, 0.0)

    @property
    def block_size(self) -> int:
        return int(self.setup["options"]["block_size"]) if self.setup else 1

    @property
    def ordinals(self) -> list[str]:
        return list(self.setup["ordinals"]) if self.setup else []

    def refresh(self, study: Study, asker: int | None = None) -> None:
        """Take in the trials that have finished; for the same ``asker``, at most once a second."""
        with self.lock:
            now = time.monotonic()
            if asker == self._refreshed[0] and now - self._refreshed[1] < _STALE_AFTER_SECONDS:
                return
            self._refreshed = (-1 if asker is None else asker, now)
            # With other pruners, steps are epochs and only the final value compares.
            by_steps = hasattr(study.pruner, "survivors") or isinstance(
                study.pruner, WilcoxonPruner
            )
            trials = self._changed_trials()
            self._unfinished = [t.number for t in trials if not t.state.is_finished()]
            for trial in trials:
                if trial.state in (TrialState.COMPLETE, TrialState.PRUNED):
                    self._take_in(trial, by_steps)
                elif trial.state == TrialState.RUNNING and trial.params:
                    self.taken.add(Configuration.of(trial).key)

    def beside_rivals(self, study: Study, trial: FrozenTrial) -> Floats | None:
        """Costs on shared steps, with the trial in the last column."""
        with self.lock:
            self.refresh(study, trial.number)
            if not self.rivals:
                return None
            own, costs = trial.intermediate_values, self.history.costs
            steps = sorted(own.keys() & costs[self.rivals[0]].keys())
            rivals = [c for c in self.rivals if all(step in costs[c] for step in steps)]
            table = self.history.table(steps, rivals)[:, :, 0]
        column = np.array([self.signs[0] * own[step] for step in steps])
        return np.column_stack([table, np.where(np.isfinite(column), column, np.inf)])

    def stops_scout(self, trial: FrozenTrial, costs: Floats) -> bool:
        """Whether the trial is a scout that has done its part. ``costs`` are beside the rivals."""
        role = role_of(trial)
        if role is None or role.name != "scout":
            return False
        finished = len(costs) == len(self.history.costs[self.rivals[0]])
        return not finished and not stays_ahead(costs, role.quota, trial.number)

    def elites(self, study: Study) -> list[int]:
        """The rivals that the test cannot tell from the best, best first."""
        slots = self.history.shared_slots(self.rivals) if self.rivals else []
        if len(slots) < 2:
            return list(self.rivals)
        table = self.history.table(slots, self.rivals)[:, :, 0]
        survivors = getattr(study.pruner, "survivors", None)
        keep = survivors(table) if survivors else friedman_test(table).survivors
        return [candidate for candidate, kept in zip(self.rivals, keep, strict=True) if kept]

    def _changed_trials(self) -> list[FrozenTrial]:
        if self._n_known == 0:
            trials = self.store.trials()
            self._n_known = len(trials)
            return trials
        trials = [t for t in map(self.store.trial, self._unfinished) if t is not None]
        while (trial := self.store.trial(self._n_known)) is not None:
            trials.append(trial)
            self._n_known += 1
        return trials

    def _take_in(self, trial: FrozenTrial, by_steps: bool) -> None:
        self.n_finished += 1
        self.casting.note(trial)
        candidate, runs = _format.candidate_of(trial), _format.read_runs(trial)
        if candidate == trial.number:
            parent = trial.system_attrs.get(_format.ENTRY, {}).get("parent")
            point, axes = locate(trial.params, trial.distributions, self.ordinals)
            self.history.add_candidate(candidate, point, axes, parent)
            key = Configuration.of(trial).key
            self.taken.add(key)
            if runs:
                self.finished_keys.setdefault(key, candidate)
        self.runs.setdefault(candidate, {}).update((run.slot, run) for run in runs)
        if runs or candidate == trial.number:
            for slot, cost in self._costs(trial, runs, by_steps).items():
                self.history.add_cost(candidate, slot, cost)
        if _can_win(trial) and candidate in self.history.points:
            if self.best is None or self._values(trial) < self._values(self.best):
                self.best = trial
            if candidate not in self.completed:
                self.completed[candidate] = trial
                self._admit(candidate)

    def _values(self, trial: FrozenTrial) -> tuple[float, ...]:
        return tuple(sign * value for sign, value in zip(self.signs, trial.values, strict=True))

    def _costs(
        self, trial: FrozenTrial, runs: list[Run], by_steps: bool
    ) -> dict[int, tuple[float, ...]]:
        if len(self.signs) == 1:
            if runs:
                return {run.slot: raced_costs(run, self.signs) for run in runs}
            if by_steps and trial.intermediate_values:
                return {s: (self.signs[0] * v,) for s, v in trial.intermediate_values.items()}
        if _can_win(trial):
            return {VALUE_SLOT: self._values(trial)}
        if len(self.signs) == 1 and self.best is not None and trial.state == TrialState.PRUNED:
            # Its last report tells a near miss from a hopeless trial. One that beats the best
            # value is on another scale, and says nothing.
            last = self.signs[0] * trial.intermediate_values.get(trial.last_step or 0, math.nan)
            if last > self._values(self.best)[0]:
                return {VALUE_SLOT: (last,)}
        return {VALUE_SLOT: (math.inf,) * len(self.signs)}

    def _admit(self, candidate: int) -> None:
        costs, pool = self.history.costs, [*self.rivals, candidate]
        # An objective written for WilcoxonPruner completes even the trials that it stops early.
        longest = max(len(costs[c]) for c in pool)
        pool = [c for c in pool if len(costs[c]) == longest]
        slots = self.history.shared_slots(pool)
        if 2 * len(slots) > longest:
            scores = mean_ranks(self.history.table(slots, pool))
        else:
            scores = np.array([self._values(self.completed[c]) for c in pool])
        size = _RIVALS_PER_OBJECTIVE * len(self.signs)
        self.rivals = [pool[index] for index in best_first(scores)[:size]]
