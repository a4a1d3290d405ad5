"""One run of a race. Workers import this module, so it leaves Optuna alone."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from neatgp_objective import benchmarks
from neatgp_objective._checks import checked_data, checked_inputs
from neatgp_objective._engine.jit import Floats
from neatgp_objective._evolve import evolve, rmse
from optuna_race import Result

Split = tuple[Floats, Floats, Floats, Floats]
# A benchmark's name, (X, y), or (X_train, y_train, X_test, y_test).
Problem = str | tuple[Floats, ...]

_HELD_OUT = 4  # one row in this many

# All the candidates of a race meet one slot after another.
_load = functools.lru_cache(maxsize=2)(benchmarks.load)


def checked_problem(problem: object) -> Problem:
    if isinstance(problem, str):
        _load(problem, 0)
        return problem
    return _checked_arrays(problem)


def _checked_arrays(problem: object) -> tuple[Floats, ...]:
    if not isinstance(problem, tuple | list) or len(problem) not in (2, 4):
        raise ValueError(
            "A problem is a benchmark's name, (X, y), or (X_train, y_train, X_test, y_test); got "
            f"{problem!r:.60}. A single problem also goes in a list."
        )
    X, y = checked_data(*problem[:2])
    if len(problem) == 4:
        return X, y, *checked_data(checked_inputs(problem[2], X.shape[1]), problem[3])
    if len(y) < _HELD_OUT:
        raise ValueError(f"{len(y)} rows are too few to hold out a test set; give {_HELD_OUT}.")
    return X, y


def split_of(problem: object, seed: int) -> Split:
    """The data of a slot, which is the same for every candidate."""
    if isinstance(problem, str):
        return _load(problem, seed)
    X, y, *test = _checked_arrays(problem)
    if test:
        return X, y, test[0], test[1]
    held_out = np.random.default_rng(seed).permutation(len(y)) < len(y) // _HELD_OUT
    return X[~held_out], y[~held_out], X[held_out], y[held_out]


@dataclass(frozen=True)
class RunNeatGP:
    options: Mapping[str, Any]
    with_size: bool

    def __call__(self, config: Mapping[str, Any], problem: object, seed: int) -> Result:
        X, y, X_test, y_test = split_of(problem, seed)
        result = evolve(X, y, seed=seed, **{**self.options, **config})
        return Result(
            (result.train_rmse, result.mean_size) if self.with_size else result.train_rmse,
            metrics={
                "test_rmse": rmse(result.predict(X_test), y_test),
                "mean_size": result.mean_size,
            },
        )
