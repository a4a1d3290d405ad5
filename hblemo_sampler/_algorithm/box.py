from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]


class Axis(NamedTuple):
    """One variable. A step of 0 is continuous; an unordered axis counts choices from 0."""

    low: float
    high: float
    step: float = 0.0
    log: bool = False
    unordered: bool = False


class Box:
    """Maps variables of unlike scale to the unit box, where distances and steps compare."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        table = np.array(axes, dtype=float).reshape(len(axes), len(Axis._fields)).T
        self.size = len(axes)
        self.low, self.high, self._step = table[:3]
        self._log, self.unordered = table[3:].astype(bool)
        self._discrete = self._step > 0
        self._is_linear = not (self._log.any() or self._discrete.any())
        # Half a step at either end gives the end values a full cell.
        self._origin = self._warp(self.low - self._step / 2)
        self._span = self._warp(self.high + self._step / 2) - self._origin
        #: The mean width of a discrete axis's cells; 0 on a continuous one.
        self.cell = self._step / (self.high - self.low + np.where(self._discrete, self._step, 1))

    def decode(self, unit: Array) -> Array:
        values = self._origin + unit * self._span
        if not self._is_linear:
            values[..., self._log] = np.exp(values[..., self._log])
            step = np.where(self._discrete, self._step, 1.0)
            on_grid = self.low + np.round((values - self.low) / step) * step
            values = np.maximum(np.where(self._discrete, on_grid, values), self.low)
        return np.minimum(values, self.high)

    def encode(self, values: Array) -> Array:
        span = np.where(self._span > 0, self._span, np.inf)
        return np.clip((self._warp(values) - self._origin) / span, 0.0, 1.0)

    def snap(self, unit: Array) -> Array:
        """Move points into the box and onto its grid, so that equal values have equal points."""
        unit = np.clip(unit, 0.0, 1.0)
        return np.where(self._discrete | (self._span == 0), self.encode(self.decode(unit)), unit)

    def embed(self, unit: Array) -> Array:
        """Coordinates for distances and regressions: any two choices of an axis lie 1 apart."""
        if not self.unordered.any():
            return unit
        columns = [unit[..., ~self.unordered]]
        for axis in np.flatnonzero(self.unordered):
            n_choices = int(self.high[axis]) + 1
            choice = (unit[..., axis, None] * n_choices).astype(int)
            columns.append((choice == np.arange(n_choices)) / np.sqrt(2))
        return np.concatenate(columns, axis=-1)

    def distances(self, points: Array, point: Array) -> Array:
        return np.asarray(np.linalg.norm(self.embed(points) - self.embed(point), axis=-1))

    def _warp(self, values: Array) -> Array:
        warped = np.array(values, dtype=float)
        warped[..., self._log] = np.log(warped[..., self._log])
        return warped
