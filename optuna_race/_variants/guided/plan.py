"""A search phase of short races that feed the model, and a closing phase among its favourites."""

import dataclasses
import itertools
import math

import numpy as np

from optuna_race._core.lockstep.capping import Limits, rounded
from optuna_race._core.lockstep.plan import RacePlan, Situation, pilot_plan
from optuna_race._core.runs.evidence import Evidence
from optuna_race._model.model import Model
from optuna_race._variants.guided.instances import Instances

_MIN_SIZE, _USUAL_SIZE, _MAX_SIZE = 4, 14, 32
_FIRST_SIZE, _FIRST_PER_PARAMETER = 16, 0.4
_MIN_SLOTS, _MAX_SLOTS, _MAX_CLOSING_SLOTS = 2, 64, 200
# A search race has one slot for this budget, and more by this power of it. Beyond so many races it
# grows in step with the budget, so that the model's time stays in bounds.
_BUDGET_OF_A_SLOT, _GROWTH, _MANY_RACES = 180, 0.75, 40
# A deterministic target with so few instances runs them all in every race.
_FEW_INSTANCES = 4
# The open races hold this part of what exceeds a small budget, or so many runs for each worker.
_OVERLAP, _SMALL_BUDGET, _OVERLAP_PER_WORKER = 1 / 8, 300, 12
_RECENT_RACES = 16
_CLOSING_SHARE, _FINALISTS, _MAX_FINALISTS = 0.12, 5, 16
_INSTANCES_TO_SETTLE = 32
# A space is raced whole if each configuration can have this many runs.
_RUNS_FOR_WHOLE_SPACE = 15
# On a few slots a tighter cap would select for luck, and hide heavy tails.
_SLACK = 3.0
# Under capping no search run takes more than this part of the time, or of the time spent so far.
_PART_OF_TOTAL, _PART_OF_SPENT = 1 / 256, 1 / 32


class Planner:
    def __init__(
        self,
        situation: Situation,
        evidence: Evidence,
        model: Model | None,
        rng: np.random.Generator,
    ) -> None:
        self._now, self._evidence, self._model, self._rng = situation, evidence, model, rng
        self._instances = Instances(situation, evidence, model)
        self._supply = situation.supply
        self._total = situation.spent + (situation.remaining or 0)
        self._shortest = self._supply.available(situation.first_test)

    def plan(self) -> RacePlan | None:
        now = self._now
        if now.needs_pilot:
            return pilot_plan(now, Limits(ceiling=self._ceiling()))
        races_left = math.inf if now.n_races is None else now.n_races - now.n_done
        searching = races_left > 1 and now.untried != 0 and not self._fits_whole()
        if searching and (plan := self._survey() or self._search(races_left)):
            return plan
        if now.open_races:
            return None
        return self._closing(races_left) if now.n_done else self._only_race()

    def _survey(self) -> RacePlan | None:
        now, spare = self._now, (self._now.remaining or 0) - self._reserve()
        if now.n_races or not now.races:
            return None
        look = self._instances.second_look()
        look = look if look and len(look[0]) < spare else None
        if not (found := look or self._instances.survey(self._total, spare)):
            return None
        return dataclasses.replace(
            self._race(0, *found),
            first_test=None,
            parked=[c for c in now.elites if c not in found[0]],
            max_elites=len(now.elites),
            kind="survey",
            limits=Limits(None, self._ceiling()),
            overlap=self._overlap(),
            picked=found[1] if look else [],
        )

    def _search(self, races_left: float) -> RacePlan | None:
        """``None`` if it would eat into the budget of the closing phase."""
        now, time_share, (size, length) = self._now, None, self._shape()
        if now.remaining is not None:
            # The open races will leave some of the runs that are held for them.
            unused = int((1 - self._share_used()) * sum(r.most_runs for r in now.open_races))
            spare = now.remaining - max(0, self._reserve() - unused)
            if races_left < math.inf:
                share = int(spare / (races_left - 1))
                size = now.n_candidates or max(size, min(share // length, 8 * _MAX_SIZE))
                length = max(length, self._whole(min(share // size, _MAX_CLOSING_SLOTS)))
            # A last race on its own would leave most workers idle.
            least = max(size * length // 3, 0 if now.open_races else self._overlap() // 8)
            if spare < least or spare // length < min(size, _MIN_SIZE):
                return None
            size = min(size, spare // length)
            # Under a budget of time `remaining` is a guess, which one hard instance can overturn.
            time_share = (now.spent + spare) / self._total
        n_elites = min((1 if size < 8 else 2) * self._evidence.n_objectives**2, max(1, size // 3))
        picked, slots = self._instances.picked(length, self._rng), self._new_slots(length)
        slots = [slot for slot in slots if slot not in picked][: length - len(picked)]
        # The picked ones come between the others, so that the first test sees both.
        slots = [*slots[:1], *picked, *slots[1:]]
        # Two open races must not both wait for one run, or timing would decide whose it is.
        shared = {c for r in now.open_races if set(slots) & set(r.plan.slots) for c in r.members}
        shared = {c for c in shared if not all(self._evidence.has(c, slot) for slot in slots)}
        carried = [c for c in now.elites if c not in shared][:n_elites]
        return dataclasses.replace(
            self._race(size - len(carried), carried, slots),
            picked=picked,
            # One test keeps more workers busy than several.
            first_test=min(len(slots), max(now.first_test, self._whole(length // 3))),
            each_test=length,
            screening=True,
            min_survivors=n_elites,
            max_elites=n_elites,
            progress=now.spent / (self._total + 1) if now.remaining is not None else 0.0,
            limits=Limits(_SLACK, self._ceiling(), time_share),
            overlap=self._overlap(),
        )

    def _closing(self, races_left: float) -> RacePlan | None:
        """The first such race has the model's optima. Later ones go on where it stopped."""
        now, evidence, last = self._now, self._evidence, self._now.races[-1]
        again, size = last.plan.closing, self._n_finalists()
        if again and (now.remaining is None or not now.last_made_runs):
            return None
        remaining = size * self._supply.race_length if now.remaining is None else now.remaining
        size = min(size, max(2, remaining // self._supply.available(2 * self._shortest)))
        fresh = not again and races_left >= 1 and now.untried != 0
        n_new, model = min(size // 2, remaining) if fresh else 0, self._model
        carried = now.elites
        if model is not None:
            carried = model.contenders() if again else model.ranked(model.candidates)
        # Several objectives have a front for their answer, which a small budget must not thin out.
        whole = again and evidence.n_objectives > 1
        carried = now.elites if whole else carried[: size - n_new]
        if not again and evidence.baseline is not None and evidence.baseline not in carried:
            carried = [*carried[: max(1, len(carried) - 1)], evidence.baseline]
        old = list(last.slots) if again else []
        # A few instances settle who is usually better, but not who fails now and then.
        enough = self._supply.available(min(self._supply.n_instances, _INSTANCES_TO_SETTLE))
        early = again and len(carried) == 1 and len(old) < enough
        if early and model is not None:
            rivals = [c for c in model.ranked(model.candidates) if model.eligible[model.row_of[c]]]
            carried = list(dict.fromkeys([*carried, *rivals]))[:2]

        def price(slots: list[int]) -> int:
            missing = sum(not evidence.has(c, slot) for c in carried for slot in slots)
            return n_new * len(slots) + missing

        while carried and not whole and price(old) > remaining:
            carried = carried[:-1]
        # A further race at most doubles the slots, since the doubt may soon be gone.
        longest = len(old) + max(len(old), 8) if again else _MAX_CLOSING_SLOTS
        longest = enough if early else longest
        slots = list(dict.fromkeys([*old, *self._new_slots(longest)]))[:longest]
        length = sum(n <= remaining for n in itertools.accumulate(price([slot]) for slot in slots))
        known = evidence.array(evidence.shared_slots(carried) if carried else [], carried)
        tied = len(known) >= _MAX_CLOSING_SLOTS and not np.ptp(known, axis=1).any()
        # A winner of a deterministic target may as well finish a short list of instances.
        alone = len(carried) + n_new < 2 and self._supply.limit != self._supply.race_length
        too_short = length < min(max(_MIN_SLOTS, self._supply.block_size), len(slots))
        if tied or alone or too_short or not price(slots[:length]):
            return None
        # Finalists are close, so early tests would drop one by chance, and hold up the workers.
        wave = max(1, (length - len(old)) // 2 // now.each_test) * now.each_test
        wave = max(wave, length - len(old)) if early else wave
        slots = slots[:length] if now.remaining is None else slots
        plan = self._to_the_end(n_new, carried, slots, max(now.first_test, len(old) + wave))
        return dataclasses.replace(plan, each_test=wave, kind="race" if fresh else "final")

    def _only_race(self) -> RacePlan:
        """For a space, a budget or a number of races too small for a search."""
        now, size, length = self._now, self._now.usual_size, self._supply.race_length
        if now.remaining is not None:
            price = self._supply.available(max(now.first_test, math.isqrt(now.remaining) // 2))
            size = min(max(1, now.remaining // price), now.n_candidates or 1024)
            length = _MAX_CLOSING_SLOTS
        if now.untried and self._fits_whole():
            size = len(self._evidence.points) + now.untried
        slots = self._new_slots(length)
        plan = self._to_the_end(max(1, size - len(now.elites)), now.elites, slots, now.first_test)
        return dataclasses.replace(plan, limits=Limits(_SLACK))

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

    def _shape(self) -> tuple[int, int]:
        """The candidates and the slots of a search race."""
        now, runs = self._now, self._total / _MANY_RACES
        length = (self._total / _BUDGET_OF_A_SLOT) ** _GROWTH if now.n_done else 0
        length = round(min(max(_MIN_SLOTS, length), _MAX_SLOTS))
        if self._supply.limit is not None and self._supply.limit <= _FEW_INSTANCES:
            length = self._supply.limit
        length = max(self._shortest, self._whole(length))
        size = min(max(_USUAL_SIZE, int(runs / length)), _MAX_SIZE)
        if not now.n_done:
            size = max(_FIRST_SIZE, int(_FIRST_PER_PARAMETER * now.n_parameters))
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
        return highest if (highest := rounded(capping, highest)) < cutoff else None

    def _whole(self, n_slots: int) -> int:
        block = self._supply.block_size
        return self._supply.available(n_slots // block * block)

    def _n_finalists(self) -> int:
        affordable = int(math.sqrt(_CLOSING_SHARE * self._total / 6))
        count = min(max(_FINALISTS, affordable), _MAX_FINALISTS) * self._evidence.n_objectives
        return min(count, self._now.n_candidates or count)

    def _reserve(self) -> int:
        finalists, limit = self._n_finalists(), self._supply.limit
        wanted = _CLOSING_SHARE * self._total * min(self._evidence.n_objectives, 2)
        # Finalists of a deterministic target should meet every instance.
        least = min(finalists * (limit or self._shortest + 2), self._total / 4)
        return int(min(max(wanted, least), finalists * self._supply.available(_MAX_CLOSING_SLOTS)))

    def _fits_whole(self) -> bool:
        now = self._now
        if now.untried is None or now.n_done:
            return False
        size = len(self._evidence.points) + now.untried
        if now.remaining is None:
            return size <= now.usual_size
        each = self._shortest if size <= _MAX_FINALISTS else _RUNS_FOR_WHOLE_SPACE
        return size * self._supply.available(each) <= self._total
