"""Candidates as rows of unit coordinates, with NaN for inactive parameters, and their features."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from optuna_race._core.runs.table import Axis, Point
from optuna_race._core.statistics.ranks import Floats, Indices, Mask

_N_CURVES = 4
_CURVE_LENGTH_SCALE = 0.3
_GRID = 2000
# Two levels of a categorical lie about as far apart as two thirds of a numeric range.
_LEVEL_WEIGHT = 0.45
_MAX_PARENTS = 3
# A default is often special, so leaving it has an effect of its own.
_CHANGE_WEIGHT = 0.3


class Features(NamedTuple):
    position: Floats
    """For distances between whole configurations."""
    curves: Floats
    """For the effect of each parameter on its own; zero where it is inactive."""
    hints: Floats
    """The scores that earlier studies predict."""


class Condition(NamedTuple):
    """The ``children`` are active only while ``parent`` is within bounds and on an open level."""

    children: list[int]
    parent: int
    low: float
    high: float
    open_levels: Mask


class Layout:
    """The columns of a space, and what the points so far reveal of its conditions."""

    def __init__(
        self,
        axes: Mapping[str, Axis],
        points: Sequence[Point],
        baseline: Point,
        hints: Sequence[Callable[[list[str], Floats], Floats]] = (),
    ) -> None:
        self.names, self._hints = sorted(axes), hints
        self.rows, self.origin = self.rows_of(points), self.rows_of([baseline])[0]
        self.n_choices = np.array([0 if axes[n].ordered else axes[n].levels for n in self.names])
        self.ordered = np.flatnonzero(self.n_choices == 0)
        self._level_owner = np.repeat(np.arange(len(self.names)), self.n_choices)
        self._level = np.concatenate([np.arange(count) for count in self.n_choices])
        self.position_owner = np.concatenate([self.ordered, self._level_owner])
        self.curve_owner = np.concatenate([np.repeat(self.ordered, _N_CURVES), self.position_owner])
        self.known = self.features(self.rows)
        self._conditions = self._infer_conditions()
        self._steps: dict[int, Floats] = {}
        for column in self.ordered.tolist():
            if 0 < (levels := axes[self.names[column]].levels) <= len(points):
                values = self.rows[:, column]
                # Steps on a log scale are uneven, so only the points can tell where they lie.
                if len(seen := np.unique(values[~np.isnan(values)])) == levels:
                    self._steps[int(column)] = seen

    def rows_of(self, points: Sequence[Point]) -> Floats:
        return np.array([[point.get(name, np.nan) for name in self.names] for point in points])

    def changes(self, rows: Floats) -> Mask:
        """From the baseline. A parameter that a change switches on or off is no further one."""
        return np.asarray(np.abs(rows - self.origin) > 1e-9)

    def children(self, column: int) -> list[int]:
        """The columns that this one switches on and off."""
        return [c for found in self._conditions if found.parent == column for c in found.children]

    def point(self, row: Floats) -> Point:
        return dict(zip(self.names, row.tolist(), strict=True))

    def as_run(self, rows: Floats) -> Floats:
        """What ``suggest`` would make of full rows, as far as is known."""
        counts = np.maximum(self.n_choices, 1)
        rows = np.where(self.n_choices > 0, (self._levels(rows) + 0.5) / counts, rows)
        for column, steps in self._steps.items():
            rows[:, column] = steps[np.searchsorted((steps[1:] + steps[:-1]) / 2, rows[:, column])]
        for children, parent, low, high, open_levels in self._conditions:
            values = rows[:, parent]
            levels = (np.fmax(values, 0) * self.n_choices[parent]).astype(int)
            active = (values >= low) & (values <= high) & open_levels[levels]
            rows[np.flatnonzero(~active)[:, None], children] = np.nan
        return rows

    def features(self, rows: Floats) -> Features:
        active = ~np.isnan(rows)
        changed = self.changes(rows)
        # Where a parameter is off, it is as the user has it.
        filled = np.where(active, rows, self.origin)
        active = ~np.isnan(filled)
        numbers = np.where(active, filled, 0.5)[:, self.ordered].clip(0, 1)
        curves = _curves()[np.rint(numbers * _GRID).astype(int)] * active[:, self.ordered, None]
        owner = self._level_owner
        one_hot = (self._levels(filled)[:, owner] == self._level) - 1 / self.n_choices[owner]
        one_hot *= _LEVEL_WEIGHT * active[:, owner]
        jumps = _CHANGE_WEIGHT * changed[:, self.ordered]
        hints = [hint(self.names, rows) for hint in self._hints]
        return Features(
            np.hstack([numbers - 0.5, one_hot]),
            np.hstack([curves.reshape(len(rows), -1), jumps, 2 * one_hot]),
            np.hstack([np.empty((len(rows), 0)), *hints]),
        )

    def _levels(self, rows: Floats) -> Indices:
        return np.asarray(np.fmax(rows, 0) * self.n_choices, dtype=np.intp)

    def _infer_conditions(self) -> list[Condition]:
        """Learnt from the points, since an ordinary objective cannot be asked. Parents first."""
        active = ~np.isnan(self.rows)
        siblings: dict[bytes, list[int]] = {}
        for column in np.argsort(-active.sum(axis=0), kind="stable").tolist():
            if active[:, column].any() and not active[:, column].all():
                siblings.setdefault(active[:, column].tobytes(), []).append(column)
        levels = self._levels(self.rows)
        return [c for group in siblings.values() for c in self._explain(group, active, levels)]

    def _explain(self, children: list[int], active: Mask, levels: Indices) -> list[Condition]:
        """The few parents whose values tell best where ``children`` are off."""
        on = active[:, children[0]]
        parents = np.flatnonzero(active[on].all(axis=0) & active[~on].any(axis=0))
        rows, levels, columns = self.rows[:, parents], levels[:, parents], np.arange(len(parents))
        is_choice = self.n_choices[parents] > 0
        low, high = rows[on].min(axis=0), rows[on].max(axis=0)
        low[is_choice | ~(rows < low).any(axis=0)] = 0
        high[is_choice | ~(rows > high).any(axis=0)] = 1
        open_levels = np.ones((len(parents), self.n_choices.max() + 1), dtype=bool)
        open_levels[columns, levels[~on]] = False
        open_levels[columns, levels[on]] = True
        rules_out = ~((rows >= low) & (rows <= high) & open_levels[columns, levels])[~on]
        found: list[Condition] = []
        while len(found) < _MAX_PARENTS and rules_out.any():
            # A narrow interval fits a few points by chance, so categoricals win ties.
            best = int((rules_out.sum(axis=0) + is_choice / 2).argmax())
            found.append(
                Condition(children, parents[best], low[best], high[best], open_levels[best])
            )
            rules_out = rules_out[~rules_out[:, best]]
        return found if len(rules_out) == 0 else []


@cache
def _curves() -> Floats:
    """The leading shapes of a smooth random function on [0, 1] with mean 0 and variance 1."""
    knots = np.linspace(0, 1, 101)
    kernel = np.exp(-0.5 * ((knots[:, None] - knots) / _CURVE_LENGTH_SCALE) ** 2)
    kernel += kernel.mean() - kernel.mean(axis=0) - kernel.mean(axis=1)[:, None]
    values, vectors = np.linalg.eigh(kernel)
    shapes = vectors[:, -_N_CURVES:] * np.sqrt(values[-_N_CURVES:])
    shapes /= np.sqrt((shapes**2).sum(axis=1).mean())
    # The signs and the last digits vary with the BLAS and its number of threads.
    shapes = (shapes * np.sign(shapes[0])).round(6)
    grid = np.linspace(0, 1, _GRID + 1)
    return np.column_stack([np.interp(grid, knots, shape) for shape in shapes.T])
