"""What the search and the closing races have in common."""

import math

from optuna_race._core.lockstep.plan import RacePlan, Situation
from optuna_race._core.runs.evidence import Evidence
from optuna_race._model.model import Model

MIN_SLOTS, MAX_RACE_SLOTS = 2, 200
CLOSING_SHARE, _FINALISTS, MAX_FINALISTS = 0.12, 5, 16
# On a few slots a tighter cap would select for luck, and hide heavy tails.
SLACK = 3.0


class Phase:
    def __init__(self, now: Situation, evidence: Evidence, model: Model | None) -> None:
        self._now, self._evidence, self._model, self._supply = now, evidence, model, now.supply
        self._total = now.spent + (now.remaining or 0)
        self._shortest = now.supply.available(now.first_test)
        self._races_left = math.inf if now.n_races is None else now.n_races - now.n_done

    def _race(self, n_new: int, carried: list[int], slots: list[int]) -> RacePlan:
        now = self._now
        return RacePlan(
            n_new=n_new,
            slots=slots,
            max_slots=len(slots),
            n_seen=now.n_seen,
            first_test=min(now.first_test, len(slots)),
            each_test=now.each_test,
            carried=carried,
            repeats=True,
        )

    def _new_slots(self, count: int) -> list[int]:
        now, supply, start = self._now, self._supply, self._now.n_seen
        if supply.limit is None:
            # A slot that was begun and not met has used up one race's time, and would do so again.
            while start in self._evidence.by_slot:
                start += supply.block_size
            return list(range(start, start + count))
        # There is one pass of slots, so go round it.
        met = [(r.slots or r.plan.slots, r.plan.picked) for r in [*now.races[-2:], *now.open_races]]
        own = [slot for slots, picked in met for slot in slots if slot not in picked]
        start = own[-1] + 1 if own else 0
        return [(start + step) % supply.limit for step in range(supply.available(count))]

    def _n_finalists(self) -> int:
        affordable = int(math.sqrt(CLOSING_SHARE * self._total / 6))
        count = min(max(_FINALISTS, affordable), MAX_FINALISTS) * self._evidence.n_objectives
        return min(count, self._now.n_candidates or count)
