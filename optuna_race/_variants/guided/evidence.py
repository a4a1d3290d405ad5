"""From runs on unlike slots to one comparable observation for each candidate."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from optuna_race._core.runs import RunTable
from optuna_race._core.statistics.ranks import Floats
from optuna_race._variants.guided.process import Observations, inverse

Indices = NDArray[np.intp]

WINDOW = 400
"""The most candidates that the model sees. Its cost is cubic in this."""
_RECENT = 272
# Older candidates are kept in stretches, since a run says nothing without others on its slot.
_STRETCH = 16
_MAX_SLOTS = 128
# The variance of a slot's offset, in units of the noise: ranks are relative to the company.
_OFFSET_VARIANCE = 5.0
_OUTLIER_WEIGHT = 0.7
# Enough that a disaster in one run of twenty outweighs a small edge in the others.
_DISASTER_WEIGHT = 0.3
_MAX_OUTLIER = 30.0


def window(table: RunTable, wanted: Sequence[int]) -> list[int]:
    """The candidates to model: ``wanted``, the latest, and an even sample of the rest."""
    everyone = sorted(table.points)
    if len(everyone) > WINDOW:
        last_start = len(everyone) - _RECENT - _STRETCH
        starts = np.linspace(0, last_start, (WINDOW - _RECENT) // _STRETCH).astype(int)
        older = [c for start in starts for c in everyone[start : start + _STRETCH]]
        everyone = sorted({*older, *everyone[-_RECENT:], *wanted})
    return [candidate for candidate in everyone if table.costs[candidate]]


def gather(table: RunTable, candidates: list[int]) -> list[Observations]:
    """Least squares for ``score = candidate's effect + slot's offset + noise``, by objective."""
    runs = [sorted(table.costs[c].items())[-_MAX_SLOTS:] for c in candidates]
    who = np.repeat(np.arange(len(candidates)), [len(own) for own in runs])
    slots = np.unique([slot for own in runs for slot, _ in own], return_inverse=True)[1]
    costs = np.array([cost for own in runs for _, cost in own])
    whole = np.array(
        [
            table.runs[c][slot].status != "capped"
            for c, own in zip(candidates, runs, strict=True)
            for slot, _ in own
        ]
    )

    shrink = 1 / (np.bincount(slots) + 1 / _OFFSET_VARIANCE)
    incidence = sparse.csr_array((np.sqrt(shrink)[slots], (slots, who)))
    noise = inverse(np.diag(np.bincount(who)) - (incidence.T @ incidence).toarray())
    observations = []
    for column in costs.T:
        ranked, outlying = slot_scores(slots, column)
        # A capped run is not known to be a disaster.
        scores = ranked + outlying * whole
        centred = scores - (np.bincount(slots, scores) * shrink)[slots]
        totals = np.bincount(who, centred)
        effects = noise @ totals
        residual = max(0.0, float(scores @ centred - totals @ effects))
        observations.append(Observations(effects, noise, residual, len(who) - len(candidates)))
    return observations


def slot_scores(slots: Indices, costs: Floats) -> tuple[Floats, Floats]:
    """Normal scores of the ranks within each slot, which no instance's scale or offset changes.

    Then an extra score for a cost far beyond the others of its slot: users minimise a mean, and
    ranks alone would not tell a disaster from a narrow last place.
    """
    order = np.lexsort((costs, slots))
    slots, costs = slots[order], costs[order]
    counts = np.bincount(slots)
    size, first = counts[slots], (np.cumsum(counts) - counts)[slots]
    scores = special.ndtri((np.arange(len(slots)) - first + 0.625) / (size + 0.25))
    ties = np.cumsum(np.append(False, (slots[1:] != slots[:-1]) | (costs[1:] != costs[:-1])))
    scores = (np.bincount(ties, scores) / np.bincount(ties))[ties]

    with np.errstate(all="ignore"):
        usual = 2 * (costs[first + np.rint(0.7 * (size - 1)).astype(int)] - costs[first])
        excess = np.where((usual > 0) & (usual < np.inf), (costs - costs[first]) / usual, 1)
    beyond = np.log(excess.clip(1, _MAX_OUTLIER))
    # A failure where others succeed is the worst of disasters.
    beyond[np.isinf(costs) & np.isfinite(costs[first])] = np.log(_MAX_OUTLIER)
    extra = _OUTLIER_WEIGHT * beyond + _DISASTER_WEIGHT * beyond**2
    back = np.argsort(order)
    return scores[back], extra[back]
