from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import moocore
import numpy as np
from optuna.distributions import FloatDistribution
from optuna.trial import BaseTrial

from hblemo_sampler._algorithm.box import Array
from hblemo_sampler._problem import BilevelProblem

Range = tuple[float, float] | FloatDistribution


class Benchmark(ABC):
    """A bilevel test problem: an Optuna objective that knows its own solution.

    The variables are `y1, y2, ...` and `x1, x2, ...`; a lone upper variable is `y`.
    """

    _direction: Literal["minimize", "maximize"] = "minimize"
    _n_objectives = 2
    _is_follower_constrained = False

    def __init__(self, upper: Sequence[Range], lower: Sequence[Range]) -> None:
        self._upper, self._lower = _named("y", upper), _named("x", lower)
        self.directions = [self._direction] * self._n_objectives
        self.problem = BilevelProblem(
            self._upper,
            self._lower,
            self._follower_by_name,
            self._constraints_by_name if self._is_follower_constrained else None,
        )

    def __call__(self, trial: BaseTrial) -> float | tuple[float, ...]:
        params = {
            name: trial.suggest_float(name, d.low, d.high, step=d.step)
            for name, d in (self._upper | self._lower).items()
        }
        values, constraints = self._leader(*self._split(params))
        for number, constraint in enumerate(constraints, start=1):
            trial.set_constraint(f"G{number}", constraint)
        return tuple(map(float, values)) if len(values) > 1 else float(values[0])

    def front(self, n: int = 1000) -> Array:
        """`n` evenly spread points of the true front, as rows. With one objective, the optimum."""
        if n < 1:
            raise ValueError(f"`n` must be at least 1, but got {n!r}.")
        points = self._optima(np.linspace(0.0, 1.0, max(20_001, 10 * n)))
        if self._n_objectives == 1:
            return points
        points = moocore.filter_dominated(points, maximise=self._direction == "maximize")
        points = points[np.argsort(points[:, 0])]
        steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
        # A jump between two pieces of the front adds nothing to its length.
        steps[steps > 50 * np.median(steps)] = np.median(steps)
        length = np.concatenate([[0.0], np.cumsum(steps)])
        return np.asarray(points[np.searchsorted(length, np.linspace(0.0, length[-1], n))])

    def reply_error(self, params: Mapping[str, Any]) -> float:
        """The mean squared distance, per lower variable, to the follower's Pareto set."""
        y, x = self._split(params)
        return float(np.mean((x - self._nearest_reply(y, x)) ** 2))

    @abstractmethod
    def _leader(self, y: Array, x: Array) -> tuple[Sequence[float], Sequence[float]]:
        """The leader's objectives and constraints (feasible at <= 0) at one point."""

    @abstractmethod
    def _follower(self, y: Array, x: Array) -> Sequence[Array]:
        """The follower's objectives. `x[i]` holds variable `i` of every point."""

    def _constraints(self, y: Array, x: Array) -> Sequence[Array]:
        return []

    @abstractmethod
    def _optima(self, t: Array) -> Array:
        """Leader's values that include the front, traced as `t` goes from 0 to 1."""

    @abstractmethod
    def _nearest_reply(self, y: Array, x: Array) -> Array:
        """The point of the follower's Pareto set for `y` that is nearest to `x`."""

    def _split(self, params: Mapping[str, Any]) -> tuple[Array, Array]:
        return self._y(params), np.array([params[name] for name in self._lower])

    def _y(self, params: Mapping[str, Any]) -> Array:
        return np.array([params[name] for name in self._upper])

    def _follower_by_name(self, y: dict[str, Any], x: Array) -> Array:
        return np.array(self._follower(self._y(y), x.T)).T

    def _constraints_by_name(self, y: dict[str, Any], x: Array) -> Array:
        return np.array(self._constraints(self._y(y), x.T)).T


def _named(letter: str, ranges: Sequence[Range]) -> dict[str, FloatDistribution]:
    names = [f"{letter}{i + 1}" for i in range(len(ranges))] if len(ranges) > 1 else [letter]
    return {
        name: FloatDistribution(*bounds) if isinstance(bounds, tuple) else bounds
        for name, bounds in zip(names, ranges, strict=True)
    }


def on_lower_left_arc(offset: Array, radius: float) -> Array:
    """The nearest point of the quarter circle on which neither coordinate is positive."""
    inward = np.minimum(offset, 0.0)
    if not inward.any():
        inward[offset.argmin()] = -1.0
    return np.asarray(radius * inward / np.linalg.norm(inward))
