"""The variants of Trujillo et al. (2020): every race takes new slots and runs them all."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from optuna_race._core.draws import Draw, uniform_draws
from optuna_race._core.lockstep.plan import RacePlan, Situation, usual_races
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.table import RunTable
from optuna_race._core.variant import Round
from optuna_race._variants.lineage import FIRST_WIDTH, children, narrowed, shrinkage
from optuna_race._variants.published import Published

_PAPER_RACES = 10
_PAPER_CANDIDATES = 200
_MAX_CANDIDATES = 1024
_MIN_RACE_BUDGET = 60
# Of the slots after the first test, the share that an average candidate is guessed to meet.
_GUESSED_SHARE = 0.4


class _Paper(Published):
    first_test = 3
    elitism = True
    """The elites race again. Without it they wait for one final comparison."""

    def after_pilot(
        self, situation: Situation, evidence: Evidence, rng: np.random.Generator
    ) -> RacePlan | None:
        plan = None if situation.out_of_races else self._next_race(situation, rng)
        if plan is None and not self.elitism:
            return _final_comparison(situation, evidence)
        return plan

    def _next_race(self, situation: Situation, rng: np.random.Generator) -> RacePlan | None:
        n_races = _planned_races(situation)
        n_slots = _race_length(situation, n_races)
        size = self._size(situation, n_races, n_slots)
        carried = _carried(situation, size) if self.elitism or not situation.n_done else []
        n_new = size - len(carried)
        if situation.n_done and (n_new < 1 or size < 3):
            return None
        return RacePlan(
            n_new=max(1, n_new),
            slots=_slots(situation, n_slots, rng),
            max_slots=n_slots,
            n_seen=situation.n_seen,
            first_test=situation.first_test,
            each_test=situation.each_test,
            carried=carried,
            parked=[] if self.elitism or not situation.n_done else _all_elites(situation),
            progress=situation.n_done / max(n_races, situation.n_done + 1),
            leads_on=True,
        )

    def _size(self, situation: Situation, n_races: int, n_slots: int) -> int:
        if situation.remaining is None:
            return situation.usual_size
        budget, races_left = situation.remaining, n_races - situation.n_done
        price = _price(situation, n_slots)
        if not self.elitism and (situation.n_done or races_left > 1):
            budget -= min(budget // 2, (len(_all_elites(situation)) + 1) * n_slots)
        if races_left < 1:
            # Leftovers buy another race only if it has some size and is sure to reach its end.
            size = min(budget // n_slots, situation.n_candidates or _MAX_CANDIDATES)
            least = len(situation.races[0].members) // 4
            return size if size >= least or size == situation.n_candidates else 0
        if situation.n_candidates is not None:
            shortest = n_slots if situation.n_done else min(n_slots, situation.first_test)
            return min(situation.n_candidates, max(int(budget / price), budget // shortest))
        if races_left == 1:
            # The winner comes from the last race, so it should not run dry.
            price = (price + n_slots) / 2
        size = int(budget / races_left / price)
        if not situation.n_done and (situation.untried or budget + 1) * price <= budget:
            size = situation.untried or size
        return min(size, _MAX_CANDIDATES)


class Original(_Paper):
    name = "original"
    elitism = False


class Elitism(_Paper):
    name = "elitism"


class Gaussian(_Paper):
    """Draws perturbed copies of uniformly chosen elites."""

    name = "gaussian"

    def fit(self, evidence: Evidence, round_: Round, model: Any, rng: np.random.Generator) -> Any:
        if round_.number == 0 or not round_.elites:
            return None
        model = model or {"width": FIRST_WIDTH, "lineages": {}}
        return {
            "width": model["width"] * shrinkage(round_),
            "lineages": narrowed(evidence, round_, model["lineages"]),
        }

    def draws(
        self, evidence: Evidence, round_: Round, model: Any, rng: np.random.Generator
    ) -> Iterator[Draw]:
        if model is None:
            return uniform_draws(rng)
        weights = [1.0] * len(round_.elites)
        return children(round_.elites, weights, model["lineages"], rng, model["width"])


def _planned_races(situation: Situation) -> int:
    if situation.n_races is not None:
        return situation.n_races
    total = situation.spent + (situation.remaining or 0)
    price = _price(situation, situation.supply.race_length)
    if situation.n_candidates is not None:
        return max(
            1, situation.n_done + int((situation.remaining or 0) / price / situation.n_candidates)
        )
    affordable = min(usual_races(situation.n_parameters), total // _MIN_RACE_BUDGET)
    return max(1, affordable, min(_PAPER_RACES, int(total / price / _PAPER_CANDIDATES)))


def _race_length(situation: Situation, n_races: int) -> int:
    length, block = situation.supply.race_length, situation.supply.block_size
    if situation.remaining is None:
        return length
    budget = (situation.spent + situation.remaining) // n_races
    # A race is worth its slots only with some candidates to choose from.
    chosen = situation.supply.wanted is not None or situation.n_candidates is not None
    fitting = max(budget // (4 if chosen else 10), min(situation.first_test, budget // 3), 1)
    return min(length, fitting // block * block or fitting)


def _price(situation: Situation, n_slots: int) -> float:
    """The runs that one candidate is expected to take."""
    untested = min(situation.first_test, n_slots)
    share = _GUESSED_SHARE
    if situation.races and situation.races[-1].plan.kind == "race":
        last = situation.races[-1]
        if len(last.slots) > untested:
            share = (last.n_runs / len(last.members) - untested) / (len(last.slots) - untested)
    return untested + max(0.0, share) * (n_slots - untested)


def _carried(situation: Situation, size: int) -> list[int]:
    elites = situation.elites
    everyone = situation.n_done > 0 and len(elites) == len(situation.races[-1].members)
    if everyone or len(elites) >= size:
        return elites[: max(1, min(len(elites), size) // 2)]
    return elites


def _slots(situation: Situation, n_slots: int, rng: np.random.Generator) -> list[int]:
    supply = situation.supply
    if not supply.deterministic:
        return list(range(situation.n_seen, situation.n_seen + n_slots))
    if not situation.races:
        return list(range(n_slots))
    blocks = rng.permutation(np.arange(supply.n_instances).reshape(-1, supply.block_size))
    return [int(slot) for slot in blocks.ravel()[:n_slots]]


def _all_elites(situation: Situation) -> list[int]:
    """The elites of independent races, each race's best before any race's second."""
    since_final: list[Sequence[int]] = []
    for race in reversed(situation.races):
        if race.plan.kind != "pilot":
            since_final.append(race.elites)
        if race.plan.kind == "final":
            break
    return [c for places in zip_longest(*since_final) for c in places if c is not None]


def _final_comparison(situation: Situation, table: RunTable) -> RacePlan | None:
    """Bring the elites of all races onto the last race's slots, so that their values compare."""
    if not situation.races or not situation.races[-1].plan.parked:
        return None
    finalists, slots = _all_elites(situation), list(situation.races[-1].slots)

    def price() -> int:
        return sum(not table.has(c, slot) for c in finalists for slot in slots)

    while situation.remaining is not None and price() > situation.remaining:
        if len(slots) > situation.first_test:
            slots = slots[:-1]
        else:
            finalists = finalists[:-1]
    return RacePlan(
        0, slots, len(slots), situation.n_seen, first_test=None, carried=finalists, kind="final"
    )
