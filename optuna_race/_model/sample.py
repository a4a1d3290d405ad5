"""The runs that the model sees, as flat arrays."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.statistics.ranks import Floats, Indices, Mask

# The model's cost is cubic in its candidates. It sees the latest, and stretches of the others,
# since a run says nothing without those on its slot.
_WINDOW, _LATEST, _STRETCH = 320, 208, 16
_MAX_RUNS = 60_000


class Sample(NamedTuple):
    """Candidates, slots and instances are numbered from 0."""

    who: Indices
    slot: Indices
    instance_of: Indices
    """By slot."""
    instances: list[int]
    """The study's own number of each."""
    costs: Floats
    """Runs x (objectives, then constraints). The bound of a run that gave up; NaN if it failed."""
    gave_up: Mask
    capped: Mask
    rejected: Mask


def window(evidence: Evidence, wanted: Collection[int | None] = ()) -> list[int]:
    """The candidates to model, the ``wanted`` among them."""
    latest = evidence.latest_race
    ran = sorted(latest.keys() & evidence.points.keys(), key=lambda c: (latest[c], c))
    if len(ran) <= _WINDOW:
        return sorted(ran)
    starts = np.linspace(0, len(ran) - _LATEST - _STRETCH, (_WINDOW - _LATEST) // _STRETCH)
    older = [c for start in starts.astype(int) for c in ran[start : start + _STRETCH]]
    return sorted({*older, *ran[-_LATEST:], *(c for c in ran if c in wanted)})


def sample_of(evidence: Evidence, candidates: list[int]) -> Sample:
    """An instance that nobody has solved says nothing about anyone, and is left out."""
    runs = [
        run
        for candidate in candidates
        for _, run in sorted(evidence.runs[candidate].items())[-_MAX_RUNS // len(candidates) :]
        if run.instance in evidence.solved and run.status != "unscored"
    ]
    slots, slot = np.unique([run.slot for run in runs], return_inverse=True)
    instances, instance_of = np.unique(
        [evidence.instance_of[number] for number in slots.tolist()], return_inverse=True
    )
    costs = np.array([evidence.measures(run) for run in runs])
    costs[np.isinf(costs)] = np.nan
    status = np.array([run.status for run in runs])
    gave_up = np.isin(status, ["timeout", "capped"]) & (evidence.terms.cutoff is not None)
    gave_up &= ~np.isnan(costs[:, 0])
    costs[gave_up, 0] = [runs[i].bound or evidence.terms.cutoff for i in np.flatnonzero(gave_up)]
    who = np.searchsorted(candidates, [run.candidate for run in runs])
    marks = gave_up, status == "capped", status == "rejected"
    return Sample(who, slot, instance_of, instances.tolist(), costs, *marks)
