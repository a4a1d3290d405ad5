"""How a candidate's costs on many slots become one value."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from optuna_race._core.statistics.ranks import Floats, mean_ranks

AggregateOption = str | Callable[[Floats], Any]

CUSTOM = "custom"


def _geometric_mean(costs: Floats) -> float:
    with np.errstate(divide="ignore"):
        return float(np.exp(np.log(costs).mean()))


_FUNCTIONS: dict[str, Callable[[Floats], Any]] = {
    "mean": np.mean,
    "median": np.median,
    "geometric": _geometric_mean,
}
NAMES = (*_FUNCTIONS, "rank")
# Skewed, so that no two usual aggregates agree on it.
_SAMPLE = np.geomspace(0.03, 900, 24) + 0.01


class Aggregate(NamedTuple):
    """``name`` is one of ``NAMES``, or ``CUSTOM`` for a function of the user's."""

    name: str
    function: Callable[[Floats], Any]

    def __call__(self, costs: Floats, sign: float) -> Floats:
        """Each candidate's value in the study's direction, from finite slots x candidates."""
        if self.name == "rank":
            return sign * mean_ranks(costs)
        return np.array([float(self.function(column)) for column in sign * costs.T])

    def signature(self) -> list[float | str]:
        """What a study stores, to notice when it is given another aggregate."""
        try:
            values = [float(self(costs[:, None], 1.0)[0]) for costs in (_SAMPLE, _SAMPLE[:7])]
        except Exception as error:  # It may be made for costs of another range or number.
            return [type(error).__name__]
        return [value if math.isfinite(value) else str(value) for value in values]


def aggregate_of(option: AggregateOption) -> Aggregate:
    if callable(option):
        return Aggregate(CUSTOM, option)
    if option not in NAMES:
        raise ValueError(
            f"`aggregate` must be a function or one of {list(NAMES)}, but is {option!r}."
        )
    return Aggregate(option, _FUNCTIONS.get(option, np.mean))


def stored_aggregate(name: str) -> Aggregate:
    """A user's own function cannot be stored, so the mean stands in for it."""
    return Aggregate(name, _FUNCTIONS.get(name, np.mean))


def for_directions(aggregates: Aggregate | list[Aggregate], count: int) -> Sequence[Aggregate]:
    if isinstance(aggregates, Aggregate):
        return [aggregates] * count
    if len(aggregates) != count:
        raise ValueError(
            f"`aggregate` has {len(aggregates)} functions, but the study has {count} "
            "direction(s). Give one function, or one for each direction."
        )
    return aggregates
