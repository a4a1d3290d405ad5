"""The search phase: short races that feed the model."""

import dataclasses
import math

import numpy as np

from optuna_race._core.lockstep.capping import Limits, rounded_up
from optuna_race._core.lockstep.plan import RacePlan, pilot_plan
from optuna_race._variants.guided.instances import Instances
from optuna_race._variants.guided.phase import (
    CLOSING_SHARE,
    MAX_RACE_SLOTS,
    MIN_SLOTS,
    SLACK,
    Phase,
)

_MIN_SIZE, _USUAL_SIZE, _MAX_SIZE, _MAX_SLOTS = 4, 18, 32, 64
# A search race has one slot for this budget, and more by this power of it. Beyond so many races it
# grows in step with the budget, so that the model's time stays in bounds.
_BUDGET_OF_A_SLOT, _GROWTH, _MANY_RACES = 180, 0.75, 40
# A deterministic target with so few instances runs them all in every race.
_FEW_INSTANCES = 4
# The open races hold this part of what exceeds a small budget, or so many runs for each worker.
_OVERLAP, _SMALL_BUDGET, _OVERLAP_PER_WORKER = 1 / 5.5, 500, 12
_RECENT_RACES = 16
# Under capping no search run takes more than this part of the time, or of the time spent so far.
_PART_OF_TOTAL, _PART_OF_SPENT = 1 / 256, 1 / 32


class Search(Phase):
    def plan(self, rng: np.random.Generator) -> RacePlan | None:
        now = self._now
        if now.needs_pilot:
            return pilot_plan(now, Limits(ceiling=self._ceiling()))
        if self._races_left <= 1 or now.untried == 0:
            return None
        instances = Instances(now, self._evidence, self._model)
        return self._survey(instances) or self._search(instances, rng)

    def _survey(self, instances: Instances) -> RacePlan | None:
        now, spare = self._now, (self._now.remaining or 0) - self._reserve()
        if now.n_races or not now.races:
            return None
        look = instances.second_look()
        look = look if look and len(look.carried) < spare else None
        plan = look or instances.survey(self._total, spare)
        limits = Limits(None, self._ceiling(), self._time_share())
        return plan and dataclasses.replace(plan, limits=limits, overlap=self._overlap())

    def _search(self, instances: Instances, rng: np.random.Generator) -> RacePlan | None:
        """``None`` if it would eat into the budget of the closing phase."""
        now, (size, length) = self._now, self._shape()
        if now.remaining is not None:
            # The open races will leave some of the runs that are held for them.
            unused = int((1 - self._share_used()) * sum(r.most_runs for r in now.open_races))
            spare = now.remaining - max(0, self._reserve() - unused)
            if self._races_left < math.inf:
                share = int(spare / (self._races_left - 1))
                size = now.n_candidates or max(size, min(share // length, 8 * _MAX_SIZE))
                length = max(length, self._whole(min(share // size, MAX_RACE_SLOTS)))
            # A last race on its own would leave most workers idle.
            least = max(size * length // 3, 0 if now.open_races else self._overlap() // 8)
            if spare < least or spare // length < min(size, _MIN_SIZE):
                return None
            size = min(size, spare // length)
        n_elites = min((1 if size < 8 else 2) * self._evidence.n_objectives**2, max(1, size // 3))
        picked, slots = instances.picked(length, rng), self._new_slots(length)
        slots = [slot for slot in slots if slot not in picked][: length - len(picked)]
        # The picked ones come between the others, so that the first test sees both.
        slots = [*slots[:1], *picked, *slots[1:]]
        # Two open races must not both wait for one run, or timing would decide whose it is.
        shared = {c for r in now.open_races if set(slots) & set(r.plan.slots) for c in r.members}
        shared = {c for c in shared if not all(self._evidence.has(c, slot) for slot in slots)}
        carried = [c for c in now.elites if c not in shared][:n_elites]
        first_test = min(len(slots), max(now.first_test, self._whole(length // 3)))
        return dataclasses.replace(
            self._race(size - len(carried), carried, slots),
            picked=picked,
            # One test keeps more workers busy than several.
            first_test=first_test,
            each_test=length,
            screening=first_test < len(slots),
            min_survivors=n_elites,
            max_elites=n_elites,
            progress=now.spent / (self._total + 1) if now.remaining is not None else 0.0,
            limits=Limits(SLACK, self._ceiling(), self._time_share()),
            overlap=self._overlap(),
        )

    def _shape(self) -> tuple[int, int]:
        """The candidates and the slots of a search race."""
        # The first race is short, since it has no model behind it.
        now, total = self._now, self._total if self._now.n_done else 0
        length = (total / _BUDGET_OF_A_SLOT) ** _GROWTH
        length = round(min(max(MIN_SLOTS, length), _MAX_SLOTS))
        if self._supply.limit is not None and self._supply.limit <= _FEW_INSTANCES:
            length = self._supply.limit
        length = max(self._shortest, self._whole(length))
        size = min(max(_USUAL_SIZE, total // (_MANY_RACES * length)), _MAX_SIZE)
        size = size * min(self._evidence.n_objectives + 1, 4) // 2
        if now.remaining is not None:
            size = min(size, max(_MIN_SIZE, self._total // (6 * length)))
        return now.n_candidates or size, length

    def _overlap(self) -> int:
        now = self._now
        # Races that go round the same slots would get each other's bounds.
        if now.remaining is None or (now.capped and self._supply.deterministic):
            return 0
        runs = max(0, self._total - _SMALL_BUDGET) * _OVERLAP
        if now.n_workers is not None:
            runs = min(max(runs, now.width - 1), _OVERLAP_PER_WORKER * (now.n_workers - 1))
        return int(runs / self._share_used())

    def _share_used(self) -> float:
        """Of the runs that the latest races could have made."""
        races = self._now.races[-_RECENT_RACES:]
        return (sum(r.n_runs for r in races) + 1) / (sum(r.most_runs for r in races) + 1)

    def _ceiling(self) -> float | None:
        """Elites set no useful pace until one is fast, and finding it must not take for ever."""
        # It rises from race to race, and a set number of races may be too few for that.
        if self._now.time_budget is None or self._now.n_races is not None:
            return None
        capping, cutoff, spent, total = self._now.time_budget
        highest = max(total * _PART_OF_TOTAL, spent * _PART_OF_SPENT) + capping.min_time
        return highest if (highest := rounded_up(capping, highest)) < cutoff else None

    def _time_share(self) -> float | None:
        """Under a budget of time `remaining` is a guess, which one hard instance can overturn."""
        return None if self._now.remaining is None else 1 - self._reserve() / max(self._total, 1)

    def _whole(self, n_slots: int) -> int:
        block = self._supply.block_size
        return self._supply.available(n_slots // block * block)

    def _reserve(self) -> int:
        finalists, limit = self._n_finalists(), self._supply.limit
        wanted = CLOSING_SHARE * self._total * min(self._evidence.n_objectives, 2)
        # Finalists of a deterministic target should meet every instance.
        least = min(finalists * (limit or self._shortest + 2), self._total / 4)
        return int(min(max(wanted, least), finalists * self._supply.available(MAX_RACE_SLOTS)))
