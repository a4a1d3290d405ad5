"""The one price of a failed run, and candidates' values by that price."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from optuna_race._core.runs.aggregates import Aggregate
from optuna_race._core.runs.table import RunTable
from optuna_race._core.statistics.ranks import Floats, best_first


def failure_price(best: Floats, worst: Floats) -> Floats:
    """What a run without a cost counts as, from the best and the worst cost of all the others.

    It is twice as bad as the worst, so that failing never ties with finishing. A negative cost
    is halved, which keeps a maximised score positive for a geometric mean.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        step = np.where(worst < 0, -worst / 2, np.maximum(worst, worst - best))
        return np.asarray(np.minimum(worst + np.where(step > 0, step, 1), np.finfo(float).max))


def price_of(table: RunTable) -> Floats:
    """By objective, minimised."""
    if table.set_price is not None:
        return table.set_price
    return failure_price(np.array(table.best), np.array(table.worst))


def priced(costs: Floats, price: Floats | None = None) -> Floats:
    """Slots x candidates (x objectives), with each failure at ``price`` or by the other costs."""
    finite = np.isfinite(costs)
    if price is None and not finite.all():
        known = np.where(finite, costs, np.nan).reshape(-1, *costs.shape[2:])
        price = np.nan_to_num(failure_price(np.fmin.reduce(known), np.fmax.reduce(known)))
    return costs if price is None else np.where(finite, costs, price)


def comparable(
    table: RunTable, candidates: Sequence[int], unless: Collection[int] = ()
) -> tuple[list[int], Floats]:
    """The slots that say something about all these candidates, and their finite costs there.

    Left out is an instance that nobody has solved. So are the slots ``unless`` and those on which
    everyone was capped, if there are others.
    """
    slots = [s for s in table.shared_slots(candidates) if table.instance_of[s] in table.solved]
    slots = [slot for slot in slots if slot not in unless and not _all_capped(table, slot)] or slots
    return slots, priced(table.array(slots, candidates), price_of(table))


def values_of(costs: Floats, signs: Sequence[float], aggregates: Sequence[Aggregate]) -> Floats:
    """Candidates x objectives in the study's directions, from finite costs; NaN without a slot."""
    if len(costs) == 0:
        return np.full(costs.shape[1:], np.nan)
    columns = zip(aggregates, np.moveaxis(costs, 2, 0), signs, strict=True)
    return np.column_stack([aggregate(own, sign) for aggregate, own, sign in columns])


def trial_values(
    table: RunTable,
    candidates: Sequence[int],
    aggregates: Sequence[Aggregate],
    unless: Collection[int] = (),
) -> list[list[float] | None]:
    """Each candidate's values over the slots that all of them ran; ``None`` if it has none."""
    if not candidates or not all(table.runs.get(candidate) for candidate in candidates):
        return [None] * len(candidates)
    slots, costs = comparable(table, candidates, unless)
    values = values_of(costs, table.signs, aggregates)
    for objective, aggregate in enumerate(aggregates):
        if aggregate.name == "rank" and len(candidates) == 1 and slots:
            own = mean_rank(table, candidates[0], slots, objective)
            values[0, objective] = table.signs[objective] * own
    return [None if np.isnan(own).any() else own.tolist() for own in values]


def in_order(values: Mapping[int, Sequence[float] | None], signs: Sequence[float]) -> list[int]:
    """The keys, best value first. Ties keep their order, and so do all if one has no value."""
    keys = list(values)
    if not keys or not all(values.values()):
        return keys
    return [keys[index] for index in best_first(np.array([*values.values()]) * signs)]


def mean_rank(table: RunTable, candidate: int, slots: Sequence[int], objective: int) -> float:
    """Among everyone who ran these slots."""
    total = 0.0
    for slot in slots:
        own = table.costs[candidate][slot][objective]
        others = [table.costs[c][slot][objective] for c in table.by_slot[slot]]
        total += 0.5 + sum((cost < own) + (cost == own) / 2 for cost in others)
    return total / len(slots)


def is_feasible(constraints: Mapping[str, float]) -> bool:
    return all(value <= 0 for value in constraints.values())


def worst_values(signs: Sequence[float]) -> list[float]:
    """For an infeasible trial, since the dashboard picks the best by values alone."""
    return [sign * math.inf for sign in signs]


def ahead_of(value: float, stored: float | None, sign: float) -> float:
    """A winner's value, moved just past the best ``stored`` one if that would outrank it.

    Optuna takes the best value for the answer, and a finished trial cannot be changed.
    """
    if stored is None or sign * value < sign * stored:
        return value
    # MySQL and others keep fewer digits than Python does.
    return stored - sign * max(abs(stored) * 1e-12, 1e-300)


def _all_capped(table: RunTable, slot: int) -> bool:
    return all(table.runs[c][slot].status == "capped" for c in table.by_slot[slot])
