"""Eq. 19, the achievement scalarising function, minimised by SciPy's SLSQP."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import qr
from scipy.optimize import Bounds, minimize

from hblemo_sampler._algorithm.box import Array, Indices, Mask
from hblemo_sampler._algorithm.certificate import MARGIN, OVERSTEP, STEP, Stencil
from hblemo_sampler._algorithm.follower import Evaluate, is_defined

RHO = 1e-6
GRADIENT_STEP = 1e-8
#: Once SQP has converged, scaled objectives that fall more gently than this count as level.
LEVEL_SLOPE = 1e-4
#: What an undefined point is worth in scaled units: enough to turn a line search back.
UNDEFINED = 1e3


class _Settled(Exception):
    """Ends SLSQP at steps so small that it would only chase rounding errors."""

    def __init__(self, x: Array) -> None:
        self.x = x


class Model:
    """Eq. 19 for the quadratic, without cross terms, that a stencil fits. It costs no evaluation.

    The problem is made smooth: minimise `t` with `u_j + RHO * sum(u) <= t` and `g <= 0`. Those
    left-hand sides, scaled, are the *excess*. SLSQP starts from a unit Hessian, so it works on `z`,
    with `x = start + stretch * z` scaled to make that true of the diagonal.
    """

    tolerance, n_iterations = 1e-14, 12

    def __init__(self, stencil: Stencil, scale: Array, reference: Array | None = None) -> None:
        self.start, self.n_objectives = stencil.x, len(scale)
        m = len(scale)
        slopes, bends = stencil.derivatives()
        # How steep each constraint will be at its boundary.
        squared = (slopes[:, m:] ** 2).sum(axis=0)
        at_boundary = np.abs(squared - 2 * np.abs(bends[:, m:]).max(axis=0) * stencil.g)
        steepness = np.sqrt(np.maximum(at_boundary, 1e-4 * squared))
        self._scale = np.append(scale, np.where(steepness > 0, steepness, 1.0))
        self._origin = np.append(stencil.f if reference is None else reference, 0 * stencil.g)
        self._slopes, self._bends = self._scaled(slopes), self._scaled(bends)
        self._centre = self._scaled(np.append(stencil.f, stencil.g) - self._origin)

        self._equalities, is_paired = _equalities(stencil, self._slopes[:, m:])
        self._equalities += m
        # A constraint that no step changes is left out while it holds.
        self._inequalities = m + np.flatnonzero(~is_paired & ((steepness > 0) | (stencil.g > 0)))
        pull = max(float(np.linalg.norm(self._slopes[:, :m].mean(axis=1))), LEVEL_SLOPE)
        curvature = np.abs(self._bends)
        curvature = curvature[:, :m].mean(axis=1) + pull * curvature[:, m:].sum(axis=1)
        self._stretch = np.maximum(curvature, pull) ** -0.5
        self._has_least_violation = False

    def excess(self, x: Array) -> Array:
        move = x - self.start
        return np.asarray(self._centre + move @ self._slopes + move**2 @ self._bends / 2)

    def slopes(self, x: Array) -> Array:
        return np.asarray(self._slopes + (x - self.start)[:, None] * self._bends)

    def measured(self, evaluate: Evaluate, points: Array) -> Array:
        """The excess of the follower itself."""
        f, g = evaluate(points)
        excess = self._scaled(np.hstack([f, g]) - self._origin)
        return np.where(is_defined(f)[:, None], excess, UNDEFINED)

    def has_predicted(self, evaluate: Evaluate, x: Array) -> bool:
        """Whether the follower at `x` is much as the model says."""
        m = self.n_objectives
        predicted, measured = self.excess(x), self.measured(evaluate, x[None])[0]
        error, length = np.abs(measured - predicted), np.linalg.norm(x - self.start)
        allowed = np.abs(predicted - self._centre)[:m] + length * self.slopes(x)[:, :m].std(axis=0)
        is_slack = np.maximum(predicted, measured)[m:] < 0
        return bool(
            (error[:m] <= 0.2 * allowed + 1e-12).all()
            and (is_slack | (error[m:] <= 0.2 * length)).all()
        )

    def is_beyond_repair(self, evaluate: Evaluate, x: Array) -> bool:
        """Whether the least infeasible point, `x`, is just as infeasible as the model says."""
        m, violation = self.n_objectives, self._violation(x)
        if violation <= OVERSTEP:
            return False
        predicted, measured = self.excess(x)[m:], self.measured(evaluate, x[None])[0, m:]
        errors = np.abs(np.maximum(measured, 0.0) - np.maximum(predicted, 0.0))
        return bool(errors.max() <= 0.01 * violation and self._has_least_violation)

    def minimise(self) -> tuple[Array, bool]:
        """The best feasible point, or else the least infeasible; and whether SLSQP converged."""
        x, converged = self._optimum(self.start, MARGIN)
        if self._violation(x) <= 0:
            return x, converged
        x = self._least_violation()
        if self._violation(x) > OVERSTEP:
            return x, False
        # The feasible set may be too thin for the margin.
        depth = -self.excess(x)[self._inequalities].max(initial=-MARGIN)
        thin, converged = self._optimum(x, depth / 2 if depth > OVERSTEP else -OVERSTEP / 8)
        return (thin, converged) if self._violation(thin) <= OVERSTEP else (x, False)

    def _violation(self, x: Array) -> float:
        if not (len(self._equalities) or len(self._inequalities)):
            return 0.0
        excess = self.excess(x)
        misses = np.abs(excess[self._equalities]) - OVERSTEP / 2
        return float(np.append(misses, excess[self._inequalities]).max())

    def _optimum(self, x: Array, margin: float) -> tuple[Array, bool]:
        rows = np.append(np.arange(self.n_objectives), self._inequalities)
        is_objective = rows < self.n_objectives
        margins = np.where(is_objective, 0.0, margin)
        constraints = [self._constraint("ineq", rows, -1.0, is_objective, margins)]
        if len(self._equalities):
            constraints.append(self._constraint("eq", self._equalities, 1.0, False, 0.0))
        return self._slsqp(x, self.excess(x)[: self.n_objectives].max(), -np.inf, constraints)

    def _least_violation(self) -> Array:
        rows = np.concatenate([self._inequalities, self._equalities, self._equalities])
        signs = np.where(np.arange(len(rows)) < len(rows) - len(self._equalities), -1.0, 1.0)
        worst = (-signs * self.excess(self.start)[rows]).max()
        constraint = self._constraint("ineq", rows, signs, True, 0.0)
        x, self._has_least_violation = self._slsqp(self.start, worst, -2 * MARGIN, [constraint])
        return x

    def _constraint(
        self,
        kind: str,
        rows: Indices,
        signs: Array | float,
        has_t: Mask | bool,
        margin: Array | float,
    ) -> dict[str, str | Callable[[Array], Array]]:
        t_slopes = np.ones(len(rows)) * has_t

        def value(point: Array) -> Array:
            excess = self.excess(self._x(point))[rows]
            return np.asarray(point[-1] * t_slopes + signs * excess - margin)

        def jacobian(point: Array) -> Array:
            slopes = signs * self.slopes(self._x(point))[:, rows] * self._stretch[:, None]
            return np.concatenate([slopes, t_slopes[None]]).T

        return {"type": kind, "fun": value, "jac": jacobian}

    def _slsqp(self, x: Array, t: float, least_t: float, constraints: object) -> tuple[Array, bool]:
        gradient = np.append(np.zeros(len(x)), 1.0)
        low, high = np.array([-self.start, 1 - self.start]) / self._stretch
        last = np.append((x - self.start) / self._stretch, max(t, least_t))

        def objective(point: Array) -> float:
            if 0 < np.abs(point - last).max() < 1e-11:
                raise _Settled(self._x(point))
            last[:] = point
            return float(point[-1])

        try:
            result = minimize(
                objective,
                last.copy(),
                jac=lambda point: gradient.copy(),
                method="SLSQP",
                bounds=Bounds(np.append(low, least_t), np.append(high, np.inf)),
                constraints=constraints,
                options={"maxiter": self.n_iterations + 2 * len(x), "ftol": self.tolerance},
            )
            end, converged = self._x(result.x), bool(result.success)
        except _Settled as settled:
            end, converged = settled.x, True
        if not np.isfinite(end).all():
            return x, False
        # A point that SLSQP has brought to a bound lies a rounding error from it.
        return np.where(np.minimum(end, 1 - end) < 1e-12, end.round(), end), converged

    def _x(self, point: Array) -> Array:
        return np.asarray((self.start + self._stretch * point[:-1]).clip(0.0, 1.0))

    def _scaled(self, changes: Array) -> Array:
        scaled = changes / self._scale
        u = scaled[..., : self.n_objectives]
        u += RHO * u.sum(axis=-1, keepdims=True)
        return scaled


class Measured(Model):
    """Eq. 19 for the follower itself, with slopes by forward differences."""

    tolerance, n_iterations = 1e-10, 50

    def __init__(
        self, evaluate: Evaluate, stencil: Stencil, scale: Array, reference: Array | None = None
    ) -> None:
        super().__init__(stencil, scale, reference)
        self._evaluate = evaluate
        self._last_x, self._last = self.start, self._centre
        self._last_slopes: Array | None = self._slopes
        self._is_solving = False
        if len(scale) == 1:
            # A leader can gain what the follower leaves, and with one objective that shows.
            self.tolerance = Model.tolerance
        # A large constant in an objective drowns small differences.
        noise = 1e-16 * np.abs(stencil.f / scale).max()
        self._step = float(np.clip(noise**0.5, GRADIENT_STEP, 1e-4))
        if self._step > STEP:
            self._last_slopes = None

    def excess(self, x: Array) -> Array:
        if step := np.abs(x - self._last_x).max():
            is_feasible = self._last[self._inequalities].max(initial=0.0) <= 0
            is_feasible &= np.abs(self._last[self._equalities]).max(initial=0.0) <= OVERSTEP / 2
            if self._is_solving and step < (STEP / 8 if is_feasible else 1e-12):
                raise _Settled(x)
            self._last_x, self._last = x, self.measured(self._evaluate, x[None])[0]
            self._last_slopes = None
        return self._last

    def slopes(self, x: Array) -> Array:
        self.excess(x)
        if self._last_slopes is None:
            steps = np.where(x < 0.5, self._step, -self._step)
            beside = self.measured(self._evaluate, x + np.diag(steps))
            changes = np.where(beside == UNDEFINED, 0.0, beside - self._last)
            self._last_slopes = changes / steps[:, None]
        return self._last_slopes

    def _slsqp(self, x: Array, t: float, least_t: float, constraints: object) -> tuple[Array, bool]:
        # SLSQP's first point is `x` but for rounding, which is no step.
        self.excess(x)
        self._last_x = self._x(np.append((x - self.start) / self._stretch, t))
        self._is_solving = True
        try:
            return super()._slsqp(x, t, least_t, constraints)
        finally:
            self._is_solving = False


def _equalities(stencil: Stencil, slopes: Array) -> tuple[Indices, Mask]:
    """Independent equalities among the constraints, and all the constraints that they stand for.

    SLSQP fails on an equality written as two inequalities, and on one that others imply.
    """
    if len(stencil.g) < 2:
        return np.zeros(0, dtype=np.intp), np.zeros(len(stencil.g), dtype=bool)
    reach = stencil.reach
    distances = STEP * stencil.g / np.where(reach > 0, reach, np.inf)
    room = np.abs(distances[:, None] + distances)
    has_no_room = room < OVERSTEP / 2 + 1e-7 * np.abs(distances)
    is_paired = np.asarray((stencil.opposites() & has_no_room).any(axis=1))
    paired = np.flatnonzero(is_paired)
    if not len(paired):
        return paired, is_paired
    triangle, order = qr(slopes[:, paired], mode="r", pivoting=True)
    diagonal = np.abs(np.diag(triangle))
    return paired[order[: (diagonal > 1e-6 * diagonal[0]).sum()]], is_paired
