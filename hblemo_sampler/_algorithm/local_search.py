"""Step 3: move a reply onto the follower's Pareto set, and certify that it lies there.

The achievement scalarising function of eq. 19 is minimised by SQP, helped by hill climbing for
the kinks at which SQP jams. Every set of finite differences is one call of the follower.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize, nnls

from hblemo_sampler._algorithm.box import Array, Mask
from hblemo_sampler._algorithm.follower import Evaluate

RHO = 1e-6
#: The stencil's step, and so the resolution of a certificate, as a share of a variable's range.
STEP = 1e-6
GRADIENT_STEP = 1e-8
KKT_TOLERANCE = 1e-5
SQP_TOLERANCE = 1e-10
#: Once SQP has converged, scaled objectives that fall more gently than this count as level.
LEVEL_SLOPE = 1e-4
ROUNDING = 1e-14
#: SQP meets a boundary from either side, so it aims this far inside.
MARGIN = 1e-8
MAX_ROUNDS = 4
LADDER = STEP * 4.0 ** np.arange(10)
BRACKET = np.array([-3.0, -2.0, -1.0, 1.0, 2.0, 3.0])


class Point(NamedTuple):
    x: Array
    f: Array
    g: Array

    @property
    def is_feasible(self) -> bool:
        return bool((self.g <= 0).all())


class Stencil(NamedTuple):
    """A point, and the changes in `f` and `g` one step up (row 0) and down each variable."""

    centre: Point
    df: Array
    dg: Array


def local_search(evaluate: Evaluate, x: Array, scale: Array) -> tuple[Point, bool]:
    """Search from `x`; give the point reached and whether it is certified."""
    stencil = _stencil(evaluate, x)
    # Climbing along the axes is cheaper than SQP, but cannot follow a constraint's boundary.
    use_sqp = stencil.centre.g.size > 0
    for _ in range(2 * MAX_ROUNDS):
        descents = _descents(stencil, scale, 0.0)
        if not descents.any() and _is_stationary(stencil):
            return stencil.centre, True
        if use_sqp or not descents.any():
            x, converged = _sqp(evaluate, stencil, scale)
            moved = np.abs(x - stencil.centre.x).max() > STEP
            stencil = _stencil(evaluate, x)
            if not stencil.centre.is_feasible:
                if not moved:
                    break
                continue
            if (converged or not moved) and not _descents(stencil, scale, LEVEL_SLOPE).any():
                return stencil.centre, True
            use_sqp = False
        else:
            stencil = _stencil(evaluate, _climb(evaluate, stencil.centre, descents, scale))
            use_sqp = True
    return stencil.centre, False


def _stencil(evaluate: Evaluate, x: Array) -> Stencil:
    n = len(x)
    steps = STEP * np.eye(n)
    f, g = evaluate(np.concatenate([x[None], x + steps, x - steps]).clip(0.0, 1.0))
    df, dg = f[1:] - f[0], g[1:] - g[0]
    df[np.abs(df) <= ROUNDING * np.abs(f[0])] = 0.0
    return Stencil(Point(x, f[0], g[0]), df.reshape(2, n, -1), dg.reshape(2, n, g.shape[1]))


def _descents(stencil: Stencil, scale: Array, level_slope: float) -> Mask:
    """Which of the stencil's points are feasible and dominate its centre."""
    # A step into the margin that SQP has left is no gain worth having.
    margin = 2 * MARGIN / STEP * np.abs(stencil.dg).max(axis=(0, 1))
    g = stencil.centre.g
    feasible = (g + stencil.dg <= np.maximum(-margin, np.minimum(g, 0.0))).all(axis=2)
    gain = -(stencil.df / scale).sum(axis=2)
    return np.asarray(feasible & (stencil.df <= 0).all(axis=2) & (gain > level_slope * STEP))


def _is_stationary(stencil: Stencil) -> bool:
    """The KKT test: do multipliers exist under which no step lowers the Lagrangian?

    A slope may be as large as the second difference beside it. That accepts a kink, and a smooth
    optimum less than half a step away, whatever the scale of the objectives.
    """
    centre = stencil.centre
    if not centre.is_feasible:
        return False
    varying = stencil.df.any(axis=(0, 1))
    if not varying.any():
        return True
    active = (centre.g + stencil.dg > 0).any(axis=(0, 1))
    changes = np.concatenate([stencil.df[..., varying], stencil.dg[..., active]], axis=2)
    changes /= np.abs(changes).max(axis=(0, 1))
    has_room = _has_room(centre.x)
    slack = (changes - changes[::-1] + np.abs(changes.sum(axis=0))) / 2
    rows = np.where(has_room.T.all(axis=1, keepdims=True), slack, changes)[has_room]
    # Find multipliers >= 0 with rows @ multipliers >= 0, those of the objectives summing to 1.
    n_rows, n_multipliers = rows.shape
    system = np.zeros((n_rows + 1, n_multipliers + n_rows))
    system[:-1, :n_multipliers] = rows
    np.fill_diagonal(system[:-1, n_multipliers:], -1.0)
    system[-1, : varying.sum()] = 1.0
    target = np.zeros(n_rows + 1)
    target[-1] = 1.0
    try:
        return bool(nnls(system, target)[1] <= KKT_TOLERANCE)
    except RuntimeError:  # Its iteration limit: leave the verdict to SQP.
        return False


def _achievement(evaluate: Evaluate, points: Array, start: Point, scale: Array) -> Array:
    """Eq. 19, which is 0 at the start; infinite where a point is infeasible."""
    f, g = evaluate(points)
    u = (f - start.f) / scale
    return np.where((g <= 0).all(axis=1), u.max(axis=1) + RHO * u.sum(axis=1), np.inf)


def _climb(evaluate: Evaluate, start: Point, descents: Mask, scale: Array) -> Array:
    """Minimise eq. 19 along each descending axis, all at once, then combine the moves."""
    axes = np.flatnonzero(descents.any(axis=0))
    moves, values = np.zeros((2, len(axes)))

    def try_moves(searching: Mask, trials: Array) -> None:
        rows = np.flatnonzero(searching)
        points = np.tile(start.x, (*trials.shape, 1))
        points[np.arange(len(rows)), :, axes[rows]] += trials
        points = points.reshape(-1, len(start.x)).clip(0.0, 1.0)
        found = _achievement(evaluate, points, start, scale).reshape(trials.shape)
        best = np.arange(len(rows)), found.argmin(axis=1)
        moves[rows] = np.where(found[best] < values[rows], trials[best], moves[rows])
        values[rows] = np.minimum(found[best], values[rows])

    try_moves(np.ones(len(axes), bool), np.where(descents[0, axes, None], LADDER, -LADDER))
    spacing = np.abs(moves) / 2
    while (searching := spacing > STEP / 32).any():
        try_moves(searching, moves[searching, None] + spacing[searching, None] * BRACKET)
        spacing /= 4

    # Moves that help alone may overshoot together.
    shares = np.array([[1.0], [0.5], [1 / len(axes)]])
    points = np.tile(start.x, (len(shares) + 1, 1))
    points[:-1, axes] += shares * moves
    points[-1, axes[values.argmin()]] += moves[values.argmin()]
    points = points.clip(0.0, 1.0)
    if len(axes) == 1:
        return np.asarray(points[0])
    return np.asarray(points[_achievement(evaluate, points, start, scale).argmin()])


class _Settled(Exception):
    """Ends SLSQP at steps below the stencil's resolution, where it would only chase rounding."""

    def __init__(self, x: Array) -> None:
        self.x = x


class _Epigraph:
    """Eq. 19 made smooth: over `(z, t)`, minimise `t` with `u_j + RHO * sum(u) <= t`, `g <= 0`.

    SLSQP starts from a unit Hessian, so `x = start + stretch * z` is scaled to make that true of
    the diagonal. Without it, a small feasible region in a large box costs ten times the steps.
    """

    def __init__(self, evaluate: Evaluate, stencil: Stencil, scale: Array) -> None:
        self._evaluate, self._start, self._scale = evaluate, stencil.centre, scale
        u_slopes, u_bends = _derivatives(self._start.x, stencil.df / scale)
        g_slopes, g_bends = _derivatives(self._start.x, stencil.dg)
        # How steep each constraint will be at its boundary, going by a quadratic model.
        steepness = (g_slopes**2).sum(axis=0)
        steepness = np.sqrt(np.abs(steepness - 2 * g_bends.max(axis=0) * self._start.g))
        self._g_scale = np.where(steepness > 0, steepness, 1.0)
        self._margin = np.where(steepness > 0, MARGIN, 0.0)
        pull = max(float(np.linalg.norm(u_slopes.mean(axis=1))), LEVEL_SLOPE)
        bends = u_bends.mean(axis=1) + pull * (g_bends / self._g_scale).sum(axis=1)
        self.stretch = np.maximum(bends, pull) ** -0.5
        self._is_objective = np.repeat([1.0, 0.0], [len(scale), len(steepness)])
        self._last_x = self._start.x
        self._last = self._excess(self._start.f[None], self._start.g[None])[0]

    def x(self, point: Array) -> Array:
        return np.asarray((self._start.x + self.stretch * point[:-1]).clip(0.0, 1.0))

    def slack(self, point: Array) -> Array:
        x = self.x(point)
        if step := np.abs(x - self._last_x).max():
            if step < STEP / 8:
                raise _Settled(x)
            self._last_x, self._last = x, self._excess(*self._evaluate(x[None]))[0]
        return np.asarray(point[-1] * self._is_objective - self._last)

    def jacobian(self, point: Array) -> Array:
        self.slack(point)
        steps = np.where(self._last_x < 0.5, GRADIENT_STEP, -GRADIENT_STEP)
        beside = self._excess(*self._evaluate(self._last_x + np.diag(steps)))
        slopes = (self._last - beside) * (self.stretch / steps)[:, None]
        return np.concatenate([slopes, self._is_objective[None]]).T

    def _excess(self, f: Array, g: Array) -> Array:
        u = (f - self._start.f) / self._scale
        u += RHO * u.sum(axis=1, keepdims=True)
        return np.concatenate([u, g / self._g_scale + self._margin], axis=1)


def _derivatives(x: Array, changes: Array) -> tuple[Array, Array]:
    """Slopes and absolute second derivatives, roughly, as variables by functions."""
    is_inside = _has_room(x).T.all(axis=1, keepdims=True)
    slopes = (changes[0] - changes[1]) / (STEP * (1 + is_inside))
    return slopes, is_inside * np.abs(changes[0] + changes[1]) / STEP**2


def _has_room(x: Array) -> Mask:
    """Which of the stencil's steps the box has left whole."""
    return np.array([x <= 1 - STEP, x >= STEP])


def _sqp(evaluate: Evaluate, stencil: Stencil, scale: Array) -> tuple[Array, bool]:
    start = stencil.centre.x
    epigraph = _Epigraph(evaluate, stencil, scale)
    gradient = np.append(np.zeros(len(start)), 1.0)
    low, high = np.array([-start, 1 - start]) / epigraph.stretch
    try:
        result = minimize(
            lambda point: point[-1],
            np.zeros(len(gradient)),
            jac=lambda point: gradient.copy(),
            method="SLSQP",
            bounds=Bounds(np.append(low, -np.inf), np.append(high, np.inf)),
            constraints={"type": "ineq", "fun": epigraph.slack, "jac": epigraph.jacobian},
            options={"maxiter": 50 + 2 * len(start), "ftol": SQP_TOLERANCE},
        )
    except _Settled as settled:
        return settled.x, False
    if not np.isfinite(result.x).all():
        return start, False
    return epigraph.x(result.x), bool(result.success)
