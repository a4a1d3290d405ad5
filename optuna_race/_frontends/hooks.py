"""What happens around a lock-step race: users' callbacks, the log, and enqueued trials."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial

from _optuna_race_shared.amendments import Amendment, prune_finished
from optuna_race._core.lockstep.entrants import Entrant
from optuna_race._core.lockstep.plan import RaceRecord
from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.table import Run
from optuna_race._core.runs.values import is_feasible
from optuna_race._frontends.cautions import Cautions
from optuna_race._frontends.messages import announce_race, announce_retired, announce_stored_value
from optuna_race._study import stored
from optuna_race._study.optuna_internals import Store
from optuna_race._study.problem import Problem


class Callbacks:
    """Those that take the study alone follow each race, and Optuna's kind each finished trial."""

    def __init__(self, callbacks: Iterable[Callable[..., None]]) -> None:
        self.after_race: list[Callable[..., None]] = []
        self.after_trial: list[Callable[..., None]] = []
        for callback in callbacks:
            if _takes(callback, 1):
                self.after_race.append(callback)
            elif _takes(callback, 2):
                self.after_trial.append(callback)
            else:
                raise TypeError(
                    f"A callback must take (study) or (study, trial), but got {callback!r:.80}."
                )


def _takes(callback: Any, n_arguments: int) -> bool:
    try:
        inspect.signature(callback).bind(*[None] * n_arguments)
    except TypeError:
        return False
    except ValueError:  # A built-in without a signature.
        pass
    return True


class StudyHooks:
    def __init__(
        self,
        study: Study,
        state: RaceState,
        problem: Problem,
        callbacks: Callbacks,
        *,
        given: Callable[[], list[Entrant]],
        stop_requested: Callable[[], bool],
        forget: Callable[[int], object],
        max_runs: int | None,
    ) -> None:
        self._study, self._store, self._state, self._problem = study, Store(study), state, problem
        self._callbacks = callbacks
        self.given, self.stop_requested = given, stop_requested
        self._forget = forget
        self._max_runs = max_runs
        self.cautions = Cautions(state.table.n_runs, problem.names)

    def rescored(self, runs: list[Run]) -> list[Run]:
        return self._problem.rescored(runs, self._state.table.n_objectives)

    def refuted(self, candidate: int) -> list[Run]:
        return self._problem.refuted(self._state.table.runs.get(candidate, {}).values())

    def agrees(self, elites: list[int]) -> bool:
        state, best = self._state, self._best()
        elites = [c for c in elites if c in state.final_values]
        return bool(elites) and (best is None or best.number in map(state.trial_of.get, elites))

    def retire(self, trials: set[int]) -> set[int]:
        # What an earlier release stored is never rewritten. Its trials have no such record.
        own = {t.number: t for t in self._store.trials() if stored.EXIT in t.system_attrs}
        found = [Amendment(own[number], {}, {}) for number in trials & own.keys()]
        if not found or not prune_finished(self._study, found):
            return set()
        announce_retired(trials & own.keys(), self._store.in_memory())
        return trials & own.keys()

    def best_value(self) -> float | None:
        return best.value if (best := self._best()) else None

    def _best(self) -> FrozenTrial | None:
        # Optuna has none among several directions, or without a feasible trial.
        with contextlib.suppress(RuntimeError, ValueError):
            return self._study.best_trial
        return None

    def race_ended(self, race: RaceRecord, evidence: Evidence) -> None:
        announce_race(self._state, race, self._max_runs, self._problem.space.baseline)
        self.cautions.check(evidence)
        for callback in self._callbacks.after_race:
            callback(self._study)

    def trial_closed(self, candidate: int) -> None:
        self._forget(candidate)
        if (values := self._state.final_values.get(candidate)) and len(values) == 1:
            trial = self._store.trial(self._state.trial_of[candidate])
            if trial is not None and trial.values != values and is_feasible(trial.constraints):
                announce_stored_value(values[0], trial.values[0])
        for callback in self._callbacks.after_trial:
            callback(self._study, copy.deepcopy(self._store.trial(self._state.trial_of[candidate])))
