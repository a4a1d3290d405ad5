"""What a study's pruner means for a race."""

import abc
import contextlib
import copy
import platform
from collections.abc import Callable, Sequence
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from optuna import Study
from optuna.pruners import BasePruner, NopPruner

from optuna_race._core.lockstep.race import Rule
from optuna_race._core.runs.aggregates import Aggregate
from optuna_race._core.statistics.elimination import Elimination
from optuna_race._core.statistics.ranks import Floats, Mask, mean_ranks
from optuna_race._core.variant import SamplerSettings
from optuna_race._study import stored

_FIRST_TEST_UNDER_OTHER_SAMPLERS = 3
# A screening test may err so many times as often, up to this rate.
_SCREENING_FACTOR, _MOST_ERRORS = 10, 0.5


class RacingPruner(BasePruner):
    """One of this package's pruners."""

    confidence: float

    @abc.abstractmethod
    def survivors(self, costs: ArrayLike) -> Mask: ...

    @property
    @abc.abstractmethod
    def _elimination(self) -> Elimination: ...


def schedule_of(study: Study, settings: SamplerSettings | None, block_size: int) -> tuple[int, int]:
    """The slots before the first test, and between tests."""
    usual = settings.variant.first_test if settings else _FIRST_TEST_UNDER_OTHER_SAMPLERS
    first_test = getattr(study.pruner, "first_test", None) or usual
    return int(first_test) * block_size, int(getattr(study.pruner, "each_test", 1)) * block_size


def rule_of(pruner: BasePruner) -> Rule:
    if isinstance(pruner, NopPruner):
        return Rule(lambda costs: np.ones(costs.shape[1], dtype=bool), mean_ranks)
    if not hasattr(pruner, "survivors"):
        raise ValueError(
            f"A lock-step race cannot use {type(pruner).__name__}, which judges one trial at a "
            "time (Optuna installs MedianPruner when given none). Pass "
            "`pruner=optuna_race.FriedmanPruner()` to `create_study`."
        )
    return Rule(pruner.survivors, _elimination_of(pruner).scores, _screening(pruner))


def _screening(pruner: BasePruner) -> Callable[[Floats], Mask] | None:
    if not isinstance(pruner, RacingPruner):
        return None
    lenient, usual = copy.copy(pruner), pruner.confidence
    lenient.confidence = min(usual, 1 - min(_MOST_ERRORS, _SCREENING_FACTOR * (1 - usual)))
    return lenient.survivors


def method_of(study: Study, aggregates: Sequence[Aggregate] | None) -> dict[str, Any]:
    """What a reader needs in order to get the same answers, whatever pruner it has itself."""
    method = stored.elimination_record(_elimination_of(study.pruner)) | {"versions": _versions()}
    return method | ({"aggregates": [a.name for a in aggregates]} if aggregates else {})


@cache
def _versions() -> dict[str, str]:
    """For the report, which may be written elsewhere and later."""
    found = {"Python": platform.python_version()}
    for package in ("optuna-race", "optuna", "numpy", "scipy"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def _elimination_of(pruner: BasePruner) -> Elimination:
    return pruner._elimination if isinstance(pruner, RacingPruner) else Elimination()
