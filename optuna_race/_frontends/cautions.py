"""Warnings about costs that are unlikely to mean what the user thinks."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from optuna_race._core.log import Wording, logger
from optuna_race._core.runs.evidence import Evidence
from optuna_race._core.runs.table import RunTable
from optuna_race._model.model import can_model
from optuna_race._model.regression import rough_levels
from optuna_race._model.sample import sample_of, window

# Ties are judged early, since candidates become alike as the search narrows.
_FIRST_LOOK = 60
_MOST = 0.6
# Right-or-wrong scores tie by nature.
_NEARLY_ALL = 0.95
_MIN_COMPANY = 4
_FAR_ABOVE = 5
_MANY_INSTANCES = 40
_OTHER_AGGREGATES = Wording(
    ' With aggregate="geometric" or "rank", every instance counts alike.',
    " With a scenario's --aggregate geometric or rank, every instance counts alike.",
)


class Cautions:
    """Each is given once at most."""

    def __init__(self, n_runs: int, names: Sequence[str]) -> None:
        self._names = names
        self._ties_pending, self._sizes_pending = n_runs < _FIRST_LOOK, True
        self._next_look = max(_FIRST_LOOK, n_runs + 1)

    def check(self, table: Evidence, ending: bool = False) -> None:
        if table.n_runs < self._next_look and not ending:
            return
        self._next_look = 2 * table.n_runs
        if self._ties_pending:
            self._ties_pending = False
            _check_ties(table)
        met_enough = ending or len(table.solved) >= min(len(self._names), _MANY_INSTANCES)
        means = [i for i, found in enumerate(table.terms.aggregates) if found.name == "mean"]
        for objective in means if met_enough and self._sizes_pending and can_model(table) else ():
            if found := _dominant(table, objective, len(self._names)):
                self._sizes_pending = False
                names = " and ".join(repr(self._names[instance]) for instance in found[0])
                logger.warning(
                    "About %s of the mean cost comes from %s, so the winner will suit that above "
                    "all.%s",
                    f"{found[1]:.0%}",
                    names,
                    _OTHER_AGGREGATES,
                )
                return


def _check_ties(table: RunTable) -> None:
    slots = [
        Counter(table.costs[c][slot] for c in ran if table.runs[c][slot].status != "capped")
        for slot, ran in table.by_slot.items()
        if table.instance_of[slot] in table.solved
    ]
    slots = [counts for counts in slots if counts.total() >= _MIN_COMPANY]
    n_runs, n_tied = sum(map(Counter.total, slots)), sum(max(c.values()) for c in slots)
    right_or_wrong = all(abs(c) in (0, 1) for counts in slots for cost in counts for c in cost)
    if n_tied > (_NEARLY_ALL if right_or_wrong else _MOST) * n_runs:
        logger.warning(
            f"{n_tied / n_runs:.0%} of the runs tie exactly with others on their instance, so the "
            "race has little to go by. This usually means that the target's time limit is too "
            "short, or that the instances are too easy."
        )


def _dominant(table: Evidence, objective: int, n_instances: int) -> tuple[list[int], float] | None:
    """The one or two instances that make up most of the mean, and their share."""
    sample = sample_of(table, window(table))
    costs = np.abs(sample.costs[:, objective])
    if not (known := costs > 0).any():
        return None
    # The first instances meet worse candidates than the later ones, which is no fault of theirs.
    levels, errors = rough_levels(sample, np.log(np.where(known, costs, 1)), known.astype(float))
    counts = np.bincount(sample.instance_of[sample.slot], known)
    totals = np.bincount(sample.instance_of, levels * np.bincount(sample.slot, known))
    levels = totals / np.maximum(counts, 1.0)
    # Nor is the luck of their few runs.
    doubt = 2 * errors[known].std() / np.sqrt(np.maximum(counts, 1))
    levels -= (levels - np.median(levels)).clip(-doubt, doubt)
    sizes = dict(zip(sample.instances, np.exp(levels - levels.max()).tolist(), strict=True))
    largest = sorted(sizes, key=lambda instance: -sizes[instance])
    for count in (2, 1):
        top, rest = ([sizes[i] for i in part] for part in (largest[:count], largest[count:]))
        if len(rest) > count and min(top) > _FAR_ABOVE * max(rest) / count > 0:
            # Instances that have not been met are taken to be like the rest.
            share = sum(top) / (sum(top) + sum(rest) / len(rest) * (n_instances - count))
            if share > _MOST and min(top) > max(top) / _FAR_ABOVE:
                return sorted(largest[:count]), share
    return None
