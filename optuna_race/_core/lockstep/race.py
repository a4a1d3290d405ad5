"""One race: who is alive, which slots come next, and when it is over."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, dropwhile
from typing import Any, NamedTuple

import numpy as np

from optuna_race._core.lockstep.capping import Capping, allowance, bound
from optuna_race._core.lockstep.plan import RacePlan
from optuna_race._core.runs.table import RunTable, has_cost
from optuna_race._core.runs.values import priced
from optuna_race._core.statistics.interval import upper_bound
from optuna_race._core.statistics.ranks import Floats, Mask, best_first


class Rule(NamedTuple):
    """A statistical test, and the score by which it orders candidates."""

    survivors: Callable[[Floats], Mask]
    scores: Callable[[Floats], Floats]
    screening: Callable[[Floats], Mask] | None = None
    """The same test at a lower confidence, if it has one."""

    def keep(self, table: Floats, screening: bool) -> Mask:
        test = (screening and self.screening) or self.survivors
        return np.asarray(test(table[:, :, 0] if table.shape[2] == 1 else table), bool)

    def order(self, table: Floats) -> list[int]:
        columns = [self.scores(table[:, :, o]) for o in range(table.shape[2])]
        return best_first(np.column_stack(columns))


def _lower_bound(values: list[float]) -> float:
    return -upper_bound([-value for value in values]) if len(values) > 1 else -math.inf


class Race:
    """Steps through a plan, reading results from the table.

    It keeps nothing that the plan and the results do not determine, so a race that was killed is
    restored by stepping through it again.
    """

    def __init__(
        self,
        plan: RacePlan,
        members: Sequence[int],
        table: RunTable,
        rule: Rule,
        *,
        slot_limit: int | None = None,
        capping: Capping | None = None,
    ) -> None:
        self.plan = plan
        self.alive = list(members)
        self.met: list[int] = []
        self.n_runs = 0
        self._table = table
        self._rule = rule
        self._slot_limit = slot_limit
        self._capping = None
        if capping is not None and plan.limits.slack is not None:
            self._capping = dataclasses.replace(capping, slack=capping.slack or plan.limits.slack)
        self._carried = set(plan.carried)
        self._first_unlisted = plan.first_unlisted
        self._idle_tests = 0

    def coming_slots(self) -> Iterator[int]:
        """The slots from here on; past the race's end, those that the next one starts with."""
        for step in count(len(self.met)):
            unlisted = step - len(self.plan.slots)
            slot = self.plan.slots[step] if unlisted < 0 else self._first_unlisted + unlisted
            if self._slot_limit is not None and slot >= self._slot_limit:
                return
            yield slot

    def next_slots(self) -> list[int]:
        """The slots up to the next test, which can all run at once; none if the race is over."""
        slots: list[int] = []
        steps = range(len(self.met) + 1, self.plan.max_slots + 1)
        for step, slot in zip(steps, self.coming_slots(), strict=False):
            slots.append(slot)
            if self._tests_after(step):
                break
        if not self.alive or self._should_stop(slots):
            return []
        return slots[:1] if self.pacemakers() else slots

    def advance(self, dismissed: Mapping[int, str]) -> dict[int, str]:
        """Take in the next slot's results. Returns who leaves, and why.

        ``dismissed`` are those whose run rules them out with no test.
        """
        pacemakers = self.pacemakers()
        slot = next(self.coming_slots())
        self.n_runs += self._price(slot)
        self.met.append(slot)
        # An instance that rejects everyone says nothing about any of them.
        leaving = dict(dismissed) if len(dismissed) < len(self.alive) else {}
        self._remove(leaving)
        if pacemakers:
            leaving |= self._remove(dict.fromkeys(self._too_slow(pacemakers), "too slow"))
        if self._tests_after(len(self.met)) and len(self.alive) > 1:
            leaving |= self._remove(self._losers())
            if len(self.met) > max(self.plan.first_test or 0, self.plan.protected_slots):
                self._idle_tests = 0 if leaving else self._idle_tests + 1
        return leaving

    def standings(self) -> list[int]:
        """The live candidates, best first."""
        order = self.alive
        if self.met and len(order) > 1:
            order = sorted(self._by_cost(), key=lambda c: max(0.0, self._breach(c, np.mean)))
        if len(self.met) < self.plan.protected_slots or not self.met:
            # Cut short: the newcomers have not faced what the elites have.
            return [c for c in order if c in self._carried] or order
        return order

    def pacemakers(self) -> list[int]:
        """Under capping, those who run the next slot first and set the others' bounds."""
        if self._capping is None:
            return []
        elites = [candidate for candidate in self.alive if candidate in self._carried]
        return elites or (self.standings()[:1] if self.met else [])

    def bounds(self, slot: int, cutoff: float) -> dict[int, float]:
        """The others' bounds, once the pacemakers have run ``slot``."""
        assert self._capping is not None
        pacemakers = self.pacemakers()
        others = [candidate for candidate in self.alive if candidate not in pacemakers]

        # With their penalties, or whoever never times out would be capped for being slower.
        paces = self._costs([*self.met, slot], pacemakers)[:, :, 0]
        allowed = allowance(self._capping, paces)
        used = self._costs(self.met, others)[:, :, 0].sum(axis=0)
        return {
            candidate: bound(self._capping, allowed, float(time), len(paces), cutoff)
            for candidate, time in zip(others, used, strict=True)
        }

    def _costs(self, slots: list[int], candidates: list[int]) -> Floats:
        """A price that follows from all the runs would depend on those of other open races."""
        costs, price = self._table.array(slots, candidates), self._table.set_price
        return costs if price is None else priced(costs, price)

    def _too_slow(self, pacemakers: list[int]) -> list[int]:
        assert self._capping is not None
        pacemakers = [candidate for candidate in pacemakers if candidate in self.alive]
        if not pacemakers:
            return []
        allowed = allowance(self._capping, self._costs(self.met, pacemakers)[:, :, 0])
        totals = self._costs(self.met, self.alive)[:, :, 0].sum(axis=0)
        slow = [c for c, total in zip(self.alive, totals, strict=True) if total > allowed]
        return [candidate for candidate in slow if candidate not in pacemakers]

    def _by_cost(self) -> list[int]:
        return [self.alive[i] for i in self._rule.order(self._costs(self.met, self.alive))]

    def _breach(self, candidate: int, estimate: Callable[[list[float]], Any]) -> float:
        """Of its worst constraint, on the slots so far."""
        if not self._table.has_constraints:
            return 0.0
        values: dict[str, list[float]] = {}
        for slot in self.met:
            if has_cost(run := self._table.runs[candidate][slot]):
                for name, value in run.constraints.items():
                    values.setdefault(name, []).append(value)
        return float(max(map(estimate, values.values()), default=math.inf))

    def _losers(self) -> dict[int, str]:
        """Only one that surely keeps the constraints can beat another on cost."""
        field, broken = self.alive, []
        if unsure := {c for c in self.alive if self._breach(c, upper_bound) > 0}:
            least = {c: self._breach(c, _lower_bound) for c in self.alive}
            if min(least.values()) <= 0:
                broken = [c for c in self.alive if 0 < least[c] < math.inf]
            ranked = [c for c in self._by_cost() if c not in broken]
            field = list(dropwhile(unsure.__contains__, ranked))
        losers = dict.fromkeys(broken, "broke a constraint")
        losers |= dict.fromkeys(self._beaten(field) if len(field) > 1 else (), "lost the test")
        protected = self._carried if len(self.met) < self.plan.protected_slots else ()
        return {c: why for c, why in losers.items() if c not in protected}

    def _beaten(self, field: list[int]) -> list[int]:
        keep = self._rule.keep(self._costs(self.met, field), self.plan.screening)
        if keep.shape != (len(field),) or not keep.any():
            raise ValueError(
                "The pruner's `survivors` must return one boolean per candidate, at least one of "
                f"them true, but returned {keep!r} for {len(field)} candidates."
            )
        return [c for c, kept in zip(field, keep, strict=True) if not kept]

    def _remove(self, leaving: dict[int, str]) -> dict[int, str]:
        self.alive = [candidate for candidate in self.alive if candidate not in leaving]
        return leaving

    def _tests_after(self, n_slots: int) -> bool:
        first = self.plan.first_test
        return (
            first is not None and n_slots >= first and (n_slots - first) % self.plan.each_test == 0
        )

    def _price(self, slot: int) -> int:
        reused = self._carried if slot < self.plan.n_seen else ()
        return sum(candidate not in reused for candidate in self.alive)

    def _should_stop(self, slots: list[int]) -> bool:
        plan = self.plan
        if len(self.met) < plan.min_slots or not self._tests_after(len(self.met)):
            return False
        return (
            len(self.alive) <= plan.min_survivors
            or 0 < plan.idle_tests <= self._idle_tests
            or (
                plan.budget is not None and self.n_runs + sum(map(self._price, slots)) > plan.budget
            )
        )
