"""Local regressions of the leader's objective and of each of its constraints.

A total violation says nothing of where a boundary runs, and optima often lie on one.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import Bounds, minimize

from hblemo_sampler._algorithm.box import HUGE, Array, Indices, Mask

#: Above this many genes, the quadratic has no cross terms.
MAX_CROSSED = 4


class LeaderModel:
    """Evaluated points as rows of `genes`. Only the `movable` genes are ever changed."""

    def __init__(self, genes: Array, values: Array, constraints: Array, movable: Mask) -> None:
        self._genes, self._values, self._movable = genes, values, movable
        # A constraint that has never been broken gives no reason to steer.
        self._constraints = constraints[:, (constraints > 0).any(axis=0)]
        self._n_movable = int(movable.sum())
        self.can_move = 0 < self._n_movable < len(genes) - 2
        self.can_steer = self.can_move and self._constraints.size > 0

    def steer(self, point: Array, parent: Array, rng: np.random.Generator) -> Array:
        """The nearest point predicted to be feasible; at times, on the parent's boundary."""
        rows = self._neighbours(point, 2 * self._n_movable + 4)
        moves = (self._genes[rows] - point)[:, self._movable]
        radius = max(float(np.linalg.norm(moves, axis=1).mean()), 1e-12)
        terms = np.column_stack([np.ones(len(rows)), moves / radius])
        fit = _fit(terms, self._usable(self._constraints[rows]), moves / radius)
        lengths = np.linalg.norm(fit[1:], axis=0)
        fit, lengths = fit[:, lengths > 0], lengths[lengths > 0]
        if not len(lengths):
            return point
        normals, distances = fit[1:] / lengths, fit[0] / lengths * radius
        back = (parent - point)[self._movable]
        margin = np.linalg.norm(back) * 10 ** rng.uniform(-4, -1)
        # A parent that is nearer to a boundary than to its child is probably held there by it.
        is_held = (distances + back @ normals > -np.linalg.norm(back)) & (rng.random() < 0.5)
        move = np.zeros(self._n_movable)
        for _ in range(3):
            is_held |= distances + move @ normals > 0
            if is_held.any():
                move = np.linalg.lstsq(normals[:, is_held].T, -distances[is_held] - margin, 1e-3)[0]
        return self._moved(point, move) if np.linalg.norm(move) < 1 else point

    def improve(self, point: Array, rng: np.random.Generator) -> Array | None:
        """The optimum, within a random radius, of quadratics fitted around `point`."""
        n = self._n_movable
        first, second = np.triu_indices(n) if n <= MAX_CROSSED else np.diag_indices(n)
        is_linear = rng.random() < 0.25
        if is_linear:
            first, second = first[:0], second[:0]
        n_terms = 1 + n + len(first)
        rows = self._neighbours(point, int(n_terms * rng.uniform(1.2, 2.5)) + 1)
        moves = (self._genes[rows] - point)[:, self._movable]
        radius = float(np.linalg.norm(moves, axis=1).mean()) if len(rows) else 0.0
        if len(rows) < n_terms or radius < 1e-12 or np.abs(self._values[rows]).max() >= HUGE:
            return None

        def terms(z: Array) -> Array:
            return np.concatenate([z[..., :1] ** 0, z, z[..., first] * z[..., second]], axis=-1)

        def slopes(z: Array) -> Array:
            unit = np.eye(n)
            products = unit[:, first] * z[second] + unit[:, second] * z[first]
            return np.hstack([np.zeros((n, 1)), unit, products])

        targets = np.hstack([self._values[rows], self._usable(self._constraints[rows])])
        fit = _fit(terms(moves / radius), targets, moves / radius)
        sizes = np.linalg.norm(fit[1:], axis=0)
        if sizes[0] <= 1e-13 * abs(fit[0, 0]):
            return None
        fit = fit[:, sizes > 0] / sizes[sizes > 0]
        objective, limits = np.append(0.0, fit[1:, 0]), -fit[:, 1:]
        limits[0] -= 10 ** rng.uniform(-7, -1.5)
        reach, centre = 10 ** rng.uniform(-0.5, 1), point[self._movable]
        low, high = np.array([-centre, 1 - centre]) / radius
        feasible = {
            "type": "ineq",
            "fun": lambda z: terms(z) @ limits,
            "jac": lambda z: (slopes(z) @ limits).T,
        }
        result = minimize(
            lambda z: (terms(z) @ objective, slopes(z) @ objective),
            np.zeros(n),
            jac=True,
            method="SLSQP",
            bounds=Bounds(low.clip(-reach, 0), high.clip(0, reach)),
            constraints=[feasible] if limits.size else [],
            options={"maxiter": 25, "ftol": 1e-10},
        )
        if not (np.isfinite(result.x).all() and np.abs(result.x).max() * radius > 1e-11):
            return None
        return self._moved(point, radius * result.x)

    def _neighbours(self, point: Array, count: int) -> Indices:
        gaps = np.abs(self._genes - point)
        # Points with other discrete values belong to another function.
        distances = np.linalg.norm(np.where(self._movable, gaps, gaps > 1e-12), axis=1)
        return np.asarray(distances.argsort()[:count])

    def _moved(self, point: Array, move: Array) -> Array:
        moved = point.copy()
        moved[self._movable] += move
        return moved

    @staticmethod
    def _usable(constraints: Array) -> Array:
        """Those that every one of these points has, with a finite value."""
        return constraints[:, (np.abs(constraints) < HUGE).all(axis=0)]


def _fit(terms: Array, targets: Array, moves: Array) -> Array:
    """Least squares, in which near points count most."""
    weights = 1 / (0.3 + np.linalg.norm(moves, axis=1, keepdims=True)) ** 2
    fit = np.linalg.lstsq(weights * terms, weights * (targets - targets[0]), rcond=1e-6)[0]
    fit[0] += targets[0]
    return np.asarray(fit)
