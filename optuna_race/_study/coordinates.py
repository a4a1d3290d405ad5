"""Optuna's distributions as the unit axes that proposals work on."""

import math
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from optuna_race._core.runs.table import Axis, Point

_Numeric = FloatDistribution | IntDistribution


def n_levels(distribution: BaseDistribution) -> int:
    """0 for a continuous range."""
    if isinstance(distribution, CategoricalDistribution):
        return len(distribution.choices)
    assert isinstance(distribution, _Numeric)
    if distribution.step is None:
        return int(distribution.low == distribution.high)
    return round((distribution.high - distribution.low) / distribution.step) + 1


def axis_of(name: str, distribution: BaseDistribution, ordinals: Collection[str]) -> Axis:
    ordered = not isinstance(distribution, CategoricalDistribution) or name in ordinals
    return Axis(n_levels(distribution), ordered)


def value_at_level(distribution: BaseDistribution, level: int) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return distribution.choices[level]
    if isinstance(distribution, IntDistribution):
        return distribution.low + level * distribution.step
    assert isinstance(distribution, FloatDistribution)
    # In decimal, so that the third step of 0.1 is 0.3.
    step = Decimal(str(distribution.step or 0))
    return min(float(Decimal(str(distribution.low)) + level * step), distribution.high)


def value_at(distribution: BaseDistribution, axis: Axis, coordinate: float) -> Any:
    coordinate = min(max(float(coordinate), 0.0), 1.0)
    if axis.levels and not getattr(distribution, "log", False):
        return value_at_level(distribution, axis.level(coordinate))
    assert isinstance(distribution, _Numeric)
    low, high = _ends(distribution)
    value = low * (1 - coordinate) + high * coordinate
    value = math.exp(value) if distribution.log else value
    if isinstance(distribution, IntDistribution):
        value = math.floor(value)
    return min(max(value, distribution.low), distribution.high)


def coordinate_of(distribution: BaseDistribution, axis: Axis, value: Any) -> float:
    internal = distribution.to_internal_repr(value)
    if isinstance(distribution, CategoricalDistribution):
        return axis.centre(int(internal))
    assert isinstance(distribution, _Numeric)
    if distribution.step is not None and not distribution.log:
        coordinate = axis.centre(round((internal - distribution.low) / distribution.step))
    else:
        low, high = _ends(distribution)
        internal += 0.5 if isinstance(distribution, IntDistribution) else 0
        position = math.log(internal) if distribution.log else internal
        # Halved, since the width of a range can overflow.
        coordinate = (position / 2 - low / 2) / (high / 2 - low / 2)
    # An enqueued value may lie outside its range.
    return min(max(coordinate, 0.0), 1.0)


def _ends(distribution: _Numeric) -> tuple[float, float]:
    # An integer owns the cell up to the next one.
    high = distribution.high + isinstance(distribution, IntDistribution)
    if distribution.log:
        return math.log(distribution.low), math.log(high)
    return distribution.low, high


def locate(
    params: Mapping[str, Any],
    distributions: Mapping[str, BaseDistribution],
    ordinals: Collection[str] = (),
) -> tuple[Point, dict[str, Axis]]:
    """The parameters that can vary, by name, since storages return them in different orders."""
    point, axes = {}, {}
    for name in sorted(params):
        axis = axis_of(name, distributions[name], ordinals)
        if axis.levels != 1:
            point[name] = coordinate_of(distributions[name], axis, params[name])
            axes[name] = axis
    return point, axes
