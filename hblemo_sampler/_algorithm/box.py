from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

# Stands for infinity, and keeps differences finite.
HUGE = 1e100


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
        self.discrete = self._step > 0
        self._is_linear = not (self._log.any() or self.discrete.any())
        # Half a step at either end gives the end values a full cell.
        self._origin = self._warp(self.low - self._step / 2)
        self._span = self._warp(self.high + self._step / 2) - self._origin
        #: The mean width of a discrete axis's cells; 0 on a continuous one.
        self.cell = self._step / (self.high - self.low + np.where(self.discrete, self._step, 1))
        self.continuous = ~self.discrete & (self._span > 0)
        self._counts = np.rint(1 / np.where(self.discrete, self.cell, 1.0))
        #: The number of combinations of the discrete variables.
        self.n_points = math.prod(self._counts.tolist())

    def decode(self, unit: Array) -> Array:
        values = self._origin + unit * self._span
        if not self._is_linear:
            values[..., self._log] = np.exp(values[..., self._log])
            step = np.where(self.discrete, self._step, 1.0)
            on_grid = self.low + np.round((values - self.low) / step) * step
            values = np.where(self.discrete, on_grid, values)
        # Sums and logarithms miss the bounds by a rounding error, on either side.
        values = np.where(unit <= 0, self.low, np.maximum(values, self.low))
        return np.where(unit >= 1, self.high, np.minimum(values, self.high))

    def encode(self, values: Array) -> Array:
        span = np.where(self._span > 0, self._span, np.inf)
        return np.clip((self._warp(values) - self._origin) / span, 0.0, 1.0)

    def snap(self, unit: Array) -> Array:
        """Move points into the box and onto its grid, so that equal values have equal points."""
        unit = np.clip(unit, 0.0, 1.0)
        if self.continuous.all():
            return unit
        return np.where(self.discrete | (self._span == 0), self.encode(self.decode(unit)), unit)

    def rounded(self, unit: Array, finer: int = 0) -> Array:
        """The nearest round numbers, of which a linear range holds 2 to 20; or a power of ten."""
        values = self.decode(unit)
        width = np.where(self.continuous, self.high - self.low, 1.0)
        grain = 10 ** (np.floor(np.log10(width / 2.01)) - finer)
        powers = 10 ** np.log10(np.where(self._log, values, 1.0)).round()
        values = np.where(self._log, powers, (values / grain).round() * grain)
        return np.where(self.continuous, self.encode(values), unit)

    def nearest_to_zero(self) -> Array:
        return self.encode(np.clip(0.0, self.low, self.high))

    def grid(self, point: Array) -> Array:
        """`point` with every combination of the discrete variables."""
        values = np.tile(self.decode(point), (int(self.n_points), 1))
        counts = [range(int(count)) for count in self._counts[self.discrete]]
        values[:, self.discrete] = (
            self.low[self.discrete] + np.array(list(product(*counts))) * self._step[self.discrete]
        )
        return np.where(self.continuous, point, self.snap(self.encode(values)))

    def neighbours(self, point: Array, *, far: bool) -> Array:
        """`point` with one discrete variable changed: by a step or, if `far`, by 1, 2, 4, ..."""
        values, rows = self.decode(point), []
        for axis in np.flatnonzero(self.discrete):
            count, step = int(self._counts[axis]), self._step[axis]
            place = round((values[axis] - self.low[axis]) / step)
            jumps = [2**k for k in range(count.bit_length() if far else 1)]
            places = {min(max(place + s * jump, 0), count - 1) for jump in jumps for s in (1, -1)}
            for other in range(count) if self.unordered[axis] else sorted(places):
                if other != place:
                    rows.append(values.copy())
                    rows[-1][axis] = self.low[axis] + other * step
        moved = self.snap(self.encode(np.array(rows).reshape(-1, self.size)))
        return np.where(self.continuous, point, moved)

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
