"""What happens around a lock-step race: users' callbacks, the log, and enqueued trials."""

import copy
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from optuna import Study

from optuna_race._core.lockstep.entrants import Entrant
from optuna_race._core.lockstep.plan import RaceRecord
from optuna_race._core.lockstep.scheduler import Hooks
from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.log import Wording, logger
from optuna_race._core.runs.cautions import Cautions
from optuna_race._core.runs.table import Run
from optuna_race._frontends.messages import TRUST_ELITES, announce_race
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


class StudyHooks(Hooks):
    def __init__(
        self,
        study: Study,
        state: RaceState,
        problem: Problem,
        callbacks: Callbacks,
        *,
        given: Callable[[], list[Entrant]],
        stop_requested: Callable[[], bool],
        forget: Callable[[int], None],
        max_runs: int | None,
    ) -> None:
        self._study, self._store, self._state, self._problem = study, Store(study), state, problem
        self._callbacks = callbacks
        self._given = given
        self._stop_requested = stop_requested
        self._forget = forget
        self._max_runs = max_runs
        self.cautions = Cautions(state.table, problem.aggregates(state.table.signs), problem.names)
        self._finished_before = bool(state.races) and not state.open

    def given(self) -> list[Entrant]:
        return self._given()

    def rescored(self, runs: list[Run]) -> list[Run]:
        return self._problem.rescored(runs, self._state.table.n_objectives)

    def stop_requested(self) -> bool:
        return self._stop_requested()

    def race_began(self, race: RaceRecord) -> None:
        if self._finished_before:
            self._finished_before = False
            more = Wording(f": its elites go on as new trials. {TRUST_ELITES} an earlier winner")
            logger.warning("Extending a finished study%s.", more)

    def race_ended(self, race: RaceRecord) -> None:
        announce_race(self._state, race, self._max_runs, self._problem.naming)
        self.cautions.check(self._state.table)
        for callback in self._callbacks.after_race:
            callback(self._study)

    def trial_closed(self, candidate: int) -> None:
        self._forget(candidate)
        for callback in self._callbacks.after_trial:
            callback(self._study, copy.deepcopy(self._store.trial(self._state.trial_of[candidate])))
