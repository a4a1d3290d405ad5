"""Closing the trials of candidates that have left."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.outage import OutageWatch
from optuna_race._core.runs.values import trial_values
from optuna_race._core.trials import Exit


class _Departure(NamedTuple):
    why: Exit
    values: list[float] | None
    clock: int


class Departures:
    """A closed trial cannot change, so it stays open while a run of it is under way, or while a
    failure that may have decided its fate could still turn out to be an outage."""

    def __init__(
        self,
        state: RaceState,
        evidence: Evidence,
        watch: OutageWatch,
        n_running: Counter[int],
        on_close: Callable[[int], None],
    ) -> None:
        self._state = state
        self._evidence = evidence
        self._watch = watch
        self._n_running = n_running
        self._on_close = on_close
        self._waiting: dict[int, _Departure] = {}

    def __contains__(self, candidate: int) -> bool:
        return candidate in self._waiting

    def add(self, exits: Mapping[int, Exit]) -> None:
        for candidate, why in exits.items():
            if candidate in self._state.open and candidate not in self._waiting:
                (values,) = trial_values(
                    self._evidence, [candidate], self._evidence.terms.aggregates
                )
                self._waiting[candidate] = _Departure(why, values, self._watch.clock)
        self.close_those_ready()

    def keep_only(self, candidates: Collection[int], race: int) -> None:
        state = self._state
        self.add(
            {
                c: Exit("left the search space") if c in state.excluded else Exit("outranked", race)
                for c in sorted(state.open.keys() - set(candidates))
            }
        )

    def close_those_ready(self) -> None:
        ready, doubted = [], self._watch.doubted
        for candidate, departure in self._waiting.items():
            if not self._watch.is_clear(departure.clock):
                break
            if not self._n_running[candidate] and not doubted[candidate]:
                ready.append(candidate)
        for candidate in ready:
            self._close(candidate)

    def must_wait(self, candidates: Collection[int | None]) -> bool:
        """Whether probes must come first: a failure in a closed trial cannot be taken back."""
        if not any(self._watch.doubted[c] for c in self._waiting.keys() & candidates):
            return False
        self._watch.settle_unexplained()
        return self._watch.probe() is not None

    def recall(self, candidate: int) -> None:
        """It races again, in a new trial, so that trials' numbers do not depend on timing."""
        if candidate in self._waiting and self._n_running[candidate]:
            del self._waiting[candidate]
        elif candidate in self._waiting:
            self.close_now(candidate)
        self._state.reopen(candidate)

    def close_now(self, candidate: int) -> None:
        if self._watch.doubted[candidate]:
            self._watch.accept(self._waiting[candidate].clock)
        self._close(candidate)

    def _close(self, candidate: int) -> None:
        why, values, _ = self._waiting.pop(candidate)
        self._state.close(candidate, "pruned", values, why)
        self._on_close(candidate)
