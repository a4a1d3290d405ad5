"""The closing phase: races among the model's favourites, until the winner is clear."""

import dataclasses
import itertools
import math

import numpy as np

from optuna_race._core.lockstep.capping import Limits
from optuna_race._core.lockstep.plan import RacePlan
from optuna_race._variants.guided.phase import (
    MAX_FINALISTS,
    MAX_RACE_SLOTS,
    MIN_SLOTS,
    SLACK,
    Phase,
)

# A few instances settle who is usually better, but not who fails now and then.
_INSTANCES_TO_SETTLE = 32
# A space is raced whole if each configuration can have this many runs.
_RUNS_FOR_WHOLE_SPACE = 15


class Closing(Phase):
    def plan(self) -> RacePlan | None:
        now = self._now
        if now.open_races:
            return None
        if not now.n_done:
            return self._only_race()
        return self._further() if now.races[-1].plan.closing else self._first()

    def fits_whole(self) -> bool:
        now = self._now
        if now.untried is None or now.n_done:
            return False
        size = len(self._evidence.points) + now.untried
        if now.remaining is None:
            return size <= now.usual_size
        each = self._shortest if size <= MAX_FINALISTS else _RUNS_FOR_WHOLE_SPACE
        return size * self._supply.available(each) <= self._total

    def _first(self) -> RacePlan | None:
        """The best so far meet the model's optima and the baseline."""
        now, model, baseline, size = self._now, self._model, self._evidence.baseline, self._size()
        fresh = self._races_left >= 1 and now.untried != 0
        n_new = min(size // 2, self._remaining()) if fresh else 0
        carried = (model.ranked(model.candidates) if model else now.elites)[: size - n_new]
        if baseline is not None and baseline not in carried:
            carried = [*carried[: max(1, len(carried) - 1)], baseline]
        plan = self._within_budget(n_new, carried, [], MAX_RACE_SLOTS)
        return plan and dataclasses.replace(plan, kind="race" if fresh else "final")

    def _further(self) -> RacePlan | None:
        """Those who may still win go on where the last race stopped."""
        now, model, old = self._now, self._model, list(self._now.races[-1].slots)
        if now.remaining is None or not now.last_made_runs:
            return None
        # Several objectives have a front for their answer, which a small budget must not thin out.
        carried = now.elites
        if self._evidence.n_objectives == 1:
            carried = (model.contenders() if model else carried)[: self._size()]
            while carried and self._price(0, carried, old) > now.remaining:
                carried = carried[:-1]
        enough = self._supply.available(min(self._supply.n_instances, _INSTANCES_TO_SETTLE))
        if model is None or len(carried) != 1 or len(old) >= enough:
            # It at most doubles the slots, since the doubt may soon be gone.
            return self._within_budget(0, carried, old, len(old) + max(len(old), 8))
        rivals = [c for c in model.ranked(model.candidates) if model.eligible[model.row_of[c]]]
        plan = self._within_budget(0, list(dict.fromkeys([*carried, *rivals]))[:2], old, enough)
        return plan and dataclasses.replace(plan, first_test=len(plan.slots))

    def _within_budget(
        self, n_new: int, carried: list[int], old: list[int], longest: int
    ) -> RacePlan | None:
        """On the ``old`` slots and then on new ones; ``None`` if it could decide nothing."""
        now, evidence, supply = self._now, self._evidence, self._supply
        slots = list(dict.fromkeys([*old, *self._new_slots(longest)]))[:longest]
        prices = itertools.accumulate(self._price(n_new, carried, [slot]) for slot in slots)
        remaining = self._remaining()
        length = sum(price <= remaining for price in prices)
        known = evidence.array(evidence.shared_slots(carried) if carried else [], carried)
        tied = len(known) >= MAX_RACE_SLOTS and not np.ptp(known, axis=1).any()
        # A winner of a deterministic target may as well finish a short list of instances.
        alone = len(carried) + n_new < 2 and supply.limit != supply.race_length
        too_short = length < min(max(MIN_SLOTS, supply.block_size), len(slots))
        if tied or alone or too_short or not self._price(n_new, carried, slots[:length]):
            return None
        # Finalists are close, so early tests would drop one by chance, and hold up the workers.
        wave = max(1, (length - len(old)) // 2 // now.each_test) * now.each_test
        slots = slots[:length] if now.remaining is None else slots
        plan = self._to_the_end(n_new, carried, slots, max(now.first_test, len(old) + wave))
        return dataclasses.replace(plan, each_test=wave, kind="final")

    def _only_race(self) -> RacePlan:
        """For a space, a budget or a number of races too small for a search."""
        now, size, length = self._now, self._now.usual_size, self._supply.race_length
        if now.remaining is not None:
            price = self._supply.available(max(now.first_test, math.isqrt(now.remaining) // 2))
            size = min(max(1, now.remaining // price), now.n_candidates or 1024)
            length = MAX_RACE_SLOTS
        if now.untried and self.fits_whole():
            size = len(self._evidence.points) + now.untried
        slots = self._new_slots(length)
        plan = self._to_the_end(max(1, size - len(now.elites)), now.elites, slots, now.first_test)
        return dataclasses.replace(plan, limits=Limits(SLACK))

    def _to_the_end(
        self, n_new: int, carried: list[int], slots: list[int], first_test: int
    ) -> RacePlan:
        """The runs that losers save go to the others, until one is left or the budget is spent."""
        return dataclasses.replace(
            self._race(n_new, carried, slots),
            first_test=min(first_test, len(slots)),
            min_survivors=1,
            max_elites=self._n_finalists(),
            progress=1.0,
            limits=Limits(slack=None),
        )

    def _price(self, n_new: int, carried: list[int], slots: list[int]) -> int:
        missing = sum(not self._evidence.has(c, slot) for c in carried for slot in slots)
        return n_new * len(slots) + missing

    def _remaining(self) -> int:
        remaining = self._now.remaining
        return self._n_finalists() * self._supply.race_length if remaining is None else remaining

    def _size(self) -> int:
        affordable = self._remaining() // self._supply.available(2 * self._shortest)
        return min(self._n_finalists(), max(2, affordable))
