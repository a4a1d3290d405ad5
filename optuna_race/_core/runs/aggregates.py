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
# Skewed, so that no two usual aggregates agree on them.
_SAMPLES = (np.array([1.0, 2.0, 4.5, 8.0, 31.0]), np.geomspace(0.3, 900, 24) + 0.2)


class Aggregate(NamedTuple):
    """``name`` is one of ``NAMES`` if the function behaves like that one, and else ``CUSTOM``."""

    name: str
    function: Callable[[Floats], Any]

    def __call__(self, costs: Floats, sign: float) -> Floats:
        """Each candidate's value in the study's direction, from finite slots x candidates."""
        if self.name == "rank":
            return sign * mean_ranks(costs)
        return np.array([float(self.function(column)) for column in sign * costs.T])


def aggregate_of(option: AggregateOption) -> Aggregate:
    if callable(option):
        return Aggregate(_recognised(option), option)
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


def _recognised(function: Callable[[Floats], Any]) -> str:
    try:
        answers = [float(function(sample.copy())) for sample in _SAMPLES]
    except Exception:  # It may be made for costs of another range or number.
        return CUSTOM
    for name, known in _FUNCTIONS.items():
        pairs = zip(answers, map(known, _SAMPLES), strict=True)
        if all(math.isclose(*pair, rel_tol=1e-9) for pair in pairs):
            return name
    return CUSTOM
