"""Optuna's private names. None is read with a default, so one that goes missing is an error."""

import contextlib
import datetime
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from optuna import Study
from optuna.distributions import (
    BaseDistribution,
    FloatDistribution,
    IntDistribution,
    check_distribution_compatibility,
)
from optuna.storages import GrpcStorageProxy, InMemoryStorage, JournalStorage, RDBStorage
from optuna.storages._cached_storage import _CachedStorage
from optuna.storages.journal import JournalFileBackend, JournalRedisBackend
from optuna.study._constrained_optimization import _CONSTRAINTS_KEY
from optuna.trial import FixedTrial, FrozenTrial, TrialState

from optuna_race._study.journal import LineJournal
from optuna_race._workers.target import Forbidden

Picker = Callable[[str, BaseDistribution], Any]

# A model tries `suggest` hundreds of times a race, and building these is most of its cost.
_float_distribution = lru_cache(maxsize=4096)(FloatDistribution)
_int_distribution = lru_cache(maxsize=4096)(IntDistribution)


class ScratchTrial(FixedTrial):
    """A trial outside any study, whose values come from ``pick``."""

    def __init__(self, pick: Picker, number: int = 0) -> None:
        super().__init__({}, number)
        self._pick = pick

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> float:
        return float(self._suggest(name, _float_distribution(float(low), float(high), log, step)))

    def suggest_int(
        self, name: str, low: int, high: int, *, step: int = 1, log: bool = False
    ) -> int:
        return int(self._suggest(name, _int_distribution(int(low), int(high), log, step)))

    def set_constraint(self, key: str, value: float) -> None:
        """Known before any run, so there is no point in running what violates it."""
        if math.isnan(value := float(value)):
            raise ValueError(
                f"The constraint {key!r} is NaN. Give a number, at most 0 if it holds."
            )
        if value > 0:
            raise Forbidden(f"the constraint {key!r} is {value}")

    def _suggest(self, name: str, distribution: BaseDistribution) -> Any:
        if name in self._distributions:
            check_distribution_compatibility(self._distributions[name], distribution)
        else:
            self._suggested_params[name] = self._pick(name, distribution)
            self._distributions[name] = distribution
        return self._suggested_params[name]


def contains(distribution: BaseDistribution, value: Any) -> bool:
    try:
        return distribution._contains(distribution.to_internal_repr(value))
    except (TypeError, ValueError):
        return False


def constraints_of(trial: FrozenTrial) -> dict[str, float]:
    """Optuna lists those twice that are stored in both forms."""
    found, attrs = trial.constraints, trial.system_attrs
    named = {name: x for name, x in found.items() if f"{_CONSTRAINTS_KEY}:{name}" in attrs}
    return named if {*named.values()} == {*found.values()} else found


def whole_study(study: Study) -> Study:
    """``HyperbandPruner`` hands the sampler a new view of the study with every call."""
    # Its class is local to a function, so it is known by its name.
    return study._study if type(study).__name__ == "_BracketStudy" else study  # type: ignore[attr-defined]


@contextlib.contextmanager
def stoppable(study: Study) -> Iterator[Callable[[], bool]]:
    """Let ``study.stop()`` be called, as inside ``study.optimize``. Tells whether it was."""
    local = study._thread_local
    before = local.in_optimize_loop, study._stop_flag
    local.in_optimize_loop, study._stop_flag = True, False
    try:
        yield lambda: study._stop_flag
    finally:
        local.in_optimize_loop, study._stop_flag = before


class Store:
    """A study's storage, addressed by trial number."""

    def __init__(self, study: Study) -> None:
        self._storage = study._storage
        self._study_id = study._study_id
        self._trial_ids: dict[int, int] = {}

    def study_attrs(self) -> dict[str, Any]:
        return self._storage.get_study_system_attrs(self._study_id)

    def set_study_attr(self, key: str, value: Any) -> None:
        self._storage.set_study_system_attr(self._study_id, key, value)

    def trials(self, *states: TrialState) -> list[FrozenTrial]:
        """Not copies: leave them unchanged."""
        trials = self._storage.get_all_trials(self._study_id, deepcopy=False, states=states or None)
        self._trial_ids.update((trial.number, trial._trial_id) for trial in trials)
        return trials

    def trial(self, number: int) -> FrozenTrial | None:
        try:
            return self._storage.get_trial(self._id(number))
        except KeyError:
            return None

    def create_trial(
        self,
        params: dict[str, Any],
        distributions: dict[str, BaseDistribution],
        user_attrs: dict[str, Any],
        system_attrs: dict[str, Any],
        intermediate_values: dict[int, float],
    ) -> int:
        """Open a trial in one write, so that a kill cannot leave half of it.

        ``Study.ask`` would take a write per parameter, and scan the whole journal each time.
        """
        template = FrozenTrial(
            number=-1,
            trial_id=-1,
            state=TrialState.RUNNING,
            value=None,
            datetime_start=datetime.datetime.now(),
            datetime_complete=None,
            params=params,
            distributions=distributions,
            user_attrs=user_attrs,
            system_attrs=system_attrs,
            intermediate_values=intermediate_values,
        )
        trial_id = self._storage.create_new_trial(self._study_id, template)
        number = self._storage.get_trial_number_from_id(trial_id)
        self._trial_ids[number] = trial_id
        return number

    def set_params(
        self, number: int, params: Mapping[str, Any], distributions: Mapping[str, BaseDistribution]
    ) -> None:
        for name, value in params.items():
            internal = distributions[name].to_internal_repr(value)
            self._storage.set_trial_param(self._id(number), name, internal, distributions[name])

    def set_attr(self, number: int, key: str, value: Any) -> None:
        self._storage.set_trial_system_attr(self._id(number), key, value)

    def set_user_attrs(self, number: int, attrs: Mapping[str, Any]) -> None:
        for key, value in attrs.items():
            self._storage.set_trial_user_attr(self._id(number), key, value)

    def set_constraints(self, number: int, constraints: Mapping[str, float]) -> None:
        for name, value in constraints.items():
            self.set_attr(number, f"{_CONSTRAINTS_KEY}:{name}", value)
        if constraints:  # The dashboard reads only this older form.
            self.set_attr(number, _CONSTRAINTS_KEY, list(constraints.values()))

    def report(self, number: int, step: int, value: float) -> None:
        self._storage.set_trial_intermediate_value(self._id(number), step, value)

    def set_state(
        self, number: int, state: TrialState, values: Sequence[float] | None = None
    ) -> None:
        """Unlike ``Study.tell``, this lets a pruned trial have a value of our choosing."""
        self._storage.set_trial_state_values(self._id(number), state, values)

    def location(self) -> Path | str | None:
        """The storage's file, or else its URL; ``None`` if it has neither that we can see."""
        backend: Any = self._storage
        if isinstance(backend, _CachedStorage | JournalStorage):
            backend = backend._backend
        if isinstance(backend, RDBStorage):
            url = backend.engine.url
            if url.get_backend_name() != "sqlite":
                return str(url)
            return Path(url.database) if url.database not in (None, "", ":memory:") else None
        if isinstance(backend, JournalFileBackend):
            return Path(backend._file_path)
        if isinstance(backend, JournalRedisBackend):
            return f"{backend._url} {backend._prefix}"
        if isinstance(backend, GrpcStorageProxy):
            return f"grpc://{backend._host}:{backend._port}"
        return backend.path if isinstance(backend, LineJournal) else None

    def identity(self) -> int:
        return id(self._storage)

    def in_memory(self) -> bool:
        return isinstance(self._storage, InMemoryStorage)

    def _id(self, number: int) -> int:
        if number not in self._trial_ids:
            self._trial_ids[number] = self._storage.get_trial_id_from_study_id_trial_number(
                self._study_id, number
            )
        return self._trial_ids[number]
