"""A finalist that does not crash, in case the search has settled where all candidates do.

A slot on which everyone fails is a tie to the model, so nothing else leads out of such a region.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from optuna_race._core.variant import Evidence
from optuna_race._variants.guided.layout import Layout

_MOST = 0.6


def troubled_instances(evidence: Evidence) -> list[int]:
    """Those on which most runs failed, on their latest slot or on all."""
    failures: dict[int, list[list[bool]]] = {}
    for slot, ran in sorted(evidence.by_slot.items()):
        failed = [evidence.runs[c][slot].status == "failed" for c in ran]
        failures.setdefault(evidence.instance_of[slot], []).append(failed)
    return [
        instance
        for instance, slots in sorted(failures.items())
        if max(np.mean(slots[-1]), np.concatenate(slots).mean()) > _MOST
    ]


def most_reliable(evidence: Evidence, instances: list[int], ranking: Sequence[int]) -> list[int]:
    """At most one who has never failed: the best of those who solved most of these instances.

    If nobody solved one, it is the candidate farthest from all who failed there.
    """
    met = {
        c: [run.status for run in evidence.runs[c].values() if run.instance in instances]
        for c in ranking
    }
    clean = [c for c in ranking if all(run.status == "ok" for run in evidence.runs[c].values())]
    failed = [c for c in ranking if "failed" in met[c]]
    if not clean or not failed:
        return []
    if any(met[c] for c in clean):
        return [max(clean, key=lambda c: len(_met(evidence, c) & set(instances)))]
    layout = Layout(evidence.axes, [evidence.points[c] for c in [*clean, *failed]])
    rows = np.nan_to_num(layout.rows, nan=0.5)
    nearest = cdist(rows[: len(clean)], rows[len(clean) :]).min(axis=1)
    return [clean[int(nearest.argmax())]]


def _met(evidence: Evidence, candidate: int) -> set[int]:
    return {run.instance for run in evidence.runs[candidate].values()}
