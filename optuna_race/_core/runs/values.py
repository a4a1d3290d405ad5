"""The one rule for what a failed or capped run is worth, and candidates' values by that rule."""

from collections.abc import Sequence

import numpy as np

from optuna_race._core.runs.aggregates import Aggregate
from optuna_race._core.runs.table import RunTable
from optuna_race._core.statistics.ranks import Floats


def failure_price(best: Floats, worst: Floats) -> Floats:
    """What a run without a cost counts as, from the best and the worst cost of the others.

    It is twice as bad as the worst, so that failing never ties with finishing. A negative cost
    is halved, which keeps a maximised score positive for a geometric mean.
    """
    step = np.where(worst < 0, -worst / 2, np.maximum(worst, worst - best))
    return np.asarray(np.minimum(worst + np.where(step > 0, step, 1), np.finfo(float).max))


def priced(costs: Floats) -> Floats:
    """Slots x candidates (x objectives), with each failure priced by the rest of its slot.

    A slot on which all failed is 0 throughout, which is a tie.
    """
    finite = np.isfinite(costs)
    if finite.all():
        return costs
    return np.where(finite, costs, np.nan_to_num(_prices(costs)[:, None]))


def comparable(table: RunTable, candidates: Sequence[int]) -> tuple[list[int], Floats]:
    """The slots that say something about all these candidates, and their finite costs there.

    A failure is priced by everyone on its slot, or else by the other slots of its instance. Left
    out are an instance that nobody has solved, and a slot on which everyone was capped.
    """
    slots = [s for s in table.shared_slots(candidates) if table.instance_of[s] in table.solved]
    slots = [slot for slot in slots if not _all_capped(table, slot)] or slots
    costs = table.array(slots, candidates)
    for row in np.flatnonzero(np.isinf(costs).any(axis=(1, 2))).tolist():
        solved = table.solved[table.instance_of[slots[row]]]
        known = [slots[row]] if slots[row] in solved else solved
        others = np.concatenate([table.array([s], table.by_slot[s]) for s in known], axis=1)
        costs[row] = np.where(np.isfinite(costs[row]), costs[row], _prices(others))
    return slots, costs


def with_shared_slots(table: RunTable, candidates: Sequence[int]) -> list[int]:
    """All of them if they share a slot, and else those who share one with the best known."""
    if not candidates or table.shared_slots(candidates):
        return list(candidates)
    leader = max(candidates, key=lambda c: len(table.runs.get(c, ())))
    kept: list[int] = []
    for candidate in candidates:
        if table.shared_slots([leader, *kept, candidate]):
            kept.append(candidate)
    return kept or list(candidates)


def values_of(costs: Floats, signs: Sequence[float], aggregates: Sequence[Aggregate]) -> Floats:
    """Candidates x objectives in the study's directions, from finite costs; NaN without a slot."""
    if len(costs) == 0:
        return np.full(costs.shape[1:], np.nan)
    columns = zip(aggregates, np.moveaxis(costs, 2, 0), signs, strict=True)
    return np.column_stack([aggregate(own, sign) for aggregate, own, sign in columns])


def trial_values(
    table: RunTable, candidates: Sequence[int], aggregates: Sequence[Aggregate]
) -> list[list[float] | None]:
    """Each candidate's values over the slots that all of them ran; ``None`` if it has none."""
    if not candidates or not all(table.runs.get(candidate) for candidate in candidates):
        return [None] * len(candidates)
    slots, costs = comparable(table, candidates)
    values = values_of(costs, table.signs, aggregates)
    for objective, aggregate in enumerate(aggregates):
        if aggregate.name == "rank" and len(candidates) == 1 and slots:
            own = mean_rank(table, candidates[0], slots, objective)
            values[0, objective] = table.signs[objective] * own
    return [None if np.isnan(own).any() else own.tolist() for own in values]


def mean_rank(table: RunTable, candidate: int, slots: Sequence[int], objective: int) -> float:
    """Among everyone who ran these slots."""
    total = 0.0
    for slot in slots:
        own = table.costs[candidate][slot][objective]
        others = [table.costs[c][slot][objective] for c in table.by_slot[slot]]
        total += 0.5 + sum((cost < own) + (cost == own) / 2 for cost in others)
    return total / len(slots)


def _prices(costs: Floats) -> Floats:
    """For each slot; NaN where all failed."""
    finite = np.where(np.isfinite(costs), costs, np.nan)
    with np.errstate(over="ignore", invalid="ignore"):
        return failure_price(np.fmin.reduce(finite, axis=1), np.fmax.reduce(finite, axis=1))


def _all_capped(table: RunTable, slot: int) -> bool:
    return all(table.runs[c][slot].status == "capped" for c in table.by_slot[slot])
