"""A race under way: the runs that it needs next, and what each slot's results decided."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from optuna_race._core.lockstep.plan import RaceRecord
from optuna_race._core.lockstep.race import Race
from optuna_race._core.runs.outage import FIRST_RUNS
from optuna_race._core.runs.table import Pair, RunTable
from optuna_race._core.trials import Exit

_DISMISSALS = {"rejected": "rejected", "capped": "too slow"}
# How many runs for each worker may be started beyond what the next test needs.
_REACH = 12


class SlotResult(NamedTuple):
    """One slot of a race."""

    slot: int
    ran: list[int]
    leaving: dict[int, Exit]


class Services(NamedTuple):
    affordable: Callable[[list[int], list[int]], list[int]]
    """The leading slots on which the budget lets all these candidates run."""
    rescore: Callable[[int, list[int]], None]
    """Called with a slot and its candidates, once all of them have run."""
    cutoff: float | None


class OpenRace:
    """It depends on nothing but its own runs, so several can be open at once."""

    def __init__(self, record: RaceRecord, race: Race, table: RunTable, services: Services) -> None:
        self.record = record
        self.race = race
        self.queue: deque[Pair] = deque()
        """The runs to start, in order."""
        self.bounds: Mapping[int, float] = {}
        self.steps: deque[SlotResult] = deque()
        """Those that the tuner has yet to act on."""
        self.over = False
        self._table = table
        self._services = services
        self._needed: set[Pair] = set()
        self._cut = False
        self._progress = self._go_through()
        next(self._progress, None)

    def note(self, pair: Pair) -> None:
        """This run is now in the table."""
        if pair in self._needed:
            self._needed.remove(pair)
            if not self._needed:
                next(self._progress, None)

    def needs(self, pair: Pair) -> bool:
        return pair in self._needed

    def cut_short(self) -> None:
        self._cut = True
        self.queue.clear()
        next(self._progress, None)

    def spread_first_runs(self) -> None:
        """Reorder the queue so that no one bad instance or candidate can fail all of its head."""
        candidates = list(dict.fromkeys(candidate for candidate, _ in self.queue))
        slots = list(dict.fromkeys(slot for _, slot in self.queue))
        diagonals = (
            (candidate, slots[(index + shift) % len(slots)])
            for shift in range(len(slots))
            for index, candidate in enumerate(candidates)
        )
        first = islice(filter(self._needed.__contains__, diagonals), FIRST_RUNS)
        self.queue = deque(dict.fromkeys([*first, *self.queue]))

    def likely_next(self, width: int) -> Iterator[Pair]:
        """The runs that later tests will most likely need: the nearest slots first."""
        race = self.race
        candidates = [] if self.over else race.pacemakers() or race.alive
        # One straggler must not let the others spend the budget, so the reach is bounded.
        reach = (race.plan.first_test or 0) + math.ceil(_REACH * width / max(1, len(candidates)))
        if not race.plan.leads_on:
            reach = min(reach, race.plan.max_slots - len(race.met))
        return ((c, slot) for slot in islice(race.coming_slots(), reach) for c in candidates)

    def _go_through(self) -> Iterator[None]:
        race = self.race
        while not self._cut and (slots := self._services.affordable(race.alive, race.next_slots())):
            pacemakers = race.pacemakers()
            yield from self._wait_for(pacemakers or race.alive, slots, {})
            if pacemakers and not self._cut:
                assert self._services.cutoff is not None
                bounds = race.bounds(slots[0], self._services.cutoff)
                yield from self._wait_for(list(bounds), slots, bounds)
            for slot in slots:
                missing = [c for c in race.alive if not self._table.has(c, slot)]
                # Cut short, a first race still names the best of those who got to run.
                if missing and (race.met or race.plan.carried or missing == race.alive):
                    break
                self._advance(slot, missing)
        self.over = True

    def _wait_for(
        self, candidates: list[int], slots: list[int], bounds: Mapping[int, float]
    ) -> Iterator[None]:
        pairs = [(c, slot) for slot in slots for c in candidates if not self._table.has(c, slot)]
        self.queue, self.bounds, self._needed = deque(pairs), bounds, set(pairs)
        if pairs:
            yield
        self._needed.clear()

    def _advance(self, slot: int, missing: list[int]) -> None:
        race, dismissed = self.race, dict.fromkeys(missing, "ran out of budget")
        ran = [candidate for candidate in race.alive if candidate not in dismissed]
        self._services.rescore(slot, ran)
        for candidate in ran:
            if why := _DISMISSALS.get(self._table.runs[candidate][slot].status):
                dismissed[candidate] = why
        when = self.record.number, len(race.met) + 1
        leaving = {c: Exit(why, *when) for c, why in race.advance(dismissed).items()}
        self.steps.append(SlotResult(slot, ran, leaving))
