"""The default variant, with a last race in which the finalists finish every split."""

import dataclasses
import math

import numpy as np

from optuna_race._core.lockstep.plan import RacePlan, RaceRecord, Situation
from optuna_race._core.variant import Evidence
from optuna_race._variants.guided.variant import Guided


class GuidedToTheEnd(Guided):
    """For a deterministic objective and a budget of runs that lets two candidates finish."""

    def __init__(self, has_baseline: bool) -> None:
        super().__init__()
        self._has_baseline = has_baseline

    def plan(
        self, situation: Situation, evidence: Evidence, rng: np.random.Generator
    ) -> RacePlan | None:
        begun = [race.plan for race in [*situation.races, *situation.open_races]]
        if begun and _is_last(begun[-1]):
            return None
        if not (begun and begun[-1].closing) and (plan := self._search(situation, evidence, rng)):
            return plan
        return None if situation.open_races else _last_race(situation, evidence)

    def elites(
        self, evidence: Evidence, race: RaceRecord, survivors: list[int], last: bool
    ) -> list[int]:
        if _is_last(race.plan):
            return _best(evidence, survivors)
        return super().elites(evidence, race, survivors, last)

    def _search(
        self, situation: Situation, evidence: Evidence, rng: np.random.Generator
    ) -> RacePlan | None:
        """Within what is left after the winner and the baseline have finished."""
        assert situation.remaining is not None
        # Each of them will have had at least one run.
        for_winner = situation.supply.n_instances - 1
        for_baseline = for_winner if self._has_baseline else 0
        if evidence.baseline is not None:
            for_baseline = min(for_baseline, _missing(situation, evidence, evidence.baseline))
        spare = situation.remaining - for_winner - for_baseline
        if spare < 1:
            return None
        plan = super().plan(situation._replace(remaining=spare), evidence, rng)
        if plan is None or not plan.closing:
            return plan
        # A closing race would go on until the whole budget is spent.
        first_test = min(plan.first_test or 1, spare // (plan.n_new + len(plan.carried)))
        if first_test < 1:
            return None
        return dataclasses.replace(plan, budget=spare, first_test=first_test, min_slots=0, n_seen=0)


def _is_last(plan: RacePlan) -> bool:
    return plan.kind == "final" and plan.first_test is None


def _last_race(situation: Situation, evidence: Evidence) -> RacePlan:
    finished = [c for c in evidence.runs if not _missing(situation, evidence, c)]
    baseline = [] if evidence.baseline is None else [evidence.baseline]
    wanted = [*situation.elites[:1], *baseline, *situation.elites[1:], *_best(evidence, finished)]
    finalists, left = [], situation.remaining or 0
    for candidate in dict.fromkeys(wanted):
        if (price := _missing(situation, evidence, candidate)) <= left:
            finalists.append(candidate)
            left -= price
    n_splits = situation.supply.n_instances
    return RacePlan(
        n_new=0,
        slots=list(range(n_splits)),
        max_slots=n_splits,
        n_seen=n_splits,
        first_test=None,
        carried=finalists,
        kind="final",
        closing=True,
    )


def _missing(situation: Situation, evidence: Evidence, candidate: int) -> int:
    return situation.supply.n_instances - len(evidence.runs[candidate])


def _best(evidence: Evidence, finished: list[int]) -> list[int]:
    """At most one, chosen as ``best_index_`` is: by the mean, and then the first."""

    def cost(candidate: int) -> float:
        own = evidence.costs[candidate]
        by_split = [own[slot][0] for slot in sorted(own, key=evidence.instance_of.__getitem__)]
        return float(np.mean(by_split)) if by_split else math.inf

    return sorted(sorted(finished), key=cost)[:1]
