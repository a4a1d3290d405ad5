"""Warnings about costs that are unlikely to mean what the user thinks."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from optuna_race._core.log import Wording, logger
from optuna_race._core.runs.aggregates import Aggregate
from optuna_race._core.runs.table import RunTable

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

    def __init__(
        self, table: RunTable, aggregates: Sequence[Aggregate], names: Sequence[str]
    ) -> None:
        self._names = names
        self._ties_pending = table.n_runs < _FIRST_LOOK
        self._means = [index for index, found in enumerate(aggregates) if found.name == "mean"]
        self._next_look = max(_FIRST_LOOK, table.n_runs + 1)

    def check(self, table: RunTable, ending: bool = False) -> None:
        if table.n_runs < self._next_look and not ending:
            return
        self._next_look = 2 * table.n_runs
        if self._ties_pending:
            self._ties_pending = False
            _check_ties(table)
        met_enough = ending or len(table.solved) >= min(len(self._names), _MANY_INSTANCES)
        for objective in self._means if met_enough else ():
            if found := _dominant(table, objective, len(self._names)):
                self._means = []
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


def _dominant(table: RunTable, objective: int, n_instances: int) -> tuple[list[int], float] | None:
    """The one or two instances that make up most of the mean, and their share."""
    sizes = {}
    for instance, slots in table.solved.items():
        costs = table.array([slot := max(slots)], table.by_slot[slot])[0, :, objective]
        sizes[instance] = abs(float(np.median(costs[np.isfinite(costs)])))
    largest = sorted(sizes, key=lambda instance: -sizes[instance])
    for count in (2, 1):
        top, rest = ([sizes[i] for i in part] for part in (largest[:count], largest[count:]))
        if len(rest) > count and min(top) > _FAR_ABOVE * max(rest) / count > 0:
            # Instances that have not been met are taken to be like the rest.
            share = sum(top) / (sum(top) + sum(rest) / len(rest) * (n_instances - count))
            if share > _MOST and min(top) > max(top) / _FAR_ABOVE:
                return sorted(largest[:count]), share
    return None
