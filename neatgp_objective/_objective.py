from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
from optuna.study import StudyDirection
from optuna.trial import BaseTrial

from neatgp_objective import benchmarks
from neatgp_objective._checks import checked_options
from neatgp_objective._engine.jit import Floats
from neatgp_objective._evolve import evolve
from neatgp_objective._run import Problem, RunNeatGP, checked_problem, split_of
from optuna_race import RaceObjective

# Table 1 of Trujillo et al. (2020).
RANGES = {"p_crossover": (0.0, 1.0), "beta": (0.0, 1.0), "h": (0.05, 0.4), "p_worst": (0.2, 0.8)}
SETS = {"easy": benchmarks.EASY, "hard": benchmarks.HARD}

_DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(evolve).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY and name != "seed"
}
# An error this far below the target's spread counts as an exact fit. Otherwise the rounding noise
# of one solved problem, 1e-16 or 0, would outweigh all the other problems.
_SOLVED = 1e-4


class NeatGPObjective(RaceObjective):
    """Tune neat-GP's ``p_crossover``, ``beta``, ``h`` and ``p_worst`` over regression problems.

    A run's cost is its training RMSE, and its metrics are ``test_rmse`` and ``mean_size``. A
    trial's value is the geometric mean of its errors, so that halving the error counts the same
    on every problem.

    Example:
        >>> import optuna, optuna_race
        >>> objective = NeatGPObjective("easy")
        >>> study = optuna.create_study(
        ...     sampler=optuna_race.RaceSampler(seed=0), pruner=optuna_race.FriedmanPruner()
        ... )
        >>> optuna_race.optimize(study, objective, max_runs=50)

    Args:
        problems: ``"easy"``, ``"hard"``, or a list of benchmark names, ``(X, y)`` pairs and
            ``(X_train, y_train, X_test, y_test)`` tuples. Each slot draws a benchmark's data anew,
            and holds out a random quarter of a pair's rows for the test error.
        with_size: Race on the mean tree size too. Give the study :attr:`directions`.
        n_slots: The length of a race, as for :class:`optuna_race.RaceObjective`.
        **options: Fixed arguments of :func:`evolve`, such as ``population_size``.

    Attributes:
        directions: For ``optuna.create_study``.
        MANUAL: The setting that neat-GP's authors chose by hand.
    """

    MANUAL: ClassVar[Mapping[str, float]] = MappingProxyType({k: _DEFAULTS[k] for k in RANGES})

    def __init__(
        self,
        problems: str | Iterable[Any] = "easy",
        *,
        with_size: bool = False,
        n_slots: int | None = None,
        **options: Any,
    ) -> None:
        _check_fixed_options(options)
        instances = _checked_problems(problems)
        mean_error = functools.partial(geometric_mean, floor=error_floor(instances))
        super().__init__(
            _suggest,
            RunNeatGP(options, with_size),
            instances,
            n_slots=n_slots,
            aggregate=[mean_error, np.mean] if with_size else mean_error,
        )
        self.directions = [StudyDirection.MINIMIZE] * (2 if with_size else 1)
        fixed = _DEFAULTS | options
        # As plain JSON, so that a resumed study can compare them.
        kept = {
            n: np.asarray(fixed[n]).tolist() for n in sorted(fixed.keys() - {*RANGES, "cache_mb"})
        }
        self._problem = replace(self._problem, fixed_options=kept)


def geometric_mean(errors: Floats, floor: float) -> float:
    return float(np.exp(np.log(np.maximum(errors, floor)).mean()))


def error_floor(problems: Iterable[Problem]) -> float:
    spreads = [float(split_of(problem, 0)[1].std()) for problem in problems]
    return _SOLVED * min(filter(None, spreads), default=1.0)


def _suggest(trial: BaseTrial) -> dict[str, float]:
    return {name: trial.suggest_float(name, *bounds) for name, bounds in RANGES.items()}


def _checked_problems(problems: str | Iterable[Any]) -> list[Problem]:
    if isinstance(problems, str):
        if problems not in SETS:
            raise ValueError(
                f"problems must be 'easy', 'hard' or a list such as ['Koza-1'], got {problems!r}."
            )
        return list(SETS[problems])
    checked = []
    for index, problem in enumerate(problems):
        try:
            checked.append(checked_problem(problem))
        except ValueError as error:
            raise ValueError(f"problems[{index}]: {error}") from None
    if not checked:
        raise ValueError("problems is empty. Give at least one benchmark name or (X, y) pair.")
    return checked


def _check_fixed_options(options: Mapping[str, Any]) -> None:
    allowed = [name for name in _DEFAULTS if name not in RANGES]
    for name in options:
        if name not in allowed:
            raise TypeError(f"{name!r} cannot be fixed. The options are {', '.join(allowed)}.")
    for p_worst in RANGES["p_worst"]:
        arguments: dict[str, Any] = {**_DEFAULTS, **options, "p_worst": p_worst}
        checked_options(**arguments)
