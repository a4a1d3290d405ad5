from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from hblemo_sampler._algorithm.box import Array, Axis, Box

#: How far a solver's value may lie outside its range, and off its grid, as solvers' answers do.
RANGE_TOLERANCE, GRID_TOLERANCE = 1e-9, 1e-5


class Space:
    """Translates between one level's named parameters and points of the unit box."""

    def __init__(self, distributions: Mapping[str, BaseDistribution]) -> None:
        self.distributions = dict(distributions)
        self.box = Box([_axis(distribution) for distribution in distributions.values()])
        self._numeric_choices = {
            column: np.array(distribution.choices, dtype=float)
            for column, distribution in enumerate(distributions.values())
            if isinstance(distribution, CategoricalDistribution) and _are_numbers(distribution)
        }

    def params(self, point: Array, *, tidy: bool = False) -> dict[str, Any]:
        """With `tidy`, a value that is a round number but for the box's rounding becomes one."""
        values = self.box.decode(point)
        if tidy:
            size = np.maximum(np.abs(self.box.low), np.abs(self.box.high)).clip(1e-290)
            factor = 10 ** (5 - np.floor(np.log10(size)))
            short = ((values * factor).round() / factor + 0.0).clip(self.box.low, self.box.high)
            is_round = (np.abs(short - values) <= 1e-15 * size) & self.box.continuous
            values = np.where(is_round & (point > 0) & (point < 1), short, values)
        return {
            name: d.to_external_repr(value)
            for (name, d), value in zip(self.distributions.items(), values.tolist(), strict=True)
        }

    def values(self, params: Mapping[str, Any]) -> Array:
        """Optuna's internal values: for a choice, its position."""
        pairs = self.distributions.items()
        return np.array([d.to_internal_repr(params[name]) for name, d in pairs], dtype=float)

    def point(self, params: Mapping[str, Any]) -> Array:
        return self.box.encode(np.clip(self.values(params), self.box.low, self.box.high))

    def draw(self, rng: np.random.Generator) -> dict[str, Any]:
        return self.params(rng.random(self.box.size))

    def as_numbers(self, values: Array) -> Array:
        """Rows of internal values as the follower gets them: numeric choices as themselves."""
        numbers = values.copy()
        for column, choices in self._numeric_choices.items():
            numbers[:, column] = choices[values[:, column].astype(int)]
        return numbers

    def checked(self, row: Sequence[Any]) -> dict[str, Any] | None:
        """A solver's row as parameters; None if a number in it is not finite."""
        params = {}
        for (name, distribution), value in zip(self.distributions.items(), row, strict=True):
            if isinstance(distribution, CategoricalDistribution) and value in distribution.choices:
                params[name] = distribution.choices[distribution.choices.index(value)]
                continue
            try:
                number = math.nan if value is None else float(value)
            except (TypeError, ValueError):
                raise ValueError(f"{value!r} is no value of {name!r}, {distribution}") from None
            if not math.isfinite(number):
                return None
            params[name] = _checked_number(name, distribution, number)
        return params

    def is_same(self, name: str, first: Any, second: Any) -> bool:
        """Whether two values of a variable differ by no more than the unit box's rounding."""
        distribution = self.distributions[name]
        if first is second or first == second:
            return True
        if not isinstance(distribution, FloatDistribution):
            return bool(first != first and second != second)  # NaN is a legal choice.
        rounding = 0.0 if distribution.log else 1e-12 * (distribution.high - distribution.low)
        return math.isclose(first, second, rel_tol=1e-12, abs_tol=rounding)


def _are_numbers(distribution: CategoricalDistribution) -> bool:
    return all(isinstance(choice, Real) for choice in distribution.choices)


def _checked_number(name: str, distribution: BaseDistribution, number: float) -> Any:
    if isinstance(distribution, CategoricalDistribution) and _are_numbers(distribution):
        raise ValueError(f"{number!r} is none of the choices of {name!r}, {distribution.choices}")
    low, high, step = _axis(distribution)[:3]
    allowed = max(RANGE_TOLERANCE * (high - low), GRID_TOLERANCE * step)
    if not low - allowed <= number <= high + allowed:
        raise ValueError(f"{number!r} is outside the bounds of {name!r}, {distribution}")
    nearest = low + round((number - low) / step) * step if step else number
    if abs(nearest - number) > allowed:
        raise ValueError(f"{number!r} lies between the steps of {name!r}, {distribution}")
    # Optuna takes a float within 1e-8 steps of its grid, so such a one need not change.
    if isinstance(distribution, FloatDistribution) and abs(nearest - number) < 0.5e-8 * step:
        nearest = number
    return distribution.to_external_repr(min(max(nearest, low), high))


def _axis(distribution: BaseDistribution) -> Axis:
    if isinstance(distribution, CategoricalDistribution):
        return Axis(0, len(distribution.choices) - 1, step=1, unordered=True)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    return Axis(distribution.low, distribution.high, distribution.step or 0.0, distribution.log)
