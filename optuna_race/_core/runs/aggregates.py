"""How a candidate's costs on many slots become one value."""

import math
import warnings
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
_TITLES = {"median": "median", "geometric": "geometric mean", "rank": "mean rank"}
# Skewed, so that no two usual aggregates agree. A threshold or a clip may lie at any size and sign.
_SPREAD = np.geomspace(1, 1000, 1500) + 0.01
_SAMPLES = [_SPREAD[::200], *(s * 1000.0**n * _SPREAD for n in range(-3, 4) for s in (1, -1))]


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
        with warnings.catch_warnings(action="ignore"):
            values = [self._or_nan(costs) for costs in _SAMPLES]
        return [value if math.isfinite(value) else str(value) for value in values]

    def _or_nan(self, costs: Floats) -> float:
        try:
            return float(self(costs[:, None], 1.0)[0])
        except Exception:  # It may be made for costs of another range or number.
            return math.nan


def title_of(name: str) -> str:
    """The mean stands in for a user's own function."""
    return _TITLES.get(name, "mean")


def measure_of(name: str) -> str:
    """What a table calls the values of this aggregate."""
    return "value" if name == CUSTOM else title_of(name) + " cost" * (name != "rank")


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
