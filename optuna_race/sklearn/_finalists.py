"""The default variant, with a last race in which the finalists finish every split."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from optuna_race._core.lockstep.plan import RacePlan, RaceRecord, Situation
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.table import has_cost
from optuna_race._core.variant import Finalist
from optuna_race._variants.guided.variant import Guided
from optuna_race._variants.winner import best_measured, by_value


class GuidedToTheEnd(Guided):
    """For a deterministic objective and a budget of runs that lets two candidates finish.

    It decides only who finishes. If the budget covers all ``n_settings`` of a grid, everyone does.
    """

    def __init__(self, has_baseline: bool, n_settings: int) -> None:
        super().__init__()
        self._has_baseline, self._n_settings = has_baseline, n_settings

    def plan(
        self, situation: Situation, evidence: Evidence, rng: np.random.Generator
    ) -> RacePlan | None:
        begun = [race.plan for race in [*situation.races, *situation.open_races]]
        if not begun and self._n_settings:
            return _on_every_split(situation, n_new=self._n_settings)
        if not (begun and begun[-1].closing) and (plan := self._search(situation, evidence, rng)):
            return plan
        if situation.open_races:
            return None
        # A last race may show that a finalist lacks a score. The others then meet without it.
        last = _on_every_split(situation, carried=_finalists(situation, evidence))
        return None if last in begun[-1:] else last

    def elites(self, evidence: Evidence, race: RaceRecord, survivors: list[int]) -> list[int]:
        """A missing score is no accident here, since the same fit would lack it again."""
        scored = [c for c in survivors if not _lacks_a_score(evidence, c)]
        return super().elites(evidence, race, scored or survivors)

    def finalists(self, evidence: Evidence, race: RaceRecord, elites: list[int]) -> list[Finalist]:
        exact = [c for c in evidence.points if c in evidence.runs and evidence.is_exact(c)]
        scored = best_measured(evidence, [c for c in exact if not _lacks_a_score(evidence, c)])
        if scored:
            return by_value(evidence, scored[:1])
        return super().finalists(evidence, race, elites)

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


def _on_every_split(situation: Situation, n_new: int = 0, carried: Sequence[int] = ()) -> RacePlan:
    n_splits = situation.supply.n_instances
    return RacePlan(
        n_new=n_new,
        slots=list(range(n_splits)),
        max_slots=n_splits,
        n_seen=n_splits,
        first_test=None,
        carried=list(carried),
        max_elites=1,
        kind="race" if n_new else "final",
        progress=1.0,
    )


def _finalists(situation: Situation, evidence: Evidence) -> list[int]:
    """The leader, the baseline, the other elites, and then all that the fits left can finish."""
    baseline = [] if evidence.baseline is None else [evidence.baseline]
    others = sorted(evidence.runs, key=lambda c: (_missing(situation, evidence, c), c))
    wanted = list(dict.fromkeys([*situation.elites[:1], *baseline, *situation.elites, *others]))
    # As in a grid, a setting that lacks a score which another has is out, unless all are.
    for entrants in [c for c in wanted if not _lacks_a_score(evidence, c)], wanted:
        finalists, left = [], situation.remaining or 0
        for candidate in entrants:
            if (price := _missing(situation, evidence, candidate)) <= left:
                finalists.append(candidate)
                left -= price
        if finalists:
            break
    return sorted(finalists)


def _lacks_a_score(evidence: Evidence, candidate: int) -> bool:
    runs = evidence.runs[candidate].values()
    return any(not has_cost(run) and run.instance in evidence.solved for run in runs)


def _missing(situation: Situation, evidence: Evidence, candidate: int) -> int:
    return situation.supply.n_instances - len(evidence.runs[candidate])
