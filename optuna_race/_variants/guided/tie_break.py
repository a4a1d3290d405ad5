"""Spending what is left on the finalists who may yet be the best, dropped ones included."""

import numpy as np
from scipy import special

from optuna_race._core.lockstep.plan import RacePlan, Situation
from optuna_race._core.runs.values import comparable
from optuna_race._core.statistics.ranks import too_few_differences
from optuna_race._core.variant import Evidence

# A race tests after every slot, so at its own level it drops the best far more often than this.
_CONFIDENCE = 0.999
# Candidates with equal costs on this many slots are as good as the same.
_SLOTS_OF_A_TIE = 200
_MIN_NEW_SLOTS = 8


def tie_break(situation: Situation, evidence: Evidence) -> RacePlan | None:
    """Each such race doubles the slots, and tests once."""
    elites, remaining, supply = situation.elites, situation.remaining or 0, situation.supply
    if not elites or (situation.races[-1].plan.kind == "final" and not situation.last_made_runs):
        return None
    closing = next((r for r in reversed(situation.races) if r.plan.kind == "race"), None)
    others = [*elites[1:], *(closing.members if closing and closing.plan.closing else ())]
    others = [c for c in dict.fromkeys(others) if c != elites[0] and c in evidence.points]
    doubtful = [c for c in others if _in_doubt(evidence, elites[0], c)]
    if evidence.n_objectives > 1:
        doubtful = elites[1:]
    old = evidence.shared_slots(elites)

    def price(candidates: list[int], slots: list[int]) -> int:
        return sum(not evidence.has(c, slot) for c in candidates for slot in slots)

    while doubtful and price(doubtful, old) > remaining:
        doubtful.pop()
    if not doubtful:
        return None
    carried, first = [elites[0], *doubtful], situation.n_seen
    n_new = min(max(len(old), _MIN_NEW_SLOTS), (remaining - price(doubtful, old)) // len(carried))
    unseen = range(first, first + n_new) if supply.limit is None else range(supply.limit)
    slots = [*old, *sorted(set(unseen) - set(old))[:n_new]]
    if not price(carried, slots):
        return None
    return RacePlan(
        n_new=0,
        slots=slots,
        max_slots=len(slots),
        n_seen=first,
        first_test=len(slots),
        carried=carried,
        kind="final",
        closing=True,
        slack=None,
    )


def _in_doubt(evidence: Evidence, leader: int, other: int) -> bool:
    if any(run.status in ("rejected", "capped") for run in evidence.runs[other].values()):
        return False
    costs = comparable(evidence, [leader, other])[1][:, :, 0]
    differences = (costs / (np.abs(costs).max(initial=0) or 1)) @ np.array([-1.0, 1.0])
    if evidence.aggregates[0].name != "mean":
        differences = np.sign(differences)
    n = len(differences)
    if n < 2 or too_few_differences(differences[:, None], _CONFIDENCE)[0]:
        return n < _SLOTS_OF_A_TIE or bool(differences.any())
    margin = special.stdtrit(n - 1, _CONFIDENCE) * differences.std(ddof=1) / np.sqrt(n)
    return bool(differences.mean() <= margin)
