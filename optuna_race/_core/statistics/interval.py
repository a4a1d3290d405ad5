"""A paired confidence interval for the difference between two candidates' values."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from optuna_race._core.statistics.ranks import Floats

CONSTRAINT_CONFIDENCE = 0.98
"""With which a winner keeps each constraint."""
_RESAMPLES = 400
# Fewer instances say too little about instances at large, so the interval is then about seeds.
_MIN_INSTANCES = 5


def margin_of_error(
    statistic: Callable[[NDArray[np.intp]], Floats],
    instance_of: NDArray[Any],
    confidence: float,
    rng: np.random.Generator,
) -> Floats:
    """Half the width of an interval around ``statistic(rows)``, taken over all rows.

    It is Student's quantile times a bootstrap standard error: the paired t-interval when the
    statistic is a difference of means, and as valid for a user's median or geometric mean.
    Repeats of an instance are resampled together, since they are not independent evidence.
    """
    rows = np.arange(len(instance_of))
    units = [rows[instance_of == instance] for instance in np.unique(instance_of)]
    if len(units) < _MIN_INSTANCES:
        units = list(rows[:, None])
    n = len(units)
    if n < 2:
        return np.full_like(statistic(rows), math.inf)
    resamples = rng.integers(n, size=(_RESAMPLES, n))
    estimates = np.array([statistic(np.concatenate([units[i] for i in r])) for r in resamples])
    error = estimates.std(axis=0, ddof=1) * math.sqrt(n / (n - 1))
    return np.asarray(special.stdtrit(n - 1, (1 + confidence) / 2) * error)


def upper_bound(values: Sequence[float]) -> float:
    """What the mean behind these is at most, with good confidence."""
    if len(values) < 2:
        return max(values, default=math.inf)
    error = np.std(values, ddof=1) / math.sqrt(len(values))
    return float(np.mean(values) + special.stdtrit(len(values) - 1, CONSTRAINT_CONFIDENCE) * error)
