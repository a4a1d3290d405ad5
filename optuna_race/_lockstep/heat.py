"""Driving one race from its first slot to its elites."""

import math
from collections.abc import Iterator
from itertools import islice

from optuna.trial import TrialState

from optuna_race._costs import values_of
from optuna_race._lockstep.ledger import Ledger
from optuna_race._lockstep.scheduler import Pair, Scheduler
from optuna_race._objective import RaceObjective
from optuna_race.race._race import Race

_DISMISSALS = {"rejected": "rejected", "capped": "too slow"}
# How many runs for each worker may be started beyond what the next test needs.
_REACH = 12


class Steward:
    """Closes the trials of those who leave, once none of their runs is under way."""

    def __init__(self, ledger: Ledger, objective: RaceObjective, scheduler: Scheduler) -> None:
        self._ledger = ledger
        self._objective = objective
        self._scheduler = scheduler
        self._leaving: dict[int, str] = {}

    def dismiss(self, outcomes: dict[int, str]) -> None:
        ledger = self._ledger
        self._leaving = outcomes | self._leaving
        for candidate in [c for c in self._leaving if not self._scheduler.is_busy(c)]:
            outcome = self._leaving.pop(candidate)
            if candidate in ledger.open:
                (values,) = self.values([candidate])
                ledger.close(candidate, TrialState.PRUNED, values, outcome)
            self._scheduler.forget(candidate)

    def keep_only(self, candidates: list[int], outcome: str) -> None:
        for candidate in candidates:
            self._leaving.pop(candidate, None)
        self.dismiss(dict.fromkeys(sorted(self._ledger.open.difference(candidates)), outcome))

    def values(self, candidates: list[int]) -> list[list[float] | None]:
        """Each candidate's trial values, over the slots that all of them ran."""
        history, signs = self._ledger.history, self._ledger.signs
        if any(not history.costs.get(candidate) for candidate in candidates):
            return [None] * len(candidates)
        slots = history.shared_slots(candidates)
        slots = [slot for slot in slots if not history.all_capped(slot)] or slots
        table = history.without_failures(history.table(slots, candidates), slots)
        aggregate = self._objective._aggregate
        return [values_of(table[:, i], signs, aggregate) for i in range(len(candidates))]


class Heat:
    def __init__(
        self,
        race: Race,
        ledger: Ledger,
        objective: RaceObjective,
        scheduler: Scheduler,
        steward: Steward,
        width: int,
    ) -> None:
        self._race = race
        self._ledger = ledger
        self._objective = objective
        self._scheduler = scheduler
        self._steward = steward
        self._width = width

    def run(self) -> list[int]:
        """Returns the survivors, best first."""
        race, history = self._race, self._ledger.history
        while slots := self._scheduler.affordable(race.alive, race.next_slots()):
            paid = self._make_runs(slots)
            for slot in slots:
                missing = [c for c in race.alive if not history.has(c, slot)]
                # Out of target time, a first race still names the best of those who got to run.
                if missing and (race.met or race.plan.carried or missing == race.alive):
                    break
                self._advance(slot, missing)
            if not paid:
                break
        return race.standings()

    def _make_runs(self, slots: list[int]) -> bool:
        race, scheduler = self._race, self._scheduler
        if pacemakers := race.pacemakers():
            assert self._objective._cutoff is not None
            if not scheduler.complete(pacemakers, slots, ahead=self._ahead(pacemakers)):
                return False
            bounds = race.bounds(slots[0], self._objective._cutoff)
            return scheduler.complete(list(bounds), slots, bounds, self._ahead(pacemakers))
        return scheduler.complete(race.alive, slots, ahead=self._ahead(race.alive))

    def _ahead(self, candidates: list[int]) -> Iterator[Pair] | None:
        """The runs most likely to be needed next: the nearest slots first."""
        if self._width == 1:
            return None
        race = self._race
        # One straggler must not let the others spend the budget, so the reach is bounded.
        reach = (race.plan.first_test or 0) + math.ceil(_REACH * self._width / len(candidates))
        if race.plan.kind == "final":
            reach = min(reach, race.plan.max_slots - len(race.met))
        return ((c, slot) for slot in islice(race.coming_slots(), reach) for c in candidates)

    def _advance(self, slot: int, missing: list[int]) -> None:
        race, runs = self._race, self._ledger.runs
        dismissed = dict.fromkeys(missing, "ran out of budget")
        self._score(slot, [c for c in race.alive if c not in dismissed])
        for candidate in race.alive:
            if candidate not in dismissed and runs[candidate][slot].status in _DISMISSALS:
                dismissed[candidate] = _DISMISSALS[runs[candidate][slot].status]
        where = f"in race {self._ledger.race_number} after {len(race.met) + 1} slots"
        self._steward.dismiss({c: f"{why} {where}" for c, why in race.advance(dismissed).items()})

    def _score(self, slot: int, candidates: list[int]) -> None:
        ledger = self._ledger
        # A closed trial shows that the slot was scored before a kill; its scores must stand.
        if ledger.open.issuperset(candidates):
            runs = [ledger.runs[candidate][slot] for candidate in candidates]
            for run in self._objective._rescored(runs, len(ledger.signs)):
                ledger.record(run._replace(trial=ledger.trial_of[run.candidate]))
