"""Adaptive capping: stop a run once it can no longer keep up with the elites."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

_STATISTICS = {"median": np.median, "mean": np.mean, "best": np.min, "worst": np.max}


@dataclass(frozen=True, kw_only=True)
class Capping:
    """How tightly ``optimize(capping=...)`` bounds the runs of new candidates.

    Args:
        statistic: How the elites' total times become the one to keep up with.
        slack: A candidate may take this many times as long. By default 1, as in irace, and 3
            under the variant ``guided``, which judges on far fewer slots.
        digits: Round bounds up to this many decimals, for targets that take whole seconds.
        min_time: The shortest time that the target can measure; added to every bound.
    """

    statistic: Literal["median", "mean", "best", "worst"] = "median"
    slack: float | None = None
    digits: int | None = None
    min_time: float = 0.0

    def __post_init__(self) -> None:
        if self.statistic not in _STATISTICS:
            raise ValueError(
                f"`statistic` must be one of {list(_STATISTICS)}, but is {self.statistic!r}."
            )
        if self.slack is not None and not self.slack >= 1:
            raise ValueError(f"`slack` must be at least 1, but is {self.slack!r}.")
        if not self.min_time >= 0:
            raise ValueError(f"`min_time` must not be negative, but is {self.min_time!r}.")


class Limits(NamedTuple):
    """What a race's runs may take."""

    slack: float | None = 1.0
    """Under capping, the variant's own slack; ``None`` gives every run the whole cutoff."""
    ceiling: float | None = None
    """Under capping, the highest bound of any run, the elites' included."""
    time_share: float | None = None
    """The race is cut short once the study has spent this share of its target time."""


class TimeBudget(NamedTuple):
    capping: Capping
    cutoff: float
    spent: float
    total: float


def allowance(capping: Capping, elite_times: NDArray[np.float64]) -> float:
    """The total time that a candidate may take on the slots (rows) of ``elite_times``."""
    statistic = _STATISTICS[capping.statistic]
    total = float(statistic(elite_times.sum(axis=0)))  # type: ignore[operator]
    # A hair more, so that a candidate exactly as fast as the elites is not capped.
    return (capping.slack or 1) * total * (1 + 1e-9) + capping.min_time


def bound(capping: Capping, allowed: float, used: float, n_slots: int, cutoff: float) -> float:
    """The bound for the last of ``n_slots`` runs, after the others took ``used``."""
    left = allowed - used if allowed > used else allowed / n_slots
    return min(rounded_up(capping, left), cutoff) if left > 0 else cutoff


def rounded_up(capping: Capping, time: float) -> float:
    if capping.digits is None:
        return time
    return float(math.ceil(time * 10**capping.digits) / 10**capping.digits)
