"""Elitist racing as in irace (López-Ibáñez et al. 2016)."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from optuna_race._core.draws import Draw, sobol_draws
from optuna_race._core.lockstep.plan import RacePlan, Situation, usual_races
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.variant import Round
from optuna_race._variants.lineage import FIRST_WIDTH, Lineage, children, narrowed, shrinkage
from optuna_race._variants.published import Published

_MAX_CANDIDATES = 1024
# Finalists that are still tied after this many new slots are as good as equal.
_MAX_FINAL_SLOTS = 200
_MAX_RACE_SLOTS = 10_000


@dataclass(frozen=True, kw_only=True)
class Irace(Published):
    """``None`` derives a setting from the number of parameters and the budget.

    With ``soft_restart``, lineages widen again when two candidates come within ``threshold`` on
    every parameter.
    """

    name = "irace"
    first_test = 5

    n_races: int | None = None
    runs_per_race: int | None = None
    min_survivors: int | None = None
    mu: int = 5
    elitist: bool = True
    new_slots: int = 1
    idle_tests: int = 2
    post_selection: bool = True
    soft_restart: bool = True
    threshold: float = 1e-4

    def after_pilot(
        self, situation: Situation, evidence: Evidence, rng: np.random.Generator
    ) -> RacePlan | None:
        situation = situation._replace(n_races=situation.n_races or self.n_races)
        plan = None if situation.out_of_races else self._next_race(situation, evidence, rng)
        if plan is None and self.elitist and self.post_selection:
            return self._post_selection(situation, evidence)
        return plan

    def _next_race(
        self, situation: Situation, evidence: Evidence, rng: np.random.Generator
    ) -> RacePlan | None:
        supply, elites = situation.supply, situation.elites
        n_races = max(self._planned_races(situation), situation.n_done + 1)
        survivors = self._min_survivors(situation, evidence)
        n_old = situation.n_seen if self.elitist else 0
        n_unseen = self.new_slots * supply.block_size if n_old else 0
        n_unseen = supply.available(n_old + n_unseen) - n_old
        budget = self.runs_per_race
        if situation.remaining is not None:
            share = situation.remaining // (n_races - situation.n_done)
            budget = min(budget or share, situation.remaining)

        size = self._size(situation, budget, n_old, n_unseen)
        if size <= survivors and n_unseen:
            n_unseen = 0
            size = self._size(situation, budget, n_old, n_unseen)
        first_test = supply.available(situation.first_test)
        if not situation.n_done and budget is not None and size <= survivors:
            # irace would refuse so small a budget; we race what it buys.
            first_test = min(first_test, max(1, budget // 6))
            size = max(1, min(situation.n_candidates or budget, budget // (first_test + 1)))
            survivors = max(1, min(survivors, size // 2))
        elif situation.n_done and size <= max(survivors, len(elites)):
            return None

        slots = self._slot_order(situation, n_old, n_unseen, rng)
        return RacePlan(
            n_new=max(1, size - len(elites)),
            slots=slots,
            max_slots=_MAX_RACE_SLOTS,
            n_seen=situation.n_seen,
            first_test=first_test,
            each_test=situation.each_test,
            carried=elites,
            protected_slots=n_old + n_unseen,
            min_slots=n_old + n_unseen,
            min_survivors=survivors,
            budget=budget if budget is not None else size * self._length(situation, len(slots)),
            idle_tests=self.idle_tests if self.elitist else 0,
            max_elites=survivors,
            progress=situation.n_done / n_races,
        )

    def _min_survivors(self, situation: Situation, evidence: Evidence) -> int:
        return self.min_survivors or usual_races(situation.n_parameters) * evidence.n_objectives

    def _planned_races(self, situation: Situation) -> int:
        if situation.n_races is not None:
            return situation.n_races
        usual = usual_races(situation.n_parameters)
        smallest_race = (usual + 1) * (self._mu(situation) + min(5, usual) * situation.each_test)
        return max(1, min(usual, (situation.spent + (situation.remaining or 0)) // smallest_race))

    def _mu(self, situation: Situation) -> int:
        return max(self.mu, situation.first_test)

    def _length(self, situation: Situation, n_listed: int) -> int:
        """The slots that a race budgets for each candidate."""
        step = situation.each_test
        usual = self._mu(situation) + step * min(5, situation.n_done + 1)
        return situation.supply.available(max(usual, -(-n_listed // step) * step))

    def _size(self, situation: Situation, budget: int | None, n_old: int, n_unseen: int) -> int:
        if budget is None:
            return situation.usual_size
        reused = len(situation.elites) * n_old
        size = (budget + reused) // self._length(situation, n_old + n_unseen)
        return min(size, situation.n_candidates or _MAX_CANDIDATES)

    def _slot_order(
        self, situation: Situation, n_old: int, n_unseen: int, rng: np.random.Generator
    ) -> list[int]:
        supply = situation.supply
        if not self.elitist:
            return list(range(supply.n_instances)) if supply.deterministic else []
        n_whole = n_old // supply.block_size * supply.block_size
        old = rng.permutation(np.arange(n_whole).reshape(-1, supply.block_size)).ravel().tolist()
        # The rest of a block that a race broke off comes with its start.
        return [*range(n_whole, n_old + n_unseen), *old]

    def _post_selection(self, situation: Situation, evidence: Evidence) -> RacePlan | None:
        """Spend what is left on telling the elites apart."""
        elites = situation.elites
        if len(elites) < 2 or situation.races[-1].plan.kind == "final" or not situation.remaining:
            return None
        elites = elites[: situation.remaining // situation.each_test]
        old = evidence.shared_slots(situation.elites)
        if len(elites) < 2 or situation.supply.available(situation.n_seen + 1) == situation.n_seen:
            return None
        return RacePlan(
            n_new=0,
            slots=old,
            max_slots=len(old) + _MAX_FINAL_SLOTS,
            n_seen=situation.n_seen,
            first_test=len(old),
            each_test=situation.each_test,
            carried=elites,
            min_survivors=1,
            kind="final",
        )

    def fit(self, evidence: Evidence, round_: Round, model: Any, rng: np.random.Generator) -> Any:
        if round_.number == 0 or not round_.elites:
            return None
        lineages = narrowed(evidence, round_, model or {})
        if self.soft_restart:
            for elite in self._collapsed(evidence, round_, lineages, rng):
                lineages[str(elite)] = _widened(lineages[str(elite)], shrinkage(round_))
        return lineages

    def draws(
        self, evidence: Evidence, round_: Round, model: Any, rng: np.random.Generator
    ) -> Iterator[Draw]:
        if model is None:
            return sobol_draws(list(evidence.axes), 1 if round_.one_by_one else round_.n_new, rng)
        return children(round_.elites, range(len(round_.elites), 0, -1), model, rng)

    def _collapsed(
        self, evidence: Evidence, round_: Round, model: Any, rng: np.random.Generator
    ) -> set[int]:
        """The elites whose lineage repeats itself in a trial draw of the whole race."""
        if round_.realise is None or not evidence.axes:
            return set()
        owners = list(round_.elites)
        points = [evidence.points[elite] for elite in owners]
        for draw in islice(self.draws(evidence, round_, model, rng), round_.n_new):
            point = round_.realise(draw.choose)
            if point is not None and draw.parent is not None:
                owners.append(draw.parent)
                points.append(point)
        rows = [[point.get(name, -1.0) for name in evidence.axes] for point in points]
        pairs = KDTree(rows).query_pairs(self.threshold, p=np.inf)
        return {owners[index] for pair in pairs for index in pair}


def _widened(lineage: Lineage, shrink: float) -> Lineage:
    result: Lineage = {}
    for name, entry in lineage.items():
        if isinstance(entry, dict):
            result[name] = {**entry, "width": min(entry["width"] / shrink**2, FIRST_WIDTH * shrink)}
        else:
            shares = [0.9 * share + 0.1 * max(entry) for share in entry]
            result[name] = [share / sum(shares) for share in shares]
    return result
