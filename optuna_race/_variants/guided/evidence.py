"""From runs on unlike slots to one comparable observation for each candidate."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from optuna_race._core.statistics.ranks import Floats, Mask
from optuna_race._core.variant import Evidence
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
_OUTLIER_WEIGHT, _FAR_OUTLIER_WEIGHT = 0.7, 0.3
_MAX_OUTLIER = 30.0


class Sample(NamedTuple):
    """The runs of some candidates, as flat arrays."""

    who: Indices
    """Positions in the list of candidates."""
    slots: Indices
    """Numbered from 0."""
    costs: Floats
    """Runs x objectives, minimised."""
    capped: Mask
    timed_out: Mask
    instances: Indices
    """One for each slot."""


def window(evidence: Evidence, wanted: Sequence[int] = ()) -> list[int]:
    """The candidates to model: ``wanted``, those that ran last, and an even sample of the rest."""
    latest = evidence.latest_race
    everyone = sorted(latest.keys() & evidence.points.keys(), key=lambda c: (latest[c], c))
    if len(everyone) > WINDOW:
        last_start = len(everyone) - _RECENT - _STRETCH
        starts = np.linspace(0, last_start, (WINDOW - _RECENT) // _STRETCH).astype(int)
        older = [c for start in starts for c in everyone[start : start + _STRETCH]]
        kept = [c for c in [*wanted, evidence.baseline] if c is not None and c in latest]
        everyone = [*{*older, *everyone[-_RECENT:], *kept}]
    return sorted(everyone)


def sample_of(evidence: Evidence, candidates: list[int]) -> Sample:
    own = [sorted(evidence.runs[c])[-_MAX_SLOTS:] for c in candidates]
    pairs = [(c, slot) for c, slots in zip(candidates, own, strict=True) for slot in slots]
    stand_in = {slot: _telling_slot(evidence, slot) for slot in {slot for _, slot in pairs}}
    numbers, slots = np.unique([stand_in[slot] for _, slot in pairs], return_inverse=True)
    status = np.array([evidence.runs[c][slot].status for c, slot in pairs])
    return Sample(
        who=np.repeat(np.arange(len(candidates)), [len(slots) for slots in own]),
        slots=slots,
        costs=np.array([evidence.costs[c][slot] for c, slot in pairs]),
        capped=status == "capped",
        timed_out=status == "timeout",
        instances=np.array([evidence.instance_of[slot] for slot in numbers.tolist()]),
    )


def _telling_slot(evidence: Evidence, slot: int) -> int:
    """A slot on which all gave up is a tie, so it joins one where its instance was solved."""
    if not all_gave_up(evidence, slot):
        return slot
    return max(finished_slots(evidence, evidence.instance_of[slot]), default=slot)


def all_gave_up(evidence: Evidence, slot: int) -> bool:
    return all(
        evidence.runs[c][slot].status in ("timeout", "failed") for c in evidence.by_slot[slot]
    )


def finished_slots(evidence: Evidence, instance: int) -> Iterator[int]:
    for slot in evidence.solved.get(instance, ()):
        if any(evidence.runs[c][slot].status == "ok" for c in evidence.by_slot[slot]):
            yield slot


class Regression:
    """Least squares for ``score = factor * candidate's effect + slot's offset + noise``."""

    def __init__(self, sample: Sample, factors: Floats | None = None) -> None:
        self._who, self._slots = who, slots = sample.who, sample.slots
        self._factors = x = np.ones(len(who)) if factors is None else factors[slots]
        self._shrink = 1 / (np.bincount(slots) + 1 / _OFFSET_VARIANCE)
        incidence = sparse.csr_array((x * np.sqrt(self._shrink)[slots], (slots, who)))
        precision = np.diag(np.bincount(who, x * x)) - (incidence.T @ incidence).toarray()
        if factors is not None:
            # A candidate whose slots all have a factor near 0 is hardly observed.
            precision.flat[:: len(precision) + 1] += 1e-3
        self._noise = inverse(precision)

    def observations(self, scores: Floats) -> Observations:
        centred = scores - (np.bincount(self._slots, scores) * self._shrink)[self._slots]
        totals = np.bincount(self._who, self._factors * centred)
        effects = self._noise @ totals
        residual = max(0.0, float(scores @ centred - totals @ effects))
        return Observations(effects, self._noise, residual, len(scores) - len(effects))


def run_scores(sample: Sample, objective: int, by_size: bool) -> Floats:
    """``by_size`` says that the size of a cost matters, and not only its rank."""
    costs = sample.costs[:, objective]
    ranked, outlying = slot_scores(sample.slots, costs)
    # A capped run is not known to be far behind.
    return np.asarray(ranked + outlying * (~sample.capped if by_size else np.isinf(costs)))


def slot_quantiles(slots: Indices, costs: Floats, shares: list[float]) -> Floats:
    """Shares x slots. Each is one of the slot's own costs."""
    counts = np.bincount(slots)
    places = np.rint(np.outer(shares, counts - 1)).astype(int) + np.cumsum(counts) - counts
    return np.asarray(costs[np.lexsort((costs, slots))][places])


def slot_scores(slots: Indices, costs: Floats) -> tuple[Floats, Floats]:
    """Normal scores of the ranks within each slot, which no instance's scale or offset changes.

    Then an extra score for a cost far beyond the others of its slot, which ranks alone would not
    tell from a narrow last place.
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
    # A failure where others succeed is as far behind as any run can be.
    excess[np.isinf(costs) & np.isfinite(costs[first])] = _MAX_OUTLIER
    beyond = np.log(excess.clip(1, _MAX_OUTLIER))
    back = np.argsort(order)
    return scores[back], (_OUTLIER_WEIGHT * beyond + _FAR_OUTLIER_WEIGHT * beyond**2)[back]
