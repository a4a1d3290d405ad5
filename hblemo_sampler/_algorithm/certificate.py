"""What small steps around a point tell about it: is it feasible, and is it a local optimum?"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from hblemo_sampler._algorithm.box import Array, Mask
from hblemo_sampler._algorithm.follower import Evaluate, is_defined

#: The stencil's step, and so the resolution of a certificate, as a share of a variable's range.
STEP = 1e-6
#: SQP meets a boundary from either side, so it aims this far inside.
MARGIN = 1e-8
#: How far outside a point may lie where the feasible set has no inside, as an equality has none.
OVERSTEP = 2e-9
KKT_TOLERANCE = 1e-5
ROUNDING = 1e-15
#: A price on multipliers, or huge ones could pass the test on rounding errors alone.
MULTIPLIER_COST = 1e-9


class Stencil(NamedTuple):
    """A point, and the changes in `f` and `g` one step up (row 0) and down each variable."""

    x: Array
    f: Array
    g: Array
    df: Array
    dg: Array
    #: The steps' lengths: short at a bound, and 0 where the follower is undefined.
    steps: Array
    undefined: Mask

    @classmethod
    def at(cls, evaluate: Evaluate, x: Array, ignored: Mask | None = None) -> Stencil:
        """Evaluate it in one call. Variables that were `ignored` elsewhere are tried as one."""
        n = len(x)
        moves = STEP * np.concatenate([np.zeros((1, n)), np.eye(n), -np.eye(n)])
        points = (x + moves).clip(0.0, 1.0)
        steps = np.abs(points[1:] - x).sum(axis=1).reshape(2, n)
        if ignored is not None and ignored.sum() > 1 and _is_ignored(evaluate, x, ignored):
            points[1:][np.tile(ignored, 2)] = x
        f, g = evaluate(points)
        undefined = ~is_defined(f[1:])
        df, dg = f[1:] - f[0], g[1:] - g[0]
        df[np.abs(df) <= ROUNDING * np.abs(f[0])] = 0.0
        df[undefined], dg[undefined] = 0.0, 0.0
        undefined = undefined.reshape(2, n)
        df, dg = df.reshape(2, n, f.shape[1]), dg.reshape(2, n, g.shape[1])
        return cls(x, f[0], g[0], df, dg, steps * ~undefined, undefined)

    @property
    def has_room(self) -> Mask:
        """Which steps are whole."""
        return np.asarray(self.steps > 0.99 * STEP)

    @property
    def is_central(self) -> Mask:
        """Which variables have both their steps whole."""
        return np.asarray(self.has_room.all(axis=0))

    @property
    def reach(self) -> Array:
        """The most that a step changes each constraint."""
        return np.asarray(np.abs(self.dg).max(axis=(0, 1), initial=0.0))

    @property
    def active(self) -> Mask:
        return np.asarray((self.g + self.reach > 0) & (self.reach > 0))

    @property
    def touched(self) -> Mask:
        """The constraints that the point lies on, as nearly as SQP's margin lets it."""
        steepness = np.linalg.norm(np.abs(self.dg).max(axis=0), axis=0) / STEP
        return np.asarray((self.g > -3 * MARGIN * steepness) & self.active)

    @property
    def ignored(self) -> Mask:
        return np.asarray(~(self.df.any(axis=(0, 2)) | self.dg.any(axis=(0, 2))))

    def derivatives(self) -> tuple[Array, Array]:
        """Slopes and second derivatives, as variables by functions: first `f`, then `g`."""
        up, down = np.concatenate([self.df, self.dg], axis=2)
        slopes = (up - down) / np.maximum(self.steps.sum(axis=0), 1e-300)[:, None]
        bends = (up + down) * self.is_central[:, None]
        noise = 2e-15 * (np.abs(np.append(self.f, self.g)) + np.abs(slopes).sum(axis=0))
        return slopes, np.where(np.abs(bends) > noise, bends, 0.0) / STEP**2

    def opposites(self) -> Mask:
        """Which pairs of constraints are one function with both signs, up to scale and offset."""
        reach = self.reach
        changes = self.dg.reshape(2 * len(self.x), len(reach)) / np.where(reach > 0, reach, np.inf)
        cancel = (np.abs(changes[..., None] + changes[:, None]) < 1e-6).all(axis=0)
        return np.asarray(cancel & (reach > 0))

    def is_feasible(self) -> bool:
        """Feasible with no tolerance, unless the constraints leave no room for that."""
        if not is_defined(self.f) or (self.g > OVERSTEP / STEP * self.reach).any():
            return False
        return bool((self.g <= 0).all()) or self._is_pinched()

    def _is_pinched(self) -> bool:
        """Whether no step leads inside all the constraints that the point lies on."""
        touched = self.touched
        rows = (self.dg[..., touched] / self.reach[touched])[self.has_room]
        return _residual(rows, int(touched.sum())) <= 1e-3

    def descents(self, scale: Array, level_slope: float = 0.0) -> Mask:
        """Which of the stencil's points are feasible and dominate its centre."""
        # A step into the margin that SQP has left is no gain worth having.
        allowed = np.maximum(-2 * MARGIN / STEP * self.reach, self.g)
        feasible = (self.g + self.dg <= allowed).all(axis=2)
        gain = -(self.df / scale).sum(axis=2)
        return np.asarray(feasible & (self.df <= 0).all(axis=2) & (gain > level_slope * STEP))

    def is_stationary(
        self, active: Mask, tolerance: float = KKT_TOLERANCE, level: Array | float = 0.0
    ) -> bool:
        """The KKT test: do multipliers exist under which no step lowers the Lagrangian?

        A slope may be as large as the second difference beside it, plus `level`. That accepts a
        kink, and a smooth optimum less than half a step away, whatever the objectives' scale.
        """
        varying = self.df.any(axis=(0, 1))
        if not varying.any():
            return True
        changes = np.concatenate([self.df[..., varying], self.dg[..., active]], axis=2)
        # The two sides of an equality get no allowance: their multipliers can grow together.
        is_lenient = np.ones(changes.shape[2])
        if active.sum() > 1:
            is_lenient[varying.sum() :] = ~self.opposites()[active][:, active].any(axis=1)
        slack = (changes - changes[::-1] + is_lenient * np.abs(changes.sum(axis=0))) / 2
        rows = np.where(self.is_central[:, None], slack, changes)
        rows[..., : varying.sum()] += (level * STEP * np.ones(len(self.f)))[varying]
        rows /= np.abs(changes).max(axis=(0, 1))
        return _residual(rows[self.has_room], int(varying.sum())) <= tolerance


def _is_ignored(evaluate: Evaluate, x: Array, variables: Mask) -> bool:
    # Unequal steps, so that the effects of two variables do not cancel.
    move = STEP * variables * (2 + np.sin(np.arange(len(x))))
    values = np.hstack(evaluate(np.array([x, x + move, x - move]).clip(0.0, 1.0)))
    return bool((values == values[0]).all())


def _residual(rows: Array, n_first: int) -> float:
    """How nearly `rows @ multipliers >= 0` can hold, for multipliers >= 0 whose first sum to 1."""
    n_rows, n_multipliers = rows.shape
    if (rows[:, :n_first] >= 0).all(axis=0).any():
        return 0.0
    system = np.zeros((n_rows + n_multipliers + 1, n_multipliers + n_rows))
    system[:n_rows, :n_multipliers] = rows
    np.fill_diagonal(system[:n_rows, n_multipliers:], -1.0)
    np.fill_diagonal(system[n_rows:-1, :n_multipliers], MULTIPLIER_COST)
    system[-1, :n_first] = 1.0
    target = np.zeros(len(system))
    target[-1] = 1.0
    try:
        return float(nnls(system, target)[1])
    except RuntimeError:  # Its iteration limit.
        return np.inf
