"""Elitist racing as in irace (López-Ibáñez et al. 2016)."""

from dataclasses import dataclass

import numpy as np

from optuna_race.race._history import History
from optuna_race.race._plan import Outlook, RacePlan, usual_races

_MAX_CANDIDATES = 1024
# Finalists that are still tied after this many new slots are as good as equal.
_MAX_FINAL_SLOTS = 200
_MAX_RACE_SLOTS = 10_000


@dataclass(frozen=True, kw_only=True)
class IracePlan:
    """The budget plan. ``None`` derives a setting from the number of parameters and the budget."""

    n_races: int | None = None
    runs_per_race: int | None = None
    min_survivors: int | None = None
    mu: int = 5
    elitist: bool = True
    new_slots: int = 1
    idle_tests: int = 2
    post_selection: bool = True

    def __call__(
        self, outlook: Outlook, history: History, rng: np.random.Generator
    ) -> RacePlan | None:
        outlook = outlook._replace(n_races=outlook.n_races or self.n_races)
        plan = None if outlook.out_of_races else self._next_race(outlook, history, rng)
        if plan is None and self.elitist and self.post_selection:
            return self._post_selection(outlook, history)
        return plan

    def _next_race(
        self, outlook: Outlook, history: History, rng: np.random.Generator
    ) -> RacePlan | None:
        supply, elites = outlook.supply, outlook.elites
        n_races = max(self._planned_races(outlook), outlook.n_done + 1)
        survivors = self._min_survivors(outlook, history)
        n_old = outlook.n_seen if self.elitist else 0
        n_unseen = self.new_slots * supply.block_size if n_old else 0
        n_unseen = supply.available(n_old + n_unseen) - n_old
        budget = self.runs_per_race
        if outlook.remaining is not None:
            share = outlook.remaining // (n_races - outlook.n_done)
            budget = min(budget or share, outlook.remaining)

        size = self._size(outlook, budget, n_old, n_unseen)
        if size <= survivors and n_unseen:
            n_unseen = 0
            size = self._size(outlook, budget, n_old, n_unseen)
        first_test = supply.available(outlook.first_test)
        if not outlook.n_done and budget is not None and size <= survivors:
            # irace would refuse so small a budget; we race what it buys.
            first_test = min(first_test, max(1, budget // 6))
            size = max(1, min(outlook.n_candidates or budget, budget // (first_test + 1)))
            survivors = max(1, min(survivors, size // 2))
        elif outlook.n_done and size <= max(survivors, len(elites)):
            return None

        slots = self._slot_order(outlook, n_old, n_unseen, rng)
        return RacePlan(
            n_new=max(1, size - len(elites)),
            slots=slots,
            max_slots=_MAX_RACE_SLOTS,
            n_seen=outlook.n_seen,
            first_test=first_test,
            each_test=outlook.each_test,
            carried=elites,
            protected_slots=n_old + n_unseen,
            min_slots=n_old + n_unseen,
            min_survivors=survivors,
            budget=budget if budget is not None else size * self._length(outlook, len(slots)),
            idle_tests=self.idle_tests if self.elitist else 0,
            max_elites=survivors,
            progress=outlook.n_done / n_races,
        )

    def _min_survivors(self, outlook: Outlook, history: History) -> int:
        return self.min_survivors or usual_races(outlook.n_parameters) * history.n_objectives

    def _planned_races(self, outlook: Outlook) -> int:
        if outlook.n_races is not None:
            return outlook.n_races
        usual = usual_races(outlook.n_parameters)
        smallest_race = (usual + 1) * (self._mu(outlook) + min(5, usual) * outlook.each_test)
        return max(1, min(usual, (outlook.spent + (outlook.remaining or 0)) // smallest_race))

    def _mu(self, outlook: Outlook) -> int:
        return max(self.mu, outlook.first_test)

    def _length(self, outlook: Outlook, n_listed: int) -> int:
        """The slots that a race budgets for each candidate."""
        step = outlook.each_test
        usual = self._mu(outlook) + step * min(5, outlook.n_done + 1)
        return outlook.supply.available(max(usual, -(-n_listed // step) * step))

    def _size(self, outlook: Outlook, budget: int | None, n_old: int, n_unseen: int) -> int:
        if budget is None:
            return outlook.usual_size
        reused = len(outlook.elites) * n_old
        size = (budget + reused) // self._length(outlook, n_old + n_unseen)
        return min(size, outlook.n_candidates or _MAX_CANDIDATES)

    def _slot_order(
        self, outlook: Outlook, n_old: int, n_unseen: int, rng: np.random.Generator
    ) -> list[int]:
        supply = outlook.supply
        if not self.elitist:
            return list(range(supply.n_instances)) if supply.deterministic else []
        n_whole = n_old // supply.block_size * supply.block_size
        old = rng.permutation(np.arange(n_whole).reshape(-1, supply.block_size)).ravel().tolist()
        # The rest of a block that a race broke off comes with its start.
        return [*range(n_whole, n_old + n_unseen), *old]

    def _post_selection(self, outlook: Outlook, history: History) -> RacePlan | None:
        """Spend what is left on telling the elites apart."""
        elites = outlook.elites
        if len(elites) < 2 or outlook.races[-1].plan.kind == "final" or not outlook.remaining:
            return None
        elites = elites[: outlook.remaining // outlook.each_test]
        old = history.shared_slots(outlook.elites)
        if len(elites) < 2 or outlook.supply.available(outlook.n_seen + 1) == outlook.n_seen:
            return None
        return RacePlan(
            n_new=0,
            slots=old,
            max_slots=len(old) + _MAX_FINAL_SLOTS,
            n_seen=outlook.n_seen,
            first_test=len(old),
            each_test=outlook.each_test,
            carried=elites,
            min_survivors=1,
            kind="final",
        )
