"""What the user's aggregate makes of an instance, and of a disastrous run.

Both are found by trying the aggregate on changed costs, so any function will do.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from optuna_race._core.runs.aggregates import Aggregate
from optuna_race._core.runs.values import failure_price
from optuna_race._core.statistics.ranks import Floats, Mask
from optuna_race._variants.guided.evidence import Indices, Sample, slot_quantiles

# The spread of a slot is taken from its better runs, which no disaster reaches.
_LOW, _TYPICAL, _HIGH = 0.1, 0.35, 0.6
_NORMAL_DISTANCE = 1.53
# A cost this many spreads beyond them is a disaster. An exponential tail rarely gets there.
_FENCE = 10
_FAIR = 0.7
_TIED_SPREAD = 0.1
_MIN_COMPANY = 4
_MAX_DISASTERS = 24
# The least that a failure is worth, in units of the scores.
_MIN_FAILURE = 30.0


class Stakes(NamedTuple):
    weights: dict[int, float]
    """By instance: how much one unit of score there moves the aggregate. Their mean is 1."""
    disasters: Mask
    """The runs that are far beyond the rest of their slot."""
    telling: Mask
    """Those, and the runs that finished. One that was cut short is no sign of safety."""
    loss: float
    """What a disaster adds to the aggregate, in units of the scores."""
    doubling: float
    """The rise in score that makes a usual cost about twice as large."""


def stakes_of(sample: Sample, objective: int, aggregate: Aggregate, sign: float) -> Stakes | None:
    """``None`` if the slots are too few, or too alike within, to tell."""
    slots, costs = sample.slots, sample.costs[:, objective]
    low, typical, high = slot_quantiles(slots, costs, [_LOW, _TYPICAL, _HIGH])
    # Where most runs gave up, the others show little of the instance.
    unfinished = sample.capped | sample.timed_out | np.isinf(costs)
    n_unfinished = np.bincount(slots, unfinished)
    sizes = np.bincount(slots)
    usable = (n_unfinished < (1 - _HIGH) * (sizes - 1)) & (sizes >= _MIN_COMPANY)
    with np.errstate(all="ignore"):
        own = np.where(usable, (high - low) / _NORMAL_DISTANCE, 0)
    if (own > 0).sum() < 2:
        # Costs that tie show no spread, and a disaster must still count.
        own = np.where(usable, _TIED_SPREAD * np.abs(typical), 0)
    varied = (own > 0) & (own < np.inf)
    if varied.sum() < 2:
        return None
    spread = _spread_by_level(typical[varied], own[varied])

    instances, position = np.unique(sample.instances[usable], return_inverse=True)
    levels = np.array([np.median(typical[usable][position == i]) for i in range(len(instances))])

    def value(costs: Floats) -> float:
        return sign * float(aggregate(costs[:, None], sign)[0])

    def changed(index: int, cost: float) -> float:
        costs = levels.copy()
        costs[index] = cost
        return value(costs) - base

    with np.errstate(all="ignore"):
        base, steps = value(levels), spread(levels)
        # Small enough that no score changes its sign.
        share = min(0.1, 0.5 * np.min(np.abs(levels[levels < 0]) / steps[levels < 0], initial=1))
        gains = np.array([changed(i, c) for i, c in enumerate(levels + share * steps)]) / share
        unit = (value(levels + share * steps) - base) / share
        if not (unit > 0 and np.isfinite(unit) and gains.sum() > 0):
            return None
        weights = _smoothed(gains.clip(0), levels, steps)

        fence = high + _FENCE * np.maximum(own, spread(typical))
        outlying = (costs > fence[slots]) & usable[slots]
        gave_up = (sample.timed_out | np.isinf(costs)) & (n_unfinished < sizes)[slots]
        disasters = ((outlying & _otherwise_good(sample, costs)) | gave_up) & ~sample.capped
        losses = []
        for run in _latest(disasters & usable[slots], slots) or _latest(disasters, slots):
            index = int(np.argsort(levels)[len(levels) // 2])
            if usable[slots[run]]:
                index = int(np.searchsorted(instances, sample.instances[slots[run]]))
            if failed := np.isinf(cost := costs[run]):
                solved = costs[(slots == slots[run]) & np.isfinite(costs)]
                cost = float(failure_price(solved.min(), solved.max()))
            loss = changed(index, cost) * len(levels) / unit
            losses.append(max(loss, _MIN_FAILURE) if failed else loss)
    doubling = float(np.clip(np.median(np.abs(levels) / steps), 1.5, 10))
    loss = float(np.nan_to_num(np.mean(losses), posinf=1e12)) if losses else 0.0
    return Stakes(
        dict(zip(instances.tolist(), weights.tolist(), strict=True)),
        disasters,
        disasters | ~unfinished,
        loss,
        doubling,
    )


def _otherwise_good(sample: Sample, costs: Floats) -> Mask:
    """Runs of candidates that are sometimes good. One that never is needs no model of risk."""
    (fair,) = slot_quantiles(sample.slots, costs, [_FAIR])
    return np.asarray(np.bincount(sample.who, costs <= fair[sample.slots])[sample.who] > 0)


def _latest(runs: Mask, slots: Indices) -> list[int]:
    found = np.flatnonzero(runs)
    return list(found[np.argsort(slots[found], kind="stable")][-_MAX_DISASTERS:].tolist())


def _spread_by_level(levels: Floats, spreads: Floats) -> Callable[[Floats], Floats]:
    """A power law from 0, for noise of one size, to 1, for noise in proportion to the cost."""
    y = np.log(spreads)
    if not ((levels > 0).all() or (levels < 0).all()):
        return lambda at: np.full(len(at), np.exp(np.median(y)))
    x = np.log(np.abs(levels))
    centred = x - x.mean()
    power = np.clip(centred @ y / (centred @ centred + 1e-9), 0, 1)
    offset = np.median(y - power * x)
    return lambda at: np.exp(
        offset + power * np.log(np.abs(at).clip(np.exp(x.min()), np.exp(x.max())))
    )


def _smoothed(gains: Floats, levels: Floats, spreads: Floats) -> Floats:
    """A median or a maximum reacts to one instance, but next time it may be a neighbour."""
    if (gains > 0).mean() < 0.5:
        places = np.argsort(np.argsort(levels, kind="stable")) / len(levels)
        by_place = (places[:, None] - places) / 0.2
        reach = np.abs(levels) / 3 + 3 * spreads
        by_level = (levels[:, None] - levels) / np.minimum.outer(reach, reach)
        gains = np.exp(-(by_place**2 + by_level**2) / 2) @ gains
    return np.asarray(gains / gains.mean())
