"""Many short races that feed a model, and a long one among its favourites to close."""

import dataclasses
import math
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from optuna_race._core.lockstep.capping import rounded
from optuna_race._core.lockstep.plan import RacePlan, Situation
from optuna_race._core.variant import Evidence
from optuna_race._variants.guided.evidence import all_gave_up, finished_slots
from optuna_race._variants.guided.tie_break import tie_break

_MIN_SIZE, _USUAL_SIZE, _MAX_SIZE = 4, 16, 32
_MAX_CANDIDATES = 1024
# Races lengthen as runs accumulate, so that the model's window holds most of the evidence.
_RUNS_PER_SLOT = 300
_MAX_SLOTS = 64
# Where rare runs decide, fewer slots than this show too little of a candidate. A smaller budget
# cannot spare the candidates that longer races cost.
_SLOTS_FOR_RARE_RUNS, _BUDGET_FOR_RARE_RUNS = 4, 600
# The open races hold this part of the budget. One race has a small part of that, since the next
# cannot begin before all of its runs are in.
_LAG_SHARE = 1 / 12
_LARGEST_RACE, _SMALLEST_RACE = 1 / 40, 1 / 80
_LAG_PER_WORKER = 12
_CAPPED_SHORTENING = 3
# Of so many races, at most one goes to instances that may well be unsolvable.
_RACES_TO_RECALL = 10
_CLOSING_SHARE = 0.08
_FINALISTS, _MAX_FINALISTS = 5, 16
_SLOTS_PER_FINALIST = 30
_MAX_CLOSING_SLOTS = 200
# A space is raced whole if each configuration can have this many runs.
_RUNS_FOR_WHOLE_SPACE = 15
# A deterministic target with so few instances runs them all in every race.
_FEW_INSTANCES = 4
# On two slots a tighter cap would select for luck, and hide heavy tails.
_SLACK = 3.0
# The ceiling starts where the time buys this many runs.
_FEWEST_RUNS = 256
# It then stays at this part of the time spent, so it doubles with each race that it cuts short.
_PART_OF_SPENT = 1 / 32


class Advice(NamedTuple):
    """From the model."""

    favourites: list[int]
    weights: dict[int, float]
    """By instance, if those that make up the aggregate disagree with the others."""
    rare_runs_decide: bool = False


def lag(situation: Situation) -> int:
    # Races that go round the same slots would get each other's bounds.
    if situation.remaining is None or (situation.capped and situation.supply.deterministic):
        return 0
    runs = int((situation.spent + situation.remaining) * _LAG_SHARE)
    if situation.n_workers is None:
        return runs
    return min(max(runs, situation.width - 1), _LAG_PER_WORKER * (situation.n_workers - 1))


def ceiling(situation: Situation) -> float | None:
    """Under capping, a bound for every run, from the target time; ``None`` at the cutoff.

    Elites set no useful pace until one of them is fast, and finding that one with the whole cutoff
    for each run can take all of a small budget.
    """
    # It rises from race to race, and a set number of races may be too few for that.
    if situation.time_budget is None or situation.n_races is not None:
        return None
    capping, cutoff, spent, total = situation.time_budget
    highest = rounded(capping, max(total / _FEWEST_RUNS, spent * _PART_OF_SPENT) + capping.min_time)
    return highest if highest < cutoff else None


class Planner:
    def __init__(
        self,
        situation: Situation,
        evidence: Evidence,
        advice: Callable[[], Advice],
        rng: np.random.Generator,
    ) -> None:
        self._now, self._evidence, self._advice, self._rng = situation, evidence, advice, rng
        self._supply = situation.supply
        self._total = situation.spent + (situation.remaining or 0)
        self._shortest = self._supply.available(situation.first_test)

    def plan(self) -> RacePlan | None:
        now = self._now
        races_left = math.inf if now.n_races is None else now.n_races - now.n_done
        latest = now.open_races or now.races
        closed, tiny = bool(latest) and latest[-1].plan.closing, self._is_tiny()
        # Only search races overlap.
        if now.open_races:
            searching = now.open_races[-1].plan.kind == "race" and not closed and now.untried != 0
            return self._search(races_left) if searching and races_left > 1 else None
        if races_left < 1 or (now.untried == 0 and (closed or tiny)):
            return tie_break(now, self._evidence)
        if tiny or (races_left == 1 and not now.n_done):
            return self._only_race()
        if races_left > 1 and (plan := self._search(races_left)):
            return plan
        if closed and now.remaining is not None:
            return self._rematch() or tie_break(now, self._evidence)
        return self._closing() if now.n_done else self._only_race()

    def _search(self, races_left: float) -> RacePlan | None:
        """``None`` if it would eat into the budget of the closing race."""
        now, time_share = self._now, None
        size, length = self._shape()
        if now.remaining is not None:
            spare = now.remaining - self._reserve()
            if races_left < math.inf:
                share = int(spare / (races_left - 1))
                size = now.n_candidates or max(size, min(share // length, 8 * _MAX_SIZE))
                length = max(length, self._whole(min(share // size, _MAX_CLOSING_SLOTS)))
            if spare < size * length:
                if 2 * spare < size * length or spare // length < _MIN_SIZE:
                    return None
                size = spare // length
            # Under a budget of time `remaining` is a guess, which one hard instance can overturn.
            time_share = (now.spent + spare) / self._total
        n_elites = min((1 if size < 10 else 2) * self._evidence.n_objectives**2, max(1, size // 3))
        plan = self._race(size, now.elites[:n_elites], length)
        if unsolved := self._slots_to_retry(plan):
            # A race of the model's favourites all gave up there, and others may do better.
            plan = dataclasses.replace(plan, slots=unsolved, explores=True, slack=None)
        else:
            plan = dataclasses.replace(plan, slots=self._weighty(plan.slots))
        # With one test at its end, all of a race's runs can be under way at once.
        in_one_wave = lag(now) > 0 and not now.capped and now.n_races is None
        return dataclasses.replace(
            plan,
            first_test=plan.max_slots if in_one_wave else plan.first_test,
            min_survivors=n_elites,
            max_elites=n_elites,
            ceiling=ceiling(now),
            time_share=time_share,
            leads_on=not lag(now),
        )

    def _closing(self) -> RacePlan | None:
        now, size, length = self._now, self._n_finalists(), self._supply.race_length
        if now.remaining is not None:
            size = min(size, max(2, now.remaining // self._shortest))
            length = min(now.remaining // size, _MAX_CLOSING_SLOTS)
            if length < self._supply.available(max(2, self._supply.block_size)):
                return tie_break(now, self._evidence)
        carried = self._with_baseline((self._advice().favourites or now.elites)[: size // 2])
        plan = self._race(size, carried, length)
        # Finalists are close, so early tests would drop one by chance, and hold up the workers.
        wave = max(1, length // 2 // now.each_test) * now.each_test
        plan = self._to_the_end(plan, max(now.first_test, wave))
        # So would capping.
        n_new = size - len(carried)
        return dataclasses.replace(plan, n_new=n_new, each_test=wave, slack=None)

    def _only_race(self) -> RacePlan:
        """For a space, a budget or a number of races too small for a model to help."""
        now, size = self._now, self._now.usual_size
        if now.remaining is not None:
            price = self._supply.available(max(now.first_test, math.isqrt(now.remaining) // 2))
            size = min(max(1, now.remaining // price), now.n_candidates or _MAX_CANDIDATES)
        if now.untried and self._is_tiny():
            size = len(self._evidence.points) + now.untried
        plan = self._to_the_end(
            self._race(size, now.elites, self._supply.race_length), now.first_test
        )
        return dataclasses.replace(plan, max_elites=self._n_finalists())

    def _rematch(self) -> RacePlan | None:
        """What a closing race left over buys challengers, who must meet its slots."""
        now, last = self._now, self._now.races[-1]
        n_new = min((now.remaining or 0) // max(1, len(last.slots)), _FINALISTS)
        if not n_new or not last.slots:
            return None
        by_slot, baseline = self._evidence.by_slot, self._evidence.baseline
        baseline_met = all(baseline in by_slot[slot] for slot in last.slots)
        return dataclasses.replace(
            last.plan,
            n_new=n_new,
            slots=list(last.slots),
            max_slots=len(last.slots),
            n_seen=now.n_seen,
            carried=self._with_baseline(now.elites) if baseline_met else now.elites,
            protected_slots=len(last.slots),
            min_slots=len(last.slots),
            max_elites=self._n_finalists(),
            kind="race",
            repeats=True,
        )

    def _with_baseline(self, carried: list[int]) -> list[int]:
        if (baseline := self._evidence.baseline) is None or baseline in carried:
            return carried
        return [*carried[:1], baseline, *carried[1:]]

    def _race(self, size: int, carried: list[int], length: int) -> RacePlan:
        now, supply, length = self._now, self._supply, self._supply.available(length)
        if now.untried is not None:
            size = min(size, len(self._evidence.points) + now.untried)
        # A slot that was begun and not met has used up one race's time, and would do so again.
        start = now.n_seen
        while now.width == 1 and start in self._evidence.by_slot:
            start += supply.block_size
        slots = list(range(start, start + length))
        if supply.limit is not None:
            # There is one pass of slots, so go round it.
            met = [
                *(race.slots for race in now.races[-2:]),
                *(r.plan.slots for r in now.open_races),
            ]
            start = next((own[-1] + 1 for own in reversed(met) if own), 0)
            slots = [(start + step) % supply.limit for step in range(length)]
        return RacePlan(
            n_new=max(1, size - len(carried)),
            slots=slots,
            max_slots=length,
            n_seen=now.n_seen,
            first_test=min(now.first_test, length),
            each_test=now.each_test,
            carried=carried,
            progress=now.spent / (self._total + 1),
            slack=_SLACK,
            repeats=True,
        )

    def _weighty(self, slots: list[int]) -> list[int]:
        """Give half of a race to the instances that make up the aggregate, if they disagree."""
        now, n_kept = self._now, (len(slots) + 1) // 2
        # Under a budget of time such instances also cost as much more as they weigh.
        if self._supply.block_size > 1 or now.by_target_time or len(slots) < 2:
            return slots
        weights = self._advice().weights
        if not weights or len(slots) == self._supply.limit:
            return slots
        shares = np.array(list(weights.values()))
        drawn = self._rng.choice(list(weights), len(slots) - n_kept, p=shares / shares.sum())
        return self._ending_with(slots, drawn.tolist())

    def _slots_to_retry(self, plan: RacePlan) -> list[int]:
        """With instances that nobody has solved, and that no even spread of candidates has met."""
        now, evidence = self._now, self._evidence
        races = [*now.races[-_RACES_TO_RECALL:], *now.open_races]
        spread = [race for race in races if race.plan.explores or not race.n_known]
        if self._supply.block_size > 1 or any(race.plan.explores for race in spread):
            return []
        tried = {now.instance_of(slot) for race in spread for slot in race.plan.slots}
        lost = [s for race in now.races[-2:] for s in race.slots if all_gave_up(evidence, s)]
        instances = [i for i in dict.fromkeys(map(now.instance_of, lost)) if i not in tried]
        instances = [i for i in instances if next(finished_slots(evidence, i), None) is None]
        slots = self._ending_with(plan.slots, instances[: max(1, len(plan.slots) // 2)])
        return slots if instances else []

    def _ending_with(self, slots: list[int], instances: list[int]) -> list[int]:
        """As many slots, with some replaced by those of these instances."""
        now, n_kept = self._now, len(slots) - len(instances)
        kept, start = slots[:n_kept], 0 if self._supply.limit else slots[0] + n_kept
        for instance in instances:
            slot = next(s for s in count(start) if now.instance_of(s) == instance)
            if self._supply.limit is None:
                kept.append(slot)
                start = slot + 1
            else:
                # The last slot says where the next race goes on.
                kept.insert(0, slot)
        return kept if len(set(kept)) == len(slots) else slots

    def _to_the_end(self, plan: RacePlan, first_test: int) -> RacePlan:
        """The runs that losers save go to the others, until one is left or the budget is spent."""
        longest = plan.max_slots if self._now.remaining is None else _MAX_CLOSING_SLOTS
        longest, slots = self._supply.available(longest), plan.slots
        if (limit := self._supply.limit) is not None:
            slots = [(slots[0] + step) % limit for step in range(longest)]
        return dataclasses.replace(
            plan,
            slots=slots,
            max_slots=longest,
            first_test=min(first_test, longest),
            min_slots=min(plan.max_slots, self._supply.race_length),
            min_survivors=1,
            closing=True,
        )

    def _shape(self) -> tuple[int, int]:
        """The candidates and the slots of a search race."""
        now, limit = self._now, self._supply.limit
        size = min(max(_USUAL_SIZE, now.spent // 400), _MAX_SIZE)
        if not now.n_done:
            size = max(24, 2 * now.n_parameters)
        size = size * min(self._evidence.n_objectives + 1, 4) // 2
        length = min(now.spent // _RUNS_PER_SLOT, _MAX_SLOTS)
        if now.remaining is not None:
            size = min(size, max(_MIN_SIZE, self._total // (6 * self._shortest)))
        size = now.n_candidates or size
        if now.remaining is not None and lag(now):
            # Running ahead, the model must draw at least as fast as the workers finish.
            fewest = max(self._total * _SMALLEST_RACE, min(now.width, self._total * _LARGEST_RACE))
            length = int(
                min(max(length, fewest / size), self._total * _LARGEST_RACE / size, _MAX_SLOTS)
            )
            # Bounds make a race wait for each of its slots, so short races keep more workers busy.
            length //= _CAPPED_SHORTENING if now.capped else 1
        if limit is not None and limit <= _FEW_INSTANCES:
            return size, limit
        length = max(self._shortest, self._whole(length))
        free = now.n_done and not now.n_candidates and not now.capped and size >= _USUAL_SIZE
        too_short = length < _SLOTS_FOR_RARE_RUNS and self._total >= _BUDGET_FOR_RARE_RUNS
        if free and too_short and self._advice().rare_runs_decide:
            return size // 2, self._whole(2 * length)
        return size, length

    def _whole(self, n_slots: int) -> int:
        block = self._supply.block_size
        return self._supply.available(n_slots // block * block)

    def _n_finalists(self) -> int:
        affordable = int(_CLOSING_SHARE * self._total / _SLOTS_PER_FINALIST)
        count = min(max(_FINALISTS, affordable), _MAX_FINALISTS) * self._evidence.n_objectives
        return min(count, self._now.n_candidates or _MAX_CANDIDATES)

    def _reserve(self) -> int:
        finalists = self._n_finalists()
        wanted = _CLOSING_SHARE * self._total * min(self._evidence.n_objectives, 2)
        least = min(finalists * (self._shortest + 2), self._total / 4)
        return int(min(max(wanted, least), finalists * self._supply.available(_MAX_CLOSING_SLOTS)))

    def _is_tiny(self) -> bool:
        now = self._now
        if now.untried is None or (now.untried and now.n_done):
            return False
        size = len(self._evidence.points) + now.untried
        if now.remaining is None:
            return size <= now.usual_size
        if size <= _USUAL_SIZE:
            return size * self._shortest <= self._total
        runs = size * self._supply.available(_RUNS_FOR_WHOLE_SPACE)
        return not now.n_done and runs <= self._total
