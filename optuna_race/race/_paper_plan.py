"""The races of Trujillo et al. (2020): every one takes new slots and runs them all."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from optuna_race.race._history import History
from optuna_race.race._plan import Outlook, RacePlan, usual_races

_PAPER_RACES = 10
_PAPER_CANDIDATES = 200
_MAX_CANDIDATES = 1024
_MIN_RACE_BUDGET = 60
# Of the slots after the first test, the share that an average candidate is guessed to meet.
_GUESSED_SHARE = 0.4


@dataclass(frozen=True)
class PaperPlan:
    """With ``elitism`` the elites race again; without, they wait for one final comparison."""

    elitism: bool

    def __call__(
        self, outlook: Outlook, history: History, rng: np.random.Generator
    ) -> RacePlan | None:
        plan = None if outlook.out_of_races else self._next_race(outlook, rng)
        if plan is None and not self.elitism:
            return _final_comparison(outlook, history)
        return plan

    def _next_race(self, outlook: Outlook, rng: np.random.Generator) -> RacePlan | None:
        n_races = _planned_races(outlook)
        n_slots = _race_length(outlook, n_races)
        size = self._size(outlook, n_races, n_slots)
        carried = _carried(outlook, size) if self.elitism or not outlook.n_done else []
        n_new = size - len(carried)
        if outlook.n_done and (n_new < 1 or size < 3):
            return None
        return RacePlan(
            n_new=max(1, n_new),
            slots=_slots(outlook, n_slots, rng),
            max_slots=n_slots,
            n_seen=outlook.n_seen,
            first_test=outlook.first_test,
            each_test=outlook.each_test,
            carried=carried,
            parked=[] if self.elitism or not outlook.n_done else _all_elites(outlook),
            progress=outlook.n_done / max(n_races, outlook.n_done + 1),
        )

    def _size(self, outlook: Outlook, n_races: int, n_slots: int) -> int:
        if outlook.remaining is None:
            return outlook.usual_size
        budget, races_left = outlook.remaining, n_races - outlook.n_done
        price = _price(outlook, n_slots)
        if not self.elitism and (outlook.n_done or races_left > 1):
            budget -= min(budget // 2, (len(_all_elites(outlook)) + 1) * n_slots)
        if races_left < 1:
            # Leftovers buy another race only if it has some size and is sure to reach its end.
            size = min(budget // n_slots, outlook.n_candidates or _MAX_CANDIDATES)
            least = max(len(outlook.elites) + 2, len(outlook.races[0].members) // 4)
            return size if size >= least or size == outlook.n_candidates else 0
        if outlook.n_candidates is not None:
            shortest = n_slots if outlook.n_done else min(n_slots, outlook.first_test)
            return min(outlook.n_candidates, max(int(budget / price), budget // shortest))
        if races_left == 1:
            # The winner comes from the last race, so it should not run dry.
            price = (price + n_slots) / 2
        size = int(budget / races_left / price)
        if not outlook.n_done and (outlook.untried or budget + 1) * price <= budget:
            size = outlook.untried or size
        return min(size, _MAX_CANDIDATES)


def _planned_races(outlook: Outlook) -> int:
    if outlook.n_races is not None:
        return outlook.n_races
    total = outlook.spent + (outlook.remaining or 0)
    price = _price(outlook, outlook.supply.race_length)
    if outlook.n_candidates is not None:
        return max(1, outlook.n_done + int((outlook.remaining or 0) / price / outlook.n_candidates))
    affordable = min(usual_races(outlook.n_parameters), total // _MIN_RACE_BUDGET)
    return max(1, affordable, min(_PAPER_RACES, int(total / price / _PAPER_CANDIDATES)))


def _race_length(outlook: Outlook, n_races: int) -> int:
    length, block = outlook.supply.race_length, outlook.supply.block_size
    if outlook.remaining is None:
        return length
    budget = (outlook.spent + outlook.remaining) // n_races
    # A race is worth its slots only with some candidates to choose from.
    chosen = outlook.supply.wanted is not None or outlook.n_candidates is not None
    fitting = max(budget // (4 if chosen else 10), min(outlook.first_test, budget // 3), 1)
    return min(length, fitting // block * block or fitting)


def _price(outlook: Outlook, n_slots: int) -> float:
    """The runs that one candidate is expected to take."""
    untested = min(outlook.first_test, n_slots)
    share = _GUESSED_SHARE
    if outlook.races and outlook.races[-1].plan.kind == "race":
        last = outlook.races[-1]
        if len(last.slots) > untested:
            share = (last.n_runs / len(last.members) - untested) / (len(last.slots) - untested)
    return untested + max(0.0, share) * (n_slots - untested)


def _carried(outlook: Outlook, size: int) -> list[int]:
    elites = outlook.elites
    everyone = outlook.n_done > 0 and len(elites) == len(outlook.races[-1].members)
    if everyone or len(elites) >= size:
        return elites[: max(1, min(len(elites), size) // 2)]
    return elites


def _slots(outlook: Outlook, n_slots: int, rng: np.random.Generator) -> list[int]:
    supply = outlook.supply
    if not supply.deterministic:
        return list(range(outlook.n_seen, outlook.n_seen + n_slots))
    if not outlook.races:
        return list(range(n_slots))
    blocks = rng.permutation(np.arange(supply.n_instances).reshape(-1, supply.block_size))
    return [int(slot) for slot in blocks.ravel()[:n_slots]]


def _all_elites(outlook: Outlook) -> list[int]:
    """The elites of independent races, each race's best before any race's second."""
    since_final: list[list[int]] = []
    for race in reversed(outlook.races):
        if race.plan.kind != "pilot":
            since_final.append(race.elites)
        if race.plan.kind == "final":
            break
    return [c for places in zip_longest(*since_final) for c in places if c is not None]


def _final_comparison(outlook: Outlook, history: History) -> RacePlan | None:
    """Bring the elites of all races onto the last race's slots, so that their values compare."""
    if not outlook.races or not outlook.races[-1].plan.parked:
        return None
    finalists, slots = _all_elites(outlook), outlook.races[-1].slots

    def price() -> int:
        return sum(not history.has(c, slot) for c in finalists for slot in slots)

    while outlook.remaining is not None and price() > outlook.remaining:
        if len(slots) > outlook.first_test:
            slots = slots[:-1]
        else:
            finalists = finalists[:-1]
    return RacePlan(
        0, slots, len(slots), outlook.n_seen, first_test=None, carried=finalists, kind="final"
    )
