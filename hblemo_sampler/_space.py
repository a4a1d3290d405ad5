from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from hblemo_sampler._algorithm.box import Array, Axis, Box


class Space:
    """Translates between one level's named parameters and points of the unit box."""

    def __init__(self, distributions: Mapping[str, BaseDistribution]) -> None:
        self.distributions = dict(distributions)
        self.box = Box([_axis(distribution) for distribution in distributions.values()])

    def params(self, point: Array) -> dict[str, Any]:
        values = self.box.decode(point).tolist()
        return {
            name: distribution.to_external_repr(value)
            for (name, distribution), value in zip(self.distributions.items(), values, strict=True)
        }

    def point(self, params: Mapping[str, Any]) -> Array:
        values = [d.to_internal_repr(params[name]) for name, d in self.distributions.items()]
        return self.box.encode(np.clip(values, self.box.low, self.box.high))

    def draw(self, rng: np.random.Generator) -> dict[str, Any]:
        return self.params(rng.random(self.box.size))


def _axis(distribution: BaseDistribution) -> Axis:
    if isinstance(distribution, CategoricalDistribution):
        return Axis(0, len(distribution.choices) - 1, step=1, unordered=True)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    return Axis(distribution.low, distribution.high, distribution.step or 0.0, distribution.log)
